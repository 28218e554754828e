//! Clearing away what pods and their containers leave behind.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use setpoint_api::core::v1::{Container, Pod};
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_runtime::{Error, PodState, Runtime, State, blocking};

/// Stands for a pod that was deleted while the agent was down.
pub(super) fn orphan(state: &PodState) -> Pod {
    let metadata =
        ObjectMeta { uid: state.pod.uid.clone(), ..ObjectMeta::named(&state.pod.namespace, &state.pod.name) };
    let names = BTreeSet::from_iter(state.containers.iter().map(|container| container.name.clone()));
    let mut pod = Pod { metadata, ..Pod::default() };
    pod.spec.containers = Some(names.into_iter().map(|name| Container { name, ..Container::default() }).collect());
    pod
}

/// The same, if only its folder is left.
pub(super) fn nameless_orphan(uid: String) -> Pod {
    Pod { metadata: ObjectMeta { uid, ..ObjectMeta::default() }, ..Pod::default() }
}

/// Removes each ended container that a later run has followed.
pub(super) async fn remove_superseded(runtime: &dyn Runtime) -> Result<(), Error> {
    for PodState { containers, .. } in runtime.pods().await? {
        for old in containers.iter().filter(|container| matches!(container.state, State::Exited(_))) {
            if containers
                .iter()
                .any(|new| new.name == old.name && new.attempt > old.attempt && new.state != State::Created)
            {
                runtime.remove_container(&old.id).await?;
            }
        }
    }
    Ok(())
}

/// Deletes a pod's logs. It goes by the UID, since an orphan's name may be unknown.
pub(super) async fn remove_logs(all_logs: PathBuf, uid: &str) -> io::Result<()> {
    let suffix = format!("_{uid}");
    remove_entries(all_logs, move |name| name.ends_with(&suffix), |path| std::fs::remove_dir_all(path)).await
}

/// Deletes the logs, rotated ones too, of a container's runs before `attempt`.
pub(super) async fn remove_logs_before(container_logs: PathBuf, attempt: u32) -> io::Result<()> {
    let is_old = move |name: &str| {
        name.split_once(".log").is_some_and(|(run, _)| run.parse().is_ok_and(|run: u32| run < attempt))
    };
    remove_entries(container_logs, is_old, |path| std::fs::remove_file(path)).await
}

async fn remove_entries(
    folder: PathBuf,
    is_doomed: impl Fn(&str) -> bool + Send + 'static,
    remove: fn(&Path) -> io::Result<()>,
) -> io::Result<()> {
    let unless_gone = |done: io::Result<()>| {
        done.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
    };
    let work = move || {
        for entry in std::fs::read_dir(folder)? {
            let entry = entry?;
            if entry.file_name().to_str().is_some_and(&is_doomed) {
                unless_gone(remove(&entry.path()))?;
            }
        }
        Ok(())
    };
    unless_gone(blocking(work).await)
}
