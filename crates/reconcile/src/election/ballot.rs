//! What a candidate may do with the Lease that it finds. No I/O.

use std::time::Duration;

use setpoint_api::MicroTime;
use setpoint_api::coordination::v1::{Lease, LeaseSpec};
use setpoint_api::meta::v1::ObjectMeta;
use tokio::time::Instant;

use super::Election;

/// Another's claim, and when this process first saw it so. Only that counts, since clocks differ between machines.
#[derive(Default)]
pub(super) struct Rival(Option<(LeaseSpec, Instant)>);

impl Rival {
    /// How long another's claim still holds; zero if `me` may take the Lease.
    ///
    /// A claim outlives its Lease, since its holder does not know yet, and will create it again.
    pub(super) fn remaining(&mut self, found: Option<&Lease>, me: &str, now: Instant) -> Duration {
        match found {
            Some(lease) if holder(lease).is_empty() || holder(lease) == me => self.0 = None,
            Some(lease) if self.0.as_ref().is_none_or(|(seen, _)| *seen != lease.spec) => {
                self.0 = Some((lease.spec.clone(), now));
            }
            _ => {}
        }
        self.0.as_ref().map_or(Duration::ZERO, |(claim, since)| {
            let seconds = claim.lease_duration_seconds.and_then(|seconds| seconds.try_into().ok());
            Duration::from_secs(seconds.unwrap_or(0)).saturating_sub(now - *since)
        })
    }
}

/// Empty if nobody holds it.
pub(super) fn holder(lease: &Lease) -> &str {
    lease.spec.holder_identity.as_deref().unwrap_or_default()
}

/// The Lease as it is once this candidate has taken or renewed it.
pub(super) fn claimed(found: Option<Lease>, election: &Election, now: MicroTime) -> Lease {
    let changes_hands = found.as_ref().is_some_and(|lease| holder(lease) != election.identity);
    let metadata = ObjectMeta::named(election.lease.namespace(), election.lease.name());
    let mut lease = found.unwrap_or(Lease { metadata, ..Lease::default() });
    let spec = &mut lease.spec;
    if changes_hands || spec.acquire_time.is_none() {
        spec.acquire_time = Some(now);
    }
    spec.lease_transitions = Some(spec.lease_transitions.unwrap_or(0).saturating_add(changes_hands.into()));
    spec.holder_identity = Some(election.identity.clone());
    // Rounded up, since others must wait at least as long as this one believes.
    spec.lease_duration_seconds = Some(election.lease_duration.as_secs_f64().ceil() as i32);
    spec.renew_time = Some(now);
    lease
}

/// The Lease as Kubernetes' own programs leave it when they step down.
pub(super) fn released(mut lease: Lease, now: MicroTime) -> Lease {
    lease.spec.holder_identity = Some(String::new());
    lease.spec.lease_duration_seconds = Some(1);
    lease.spec.renew_time = Some(now);
    lease
}
