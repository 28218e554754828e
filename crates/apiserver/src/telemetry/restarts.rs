//! Tells that a kind's controller has started again, whoever wrote it and whether or not it holds an election.
//!
//! A controller is whoever writes the kind's status. A running one resumes its watch from the last event. One that has
//! just started asks for everything: with a list and a watch from there, or with a watch that begins with all objects.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::RangeInclusive;
use std::time::Duration;

use parking_lot::Mutex;
use setpoint_store::Revision;
use tokio::time::Instant;

use crate::User;
use crate::user::split_account;

/// Of one kind. The one that has been silent longest gives way.
const MOST_CONTROLLERS: usize = 8;
/// A watch that comes later does not belong to the list.
const LONGEST_LIST: Duration = Duration::from_secs(60);
/// One start may fill several caches of a kind.
const ONE_START: Duration = Duration::from_secs(5);
const MANAGER: &str = "kube-controller-manager";

#[derive(Default)]
pub(super) struct Controllers(Mutex<VecDeque<Controller>>);

/// A user and a program.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Identity(u64);

struct Controller {
    identity: Identity,
    /// Its last list stands at one of these.
    listed: Option<(RangeInclusive<Revision>, Instant)>,
    restarted: Option<Instant>,
}

impl Identity {
    /// `None` for a person, who may well edit a status and then watch.
    pub(super) fn of(user: &User, agent: &[u8]) -> Option<Self> {
        let program = agent.split(|byte| b"/ ".contains(byte)).next().unwrap_or_default();
        // It reads as itself, and writes as an account for each controller.
        let is_manager = program == MANAGER.as_bytes()
            && (user.name().strip_prefix("system:") == Some(MANAGER)
                || split_account(user.name()).is_some_and(|(namespace, _)| namespace == "kube-system"));
        let mut hasher = DefaultHasher::new();
        (program, Some(user.name()).filter(|_| !is_manager)).hash(&mut hasher);
        (program != b"kubectl").then(|| Self(hasher.finish()))
    }
}

impl Controllers {
    pub(super) fn wrote_status(&self, identity: Identity) {
        let mut all = self.0.lock();
        let known = all.iter().position(|it| it.identity == identity).and_then(|at| all.remove(at));
        all.push_front(known.unwrap_or(Controller { identity, listed: None, restarted: None }));
        all.truncate(MOST_CONTROLLERS);
    }

    pub(super) fn listed(&self, identity: Identity, at: RangeInclusive<Revision>) {
        if let Some(controller) = self.0.lock().iter_mut().find(|it| it.identity == identity) {
            controller.listed = Some((at, Instant::now()));
        }
    }

    /// Whether this watch is a restart. Without `from`, it begins with all objects.
    pub(super) fn watched(&self, identity: Identity, from: Option<Revision>) -> bool {
        let mut all = self.0.lock();
        let Some(controller) = all.iter_mut().find(|it| it.identity == identity) else { return false };
        let listed = controller.listed.take().filter(|(_, when)| when.elapsed() < LONGEST_LIST);
        let is_afresh = from.is_none_or(|from| listed.is_some_and(|(at, _)| at.contains(&from)));
        let is_restart = is_afresh && controller.restarted.is_none_or(|when| when.elapsed() >= ONE_START);
        if is_restart {
            controller.restarted = Some(Instant::now());
        }
        is_restart
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn identity(user: &str, agent: &str) -> Identity {
        Identity::of(&User::new(user, [""; 0]), agent.as_bytes()).unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_controller_that_asks_for_everything_again_has_restarted() {
        let (all, operator, at) = (Controllers::default(), identity("ann", "operator/1"), Revision::new);
        assert!(!all.watched(operator, None), "its first start");
        all.wrote_status(operator);
        assert!(!all.watched(identity("ann", "k9s/1"), None) && !all.watched(identity("bob", "operator/1"), None));
        assert!(!all.watched(operator, Some(at(5))), "it resumes");
        all.listed(operator, at(8)..=at(9));
        assert!(!all.watched(operator, Some(at(5))), "a live read, and then it resumes");
        all.listed(operator, at(8)..=at(9));
        assert!(all.watched(identity("ann", "operator/2"), Some(at(9))));
        assert!(!all.watched(operator, None), "a second cache");
        tokio::time::advance(ONE_START).await;
        assert!(all.watched(operator, None));
    }

    #[test]
    fn the_controller_manager_is_one_under_all_its_accounts() {
        assert!(Identity::of(&User::new("ann", [""; 0]), b"kubectl/v1.34").is_none());
        let of = |user| identity(user, "kube-controller-manager/v1.34");
        assert!(of("system:kube-controller-manager") == of("system:serviceaccount:kube-system:job-controller"));
        assert!(of("system:kube-controller-manager") != of("system:serviceaccount:shop:default"));
    }
}
