//! What is to run, in CRI's terms.

use std::path::Path;

use setpoint_runtime::cgroup::{CPU_PERIOD_MICROS, cpu_quota_micros, cpu_shares};
use setpoint_runtime::{
    AppArmor, ContainerSpec, Error, HostPort, Mount, Namespaces, PodId, Propagation, Protocol, Resources, SandboxSpec,
    Seccomp, Share,
};

use crate::messages::{self as cri, Map};

/// On every sandbox and container that Setpoint makes.
const OURS: (&str, &str) = ("setpoint.dev/managed", "true");
pub(crate) const POD_NAME: &str = "io.kubernetes.pod.name";
pub(crate) const POD_NAMESPACE: &str = "io.kubernetes.pod.namespace";
pub(crate) const POD_UID: &str = "io.kubernetes.pod.uid";
const CONTAINER_NAME: &str = "io.kubernetes.container.name";

/// Selects what Setpoint made: for one pod, or for all.
pub(crate) fn selector(uid: Option<&str>) -> Map {
    map([OURS].into_iter().chain(uid.map(|uid| (POD_UID, uid))))
}

fn labels(pod: &PodId) -> Map {
    map([OURS, (POD_NAME, &pod.name), (POD_NAMESPACE, &pod.namespace), (POD_UID, &pod.uid)])
}

fn map<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Map {
    pairs.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

pub(crate) fn sandbox(spec: &SandboxSpec, cgroup_parent: String) -> cri::PodSandboxConfig {
    let PodId { namespace, name, uid } = spec.pod.clone();
    let security = cri::LinuxSandboxSecurityContext {
        namespace_options: Some(namespaces(&spec.namespaces, &spec.namespaces.processes)),
        privileged: spec.privileged,
        seccomp: profile(cri::RUNTIME_DEFAULT, ""),
    };
    cri::PodSandboxConfig {
        metadata: Some(cri::PodSandboxMetadata { name, uid, namespace, attempt: spec.attempt }),
        hostname: spec.hostname.clone(),
        log_directory: text(&spec.log_folder),
        port_mappings: spec.host_ports.iter().map(port_mapping).collect(),
        // Ours come last, so that a pod's own labels cannot pass it off as another pod.
        labels: spec.labels.clone().into_iter().chain(labels(&spec.pod)).collect(),
        annotations: spec.annotations.clone(),
        linux: Some(cri::LinuxPodSandboxConfig {
            cgroup_parent,
            security_context: Some(security),
            sysctls: spec.sysctls.clone(),
            resources: Some(resources(&spec.resources)),
        }),
    }
}

/// `image_user` is for a container with a group and no user, which CRI does not allow.
pub(crate) fn container(
    pod: &SandboxSpec,
    spec: &ContainerSpec,
    image_user: Option<&str>,
    features: Features,
) -> cri::ContainerConfig {
    let mut labels = labels(&pod.pod);
    labels.insert(CONTAINER_NAME.into(), spec.name.clone());
    let resources =
        cri::LinuxContainerResources { oom_score_adj: spec.oom_score_adj.into(), ..resources(&spec.resources) };
    cri::ContainerConfig {
        metadata: Some(cri::ContainerMetadata { name: spec.name.clone(), attempt: spec.attempt }),
        image: Some(cri::ImageSpec { image: spec.image.clone(), user_specified_image: spec.image_name.clone() }),
        command: spec.command.clone(),
        args: spec.args.clone(),
        working_dir: spec.working_dir.clone(),
        envs: spec.env.iter().cloned().map(|(key, value)| cri::KeyValue { key, value }).collect(),
        mounts: spec.mounts.iter().map(|wanted| mount(wanted, features)).collect(),
        labels,
        annotations: spec.notes.clone(),
        log_path: text(&spec.log_path),
        stdin: spec.stdin,
        stdin_once: spec.stdin_once,
        tty: spec.tty,
        linux: Some(cri::LinuxContainerConfig {
            resources: Some(resources),
            security_context: Some(security(pod, spec, image_user)),
        }),
    }
}

/// What a runtime must say that it has. An older one would silently pass over the field.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Features {
    strict_groups: bool,
    pub(crate) recursive_read_only: bool,
}

impl Features {
    pub(crate) fn wanted_by(spec: &ContainerSpec) -> Self {
        let recursive_read_only = spec.mounts.iter().any(|mount| mount.recursively_read_only);
        Self { strict_groups: spec.security.strict_groups, recursive_read_only }
    }

    pub(crate) fn of(runtime: &cri::StatusResponse, handler: &str) -> Self {
        let handler = runtime.runtime_handlers.iter().find(|known| known.name == handler);
        Self {
            strict_groups: runtime.features.as_ref().is_some_and(|has| has.supplemental_groups_policy),
            recursive_read_only: handler
                .and_then(|it| it.features.as_ref())
                .is_some_and(|has| has.recursive_read_only_mounts),
        }
    }

    pub(crate) fn admit(self, spec: &ContainerSpec) -> Result<(), Error> {
        let lacks = |field| Err(Error::Refused(format!("the container runtime does not support {field}")));
        if spec.security.strict_groups && !self.strict_groups {
            return lacks("supplementalGroupsPolicy: Strict");
        }
        if !self.recursive_read_only
            && spec.mounts.iter().any(|it| it.recursively_read_only && !it.recursion_is_optional)
        {
            return lacks("recursiveReadOnly: Enabled");
        }
        Ok(())
    }
}

fn security(pod: &SandboxSpec, spec: &ContainerSpec, image_user: Option<&str>) -> cri::LinuxContainerSecurityContext {
    let wanted = &spec.security;
    let (user, run_as_username) = match (wanted.user, image_user) {
        (None, Some("")) => (Some(0), String::new()),
        (None, Some(name)) => name.parse().map_or_else(|_| (None, name.to_owned()), |id| (Some(id), String::new())),
        (user, _) => (user, String::new()),
    };
    let number = |id: u32| cri::Int64Value { value: id.into() };
    cri::LinuxContainerSecurityContext {
        capabilities: Some(cri::Capability {
            add_capabilities: wanted.add_capabilities.clone(),
            drop_capabilities: wanted.drop_capabilities.clone(),
        }),
        privileged: wanted.privileged,
        namespace_options: Some(namespaces(&pod.namespaces, &spec.processes)),
        run_as_user: user.map(number),
        run_as_group: wanted.group.map(number),
        run_as_username,
        readonly_rootfs: wanted.read_only_root,
        supplemental_groups: wanted.supplemental_groups.iter().copied().map(i64::from).collect(),
        supplemental_groups_policy: if wanted.strict_groups { cri::STRICT } else { cri::MERGE },
        no_new_privs: wanted.no_new_privileges,
        masked_paths: wanted.masked_paths.clone(),
        readonly_paths: wanted.read_only_paths.clone(),
        seccomp: match &wanted.seccomp {
            Seccomp::Unconfined => profile(cri::UNCONFINED, ""),
            Seccomp::RuntimeDefault => profile(cri::RUNTIME_DEFAULT, ""),
            Seccomp::File(path) => profile(cri::LOCALHOST, &text(path)),
        },
        apparmor: match &wanted.app_armor {
            AppArmor::Unset => None,
            AppArmor::Unconfined => profile(cri::UNCONFINED, ""),
            AppArmor::RuntimeDefault => profile(cri::RUNTIME_DEFAULT, ""),
            AppArmor::Named(name) => profile(cri::LOCALHOST, name),
        },
    }
}

fn profile(profile_type: i32, name: &str) -> Option<cri::SecurityProfile> {
    Some(cri::SecurityProfile { profile_type, localhost_ref: name.to_owned() })
}

fn namespaces(pod: &Namespaces, processes: &Share) -> cri::NamespaceOption {
    let mode = |is_the_hosts| if is_the_hosts { cri::NODE } else { cri::POD };
    let (pid, target_id) = match processes {
        Share::Own => (cri::CONTAINER, String::new()),
        Share::Pod => (cri::POD, String::new()),
        Share::Host => (cri::NODE, String::new()),
        Share::Container(id) => (cri::TARGET, id.clone()),
    };
    cri::NamespaceOption { network: mode(pod.host_network), pid, ipc: mode(pod.host_ipc), target_id }
}

/// Zero means no limit. Memory and swap together get the memory's limit, which leaves no swap.
pub(crate) fn resources(wanted: &Resources) -> cri::LinuxContainerResources {
    let signed = |number: u64| i64::try_from(number).unwrap_or(i64::MAX);
    let memory = wanted.memory_limit_bytes.map_or(0, signed);
    cri::LinuxContainerResources {
        cpu_period: signed(CPU_PERIOD_MICROS),
        cpu_quota: wanted.cpu_limit_millis.map(cpu_quota_micros).map_or(0, signed),
        cpu_shares: signed(cpu_shares(wanted.cpu_request_millis)),
        memory_limit_in_bytes: memory,
        memory_swap_limit_in_bytes: memory,
        oom_score_adj: 0,
    }
}

fn mount(wanted: &Mount, features: Features) -> cri::Mount {
    cri::Mount {
        container_path: text(&wanted.container_path),
        host_path: text(&wanted.host_path),
        readonly: wanted.read_only,
        recursive_read_only: wanted.recursively_read_only && features.recursive_read_only,
        propagation: match wanted.propagation {
            Propagation::None => cri::PROPAGATION_PRIVATE,
            Propagation::HostToContainer => cri::PROPAGATION_HOST_TO_CONTAINER,
            Propagation::Bidirectional => cri::PROPAGATION_BIDIRECTIONAL,
        },
    }
}

fn port_mapping(port: &HostPort) -> cri::PortMapping {
    cri::PortMapping {
        protocol: match port.protocol {
            Protocol::Tcp => cri::TCP,
            Protocol::Udp => cri::UDP,
            Protocol::Sctp => cri::SCTP,
        },
        container_port: port.container_port.into(),
        host_port: port.host_port.into(),
        host_ip: port.host_address.map(|address| address.to_string()).unwrap_or_default(),
    }
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}
