use serde_json::json;
use setpoint_api::json::to_value;

use super::super::fixtures::{apply, as_is, deleted, lines, listening, node, pod, service, unready};
use super::*;
use crate::fixtures::{at, object};

/// Only the node `a` exists.
fn decision(service: &Service, pods: &[Arc<Pod>], held: &[Arc<EndpointSlice>]) -> Decision {
    let cluster = Cluster { node: &|name| (name == "a").then(|| Arc::new(node("east", 1))), zones: &Zones::default };
    decide(service, pods, held, &cluster, 100)
}

/// Takes a turn, and checks that the next has nothing to write.
fn settle(service: &Service, pods: &[Arc<Pod>], held: &mut Vec<Arc<EndpointSlice>>) -> String {
    let writes = apply(&decision(service, pods, held), held);
    assert_eq!(decision(service, pods, held).summary(), [""; 0]);
    writes
}

#[test]
fn a_slice_says_all_that_proxies_and_dns_read() {
    let port = json!({"name": "web", "protocol": "TCP", "appProtocol": "h2", "targetPort": "http"});
    let mut service = service(json!({"clusterIP": "None", "ports": [port], "trafficDistribution": "PreferSameNode"}));
    service.metadata.labels = object(json!({"tier": "front", "kubernetes.io/service-name": "other"}));
    let named = pod(1, |pod| {
        (pod.spec.hostname, pod.spec.subdomain) = ("first".into(), "web".into());
        let ports = json!([{"name": "http", "containerPort": 81, "protocol": "TCP"}]);
        pod.spec.init_containers = vec![object(json!({"restartPolicy": "Always", "ports": ports}))];
    });
    let mut held = Vec::new();
    assert_eq!(settle(&service, &[named], &mut held), "c");
    let slice = to_value(&*held[0]);
    let labels = json!({
        "tier": "front",
        "kubernetes.io/service-name": "web",
        "endpointslice.kubernetes.io/managed-by": "endpointslice-controller.k8s.io",
        "service.kubernetes.io/headless": "",
    });
    assert_eq!(slice["metadata"]["labels"], labels);
    assert_eq!(slice["metadata"]["annotations"], json!({TRIGGER_TIME: at(-1).to_string()}));
    assert_eq!(held[0].metadata.controller().unwrap().uid, "web");
    assert_eq!(slice["ports"], json!([{"name": "web", "protocol": "TCP", "appProtocol": "h2", "port": 81}]));
    let endpoint = json!({
        "addresses": ["10.0.0.1"],
        "conditions": {"ready": true, "serving": true, "terminating": false},
        "hostname": "first",
        "nodeName": "a",
        "zone": "east",
        "hints": {"forZones": [{"name": "east"}], "forNodes": [{"name": "a"}]},
        "targetRef": {"kind": "Pod", "namespace": "shop", "name": "p1", "uid": "p1"},
    });
    assert_eq!(slice["endpoints"], json!([endpoint]));
}

#[test]
fn conditions_tell_a_terminating_pod_from_one_that_is_not_serving() {
    let pods = [pod(1, unready), pod(2, deleted)];
    for publishes in [false, true] {
        let mut held = Vec::new();
        settle(&service(json!({"publishNotReadyAddresses": publishes})), &pods, &mut held);
        let conditions = Vec::from_iter(endpoints_of(&held[0]).iter().map(|it| to_value(&it.conditions)));
        assert_eq!(conditions, [false, true].map(|it| json!({"ready": publishes, "serving": it, "terminating": it})));
    }
}

#[test]
fn slices_follow_the_families_and_ports_and_an_empty_family_has_a_placeholder() {
    let by_name = json!([{"protocol": "TCP", "targetPort": "http"}]);
    let dual = pod(1, |pod| pod.status.pod_ips.push(object(json!({"ip": "FD00::1"}))));
    let both = json!({"ipFamilies": ["IPv4", "IPv6"]});
    let mut held = Vec::new();
    for (spec, pods, writes, expected) in [
        (json!({}), vec![], "c", vec!["IPv4 []"]),
        (json!({}), vec![pod(1, as_is)], "u", vec!["IPv4 [8080] 10.0.0.1"]),
        (both.clone(), vec![pod(1, as_is)], "c", vec!["IPv4 [8080] 10.0.0.1", "IPv6 []"]),
        (both, vec![dual], "u", vec!["IPv4 [8080] 10.0.0.1", "IPv6 [8080] fd00::1"]),
        (
            json!({"ports": by_name}),
            vec![pod(1, listening(81)), pod(2, listening(82))],
            "ucd",
            vec!["IPv4 [81] 10.0.0.1", "IPv4 [82] 10.0.0.2"],
        ),
        (json!({}), vec![], "ud", vec!["IPv4 []"]),
    ] {
        assert_eq!(settle(&service(spec), &pods, &mut held), writes, "{expected:?}");
        assert_eq!(lines(&held), expected);
    }
}

#[test]
fn a_pod_on_a_missing_node_is_left_out_with_a_warning_unless_all_are_published() {
    let pods = [pod(1, as_is), pod(2, |pod| pod.spec.node_name = "gone".into())];
    for (publishes, expected, notes) in [(false, "IPv4 [8080] 10.0.0.1", 1), (true, "IPv4 [8080] 10.0.0.1 10.0.0.2", 0)]
    {
        let (decision, mut held) =
            (decision(&service(json!({"publishNotReadyAddresses": publishes})), &pods, &[]), vec![]);
        apply(&decision, &mut held);
        assert_eq!(lines(&held), [expected]);
        assert_eq!(decision.notes().iter().filter(|note| note.message.contains("\"gone\"")).count(), notes);
    }
}

#[test]
fn one_pods_change_among_thousands_writes_one_slice() {
    let (service, mut pods, mut held) =
        (service(json!({})), Vec::from_iter((0..3000).map(|it| pod(it, as_is))), vec![]);
    assert_eq!(settle(&service, &pods, &mut held), "c".repeat(30));
    pods[1234] = pod(1234, unready);
    assert_eq!(settle(&service, &pods, &mut held), "u");
    assert_eq!(held[12].metadata.annotations[TRIGGER_TIME], at(1234).to_string());
    pods[17] = pod(5000, as_is);
    assert_eq!(settle(&service, &pods, &mut held), "u");
}
