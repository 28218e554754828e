use std::collections::HashMap;
use std::time::{Duration, UNIX_EPOCH};

use setpoint_runtime::{ContainerSpec, Mount, PodId, Resources, SandboxSpec, Security, Share, State};

use crate::configs::{self, Features, POD_UID};
use crate::{messages as cri, states};

/// The table's indented lines, by the name of their service, message or enum and their own.
fn table() -> HashMap<(String, String), Vec<String>> {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../api/schema/kubernetes-1.34/rpc.txt");
    let (mut table, mut parent) = (HashMap::new(), String::new());
    for line in std::fs::read_to_string(path).unwrap().replace("runtime.v1.", "").lines() {
        match line.split('\t').collect::<Vec<_>>()[..] {
            ["", _, name, ref facts @ ..] => {
                table.insert((parent.clone(), plain(name)), facts.iter().map(ToString::to_string).collect());
            }
            [_, name] => parent = name.to_owned(),
            _ => {}
        }
    }
    table
}

fn plain(name: &str) -> String {
    name.trim_start_matches("r#").replace('_', "").to_lowercase()
}

#[test]
fn every_message_call_and_value_is_as_in_kubernetes() {
    let table = table();
    let facts = |parent: &str, name| &table[&(parent.to_owned(), plain(name))];
    let is_enum = |name: &str| table.iter().any(|((parent, _), facts)| parent == name && facts.len() == 1);
    for &(message, field, ours, tag) in cri::FIELDS {
        let [theirs, number] = &facts(message, field)[..] else { panic!("{message}.{field}") };
        let (item, is_list) = theirs.strip_prefix("[]").map_or((&theirs[..], false), |item| (item, true));
        let item = match item {
            "string" => "String".into(),
            "bytes" => "Vec<u8>".into(),
            "map[string]string" => "Map".into(),
            "bool" | "int32" | "int64" | "uint32" | "uint64" => item.replace("uint", "u").replace("int", "i"),
            _ if is_enum(item) => "i32".into(),
            _ if is_list => item.into(),
            _ => format!("Option<{item}>"),
        };
        let expected = if is_list { format!("Vec<{item}>") } else { item };
        assert_eq!((ours, &format!("proto={tag}")), (&expected[..], number), "{message}.{field}");
    }
    for &[service, method, request, reply] in cri::CALLS {
        let theirs = facts(service, method);
        let is_empty = !table.keys().any(|(parent, _)| *parent == theirs[1]);
        assert_eq!([request, reply], [&theirs[0][..], if is_empty { "()" } else { &theirs[1] }]);
    }
    for &(name, value, number) in cri::VALUES {
        assert_eq!(facts(name, value), &[number.to_string()]);
    }
}

#[test]
fn a_pods_labels_cannot_pass_it_off_as_another() {
    let pod = PodId { uid: "mine".into(), ..PodId::default() };
    let spec = SandboxSpec { pod, labels: [(POD_UID.into(), "yours".into())].into(), ..SandboxSpec::default() };
    assert_eq!(configs::sandbox(&spec, String::new()).labels[POD_UID], "mine");
}

#[test]
fn a_container_gets_its_limits_and_the_pods_namespaces() {
    let mut pod = SandboxSpec::default();
    pod.namespaces.host_network = true;
    let resources =
        Resources { cpu_request_millis: 500, cpu_limit_millis: Some(250), memory_limit_bytes: Some(u64::MAX) };
    let spec = ContainerSpec { resources, processes: Share::Container("other".into()), ..ContainerSpec::default() };
    let linux = configs::container(&pod, &spec, None, Features::default()).linux.unwrap();
    let limits = linux.resources.unwrap();
    assert_eq!((limits.cpu_shares, limits.cpu_quota, limits.memory_limit_in_bytes), (512, 25_000, i64::MAX));
    let shared =
        cri::NamespaceOption { network: cri::NODE, pid: cri::TARGET, ipc: cri::POD, target_id: "other".into() };
    assert_eq!(linux.security_context.unwrap().namespace_options, Some(shared));
}

#[test]
fn what_an_old_runtime_would_pass_over_is_refused_by_name_unless_it_is_optional() {
    let old = Features::of(&cri::StatusResponse::default(), "");
    let strict =
        ContainerSpec { security: Security { strict_groups: true, ..Security::default() }, ..Default::default() };
    assert!(old.admit(&strict).unwrap_err().to_string().contains("supplementalGroupsPolicy"));
    let mounts = vec![Mount { recursively_read_only: true, ..Mount::default() }];
    let mut spec = ContainerSpec { mounts, ..ContainerSpec::default() };
    assert!(old.admit(&spec).unwrap_err().to_string().contains("recursiveReadOnly"));
    spec.mounts[0].recursion_is_optional = true;
    assert_eq!(old.admit(&spec), Ok(()));

    let features = Some(cri::RuntimeHandlerFeatures { recursive_read_only_mounts: true });
    let runtime_handlers = vec![cri::RuntimeHandler { name: String::new(), features }];
    let new = Features::of(&cri::StatusResponse { runtime_handlers, ..Default::default() }, "");
    let asked =
        [old, new].map(|it| configs::container(&SandboxSpec::default(), &spec, None, it).mounts[0].recursive_read_only);
    assert_eq!(asked, [false, true]);
}

#[test]
fn a_container_that_never_started_ran_for_no_time() {
    let (state, reason) = (cri::CONTAINER_EXITED, "StartError".into());
    let status = cri::ContainerStatus { state, reason, exit_code: 128, finished_at: 9, ..Default::default() };
    let State::Exited(exit) = states::container(cri::Container::default(), status).state else { panic!() };
    let end = UNIX_EPOCH + Duration::from_nanos(9);
    assert_eq!((exit.code, &exit.reason[..], exit.started, exit.finished), (128, "StartError", end, end));
}

#[test]
fn a_sandbox_on_the_hosts_network_has_no_addresses() {
    for (network, count) in [(cri::POD, 2), (cri::NODE, 0)] {
        let options = Some(cri::NamespaceOption { network, ..Default::default() });
        let additional_ips = vec![cri::PodIP { ip: "2001:db8::1".into() }];
        let status = cri::PodSandboxStatus {
            network: Some(cri::PodSandboxNetworkStatus { ip: "192.0.2.1".into(), additional_ips }),
            linux: Some(cri::LinuxPodSandboxStatus { namespaces: Some(cri::Namespace { options }) }),
            ..Default::default()
        };
        assert_eq!(states::sandbox("s", status).addresses.len(), count);
    }
}

#[test]
fn an_old_containerd_shows_its_cgroup_driver_only_if_that_was_set() {
    for (options, driver) in [(r#"{"SystemdCgroup":true}"#, Some(crate::CgroupDriver::Systemd)), ("null", None)] {
        let config =
            format!(r#"{{"containerd":{{"defaultRuntimeName":"a","runtimes":{{"a":{{"options":{options}}}}}}}}}"#);
        assert_eq!(crate::cgroups::configured(&[("config".into(), config)].into()), driver);
    }
}

#[test]
fn a_start_that_was_called_off_before_the_program_ran_is_no_failure() {
    for (message, is_created) in [
        ("failed to create containerd task: failed to create shim task: context canceled", true),
        ("failed to create containerd task: failed to create shim task: no such file", false),
        ("failed to start containerd task \"a\": context canceled", false),
    ] {
        let (state, reason, message) = (cri::CONTAINER_EXITED, "StartError".into(), message.into());
        let status = cri::ContainerStatus { state, exit_code: 128, reason, message, ..Default::default() };
        assert_eq!(states::container(cri::Container::default(), status).state == State::Created, is_created);
    }
}
