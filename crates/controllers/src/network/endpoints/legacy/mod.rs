//! Keeps the Endpoints object of each Service that has a selector.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use setpoint_api::core::v1::{EndpointAddress, EndpointPort, EndpointSubset, Endpoints, Pod, Service, ServicePort};
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_reconcile::{Cache, Client, Decision, Error, Key, Note, Resource, Write};

use super::members::{self, Group, IPV4, Listed, Member};
use super::wake::Waker;
use super::{LEADER, TRIGGER_TIME, annotate, inherited_labels, is_api_server};
use crate::Context;

const MANAGED_BY: &str = "endpoints.kubernetes.io/managed-by";
const CONTROLLER: &str = "endpoint-controller";
const OVER_CAPACITY: &str = "endpoints.kubernetes.io/over-capacity";
/// How many addresses one object holds.
const CAPACITY: usize = 1000;

struct Controller {
    waker: Arc<Waker>,
    endpoints: Cache<Endpoints>,
    client: Client,
    /// The uids of Endpoints whose Service was seen to go. No owner reference ties the two.
    bereft: Arc<Mutex<HashMap<Key, String>>>,
}

pub(crate) async fn run(context: Context) {
    let (driver, endpoints) = (context.driver(CONTROLLER), context.caches.of::<Endpoints>());
    let bereft = Arc::new(Mutex::new(HashMap::new()));
    let (noted, held) = (Arc::clone(&bereft), endpoints.clone());
    // Before the waker's handler, so that the turn finds the note.
    context.caches.of::<Service>().on_change(move |before, after| {
        let Some(key) = after.or(before).map(|service| Key::of(&**service)) else { return };
        match held.get(&key).filter(|_| after.is_none()) {
            Some(left) => noted.lock().insert(key, left.metadata.uid.clone()),
            None => noted.lock().remove(&key),
        };
    });
    let waker = Waker::new(&context.caches, driver.queue(), context.config.networking.endpoints_batch_period);
    let repairs = Arc::clone(&waker);
    endpoints.on_change(move |before, after| {
        let Some(changed) = after.or(before) else { return };
        repairs.wake_to_repair(Key::of(&**changed), after.is_none());
    });
    endpoints.synced().await;
    waker.start().await;
    let controller = Arc::new(Controller { waker, endpoints, client: driver.client().clone(), bereft });
    driver.run_async(move |key, _| Arc::clone(&controller).step(key)).await;
}

impl Controller {
    async fn step(self: Arc<Self>, key: Key) -> Result<Decision, Error> {
        let held = self.endpoints.get(&key);
        let (decision, version) = match (self.waker.look_up(&key), &held) {
            (Some((service, pods)), _) => {
                (decide(&service, &pods, held.as_deref()), Some(service.metadata.resource_version.clone()))
            }
            (None, Some(held)) if self.waker.services.get(&key).is_none() => {
                (clear_away(held, self.bereft.lock().get(&key) == Some(&held.metadata.uid)), None)
            }
            (None, Some(_)) => return Ok(Decision::default()),
            (None, None) => {
                self.bereft.lock().remove(&key);
                return Ok(Decision::default());
            }
        };
        if held.is_none() || decision.writes().next().is_none() {
            return Ok(decision);
        }
        // What is about to be replaced may be a user's own, for a Service that has just come or lost its selector. If
        // the cache is behind, the change that it has yet to show brings the key back.
        let fresh = self.client.get_metadata(&Resource::of::<Service>(), &key).await?;
        Ok(if fresh.map(|it| it.metadata.resource_version) == version { decision } else { Decision::default() })
    }
}

/// For Endpoints without a Service. A user's own may be waiting for theirs, so those go only if it was seen to go.
fn clear_away(held: &Endpoints, lost_its_service: bool) -> Decision {
    let ObjectMeta { labels, annotations, .. } = &held.metadata;
    let is_ours = labels.get(MANAGED_BY).is_some_and(|by| by == CONTROLLER) && !annotations.contains_key(LEADER);
    let goes = (is_ours || lost_its_service) && !held.metadata.is_deleting() && !is_api_server(&held.metadata);
    Decision::new(goes.then(|| Write::delete(held)))
}

fn decide(service: &Service, pods: &[Arc<Pod>], held: Option<&Endpoints>) -> Decision {
    if held.is_none() && service.metadata.is_deleting() {
        return Decision::default();
    }
    let lasting = |pod: &&Pod| service.spec.publish_not_ready_addresses || !pod.metadata.is_deleting();
    let family = members::families(service).next().unwrap_or(IPV4);
    let groups = members::read(service, pods.iter().map(Arc::as_ref).filter(lasting), family);
    let mut drafts = drafts(service, &groups);
    let is_cut = cut_to_capacity(&mut drafts);

    let named = || ObjectMeta::named(&service.metadata.namespace, &service.metadata.name);
    let mut metadata = held.map_or_else(named, |held| held.metadata.clone());
    metadata.labels = inherited_labels(service);
    metadata.labels.insert(MANAGED_BY.into(), CONTROLLER.into());
    annotate(&mut metadata, OVER_CAPACITY, is_cut.then(|| "truncated".into()));
    let subsets = in_order(drafts.into_iter().filter_map(Draft::subset).collect());
    let lists_the_same = |held: &Endpoints| held.subsets == subsets || in_order(held.subsets.clone()) == subsets;
    if held.is_some_and(|held| held.metadata == metadata && lists_the_same(held)) {
        return Decision::default();
    }

    let trigger = members::trigger_time(service, pods, held.map(|held| listed(&held.subsets)), listed(&subsets));
    annotate(&mut metadata, TRIGGER_TIME, trigger);
    let (wanted, key) = (Endpoints { metadata, subsets, ..Endpoints::default() }, Key::of(service));
    Decision::new([if held.is_some() {
        let failed = Note::warning(&wanted, "FailedToUpdateEndpoint", format!("Failed to update endpoint {key}: "));
        Write::update(wanted).on_failure(failed)
    } else {
        let message = format!("Failed to create endpoint for service {key}: ");
        let failed = Note::warning(&wanted, "FailedToCreateEndpoint", message);
        Write::create(wanted).on_failure(failed)
    }])
}

/// A subset, before anything is copied for it.
struct Draft<'a> {
    ports: Vec<(&'a ServicePort, i32)>,
    /// Those that are not ready, and those that are.
    members: [Vec<&'a Member<'a>>; 2],
}

/// Each port is in one subset, which it shares with the ports that have the very same members.
fn drafts<'a>(service: &Service, groups: &'a [Group<'a>]) -> Vec<Draft<'a>> {
    let mut served = BTreeMap::new();
    for (index, group) in groups.iter().enumerate() {
        for &(port, number) in &group.ports {
            served.entry((&port.name, number)).or_insert(((port, number), Vec::new())).1.push(index);
        }
    }
    let mut shared = BTreeMap::<Vec<usize>, Vec<_>>::new();
    served.into_values().for_each(|(port, indexes)| shared.entry(indexes).or_default().push(port));
    if service.spec.ports.is_empty() {
        shared.insert((0..groups.len()).collect(), Vec::new());
    }
    let draft = |(indexes, ports): (Vec<usize>, _)| {
        let members = indexes.into_iter().filter_map(|index| groups.get(index)).flat_map(|group| &group.members);
        let (ready, unready) = members.partition(|member| member.is_ready);
        Draft { ports, members: [unready, ready] }
    };
    shared.into_iter().map(draft).collect()
}

/// Keeps ready members before others, and of each subset its share. Returns whether any had to go.
///
/// The oldest pods stay, so that others can come and go without a write.
fn cut_to_capacity(drafts: &mut [Draft]) -> bool {
    let (mut room, mut is_cut) = (CAPACITY, false);
    for readiness in [1, 0] {
        let mut lists = Vec::from_iter(drafts.iter_mut().map(|draft| &mut draft.members[readiness]));
        let mut left: usize = lists.iter().map(|list| list.len()).sum();
        is_cut |= left > room;
        // Rounding up for the smallest first leaves none of them empty while there is room.
        lists.sort_by_key(|list| list.len());
        for list in lists.into_iter().filter(|list| !list.is_empty()) {
            let share = (list.len() * room).div_ceil(left).min(list.len());
            (room, left) = (room - share, left - list.len());
            if share < list.len() {
                list.sort_by_key(|member| (member.pod.metadata.creation_timestamp, member.address));
                list.truncate(share);
            }
        }
    }
    is_cut
}

impl Draft<'_> {
    fn subset(self) -> Option<EndpointSubset> {
        let address = |member: &Member| EndpointAddress {
            ip: member.address.to_string(),
            hostname: member.hostname.unwrap_or_default().into(),
            node_name: member.node(),
            target_ref: member.target(),
        };
        let port = |(port, number): (&ServicePort, i32)| EndpointPort {
            name: port.name.clone(),
            port: number,
            protocol: port.protocol.clone(),
            app_protocol: port.app_protocol.clone(),
        };
        let [not_ready_addresses, addresses] = self.members.map(|list| Vec::from_iter(list.into_iter().map(address)));
        let ports = self.ports.into_iter().map(port).collect();
        let is_empty = addresses.is_empty() && not_ready_addresses.is_empty();
        (!is_empty).then_some(EndpointSubset { addresses, not_ready_addresses, ports })
    }
}

/// Order means nothing, and Kubernetes' controller has another.
fn in_order(mut subsets: Vec<EndpointSubset>) -> Vec<EndpointSubset> {
    for subset in &mut subsets {
        for list in [&mut subset.addresses, &mut subset.not_ready_addresses] {
            list.sort_by(|one, other| (&one.ip, uid(one)).cmp(&(&other.ip, uid(other))));
        }
        subset.ports.sort_by(|one, other| one.name.cmp(&other.name));
    }
    subsets.sort_by_cached_key(|subset| subset.ports.first().map(|port| (port.name.clone(), port.port)));
    subsets
}

fn uid(address: &EndpointAddress) -> &str {
    address.target_ref.as_ref().map_or("", |target| &target.uid)
}

fn listed(subsets: &[EndpointSubset]) -> impl Iterator<Item = Listed<'_>> {
    let lists = subsets.iter().flat_map(|subset| [(&subset.addresses, true), (&subset.not_ready_addresses, false)]);
    lists.flat_map(|(list, is_ready)| list.iter().map(move |address| (uid(address), is_ready)))
}

#[cfg(test)]
mod tests;
