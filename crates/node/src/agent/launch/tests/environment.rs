use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};
use setpoint_api::core::v1::Container;

use super::{assert_names, object, pod};
use crate::agent::launch::Error;
use crate::agent::launch::environment::{Environment, Material};
use crate::agent::launch::mounts::Mounts;
use crate::agent::volumes::{Downward, Folder, Found, Ready};

fn environment(spec: Value, container: &Value) -> Result<Environment, Error> {
    let service = |namespace: &str, name: &str, address: &str| {
        let ports = json!([{"name": "main-port", "port": 443, "protocol": "TCP"}, {"port": 53, "protocol": "UDP"}]);
        Arc::new(object(
            json!({"metadata": {"namespace": namespace, "name": name}, "spec": {"clusterIP": address, "ports": ports}}),
        ))
    };
    let services = [
        service("default", "kubernetes", "10.0.0.1"),
        service("shop", "my-db", "fd00::1"),
        service("shop", "headless", "None"),
    ];
    let addresses = |list: [&str; 2]| list.map(|address| address.parse().unwrap());
    let (host_addresses, pod_addresses) = (&addresses(["192.0.2.1", "fd01::1"]), &addresses(["10.1.0.2", "fd02::2"]));
    let material = Material {
        config_maps: &Found::of(
            json!({"map": {"data": {"A": "$(B)", "B": "2"}, "binaryData": {"C": "AA=="}}, "absent": null}),
        ),
        secrets: &Found::of(json!({"login": {"data": {"word": "c2VzYW1l", "nul": "AA==", "binary": "/w=="}}})),
        downward: Downward { pod: &pod(spec), node: None, host_addresses, pod_addresses },
        services: &services,
    };
    Environment::of(&object(container.clone()), &material)
}

/// Those whose names start with `prefix`, without it.
fn variables(spec: Value, container: Value, prefix: &str) -> Vec<String> {
    let list = environment(spec, &container).unwrap().into_list();
    list.iter().filter_map(|(name, value)| Some(format!("{}={value}", name.strip_prefix(prefix)?))).collect()
}

fn from(name: &str, source: Value) -> Value {
    json!({"name": name, "valueFrom": source})
}

#[test]
fn later_variables_win_and_see_earlier_ones() {
    let whole = json!([{"prefix": "X", "configMapRef": {"name": "map"}}, {"configMapRef": {"name": "absent", "optional": true}}]);
    let env = json!([
        {"name": "XB", "value": "$(XB)+$(XW)@$(KUBERNETES_SERVICE_PORT)"},
        from("XW", json!({"secretKeyRef": {"name": "login", "key": "word"}})),
        from("XA", json!({"secretKeyRef": {"name": "login", "key": "none", "optional": true}})),
        from("XP", json!({"fieldRef": {"fieldPath": "status.podIPs"}})),
    ]);
    let expected = ["A=$(B)", "B=2+$(XW)@443", "P=10.1.0.2,fd02::2", "W=sesame"];
    assert_eq!(variables(json!({}), json!({"envFrom": whole, "env": env}), "X"), expected);
    let address = json!({"env": [from("X", json!({"fieldRef": {"fieldPath": "status.podIP"}}))]});
    assert_eq!(variables(json!({"hostNetwork": true}), address, "X"), ["=192.0.2.1"]);
}

#[test]
fn services_are_linked_and_the_api_server_always() {
    let links = variables(json!({}), json!({}), "MY_DB_");
    for link in [
        "SERVICE_HOST=fd00::1",
        "SERVICE_PORT=443",
        "SERVICE_PORT_MAIN_PORT=443",
        "PORT=tcp://[fd00::1]:443",
        "PORT_53_UDP_PROTO=udp",
    ] {
        assert!(links.iter().any(|it| it == link), "{link} is not in {links:?}");
    }
    assert_eq!((links.len(), variables(json!({}), json!({}), "HEADLESS").len()), (12, 0));
    let unlinked = variables(json!({"enableServiceLinks": false}), json!({}), "");
    assert!(unlinked.len() == 12 && unlinked.iter().all(|it| it.starts_with("KUBERNETES_")));
}

#[test]
fn a_variable_that_cannot_be_given_is_named() {
    let secret = |key: &str| json!([from("V", json!({"secretKeyRef": {"name": "login", "key": key}}))]);
    let mut doubling = vec![json!({"name": "V", "value": "x"})];
    doubling.extend((0..64).map(|_| json!({"name": "V", "value": "$(V)$(V)"})));
    let mut copies = doubling[..20].to_vec();
    copies.extend((0..64).map(|number| json!({"name": format!("C{number}"), "value": "$(V)"})));
    for (env, cause) in [
        (secret("none"), "secret \"login\" has no key \"none\""),
        (secret("nul"), "V has a NUL byte"),
        (secret("binary"), "not UTF-8"),
        (
            json!([from("V", json!({"configMapKeyRef": {"name": "absent", "key": "A"}}))]),
            "configmap \"absent\" not found",
        ),
        (
            json!([from("V", json!({"resourceFieldRef": {"containerName": "other", "resource": "limits.cpu"}}))]),
            "\"other\"",
        ),
        (json!(doubling), "V is longer than 1 MiB"),
        (json!(copies), "more than 8 MiB"),
    ] {
        assert_names(environment(json!({}), &json!({"env": env})), cause);
    }
}

fn mounts(container: Value, top: &Path) -> Result<Mounts, Error> {
    let volume = |name: &str| {
        let is_map = name == "map";
        Some(Ready { path: top.join(name), read_only: is_map, is_projected: is_map, may_be_missing: name == "host" })
    };
    Mounts::plan(&object::<Container>(container.clone()), &environment(json!({}), &container)?, volume)
}

#[test]
fn outer_mounts_come_first_and_have_room_for_inner_ones() {
    let top = tempfile::tempdir().unwrap();
    let top = top.path();
    ["map", "disk"].iter().for_each(|name| std::fs::create_dir(top.join(name)).unwrap());
    let wanted = [("disk", "/etc/deep/disk"), ("map", "etc"), ("disk", "/etc/hosts/")];
    let wanted = wanted.map(|(name, path)| json!({"name": name, "mountPath": path}));
    let mut planned = mounts(json!({"volumeMounts": wanted}), top).unwrap();
    planned.add_file(top.join("hosts"), "/etc/hosts", false);
    planned.add_file(top.join("resolv.conf"), "/etc/resolv.conf", false);
    let made = planned.carry_out(&Folder::new(top, "pod").unwrap(), "main").unwrap();
    let made = Vec::from_iter(made.iter().map(|it| (it.container_path.to_str().unwrap(), it.read_only)));
    assert_eq!(made, [("/etc", true), ("/etc/hosts/", false), ("/etc/resolv.conf", false), ("/etc/deep/disk", false)]);
    assert!(top.join("map/deep/disk").is_dir() && top.join("map/resolv.conf").is_file());
}

#[test]
fn only_a_host_path_of_no_type_is_made_for_a_container() {
    let top = tempfile::tempdir().unwrap();
    let wanted = ["host", "disk"].map(|name| json!({"name": name, "mountPath": name}));
    let planned = mounts(json!({"volumeMounts": wanted}), top.path()).unwrap();
    planned.carry_out(&Folder::new(top.path(), "pod").unwrap(), "main").unwrap();
    assert_eq!(["host", "disk"].map(|name| top.path().join(name).is_dir()), [true, false]);
}

#[test]
fn a_sub_path_expression_needs_its_values_and_cannot_climb() {
    let top = tempfile::tempdir().unwrap();
    let with = |value: &str| {
        let wanted = json!([{"name": "disk", "mountPath": "/logs", "subPathExpr": "$(V)/logs"}]);
        mounts(json!({"env": [{"name": "V", "value": value}], "volumeMounts": wanted}), top.path())
    };
    assert_names(with(""), "missing value for V");
    assert_names(with("..").unwrap().carry_out(&Folder::new(top.path(), "pod").unwrap(), "main"), "subPath");
    assert_names(mounts(json!({"volumeDevices": [{"name": "disk"}]}), top.path()), "volumeDevices");
}
