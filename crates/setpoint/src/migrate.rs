//! `setpoint migrate`: has every object of a resource stored again.
//!
//! A server writes an object even for a patch that changes nothing, if it is stored in an older version or under an
//! older key. So this sends each an empty patch, and is safe to repeat and to interrupt.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use setpoint_api::apiextensions::v1::CustomResourceDefinition;
use setpoint_reconcile::{Action, Client, Connection, Discovered, Key, Patch, Query, Reply, Resource, Write};

use crate::{Error, console, flags, kubeconfig};

const AT_ONCE: usize = 16;
const ATTEMPTS: u32 = 5;
const MOST_SHOWN: usize = 10;

#[derive(Debug, thiserror::Error)]
pub(crate) enum MigrateError {
    #[error("{0}\n  Check that the cluster runs, and that the kubeconfig is an administrator's.")]
    Api(#[from] setpoint_reconcile::Error),
    #[error("the cluster stores no resource {0:?}\n  Give a name from `kubectl api-resources -o name`.")]
    Unknown(String),
    #[error("{0:?} could be any of {1}\n  Give it with its group.")]
    Ambiguous(String, String),
    #[error("its storage version {0} is not served\n  Serve it for the time of the migration.")]
    Unserved(String),
    #[error("{count} could not be stored again:\n{causes}  Mend or delete them, and run this again.")]
    Left { count: String, causes: String },
    #[error("the definition of {0} changed meanwhile, so its storedVersions were left as they are\n  Run this again.")]
    Redefined(Resource),
}

pub(crate) async fn run(flags: flags::Migrate) -> Result<(), Error> {
    let connection = Connection::from_kubeconfig(&kubeconfig::named_by(&flags.reach)?, None).await?;
    Ok(migrate(&connection.following(None).client("setpoint"), &flags.resource).await?)
}

async fn migrate(client: &Client, name: &str) -> Result<(), MigrateError> {
    let called = client.resources_called(name.split('.').next().unwrap_or(name)).await?;
    let mut resource = choose(&client.discover().await?.resources, name, &called)?;
    // Read first: whatever is written from here on is in this definition's storage version.
    let definition = match resource.group.contains('.') {
        true => client.get::<CustomResourceDefinition>(&Key::cluster(&resource.to_string())).await?,
        false => None,
    };
    // Through any other version, an object would lose the fields which that one lacks.
    if let Some(storage) = definition.iter().flat_map(|it| it.spec.versions()).find(|version| version.storage) {
        if !storage.served {
            return Err(MigrateError::Unserved(storage.name.clone()));
        }
        resource.version = storage.name.clone().into();
    }
    let objects = client.list_metadata(&resource, &Query::default()).await?;
    let style = ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len}, {eta} left");
    let bar = ProgressBar::new(objects.len() as u64).with_message(resource.to_string());
    bar.set_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    let (mut rewritten, mut failures) = (0, Vec::new());
    let mut outcomes = stream::iter(&objects)
        .map(async |object| (object, touch(client, &resource, Key::of(object)).await))
        .buffer_unordered(AT_ONCE);
    while let Some((object, outcome)) = outcomes.next().await {
        bar.inc(1);
        match outcome.and_then(|reply| reply.resource_version()) {
            Ok(version) => rewritten += usize::from(version != object.metadata.resource_version),
            Err(error) if error.is_not_found() => {}
            // No other object would fare better.
            Err(error) if error.code().is_none() => return Err(error.into()),
            Err(error) => failures.push(format!("  {}\n", console::inert(&format!("{}: {error}", Key::of(object))))),
        }
    }
    bar.finish_and_clear();
    if !failures.is_empty() {
        let count = console::count(failures.len(), "object");
        return Err(MigrateError::Left { count, causes: failures.into_iter().take(MOST_SHOWN).collect() });
    }
    let all = console::count(objects.len(), "object");
    console::say(format_args!("{resource}: {rewritten} of {all} stored again; the rest were current."));
    match definition {
        Some(definition) => forget_old_versions(client, &resource, &definition).await,
        None => Ok(()),
    }
}

/// By its plural, its kind or a short name, with or without its group. The core group's comes first, as for kubectl.
/// `called` has the resources with that short name.
fn choose(served: &[Discovered], name: &str, called: &[String]) -> Result<Resource, MigrateError> {
    let (word, group) = name.split_once('.').map_or((name, None), |(word, group)| (word, Some(group)));
    let is_meant = |it: &&Discovered| {
        (it.resource.plural.eq_ignore_ascii_case(word)
            || it.kind.eq_ignore_ascii_case(word)
            || called.contains(&it.resource.to_string()))
            && group.is_none_or(|group| it.resource.group == group)
    };
    let stored = served.iter().filter(|it| it.preferred && it.supports(&["list", "patch"]));
    match &Vec::from_iter(stored.filter(is_meant).map(|it| &it.resource))[..] {
        [] => Err(MigrateError::Unknown(name.into())),
        [first, others @ ..] if others.is_empty() || first.group.is_empty() => Ok((*first).clone()),
        all => {
            Err(MigrateError::Ambiguous(name.into(), Vec::from_iter(all.iter().map(ToString::to_string)).join(", ")))
        }
    }
}

async fn touch(client: &Client, resource: &Resource, key: Key) -> Result<Reply, setpoint_reconcile::Error> {
    let write = Write::new(resource.clone(), key, Action::Patch(Patch::Merge(json!({}))));
    for attempt in 1..ATTEMPTS {
        match client.write(&write).await {
            Err(error) if error.code().is_none_or(|code| [409, 429, 503, 504].contains(&code)) => {
                tokio::time::sleep(error.retry_after().unwrap_or(Duration::from_millis(500) * attempt)).await;
            }
            outcome => return outcome,
        }
    }
    client.write(&write).await
}

async fn forget_old_versions(
    client: &Client,
    resource: &Resource,
    began: &CustomResourceDefinition,
) -> Result<(), MigrateError> {
    let storage =
        Vec::from_iter(began.spec.versions.iter().flatten().filter(|it| it.storage).map(|it| it.name.clone()));
    let patch = json!([
        {"op": "test", "path": "/metadata/uid", "value": began.metadata.uid},
        {"op": "test", "path": "/metadata/generation", "value": began.metadata.generation},
        {"op": "add", "path": "/status/storedVersions", "value": storage},
    ]);
    match client.write(&Write::patch(began, Patch::Json(patch)).subresource("status")).await {
        Err(error) if error.code() == Some(422) || error.is_not_found() => {
            Err(MigrateError::Redefined(resource.clone()))
        }
        outcome => {
            Ok(outcome.map(|_| console::say(format_args!("Its only stored version is {}.", storage.join(", "))))?)
        }
    }
}
