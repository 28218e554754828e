//! Starts, follows and stops sandboxes.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rustix::mount::{MountFlags, MountPropagationFlags};
use rustix::net::SocketFlags;
use setpoint_runtime::cgroup::Cgroups;
use setpoint_runtime::{Exit, SandboxSpec, Share, State, blocking};

use super::Shared;
use super::channel::{Channel, ask, demand};
use super::ledger::{Sandbox, Standing};
use crate::error::{Context, refusal, unless_missing};
use crate::protocol::{self, Reply, Request};
use crate::records::{self, Progress, SandboxFiles, SandboxRecord, now};
use crate::{recipe, teardown};

/// How many requests may wait for a supervisor.
const BACKLOG: i32 = 1024;
/// The wait before asking again, when the agent itself is short of descriptors or memory.
const RETRY: Duration = Duration::from_secs(5);

impl Shared {
    pub(super) async fn start_sandbox(self: &Arc<Self>, spec: &SandboxSpec) -> io::Result<Arc<Sandbox>> {
        if !spec.handler.is_empty() {
            return Err(refusal(format!("the embedded runtime has no RuntimeClass handler {:?}", spec.handler)));
        }
        let sysctls = spec.sysctls.iter().map(|(name, value)| Ok((recipe::sysctl_file(spec, name)?, value.clone())));
        let sysctls = sysctls.collect::<io::Result<Vec<_>>>()?;
        let (pod, host_network) = (spec.pod.clone(), spec.namespaces.host_network);
        let record = SandboxRecord { pod, attempt: spec.attempt, created: now(), qos: spec.qos, host_network };
        let files = self.config.sandbox(&records::new_id()?);
        let sandbox = Arc::new(Sandbox { files, record, standing: Default::default() });
        self.ledger.lock().sandboxes.insert(sandbox.files.id.clone(), sandbox.clone());
        if let Err(error) = self.build(&sandbox, spec, sysctls).await {
            if let Err(error) = self.remove_sandbox(&sandbox).await {
                tracing::warn!("the sandbox {} failed to start, and is left over: {error}", sandbox.files.id);
            }
            return Err(error);
        }
        Ok(sandbox)
    }

    async fn build(
        self: &Arc<Self>,
        sandbox: &Arc<Sandbox>,
        spec: &SandboxSpec,
        sysctls: Vec<(PathBuf, String)>,
    ) -> io::Result<()> {
        let files = &sandbox.files;
        let (cgroups, laid_out, given) = (self.cgroups.clone(), sandbox.clone(), spec.clone());
        let listener = blocking(move || lay_out(&cgroups, &laid_out, &given)).await?;
        self.zygote.fork(&self.cgroups, listener).await?;
        let (namespaces, hostname) = (spec.namespaces.clone(), spec.hostname.clone());
        let cgroup = sandbox.record.cgroup(&self.cgroups, &files.id);
        demand(files, Request::Prepare { files: files.clone(), namespaces, hostname, cgroup }, &[]).await?;

        let mut addresses = Vec::new();
        if !spec.namespaces.host_network {
            let namespace = demand(files, Request::NetworkNamespace, &[]).await?.handed;
            let path = namespace_path(files, namespace.as_ref());
            addresses = self.network.connect(&files.id, spec, &path).await.map_err(io::Error::other)?;
        }
        if !sysctls.is_empty() {
            demand(files, Request::Tune(sysctls), &[]).await?;
        }
        let news = demand(files, Request::Watch, &[]).await?.channel;
        let (file, noted) = (files.addresses(), addresses.clone());
        blocking(move || records::write(&file, &noted)).await?;
        *sandbox.standing.lock() = Standing { ready: true, stopped: false, addresses };
        tokio::spawn(self.clone().follow(sandbox.clone(), Some(news)));
        Ok(())
    }

    /// Finds a supervisor again, and learns what happened meanwhile. `None` means that it is gone.
    pub(super) async fn rejoin(self: &Arc<Self>, sandbox: &Arc<Sandbox>) -> io::Result<Option<Channel>> {
        let news = ask(&sandbox.files, Request::Watch, &[]).await?.map(|answer| answer.channel);
        if news.is_none() {
            sandbox.standing.lock().ready = false;
        }
        self.settle(sandbox, news.is_none()).await?;
        Ok(news)
    }

    /// Reads the containers' records. If their supervisor is `lost`, none may run on, since none could be heard.
    async fn settle(self: &Arc<Self>, sandbox: &Arc<Sandbox>, lost: bool) -> io::Result<()> {
        let containers = self.ledger.lock().containers_of(sandbox);
        blocking(move || {
            for container in containers {
                container.catch_up();
                if !lost {
                    continue;
                }
                if let Err(error) = teardown::remove_cgroup(&container.cgroup) {
                    tracing::warn!("the container {} does not end: {error}", container.files.id);
                }
                if let State::Running { since } = container.state() {
                    let message = "the pod's supervisor was killed, or the node restarted".to_owned();
                    let exit =
                        Exit { code: 255, reason: "Unknown".to_owned(), message, started: since, finished: now() };
                    container.files.note(&Progress::Exited(exit.clone()));
                    container.advance(State::Exited(exit));
                }
            }
            Ok(())
        })
        .await?;
        self.changes.add(&sandbox.record.pod.uid);
        Ok(())
    }

    /// Applies a supervisor's news until it ends.
    pub(super) async fn follow(self: Arc<Self>, sandbox: Arc<Sandbox>, mut news: Option<Channel>) {
        loop {
            while let Some(news) = &news
                && let Ok(Some((reply, _))) = news.receive().await
            {
                let Reply::Progress { container, progress } = reply else { continue };
                let container = self.ledger.lock().container(&container);
                if container.is_ok_and(|container| container.advance(progress.into())) {
                    self.changes.add(&sandbox.record.pod.uid);
                }
            }
            news = match self.rejoin(&sandbox).await {
                Ok(None) => return,
                Ok(news) => news,
                Err(error) => {
                    tracing::warn!("cannot follow the sandbox {}: {error}", sandbox.files.id);
                    tokio::time::sleep(RETRY).await;
                    None
                }
            };
        }
    }

    pub(super) async fn stop_sandbox(self: &Arc<Self>, sandbox: &Arc<Sandbox>) -> io::Result<()> {
        if sandbox.standing.lock().stopped {
            return Ok(());
        }
        sandbox.standing.lock().ready = false;
        let (files, record) = (&sandbox.files, &sandbox.record);
        let containers = self.ledger.lock().containers_of(sandbox);
        let mut cgroups: Vec<_> = containers.iter().map(|container| container.cgroup.clone()).collect();
        cgroups.push(record.cgroup(&self.cgroups, &files.id));
        // The namespace outlives the supervisor for as long as this is open.
        let namespace = ask(files, Request::NetworkNamespace, &[]).await?.and_then(|answer| answer.handed);
        let stopping = files.clone();
        blocking(move || {
            unless_missing(fs::remove_file(stopping.addresses()))?;
            cgroups.iter().try_for_each(teardown::remove_cgroup)?;
            teardown::dismiss(&stopping)?;
            teardown::unmount(&stopping)
        })
        .await?;
        self.settle(sandbox, true).await?;
        if !record.host_network {
            // A supervisor that was never prepared is still on the host's network.
            let path = namespace_path(files, namespace.as_ref().filter(|namespace| !is_ours(namespace)));
            self.network.disconnect(&files.id, &record.pod, &path).await.map_err(io::Error::other)?;
        }
        let is_sibling = |other: &Arc<Sandbox>| other.record.pod.uid == record.pod.uid && other.files.id != files.id;
        let shared = self.ledger.lock().sandboxes.values().any(|it| is_sibling(it) && !it.standing.lock().stopped);
        let (cgroups, uid, marker) = (self.cgroups.clone(), record.pod.uid.clone(), files.stopped());
        blocking(move || {
            if !shared {
                cgroups.remove_pod(&uid)?;
            }
            // Without the marker the work is only repeated, so a full disk need not keep a pod from ending.
            _ = File::create(marker);
            Ok(())
        })
        .await?;
        *sandbox.standing.lock() = Standing { stopped: true, ..Standing::default() };
        Ok(())
    }

    pub(super) async fn remove_sandbox(self: &Arc<Self>, sandbox: &Arc<Sandbox>) -> io::Result<()> {
        self.stop_sandbox(sandbox).await?;
        let containers = self.ledger.lock().containers_of(sandbox);
        for container in containers {
            self.remove_container(&container).await?;
        }
        let files = sandbox.files.clone();
        blocking(move || teardown::remove_sandbox_files(&files)).await?;
        self.ledger.lock().sandboxes.remove(&sandbox.files.id);
        Ok(())
    }
}

/// Makes the record first, then the cgroup and the mount, and returns the socket on which the supervisor is to listen.
fn lay_out(cgroups: &Cgroups, sandbox: &Sandbox, spec: &SandboxSpec) -> io::Result<OwnedFd> {
    let (files, private) = (&sandbox.files, sandbox.files.private());
    records::make_folder(&files.kept)?;
    records::write(&files.record(), &sandbox.record)?;
    records::make_folder(&private)?;
    records::write(&files.owner(), &(files.record(), &sandbox.record))?;
    let pod = cgroups.set_pod(spec.qos, &spec.pod.uid, &spec.resources)?;
    if spec.namespaces.processes == Share::Pod {
        pod.child(&files.id).create()?;
    }
    let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    rustix::mount::mount("shm", &private, "tmpfs", flags, c"mode=700,size=64m")
        .and_then(|()| rustix::mount::mount_change(&private, MountPropagationFlags::PRIVATE))
        .cannot("mount the pod's shared memory")?;
    [files.root(), files.shared_memory()].iter().try_for_each(|folder| records::make_folder(folder))?;
    fs::set_permissions(files.shared_memory(), Permissions::from_mode(0o1777))?;

    let (listener, folder) = (protocol::socket(SocketFlags::NONBLOCK)?, File::open(&files.running)?);
    rustix::net::bind(&listener, &teardown::socket_address(&folder)?).cannot("make the supervisor's socket")?;
    rustix::net::listen(&listener, BACKLOG)?;
    Ok(listener)
}

/// A path that other programs can open too, or without a namespace one that does not exist.
fn namespace_path(files: &SandboxFiles, namespace: Option<&OwnedFd>) -> PathBuf {
    let held = |namespace: &OwnedFd| format!("/proc/{}/fd/{}", std::process::id(), namespace.as_raw_fd()).into();
    namespace.map_or_else(|| files.running.join("no-network"), held)
}

fn is_ours(namespace: &OwnedFd) -> bool {
    let inode = |facts: rustix::io::Result<rustix::fs::Stat>| facts.ok().map(|facts| facts.st_ino);
    inode(rustix::fs::fstat(namespace)) == inode(rustix::fs::stat("/proc/self/ns/net"))
}
