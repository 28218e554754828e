//! PodSecurity's check of the labels that set a namespace's policy.

use setpoint_api::Object;
use setpoint_api::core::v1::Namespace;

use super::{Request, Verdict};
use crate::{Findings, Refusal};

/// Labels that were already wrong do not stand in the way of other changes.
pub(super) fn validate_labels(new: &dyn Object, request: &Request) -> Verdict {
    let Some(new) = new.downcast_ref::<Namespace>().filter(|_| request.is_whole()) else { return Ok(()) };
    let causes = check(new).causes;
    if causes.is_empty() || request.old().is_some_and(|old| check(old).causes == causes) {
        return Ok(());
    }
    Err(Refusal::Invalid(causes))
}

fn check(namespace: &Namespace) -> Findings {
    Findings::collect(|problems| {
        let at = problems.at("metadata.labels");
        for (key, value) in &namespace.metadata.labels {
            match key.strip_prefix("pod-security.kubernetes.io/") {
                Some("enforce" | "audit" | "warn") if !["privileged", "baseline", "restricted"].contains(&&**value) => {
                    at.key(key).invalid(value, "must be privileged, baseline or restricted");
                }
                Some("enforce-version" | "audit-version" | "warn-version") if !is_version(value) => {
                    at.key(key).invalid(value, "must be latest, or a version such as v1.34");
                }
                _ => {}
            }
        }
    })
}

fn is_version(text: &str) -> bool {
    let is_plain_number = |minor: &str| minor.parse::<i64>().is_ok_and(|it| it >= 0 && it.to_string() == minor);
    text == "latest" || text.strip_prefix("v1.").is_some_and(is_plain_number)
}
