//! The last step of every write and deletion.

use std::sync::Arc;

use bytes::Bytes;
use setpoint_api::Object;
use setpoint_api::apiextensions::v1::CustomResourceDefinition;
use setpoint_store::{Commit, Expect, Outcome};
use setpoint_telemetry::trace;

use super::charge;
use crate::admission::OpenNamespace;
use crate::admission::quota::Demand;
use crate::error::ApiError;
use crate::history::{self, Author};
use crate::render::{Item, present};
use crate::server::Call;

/// Above any object that one request can make: a megabyte of control characters is six in JSON.
const MAX_OBJECT_BYTES: usize = 8 << 20;

/// An object as one attempt found it.
pub(super) struct Current {
    pub(super) stored: Arc<setpoint_store::Object>,
    /// As the endpoint's rules see it, which for a custom kind may be in another version.
    pub(super) json: Bytes,
    pub(super) object: Box<dyn Object>,
}

impl Current {
    /// Without converting it.
    pub(super) fn read(call: &Call, name: &str) -> Result<Option<Self>, ApiError> {
        let stored = call.served.collection().get(&call.namespace, name);
        stored.map(|stored| Self::decode(call, (stored.json().clone(), stored))).transpose()
    }

    /// The object that the URL names, in the endpoint's version, and ready for [`Self::decode`].
    pub(super) async fn find(call: &Call) -> Result<Option<Found>, ApiError> {
        let Some(stored) = call.served.collection().get(&call.namespace, &call.name) else { return Ok(None) };
        let mut item = Item::of(&stored);
        present(call, [&mut item]).await?;
        Ok(Some((item.json, stored)))
    }

    pub(super) fn decode(call: &Call, (json, stored): Found) -> Result<Self, ApiError> {
        Ok(Self { object: call.served.decode(&json)?, json, stored })
    }
}

pub(super) type Found = (Bytes, Arc<setpoint_store::Object>);

/// What one attempt has decided.
pub(super) struct Step {
    pub(super) current: Option<Current>,
    pub(super) new: Box<dyn Object>,
    pub(super) effect: Effect,
    /// Where something is added, which must still be open by then.
    pub(super) namespace: Option<OpenNamespace>,
    /// What the namespace's quotas are to be charged.
    pub(super) demand: Option<Arc<Demand>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effect {
    /// The new object is stored.
    Store,
    /// An update took the last finalizer away: the object goes, and the client is shown the new one all the same.
    Release,
    /// The object goes, and the client is shown its last state.
    Delete,
}

impl Step {
    /// Gives what the client is shown, or `None` if something that the attempt read has changed.
    pub(super) async fn carry_out(self, call: &Call, manager: &str, dry_run: bool) -> Result<Option<Item>, ApiError> {
        let Self { current, mut new, effect, namespace, demand } = self;
        let removes = effect != Effect::Store;
        let (served, server) = (&call.served, &call.server);
        let stored = current.as_ref().map(|current| &*current.stored);
        let (name, expect) = (new.metadata().name.clone(), Expect::unchanged(stored));

        let version = std::mem::take(&mut new.metadata_mut().resource_version);
        let keeps_to_status = !removes
            && served.place.subresource == "status"
            && current.as_ref().is_some_and(|current| {
                let (old, new) = (current.object.metadata(), new.metadata());
                (&old.labels, &old.annotations, &old.finalizers) == (&new.labels, &new.annotations, &new.finalizers)
            });
        let author = Author { manager, is_replaceable: new.metadata().controller().is_some(), keeps_to_status };
        let before = stored.map(|stored| &stored.json()[..]);
        let note = async |after: Option<&[u8]>| {
            let bytes = before.into_iter().chain(after).map(<[u8]>::len).sum();
            if dry_run {
                None
            } else {
                server.offload.run(bytes, || history::of_write(call, &author, before, after)).await
            }
        };
        let announce = |draft: Option<&_>| {
            let span = trace::current().filter(|_| !dry_run)?;
            Some(server.telemetry.causes.announce(span, served.collection(), (&call.namespace, &name), expect, draft))
        };
        let sending;
        let mut commit = if removes {
            sending = announce(None);
            let note = note(None).await;
            Commit::new().delete(served.collection(), &call.namespace, &name, expect).noting(note)
        } else {
            let draft = served.storage.codec.draft(&*new).map_err(ApiError::internal)?;
            if let Some(same) = stored.filter(|stored| stored.same_as(&draft)) {
                return Ok(Some(Item::of(same)));
            }
            if draft.json.len() > MAX_OBJECT_BYTES {
                return Err(ApiError::too_large(format_args!("the object would be over {MAX_OBJECT_BYTES} bytes")));
            }
            // Else a series of small patches could build what no one request may send.
            setpoint_schema::check_bulk(&draft.json)
                .map_err(|cause| ApiError::too_large(format_args!("the object cannot be stored: {cause}")))?;
            let lifetime = served.stored().habits().expires.then_some(server.config.event_ttl);
            let note = note(Some(&draft.json)).await;
            sending = announce(Some(&draft));
            Commit::new().put(served.collection(), &call.namespace, &name, expect, draft, lifetime).noting(note)
        };
        new.metadata_mut().resource_version = version;
        if dry_run {
            return Ok(Some(Item::unsaved(&*new)));
        }

        if let (Some(custom), Effect::Store) = (&served.custom, effect) {
            let (definitions, record) = (server.registry.of::<CustomResourceDefinition>().collection(), &custom.record);
            commit = commit.check(definitions, "", record.name(), Expect::At(record.revision()));
        }
        let held = current.map(|current| served.stored().claims(&*current.object)).unwrap_or_default();
        let wanted = if removes { Vec::new() } else { served.stored().claims(&*new) };
        let Some(commit) = server.claims.transfer(commit, &*new, &held, &wanted)? else { return Ok(None) };
        // Typed objects are large, and many writes may be waiting for the disk.
        let released = (effect == Effect::Release).then(|| Item::unsaved(&*new));
        drop(new);

        let demand = demand.filter(|_| !removes);
        let outcome = match namespace {
            Some(namespace) => send_into(namespace, call, &name, demand.as_ref(), &commit).await?,
            None => send(call, demand.as_ref(), commit).await?,
        };
        if let (Some(sending), Outcome::Committed { revision, objects }) = (sending, &outcome) {
            let written = objects.first().and_then(Option::as_ref).filter(|_| !removes);
            sending.committed(written.map_or(*revision, |written| written.revision()));
        }
        match outcome {
            Outcome::Committed { revision, objects } => match objects.first() {
                Some(Some(written)) if effect == Effect::Store => Ok(Some(Item::of(written))),
                Some(Some(last)) => Ok(Some(released.unwrap_or_else(|| Item::gone(last, revision)))),
                _ => Err(ApiError::internal("the store did not return what it wrote")),
            },
            Outcome::Conflict { .. } => Ok(None),
            Outcome::Failed(failure) => Err(failure.into()),
            Outcome::Unknown(failure) => {
                Err(ApiError::timeout(format_args!("the write may or may not have taken effect: {failure}")))
            }
        }
    }
}

async fn send(call: &Call, demand: Option<&Arc<Demand>>, commit: Commit) -> Result<Outcome, ApiError> {
    match demand {
        Some(demand) => Box::pin(charge::commit(call, demand.clone(), commit)).await,
        None => Ok(call.server.store.commit(commit).await),
    }
}

/// A race that is lost only to an edit of the Namespace is run again here, so that no webhook is asked twice.
async fn send_into(
    mut namespace: OpenNamespace,
    call: &Call,
    name: &str,
    demand: Option<&Arc<Demand>>,
    commit: &Commit,
) -> Result<Outcome, ApiError> {
    loop {
        let outcome = send(call, demand, namespace.guard(&call.server, commit.clone())).await?;
        if outcome != (Outcome::Conflict { operation: commit.operations() }) {
            return Ok(outcome);
        }
        let Some(renewed) = namespace.renewed(&call.server, call.served.resource(), name)? else { return Ok(outcome) };
        namespace = renewed;
    }
}
