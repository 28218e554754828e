use serde_json::{Value, json};
use setpoint_api::core::v1::{ConfigMap, PersistentVolumeClaim, Pod, Service};
use setpoint_api::json::from_value;
use setpoint_api::resource::v1::ResourceClaim;
use setpoint_api::{Kind, Time};

use super::*;

fn at(seconds: i64) -> Time {
    Time::from_unix(1_900_000_000 + seconds).unwrap()
}

fn footprint<K: Kind>(object: &Value) -> Footprint {
    Footprint::of(Counted::of::<K>(), &from_value::<K>(object.clone()).unwrap(), at(0))
}

/// `expected` is written as `name=amount name=amount`.
fn assert_uses<K: Kind>(object: Value, expected: &str) {
    let footprint = footprint::<K>(&object);
    for (name, amount) in expected.split(' ').map(|pair| pair.split_once('=').unwrap()) {
        assert_eq!(footprint.amount(name).to_string(), amount, "{name} of {object}");
    }
    // Else admission would charge what the controller never recounts.
    for name in footprint.amounts.keys() {
        assert_eq!(Counted::by(name), Some(Counted::of::<K>()), "{name}");
    }
}

fn asking(cpu: &str) -> Value {
    json!({"name": "main", "resources": {"requests": {"cpu": cpu}}})
}

#[test]
fn a_name_leads_to_one_resource_or_to_none() {
    for (name, expected) in [
        ("count/widgets.shop.example.com", Some(("shop.example.com", "widgets"))),
        ("count/events.events.k8s.io", None),
        ("requests.storageclass.storage.k8s.io/requests.storage", Some(("", "persistentvolumeclaims"))),
        ("count/events", None),
        ("limits.example.com/gpu", None),
        ("example.com/gpu", None),
        ("requests.kubernetes.io/other", None),
    ] {
        assert_eq!(Counted::by(name).map(|it| (it.group, it.plural)), expected, "{name}");
    }
    assert_uses::<ConfigMap>(json!({}), "configmaps=1 count/configmaps=1");
}

#[test]
fn a_pod_uses_the_most_that_it_takes_at_one_time() {
    let (one, sidecar) = ([asking("1")], json!({"restartPolicy": "Always", "resources": {"requests": {"cpu": "2"}}}));
    let amounts = json!({"memory": "1Gi", "ephemeral-storage": "2G", "hugepages-2Mi": "4Mi", "example.com/gpu": "2"});
    let all = [json!({"resources": {"requests": amounts, "limits": amounts}})];
    for (spec, expected) in [
        (json!({"containers": [asking("1"), asking("250m")]}), "pods=1 count/pods=1 cpu=1250m requests.cpu=1250m"),
        (json!({"containers": one, "initContainers": [asking("2"), asking("3")]}), "cpu=3"),
        (json!({"containers": one, "initContainers": [sidecar]}), "cpu=3"),
        (json!({"containers": one, "initContainers": [sidecar, asking("4")]}), "cpu=6"),
        (json!({"containers": one, "initContainers": [asking("4"), sidecar]}), "cpu=4"),
        (json!({"containers": one, "resources": {"requests": {"cpu": "5"}}}), "cpu=5"),
        (json!({"containers": one, "resources": {"limits": {"memory": "1Gi"}}}), "cpu=1 limits.memory=1Gi"),
        (json!({"containers": one, "overhead": {"cpu": "100m"}}), "cpu=1100m limits.cpu=0"),
        (json!({"containers": all, "overhead": {"memory": "1Gi"}}), "memory=2Gi limits.memory=2Gi"),
        (json!({"containers": all}), "ephemeral-storage=2G limits.ephemeral-storage=2G requests.example.com/gpu=2"),
        (json!({"containers": all}), "hugepages-2Mi=4Mi requests.hugepages-2Mi=4Mi"),
    ] {
        assert_uses::<Pod>(json!({"spec": spec}), expected);
    }
}

#[test]
fn a_resized_container_holds_what_it_has_and_what_it_may_get() {
    for (wanted, allocated, reason, expected) in [
        ("1", "1", "", "cpu=2"),
        ("1", "3", "", "cpu=3"),
        ("9", "2", "Deferred", "cpu=9"),
        ("9", "2", "Infeasible", "cpu=2"),
    ] {
        let mut container = asking("2");
        container["allocatedResources"] = json!({"cpu": allocated});
        let conditions = [json!({"type": "PodResizePending", "reason": reason})];
        let status = json!({"containerStatuses": [container], "conditions": conditions});
        assert_uses::<Pod>(json!({"spec": {"containers": [asking(wanted)]}, "status": status}), expected);
    }
}

#[test]
fn a_pod_that_is_over_only_counts_as_an_object() {
    let deleted = |ago: i64| json!({"deletionTimestamp": at(-ago).to_string(), "deletionGracePeriodSeconds": 30});
    for (metadata, phase, expected) in [
        (json!({}), "Failed", "count/pods=1 pods=0 cpu=0"),
        (deleted(30), "Running", "count/pods=1 pods=1 cpu=1"),
        (deleted(31), "Running", "count/pods=1 pods=0 cpu=0"),
    ] {
        let pod = json!({"metadata": metadata, "spec": {"containers": [asking("1")]}, "status": {"phase": phase}});
        assert_uses::<Pod>(pod, expected);
    }
}

#[test]
fn containers_must_state_processor_and_memory_unless_their_pod_does() {
    let mut pod: Pod =
        from_value(json!({"spec": {"containers": [asking("1")], "initContainers": [{"name": "init"}]}})).unwrap();
    let missing = unspecified(&pod);
    assert_eq!(missing["requests.cpu"], ["init"]);
    assert_eq!(missing["limits.memory"], ["main", "init"]);
    pod.spec.resources = from_value(json!({"limits": {"cpu": "1"}})).unwrap();
    assert_eq!(unspecified(&pod), Map::new());
}

#[test]
fn a_service_uses_the_node_ports_that_it_gets() {
    for (type_, allocates, expected) in [
        ("ClusterIP", None, "services=1 count/services=1 services.nodeports=0"),
        ("NodePort", None, "services.nodeports=2 services.loadbalancers=0"),
        ("LoadBalancer", Some(true), "services.nodeports=2 services.loadbalancers=1"),
        ("LoadBalancer", Some(false), "services.nodeports=1 services.loadbalancers=1"),
    ] {
        let spec = json!({"type": type_, "allocateLoadBalancerNodePorts": allocates, "ports": [{"nodePort": 1}, {}]});
        assert_uses::<Service>(json!({"spec": spec}), expected);
    }
}

#[test]
fn a_volume_claim_uses_whole_bytes_of_its_class() {
    let spec = |size| json!({"storageClassName": "fast", "resources": {"requests": {"storage": size}}});
    let annotated = json!({"annotations": {"volume.beta.kubernetes.io/storage-class": "old"}});
    for (claim, expected) in [
        (
            json!({"spec": spec("1Gi")}),
            "persistentvolumeclaims=1 fast.storageclass.storage.k8s.io/requests.storage=1Gi",
        ),
        (json!({"spec": spec("1500m")}), "requests.storage=2"),
        (json!({"spec": spec("1Gi"), "status": {"allocatedResources": {"storage": "3Gi"}}}), "requests.storage=3Gi"),
        (json!({"spec": spec("1"), "metadata": annotated}), "old.storageclass.storage.k8s.io/persistentvolumeclaims=1"),
    ] {
        assert_uses::<PersistentVolumeClaim>(claim, expected);
    }
}

#[test]
fn a_device_claim_uses_its_worst_case() {
    let of = |class, count| json!({"deviceClassName": class, "allocationMode": "ExactCount", "count": count});
    let all = json!({"deviceClassName": "net", "allocationMode": "All"});
    let requests = json!([{"exactly": of("gpu", 2)}, {"firstAvailable": [of("gpu", 3), of("gpu", 1), all]}]);
    let expected = "gpu.deviceclass.resource.k8s.io/devices=5 net.deviceclass.resource.k8s.io/devices=32";
    assert_uses::<ResourceClaim>(json!({"spec": {"devices": {"requests": requests}}}), expected);
}

#[test]
fn an_object_is_under_a_quota_if_it_is_in_all_its_scopes() {
    let terms = json!({"requiredDuringSchedulingIgnoredDuringExecution": [{"namespaceSelector": {}}]});
    let spec = json!({"activeDeadlineSeconds": 5, "priorityClassName": "a", "affinity": {"podAntiAffinity": terms}});
    let moving =
        json!({"spec": {"volumeAttributesClassName": "a"}, "status": {"currentVolumeAttributesClassName": "b"}});
    let objects = [
        ("plain", footprint::<Pod>(&json!({"status": {"qosClass": "BestEffort"}}))),
        ("fancy", footprint::<Pod>(&json!({"spec": spec}))),
        ("classless", footprint::<PersistentVolumeClaim>(&json!({}))),
        ("moving", footprint::<PersistentVolumeClaim>(&moving)),
        ("map", footprint::<ConfigMap>(&json!({}))),
    ];
    let selecting = |scope, operator| {
        let expression = json!({"scopeName": scope, "operator": operator, "values": ["a"]});
        json!({"scopeSelector": {"matchExpressions": [expression]}})
    };
    for (quota, expected) in [
        (json!({}), "plain fancy classless moving map"),
        (json!({"scopes": ["BestEffort", "NotTerminating"]}), "plain"),
        (json!({"scopes": ["NotBestEffort", "Terminating", "CrossNamespacePodAffinity", "PriorityClass"]}), "fancy"),
        (json!({"scopes": ["BestEffort", "Terminating"]}), ""),
        (selecting("PriorityClass", "In"), "fancy"),
        (selecting("PriorityClass", "NotIn"), "plain"),
        (selecting("PriorityClass", "DoesNotExist"), "plain"),
        (selecting("VolumeAttributesClass", "In"), "moving"),
        (selecting("VolumeAttributesClass", "NotIn"), "classless moving"),
    ] {
        let spec = from_value(quota.clone()).unwrap();
        let under = objects.iter().filter(|(_, footprint)| footprint.is_under(&spec)).map(|(name, _)| *name);
        assert_eq!(Vec::from_iter(under).join(" "), expected, "{quota}");
    }
}
