//! The rest of a dry run, for objects that need a namespace, a definition or a role from the same release.
//!
//! Those are applied for real, and taken back if the rest does not pass.

use std::time::Duration;

use serde_json::Value;
use setpoint_reconcile::Error;
use tokio::time::{Instant, sleep};

use super::super::release::Release;
use super::link::{Link, Lost, Setback, answered};
use super::marks::MANAGER;
use super::prune::holds_others;
use super::together;
use super::vet::{Placed, Plan};
use crate::address::{Mode, metadata};
use crate::condition::listed;

/// For a definition to be served, or a new namespace to get its ServiceAccount.
const PATIENCE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(100);

/// A foundation, its uid, and what it has replaced.
type Laid<'a> = (&'a Placed, String, Option<&'a Value>);

pub(super) async fn lay(link: &Link, release: &Release, plan: &Plan) -> Result<(), Setback> {
    if plan.deferred.is_empty() {
        return Ok(());
    }
    let mut laid = Vec::new();
    let Err(setback) = lay_and_try(link, release, plan, &mut laid).await else { return Ok(()) };
    let mut message = setback.into_refusal()?;
    let discovery = link.discover().await?;
    for (placed, uid, before) in laid.into_iter().rev() {
        let mut reason = if before.is_none() { holds_others(link, &placed.address, &discovery).await? } else { None };
        if reason.is_none() {
            reason =
                take_back(link, placed, &uid, before).await.err().map(answered).transpose()?.map(|it| it.to_string());
        }
        message.extend(
            reason.map(|reason| format!("; {} was applied for the dry run, and stays: {reason}", placed.address)),
        );
    }
    Err(Setback::Refused(message))
}

async fn lay_and_try<'a>(
    link: &Link,
    release: &Release,
    plan: &'a Plan,
    laid: &mut Vec<Laid<'a>>,
) -> Result<(), Setback> {
    for (placed, before) in &plan.foundations {
        let live = link.get_unclaimed(&placed.address).await?;
        let (mut body, _) = placed.body(link, release, live.as_ref());
        before.iter().for_each(|before| keep_storage(before, &mut body));
        match placed.address.apply(&link.client, MANAGER, &body, Mode::Real).await {
            // One that someone else has made meanwhile is theirs.
            Ok(_) if live.is_some() && before.is_none() => {}
            Ok(stored) => laid.push((placed, metadata(&stored, "uid").into(), before.as_ref())),
            Err(error) => return Err(Setback::Refused(placed.fault(release, answered(error)?))),
        }
    }
    let deadline = Instant::now() + PATIENCE;
    let tries = Vec::from_iter(plan.deferred.iter().map(|placed| try_until(link, release, placed, deadline)));
    let faults = Vec::from_iter(together(tries).await?.into_iter().flatten());
    if faults.is_empty() { Ok(()) } else { Err(Setback::Refused(listed(&faults, faults.len()))) }
}

/// A version that a definition has once stored in cannot be taken away again.
fn keep_storage(before: &Value, definition: &mut Value) {
    let stored = before["spec"]["versions"].as_array().into_iter().flatten().find(|version| version["storage"] == true);
    let versions = definition.pointer_mut("/spec/versions").and_then(Value::as_array_mut).into_iter().flatten();
    for (version, stored) in versions.filter_map(Value::as_object_mut).zip(stored.into_iter().cycle()) {
        version.insert("storage".into(), (version.get("name") == stored.get("name")).into());
    }
}

async fn try_until(link: &Link, release: &Release, placed: &Placed, deadline: Instant) -> Result<Option<String>, Lost> {
    loop {
        let Err(error) = placed.dry_run(link, release, None).await else { return Ok(None) };
        let error = answered(error)?;
        if Instant::now() >= deadline {
            return Ok(Some(placed.fault(release, error)));
        }
        sleep(PAUSE).await;
    }
}

async fn take_back(link: &Link, placed: &Placed, uid: &str, before: Option<&Value>) -> Result<(), Error> {
    let Some(before) = before else { return placed.address.delete(&link.client, uid).await };
    let Some(live) = placed.address.get(&link.client).await? else { return Ok(()) };
    let mut body = before.clone();
    body["metadata"]["resourceVersion"] = metadata(&live, "resourceVersion").into();
    placed.address.replace(&link.client, MANAGER, &body).await.map(drop)
}
