//! `up --apply`: read manifests, apply them as `kubectl apply` does, and follow them until they have converged.
//!
//! This is a client like any other, and knows the server only through the API.

mod converge;
mod display;
mod health;
mod manifests;
mod merge;
mod object;
mod order;
mod workloads;

use std::collections::HashMap;

pub(crate) use manifests::{ReadError, read};
pub(crate) use object::Target;
use serde_json::Value;
use setpoint_manifest::{Manifest, Stage, defined_by, resource_of};
use setpoint_reconcile::{Client, Discovery};
use tokio::time::Instant;

use crate::console;

/// How many failures are spelled out.
const MAX_FAILURES: usize = 20;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ApplyError {
    #[error("cannot ask the API server which kinds it serves: {0}")]
    Discovery(setpoint_reconcile::Error),
    #[error("cannot apply {}\n  Nothing was applied. Correct or remove these documents, and start again.", list(.0))]
    Unserved(Vec<String>),
    #[error("cannot apply {}\n  All other objects were applied. Correct these documents, and start again.", list(.0))]
    Refused(Vec<String>),
}

fn list(failures: &[String]) -> String {
    let mut text = console::count(failures.len(), "object") + ":";
    text.extend(failures.iter().take(MAX_FAILURES).map(|failure| format!("\n    {}", console::inert(failure))));
    if failures.len() > MAX_FAILURES {
        text += &format!("\n    and {} more", failures.len() - MAX_FAILURES);
    }
    text
}

/// Returns when all `manifests` are applied and have converged, which may be never.
pub(crate) async fn run(manifests: Vec<Manifest>, client: Client) -> Result<(), ApplyError> {
    let began = Instant::now();
    let targets = resolve(manifests, client.discover().await.map_err(ApplyError::Discovery)?, "default")?;
    let (mut applied, mut failures) = (Vec::new(), Vec::new());
    let fault = |target: &Target, error| format!("{} ({}): {error}", target.manifest.origin, target.label());
    for stage in targets.chunk_by(|one, other| Stage::of(&one.resource) == Stage::of(&other.resource)) {
        let mut stored = Vec::new();
        for target in stage {
            match store(target, &client).await {
                Ok((outcome, object)) => {
                    console::say(format_args!("{} {outcome}", target.label()));
                    let generation = object["metadata"]["generation"].as_i64().unwrap_or_default();
                    applied.push(converge::Applied::new(target, generation));
                    stored.push(target);
                }
                Err(error) => failures.push(fault(target, error)),
            }
        }
        // Only now, since one Blueprint may use the kind of a later one.
        for target in stored {
            failures.extend(order::await_blueprint(target, &client).await.err().map(|error| fault(target, error)));
        }
    }
    if !failures.is_empty() {
        return Err(ApplyError::Refused(failures));
    }
    let objects = console::count(applied.len(), "object");
    converge::follow(applied, client).await;
    let seconds = began.elapsed().as_secs_f64();
    console::say(format_args!("\n{objects} converged in {seconds:.2} s. Serving until you press Ctrl-C."));
    Ok(())
}

/// Returns kubectl's word for what happened, and the object as it is stored.
pub(crate) async fn store(target: &Target, client: &Client) -> Result<(&'static str, Value), String> {
    order::prepare(target, client).await;
    let outcome = target.apply(client).await.map_err(|error| error.to_string())?;
    order::establish(target, client).await.map(|()| outcome)
}

/// Finds each manifest's resource, and the order to apply them in. Of two manifests for one object, the later counts.
/// Those that name no namespace go to `home`.
pub(crate) fn resolve(
    manifests: Vec<Manifest>,
    mut discovery: Discovery,
    home: &str,
) -> Result<Vec<Target>, ApplyError> {
    discovery.resources.extend(manifests.iter().flat_map(|manifest| defined_by(&manifest.body)));
    let (mut targets, mut failures) = (Vec::<Target>::new(), Vec::new());
    let mut places = HashMap::new();
    for manifest in manifests {
        let resource = match resource_of(&manifest.api_version, &manifest.kind, &discovery) {
            Ok(resource) => resource.clone(),
            Err(error) => {
                failures.push(format!("{}: {error}", manifest.origin));
                continue;
            }
        };
        let target = Target::new(manifest, resource, home);
        // Two versions of a resource show the same objects.
        let place = *places.entry((target.resource.to_string(), target.key.clone())).or_insert(targets.len());
        match targets.get_mut(place) {
            None => targets.push(target),
            Some(earlier) if earlier.manifest.body == target.manifest.body => {}
            Some(earlier) => {
                let (first, second) = (&earlier.manifest.origin, &target.manifest.origin);
                console::warn(format_args!("{} is in both {first} and {second}; using the later", target.label()));
                *earlier = target;
            }
        }
    }
    targets.sort_by_key(|target| Stage::of(&target.resource));
    if failures.is_empty() { Ok(targets) } else { Err(ApplyError::Unserved(failures)) }
}
