//! Sandboxes and containers.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use setpoint_runtime::{
    Changes, Connection, Container, ContainerSpec, ContainerUsage, Description, Error, Images, PodId, PodState,
    Resources, Runtime, Sandbox, SandboxSpec, Streams, async_trait,
};
use setpoint_stream::client as stream;

use crate::configs::{self, Features, selector};
use crate::exits::Kind;
use crate::grpc::{Client, Code, PATIENCE, Status, unless_gone};
use crate::messages::{self as cri, Map};
use crate::{Cri, states};

/// A runtime that takes longer than this to describe itself is not well.
const HEALTH_PATIENCE: Duration = Duration::from_secs(10);

#[async_trait]
impl Runtime for Cri {
    async fn describe(&self) -> Result<Description, Error> {
        let storage = || async {
            let reply = self.client.call_within(HEALTH_PATIENCE, cri::ImageFsInfoRequest {}).await?;
            let first = reply.image_filesystems.into_iter().find_map(|usage| usage.fs_id);
            Ok(first.map_or_else(|| PathBuf::from("/var/lib"), |id| id.mountpoint.into()))
        };
        let (version, status, storage) = tokio::try_join!(
            self.client.call_within(HEALTH_PATIENCE, cri::VersionRequest {}),
            self.client.call_within(HEALTH_PATIENCE, cri::StatusRequest { verbose: false }),
            self.storage.get_or_try_init(storage),
        )?;
        Ok(Description {
            name: version.runtime_name,
            version: version.runtime_version.trim_start_matches('v').to_owned(),
            trouble: states::trouble(&status, "RuntimeReady"),
            network_trouble: states::trouble(&status, "NetworkReady"),
            storage: storage.clone(),
            lacks_recursive_read_only: !Features::of(&status, "").recursive_read_only,
        })
    }

    fn changes(&self) -> &Changes {
        self.exits.changes()
    }

    async fn pods(&self) -> Result<Vec<PodState>, Error> {
        // If this fails, so does the next start of a sandbox, which says why.
        _ = self.parents.sweep(&self.client).await;
        Ok(self.read_pods(None).await?)
    }

    async fn pod(&self, uid: &str) -> Result<PodState, Error> {
        Ok(self.read_pods(Some(uid)).await?.pop().unwrap_or_default())
    }

    async fn start_sandbox(&self, spec: &SandboxSpec) -> Result<Sandbox, Error> {
        let started = self.run_sandbox(spec).await;
        if started.is_err() {
            self.tidy(&spec.pod.uid).await;
        }
        started
    }

    async fn stop_sandbox(&self, id: &str) -> Result<(), Error> {
        unless_gone(self.client.call(cri::StopPodSandboxRequest { pod_sandbox_id: id.into() }).await)?;
        Ok(())
    }

    async fn remove_sandbox(&self, id: &str) -> Result<(), Error> {
        let filter = Some(cri::PodSandboxFilter { id: id.into(), label_selector: selector(None) });
        let listed = self.client.call(cri::ListPodSandboxRequest { filter }).await?.items;
        let Some(sandbox) = listed.iter().find(|sandbox| sandbox.id == id) else { return Ok(()) };
        self.stop_sandbox(id).await?;
        unless_gone(self.client.call(cri::RemovePodSandboxRequest { pod_sandbox_id: id.into() }).await)?;
        self.tidy(&states::pod_of_sandbox(sandbox).uid).await;
        Ok(())
    }

    async fn start_container(&self, sandbox: &str, pod: &SandboxSpec, spec: &ContainerSpec) -> Result<String, Error> {
        let mut features = Features::default();
        if Features::wanted_by(spec) != features {
            features = Features::of(&self.client.call(cri::StatusRequest { verbose: false }).await?, &pod.handler);
            features.admit(spec)?;
        }
        let image = match (spec.security.user, spec.security.group) {
            (None, Some(_)) => self.find(&spec.image).await?,
            _ => None,
        };
        let request = cri::CreateContainerRequest {
            pod_sandbox_id: sandbox.into(),
            config: Some(configs::container(pod, spec, image.as_ref().map(|image| image.user.as_str()), features)),
            sandbox_config: Some(configs::sandbox(pod, self.parents.name(&self.client, pod).await?)),
        };
        let id = self.client.call(request).await?.container_id;
        self.client.call(cri::StartContainerRequest { container_id: id.clone() }).await?;
        self.exits.watch(Kind::Container, &id, &pod.pod.uid);
        Ok(id)
    }

    async fn stop_container(&self, id: &str, grace: Duration) -> Result<(), Error> {
        let request = cri::StopContainerRequest { container_id: id.into(), timeout: seconds(grace) };
        unless_gone(self.client.call_within(PATIENCE.saturating_add(grace), request).await)?;
        Ok(())
    }

    async fn remove_container(&self, id: &str) -> Result<(), Error> {
        unless_gone(self.client.call(cri::RemoveContainerRequest { container_id: id.into() }).await)?;
        Ok(())
    }

    async fn resize_container(&self, id: &str, resources: &Resources) -> Result<(), Error> {
        let linux = Some(configs::resources(resources));
        self.client
            .call(cri::UpdateContainerResourcesRequest { container_id: id.into(), linux })
            .await
            .map_err(about(id))
    }

    async fn resize_pod(&self, pod: &SandboxSpec) -> Result<(), Error> {
        self.parents.set(&self.client, pod).await
    }

    async fn reopen_log(&self, id: &str) -> Result<(), Error> {
        self.client.call(cri::ReopenContainerLogRequest { container_id: id.into() }).await.map_err(about(id))
    }

    async fn exec(&self, id: &str, command: &[String], streams: Streams) -> Result<i32, Error> {
        let [stdin, stdout, stderr, tty] = wanted(&streams);
        let request = cri::ExecRequest { container_id: id.into(), cmd: command.into(), tty, stdin, stdout, stderr };
        let url = self.client.call(request).await.map_err(about(id))?.url;
        stream::command(&url, streams).await.map_err(broken)
    }

    async fn run(
        &self,
        id: &str,
        command: &[String],
        timeout: Duration,
        most: usize,
    ) -> Result<Option<(i32, Vec<u8>)>, Error> {
        // A timeout of zero would mean none.
        let request =
            cri::ExecSyncRequest { container_id: id.into(), cmd: command.into(), timeout: seconds(timeout).max(1) };
        match tokio::time::timeout(timeout, self.client.call_within(Duration::MAX, request)).await {
            Err(_) | Ok(Err(Status { code: Code::DeadlineExceeded, .. })) => Ok(None),
            Ok(Err(status)) => Err(about(id)(status)),
            Ok(Ok(done)) => Ok(Some((done.exit_code, done.stdout.into_iter().chain(done.stderr).take(most).collect()))),
        }
    }

    async fn attach(&self, id: &str, streams: Streams) -> Result<(), Error> {
        let [stdin, stdout, stderr, tty] = wanted(&streams);
        let request = cri::AttachRequest { container_id: id.into(), stdin, tty, stdout, stderr };
        let url = self.client.call(request).await.map_err(about(id))?.url;
        stream::command(&url, streams).await.map(drop).map_err(broken)
    }

    async fn connect(&self, sandbox: &str, port: u16) -> Result<Connection, Error> {
        let request = cri::PortForwardRequest { pod_sandbox_id: sandbox.into(), port: vec![port.into()] };
        let url = self.client.call(request).await.map_err(|status| status.about("sandbox", sandbox))?.url;
        stream::forward(&url, port).await.map_err(broken)
    }

    async fn usage(&self) -> Result<Vec<ContainerUsage>, Error> {
        Ok(self.stats("").await?.into_iter().filter_map(states::usage).collect())
    }

    async fn written_bytes(&self, id: &str) -> Result<u64, Error> {
        let stats = self.stats(id).await?.pop().ok_or_else(|| Error::NotFound(format!("container {id}")))?;
        Ok(stats.writable_layer.and_then(|layer| layer.used_bytes).unwrap_or_default().value)
    }
}

impl Cri {
    /// Removes all that Setpoint has made in the runtime but images. No agent may be running. Returns the pods.
    pub async fn reset(self) -> Result<Vec<PodId>, Error> {
        let pods = self.read_pods(None).await?;
        for sandbox in pods.iter().flat_map(|state| &state.sandboxes) {
            self.remove_sandbox(&sandbox.id).await?;
        }
        self.parents.sweep(&self.client).await?;
        Ok(pods.into_iter().map(|state| state.pod).collect())
    }

    /// Whatever is seen running is watched from then on, so an agent that starts again misses no exit.
    async fn read_pods(&self, uid: Option<&str>) -> Result<Vec<PodState>, Status> {
        let (sandboxes, containers) = self.client.list(selector(uid)).await?;
        let mut pods = BTreeMap::new();
        for listed in sandboxes {
            let pod = states::pod_of_sandbox(&listed);
            if let Some(sandbox) = self.read_sandbox(&listed.id, &pod.uid).await? {
                state_of(&mut pods, pod).sandboxes.push(sandbox);
            }
        }
        for listed in containers {
            let pod = states::pod_of_container(&listed.labels);
            if let Some(container) = self.read_container(listed, &pod.uid).await? {
                state_of(&mut pods, pod).containers.push(container);
            }
        }
        for state in pods.values_mut() {
            state.sandboxes.sort_by_key(|sandbox| Reverse((sandbox.attempt, sandbox.created)));
            state.containers.sort_by_key(|container| Reverse((container.created, container.attempt)));
        }
        Ok(pods.into_values().collect())
    }

    async fn read_sandbox(&self, id: &str, uid: &str) -> Result<Option<Sandbox>, Status> {
        let request = cri::PodSandboxStatusRequest { pod_sandbox_id: id.into(), verbose: false };
        let status = unless_gone(self.client.call(request).await)?.and_then(|reply| reply.status);
        let sandbox = status.map(|status| states::sandbox(id, status));
        if sandbox.as_ref().is_some_and(|sandbox| sandbox.ready) {
            self.exits.watch(Kind::Sandbox, id, uid);
        }
        Ok(sandbox)
    }

    async fn read_container(&self, listed: cri::Container, uid: &str) -> Result<Option<Container>, Status> {
        if listed.state == cri::CONTAINER_UNKNOWN {
            // It is reported as ended, and may be replaced, so it must not still run.
            unless_gone(
                self.client.call(cri::StopContainerRequest { container_id: listed.id.clone(), timeout: 0 }).await,
            )
            .inspect_err(|status| tracing::warn!("cannot stop the lost container {}: {}", listed.id, status.message))
            .ok();
        }
        let request = cri::ContainerStatusRequest { container_id: listed.id.clone(), verbose: false };
        let status = unless_gone(self.client.call(request).await)?.and_then(|reply| reply.status);
        if status.as_ref().is_some_and(|status| status.state == cri::CONTAINER_RUNNING) {
            self.exits.watch(Kind::Container, &listed.id, uid);
        }
        Ok(status.map(|status| states::container(listed, status)))
    }

    async fn run_sandbox(&self, spec: &SandboxSpec) -> Result<Sandbox, Error> {
        self.parents.set(&self.client, spec).await?;
        let config = Some(configs::sandbox(spec, self.parents.name(&self.client, spec).await?));
        // The runtime may have to pull the sandbox's image first.
        let request = cri::RunPodSandboxRequest { config, runtime_handler: spec.handler.clone() };
        let id = self.client.call_within(2 * PATIENCE, request).await?.pod_sandbox_id;
        let read = self.read_sandbox(&id, &spec.pod.uid).await;
        if read.is_err() {
            let _ = self.stop_sandbox(&id).await;
        }
        read?.ok_or_else(|| Error::Failed(format!("the sandbox {id} was removed as soon as it started")))
    }

    /// Removes a pod's cgroup if it has no sandbox left.
    async fn tidy(&self, uid: &str) {
        if self.client.list(selector(Some(uid))).await.is_ok_and(|(sandboxes, _)| sandboxes.is_empty())
            && let Err(error) = self.parents.remove(&self.client, uid).await
        {
            tracing::warn!("pod {uid}: {error}");
        }
    }

    /// Of one container, or with no ID of all.
    async fn stats(&self, id: &str) -> Result<Vec<cri::ContainerStats>, Status> {
        let filter = Some(cri::ContainerStatsFilter { id: id.into(), label_selector: selector(None) });
        Ok(self.client.call(cri::ListContainerStatsRequest { filter }).await?.stats)
    }
}

impl Client {
    pub(crate) async fn list(&self, labels: Map) -> Result<(Vec<cri::PodSandbox>, Vec<cri::Container>), Status> {
        let sandboxes = cri::PodSandboxFilter { id: String::new(), label_selector: labels.clone() };
        let containers = cri::ContainerFilter { label_selector: labels };
        let (sandboxes, containers) = tokio::try_join!(
            self.call(cri::ListPodSandboxRequest { filter: Some(sandboxes) }),
            self.call(cri::ListContainersRequest { filter: Some(containers) }),
        )?;
        Ok((sandboxes.items, containers.containers))
    }
}

fn state_of(pods: &mut BTreeMap<String, PodState>, pod: PodId) -> &mut PodState {
    pods.entry(pod.uid.clone()).or_insert_with(|| PodState { pod, ..PodState::default() })
}

/// Input, output, error output and a terminal.
fn wanted(streams: &Streams) -> [bool; 4] {
    [streams.stdin.is_some(), streams.stdout.is_some(), streams.stderr.is_some() && !streams.tty, streams.tty]
}

/// Rounded up, and few enough that a runtime can count them in nanoseconds.
fn seconds(time: Duration) -> i64 {
    time.as_nanos().div_ceil(1_000_000_000).min(i32::MAX as u128) as i64
}

fn about(container: &str) -> impl Fn(Status) -> Error {
    move |status| status.about("container", container)
}

fn broken(error: setpoint_stream::Error) -> Error {
    Error::Failed(error.to_string())
}
