//! Decisions, with no files.

use std::path::Path;

use serde_json::{Value, json};
use setpoint_api::Time;
use setpoint_api::core::v1::{Node, Pod, VolumeSource};

use super::object;
use crate::agent::volumes::content::{Material, Projection};
use crate::agent::volumes::plan::{self, Plan};
use crate::agent::volumes::token::{Tokens, Wanted};
use crate::agent::volumes::{Downward, Found, Ownership, claim};

fn pod() -> Pod {
    let resources = json!({"requests": {"cpu": "250m"}, "limits": {"memory": "1025Ki"}});
    object(json!({
        "metadata": {"name": "web", "labels": {"b": "2", "a": "1"}, "annotations": {"note": "\"é\"\n\t\\\u{1}\u{a0}"}},
        "spec": {"containers": [{"name": "main", "resources": resources}]},
    }))
}

fn node() -> Node {
    object(json!({"metadata": {"labels": {"zone": "a"}}, "status": {"allocatable": {"cpu": "1500m", "memory": "1Gi"}}}))
}

/// A line for each file, or the error.
fn files(source: Value, ownership: Ownership) -> Result<Vec<String>, String> {
    let (pod, node, mut tokens) = (pod(), node(), Tokens::default());
    tokens.keep(Wanted::by(&Default::default()), object(json!({"status": {"token": "jwt"}})), Time::default());
    let big = "x".repeat(1 << 20);
    let material = Material {
        config_maps: &Found::of(json!({
            "map": {"data": {"text": "green"}, "binaryData": {"blob": "AQI="}}, "big": {"data": {"key": big}}, "absent": null,
        })),
        secrets: &Found::of(json!({"login": {"data": {"text": "c2VzYW1l"}}})),
        tokens: &tokens,
        downward: Downward { pod: &pod, node: Some(&node), host_addresses: &[], pod_addresses: &[] },
        ownership,
    };
    let files = Projection::of(&object(source)).unwrap().files(&material).map_err(|error| error.to_string())?;
    Ok(files
        .iter()
        .map(|(path, it)| format!("{} {:o} {}", path.display(), it.mode, String::from_utf8_lossy(&it.content)))
        .collect())
}

#[test]
fn keys_become_files() {
    let items = json!([{"key": "text", "path": "./deep//name", "mode": 0o755}, {"key": "other", "path": "other"}]);
    let both = json!([{"configMap": {"name": "map"}}, {"secret": {"name": "login"}}, {}]);
    for (source, expected) in [
        (json!({"configMap": {"name": "map"}}), &["blob 644 \u{1}\u{2}", "text 644 green"][..]),
        (json!({"configMap": {"name": "map", "items": items, "optional": true}}), &["deep/name 755 green"]),
        (json!({"configMap": {"name": "absent", "optional": true}}), &[]),
        (json!({"secret": {"secretName": "login", "defaultMode": 0o400}}), &["text 400 sesame"]),
        (json!({"projected": {"sources": both}}), &["blob 644 \u{1}\u{2}", "text 644 sesame"]),
    ] {
        assert_eq!(files(source.clone(), Ownership::default()).unwrap(), expected, "{source}");
    }
}

#[test]
fn what_cannot_be_written_is_named() {
    let at = |paths: &[&str]| {
        let items = Vec::from_iter(paths.iter().map(|path| json!({"key": "text", "path": path})));
        json!({"configMap": {"name": "map", "items": items}})
    };
    let repeated = Vec::from_iter((0..65).map(|number| json!({"key": "key", "path": number.to_string()})));
    for (source, expected) in [
        (json!({"configMap": {"name": "absent"}}), "configmap \"absent\" not found"),
        (json!({"configMap": {"name": "unknown", "optional": true}}), "has not sent configmap \"unknown\""),
        (json!({"secret": {"secretName": "login", "items": [{"key": "pin", "path": "pin"}]}}), "no key \"pin\""),
        (json!({"projected": {"sources": [{"podCertificate": {}}]}}), "podCertificate"),
        (json!({"configMap": {"name": "big", "items": repeated}}), "more than 64 MiB"),
        (at(&["a", "a/b/c"]), "both a file and a folder"),
        (at(&["../up"]), "not a path inside"),
        (at(&["./..data"]), "not a path inside"),
        (at(&["/etc/passwd"]), "not a path inside"),
        (at(&["."]), "not a path inside"),
    ] {
        let error = files(source, Ownership::default()).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_token_is_kept_from_others_where_its_reader_is_known() {
    let source = json!({"projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]}});
    for (user, group, expected) in [(None, None, "644"), (Some(5), None, "600"), (None, Some(6), "640")] {
        let ownership = Ownership { user, group, trusts_top: false };
        assert_eq!(files(source.clone(), ownership).unwrap(), [format!("token {expected} jwt")]);
    }
    let user = |second: Value| {
        let containers = json!([{}, {"securityContext": second}]);
        Ownership::of(&object(json!({"spec": {"securityContext": {"runAsUser": 5}, "containers": containers}}))).user
    };
    assert_eq!([user(json!({})), user(json!({"runAsUser": 6}))], [Some(5), None]);
}

#[test]
fn a_pod_learns_about_itself() {
    let field = |path: &str| json!({"fieldRef": {"fieldPath": path}});
    let amount = |name: &str, divisor: &str| json!({"resourceFieldRef": {"containerName": "main", "resource": name, "divisor": divisor}});
    for (mut item, expected) in [
        (field("metadata.labels"), "a=\"1\"\nb=\"2\""),
        (field("metadata.labels['b']"), "2"),
        (field("metadata.labels['c']"), ""),
        (field("metadata.annotations"), r#"note="\"é\"\n\t\\\x01\u00a0""#),
        (amount("requests.cpu", "0"), "1"),
        (amount("requests.cpu", "1m"), "250"),
        (amount("requests.memory", "1"), "0"),
        (amount("limits.memory", "1Mi"), "2"),
        (amount("limits.cpu", "1m"), "1500"),
    ] {
        item["path"] = "f".into();
        assert_eq!(
            files(json!({"downwardAPI": {"items": [item]}}), Ownership::default()).unwrap(),
            [format!("f 644 {expected}")]
        );
    }
}

#[test]
fn a_volume_in_memory_has_the_lowest_limit_that_applies() {
    let size = |source: Value, pod: &Pod| match Plan::empty_dir(&object(source), pod, Some(&node())) {
        Ok(Plan::Memory { bytes }) => Ok(bytes),
        other => Err(other.err().map(|error| error.to_string())),
    };
    let unlimited = object(json!({"spec": {"containers": [{}]}}));
    assert_eq!(size(json!({"medium": "Memory", "sizeLimit": "1Mi"}), &pod()), Ok(Some(1 << 20)));
    assert_eq!(size(json!({"medium": "Memory", "sizeLimit": "2Mi"}), &pod()), Ok(Some(1025 << 10)));
    assert_eq!(size(json!({"medium": "Memory", "sizeLimit": "0"}), &unlimited), Ok(Some(1 << 30)));
    assert!(size(json!({"medium": "HugePages"}), &pod()).unwrap_err().unwrap().contains("HugePages"));
}

#[test]
fn a_volume_that_no_container_mounts_is_left_out() {
    let mounting = |name: &str| json!([{"volumeMounts": [{"name": name}]}]);
    let volumes = ["a", "b", "c", "d"].map(|name| json!({"name": name}));
    let spec = json!({"volumes": volumes, "containers": mounting("a"), "initContainers": mounting("b"), "ephemeralContainers": mounting("d")});
    let pod = object(json!({"spec": spec}));
    assert_eq!(Vec::from_iter(plan::in_use(&pod).iter().map(|volume| &volume.name)), ["a", "b", "d"]);
}

#[test]
fn storage_that_this_node_cannot_serve_is_named() {
    let inline: VolumeSource = object(json!({"nfs": {"server": "files", "path": "/"}}));
    assert_eq!(claim::unsupported(&inline).to_string(), "the volume type nfs is not supported by this node");
    let elsewhere = json!([{"matchExpressions": [{"key": "zone", "operator": "In", "values": ["b"]}]}]);
    let claim = object(json!({"metadata": {"namespace": "shop", "name": "data", "uid": "1"}}));
    for (mut spec, uid, expected) in [
        (json!({"csi": {"driver": "disks.example"}}), "1", "csi (driver \"disks.example\")"),
        (json!({"local": {"path": "/a"}, "volumeMode": "Block"}), "1", "Block"),
        (json!({"local": {"path": "/a/../b"}}), "1", "\"..\""),
        (json!({"local": {"path": "/a"}}), "2", "another claim"),
        (
            json!({"local": {"path": "/a"}, "nodeAffinity": {"required": {"nodeSelectorTerms": elsewhere}}}),
            "1",
            "nodeAffinity",
        ),
    ] {
        spec["claimRef"] = json!({"namespace": "shop", "name": "data", "uid": uid});
        let error = claim::resolve(&claim, &object(json!({"spec": spec})), &node(), Path::new("/volumes")).unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
}
