//! Starts, stops and removes containers.

use std::collections::HashSet;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use setpoint_image::Unpacked;
use setpoint_runtime::cgroup::{Cgroup, Cgroups, Version};
use setpoint_runtime::{ContainerSpec, SandboxSpec, State, blocking};
use tokio::time::timeout;

use super::Shared;
use super::channel::{Answer, ask, demand};
use super::ledger::{Container, Sandbox};
use crate::protocol::{Launch, Reply, Request};
use crate::recipe::{self, Host, Recipe};
use crate::records::{self, ContainerRecord, now};
use crate::{devices, teardown};

impl Shared {
    pub(super) async fn start_container(
        &self,
        sandbox: Arc<Sandbox>,
        pod: &SandboxSpec,
        spec: &ContainerSpec,
    ) -> io::Result<String> {
        if !sandbox.standing.lock().ready {
            return Err(io::Error::other("the pod's sandbox is not running"));
        }
        let id = records::new_id()?;
        let image = self.images.hold(&spec.image, &id).await.map_err(io::Error::other)?;
        let stop_signal = recipe::stop_signal(&image.config.stop_signal);
        let record = ContainerRecord {
            name: spec.name.clone(),
            attempt: spec.attempt,
            created: now(),
            image: spec.image.clone(),
            image_digest: image.digest.clone(),
            notes: spec.notes.clone(),
            stop_signal: *stop_signal.as_ref().unwrap_or(&libc::SIGTERM),
            tty: spec.tty,
            stdin_once: spec.stdin_once,
        };
        let container = Arc::new(Container::new(sandbox, &id, record, &self.cgroups));
        let launched = async {
            stop_signal.map(drop)?;
            self.launch(&container, pod, spec, image).await
        };
        if let Err(error) = launched.await {
            if let Err(error) = self.remove_container(&container).await {
                tracing::warn!("the container {id} failed to start, and is left over: {error}");
            }
            return Err(error);
        }
        match container.state() {
            State::Exited(exit) if exit.reason == "StartError" => Err(io::Error::other(exit.message)),
            _ => Ok(id),
        }
    }

    async fn launch(
        &self,
        container: &Arc<Container>,
        pod: &SandboxSpec,
        spec: &ContainerSpec,
        image: Unpacked,
    ) -> io::Result<()> {
        let (cgroups, laid_out, specs) = (self.cgroups.clone(), container.clone(), (pod.clone(), spec.clone()));
        blocking(move || lay_out(&cgroups, &laid_out, &specs.0, &specs.1, &image)).await?;
        self.ledger.lock().containers.insert(container.files.id.clone(), container.clone());
        let launch = Launch {
            files: container.files.clone(),
            cgroup: container.cgroup.clone(),
            log: std::path::absolute(pod.log_folder.join(&spec.log_path))?,
            stdin: spec.stdin,
            tty: spec.tty,
            processes: spec.processes.clone(),
        };
        if let Reply::Progress { progress, .. } =
            demand(&container.sandbox.files, Request::Start(launch), &[]).await?.reply
        {
            container.advance(progress.into());
        }
        Ok(())
    }

    pub(super) async fn stop_container(&self, container: &Container, grace: Duration) -> io::Result<()> {
        let gently = (!grace.is_zero()).then_some((container.record.stop_signal, grace));
        for (signal, patience) in gently.into_iter().chain([(libc::SIGKILL, teardown::DYING)]) {
            if matches!(container.state(), State::Exited(_)) {
                return Ok(());
            }
            let request = Request::Signal { container: container.files.id.clone(), signal };
            let answer = ask(&container.sandbox.files, request, &[]).await?;
            let never_ran =
                container.state() == State::Created && !matches!(answer, Some(Answer { reply: Reply::Done, .. }));
            if never_ran || timeout(patience, container.ended()).await.is_ok() {
                return Ok(());
            }
        }
        Err(io::Error::other("the container was killed, but has not ended"))
    }

    pub(super) async fn remove_container(&self, container: &Arc<Container>) -> io::Result<()> {
        self.stop_container(container, Duration::ZERO).await?;
        let removed = container.clone();
        blocking(move || {
            teardown::remove_cgroup(&removed.cgroup)?;
            let files = &removed.files;
            // The record goes after the layer, so that a crash leaves no layer without an owner.
            [&files.upper(), &files.running, &files.kept].into_iter().try_for_each(|it| teardown::remove_folder(it))
        })
        .await?;
        self.images.release(&container.files.id).await.map_err(io::Error::other)?;
        self.ledger.lock().containers.remove(&container.files.id);
        Ok(())
    }
}

/// Makes the record first, then the folders, the recipe and the cgroup.
fn lay_out(
    cgroups: &Cgroups,
    container: &Container,
    pod: &SandboxSpec,
    spec: &ContainerSpec,
    image: &Unpacked,
) -> io::Result<()> {
    let (files, cgroup) = (&container.files, &container.cgroup);
    spec.mounts.iter().try_for_each(recipe::check_propagation)?;
    let recipe = Recipe::new(pod, spec, image, &container.sandbox.files, &host(cgroups, cgroup))?;
    records::make_folder(&files.kept)?;
    records::write(&files.record(), &container.record)?;
    [&files.upper(), &files.work(), &files.running].into_iter().try_for_each(|folder| records::make_folder(folder))?;
    // This becomes the mode of the container's root.
    fs::set_permissions(files.upper(), Permissions::from_mode(0o755))?;
    records::write(&files.recipe(), &recipe)?;
    cgroup.create()?;
    cgroup.limit(&spec.resources)?;
    if cgroup.version() == Version::V2 {
        // A container that has lost one process to the kernel is better started again.
        cgroup.set_if_offered("memory", "memory.oom.group", 1)?;
    }
    if spec.security.privileged { Ok(()) } else { devices::restrict(cgroup) }
}

fn host(cgroups: &Cgroups, cgroup: &Cgroup) -> Host {
    let v1_cgroups = (cgroups.version() == Version::V1).then(|| {
        let own = cgroup.v1_controllers().map(|name| (name, cgroup.folder(name)));
        // Containers stay in the agent's cpuset. Java heeds no limit unless it can see one.
        let cpuset = fs::read_to_string("/proc/self/cpuset").ok().map(|path| cgroups.at(path.trim()).folder("cpuset"));
        own.chain(cpuset.filter(|folder| folder.exists()).map(|folder| ("cpuset", folder))).collect()
    });
    Host {
        name: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        has_app_armor: libcontainer::apparmor::is_enabled().unwrap_or(false),
        v1_cgroups,
    }
}

/// The room that a folder's files take, each counted once. Files may come and go meanwhile.
pub(super) fn bytes_in(folder: &Path) -> u64 {
    let (mut bytes, mut linked, mut folders) = (0, HashSet::new(), Vec::<PathBuf>::from([folder.to_owned()]));
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let Ok(facts) = entry.metadata() else { continue };
            if facts.is_dir() {
                folders.push(entry.path());
            } else if facts.nlink() > 1 && !linked.insert(facts.ino()) {
                continue;
            }
            bytes += facts.blocks() * 512;
        }
    }
    bytes
}
