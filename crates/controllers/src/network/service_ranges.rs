//! Marks each ServiceCIDR as ready, and keeps a deleted one while a Service's address is in no other.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use setpoint_api::ip::parse_ip;
use setpoint_api::meta::v1::{Condition, ObjectMeta};
use setpoint_api::networking::v1::{IPAddress, ServiceCIDR, ServiceCIDRStatus};
use setpoint_reconcile::{Decision, Key, Note, Query, Resource, Turn, Write};

use super::parse_ranges;
use crate::Context;
use crate::volumes::RECHECK;

const FINALIZER: &str = "networking.k8s.io/service-cidr-finalizer";
const MANAGED_BY: &str = "ipaddress.kubernetes.io/managed-by";
/// How long an API server may go on giving out addresses from a range before it hears of the deletion.
const GRACE_SECONDS: i64 = 10;
/// A look at a deleted range reads all addresses, so it gathers their changes.
const GATHER: Duration = Duration::from_millis(200);

pub(crate) async fn run(context: Context) {
    let driver = context.driver_signing("service-cidrs-controller", "service-cidr-controller");
    let (ranges, addresses) =
        (context.caches.of::<ServiceCIDR>(), context.caches.metadata(&Resource::of::<IPAddress>()));
    let deleted = ranges.index(|range| Vec::from_iter(range.metadata.is_deleting().then(String::new)));
    let queue = driver.queue().clone();
    let wake_deleted = move || deleted.get("").iter().for_each(|range| queue.add_after(Key::of(&**range), GATHER));
    let wake_too = wake_deleted.clone();
    ranges.wake(driver.queue());
    ranges.on_change(move |_, _| wake_deleted());
    addresses.on_change(move |_, _| wake_too());
    tokio::join!(ranges.synced(), addresses.synced());
    let client = driver.client().clone();
    driver
        .run_async(move |key, turn| {
            let (ranges, addresses, client) = (ranges.clone(), addresses.clone(), client.clone());
            async move {
                let Some(range) = ranges.get(&key) else { return Ok(Decision::default()) };
                if !range.metadata.is_deleting() {
                    return Ok(keep(&range, &turn));
                }
                let (all, taken) = (ranges.all(), addresses.all());
                if is_needed(&range, all.iter().map(Arc::as_ref), taken.iter().map(|it| it.metadata())) {
                    return Ok(retire(&range, true, &turn));
                }
                let released = retire(&range, false, &turn);
                if released.writes().next().is_none() {
                    return Ok(released);
                }
                // Either cache may be behind, and letting go cannot be undone.
                let all = client.list::<ServiceCIDR>(&Query::default()).await?;
                let taken = client.list_metadata(&Resource::of::<IPAddress>(), &Query::default()).await?;
                Ok(match is_needed(&range, all.iter(), taken.iter().map(|it| &it.metadata)) {
                    true => retire(&range, true, &turn).wake_after(RECHECK),
                    false => released,
                })
            }
        })
        .await;
}

/// The finalizer comes first, so that a ready range is a protected one.
fn keep(range: &ServiceCIDR, turn: &Turn) -> Decision {
    if range.metadata.has_finalizer(FINALIZER) {
        return report(range, ["True", "", "Services get their addresses from it"], turn);
    }
    let mut guarded = range.clone();
    guarded.metadata.finalizers.push(FINALIZER.into());
    Decision::new([Write::update(guarded)])
}

fn retire(range: &ServiceCIDR, is_needed: bool, turn: &Turn) -> Decision {
    if is_needed {
        let message =
            "There are still IPAddresses in it: delete their Services, or cover them with another ServiceCIDR";
        return report(range, ["False", "Terminating", message], turn);
    }
    let deleted = range.metadata.deletion_timestamp.unwrap_or_default();
    let wait = turn.until(deleted.plus_seconds(GRACE_SECONDS));
    if !wait.is_zero() {
        return Decision::default().wake_after(wait);
    }
    let mut released = range.clone();
    released.metadata.finalizers.retain(|held| held != FINALIZER);
    Decision::new(range.metadata.has_finalizer(FINALIZER).then(|| Write::update(released)))
}

/// An API server marks its own range as ready too, in words of its own, which stay.
fn report(range: &ServiceCIDR, [status, reason, message]: [&str; 3], turn: &Turn) -> Decision {
    let mut conditions = range.status.conditions.clone();
    if conditions.iter().any(|held| held.type_ == "Ready" && held.status == status) {
        return Decision::default();
    }
    conditions.retain(|held| held.type_ != "Ready");
    conditions.push(Condition {
        type_: "Ready".into(),
        status: status.into(),
        reason: reason.into(),
        message: message.into(),
        last_transition_time: turn.now.into(),
        ..Condition::default()
    });
    let failed = Note::warning(range, "KubernetesServiceCIDRError", "Cannot set the Ready condition: ");
    let status = ServiceCIDRStatus { conditions };
    Decision::new([Write::update_status(ServiceCIDR { status, ..range.clone() }).on_failure(failed)])
}

/// Whether a Service has an address in `range`, and in none of `all` that is to stay.
fn is_needed<'a>(
    range: &ServiceCIDR,
    all: impl Iterator<Item = &'a ServiceCIDR>,
    taken: impl Iterator<Item = &'a ObjectMeta>,
) -> bool {
    let own = Vec::from_iter(parse_ranges(&range.spec.cidrs));
    let staying = all.filter(|other| !other.metadata.is_deleting() && other.metadata.name != range.metadata.name);
    let others = Vec::from_iter(staying.flat_map(|other| parse_ranges(&other.spec.cidrs)));
    let for_services = taken.filter(|it| it.labels.get(MANAGED_BY).is_some_and(|by| by == "ipallocator.k8s.io"));
    for_services.filter_map(|it| parse_ip(&it.name)).any(|it| offers(&own, it) && !offers(&others, it))
}

/// No Service gets the first address of a range, or the last of an IPv4 one.
fn offers(ranges: &[IpNet], address: IpAddr) -> bool {
    let is_edge = |range: &IpNet| address == range.network() || (address.is_ipv4() && address == range.broadcast());
    ranges.iter().any(|range| range.contains(&address) && !is_edge(range))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, object};

    fn range(name: &str, cidr: &str, is_deleted: bool) -> ServiceCIDR {
        let deleted = is_deleted.then(|| at(0).to_string());
        let metadata = json!({"name": name, "deletionTimestamp": deleted, "finalizers": [FINALIZER]});
        object(json!({"metadata": metadata, "spec": {"cidrs": [cidr]}}))
    }

    fn written(decision: &Decision) -> ServiceCIDR {
        decision.writes().next().unwrap().object::<ServiceCIDR>().unwrap().clone()
    }

    #[test]
    fn a_range_is_protected_then_ready_and_then_left_alone() {
        let turn = Turn::at(at(0));
        let guarded = written(&keep(&object(json!({"metadata": {"name": "more"}})), &turn));
        assert!(guarded.metadata.finalizers == [FINALIZER] && guarded.status.conditions.is_empty());
        let mut ready = written(&keep(&guarded, &turn));
        assert_eq!(ready.status.conditions[0].status, "True");
        ready.status.conditions[0].message = "the API server's words".into();
        assert!(keep(&ready, &Turn::at(at(99))).summary().is_empty());
    }

    #[test]
    fn a_deleted_range_goes_once_it_is_unneeded_and_the_servers_have_heard() {
        let deleted = range("more", "10.0.0.0/24", true);
        let blocked = written(&retire(&deleted, true, &Turn::at(at(99))));
        assert_eq!(
            (&*blocked.status.conditions[0].status, &*blocked.status.conditions[0].reason),
            ("False", "Terminating")
        );
        assert!(retire(&blocked, true, &Turn::at(at(100))).summary().is_empty());
        let early = retire(&deleted, false, &Turn::at(at(3)));
        assert_eq!((early.summary().len(), early.wake()), (0, Some(Duration::from_secs(7))));
        assert!(written(&retire(&deleted, false, &Turn::at(at(10)))).metadata.finalizers.is_empty());
    }

    #[test]
    fn a_range_is_needed_for_an_address_that_no_lasting_range_offers() {
        let deleted = range("old", "10.0.0.0/16", true);
        for (address, manager, other, is_deleted, expected) in [
            ("10.0.0.5", "ipallocator.k8s.io", "10.1.0.0/16", false, true),
            ("10.0.0.5", "ipallocator.k8s.io", "10.0.0.0/24", false, false),
            ("10.0.0.5", "ipallocator.k8s.io", "10.0.0.0/24", true, true),
            ("10.0.0.255", "ipallocator.k8s.io", "10.0.0.0/24", false, true),
            ("10.0.0.5", "someone", "10.1.0.0/16", false, false),
            ("10.2.0.5", "ipallocator.k8s.io", "10.1.0.0/16", false, false),
        ] {
            let taken: ObjectMeta = object(json!({"name": address, "labels": {MANAGED_BY: manager}}));
            let all = [deleted.clone(), range("other", other, is_deleted)];
            assert_eq!(is_needed(&deleted, all.iter(), [&taken].into_iter()), expected, "{address} {manager} {other}");
        }
    }
}
