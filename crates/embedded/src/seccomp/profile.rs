//! Profiles in the OCI runtime specification's form.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use libcontainer::oci_spec::runtime::{LinuxSeccomp, LinuxSeccompAction as Action, LinuxSeccompArg};

use super::{Condition, Operator, Policy, Rule, number_of};

const MOST_BYTES: u64 = 1 << 20;
/// On x86-64, the numbers from here on are those of x32.
const FOREIGN_NUMBERS: u32 = 0x4000_0000;

pub(super) fn read(path: &Path) -> io::Result<Policy> {
    let mut text = String::new();
    if File::open(path)?.take(MOST_BYTES + 1).read_to_string(&mut text)? as u64 > MOST_BYTES {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    parse(&text)
}

pub(super) fn parse(text: &str) -> io::Result<Policy> {
    let profile: LinuxSeccomp = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
    let otherwise = action(profile.default_action(), profile.default_errno_ret())?;
    let mut calls = BTreeMap::<u32, Vec<Rule>>::new();
    for entry in profile.syscalls().iter().flatten() {
        let action = action(entry.action(), entry.errno_ret())?;
        let conditions = entry.args().iter().flatten().map(condition).collect::<io::Result<Vec<_>>>()?;
        // Other runtimes read conditions as alternatives once two of them are on the same argument.
        let arguments: BTreeSet<_> = conditions.iter().map(|condition| condition.argument).collect();
        let alternatives = if arguments.len() == conditions.len() {
            vec![conditions]
        } else {
            conditions.into_iter().map(|condition| vec![condition]).collect()
        };
        // Profiles name the calls of every architecture.
        for number in entry.names().iter().filter_map(|name| number_of(name)) {
            let rules = calls.entry(number).or_default();
            rules.extend(alternatives.iter().map(|conditions| Rule { conditions: conditions.clone(), action }));
            if rules.len() > super::MOST_INSTRUCTIONS {
                return Err(io::Error::other("it has too many rules for one system call"));
            }
        }
    }
    let permissive = matches!(otherwise, libc::SECCOMP_RET_ALLOW | libc::SECCOMP_RET_LOG);
    let newest = calls.keys().next_back().copied().filter(|_| !permissive).unwrap_or(FOREIGN_NUMBERS - 1);
    Ok(Policy { calls, otherwise, newest })
}

fn action(action: Action, errno: Option<u32>) -> io::Result<u32> {
    let data = errno.unwrap_or(libc::EPERM as u32) & libc::SECCOMP_RET_DATA;
    Ok(match action {
        Action::ScmpActAllow => libc::SECCOMP_RET_ALLOW,
        Action::ScmpActLog => libc::SECCOMP_RET_LOG,
        Action::ScmpActErrno => libc::SECCOMP_RET_ERRNO | data,
        Action::ScmpActTrace => libc::SECCOMP_RET_TRACE | data,
        Action::ScmpActTrap => libc::SECCOMP_RET_TRAP,
        Action::ScmpActKill | Action::ScmpActKillThread => libc::SECCOMP_RET_KILL_THREAD,
        Action::ScmpActKillProcess => libc::SECCOMP_RET_KILL_PROCESS,
        Action::ScmpActNotify => return Err(io::Error::other("SCMP_ACT_NOTIFY is not supported")),
    })
}

fn condition(given: &LinuxSeccompArg) -> io::Result<Condition> {
    let argument = u32::try_from(given.index()).ok().filter(|index| *index < 6);
    let argument = argument.ok_or_else(|| io::Error::other(format!("no call has an argument {}", given.index())))?;
    let (mask, value) = match given.op() {
        Operator::ScmpCmpMaskedEq => (given.value(), given.value_two().unwrap_or(0) & given.value()),
        _ => (u64::MAX, given.value()),
    };
    Ok(Condition { argument, operator: given.op(), value, mask })
}
