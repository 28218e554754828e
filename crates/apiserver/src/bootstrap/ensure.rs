//! The server's writes to its own objects. Those of one call are sent together, so that they share a sync.

use std::sync::Arc;

use futures_util::future::join_all;
use http::StatusCode;
use serde_json::{Value, json};
use setpoint_api::meta::v1::DeleteOptions;
use setpoint_api::{Kind, Object, Time, json};

use crate::error::ApiError;
use crate::registry::Served;
use crate::route::Verb;
use crate::server::{Call, Shared};
use crate::write::{self, Write};

/// How many times a write may lose to another server's and be decided again.
const RACES: usize = 8;

#[derive(Debug, thiserror::Error)]
#[error("cannot write {what}: {cause}")]
pub(super) struct Failed {
    pub(super) what: String,
    pub(super) cause: ApiError,
}

pub(super) fn read<K: Kind>(server: &Shared, namespace: &str, name: &str) -> Option<K> {
    json::from_slice(server.registry.of::<K>().collection().get(namespace, name)?.json()).ok()
}

/// Creates what is missing, and lets `top_up` change what exists, given what is wanted.
pub(super) async fn ensure_all<K: Kind>(
    server: &Arc<Shared>,
    objects: impl IntoIterator<Item = K>,
    top_up: impl Fn(&mut K, &K),
) -> Result<(), Failed> {
    let objects = Vec::from_iter(objects);
    // Servers that start together race for the same objects.
    for _ in 0..RACES {
        match ensure_once(server, &objects, &top_up).await {
            Err(failed) if failed.cause.code() == StatusCode::CONFLICT => {}
            outcome => return outcome,
        }
    }
    ensure_once(server, &objects, &top_up).await
}

async fn ensure_once<K: Kind>(server: &Arc<Shared>, objects: &[K], top_up: &impl Fn(&mut K, &K)) -> Result<(), Failed> {
    let served = server.registry.of::<K>();
    let writes = objects.iter().filter_map(|wanted| {
        let write = match read::<K>(server, &wanted.metadata().namespace, &wanted.metadata().name) {
            None => Write::internal(Verb::Create, wanted),
            Some(found) => {
                let mut topped = found.clone();
                top_up(&mut topped, wanted);
                (topped != found).then(|| Write::internal(Verb::Update, &topped))?
            }
        };
        Some((call(server, served, wanted), write))
    });
    send_all(writes.collect()).await
}

/// Stores the status of each of these changed copies.
pub(super) async fn report_all<K: Kind>(server: &Arc<Shared>, objects: Vec<K>) -> Result<(), Failed> {
    let served = server.registry.part_of::<K>("status");
    send_all(objects.iter().map(|it| (call(server, served, it), Write::internal(Verb::Update, it))).collect()).await
}

/// Sets one condition in the status of each cluster-wide object named, on behalf of `manager`.
pub(super) async fn apply_conditions<K: Kind>(
    server: &Arc<Shared>,
    manager: &str,
    conditions: Vec<(String, Value)>,
) -> Result<(), Failed> {
    let (served, resource) = (server.registry.part_of::<K>("status"), K::RESOURCE);
    let write = |(name, mut condition): (String, Value)| {
        condition["lastTransitionTime"] = Time::now().to_string().into();
        let config = json!({
            "apiVersion": resource.api_version,
            "kind": resource.kind,
            "metadata": {"name": name},
            "status": {"conditions": [condition]},
        });
        (Call::internal(server, served, "", &name), Write::internal_apply(manager, &config))
    };
    send_all(conditions.into_iter().map(write).collect()).await
}

pub(super) async fn remove_all<K: Kind>(
    server: &Arc<Shared>,
    objects: &[Arc<setpoint_store::Object>],
) -> Result<(), Failed> {
    let call = Call::internal(server, server.registry.of::<K>(), "", "");
    let outcome = write::delete_all(call, objects, Arc::new(DeleteOptions::default())).await;
    outcome.map_err(|cause| Failed { what: format!("the deletion of an outdated {}", K::RESOURCE.kind), cause })
}

fn call(server: &Arc<Shared>, served: &Arc<Served>, object: &dyn Object) -> Call {
    Call::internal(server, served, &object.metadata().namespace, &object.metadata().name)
}

/// One that fails does not stop the others.
async fn send_all(writes: Vec<(Call, Write)>) -> Result<(), Failed> {
    let send = |(call, write): (Call, Write)| async move {
        let outcome = write.run(&call).await.map(drop);
        outcome.map_err(|cause| Failed { what: format!("the {} {}", call.served.resource().kind, call.name), cause })
    };
    join_all(writes.into_iter().map(send)).await.into_iter().collect()
}
