//! Copies the Endpoints that users write for a Service without a selector into EndpointSlices, which proxies read.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use setpoint_api::core::v1::{self as core, EndpointAddress, Endpoints, Service};
use setpoint_api::discovery::v1::{Endpoint, EndpointConditions, EndpointPort, EndpointSlice};
use setpoint_reconcile::{Decision, Note, Write};

use super::members::family_of;
use super::packing::{Batch, FAILED, Manager, Pattern, shape};
use super::{LEADER, REPAIR_DELAY, TRIGGER_TIME};
use crate::Context;
use crate::network::parse_address;

const MANAGER: Manager = Manager("endpointslicemirroring-controller.k8s.io");
const SKIP: &str = "endpointslice.kubernetes.io/skip-mirror";
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

pub(crate) async fn run(context: Context) {
    let driver = context.driver_signing("endpointslicemirroring-controller", "endpoint-slice-mirroring-controller");
    let (services, endpoints) = (context.caches.of::<Service>(), context.caches.of::<Endpoints>());
    let (slices, settings) = (context.caches.of::<EndpointSlice>(), &context.config.networking);
    services.wake(driver.queue());
    endpoints.wake(driver.queue());
    let (queue, period) = (driver.queue().clone(), settings.mirroring_batch_period);
    let held = MANAGER.follow(&slices, move |key, is_gone| {
        queue.add_after(key, period.max(if is_gone { Duration::ZERO } else { REPAIR_DELAY }));
    });
    tokio::join!(services.synced(), endpoints.synced(), slices.synced());
    let limit = settings.max_mirrored_per_subset.into();
    driver
        .run(move |key, _| {
            decide(services.get(key).as_deref(), endpoints.get(key).as_deref(), &held.get(&key.to_string()), limit)
        })
        .await;
}

fn decide(
    service: Option<&Service>,
    source: Option<&Endpoints>,
    held: &[Arc<EndpointSlice>],
    limit: usize,
) -> Decision {
    let is_mirrored = |source: &&Endpoints| {
        service.is_some_and(|service| service.spec.selector.is_empty())
            && source.metadata.labels.get(SKIP).is_none_or(|skip| skip != "true")
            && !source.metadata.annotations.contains_key(LEADER)
    };
    let Some(source) = source.filter(is_mirrored) else {
        return Decision::new(held.iter().map(|slice| Write::delete(&**slice)));
    };
    let (batches, notes) = read(source, limit);
    let labels = MANAGER.labels(source.metadata.labels.clone(), &source.metadata.name);
    let mut annotations = source.metadata.annotations.clone();
    annotations.retain(|key, _| key != TRIGGER_TIME && key != LAST_APPLIED);
    let plan = Pattern { owner: source, labels, annotations: Some(annotations), capacity: limit }.pack(batches, held);
    let failed = Note::warning(source, FAILED, "Error mirroring to Endpoint Slices: ");
    notes.into_iter().fold(plan.decision(&failed), Decision::note)
}

/// At most `limit` addresses of each subset, ready ones first, and what there is to tell about the others.
fn read(source: &Endpoints, limit: usize) -> (Vec<Batch>, Vec<Note>) {
    let ports = Vec::from_iter(source.subsets.iter().map(|subset| Vec::from_iter(subset.ports.iter().map(port))));
    let (mut merged, mut invalid, mut surplus) = (BTreeMap::new(), 0, 0);
    for (subset, ports) in source.subsets.iter().zip(&ports) {
        let lists = [(&subset.addresses, true), (&subset.not_ready_addresses, false)].into_iter();
        let all = lists.flat_map(|(list, is_ready)| list.iter().map(move |address| (address, is_ready)));
        let valid = Vec::from_iter(all.filter_map(|listed| Some((parse_address(&listed.0.ip)?, listed))));
        invalid += subset.addresses.len() + subset.not_ready_addresses.len() - valid.len();
        surplus += valid.len().saturating_sub(limit);
        let (_, by_family) = merged.entry(shape("", ports)).or_insert((ports, BTreeMap::<_, BTreeMap<_, _>>::new()));
        for (ip, (address, is_ready)) in valid.into_iter().take(limit) {
            let identity = (ip, address.target_ref.as_ref().map_or("", |target| &target.name));
            // An address that is listed twice is ready only if it is both times.
            by_family.entry(family_of(ip)).or_default().entry(identity).or_insert((address, true)).1 &= is_ready;
        }
    }
    let batches = merged.into_values().flat_map(|(ports, by_family)| {
        by_family.into_iter().map(move |(family, listed)| {
            let endpoints =
                listed.into_iter().map(|((ip, _), (address, ready))| endpoint(ip.to_string(), address, ready));
            Batch { family, ports: ports.clone(), endpoints: endpoints.collect() }
        })
    });
    let warnings = [
        (invalid, "InvalidIPAddress", format!("{invalid} addresses were skipped, as they are not IP addresses")),
        (
            surplus,
            "TooManyAddressesToMirror",
            format!("{surplus} addresses were skipped: the limit is {limit} a subset"),
        ),
    ];
    let notes = warnings.into_iter().filter(|(count, ..)| *count > 0);
    (batches.collect(), notes.map(|(_, reason, message)| Note::warning(source, reason, message)).collect())
}

fn endpoint(ip: String, address: &EndpointAddress, is_ready: bool) -> Endpoint {
    Endpoint {
        addresses: Some(vec![ip]),
        conditions: EndpointConditions { ready: Some(is_ready), ..EndpointConditions::default() },
        hostname: Some(address.hostname.clone()).filter(|name| !name.is_empty()),
        target_ref: address.target_ref.clone(),
        node_name: address.node_name.clone(),
        ..Endpoint::default()
    }
}

fn port(port: &core::EndpointPort) -> EndpointPort {
    let core::EndpointPort { name, port, protocol, app_protocol } = port.clone();
    EndpointPort { name: Some(name), protocol: Some(protocol), port: Some(port), app_protocol }
}

#[cfg(test)]
mod tests;
