//! The part of CRI's `runtime.v1` that is used. A test compares it with the whole, in the `api` crate's tables.

use std::collections::BTreeMap;

use crate::grpc::Call;

pub(crate) type Map = BTreeMap<String, String>;

macro_rules! calls {
    ($($service:ident.$method:ident($request:ident) -> $reply:ty;)*) => {
        $(impl Call for $request {
            const SERVICE: &str = stringify!($service);
            const METHOD: &str = stringify!($method);
            type Reply = $reply;
        })*
        #[cfg(test)]
        pub(crate) const CALLS: &[[&str; 4]] =
            &[$([stringify!($service), stringify!($method), stringify!($request), stringify!($reply)]),*];
    };
}

macro_rules! values {
    ($($enum:literal { $($name:ident = $number:literal),* })*) => {
        $($(pub(crate) const $name: i32 = $number;)*)*
        #[cfg(test)]
        pub(crate) const VALUES: &[(&str, &str, i32)] = &[$($(($enum, stringify!($name), $number),)*)*];
    };
}

calls! {
    ImageService.ListImages(ListImagesRequest) -> ListImagesResponse;
    ImageService.ImageStatus(ImageStatusRequest) -> ImageStatusResponse;
    ImageService.PullImage(PullImageRequest) -> PullImageResponse;
    ImageService.RemoveImage(RemoveImageRequest) -> ();
    ImageService.ImageFsInfo(ImageFsInfoRequest) -> ImageFsInfoResponse;
    RuntimeService.Version(VersionRequest) -> VersionResponse;
    RuntimeService.RunPodSandbox(RunPodSandboxRequest) -> RunPodSandboxResponse;
    RuntimeService.StopPodSandbox(StopPodSandboxRequest) -> ();
    RuntimeService.RemovePodSandbox(RemovePodSandboxRequest) -> ();
    RuntimeService.PodSandboxStatus(PodSandboxStatusRequest) -> PodSandboxStatusResponse;
    RuntimeService.ListPodSandbox(ListPodSandboxRequest) -> ListPodSandboxResponse;
    RuntimeService.CreateContainer(CreateContainerRequest) -> CreateContainerResponse;
    RuntimeService.StartContainer(StartContainerRequest) -> ();
    RuntimeService.StopContainer(StopContainerRequest) -> ();
    RuntimeService.RemoveContainer(RemoveContainerRequest) -> ();
    RuntimeService.ListContainers(ListContainersRequest) -> ListContainersResponse;
    RuntimeService.ContainerStatus(ContainerStatusRequest) -> ContainerStatusResponse;
    RuntimeService.UpdateContainerResources(UpdateContainerResourcesRequest) -> ();
    RuntimeService.ReopenContainerLog(ReopenContainerLogRequest) -> ();
    RuntimeService.ExecSync(ExecSyncRequest) -> ExecSyncResponse;
    RuntimeService.Exec(ExecRequest) -> ExecResponse;
    RuntimeService.Attach(AttachRequest) -> AttachResponse;
    RuntimeService.PortForward(PortForwardRequest) -> PortForwardResponse;
    RuntimeService.ListContainerStats(ListContainerStatsRequest) -> ListContainerStatsResponse;
    RuntimeService.Status(StatusRequest) -> StatusResponse;
    RuntimeService.RuntimeConfig(RuntimeConfigRequest) -> RuntimeConfigResponse;
}

values! {
    "CgroupDriver" { SYSTEMD = 0 }
    "ContainerState" { CONTAINER_CREATED = 0, CONTAINER_RUNNING = 1, CONTAINER_EXITED = 2, CONTAINER_UNKNOWN = 3 }
    "MountPropagation" { PROPAGATION_PRIVATE = 0, PROPAGATION_HOST_TO_CONTAINER = 1, PROPAGATION_BIDIRECTIONAL = 2 }
    "NamespaceMode" { POD = 0, CONTAINER = 1, NODE = 2, TARGET = 3 }
    "PodSandboxState" { SANDBOX_READY = 0 }
    "Protocol" { TCP = 0, UDP = 1, SCTP = 2 }
    "SecurityProfile.ProfileType" { RUNTIME_DEFAULT = 0, UNCONFINED = 1, LOCALHOST = 2 }
    "SupplementalGroupsPolicy" { MERGE = 0, STRICT = 1 }
}

setpoint_grpc::messages! { pub(crate),
    AttachRequest {
        container_id: String = 1 (string),
        stdin: bool = 2 (bool),
        tty: bool = 3 (bool),
        stdout: bool = 4 (bool),
        stderr: bool = 5 (bool),
    }
    AttachResponse { url: String = 1 (string) }
    AuthConfig {
        username: String = 1 (string),
        password: String = 2 (string),
        identity_token: String = 5 (string),
        registry_token: String = 6 (string),
    }
    Capability {
        add_capabilities: Vec<String> = 1 (string, repeated),
        drop_capabilities: Vec<String> = 2 (string, repeated),
    }
    Container {
        id: String = 1 (string),
        pod_sandbox_id: String = 2 (string),
        metadata: Option<ContainerMetadata> = 3 (message),
        image: Option<ImageSpec> = 4 (message),
        state: i32 = 6 (int32),
        created_at: i64 = 7 (int64),
        labels: Map = 8 (btree_map = "string, string"),
        annotations: Map = 9 (btree_map = "string, string"),
    }
    ContainerAttributes {
        id: String = 1 (string),
        metadata: Option<ContainerMetadata> = 2 (message),
        labels: Map = 3 (btree_map = "string, string"),
    }
    ContainerConfig {
        metadata: Option<ContainerMetadata> = 1 (message),
        image: Option<ImageSpec> = 2 (message),
        command: Vec<String> = 3 (string, repeated),
        args: Vec<String> = 4 (string, repeated),
        working_dir: String = 5 (string),
        envs: Vec<KeyValue> = 6 (message, repeated),
        mounts: Vec<Mount> = 7 (message, repeated),
        labels: Map = 9 (btree_map = "string, string"),
        annotations: Map = 10 (btree_map = "string, string"),
        log_path: String = 11 (string),
        stdin: bool = 12 (bool),
        stdin_once: bool = 13 (bool),
        tty: bool = 14 (bool),
        linux: Option<LinuxContainerConfig> = 15 (message),
    }
    ContainerFilter { label_selector: Map = 4 (btree_map = "string, string") }
    ContainerMetadata { name: String = 1 (string), attempt: u32 = 2 (uint32) }
    ContainerStats {
        attributes: Option<ContainerAttributes> = 1 (message),
        cpu: Option<CpuUsage> = 2 (message),
        memory: Option<MemoryUsage> = 3 (message),
        writable_layer: Option<FilesystemUsage> = 4 (message),
    }
    ContainerStatsFilter { id: String = 1 (string), label_selector: Map = 3 (btree_map = "string, string") }
    ContainerStatus {
        state: i32 = 3 (int32),
        started_at: i64 = 5 (int64),
        finished_at: i64 = 6 (int64),
        exit_code: i32 = 7 (int32),
        image_ref: String = 9 (string),
        reason: String = 10 (string),
        message: String = 11 (string),
    }
    ContainerStatusRequest { container_id: String = 1 (string), verbose: bool = 2 (bool) }
    ContainerStatusResponse {
        status: Option<ContainerStatus> = 1 (message),
        info: Map = 2 (btree_map = "string, string"),
    }
    CpuUsage { usage_core_nano_seconds: Option<UInt64Value> = 2 (message) }
    CreateContainerRequest {
        pod_sandbox_id: String = 1 (string),
        config: Option<ContainerConfig> = 2 (message),
        sandbox_config: Option<PodSandboxConfig> = 3 (message),
    }
    CreateContainerResponse { container_id: String = 1 (string) }
    ExecRequest {
        container_id: String = 1 (string),
        cmd: Vec<String> = 2 (string, repeated),
        tty: bool = 3 (bool),
        stdin: bool = 4 (bool),
        stdout: bool = 5 (bool),
        stderr: bool = 6 (bool),
    }
    ExecResponse { url: String = 1 (string) }
    ExecSyncRequest {
        container_id: String = 1 (string),
        cmd: Vec<String> = 2 (string, repeated),
        timeout: i64 = 3 (int64),
    }
    ExecSyncResponse { stdout: Vec<u8> = 1 (bytes), stderr: Vec<u8> = 2 (bytes), exit_code: i32 = 3 (int32) }
    FilesystemIdentifier { mountpoint: String = 1 (string) }
    FilesystemUsage { fs_id: Option<FilesystemIdentifier> = 2 (message), used_bytes: Option<UInt64Value> = 3 (message) }
    Image {
        id: String = 1 (string),
        repo_tags: Vec<String> = 2 (string, repeated),
        repo_digests: Vec<String> = 3 (string, repeated),
        size: u64 = 4 (uint64),
        uid: Option<Int64Value> = 5 (message),
        username: String = 6 (string),
        pinned: bool = 8 (bool),
    }
    ImageFsInfoRequest {}
    ImageFsInfoResponse { image_filesystems: Vec<FilesystemUsage> = 1 (message, repeated) }
    ImageSpec { image: String = 1 (string), user_specified_image: String = 18 (string) }
    ImageStatusRequest { image: Option<ImageSpec> = 1 (message) }
    ImageStatusResponse { image: Option<Image> = 1 (message) }
    Int64Value { value: i64 = 1 (int64) }
    KeyValue { key: String = 1 (string), value: String = 2 (string) }
    LinuxContainerConfig {
        resources: Option<LinuxContainerResources> = 1 (message),
        security_context: Option<LinuxContainerSecurityContext> = 2 (message),
    }
    LinuxContainerResources {
        cpu_period: i64 = 1 (int64),
        cpu_quota: i64 = 2 (int64),
        cpu_shares: i64 = 3 (int64),
        memory_limit_in_bytes: i64 = 4 (int64),
        oom_score_adj: i64 = 5 (int64),
        memory_swap_limit_in_bytes: i64 = 10 (int64),
    }
    LinuxContainerSecurityContext {
        capabilities: Option<Capability> = 1 (message),
        privileged: bool = 2 (bool),
        namespace_options: Option<NamespaceOption> = 3 (message),
        run_as_user: Option<Int64Value> = 5 (message),
        run_as_group: Option<Int64Value> = 12 (message),
        run_as_username: String = 6 (string),
        readonly_rootfs: bool = 7 (bool),
        supplemental_groups: Vec<i64> = 8 (int64, repeated),
        supplemental_groups_policy: i32 = 17 (int32),
        no_new_privs: bool = 11 (bool),
        masked_paths: Vec<String> = 13 (string, repeated),
        readonly_paths: Vec<String> = 14 (string, repeated),
        seccomp: Option<SecurityProfile> = 15 (message),
        apparmor: Option<SecurityProfile> = 16 (message),
    }
    LinuxPodSandboxConfig {
        cgroup_parent: String = 1 (string),
        security_context: Option<LinuxSandboxSecurityContext> = 2 (message),
        sysctls: Map = 3 (btree_map = "string, string"),
        resources: Option<LinuxContainerResources> = 5 (message),
    }
    LinuxPodSandboxStatus { namespaces: Option<Namespace> = 1 (message) }
    LinuxRuntimeConfiguration { cgroup_driver: i32 = 1 (int32) }
    LinuxSandboxSecurityContext {
        namespace_options: Option<NamespaceOption> = 1 (message),
        privileged: bool = 6 (bool),
        seccomp: Option<SecurityProfile> = 9 (message),
    }
    ListContainerStatsRequest { filter: Option<ContainerStatsFilter> = 1 (message) }
    ListContainerStatsResponse { stats: Vec<ContainerStats> = 1 (message, repeated) }
    ListContainersRequest { filter: Option<ContainerFilter> = 1 (message) }
    ListContainersResponse { containers: Vec<Container> = 1 (message, repeated) }
    ListImagesRequest {}
    ListImagesResponse { images: Vec<Image> = 1 (message, repeated) }
    ListPodSandboxRequest { filter: Option<PodSandboxFilter> = 1 (message) }
    ListPodSandboxResponse { items: Vec<PodSandbox> = 1 (message, repeated) }
    MemoryUsage { working_set_bytes: Option<UInt64Value> = 2 (message) }
    Mount {
        container_path: String = 1 (string),
        host_path: String = 2 (string),
        readonly: bool = 3 (bool),
        propagation: i32 = 5 (int32),
        recursive_read_only: bool = 8 (bool),
    }
    Namespace { options: Option<NamespaceOption> = 2 (message) }
    NamespaceOption {
        network: i32 = 1 (int32),
        pid: i32 = 2 (int32),
        ipc: i32 = 3 (int32),
        target_id: String = 4 (string),
    }
    PodIP { ip: String = 1 (string) }
    PodSandbox { id: String = 1 (string), metadata: Option<PodSandboxMetadata> = 2 (message), state: i32 = 3 (int32) }
    PodSandboxConfig {
        metadata: Option<PodSandboxMetadata> = 1 (message),
        hostname: String = 2 (string),
        log_directory: String = 3 (string),
        port_mappings: Vec<PortMapping> = 5 (message, repeated),
        labels: Map = 6 (btree_map = "string, string"),
        annotations: Map = 7 (btree_map = "string, string"),
        linux: Option<LinuxPodSandboxConfig> = 8 (message),
    }
    PodSandboxFilter { id: String = 1 (string), label_selector: Map = 3 (btree_map = "string, string") }
    PodSandboxMetadata {
        name: String = 1 (string),
        uid: String = 2 (string),
        namespace: String = 3 (string),
        attempt: u32 = 4 (uint32),
    }
    PodSandboxNetworkStatus { ip: String = 1 (string), additional_ips: Vec<PodIP> = 2 (message, repeated) }
    PodSandboxStatus {
        metadata: Option<PodSandboxMetadata> = 2 (message),
        state: i32 = 3 (int32),
        created_at: i64 = 4 (int64),
        network: Option<PodSandboxNetworkStatus> = 5 (message),
        linux: Option<LinuxPodSandboxStatus> = 6 (message),
    }
    PodSandboxStatusRequest { pod_sandbox_id: String = 1 (string), verbose: bool = 2 (bool) }
    PodSandboxStatusResponse {
        status: Option<PodSandboxStatus> = 1 (message),
        info: Map = 2 (btree_map = "string, string"),
    }
    PortForwardRequest { pod_sandbox_id: String = 1 (string), port: Vec<i32> = 2 (int32, repeated) }
    PortForwardResponse { url: String = 1 (string) }
    PortMapping {
        protocol: i32 = 1 (int32),
        container_port: i32 = 2 (int32),
        host_port: i32 = 3 (int32),
        host_ip: String = 4 (string),
    }
    PullImageRequest { image: Option<ImageSpec> = 1 (message), auth: Option<AuthConfig> = 2 (message) }
    PullImageResponse { image_ref: String = 1 (string) }
    RemoveContainerRequest { container_id: String = 1 (string) }
    RemoveImageRequest { image: Option<ImageSpec> = 1 (message) }
    RemovePodSandboxRequest { pod_sandbox_id: String = 1 (string) }
    ReopenContainerLogRequest { container_id: String = 1 (string) }
    RunPodSandboxRequest { config: Option<PodSandboxConfig> = 1 (message), runtime_handler: String = 2 (string) }
    RunPodSandboxResponse { pod_sandbox_id: String = 1 (string) }
    RuntimeCondition {
        r#type: String = 1 (string),
        status: bool = 2 (bool),
        reason: String = 3 (string),
        message: String = 4 (string),
    }
    RuntimeConfigRequest {}
    RuntimeConfigResponse { linux: Option<LinuxRuntimeConfiguration> = 1 (message) }
    RuntimeFeatures { supplemental_groups_policy: bool = 1 (bool) }
    RuntimeHandler { name: String = 1 (string), features: Option<RuntimeHandlerFeatures> = 2 (message) }
    RuntimeHandlerFeatures { recursive_read_only_mounts: bool = 1 (bool) }
    RuntimeStatus { conditions: Vec<RuntimeCondition> = 1 (message, repeated) }
    SecurityProfile { profile_type: i32 = 1 (int32), localhost_ref: String = 2 (string) }
    StartContainerRequest { container_id: String = 1 (string) }
    StatusRequest { verbose: bool = 1 (bool) }
    StatusResponse {
        status: Option<RuntimeStatus> = 1 (message),
        info: Map = 2 (btree_map = "string, string"),
        runtime_handlers: Vec<RuntimeHandler> = 3 (message, repeated),
        features: Option<RuntimeFeatures> = 4 (message),
    }
    StopContainerRequest { container_id: String = 1 (string), timeout: i64 = 2 (int64) }
    StopPodSandboxRequest { pod_sandbox_id: String = 1 (string) }
    UInt64Value { value: u64 = 1 (uint64) }
    UpdateContainerResourcesRequest {
        container_id: String = 1 (string),
        linux: Option<LinuxContainerResources> = 2 (message),
    }
    VersionRequest {}
    VersionResponse { runtime_name: String = 2 (string), runtime_version: String = 3 (string) }
}
