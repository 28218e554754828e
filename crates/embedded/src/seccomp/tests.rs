use libc::{EPERM, SECCOMP_RET_ALLOW as ALLOW};
use serde_json::json;

use super::*;

/// Runs a program as the kernel would.
fn judge_on(architecture: u32, program: &[Instruction], number: u32, arguments: &[u64]) -> u32 {
    let mut data = vec![number, architecture, 0, 0];
    data.extend(arguments.iter().flat_map(|value| [*value as u32, (value >> 32) as u32]));
    data.resize(16, 0);
    let (mut next, mut held) = (0, 0);
    loop {
        let Instruction(code, yes, no, value) = program[next];
        let branch = |holds| usize::from(if holds { yes } else { no });
        next += 1;
        match code {
            LOAD => held = data[value as usize / 4],
            AND => held &= value,
            JUMP => next += value as usize,
            IF_EQUAL => next += branch(held == value),
            IF_GREATER => next += branch(held > value),
            IF_AT_LEAST => next += branch(held >= value),
            RETURN => return value,
            _ => panic!("unknown instruction {code}"),
        }
    }
}

fn judge(program: &[Instruction], call: &str, arguments: &[u64]) -> u32 {
    judge_on(ARCHITECTURE.unwrap(), program, number_of(call).unwrap(), arguments)
}

fn allowing(syscalls: &serde_json::Value) -> io::Result<Vec<Instruction>> {
    let profile = json!({"defaultAction": "SCMP_ACT_ERRNO", "syscalls": syscalls});
    profile::parse(&format!("\u{feff}{profile}\r\n"))?.program()
}

#[test]
fn the_default_profile_follows_capabilities() {
    let plain = compile(&Seccomp::RuntimeDefault, CapabilitySet::empty()).unwrap();
    let admin = compile(&Seccomp::RuntimeDefault, CapabilitySet::SYS_ADMIN).unwrap();
    let denied = fail_with(EPERM);
    for (call, argument, expected) in [
        ("read", 0, [ALLOW, ALLOW]),
        ("unshare", 0, [denied, ALLOW]),
        ("keyctl", 0, [denied, denied]),
        ("clone", libc::CLONE_VM as u64, [ALLOW, ALLOW]),
        ("clone", libc::CLONE_NEWUSER as u64, [denied, ALLOW]),
        ("clone3", 0, [fail_with(libc::ENOSYS), ALLOW]),
        ("socket", libc::AF_INET as u64, [ALLOW, ALLOW]),
        ("socket", 1 << 32 | libc::AF_VSOCK as u64, [denied, denied]),
        ("personality", 0x4_0000, [denied, denied]),
    ] {
        assert_eq!([&plain, &admin].map(|program| judge(program, call, &[argument])), expected, "{call}");
    }
}

#[test]
fn another_architectures_numbers_get_nowhere() {
    let program = compile(&Seccomp::RuntimeDefault, CapabilitySet::empty()).unwrap();
    assert_eq!(judge_on(0x4000_0003, &program, 1, &[]), libc::SECCOMP_RET_KILL_PROCESS);
    assert_eq!(judge_on(ARCHITECTURE.unwrap(), &program, 0x4000_0001, &[]), fail_with(libc::ENOSYS));
}

#[test]
fn conditions_mean_what_arithmetic_does() {
    type Holds = fn(u64, u64, u64) -> bool;
    let operators: [(&str, Holds); 7] = [
        ("EQ", |given, value, _| given == value),
        ("NE", |given, value, _| given != value),
        ("LT", |given, value, _| given < value),
        ("LE", |given, value, _| given <= value),
        ("GT", |given, value, _| given > value),
        ("GE", |given, value, _| given >= value),
        ("MASKED_EQ", |given, mask, value| given & mask == value & mask),
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let mut number = || random.u64(..3) << 32 | random.u64(..3);
        let [given, values, seconds] = [(); 3].map(|()| [number(), number()]);
        let chosen = [0, 1].map(|_| operators[random.usize(..7)]);
        let args = [0, 1].map(|index| {
            let op = format!("SCMP_CMP_{}", chosen[index].0);
            json!({"index": index, "op": op, "value": values[index], "valueTwo": seconds[index]})
        });
        let program = allowing(&json!([{"names": ["read"], "action": "SCMP_ACT_ALLOW", "args": args}])).unwrap();
        let holds = (0..2).all(|index| chosen[index].1(given[index], values[index], seconds[index]));
        assert_eq!(judge(&program, "read", &given) == ALLOW, holds, "{args:?} with {given:?}");
    }
}

#[test]
fn many_values_of_one_argument_are_alternatives_and_newer_calls_look_absent() {
    let args: Vec<_> = (0..60).map(|value| json!({"index": 0, "op": "SCMP_CMP_EQ", "value": value})).collect();
    let program = allowing(&json!([
        {"names": ["read", "of_another_machine"], "action": "SCMP_ACT_ALLOW", "args": args},
        {"names": ["getrandom"], "action": "SCMP_ACT_ERRNO", "errnoRet": 5},
    ]))
    .unwrap();
    assert_eq!([59, 60].map(|value| judge(&program, "read", &[value])), [ALLOW, fail_with(EPERM)]);
    let others = ["write", "getrandom", "clone3"].map(|call| judge(&program, call, &[]));
    assert_eq!(others, [EPERM, 5, libc::ENOSYS].map(fail_with));
}

#[test]
fn a_profile_that_cannot_hold_is_refused_by_its_cause() {
    let seventh = json!([{"index": 6, "op": "SCMP_CMP_EQ", "value": 0}]);
    for (entry, cause) in [
        (json!({"names": ["read"], "action": "SCMP_ACT_NOTIFY"}), "SCMP_ACT_NOTIFY is not supported"),
        (json!({"names": ["read"], "action": "ALLOW"}), "unknown variant `ALLOW`"),
        (json!({"names": ["read"], "action": "SCMP_ACT_ALLOW", "args": seventh}), "no call has an argument 6"),
    ] {
        assert!(allowing(&json!([entry])).unwrap_err().to_string().contains(cause), "{cause}");
    }
    let missing = compile(&Seccomp::File("/no/such.json".into()), CapabilitySet::empty()).unwrap_err();
    assert!(missing.to_string().starts_with("cannot load the seccomp profile /no/such.json"));
}
