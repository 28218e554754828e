//! What a pod's containers share.

use setpoint_api::core::v1::{Pod, SecurityContext};
use setpoint_api::ip::parse_ip;
use setpoint_api::node::v1::RuntimeClass;
use setpoint_reconcile::{Key, Note};
use setpoint_runtime::{HostPort, Namespaces, Protocol, SandboxSpec, Share};

use super::resolver::Resolver;
use super::{Error, Settings, hosts, resources, sysctls};
use crate::agent::Context;
use crate::agent::context::id_of;
use crate::agent::volumes::folder::write_file;
use crate::agent::volumes::{During, Folder, get};

const RESOLV_CONF: &str = "resolv.conf";
const HOSTNAME: &str = "hostname";
/// The files in the pod's folder that containers see in `/etc`.
pub(super) const FILES: [&str; 2] = [RESOLV_CONF, HOSTNAME];
/// Holds the attempt that those were written for. Within one sandbox, containers' changes to them last.
const ATTEMPT: &str = "sandbox";

pub(super) async fn prepare(context: &Context, folder: &Folder, pod: &Pod, attempt: u32) -> Result<SandboxSpec, Error> {
    let settings = &context.config.launch;
    let spec = SandboxSpec { attempt, log_folder: context.log_folder(&id_of(pod)), ..describe(pod, settings)? };
    let (subject, settings, logs) = (pod.clone(), settings.clone(), spec.log_folder.clone());
    let hostname = match pod.spec.host_network {
        true => rustix::system::uname().nodename().to_string_lossy().into_owned(),
        false => spec.hostname.clone(),
    };
    let write = move |folder: &Folder| {
        std::fs::create_dir_all(&logs).during("make", &logs)?;
        let (file, stamp) = (folder.path().join(RESOLV_CONF), folder.path().join(ATTEMPT));
        if std::fs::read_to_string(&stamp).is_ok_and(|written| written.parse().is_ok_and(|it: u32| it >= attempt)) {
            return Ok(Vec::new());
        }
        let host = Resolver::of_host(&settings.resolv_conf, subject.spec.host_network);
        let (resolver, warnings) = Resolver::of_pod(&subject, &settings, host.during("read", &settings.resolv_conf)?);
        write_file(&file, resolver.to_string().as_bytes(), 0o644)?;
        write_file(&folder.path().join(HOSTNAME), format!("{hostname}\n").as_bytes(), 0o644)?;
        write_file(&stamp, attempt.to_string().as_bytes(), 0o600).map(|()| warnings)
    };
    for (reason, message) in folder.work(write).await? {
        context.recorder.record(Note::warning(pod, reason, message));
    }
    Ok(spec)
}

/// The handler of the pod's RuntimeClass; empty if it has none.
pub(super) async fn handler(context: &Context, pod: &Pod) -> Result<String, Error> {
    match pod.spec.runtime_class_name.as_deref() {
        None | Some("") => Ok(String::new()),
        Some(class) => Ok(get::<RuntimeClass>(&context.client, Key::cluster(class)).await?.handler),
    }
}

/// All that follows from the pod alone.
pub(super) fn describe(pod: &Pod, settings: &Settings) -> Result<SandboxSpec, Error> {
    let spec = &pod.spec;
    if spec.host_users == Some(false) {
        return Err(Error::Unsupported("hostUsers: false".into()));
    }
    if let Some(claim) = spec.resource_claims.first() {
        return Err(Error::Unsupported(format!("resourceClaims (claim {:?})", claim.name)));
    }
    let lasting = || spec.init_containers.iter().chain(spec.containers());
    let ephemeral = spec.ephemeral_containers.iter().map(|it| &it.ephemeral_container_common.security_context);
    let mut contexts = lasting().map(|container| &container.security_context).chain(ephemeral).flatten();
    Ok(SandboxSpec {
        pod: id_of(pod),
        hostname: hosts::hostname(pod, &settings.cluster_domain)?,
        namespaces: Namespaces { host_network: spec.host_network, host_ipc: spec.host_ipc, processes: processes(pod) },
        qos: resources::qos(pod),
        resources: resources::of_pod(pod),
        sysctls: sysctls::of(pod, &settings.allowed_unsafe_sysctls).map_err(Error::Invalid)?,
        privileged: contexts.any(|context| matches!(**context, SecurityContext { privileged: Some(true), .. })),
        host_ports: host_ports(pod),
        labels: pod.metadata.labels.clone().into_iter().collect(),
        annotations: pod.metadata.annotations.clone().into_iter().collect(),
        ..SandboxSpec::default()
    })
}

pub(super) fn processes(pod: &Pod) -> Share {
    match (pod.spec.host_pid, pod.spec.share_process_namespace) {
        (true, _) => Share::Host,
        (false, Some(true)) => Share::Pod,
        (false, _) => Share::Own,
    }
}

/// The ports of the node that lead to a pod.
pub(in crate::agent) fn host_ports(pod: &Pod) -> Vec<HostPort> {
    let containers = pod.spec.init_containers.iter().filter(|it| it.is_sidecar()).chain(pod.spec.containers());
    let ports = containers.flat_map(|container| &container.ports).filter_map(|port| {
        Some(HostPort {
            protocol: Protocol::named(&port.protocol),
            host_address: parse_ip(&port.host_ip).filter(|address| !address.is_unspecified()),
            host_port: u16::try_from(port.host_port).ok().filter(|port| *port > 0)?,
            container_port: u16::try_from(port.container_port).ok()?,
        })
    });
    ports.collect()
}
