//! `up --apply`: read manifests, apply them as `kubectl apply` does, and follow them until they have converged.
//!
//! This is a client like any other, and knows the server only through the API.

mod converge;
mod display;
mod health;
mod manifests;
mod merge;
mod object;

use std::collections::HashMap;

use manifests::Manifest;
pub(crate) use manifests::{ReadError, read};
use object::Target;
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
    let targets = resolve(manifests, &client.discover().await.map_err(ApplyError::Discovery)?)?;
    let (mut applied, mut failures) = (Vec::new(), Vec::new());
    for target in targets {
        match target.apply(&client).await {
            Ok((outcome, generation)) => {
                console::say(format_args!("{} {outcome}", target.label()));
                applied.push(converge::Applied::new(&target, generation));
            }
            Err(error) => failures.push(format!("{} ({}): {error}", target.manifest.origin, target.label())),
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

/// Finds each manifest's resource, and puts namespaces first. Of two manifests for one object, the later counts.
fn resolve(manifests: Vec<Manifest>, discovery: &Discovery) -> Result<Vec<Target>, ApplyError> {
    let (mut targets, mut failures) = (Vec::<Target>::new(), Vec::new());
    let mut places = HashMap::new();
    for manifest in manifests {
        let found = discovery.find(&manifest.api_version, &manifest.kind);
        let Some(found) = found.filter(|found| found.supports(&["create", "get", "update"])) else {
            failures.push(format!("{}: {}", manifest.origin, why_unserved(&manifest, discovery)));
            continue;
        };
        let target = Target::new(manifest, found.resource.clone());
        let place = *places.entry((target.resource.clone(), target.key.clone())).or_insert(targets.len());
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
    targets.sort_by_key(|target| !(target.resource.group.is_empty() && target.resource.plural == "namespaces"));
    if failures.is_empty() { Ok(targets) } else { Err(ApplyError::Unserved(failures)) }
}

fn why_unserved(Manifest { api_version, kind, .. }: &Manifest, discovery: &Discovery) -> String {
    let near =
        discovery.resources.iter().find(|found| found.kind.eq_ignore_ascii_case(kind) && found.supports(&["update"]));
    let hint = near.map(|near| format!("; it has {} in {}", near.kind, near.resource.api_version()));
    format!("this server stores no kind {kind} in {api_version}{}", hint.unwrap_or_default())
}
