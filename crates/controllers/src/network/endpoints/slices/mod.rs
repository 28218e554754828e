//! Keeps the EndpointSlices of each Service that has a selector.

use std::sync::Arc;

use parking_lot::Mutex;
use setpoint_api::core::v1::{Node, Pod, Service, ServicePort};
use setpoint_api::discovery::v1::{Endpoint, EndpointConditions, EndpointPort, EndpointSlice};
use setpoint_reconcile::{Decision, Key, Note};

use super::hints::{self, Zones, zone_of};
use super::members::{self, Group, Listed, Member};
use super::packing::{Batch, FAILED, Manager, Pattern, endpoints_of};
use super::wake::Waker;
use super::{REPAIR_DELAY, TRIGGER_TIME, annotate, inherited_labels};
use crate::Context;

const MANAGER: Manager = Manager("endpointslice-controller.k8s.io");

pub(crate) async fn run(context: Context) {
    let driver = context.driver_signing("endpointslice-controller", "endpoint-slice-controller");
    let (slices, nodes) = (context.caches.of::<EndpointSlice>(), context.caches.of::<Node>());
    let waker = Waker::new(&context.caches, driver.queue(), context.config.networking.slices_batch_period);
    let repairs = Arc::clone(&waker);
    let held = MANAGER.follow(&slices, move |key, is_gone| repairs.wake_to_repair(key, is_gone));

    let zones = Arc::new(Mutex::new(Zones::default()));
    let proportional = waker.services.index(|it| Vec::from_iter(hints::is_proportional(it).then(String::new)));
    let (tally, moved, queue) = (Arc::clone(&zones), Arc::clone(&waker), driver.queue().clone());
    nodes.on_change(move |before, after| {
        let [before, after] = [before, after].map(|node| node.map(Arc::as_ref));
        if tally.lock().observe(before, after) {
            proportional.get("").iter().for_each(|service| queue.add_after(Key::of(&**service), REPAIR_DELAY));
        }
        if let Some(node) = after.or(before).filter(|_| before.map(zone_of) != after.map(zone_of)) {
            moved.wake_services_on(&node.metadata.name);
        }
    });
    tokio::join!(slices.synced(), nodes.synced());
    waker.start().await;
    let capacity = context.config.networking.max_endpoints_per_slice.into();
    driver
        .run(move |key, _| {
            // The slices of a Service that is gone are the garbage collector's.
            let Some((service, pods)) = waker.look_up(key) else { return Decision::default() };
            let cluster = Cluster { node: &|name| nodes.get(&Key::cluster(name)), zones: &|| zones.lock().clone() };
            decide(&service, &pods, &held.get(&key.to_string()), &cluster, capacity)
        })
        .await;
}

/// What a decision may ask about nodes.
struct Cluster<'a> {
    node: &'a dyn Fn(&str) -> Option<Arc<Node>>,
    zones: &'a dyn Fn() -> Zones,
}

fn decide(
    service: &Service,
    pods: &[Arc<Pod>],
    held: &[Arc<EndpointSlice>],
    cluster: &Cluster,
    capacity: usize,
) -> Decision {
    let failed = |why: &str| {
        Note::warning(
            service,
            FAILED,
            format!("Error updating Endpoint Slices for Service {}: {why}", Key::of(service)),
        )
    };
    let (mut batches, mut notes, mut stranded) = (Vec::new(), Vec::new(), None);
    for family in members::families(service) {
        let groups = members::read(service, pods.iter().map(Arc::as_ref), family);
        let mut own = Vec::from_iter(groups.into_iter().map(|Group { ports, members }| {
            let endpoints = members.iter().filter_map(|member| {
                let node = (cluster.node)(&member.pod.spec.node_name);
                // Its node is gone and the pod with it, or else the node's arrival brings another turn.
                if node.is_none() && !service.spec.publish_not_ready_addresses {
                    stranded.get_or_insert(member.pod);
                    return None;
                }
                Some(endpoint(member, node.as_deref()))
            });
            Batch { family, ports: ports.into_iter().map(port).collect(), endpoints: endpoints.collect() }
        }));
        own.retain(|batch| !batch.endpoints.is_empty());
        let before = held.iter().filter(|slice| slice.address_type == family).flat_map(|slice| endpoints_of(slice));
        let endpoints = own.iter_mut().flat_map(|batch| &mut batch.endpoints);
        notes.extend(hints::assign(service, family, endpoints, before, cluster.zones));
        if own.is_empty() {
            // An empty slice tells readers that there are no endpoints, and not that they have yet to be listed.
            own.push(Batch { family, ports: Vec::new(), endpoints: Vec::new() });
        }
        batches.append(&mut own);
    }
    notes.extend(stranded.map(|pod| {
        failed(&format!("the pod {} is left out, as its node {:?} is not found", pod.metadata.name, pod.spec.node_name))
    }));

    let labels = MANAGER.labels(inherited_labels(service), &service.metadata.name);
    let mut plan = Pattern { owner: service, labels, annotations: None, capacity }.pack(batches, held);
    if !plan.written.is_empty() {
        let before = (!held.is_empty()).then(|| held.iter().flat_map(|slice| listed(slice)));
        let trigger = members::trigger_time(service, pods, before, plan.written.iter().flat_map(listed));
        plan.written.iter_mut().for_each(|slice| annotate(&mut slice.metadata, TRIGGER_TIME, trigger.clone()));
    }
    notes.into_iter().fold(plan.decision(&failed("")), Decision::note)
}

fn endpoint(member: &Member, node: Option<&Node>) -> Endpoint {
    Endpoint {
        addresses: Some(vec![member.address.to_string()]),
        conditions: EndpointConditions {
            ready: Some(member.is_ready),
            serving: Some(member.pod.is_ready()),
            terminating: Some(member.pod.metadata.is_deleting()),
        },
        hostname: member.hostname.map(str::to_owned),
        target_ref: member.target(),
        node_name: member.node(),
        zone: node.and_then(zone_of).map(str::to_owned),
        ..Endpoint::default()
    }
}

fn port((port, number): (&ServicePort, i32)) -> EndpointPort {
    let (name, protocol) = (Some(port.name.clone()), Some(port.protocol.clone()));
    EndpointPort { name, protocol, port: Some(number), app_protocol: port.app_protocol.clone() }
}

fn listed(slice: &EndpointSlice) -> impl Iterator<Item = Listed<'_>> {
    endpoints_of(slice).iter().filter_map(|it| Some((&*it.target_ref.as_ref()?.uid, it.conditions.serving?)))
}

#[cfg(test)]
mod tests;
