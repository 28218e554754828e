use setpoint_runtime::{Namespaces, Seccomp};

use super::*;

fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(str::to_owned).collect()
}

fn recipe(spec: &ContainerSpec, config: Config) -> io::Result<Recipe> {
    let image = Unpacked { layers: vec!["/layer".into()], config, digest: String::new() };
    let sandbox = SandboxFiles { id: "s".into(), kept: "/kept".into(), running: "/run".into() };
    let host = Host { name: "node".into(), has_app_armor: false, v1_cgroups: None };
    Recipe::new(&SandboxSpec::default(), spec, &image, &sandbox, &host)
}

fn shell() -> Config {
    Config { cmd: words("sh"), ..Config::default() }
}

#[test]
fn a_command_replaces_both_of_the_images_parts_and_arguments_only_the_second() {
    let image = Config { entrypoint: words("entry"), cmd: words("default"), ..Config::default() };
    for (command, args, expected) in
        [("", "", "entry default"), ("", "given", "entry given"), ("own", "", "own"), ("own", "given", "own given")]
    {
        let spec = ContainerSpec { command: words(command), args: words(args), ..ContainerSpec::default() };
        assert_eq!(arguments(&spec, &image).unwrap(), words(expected));
    }
    let nothing = arguments(&ContainerSpec::default(), &Config::default()).unwrap_err();
    assert!(nothing.to_string().starts_with("no command specified"));
}

#[test]
fn the_containers_variables_win_over_the_images() {
    let spec = ContainerSpec { env: vec![("A".into(), "own".into())], ..ContainerSpec::default() };
    let environment =
        recipe(&spec, Config { env: words("A=image B=x=y PATH=/bin"), ..shell() }).unwrap().process.environment;
    let listed: Vec<_> = environment.iter().map(|(name, value)| format!("{name}={value}")).collect();
    assert_eq!(listed, words("A=own B=x=y HOSTNAME=node PATH=/bin"));
}

#[test]
fn single_capabilities_amend_all() {
    let of = |add, drop| {
        capabilities(&Security { add_capabilities: words(add), drop_capabilities: words(drop), ..Security::default() })
    };
    assert_eq!(of("", "").unwrap().bits(), 0xa804_25fb);
    assert_eq!(of("net_admin", "all").unwrap(), CapabilitySet::NET_ADMIN);
    assert_eq!(of("ALL", "CAP_CHOWN").unwrap(), CapabilitySet::all() - CapabilitySet::CHOWN);
    assert_eq!(of("", "NET_RAWW").unwrap_err().to_string(), "\"NET_RAWW\" is not a capability");
}

#[test]
fn a_privileged_container_has_no_masks_and_no_filter() {
    let confined =
        Security { masked_paths: words("/proc/kcore"), seccomp: Seccomp::RuntimeDefault, ..Security::default() };
    for privileged in [false, true] {
        let spec = ContainerSpec { security: Security { privileged, ..confined.clone() }, ..ContainerSpec::default() };
        let Recipe { root, process, .. } = recipe(&spec, shell()).unwrap();
        assert_eq!([root.masked_paths.is_empty(), process.seccomp.is_empty()], [privileged; 2]);
    }
}

#[test]
fn app_armor_is_refused_where_the_node_lacks_it() {
    let security = Security { app_armor: AppArmor::RuntimeDefault, ..Security::default() };
    let error = recipe(&ContainerSpec { security, ..ContainerSpec::default() }, shell()).unwrap_err();
    assert!(error.to_string().contains("AppArmor is not enabled"));
}

#[test]
fn a_volume_replaces_the_mounts_and_image_volumes_that_it_covers() {
    let at = |path: &str| setpoint_runtime::Mount { container_path: path.into(), ..Default::default() };
    let spec = ContainerSpec { mounts: vec![at("/data/deep"), at("/dev"), at("data/")], ..ContainerSpec::default() };
    let root = recipe(&spec, Config { volumes: words("/data /data/inner /cache /"), ..shell() }).unwrap().root;
    let destinations: Vec<_> = root.mounts.iter().map(|mount| mount.destination().as_path()).collect();
    assert_eq!(destinations, ["/proc", "/sys", "/sys/fs/cgroup"].map(Path::new));
    let volumes: Vec<_> = root.volumes.iter().map(|volume| volume.container_path.as_path()).collect();
    assert_eq!(volumes, ["/dev", "/data", "/data/deep"].map(Path::new));
    assert_eq!(root.image_volumes, [Path::new("/cache")]);
}

#[test]
fn stop_signals_go_by_name_or_number() {
    let read = ["", "SIGQUIT", "winch", "9", "SIGRTMIN+3", "RTMAX-1"].map(|name| stop_signal(name).unwrap());
    assert_eq!(read, [libc::SIGTERM, libc::SIGQUIT, libc::SIGWINCH, 9, 37, 63]);
    for name in ["SIG", "0", "-9", "65", "SIGRTMIN+2147483647", "HALT"] {
        assert!(stop_signal(name).is_err(), "{name}");
    }
}

#[test]
fn a_sysctl_must_be_the_pods_own() {
    let own = SandboxSpec::default();
    for name in ["net.ipv4.conf.eth0/1.rp_filter", "net/ipv4/conf/eth0.1/rp_filter"] {
        assert_eq!(sysctl_file(&own, name).unwrap(), Path::new("net/ipv4/conf/eth0.1/rp_filter"));
    }
    for name in ["vm.swappiness", "net/../kernel/panic", "net.//.kernel.panic", ""] {
        assert!(sysctl_file(&own, name).is_err(), "{name}");
    }
    let hosts = SandboxSpec { namespaces: Namespaces { host_network: true, ..Namespaces::default() }, ..own };
    assert!(sysctl_file(&hosts, "net.core.somaxconn").is_err() && sysctl_file(&hosts, "kernel.shmmax").is_ok());
}
