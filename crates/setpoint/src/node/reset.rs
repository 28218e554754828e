//! `setpoint reset`: takes a node off its machine. The cluster's objects and the data of local volumes stay.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use setpoint_cri::Cri;

use super::host::{self, Lock, RUN_FOLDER};
use super::layout::Layout;
use super::real::cannot;
use super::{NodeError, Obstacle};
use crate::{Error, console, flags, kubeconfig};

/// Each step may be repeated, and the record goes last. So a reset that fails or is cut off can be run again.
pub(crate) async fn reset(flags: flags::Reset) -> Result<(), Error> {
    if let Some(obstacle) = Obstacle::here() {
        return Err(Error::Reset(obstacle));
    }
    let lock = Lock::take(RUN_FOLDER.as_ref())?;
    let folder = match (flags.data_dir.as_deref(), lock.owner()) {
        (None, Some(owner)) => owner,
        (named, _) => super::folder_in(named)?,
    };
    lock.check(&folder)?;
    let layout = Layout::new(&folder);
    let record = layout.record_or_spare()?;
    let mut is_bare = true;
    let mut report = |lines: Vec<String>| {
        is_bare &= lines.is_empty();
        lines.iter().for_each(|line| console::say(format_args!("Removed {line}")));
    };

    report(match record.as_ref().and_then(|record| record.endpoint.as_ref()) {
        Some(endpoint) => remove_sandboxes(endpoint, lock.owner().is_some() && layout.has_pods()).await?,
        None => setpoint_embedded::reset(&layout.embedded()).map_err(cannot("remove the node's containers"))?,
    });
    if let Some(record) = &record {
        report(setpoint_node::agent::reset(&folder, &record.logs).map_err(cannot("remove the pods' volumes"))?);
    }
    report(setpoint_network::reset(&layout.network()).await.map_err(cannot("remove the node's network"))?);
    // Without the record, nothing shows that these names in the folder are a node's.
    if record.is_some() {
        report(remove(&layout.images(), "the images")?);
        remove(&layout.network(), "")?;
    }
    if super::join::has_joined(&folder) {
        report(remove(&folder.join(kubeconfig::FILE), "the node's credentials")?);
    }
    remove(&layout.record_file(), "")?;
    remove(&Layout::spare().record_file(), "")?;
    lock.disown().map_err(|cause| NodeError::Folder(RUN_FOLDER.into(), cause))?;

    let data = host::data_dir_of(&folder);
    console::say(match is_bare {
        true => format!("There was nothing to remove, on this machine or in {}.", data.display()),
        false => format!("The node is gone. A cluster's objects and local volumes in {} are kept.", data.display()),
    });
    Ok(())
}

/// A runtime that does not answer is passed over unless pods `may_run`, since it may never have been installed.
async fn remove_sandboxes(endpoint: &str, may_run: bool) -> Result<Vec<String>, NodeError> {
    match async { Cri::new(endpoint)?.reset().await }.await {
        Ok(pods) => Ok(Vec::from_iter(pods.iter().map(|pod| format!("the pod {}/{}", pod.namespace, pod.name)))),
        Err(cause @ setpoint_runtime::Error::Unavailable(_)) if may_run => Err(NodeError::RuntimeDown(cause)),
        Err(cause @ (setpoint_runtime::Error::Unavailable(_) | setpoint_runtime::Error::Refused(_))) if !may_run => {
            console::warn(format_args!("leaving whatever the CRI runtime still has: {cause}"));
            Ok(Vec::new())
        }
        Err(cause) => Err(cannot("remove the node's containers")(cause)),
    }
}

/// Returns `what` if there was something at `path`.
fn remove(path: &Path, what: &str) -> Result<Vec<String>, NodeError> {
    let outcome: io::Result<()> = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    match outcome {
        Ok(()) => Ok(vec![what.into()]),
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        Err(cause) => Err(NodeError::Folder(path.into(), cause)),
    }
}
