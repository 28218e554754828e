//! The Pod Security Standards, and the labels with which a namespace chooses among them.

mod baseline;
mod faults;
mod policy;
mod restricted;
mod subject;
#[cfg(test)]
mod tests;

use faults::Faults;
pub use faults::Violation;
pub use policy::{Level, Policy, Standard, Version};
use setpoint_api::Object;
use setpoint_api::core::v1::{Namespace, PodSpec};
use setpoint_api::meta::v1::ObjectMeta;
use subject::Subject;

use super::{Request, Verdict};
use crate::{Findings, Refusal};

/// What the keys of the plugin's labels and audit annotations start with.
pub const PREFIX: &str = "pod-security.kubernetes.io/";

/// The short name that clients match on, the minor version that brought the check, and the check.
type Check = (&'static str, u64, for<'a> fn(&Subject<'a>, &mut Faults<'a>));

impl Standard {
    /// How a pod, or a template for one, falls short of it. The order is Kubernetes'.
    pub fn violations(self, metadata: &ObjectMeta, spec: &PodSpec) -> Vec<Violation> {
        let (lenient, strict): (&[Check], &[Check]) = match self.level {
            Level::Privileged => return Vec::new(),
            Level::Baseline => (&baseline::CHECKS, &[]),
            Level::Restricted => (&baseline::CHECKS, &restricted::CHECKS),
        };
        let subject = Subject::new(metadata, spec, self.version.minor());
        let applies = |(_, since, _): &&Check| *since <= subject.minor;
        let strict = strict.iter().filter(applies);
        let is_kept = |(name, ..): &&Check| !strict.clone().any(|(stricter, ..)| restricted::replaces(stricter, name));
        let run = |(name, _, check): &Check| {
            let mut faults = Faults::default();
            check(&subject, &mut faults);
            faults.into_violation(name)
        };
        lenient.iter().filter(applies).filter(is_kept).chain(strict.clone()).filter_map(run).collect()
    }
}

/// Labels that were already wrong do not stand in the way of other changes.
pub(super) fn validate_labels(new: &dyn Object, request: &Request) -> Verdict {
    let Some(new) = new.downcast_ref::<Namespace>().filter(|_| request.is_whole()) else { return Ok(()) };
    let causes = check_labels(new).causes;
    if causes.is_empty() || request.old().is_some_and(|old| check_labels(old).causes == causes) {
        return Ok(());
    }
    Err(Refusal::Invalid(causes))
}

fn check_labels(namespace: &Namespace) -> Findings {
    Findings::collect(|problems| {
        let at = problems.at("metadata.labels");
        for (key, value) in &namespace.metadata.labels {
            if let Some(why) = key.strip_prefix(PREFIX).and_then(|setting| Policy::mistake(setting, value)) {
                at.key(key).invalid(value, why);
            }
        }
    })
}
