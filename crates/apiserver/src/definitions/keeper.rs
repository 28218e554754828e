//! The task that follows the stored definitions.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use http::StatusCode;
use setpoint_api::apiextensions::v1::{CustomResourceDefinition, CustomResourceDefinitionStatus};
use setpoint_api::{Time, Untyped, json, table};
use setpoint_store::{Collection, Ended, Failure, LoadError, Object, Revision, Scope, Snapshot};

use super::{Defined, Definitions, cleanup, status};
use crate::BoxError;
use crate::error::ApiError;
use crate::registry::{Form, JsonCodec};
use crate::route::Verb;
use crate::server::{Call, Shared};

/// The pause after a status could not be written.
const RETRY: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Keeper {
    /// By prefix. A collection outlives its definition, since the store cannot forget one.
    collections: HashMap<String, (Collection, Arc<JsonCodec>)>,
    /// Why some kind's objects could not be loaded.
    unloaded: Option<LoadError>,
    /// The definitions whose objects those were. They are tried again, since the cause may pass.
    unserved: BTreeSet<String>,
    /// The groups in which a status may be out of date.
    unsettled: BTreeSet<String>,
    /// The revision that the table shows, once it shows any.
    mirrored: Option<Revision>,
}

/// Serves the definitions that are stored, and then follows them until the store closes.
pub(crate) async fn start(server: &Arc<Shared>) -> Result<(), LoadError> {
    let mut keeper = Keeper::default();
    let first = keeper.round(server).await;
    keeper.unloaded.take().map_or(Ok(()), Err)?;
    tokio::spawn(keeper.follow(Arc::downgrade(server), server.definitions.records.clone(), first));
    Ok(())
}

impl Keeper {
    async fn follow(mut self, server: Weak<Shared>, records: Collection, mut last: Result<Revision, ApiError>) {
        loop {
            match last {
                Ok(_) if !self.unserved.is_empty() => tokio::time::sleep(RETRY).await,
                Ok(seen) => {
                    if let Ok(mut watch) = records.watch(seen, Scope::default())
                        && watch.next(&mut Vec::new(), 1).await == Err(Ended::Closed)
                    {
                        return;
                    }
                }
                Err(error) if error.is_closing() => return,
                Err(error) => {
                    tracing::warn!(%error, "cannot write the status of a CustomResourceDefinition; trying again");
                    tokio::time::sleep(RETRY).await;
                }
            }
            let Some(server) = server.upgrade() else { return };
            last = self.round(&server).await;
        }
    }

    /// Gives the revision up to which all is settled.
    async fn round(&mut self, server: &Arc<Shared>) -> Result<Revision, ApiError> {
        let definitions = &server.definitions;
        let snapshot = definitions.records.snapshot();
        self.mirror(server, &snapshot).await;
        let groups = std::mem::take(&mut self.unsettled);
        let writes = Vec::from_iter(groups.iter().flat_map(|group| outdated(server, group)));
        let outcomes = join_all(writes.into_iter().map(|(record, status)| write_status(server, record, status))).await;
        if !outcomes.is_empty() {
            self.unsettled = groups;
            self.mirror(server, &definitions.records.snapshot()).await;
        }
        definitions.settled.send_replace(snapshot.revision());
        outcomes.into_iter().collect::<Result<(), _>>().map(|()| snapshot.revision())
    }

    /// Makes the table show `snapshot`.
    async fn mirror(&mut self, server: &Arc<Shared>, snapshot: &Snapshot) {
        let table = &server.definitions.table;
        let unserved = std::mem::take(&mut self.unserved);
        for name in self.changed(&server.definitions, snapshot).union(&unserved) {
            // A definition's name is its plural, which has no dot, and then its group.
            let Some((plural, group)) = name.split_once('.') else { continue };
            let earlier = table.read().get(group).and_then(|group| group.get(plural)).cloned();
            let Some(record) = snapshot.get("", name) else {
                let Some(gone) = earlier else { continue };
                let mut table = table.write();
                if table.get_mut(group).is_some_and(|members| members.remove(plural).is_some() && members.is_empty()) {
                    table.remove(group);
                }
                gone.era.end();
                server.telemetry.forget(group, plural);
                self.unsettled.insert(group.into());
                continue;
            };
            if earlier.as_ref().is_some_and(|earlier| Arc::ptr_eq(&earlier.record, record)) && !unserved.contains(name)
            {
                continue;
            }
            let Some(defined) = self.define(server, record, earlier.as_deref()).await else { continue };
            defined.storage.as_ref().inspect(|it| server.telemetry.kinds.follow(it.resource(), it.collection()));
            table.write().entry(group.into()).or_default().insert(plural.into(), defined.clone());
            earlier.filter(|earlier| !Arc::ptr_eq(&earlier.era, &defined.era)).inspect(|earlier| earlier.era.end());
            cleanup::start_if_due(server, &defined);
            self.unsettled.insert(group.into());
        }
        self.mirrored = Some(snapshot.revision());
    }

    /// The names of the definitions that may differ between the table and `snapshot`.
    fn changed(&self, definitions: &Definitions, snapshot: &Snapshot) -> BTreeSet<String> {
        if let Some(Ok(since)) = self.mirrored.map(|revision| definitions.records.changes_since(revision)) {
            return since.changes.into_iter().filter_map(|it| Some(it.after.or(it.before)?.name().into())).collect();
        }
        let table = definitions.table.read();
        let shown = table.values().flat_map(|group| group.values()).map(|defined| defined.record.clone());
        snapshot.iter().chain(shown).map(|record| record.name().into()).collect()
    }

    async fn define(
        &mut self,
        server: &Shared,
        record: &Arc<Object>,
        earlier: Option<&Defined>,
    ) -> Option<Arc<Defined>> {
        let complain = |cause: BoxError| tracing::error!(name = record.name(), %cause, "cannot serve a custom kind");
        let read = server.offload.run(record.json().len(), || Defined::read(record.clone(), earlier)).await;
        let mut defined = read.map_err(|cause| complain(cause.into())).ok()?;
        let spec = &defined.outline.spec;
        if table::resources().any(|resource| resource.group == spec.group && resource.plural == spec.names.plural) {
            complain("a built-in resource has that name".into());
        } else if status::is_established(&defined.outline.status) {
            match self.storage(server, &spec.group, &spec.names.plural).await {
                Ok((collection, codec)) => defined.serve(&collection, &codec),
                Err(cause) => {
                    if !matches!(&cause, LoadError::Read { cause: Failure::Closed, .. }) {
                        complain(cause.to_string().into());
                    }
                    let may_pass = matches!(&cause, LoadError::Read { cause: Failure::Unreachable(_), .. });
                    self.unserved.extend(may_pass.then(|| record.name().into()));
                    let failure = if may_pass { Failure::Unreachable } else { Failure::Unreadable };
                    defined.unloaded = Some(failure(cause.to_string()));
                    self.unloaded = Some(cause);
                }
            }
        }
        Some(Arc::new(defined))
    }

    async fn storage(
        &mut self,
        server: &Shared,
        group: &str,
        plural: &str,
    ) -> Result<(Collection, Arc<JsonCodec>), LoadError> {
        let prefix = format!("/registry/{group}/{plural}/");
        if let Some(known) = self.collections.get(&prefix) {
            return Ok(known.clone());
        }
        let codec = JsonCodec::of_type::<Untyped>().under(server.config.encryption.of(group, plural));
        let codec = Arc::new(codec.persisted_as(Form::for_writing(&server.store, None)));
        let (store, loading) = (server.store.clone(), (prefix.clone(), codec.clone()));
        let loaded = tokio::task::spawn_blocking(move || store.collection(&loading.0, loading.1)).await;
        let loaded = loaded.map_err(|cause| LoadError::Decode { key: prefix.clone(), cause: cause.into() })??;
        Ok(self.collections.entry(prefix).or_insert((loaded, codec)).clone())
    }
}

/// The definitions in `group` whose status is not what it should be, each with that status.
fn outdated(server: &Shared, group: &str) -> Vec<(Arc<Object>, CustomResourceDefinitionStatus)> {
    let table = server.definitions.table.read();
    let mut members = Vec::from_iter(table.get(group).into_iter().flat_map(|group| group.values()));
    members.sort_by_key(|defined| (defined.outline.metadata.creation_timestamp, defined.record.revision()));
    let statuses = status::decide(&Vec::from_iter(members.iter().map(|defined| &defined.outline)), Time::now());
    let changed = members.into_iter().zip(statuses).filter(|(defined, status)| defined.outline.status != *status);
    changed.map(|(defined, status)| (defined.record.clone(), status)).collect()
}

/// A definition that has changed since is left to the next round.
async fn write_status(
    server: &Arc<Shared>,
    record: Arc<Object>,
    status: CustomResourceDefinitionStatus,
) -> Result<(), ApiError> {
    let call = Call::internal(server, server.registry.part_of::<CustomResourceDefinition>("status"), "", record.name());
    let write = {
        let stored: CustomResourceDefinition = json::from_slice(record.json()).map_err(ApiError::internal)?;
        crate::write::Write::internal(Verb::Update, &CustomResourceDefinition { status, ..stored })
    };
    match write.run(&call).await {
        Err(error) if ![StatusCode::CONFLICT, StatusCode::NOT_FOUND].contains(&error.code()) => Err(error),
        _ => Ok(()),
    }
}
