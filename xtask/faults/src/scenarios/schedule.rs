//! Which faults a seed gives a cluster.

use std::time::Duration;

use fastrand::Rng;

use crate::lab::network::{Host, SIZE};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    KillServer,
    KillMember,
    KillAllMembers,
    PauseServer,
    PauseMember,
    /// From all members.
    CutOffServer,
    /// From the other members. The servers still reach it, and it soon knows less than they do.
    CutOffMember,
    /// A server and a member on one side, and the rest on the other.
    Split,
    /// It hears no other host, and they hear it.
    DeafenMember,
    Compact,
}

const KINDS: [Kind; 10] = [
    Kind::KillServer,
    Kind::KillMember,
    Kind::KillAllMembers,
    Kind::PauseServer,
    Kind::PauseMember,
    Kind::CutOffServer,
    Kind::CutOffMember,
    Kind::Split,
    Kind::DeafenMember,
    Kind::Compact,
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Fault {
    pub(super) kind: Kind,
    pub(super) server: Host,
    /// `None` is whichever leads at the time.
    pub(super) member: Option<Host>,
}

/// Faults that are healed together.
#[derive(Debug, PartialEq)]
pub(super) struct Round {
    pub(super) faults: Vec<Fault>,
    /// From each fault to the next, or to the healing.
    pub(super) hold: Duration,
    /// Just before the healing, so that a server which has fallen behind cannot catch up by its watch.
    pub(super) compacts: bool,
}

/// Kinds are dealt like cards, so that any ten faults from the start have one of each.
pub(super) fn draw(count: u32, chance: &mut Rng) -> Vec<Round> {
    let mut faults = Vec::new();
    while faults.len() < count as usize {
        let mut kinds = KINDS;
        chance.shuffle(&mut kinds);
        faults.extend(kinds.map(|kind| {
            let (server, member) = (Host::Server(chance.u8(..SIZE)), Host::Member(chance.u8(..SIZE)));
            Fault { kind, server, member: chance.bool().then_some(member) }
        }));
    }
    let (mut faults, mut rounds) = (faults.into_iter().take(count as usize).peekable(), Vec::new());
    while faults.peek().is_some() {
        let together = Vec::from_iter(faults.by_ref().take(if chance.u8(..3) == 0 { 2 } else { 1 }));
        // One in twelve outlasts the timeouts of servers and of etcd.
        let milliseconds = if rounds.len() % 12 == 11 { chance.u64(8000..12000) } else { chance.u64(500..3000) };
        rounds.push(Round {
            faults: together,
            hold: Duration::from_millis(milliseconds),
            compacts: chance.u8(..3) == 0,
        });
    }
    rounds
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_seed(seed: u64, count: u32) -> Vec<Round> {
        draw(count, &mut Rng::with_seed(seed))
    }

    #[test]
    fn a_seed_gives_the_same_faults_each_time() {
        assert_eq!(of_seed(1, 25), of_seed(1, 25));
        assert_ne!(of_seed(1, 25), of_seed(2, 25));
        assert_eq!(of_seed(1, 25).iter().map(|round| round.faults.len()).sum::<usize>(), 25);
    }

    #[test]
    fn ten_faults_have_one_of_each_kind() {
        let mut kinds = Vec::from_iter(of_seed(3, 10).iter().flat_map(|round| &round.faults).map(|fault| fault.kind));
        kinds.sort();
        assert_eq!(kinds, KINDS);
    }
}
