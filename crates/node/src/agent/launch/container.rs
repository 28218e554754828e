//! One run of a container.

use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;

use setpoint_api::core::v1::{Pod, Service};
use setpoint_reconcile::{Cache, Key, Note};
use setpoint_runtime::ContainerSpec;

use super::environment::{self, Environment, Material};
use super::mounts::Mounts;
use super::{Error, Run, hosts, resources, sandbox, security};
use crate::agent::Context;
use crate::agent::context::{id_of, log_path};
use crate::agent::volumes::folder::{is_name, write_file};
use crate::agent::volumes::{Downward, During, Folder, PATIENCE, Volumes, tree};

const HOSTS: &str = "/etc/hosts";
/// Of a longer termination message, the end counts.
const LONGEST_MESSAGE: u64 = 4096;
/// A status shows the messages of two runs, and the next one may be starting.
const MESSAGES_KEPT: u32 = 3;

pub(super) async fn prepare(
    context: &Context,
    volumes: &Volumes,
    pod: &Pod,
    run: Run<'_>,
) -> Result<ContainerSpec, Error> {
    let (container, attempt, config) = (run.container, run.attempt, &context.config);
    if !is_name(&container.name) {
        return Err(Error::Invalid(format!("the container's name {:?} cannot name a folder", container.name)));
    }
    let security = security::merge(pod, container, &run.image.user, &config.folder.join("seccomp"))?;
    let mut environment = environment(context, volumes, pod, &run).await?;
    let mut mounts = Mounts::plan(container, &environment, |name| volumes.ready(name))?;
    let spec = ContainerSpec {
        name: container.name.clone(),
        attempt,
        image: run.image.id.clone(),
        image_name: container.image.clone(),
        command: environment.words("the command", &container.command)?,
        args: environment.words("an argument", &container.args)?,
        working_dir: container.working_dir.clone(),
        env: environment.into_list(),
        log_path: log_path(&container.name, attempt),
        stdin: container.stdin,
        stdin_once: container.stdin_once,
        tty: container.tty,
        processes: run.processes.unwrap_or_else(|| sandbox::processes(pod)),
        resources: resources::of_container(pod, container),
        oom_score_adj: resources::oom_score_adj(pod, container, memory_of_host()),
        security,
        ..ContainerSpec::default()
    };

    let (hosts_file, message) = (volumes.folder.path().join("hosts"), volumes.folder.message(&spec.name, attempt));
    mounts.add_file(hosts_file.clone(), HOSTS, false);
    for name in sandbox::FILES {
        mounts.add_file(volumes.folder.path().join(name), &format!("/etc/{name}"), spec.security.read_only_root);
    }
    if !container.termination_message_path.is_empty() {
        mounts.add_file(message.clone(), &container.termination_message_path, false);
    }
    let hosts = match pod.spec.host_network {
        false => hosts::own(pod, &config.launch.cluster_domain, run.addresses),
        true => hosts::shared(pod, &String::from_utf8_lossy(&tokio::fs::read(HOSTS).await.unwrap_or_default())),
    };
    let (name, logs) = (spec.name.clone(), context.log_folder(&id_of(pod)).join(&spec.name));
    let write = move |folder: &Folder| {
        std::fs::create_dir_all(&logs).during("make", &logs)?;
        // Other containers may be reading it.
        if !holds(&hosts_file, hosts.as_bytes()) {
            write_file(&hosts_file, hosts.as_bytes(), 0o644)?;
        }
        write_file(&message, b"", 0o666)?;
        if let Some(old) = attempt.checked_sub(MESSAGES_KEPT).map(|old| folder.message(&name, old)) {
            tree::remove(&old).during("remove", &old)?;
        }
        mounts.carry_out(folder, &name)
    };
    let mounts = volumes.folder.work(write).await?;
    if attempt == 0 && security::asks_for_selinux(pod, container) {
        let message = format!("The seLinuxOptions of container {} are ignored: this node sets no labels", spec.name);
        context.recorder.record(Note::warning(pod, "UnsupportedSELinuxOptions", message));
    }
    Ok(ContainerSpec { mounts, ..spec })
}

async fn environment(context: &Context, volumes: &Volumes, pod: &Pod, run: &Run<'_>) -> Result<Environment, Error> {
    let (namespace, (config_maps, secrets)) = (&pod.metadata.namespace, environment::sources(run.container));
    let (config_maps, secrets, services) = tokio::join!(
        volumes.config_maps.read(namespace, config_maps),
        volumes.secrets.read(namespace, secrets),
        services(context.caches.of(), namespace),
    );
    let (node, host_addresses) = (context.node(), &context.config.addresses);
    let downward = Downward { pod, node: node.as_deref(), host_addresses, pod_addresses: run.addresses };
    Environment::of(
        run.container,
        &Material { config_maps: &config_maps, secrets: &secrets, downward, services: &services? },
    )
}

async fn services(cache: Cache<Service>, namespace: &str) -> Result<Vec<Arc<Service>>, Error> {
    tokio::time::timeout(PATIENCE, cache.synced()).await.map_err(|_| Error::Late("the Services".into()))?;
    Ok(cache.get(&Key::new("default", "kubernetes")).into_iter().chain(cache.in_namespace(namespace)).collect())
}

fn memory_of_host() -> u64 {
    let facts = rustix::system::sysinfo();
    (facts.totalram as u64).saturating_mul(facts.mem_unit.into())
}

/// Containers can write to the file, so its size is looked at first.
fn holds(path: &Path, content: &[u8]) -> bool {
    path.metadata().is_ok_and(|it| it.len() == content.len() as u64)
        && std::fs::read(path).is_ok_and(|it| it == content)
}

/// Blocks.
pub(super) fn read_message(path: &Path) -> std::io::Result<String> {
    let (mut file, mut bytes) = (std::fs::File::open(path)?, Vec::new());
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(LONGEST_MESSAGE)))?;
    file.take(LONGEST_MESSAGE).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
