use serde_json::{Value, json};
use setpoint_api::core::v1::Pod;
use setpoint_api::json::from_value;
use setpoint_schema::patch;

use super::*;

/// A pod that meets every standard, with `changes` merged in. `container` stands for its one container.
fn hardened(mut changes: Value) -> Pod {
    let confined = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
    let mut container = json!({"name": "main", "securityContext": confined});
    let mut spec = json!({"securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}}});
    let mut take = |key| changes.as_object_mut().unwrap().remove(key).unwrap_or(json!({}));
    let metadata = json!({"annotations": take("annotations")});
    patch::merge(&mut container, take("container").to_string().as_bytes()).unwrap();
    patch::merge(&mut spec, changes.to_string().as_bytes()).unwrap();
    spec["containers"] = json!([container]);
    from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
}

fn violations(standard: &str, pod: &Pod) -> Vec<Violation> {
    let (level, version) = standard.split_once(':').unwrap_or((standard, "latest"));
    let policy = Policy::default().with([("enforce", level), ("enforce-version", version)]);
    policy.enforce.violations(&pod.metadata, &pod.spec)
}

fn in_container(context: Value) -> Value {
    json!({"container": {"securityContext": context}})
}

fn in_pod(context: Value) -> Value {
    json!({"securityContext": context})
}

/// Each case has a change, a standard that lets it pass, one that does not, and the one check that then fails.
fn assert_cases<const N: usize>(cases: [(Value, &str, &str, &str); N]) {
    for (changes, lenient, strict, name) in cases {
        let pod = hardened(changes.clone());
        assert_eq!(violations(lenient, &pod), [], "{changes} at {lenient}");
        assert_eq!(Vec::from_iter(violations(strict, &pod).iter().map(|it| it.name)), [name], "{changes} at {strict}");
    }
}

#[test]
fn the_baseline_keeps_a_pod_off_its_node() {
    let app_armor = json!({"container.apparmor.security.beta.kubernetes.io/main": "unconfined"});
    for (changes, name) in [
        (in_pod(json!({"appArmorProfile": {"type": "Unconfined"}})), "forbidden AppArmor profile"),
        (json!({"annotations": app_armor}), "forbidden AppArmor profile"),
        (in_container(json!({"capabilities": {"add": ["CHOWN", "NET_RAW"]}})), "non-default capabilities"),
        (json!({"hostIPC": true}), "host namespaces"),
        (json!({"volumes": [{"hostPath": {}}]}), "hostPath volumes"),
        (json!({"container": {"ports": [{"hostPort": 80}]}}), "hostPort"),
        (json!({"ephemeralContainers": [{"securityContext": {"privileged": true}}]}), "privileged"),
        (json!({"initContainers": [{"securityContext": {"procMount": "Unmasked"}}]}), "procMount"),
        (in_pod(json!({"seLinuxOptions": {"role": "admin"}})), "seLinuxOptions"),
        (in_container(json!({"seccompProfile": {"type": "Unconfined"}})), "seccompProfile"),
        (in_pod(json!({"sysctls": [{"name": "kernel.msgmax"}]})), "forbidden sysctls"),
        (in_container(json!({"windowsOptions": {"hostProcess": true}})), "hostProcess"),
    ] {
        assert_cases([(changes, "privileged", "baseline", name)]);
    }
}

#[test]
fn restricted_asks_for_more_and_says_each_thing_once() {
    let added = |name| in_container(json!({"capabilities": {"add": [name]}}));
    assert_eq!(violations("restricted", &hardened(added("NET_BIND_SERVICE"))), []);
    assert_cases([
        (added("CHOWN"), "baseline", "restricted", "unrestricted capabilities"),
        (added("NET_RAW"), "privileged", "restricted", "unrestricted capabilities"),
        (json!({"volumes": [{"nfs": {}}, {"csi": {}}]}), "baseline", "restricted", "restricted volume types"),
        (json!({"volumes": [{"hostPath": {}}]}), "privileged", "restricted", "restricted volume types"),
        (in_container(json!({"runAsNonRoot": false})), "baseline", "restricted", "runAsNonRoot != true"),
        (in_pod(json!({"runAsNonRoot": null})), "baseline", "restricted", "runAsNonRoot != true"),
        (in_pod(json!({"seccompProfile": {"type": "Unconfined"}})), "privileged", "restricted", "seccompProfile"),
    ]);
}

#[test]
fn a_check_counts_from_its_version() {
    let sysctl = |name| in_pod(json!({"sysctls": [{"name": name}]}));
    let hook = json!({"container": {"lifecycle": {"preStop": {"httpGet": {"host": "example.com"}}}}});
    let annotated = json!({"annotations": {"seccomp.security.alpha.kubernetes.io/pod": "unconfined"}});
    let engine = in_pod(json!({"seLinuxOptions": {"type": "container_engine_t"}}));
    let mut windows = in_pod(json!({"seccompProfile": null}));
    windows["os"] = json!({"name": "windows"});
    let escalating = in_container(json!({"allowPrivilegeEscalation": null}));
    let capable = in_container(json!({"capabilities": null}));
    assert_cases([
        (hook, "baseline:v1.33", "baseline:v1.99", "probe or lifecycle host"),
        (annotated, "baseline:v1.19", "baseline:v1.18", "seccompProfile"),
        (engine, "baseline:v1.31", "baseline:v1.30", "seLinuxOptions"),
        (sysctl("net.ipv4.ip_local_reserved_ports"), "baseline:v1.27", "baseline:v1.26", "forbidden sysctls"),
        (sysctl("net.ipv4.tcp_fin_timeout"), "baseline:v1.29", "baseline:v1.28", "forbidden sysctls"),
        (sysctl("net.ipv4.tcp_rmem"), "baseline:v1.32", "baseline:v1.31", "forbidden sysctls"),
        (escalating, "restricted:v1.7", "restricted:v1.8", "allowPrivilegeEscalation != false"),
        (in_pod(json!({"seccompProfile": null})), "restricted:v1.18", "restricted:v1.19", "seccompProfile"),
        (capable, "restricted:v1.21", "restricted:v1.22", "unrestricted capabilities"),
        (in_pod(json!({"runAsUser": 0})), "restricted:v1.22", "restricted:v1.23", "runAsUser=0"),
        (windows, "restricted:v1.25", "restricted:v1.24", "seccompProfile"),
    ]);
}

#[test]
fn a_message_names_the_field_and_the_place_and_stays_short() {
    let sharing = hardened(json!({"hostPID": true}));
    assert_eq!(violations("baseline", &sharing)[0].to_string(), "host namespaces (hostPID=true in the pod)");
    let names = Vec::from_iter((0..1000).map(|number| format!("{number}{}", "é".repeat(1000))));
    let text = violations("baseline", &hardened(in_container(json!({"capabilities": {"add": names}}))))[0].to_string();
    assert!(text.ends_with(r#" in container "main"; and 996 more)"#) && text.len() < 1000, "{text}");
}

#[test]
fn a_namespace_changes_the_default_and_warns_about_what_it_enforces() {
    let default = Policy::default().with([("audit", "baseline"), ("audit-version", "v1.20")]);
    for (labels, expected) in [
        ("audit=privileged", ""),
        ("audit=restricted", "audit=restricted:v1.20"),
        ("audit=odd enforce=baseline enforce-version=v1.3", "enforce=baseline:v1.3 warn=baseline:v1.3"),
        ("audit=odd enforce=baseline warn-version=v1.3", "enforce=baseline:latest warn=baseline:v1.3"),
        ("audit-version=v1.03 enforce=odd warn=privileged", "enforce=restricted:latest audit=baseline:latest"),
    ] {
        let settings = Vec::from_iter(labels.split(' ').filter_map(|label| label.split_once('=')));
        let modes = default.for_namespace(&settings).modes().map(|(mode, standard)| format!("{mode}={standard}"));
        assert_eq!(Vec::from_iter(modes).join(" "), expected, "{labels}");
    }
}
