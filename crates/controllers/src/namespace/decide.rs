//! What a namespace that is being deleted reports, and when it may go.

use std::collections::BTreeMap;
use std::time::Duration;

use setpoint_api::Time;
use setpoint_api::core::v1::{Namespace, NamespaceCondition, NamespaceStatus};
use setpoint_reconcile::{Decision, Turn, Write};

use super::contents::Remains;

/// The entry in `spec.finalizers` that stands for the namespace's contents.
const FINALIZER: &str = "kubernetes";
const SHORTEST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// How many causes one condition's message names.
const MOST_CAUSES: usize = 20;

/// Something that can keep a namespace from going. Its condition is `True` while it does.
struct Obstacle {
    type_: &'static str,
    causes: fn(&Remains) -> Vec<String>,
    /// The reason, and what the causes follow in the message.
    present: (&'static str, &'static str),
    /// The reason and the message.
    absent: (&'static str, &'static str),
}

const OBSTACLES: [Obstacle; 5] = [
    Obstacle {
        type_: "NamespaceDeletionDiscoveryFailure",
        causes: |remains| remains.undiscovered.clone(),
        present: ("DiscoveryFailed", "Some resources are not known"),
        absent: ("ResourcesDiscovered", "Every resource is known"),
    },
    Obstacle {
        type_: "NamespaceDeletionGroupVersionParsingFailure",
        causes: |remains| remains.unaddressable.clone(),
        present: ("GroupVersionParsingFailed", "Some resources cannot be addressed"),
        absent: ("ParsedGroupVersions", "Every resource can be addressed"),
    },
    Obstacle {
        type_: "NamespaceDeletionContentFailure",
        causes: |remains| remains.failures.clone(),
        present: ("ContentDeletionFailed", "Some objects could not be deleted"),
        absent: ("ContentDeleted", "No deletion has failed"),
    },
    Obstacle {
        type_: "NamespaceContentRemaining",
        causes: |remains| counted(&remains.objects),
        present: ("SomeResourcesRemain", "Objects are left"),
        absent: ("ContentRemoved", "No object is left"),
    },
    Obstacle {
        type_: "NamespaceFinalizersRemaining",
        causes: |remains| counted(&remains.finalizers),
        present: ("SomeFinalizersRemain", "Finalizers hold objects"),
        absent: ("ContentHasNoFinalizers", "No finalizer holds an object"),
    },
];

/// Reports what remains, and lets the namespace go when nothing does.
pub(super) fn decide(namespace: &Namespace, remains: &Remains, turn: &Turn) -> Decision {
    let now = Time::from(turn.now);
    let mut status = namespace.status.clone();
    OBSTACLES.iter().for_each(|obstacle| obstacle.report(remains, now, &mut status));
    if remains.has_errors() || !remains.objects.is_empty() {
        // The longer it has taken, the less a quick retry is worth.
        let age = now.since(namespace.metadata.deletion_timestamp.unwrap_or(now));
        let retry = (remains.has_errors() || remains.unwatched).then(|| (age / 2).clamp(SHORTEST_RETRY, LONGEST_RETRY));
        return Decision::default().status(namespace, status).wake_after(retry);
    }
    let mut released = namespace.clone();
    released.spec.finalizers.retain(|finalizer| finalizer != FINALIZER);
    let lives_on = !released.spec.finalizers.is_empty() || !released.metadata.finalizers.is_empty();
    if released.spec == namespace.spec {
        Decision::default().status(namespace, status)
    } else if lives_on && status != namespace.status {
        Decision::default().status(namespace, status).wake_after(Duration::ZERO)
    } else {
        Decision::new([Write::update(released).subresource("finalize")])
    }
}

impl Obstacle {
    fn report(&self, remains: &Remains, now: Time, status: &mut NamespaceStatus) {
        let causes = (self.causes)(remains);
        let (holds, reason, message) = if causes.is_empty() {
            ("False", self.absent.0, self.absent.1.to_owned())
        } else {
            ("True", self.present.0, format!("{}: {}", self.present.1, listed(causes)))
        };
        let (type_, reason) = (self.type_.into(), reason.into());
        let new = NamespaceCondition { type_, status: holds.into(), last_transition_time: now, reason, message };
        match status.conditions.iter_mut().find(|old| old.type_ == new.type_) {
            Some(old) if old.status == new.status => (old.reason, old.message) = (new.reason, new.message),
            Some(old) => *old = new,
            None => status.conditions.push(new),
        }
    }
}

fn counted(counts: &BTreeMap<String, usize>) -> Vec<String> {
    counts.iter().map(|(name, count)| format!("{name} ({count})")).collect()
}

fn listed(mut causes: Vec<String>) -> String {
    if let Some(more @ 1..) = causes.len().checked_sub(MOST_CAUSES) {
        causes.truncate(MOST_CAUSES);
        causes.push(format!("and {more} more"));
    }
    causes.join(", ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, bodies, object};

    fn leaving(finalizers: &[&str]) -> Namespace {
        let metadata = json!({"name": "shop", "deletionTimestamp": at(0).to_string()});
        object(json!({"metadata": metadata, "spec": {"finalizers": finalizers}, "status": {"phase": "Terminating"}}))
    }

    fn held() -> Remains {
        let (objects, finalizers) = ([("pods".into(), 2)].into(), [("example.com/hold".into(), 1)].into());
        Remains { objects, finalizers, ..Remains::default() }
    }

    fn reported(mut namespace: Namespace, remains: &Remains, now: i64) -> Namespace {
        namespace.status = decide(&namespace, remains, &Turn::at(at(now))).new_status::<Namespace>().unwrap().clone();
        namespace
    }

    #[test]
    fn an_empty_namespace_goes_in_one_write() {
        let decision = decide(&leaving(&[FINALIZER]), &Remains::default(), &Turn::at(at(1)));
        assert_eq!(decision.summary(), ["update namespaces/finalize shop"]);
        assert_eq!(bodies(&decision)[0]["spec"], json!({}));
    }

    #[test]
    fn each_obstacle_keeps_it_and_has_its_condition() {
        let cause = || vec!["why".to_owned()];
        for (remains, reasons, retries) in [
            (Remains { undiscovered: cause(), ..Remains::default() }, &["DiscoveryFailed"][..], true),
            (Remains { unaddressable: cause(), ..Remains::default() }, &["GroupVersionParsingFailed"], true),
            (Remains { failures: cause(), ..Remains::default() }, &["ContentDeletionFailed"], true),
            (held(), &["SomeResourcesRemain", "SomeFinalizersRemain"], false),
            (Remains { unwatched: true, ..held() }, &["SomeResourcesRemain", "SomeFinalizersRemain"], true),
        ] {
            let decision = decide(&leaving(&[FINALIZER]), &remains, &Turn::at(at(8)));
            assert_eq!(decision.summary(), ["update namespaces/status shop"]);
            let conditions = &decision.new_status::<Namespace>().unwrap().conditions;
            let holding = conditions.iter().filter(|condition| condition.status == "True");
            assert_eq!(Vec::from_iter(holding.map(|condition| condition.reason.as_str())), reasons);
            assert_eq!((conditions.len(), decision.wake()), (5, retries.then_some(Duration::from_secs(4))));
        }
    }

    #[test]
    fn a_wait_is_reported_once_and_a_new_count_is_no_transition() {
        let namespace = reported(leaving(&[FINALIZER]), &held(), 1);
        assert!(decide(&namespace, &held(), &Turn::at(at(9))).summary().is_empty());
        let fewer = Remains { objects: [("pods".into(), 1)].into(), ..Remains::default() };
        let [.., content, finalizers] = &reported(namespace, &fewer, 9).status.conditions[..] else { panic!() };
        assert_eq!((content.message.as_str(), content.last_transition_time), ("Objects are left: pods (1)", at(1)));
        assert_eq!((finalizers.status.as_str(), finalizers.last_transition_time), ("False", at(9)));
    }

    #[test]
    fn one_that_others_hold_reports_first_and_keeps_their_finalizers() {
        let namespace = leaving(&[FINALIZER, "example.com/hold"]);
        assert_eq!(decide(&namespace, &Remains::default(), &Turn::at(at(1))).wake(), Some(Duration::ZERO));
        let mut namespace = reported(namespace, &Remains::default(), 1);
        let decision = decide(&namespace, &Remains::default(), &Turn::at(at(2)));
        assert_eq!(bodies(&decision)[0]["spec"], json!({"finalizers": ["example.com/hold"]}));
        namespace.spec.finalizers.remove(0);
        assert!(decide(&namespace, &Remains::default(), &Turn::at(at(3))).summary().is_empty());
    }

    #[test]
    fn a_message_names_a_limited_number_of_causes() {
        assert!(listed(vec!["x".into(); MOST_CAUSES]).ends_with("x, x"));
        assert!(listed(vec!["x".into(); MOST_CAUSES + 3]).ends_with("x, and 3 more"));
    }
}
