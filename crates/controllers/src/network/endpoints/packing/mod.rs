//! Spreads endpoints over EndpointSlices with as few writes as it can, since each write goes to every node.
//!
//! An endpoint stays in its slice. New ones go first where a write is due anyway, and a slice that has emptied is used
//! again before another is made. Slices are never merged just to be full.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use setpoint_api::discovery::v1::{Endpoint, EndpointPort, EndpointSlice};
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::{Kind, Map};
use setpoint_reconcile::{Cache, Decision, Index, Key, Note, Write};

const SERVICE_NAME: &str = "kubernetes.io/service-name";
const MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";
pub(super) const FAILED: &str = "FailedToUpdateEndpointSlices";

/// A controller, by the label on its slices. It leaves all other slices alone.
#[derive(Clone, Copy)]
pub(super) struct Manager(pub(super) &'static str);

impl Manager {
    /// Calls `wake` with the Service of each of its slices that changes, and whether the Service has lost that slice.
    /// Returns its slices by the keys of their Services.
    pub(super) fn follow(
        self,
        slices: &Cache<EndpointSlice>,
        wake: impl Fn(Key, bool) + Send + 'static,
    ) -> Index<EndpointSlice> {
        slices.on_change(move |before, after| {
            let [was, is] = [before, after].map(|slice| self.service_of(slice?));
            was.filter(|was| Some(was) != is.as_ref()).into_iter().for_each(|key| wake(key, true));
            is.into_iter().for_each(|key| wake(key, false));
        });
        slices.index(move |slice| self.service_of(slice).iter().map(Key::to_string).collect())
    }

    /// A slice that is being deleted no longer counts.
    fn service_of(self, slice: &EndpointSlice) -> Option<Key> {
        let ObjectMeta { namespace, labels, .. } = &slice.metadata;
        let is_ours = labels.get(MANAGED_BY)? == self.0 && !slice.metadata.is_deleting();
        labels.get(SERVICE_NAME).filter(|_| is_ours).map(|name| Key::new(namespace, name))
    }

    /// These labels, and those that tie a slice to it and to a Service.
    pub(super) fn labels(self, mut labels: Map<String>, service: &str) -> Map<String> {
        labels.extend([(SERVICE_NAME.into(), service.into()), (MANAGED_BY.into(), self.0.into())]);
        labels
    }
}

/// Endpoints that can share slices. Without any, it asks for one empty slice.
pub(super) struct Batch {
    pub(super) family: &'static str,
    pub(super) ports: Vec<EndpointPort>,
    pub(super) endpoints: Vec<Endpoint>,
}

/// What all slices of one owner have in common.
pub(super) struct Pattern<'a, K> {
    pub(super) owner: &'a K,
    pub(super) labels: Map<String>,
    /// `None` leaves them as they are.
    pub(super) annotations: Option<Map<String>>,
    pub(super) capacity: usize,
}

/// The slices to write, of which the new ones have no name, and those to delete.
#[derive(Default)]
pub(super) struct Plan<'a> {
    pub(super) written: Vec<EndpointSlice>,
    deleted: Vec<&'a EndpointSlice>,
}

impl Plan<'_> {
    /// Deletes last, so that an endpoint that moves is not missing in between.
    pub(super) fn decision(self, failed: &Note) -> Decision {
        let write = |slice: EndpointSlice| match slice.metadata.name.is_empty() {
            true => Write::create(slice),
            false => Write::update(slice),
        };
        Decision::new(self.written.into_iter().map(|slice| write(slice).on_failure(failed.clone())))
            .then(self.deleted.into_iter().map(|slice| Write::delete(slice).on_failure(failed.clone())))
    }
}

/// A slice as it will be, and the stored one that it replaces.
struct Draft<'a> {
    held: Option<&'a EndpointSlice>,
    endpoints: Vec<Endpoint>,
}

/// What the endpoints of one slice share: the IP family, and the ports in any order.
type Shape<'a> = (&'a str, Vec<(&'a str, Option<i32>, Option<&'a str>, Option<&'a str>)>);

fn shape<'a>(family: &'a str, ports: &'a [EndpointPort]) -> Shape<'a> {
    let mut ports = Vec::from_iter(ports.iter().map(|port| {
        (port.name.as_deref().unwrap_or_default(), port.port, port.protocol.as_deref(), port.app_protocol.as_deref())
    }));
    ports.sort_unstable();
    (family, ports)
}

fn shape_of(slice: &EndpointSlice) -> Shape<'_> {
    shape(&slice.address_type, slice.ports.as_deref().unwrap_or_default())
}

pub(super) fn endpoints_of(slice: &EndpointSlice) -> &[Endpoint] {
    slice.endpoints.as_deref().unwrap_or_default()
}

/// Pods on their node's network share an address, so the name counts too.
pub(super) fn identity(endpoint: &Endpoint) -> (&str, &str) {
    let address = endpoint.addresses.iter().flatten().next().map_or("", String::as_str);
    (address, endpoint.target_ref.as_ref().map_or("", |target| &target.name))
}

impl<K: Kind> Pattern<'_, K> {
    /// How to get from the `held` slices to ones with `batches`, no two of which have the same shape.
    pub(super) fn pack<'a>(&self, mut batches: Vec<Batch>, held: &'a [Arc<EndpointSlice>]) -> Plan<'a> {
        let (owner, mut plan) = (self.owner.metadata(), Plan::default());
        let lists = Vec::from_iter(batches.iter_mut().map(|batch| std::mem::take(&mut batch.endpoints)));
        let mut by_shape = BTreeMap::<_, Vec<_>>::new();
        for slice in held.iter().map(Arc::as_ref) {
            if slice.metadata.owner_references.iter().any(|reference| reference.uid == owner.uid) {
                by_shape.entry(shape_of(slice)).or_default().push(slice);
            } else if !owner.is_deleting() {
                // Left by an earlier owner of the name. One that is being deleted may have released it on purpose.
                plan.deleted.push(slice);
            }
        }
        let (mut drafts, mut spare) = (Vec::new(), Vec::new());
        for (batch, endpoints) in batches.iter().zip(lists) {
            let alike = by_shape.remove(&shape(batch.family, &batch.ports)).unwrap_or_default();
            drafts.extend(self.spread(endpoints, alike, &mut spare).into_iter().map(|draft| (batch, draft)));
        }
        spare.extend(by_shape.into_values().flatten());
        for (batch, mut draft) in drafts {
            let is_due = self.is_due(&draft);
            // A slice's family cannot change.
            let reused = || Some(spare.remove(spare.iter().position(|slice| slice.address_type == batch.family)?));
            draft.held = draft.held.or_else(reused);
            if is_due && (draft.held.is_some() || !owner.is_deleting()) {
                plan.written.push(self.slice(batch, draft));
            }
        }
        plan.deleted.extend(spare);
        plan
    }

    /// Spreads `endpoints` over slices of their shape, and adds those that it has no use for to `spare`.
    fn spread<'a>(
        &self,
        endpoints: Vec<Endpoint>,
        alike: Vec<&'a EndpointSlice>,
        spare: &mut Vec<&'a EndpointSlice>,
    ) -> Vec<Draft<'a>> {
        let capacity = self.capacity.max(1);
        if endpoints.is_empty() {
            let mut alike = alike.into_iter();
            let placeholder = Draft { held: alike.next(), endpoints };
            spare.extend(alike);
            return vec![placeholder];
        }
        let (mut drafts, mut rest) = keep_in_place(endpoints, &alike, capacity);
        spare.extend(drafts.extract_if(.., |draft| draft.endpoints.is_empty()).filter_map(|draft| draft.held));
        let emptied = spare.iter().any(|slice| alike.first().is_some_and(|it| it.address_type == slice.address_type));

        drafts.sort_by_key(|draft| Reverse(draft.endpoints.len()));
        for draft in drafts.iter_mut().filter(|draft| self.is_due(draft)) {
            draft.endpoints.extend(rest.by_ref().take(capacity - draft.endpoints.len()));
        }
        while rest.len() > 0 {
            // A spare slice costs a write either way, so filling it is free.
            let fits = |draft: &&mut Draft| !emptied && draft.endpoints.len() + rest.len() <= capacity;
            match drafts.iter_mut().find(fits) {
                Some(fullest) => fullest.endpoints.extend(rest.by_ref()),
                None => drafts.push(Draft { held: None, endpoints: rest.by_ref().take(capacity).collect() }),
            }
        }
        drafts
    }

    /// Whether it takes a write.
    fn is_due(&self, draft: &Draft) -> bool {
        draft.held.is_none_or(|held| {
            endpoints_of(held) != draft.endpoints
                || held.metadata.labels != self.labels
                || self.annotations.as_ref().is_some_and(|wanted| held.metadata.annotations != *wanted)
        })
    }

    fn slice(&self, batch: &Batch, draft: Draft) -> EndpointSlice {
        let ObjectMeta { namespace, name, .. } = self.owner.metadata();
        let new = || ObjectMeta {
            generate_name: format!("{name}-"),
            owner_references: vec![self.owner.controller_reference()],
            ..ObjectMeta::named(namespace, "")
        };
        let mut metadata = draft.held.map_or_else(new, |held| held.metadata.clone());
        metadata.labels.clone_from(&self.labels);
        if let Some(annotations) = &self.annotations {
            metadata.annotations.clone_from(annotations);
        }
        EndpointSlice {
            metadata,
            address_type: batch.family.into(),
            endpoints: Some(draft.endpoints).filter(|endpoints| !endpoints.is_empty()),
            ports: Some(batch.ports.clone()).filter(|ports| !ports.is_empty()),
            ..EndpointSlice::default()
        }
    }
}

/// Puts each endpoint where one of `slices` has it now, and returns the others too.
fn keep_in_place<'a>(
    endpoints: Vec<Endpoint>,
    slices: &[&'a EndpointSlice],
    capacity: usize,
) -> (Vec<Draft<'a>>, std::vec::IntoIter<Endpoint>) {
    let mut positions: HashMap<_, _> = endpoints.iter().map(identity).zip(0_usize..).collect();
    let kept = Vec::from_iter(slices.iter().map(|slice| {
        let still_wanted = endpoints_of(slice).iter().filter_map(|held| positions.remove(&identity(held)));
        Vec::from_iter(still_wanted.take(capacity))
    }));
    let mut endpoints = Vec::from_iter(endpoints.into_iter().map(Some));
    let drafts = Vec::from_iter(slices.iter().zip(kept).map(|(slice, positions)| Draft {
        held: Some(*slice),
        endpoints: positions.into_iter().filter_map(|position| endpoints.get_mut(position)?.take()).collect(),
    }));
    (drafts, Vec::from_iter(endpoints.into_iter().flatten()).into_iter())
}

#[cfg(test)]
mod tests;
