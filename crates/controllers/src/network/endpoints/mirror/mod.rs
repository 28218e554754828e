//! Copies the Endpoints that users write for a Service without a selector into EndpointSlices, which proxies read.

mod regroup;

use std::sync::Arc;
use std::time::Duration;

use regroup::{Address, MOST_ADDRESSES, Regrouped, regroup};
use setpoint_api::core::v1::{self as core, Endpoints, Service};
use setpoint_api::discovery::v1::{Endpoint, EndpointConditions, EndpointPort, EndpointSlice};
use setpoint_reconcile::{Decision, Note, Write};

use super::members::{IPV4, IPV6, family_of};
use super::packing::{Batch, FAILED, Manager, Pattern};
use super::{LEADER, REPAIR_DELAY, TRIGGER_TIME};
use crate::Context;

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

/// At most `limit` addresses for each set of ports, ready ones first, and what there is to tell about the others.
fn read(source: &Endpoints, limit: usize) -> (Vec<Batch>, Vec<Note>) {
    let Regrouped { subsets, invalid, unread } = regroup(&source.subsets);
    let (mut batches, mut surplus) = (Vec::new(), 0);
    for (ports, mut addresses) in subsets {
        addresses.sort_by_key(|address| !address.is_ready);
        surplus += addresses.len().saturating_sub(limit);
        for family in [IPV4, IPV6] {
            let own = addresses.iter().take(limit).filter(|address| family_of(address.ip) == family);
            let (ports, endpoints) = (ports.iter().copied().map(port).collect(), own.map(endpoint).collect());
            batches.push(Batch { family, ports, endpoints });
        }
    }
    batches.retain(|batch| !batch.endpoints.is_empty());
    let too_many = "TooManyAddressesToMirror";
    let warnings = [
        (invalid, "InvalidIPAddress", "they are not IP addresses".into()),
        (surplus, too_many, format!("the limit is {limit} a subset")),
        (unread, too_many, format!("the limit is {MOST_ADDRESSES} in all, counted once for each set of ports")),
    ];
    let notes = warnings
        .into_iter()
        .filter(|(count, ..)| *count > 0)
        .map(|(count, reason, why)| Note::warning(source, reason, format!("{count} addresses were skipped, as {why}")));
    (batches, notes.collect())
}

fn endpoint(&Address { ip, written: address, is_ready }: &Address) -> Endpoint {
    Endpoint {
        addresses: Some(vec![ip.to_string()]),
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
