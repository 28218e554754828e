//! A running control plane, Setpoint's or Kubernetes', and what its processes cost together.

mod folder;
mod kubeconfig;
mod launch;
mod process;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use caller::{Authority, Caller};
use tempfile::TempDir;

pub(crate) use folder::Files;
pub(crate) use launch::find_upstream;
use process::Process;

use crate::Result;
use crate::api::Api;
use crate::load::poll;
use crate::wire::Encoding;

const START_LIMIT: Duration = Duration::from_secs(600);

#[derive(Clone, Copy)]
pub(crate) enum Stack<'a> {
    Setpoint(&'a Path),
    /// Only for the API server alone.
    SetpointOnEtcd(&'a Path),
    Upstream,
}

#[derive(Clone, Copy)]
pub(crate) struct Spent {
    pub(crate) wall: Duration,
    pub(crate) cpu: Duration,
}

pub(crate) struct Cluster {
    processes: Vec<Process>,
    folder: TempDir,
    port: u16,
    /// `setpoint up` has none of ours: it makes its own, as it does for a user.
    authority: Option<Authority>,
    /// From the launch until `/readyz` was ok.
    pub(crate) ready_after: Duration,
    /// From the launch until controllers had acted.
    pub(crate) acting_after: Duration,
}

impl Cluster {
    fn new(port: u16) -> Result<Self> {
        let (folder, never) = (folder::on_disk()?, Duration::MAX);
        Ok(Self { processes: Vec::new(), folder, port, authority: None, ready_after: never, acting_after: never })
    }

    /// The API server and its store alone.
    pub(crate) async fn api_only(stack: Stack<'_>) -> Result<Self> {
        let (mut cluster, _) = Self::start_api(stack).await?;
        cluster.await_ok("/api/v1/namespaces/default").await?;
        cluster.announce();
        Ok(cluster)
    }

    async fn start_api(stack: Stack<'_>) -> Result<(Self, Instant)> {
        let [port, etcd_ports @ ..] = launch::free_ports::<3>()?;
        let mut cluster = Self::new(port)?;
        cluster.spawn_api(stack, etcd_ports)?;
        // Only now, so that neither the making of its keys nor the start of etcd is counted against it.
        let launch = Instant::now();
        cluster.await_ok("/readyz").await?;
        cluster.ready_after = launch.elapsed();
        Ok((cluster, launch))
    }

    /// With controllers, which get the `flags`, and a scheduler, but no nodes.
    pub(crate) async fn control_plane(stack: Stack<'_>, flags: &[&str]) -> Result<Self> {
        if let Stack::Setpoint(binary) = stack {
            return Self::up(binary, &[&["--runtime=none"], flags].concat()).await;
        }
        let (mut cluster, launch) = Self::start_api(stack).await?;
        cluster.spawn_upstream_controllers(flags)?;
        cluster.await_controllers(launch).await
    }

    /// Setpoint with simulated nodes, which may still be registering.
    pub(crate) async fn simulated(binary: &Path, nodes: usize, flags: &[&str]) -> Result<Self> {
        Self::up(binary, &[&["--runtime=simulated", &format!("--nodes={nodes}")], flags].concat()).await
    }

    async fn up(binary: &Path, flags: &[&str]) -> Result<Self> {
        let [port] = launch::free_ports()?;
        let (mut cluster, launch) = (Self::new(port)?, Instant::now());
        cluster.spawn_setpoint(binary, "up", &Vec::from_iter(flags.iter().map(ToString::to_string)))?;
        cluster.await_ok("/readyz").await?;
        cluster.ready_after = launch.elapsed();
        cluster.await_controllers(launch).await
    }

    async fn await_controllers(mut self, launch: Instant) -> Result<Self> {
        self.await_ok("/api/v1/namespaces/default/serviceaccounts/default").await?;
        self.acting_after = launch.elapsed();
        self.announce();
        Ok(self)
    }

    /// Kills every process with no warning, and starts it again. Gives the moment of that start.
    pub(crate) fn crash(&mut self) -> Result<Instant> {
        self.processes.iter_mut().for_each(Process::kill);
        let launch = Instant::now();
        self.processes.iter_mut().try_for_each(Process::respawn)?;
        self.announce();
        Ok(launch)
    }

    /// Waits until a get of `path` succeeds, on one connection as soon as there can be one.
    pub(crate) async fn await_ok(&mut self, path: &str) -> Result {
        let (mut connection, mut last) = (None, String::from("no reply"));
        let outcome = poll(START_LIMIT, path, async || {
            self.processes.iter_mut().try_for_each(Process::check)?;
            let attempt = async {
                let api = if let Some(api) = connection.take() { api } else { self.connect().await? };
                let status = api.status(path).await?;
                connection = Some(api);
                Result::Ok(status)
            };
            match attempt.await {
                Ok(200) => return Ok(Some(())),
                Ok(status) => last = format!("status {status}"),
                Err(error) => last = error.to_string(),
            }
            Ok(None)
        })
        .await;
        outcome.map_err(|error| format!("{error}; the last try gave: {last}").into())
    }

    /// For whoever wants to attach a profiler.
    fn announce(&self) {
        let ids = Vec::from_iter(self.processes.iter().map(|process| process.id().to_string()));
        eprintln!("  pid {} in {}", ids.join(", "), self.folder().display());
    }

    pub(crate) fn folder(&self) -> &Path {
        self.folder.path()
    }

    fn data(&self) -> PathBuf {
        self.folder().join("data")
    }

    pub(crate) fn authority(&self) -> Result<&Authority> {
        Ok(self.authority.as_ref().ok_or("this cluster keeps its own authority")?)
    }

    pub(crate) fn caller(&self, name: &str, group: &str) -> Result<Caller> {
        match &self.authority {
            Some(authority) => authority.caller(name, group, self.port),
            None => Authority::open(&self.data())?.caller(name, group, self.port),
        }
    }

    pub(crate) fn admin(&self) -> Result<Caller> {
        match self.authority {
            Some(_) => self.caller("admin", "system:masters"),
            None => kubeconfig::caller(&fs::read_to_string(self.data().join("kubeconfig"))?, self.port),
        }
    }

    /// One connection of the administrator's, with JSON.
    pub(crate) async fn connect(&self) -> Result<Api> {
        Api::connect(&self.admin()?, 1, Encoding::Json).await
    }

    pub(crate) fn cpu(&self) -> Result<Duration> {
        self.processes.iter().map(Process::cpu).sum()
    }

    /// Does `work`, and says what the servers spent meanwhile.
    pub(crate) async fn spend<T>(&self, work: impl Future<Output = Result<T>>) -> Result<(T, Spent)> {
        let (cpu, start) = (self.cpu()?, Instant::now());
        let outcome = work.await?;
        Ok((outcome, Spent { wall: start.elapsed(), cpu: self.cpu()?.saturating_sub(cpu) }))
    }

    fn sum(&self, file: &str, name: &str) -> Result<u64> {
        self.processes.iter().map(|process| process.figure(file, name)).sum()
    }

    /// In MiB.
    pub(crate) fn resident(&self) -> Result<f64> {
        Ok(self.sum("status", "VmRSS")? as f64 / 1024.0)
    }

    /// The part of that which no file stands behind, in MiB.
    pub(crate) fn anonymous(&self) -> Result<f64> {
        Ok(self.sum("status", "RssAnon")? as f64 / 1024.0)
    }

    /// In MiB.
    pub(crate) fn peak_resident(&self) -> Result<f64> {
        Ok(self.sum("status", "VmHWM")? as f64 / 1024.0)
    }

    /// How many bytes the processes have sent towards any disk.
    pub(crate) fn written(&self) -> Result<u64> {
        self.sum("io", "write_bytes")
    }

    pub(crate) fn data_files(&self) -> Result<Files> {
        Files::under(&self.data())
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // The last first, so that no client complains of a server that is gone.
        while self.processes.pop().is_some() {}
    }
}
