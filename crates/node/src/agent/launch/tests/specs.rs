use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use serde_json::{Value, json};
use setpoint_runtime::{Resources, Seccomp, Security, Share};

use super::{assert_names, object, pod};
use crate::agent::launch::{Error, Settings, SysctlPattern, container, reset, resources, sandbox, security, sysctls};
use crate::agent::volumes::folder::names_in;

fn sized(requests: Value, limits: Value) -> Value {
    json!({"resources": {"requests": requests, "limits": limits}})
}

#[test]
fn a_pod_has_room_for_its_busiest_moment() {
    let of = |cpu: &str, memory: &str| sized(json!({"cpu": cpu}), json!({"memory": memory}));
    let mut sidecar = of("100m", "10");
    sidecar["restartPolicy"] = "Always".into();
    let mut spec = json!({
        "initContainers": [sidecar, of("1", "5")],
        "containers": [of("200m", "20"), sized(json!({}), json!({"cpu": "300m", "memory": "30"}))],
        "overhead": {"cpu": "1m", "memory": "1"},
    });
    let expected = Resources { cpu_request_millis: 1101, cpu_limit_millis: None, memory_limit_bytes: Some(61) };
    assert_eq!(resources::of_pod(&pod(spec.clone())), expected);

    spec["resources"] = json!({"requests": {"cpu": "2"}, "limits": {"cpu": "3"}});
    let pod = pod(spec);
    assert_eq!(
        resources::of_pod(&pod),
        Resources { cpu_request_millis: 2001, cpu_limit_millis: Some(3001), ..expected }
    );
    let own = Resources { cpu_request_millis: 200, cpu_limit_millis: Some(3000), memory_limit_bytes: Some(20) };
    assert_eq!(resources::of_container(&pod, &pod.spec.containers()[0]), own);
}

#[test]
fn who_asked_for_less_is_killed_first() {
    for (class, priority, memory, score) in [
        ("BestEffort", "", "0", 1000),
        ("BestEffort", "system-node-critical", "0", -997),
        ("Guaranteed", "", "1", -997),
        ("Burstable", "", "0", 999),
        ("Burstable", "", "250", 750),
        ("Burstable", "", "7Ei", 3),
    ] {
        let mut pod =
            pod(json!({"priorityClassName": priority, "containers": [sized(json!({"memory": memory}), json!({}))]}));
        pod.status.qos_class = class.into();
        assert_eq!(resources::oom_score_adj(&pod, &pod.spec.containers()[0], 1000), score, "{class} {memory}");
        assert_eq!(resources::oom_score_adj(&pod, &object(json!({"restartPolicy": "Always"})), 1000), score);
    }
}

fn merged(shared: Value, own: Value, image_user: &str) -> Result<Security, Error> {
    let container = object(json!({"securityContext": own}));
    security::merge(&pod(json!({"securityContext": shared})), &container, image_user, Path::new("/profiles"))
}

#[test]
fn a_containers_security_context_wins_over_the_pods() {
    let shared = json!({"runAsUser": 1, "runAsGroup": 2, "fsGroup": 3, "supplementalGroups": [4], "seccompProfile": {"type": "RuntimeDefault"}});
    let profile =
        |file: &str| json!({"runAsUser": 5, "seccompProfile": {"type": "Localhost", "localhostProfile": file}});
    let found = merged(shared, profile("team/strict.json"), "").unwrap();
    assert_eq!((found.user, found.group, found.supplemental_groups), (Some(5), Some(2), vec![3, 4]));
    assert_eq!(found.seccomp, Seccomp::File("/profiles/team/strict.json".into()));
    assert!(found.masked_paths.contains(&"/proc/kcore".into()) && found.read_only_paths.contains(&"/proc/sys".into()));
    assert!(merged(json!({}), json!({"privileged": true}), "").unwrap().masked_paths.is_empty());
    for file in ["../other", "/etc/other", ""] {
        assert_names(merged(json!({}), profile(file), ""), "seccomp profile");
    }
    assert_names(merged(json!({"runAsUser": 1_i64 << 32}), json!({}), ""), "4294967296");
}

#[test]
fn run_as_non_root_needs_a_number_that_is_not_zero() {
    for (own, image_user, may_run) in [
        (json!({}), "", false),
        (json!({}), "00", false),
        (json!({}), "app", false),
        (json!({}), "1500", true),
        (json!({"runAsUser": 0}), "1500", false),
        (json!({"runAsUser": 1}), "root", true),
        (json!({"runAsNonRoot": false}), "", true),
    ] {
        assert_eq!(
            merged(json!({"runAsNonRoot": true}), own.clone(), image_user).is_ok(),
            may_run,
            "{own} {image_user}"
        );
    }
}

#[test]
fn only_safe_or_allowed_sysctls_in_the_pods_own_namespaces_are_set() {
    let allowed = ["kernel.msg*", "net/ipv4/conf/*"].map(|pattern| pattern.parse().unwrap());
    let set = |name: &str, host: bool| {
        let context = json!({"sysctls": [{"name": name, "value": "1"}]});
        let pod = pod(json!({"hostNetwork": host, "hostIPC": host, "securityContext": context}));
        sysctls::of(&pod, &allowed).map(|settings| settings.into_keys().collect::<String>())
    };
    assert_eq!(set("net/ipv4/tcp_syncookies", false).unwrap(), "net.ipv4.tcp_syncookies");
    assert_eq!(set("net/ipv4/conf/eth0.1/rp_filter", false).unwrap(), "net.ipv4.conf.eth0/1.rp_filter");
    assert_names(set("net.core.somaxconn", false), "--allowed-unsafe-sysctls");
    assert_names(set("net.ipv4.tcp_syncookies", true), "hostNetwork");
    assert_names(set("kernel.msgmax", true), "hostIPC");
    assert_names(set("vm.swappiness", false), "whole node");
    for pattern in ["*", "kernel.*", "vm.swappiness", "net.*.x", ""] {
        assert!(pattern.parse::<SysctlPattern>().is_err(), "{pattern}");
    }
}

#[test]
fn a_sandbox_follows_from_the_pod_or_is_refused_by_name() {
    let describe = |spec| sandbox::describe(&pod(spec), &Settings::default());
    let ports = json!([{"containerPort": 80, "hostPort": 8080, "hostIP": "0.0.0.0"}, {"containerPort": 81}]);
    let privileged = json!([{"securityContext": {"privileged": true}}]);
    let spec = describe(
        json!({"shareProcessNamespace": true, "containers": [{"ports": ports}], "initContainers": privileged}),
    )
    .unwrap();
    assert_eq!((spec.hostname.as_str(), spec.privileged, spec.namespaces.processes), ("web", true, Share::Pod));
    assert_eq!(Vec::from_iter(spec.host_ports.iter().map(|it| (it.host_address, it.host_port))), [(None, 8080)]);
    assert_names(describe(json!({"hostUsers": false})), "hostUsers");
    assert_names(describe(json!({"resourceClaims": [{"name": "gpu"}]})), "resourceClaims");
}

#[test]
fn the_end_of_a_long_termination_message_counts() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "x".repeat(10_000) + "why").unwrap();
    let message = container::read_message(file.path()).unwrap();
    assert!(message.len() == 4096 && message.ends_with("why"));
}

#[test]
fn a_reset_leaves_the_logs_of_others() {
    let top = tempfile::tempdir().unwrap();
    let [pods, logs, links] = ["pods", "logs", "links"].map(|name| top.path().join(name));
    [pods.join("1/volumes"), links.clone()].iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
    for name in ["shop_web_1", "shop_web_2"] {
        fs::create_dir_all(logs.join(name)).unwrap();
        symlink(logs.join(name).join("main/0.log"), links.join(name)).unwrap();
    }
    assert_eq!(reset::remove_pods(&pods, &logs, &links).unwrap(), ["the volumes and logs of 1 pod"]);
    assert_eq!([names_in(&logs).unwrap(), names_in(&links).unwrap()], [["shop_web_2"]; 2]);
    assert!(reset::remove_pods(&pods, &logs, &links).unwrap().is_empty());
}
