//! Removes all pods' files from a host whose agent has stopped.

use std::io;
use std::path::Path;

use crate::agent::volumes::folder::names_in;
use crate::agent::volumes::tree;

/// Where log collectors find a link to each container's log.
const LINKS: &str = "/var/log/containers";

/// Unmounts and deletes the volumes and logs of the agent's pods, whose containers must have ended. Blocks.
///
/// The data of claims and host paths stays, and so do other agents' logs. Each line names something that was removed.
pub fn reset(folder: &Path, log_folder: &Path) -> io::Result<Vec<String>> {
    remove_pods(&folder.join("pods"), log_folder, Path::new(LINKS))
}

pub(super) fn remove_pods(pods: &Path, logs: &Path, links: &Path) -> io::Result<Vec<String>> {
    let remove = |path: &Path| {
        tree::remove(path)
            .map_err(|error| io::Error::new(error.kind(), format!("cannot remove {}: {error}", path.display())))
    };
    let uids = names_in(pods)?;
    let mut own_logs = names_in(logs)?;
    own_logs.retain(|name| name.rsplit_once('_').is_some_and(|(_, uid)| uids.iter().any(|own| own == uid)));
    let own_logs = Vec::from_iter(own_logs.iter().map(|name| logs.join(name)));
    for link in names_in(links)?.iter().map(|name| links.join(name)) {
        if link.read_link().is_ok_and(|target| own_logs.iter().any(|folder| target.starts_with(folder))) {
            remove(&link)?;
        }
    }
    own_logs.iter().try_for_each(|folder| remove(folder))?;
    remove(pods)?;
    Ok(match uids.len() {
        0 => Vec::new(),
        1 => vec!["the volumes and logs of 1 pod".into()],
        count => vec![format!("the volumes and logs of {count} pods")],
    })
}
