//! What a candidate may do with the Lease that it finds. No I/O.

use std::time::Duration;

use setpoint_api::MicroTime;
use setpoint_api::coordination::v1::{Lease, LeaseSpec};
use setpoint_api::meta::v1::ObjectMeta;
use tokio::time::Instant;

use super::Election;

/// Another's claim, timed from when this process first saw it so, since clocks differ between machines.
#[derive(Default)]
pub(super) struct Rival {
    claim: Option<Claim>,
    /// The least time that the claim has left at the next look.
    respite: Duration,
}

struct Claim {
    seen: LeaseSpec,
    ends: Instant,
    /// That is done only once, or a server that often fails would keep a dead leader in office.
    is_prolonged: bool,
}

impl Rival {
    /// How long another's claim still holds; zero if `me` may take the Lease.
    ///
    /// A claim outlives its Lease, since its holder does not know yet, and will create it again.
    pub(super) fn remaining(&mut self, found: Option<&Lease>, me: &str, now: Instant) -> Duration {
        match found {
            Some(lease) if holder(lease).is_empty() || holder(lease) == me => self.claim = None,
            Some(lease) if self.claim.as_ref().is_none_or(|claim| claim.seen != lease.spec) => {
                let seconds = lease.spec.lease_duration_seconds.and_then(|seconds| seconds.try_into().ok());
                let ends = now + Duration::from_secs(seconds.unwrap_or(0));
                self.claim = Some(Claim { seen: lease.spec.clone(), ends, is_prolonged: false });
            }
            _ => {}
        }
        let earliest = now + std::mem::take(&mut self.respite);
        let Some(claim) = &mut self.claim else { return Duration::ZERO };
        if now < earliest && claim.ends < earliest && !claim.is_prolonged {
            (claim.ends, claim.is_prolonged) = (earliest, true);
        }
        claim.ends.saturating_duration_since(now)
    }

    /// The server was away, perhaps for the leader too. Once it is back, the leader gets this long to renew.
    pub(super) fn excuse(&mut self, respite: Duration) {
        self.respite = respite;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_an_outage_a_claim_is_prolonged_once() {
        let mut lease = Lease::default();
        (lease.spec.holder_identity, lease.spec.lease_duration_seconds) = (Some("other".into()), Some(15));
        let (mut rival, began) = (Rival::default(), Instant::now());
        for (second, was_away, left) in [(0, false, 15), (2, true, 13), (20, true, 4), (22, true, 2), (24, true, 0)] {
            if was_away {
                rival.excuse(Duration::from_secs(4));
            }
            let now = began + Duration::from_secs(second);
            assert_eq!(rival.remaining(Some(&lease), "me", now).as_secs(), left, "after {second} s");
        }
    }
}
