//! Gives LoadBalancer Services the addresses of Setpoint's real nodes, whose packet rules then serve them.
//!
//! All such Services share those addresses and so compete for ports. One decision therefore covers them all.

mod decide;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use decide::{Host, concerns, decide, is_local};
use setpoint_api::core::v1::{Node, Service};
use setpoint_api::discovery::v1::EndpointSlice;
use setpoint_reconcile::{Driver, Key};

use crate::Context;

const SERVICE_LABEL: &str = "kubernetes.io/service-name";
/// The one term of an index that only sets some objects apart.
const CHOSEN: &str = "";

pub(crate) async fn run(context: Context) {
    let driver: Driver<()> = context.driver("service-controller");
    let caches = &context.caches;
    let (services, nodes, slices) = (caches.of::<Service>(), caches.of::<Node>(), caches.of::<EndpointSlice>());
    let balanced = services.index(|service| Vec::from_iter(concerns(service).then(|| CHOSEN.into())));
    let real = nodes.index(|node| Vec::from_iter(Host::of(node).map(|_| CHOSEN.into())));
    let by_service = slices.index(|slice| Vec::from_iter(service_of(slice).map(|key| key.to_string())));

    let queue = driver.queue().clone();
    services.on_change(move |before, after| {
        if before.into_iter().chain(after).any(|service| concerns(service)) {
            queue.add(());
        }
    });
    let queue = driver.queue().clone();
    nodes.on_change(move |before, after| {
        if before.and_then(|node| Host::of(node)) != after.and_then(|node| Host::of(node)) {
            queue.add(());
        }
    });
    let (queue, known) = (driver.queue().clone(), services.clone());
    slices.on_change(move |before, after| {
        let matters =
            |key: Key| key == api_server() || known.get(&key).is_some_and(|it| concerns(&it) && is_local(&it));
        if before.into_iter().chain(after).filter_map(|slice| service_of(slice)).any(matters) {
            queue.add(());
        }
    });

    tokio::join!(services.synced(), nodes.synced(), slices.synced());
    driver
        .run(move |(), turn| {
            let hosts = Vec::from_iter(real.get(CHOSEN).iter().map(Arc::as_ref).filter_map(Host::of));
            decide(balanced.get(CHOSEN), &hosts, |key| by_service.get(&key.to_string()), turn.now.into())
        })
        .await;
}

fn service_of(slice: &EndpointSlice) -> Option<Key> {
    slice.metadata.labels.get(SERVICE_LABEL).map(|name| Key::new(&slice.metadata.namespace, name))
}

fn api_server() -> Key {
    Key::new("default", "kubernetes")
}
