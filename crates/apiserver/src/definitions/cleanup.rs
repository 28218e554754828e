//! Deleting a definition's objects, and then letting the definition go.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Duration;

use http::StatusCode;
use setpoint_api::apiextensions::v1::CustomResourceDefinition;
use setpoint_api::json;
use setpoint_kinds::custom::CLEANUP_FINALIZER;
use setpoint_store::{Collection, Ended, Failure, Scope};

use super::Defined;
use crate::error::ApiError;
use crate::route::Verb;
use crate::server::{Call, Shared};
use crate::write::{self, Write};

const RETRY: Duration = Duration::from_secs(1);

/// The work ends with the definition's era, and the next era starts it again.
pub(super) fn start_if_due(server: &Arc<Shared>, defined: &Arc<Defined>) {
    let metadata = &defined.outline.metadata;
    let is_due = metadata.is_deleting() && metadata.has_finalizer(CLEANUP_FINALIZER) && defined.unloaded.is_none();
    if is_due && !defined.era.is_cleaning.swap(true, Ordering::Relaxed) {
        let work = keep_trying(Arc::downgrade(server), defined.clone());
        tokio::spawn(defined.era.ended.clone().run_until_cancelled_owned(work));
    }
}

async fn keep_trying(server: Weak<Shared>, defined: Arc<Defined>) {
    while let Err(error) = clean(&server, &defined).await {
        match error.code() {
            _ if error.is_closing() => return,
            StatusCode::CONFLICT => continue,
            _ => tracing::warn!(name = defined.record.name(), %error, "cannot finish a deletion; trying again"),
        }
        tokio::time::sleep(RETRY).await;
    }
}

/// One pass is enough, since nothing can be created under a definition that is being deleted.
async fn clean(server: &Weak<Shared>, defined: &Defined) -> Result<(), ApiError> {
    let server = || server.upgrade().ok_or(Failure::Closed);
    if let Some(served) = &defined.storage {
        let objects = Vec::from_iter(served.collection().snapshot().iter());
        let call = Call::internal(&server()?, served, "", "");
        call.notes.credit_to(call.user.name());
        write::delete_all(call, &objects, Arc::default()).await?;
        drop(objects);
        until_empty(served.collection(), served.resource().namespaced).await?;
    }
    let (server, name) = (server()?, defined.record.name());
    let Some(record) = server.definitions.records.get("", name) else { return Ok(()) };
    let mut definition: CustomResourceDefinition = json::from_slice(record.json()).map_err(ApiError::internal)?;
    if definition.metadata.uid != defined.outline.metadata.uid {
        return Ok(());
    }
    definition.metadata.finalizers.retain(|finalizer| finalizer != CLEANUP_FINALIZER);
    let call = Call::internal(&server, server.registry.of::<CustomResourceDefinition>(), "", name);
    Write::internal(Verb::Update, &definition).run(&call).await.map(drop)
}

/// What an earlier definition with the other scope left behind has no URL, so it is not waited for.
async fn until_empty(collection: &Collection, namespaced: bool) -> Result<(), Failure> {
    loop {
        let revision = match collection.snapshot() {
            snapshot if snapshot.iter().all(|object| object.namespace().is_empty() == namespaced) => return Ok(()),
            snapshot => snapshot.revision(),
        };
        if let Ok(mut watch) = collection.watch(revision, Scope::default())
            && watch.next(&mut Vec::new(), 1).await == Err(Ended::Closed)
        {
            return Err(Failure::Closed);
        }
    }
}
