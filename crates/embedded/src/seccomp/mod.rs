//! Compiles seccomp profiles to classic BPF, for this machine's own architecture.

mod default;
mod profile;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io;

use libcontainer::oci_spec::runtime::LinuxSeccompOperator as Operator;
use rustix::thread::CapabilitySet;
use setpoint_runtime::Seccomp;

use crate::error::refusal;
use crate::sys::Instruction;

/// The kernel's limit on a program's length.
const MOST_INSTRUCTIONS: usize = 4096;

/// This machine's `AUDIT_ARCH`, where it is known. All of them are 64 bits wide and little-endian.
const ARCHITECTURE: Option<u32> = if cfg!(target_arch = "x86_64") {
    Some(0xc000_003e)
} else if cfg!(all(target_arch = "aarch64", target_endian = "little")) {
    Some(0xc000_00b7)
} else if cfg!(target_arch = "riscv64") {
    Some(0xc000_00f3)
} else {
    None
};

const LOAD: u16 = 0x20;
const AND: u16 = 0x54;
const JUMP: u16 = 0x05;
const IF_EQUAL: u16 = 0x15;
const IF_GREATER: u16 = 0x25;
const IF_AT_LEAST: u16 = 0x35;
const RETURN: u16 = 0x06;

/// Offsets in `struct seccomp_data`.
const NUMBER_AT: u32 = 0;
const ARCHITECTURE_AT: u32 = 4;
const ARGUMENTS_AT: u32 = 16;

const fn fail_with(errno: i32) -> u32 {
    libc::SECCOMP_RET_ERRNO | errno as u32
}

/// A profile, with its system calls by number.
struct Policy {
    /// The first rule that holds decides.
    calls: BTreeMap<u32, Vec<Rule>>,
    otherwise: u32,
    /// Calls above this number are newer than the profile. They look absent, so that programs use older ones.
    newest: u32,
}

struct Rule {
    /// All must hold. There is at most one for each of the six arguments.
    conditions: Vec<Condition>,
    action: u32,
}

#[derive(Clone, Copy)]
struct Condition {
    argument: u32,
    operator: Operator,
    value: u64,
    mask: u64,
}

/// The filter for a container, which is empty if it is unconfined.
pub(crate) fn compile(seccomp: &Seccomp, capabilities: CapabilitySet) -> io::Result<Vec<Instruction>> {
    match seccomp {
        Seccomp::Unconfined => Ok(Vec::new()),
        Seccomp::RuntimeDefault => default::policy(capabilities).program(),
        Seccomp::File(path) => profile::read(path)
            .and_then(|policy| policy.program())
            .map_err(|error| refusal(format!("cannot load the seccomp profile {}: {error}", path.display()))),
    }
}

fn number_of(name: &str) -> Option<u32> {
    let find = |name: &str| name.parse::<syscalls::Sysno>().ok().map(|call| call.id() as u32);
    // The table for 64-bit Arm spells this one call differently from profiles.
    find(name).or_else(|| (name == "newfstatat").then(|| find("fstatat")).flatten())
}

fn plain(code: u16, value: u32) -> Instruction {
    Instruction(code, 0, 0, value)
}

impl Policy {
    fn program(&self) -> io::Result<Vec<Instruction>> {
        let architecture = ARCHITECTURE
            .ok_or_else(|| refusal(format!("seccomp profiles are not supported on {}", std::env::consts::ARCH)))?;
        let mut program = vec![
            plain(LOAD, ARCHITECTURE_AT),
            Instruction(IF_EQUAL, 1, 0, architecture),
            plain(RETURN, libc::SECCOMP_RET_KILL_PROCESS),
            plain(LOAD, NUMBER_AT),
            // This also stops the x32 calls, which are the native ones with a high bit set.
            Instruction(IF_GREATER, 0, 1, self.newest),
            plain(RETURN, fail_with(libc::ENOSYS)),
        ];
        for (number, rules) in &self.calls {
            let mut block: Vec<_> = rules.iter().flat_map(Rule::program).collect();
            if rules.iter().all(|rule| !rule.conditions.is_empty()) {
                block.push(plain(RETURN, self.otherwise));
            }
            match u8::try_from(block.len()) {
                Ok(length) => program.push(Instruction(IF_EQUAL, 0, length, *number)),
                Err(_) => program.extend([Instruction(IF_EQUAL, 1, 0, *number), plain(JUMP, block.len() as u32)]),
            }
            program.extend(block);
        }
        program.push(plain(RETURN, self.otherwise));
        if program.len() > MOST_INSTRUCTIONS {
            return Err(refusal(format!("it needs more than the kernel's {MOST_INSTRUCTIONS} instructions")));
        }
        Ok(program)
    }
}

impl Rule {
    /// Returns the action, or runs on past its end.
    fn program(&self) -> Vec<Instruction> {
        self.conditions.iter().fold(vec![plain(RETURN, self.action)], |rest, condition| {
            condition.program(rest.len() as u8).into_iter().chain(rest).collect()
        })
    }
}

impl Condition {
    /// Runs on past its end if it holds, and otherwise skips `rest` more. It compares the high halves first.
    fn program(&self, rest: u8) -> Vec<Instruction> {
        let at = ARGUMENTS_AT + 8 * self.argument;
        let (load_low, load_high) = (plain(LOAD, at), plain(LOAD, at + 4));
        let (low, high) = (self.value as u32, (self.value >> 32) as u32);
        let equal = |yes: u8, no: u8| {
            vec![
                load_high,
                plain(AND, (self.mask >> 32) as u32),
                Instruction(IF_EQUAL, 0, no + 3, high),
                load_low,
                plain(AND, self.mask as u32),
                Instruction(IF_EQUAL, yes, no, low),
            ]
        };
        let above = |test: u16, yes: u8, no: u8| {
            let (greater, same) = (Instruction(IF_GREATER, yes + 3, 0, high), Instruction(IF_EQUAL, 0, no + 2, high));
            vec![load_high, greater, same, load_low, Instruction(test, yes, no, low)]
        };
        match self.operator {
            Operator::ScmpCmpEq | Operator::ScmpCmpMaskedEq => equal(0, rest),
            Operator::ScmpCmpNe => equal(rest, 0),
            Operator::ScmpCmpGt => above(IF_GREATER, 0, rest),
            Operator::ScmpCmpGe => above(IF_AT_LEAST, 0, rest),
            Operator::ScmpCmpLe => above(IF_GREATER, rest, 0),
            Operator::ScmpCmpLt => above(IF_AT_LEAST, rest, 0),
        }
    }
}
