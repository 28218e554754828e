//! Deletes provisioned folders when the control plane asks for it. See [`setpoint_placement::volumes::local`].

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use setpoint_placement::volumes::local::{DELETED, FOLDER, TO_DELETE, list, listed};
use setpoint_reconcile::{Note, Patch, Write};
use tokio::sync::Notify;

use super::folder::{CLAIMS, is_name, names_in};
use super::{During, Error, tree};
use crate::agent::Context;

const RETRY: Duration = Duration::from_secs(10);

/// Holds the provisioned folders of the agent whose folder is `agent`.
pub(super) fn folder(agent: &Path) -> PathBuf {
    agent.join("volumes")
}

/// What the Node says to show that it keeps such folders.
pub(in crate::agent) fn annotation(agent: &Path) -> (String, String) {
    (FOLDER.into(), folder(agent).display().to_string())
}

/// Never returns. `wake` is to be notified when a pod has let go of its volumes.
pub(in crate::agent) async fn reclaim(context: Arc<Context>, wake: Arc<Notify>) {
    let changed = Arc::clone(&wake);
    context.nodes.on_change(move |_, _| changed.notify_one());
    loop {
        wake.notified().await;
        if !answer(&context).await {
            tokio::time::sleep(RETRY).await;
            wake.notify_one();
        }
    }
}

/// Returns whether nothing failed.
async fn answer(context: &Context) -> bool {
    let Some(node) = context.node() else { return true };
    let (asked, reported) = (listed(&node, TO_DELETE), listed(&node, DELETED));
    let (mut deleted, mut is_well) = (BTreeSet::new(), true);
    for name in asked {
        if reported.contains(name) {
            deleted.insert(name);
            continue;
        }
        let (volumes, pods, owned) = (folder(&context.config.folder), context.pods_folder(), name.to_owned());
        let outcome = tokio::task::spawn_blocking(move || delete(&volumes, &pods, &owned)).await;
        match outcome.map_err(io::Error::other).during("delete", Path::new(name)).flatten() {
            Ok(is_gone) => deleted.extend(is_gone.then_some(name)),
            Err(error) => {
                context.recorder.record(Note::warning(&*node, "VolumeFailedDelete", error.to_string()));
                is_well = false;
            }
        }
    }
    if deleted != reported {
        let patch = Patch::Merge(json!({"metadata": {"annotations": {DELETED: list(deleted)}}}));
        if let Err(error) = context.client.write(&Write::patch(&*node, patch)).await {
            tracing::warn!(%error, "cannot report deleted volumes; trying again");
            is_well = false;
        }
    }
    is_well
}

/// Deletes the folder `name`, unless a pod still has it, as one that was deleted by force may. Returns whether it did.
pub(super) fn delete(volumes: &Path, pods: &Path, name: &str) -> Result<bool, Error> {
    if !is_name(name) {
        return Err(Error::Invalid(format!("{name:?} in the annotation {TO_DELETE} is no volume's name")));
    }
    let path = volumes.join(name);
    if is_in_use(pods, &path).during("read", pods)? {
        return Ok(false);
    }
    tree::remove(&path).during("delete", &path).map(|()| true)
}

fn is_in_use(pods: &Path, storage: &Path) -> io::Result<bool> {
    for uid in names_in(pods)? {
        let claims = pods.join(uid).join(CLAIMS);
        for volume in names_in(&claims)? {
            match std::fs::read(claims.join(volume)).map(OsString::from_vec) {
                Ok(path) if Path::new(&path).starts_with(storage) => return Ok(true),
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
    }
    Ok(false)
}
