use serde_json::json;

use super::*;

const LIST: &str = r#"{"cniVersion": "1.0.0", "name": "n", "plugins": [{"type": "a"}, {"type": "b"}]}"#;

#[test]
fn a_list_and_a_single_plugin_both_read_as_a_chain() {
    let types = |text: &str| {
        parse(text.as_bytes()).map(|chain| String::from_iter(chain.plugins.iter().map(type_of))).unwrap_or_default()
    };
    assert_eq!(types(LIST), "ab");
    assert_eq!(types("\u{feff}{\"name\": \"n\",\r\n\"type\": \"c\"}"), "c");
    for bad in ["", "[]", r#"{"name": "n"}"#, r#"{"name": "n", "plugins": []}"#, r#"{"type": "a"}"#] {
        assert!(parse(bad.as_bytes()).is_err(), "{bad}");
    }
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..2000 {
        let mut bytes = LIST.as_bytes().to_vec();
        bytes[random.usize(..LIST.len())] = random.u8(..128);
        assert!(parse(&bytes).iter().flat_map(|chain| &chain.plugins).all(|plugin| !type_of(plugin).is_empty()));
    }
}

#[test]
fn a_plugin_must_be_a_file_in_one_of_the_folders() {
    let folder = tempfile::tempdir().unwrap();
    let (top, programs) = (folder.path(), folder.path().join("bin"));
    fs::create_dir(&programs).and_then(|()| fs::write(top.join("outside"), "")).unwrap();
    let plugins = Plugins {
        config_folder: top.into(),
        program_folders: vec![programs],
        records: top.into(),
        open_host_ports: false,
    };
    for type_ in ["missing", "../outside", ".."] {
        fs::write(top.join("1.conf"), json!({"name": "n", "type": type_}).to_string()).unwrap();
        assert!(plugins.check().unwrap_err().to_string().contains(&format!("the plugin {type_:?} is not in")));
    }
}

#[test]
fn a_pod_gets_its_own_interfaces_first_address_of_each_family() {
    let told = |result| format!("{:?}", addresses_in(&result));
    let ips = [(0, "10.0.0.1/24"), (1, "fd00::2/64"), (1, "10.0.0.2/24"), (1, "10.0.0.3/24")];
    let ips = ips.map(|(interface, address)| json!({"interface": interface, "address": address}));
    assert_eq!(told(json!({"interfaces": [{"name": "cni0"}, {"name": "eth0"}], "ips": ips})), "[fd00::2, 10.0.0.2]");
    assert_eq!(told(json!({"ip4": {"ip": "10.0.0.4/24"}})), "[10.0.0.4]");
    assert_eq!(told(json!({"ips": [7, {"address": "x"}]})), "[]");
}

#[test]
fn each_plugin_is_told_only_what_it_declares_and_the_pod_asks_for() {
    let port = setpoint_runtime::HostPort {
        protocol: setpoint_runtime::Protocol::Udp,
        host_address: None,
        host_port: 90,
        container_port: 80,
    };
    let told = |with_ports, rate: &str| {
        let annotations = [("kubernetes.io/egress-bandwidth".into(), rate.into())].into();
        let spec = SandboxSpec { host_ports: vec![port.clone()], annotations, ..SandboxSpec::default() };
        let declared = [json!(7), json!({"portMappings": true, "bandwidth": false}), json!({"bandwidth": true})];
        let mut plugins = declared.map(|declared| Map::from_iter([("capabilities".into(), declared)]));
        capabilities::fill(&mut plugins, &spec, with_ports).map_err(|error| error.to_string())?;
        Ok::<_, String>(json!(plugins.map(|mut plugin| plugin.remove("runtimeConfig"))))
    };
    let ports = json!({"portMappings": [{"hostPort": 90, "containerPort": 80, "protocol": "udp", "hostIP": ""}]});
    let rate = json!({"bandwidth": {"egressRate": 2_000_000, "egressBurst": u32::MAX}});
    assert_eq!(told(true, "2M"), Ok(json!([null, ports, rate])));
    assert_eq!(told(false, "2M"), Ok(json!([null, null, rate])));
    for bad in ["fast", "-1M", "10", "9E"] {
        assert_eq!(told(true, bad), Err("kubernetes.io/egress-bandwidth must be a quantity from 1k to 1P".into()));
    }
}
