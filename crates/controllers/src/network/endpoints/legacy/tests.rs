use serde_json::json;

use super::super::fixtures::{as_is, deleted, listening, pod, service, unready};
use super::*;
use crate::fixtures::{at, object};

fn written(service: &Service, pods: &[Arc<Pod>], held: Option<&Endpoints>) -> Option<Endpoints> {
    decide(service, pods, held).writes().next().map(|write| write.object::<Endpoints>().unwrap().clone())
}

/// A line for each subset: its ports, and its pods, with `!` for one that is not ready.
fn lines(endpoints: &Endpoints) -> Vec<String> {
    let line = |subset: &EndpointSubset| {
        let pods =
            listed(std::slice::from_ref(subset)).map(|(uid, ready)| format!(" {}{uid}", if ready { "" } else { "!" }));
        format!("{:?}{}", Vec::from_iter(subset.ports.iter().map(|port| port.port)), String::from_iter(pods))
    };
    endpoints.subsets.iter().map(line).collect()
}

#[test]
fn pods_are_listed_by_their_ports_and_readiness() {
    let pods = [
        pod(1, listening(81)),
        pod(2, listening(82)),
        pod(3, unready),
        pod(4, deleted),
        pod(5, |pod| pod.status.phase = "Succeeded".into()),
        pod(6, |pod| pod.status.pod_ips[0].ip = "fd00::6".into()),
        pod(7, |pod| pod.status.pod_ips.clear()),
    ];
    let port = |name: &str, target: serde_json::Value| json!({"name": name, "protocol": "TCP", "targetPort": target});
    let mixed = [port("a", 1.into()), port("b", 2.into()), port("c", "http".into())];
    for (spec, expected) in [
        (json!({}), vec!["[8080] p1 p2 !p3"]),
        (json!({"publishNotReadyAddresses": true}), vec!["[8080] p1 p2 p3 p4"]),
        (json!({"ports": mixed}), vec!["[1, 2] p1 p2 !p3", "[81] p1", "[82] p2"]),
        (json!({"ports": [{"protocol": "UDP", "targetPort": "http"}]}), vec![]),
        (json!({"ports": [], "clusterIP": "None"}), vec!["[] p1 p2 !p3"]),
        (json!({"ipFamilies": ["IPv6", "IPv4"]}), vec!["[8080] p6"]),
    ] {
        let service = service(spec.clone());
        let made = written(&service, &pods, None).unwrap();
        assert_eq!(lines(&made), expected, "{spec}");
        assert_eq!(written(&service, &pods, Some(&made)), None, "{spec}");
    }
}

#[test]
fn another_order_is_no_reason_to_write_and_an_edit_is() {
    let (service, pods) = (service(json!({})), [pod(1, as_is), pod(2, as_is)]);
    let mut held = written(&service, &pods, None).unwrap();
    held.subsets[0].addresses.reverse();
    held.metadata.annotations.insert("theirs".into(), "stays".into());
    assert_eq!(written(&service, &pods, Some(&held)), None);
    held.metadata.labels.insert("stray".into(), String::new());
    let mended = written(&service, &pods, Some(&held)).unwrap().metadata;
    assert_eq!(json!(mended.labels), json!({MANAGED_BY: CONTROLLER}));
    assert_eq!(json!(mended.annotations), json!({"theirs": "stays"}));
}

#[test]
fn the_trigger_time_is_that_of_the_oldest_change_reported() {
    let service = service(json!({}));
    let held = written(&service, &[pod(1, as_is), pod(2, as_is)], None).unwrap();
    assert_eq!(held.metadata.annotations[TRIGGER_TIME], at(-1).to_string());
    for (pods, expected) in [
        (vec![pod(1, as_is), pod(2, unready), pod(3, as_is)], Some(2)),
        (vec![pod(1, as_is), pod(2, as_is), pod(3, as_is)], Some(3)),
        (vec![pod(1, as_is)], None),
    ] {
        let mut annotations = written(&service, &pods, Some(&held)).unwrap().metadata.annotations;
        assert_eq!(annotations.remove(TRIGGER_TIME), expected.map(|second| at(second).to_string()));
    }
}

#[test]
fn over_capacity_ready_pods_stay_first_and_each_subset_keeps_its_share() {
    let service = service(json!({"ports": [{"protocol": "TCP", "targetPort": "http"}]}));
    for ((on_81, on_82, not_ready), expected, is_cut) in [
        ((600, 300, 100), [(600, 100), (300, 0)], false),
        ((600, 300, 500), [(600, 100), (300, 0)], true),
        ((1500, 500, 7), [(750, 0), (250, 0)], true),
        ((3000, 1, 0), [(999, 0), (1, 0)], true),
    ] {
        let make = |number: u16| {
            pod(number, |pod| {
                listening(if (on_81..on_81 + on_82).contains(&number) { 82 } else { 81 })(pod);
                if number >= on_81 + on_82 {
                    unready(pod);
                }
            })
        };
        let mut pods = Vec::from_iter((0..on_81 + on_82 + not_ready).map(make));
        let made = written(&service, &pods, None).unwrap();
        let counts = made.subsets.iter().map(|subset| (subset.addresses.len(), subset.not_ready_addresses.len()));
        assert_eq!(Vec::from_iter(counts), expected);
        assert_eq!(made.metadata.annotations.contains_key(OVER_CAPACITY), is_cut);
        pods.push(make(9999));
        assert_eq!(written(&service, &pods, Some(&made)).is_none(), is_cut, "one more pod");
    }
}

#[test]
fn endpoints_without_a_service_go_if_they_are_the_controllers_or_have_lost_it() {
    let ours = json!({MANAGED_BY: CONTROLLER});
    for (metadata, lost_its_service, goes) in [
        (json!({"labels": ours}), false, true),
        (json!({}), false, false),
        (json!({}), true, true),
        (json!({"labels": ours, "annotations": {LEADER: "{}"}}), false, false),
        (json!({"namespace": "default", "name": "kubernetes"}), true, false),
    ] {
        let decision = clear_away(&object(json!({"metadata": metadata})), lost_its_service);
        assert_eq!(decision.writes().count(), usize::from(goes), "{metadata}");
    }
}

#[test]
fn only_some_services_select_and_none_is_made_for_one_that_is_going() {
    assert!(members::selector(&service(json!({}))).is_some());
    for spec in [json!({"selector": {}}), json!({"type": "ExternalName"})] {
        assert!(members::selector(&service(spec)).is_none());
    }
    let mut going = service(json!({}));
    going.metadata.deletion_timestamp = Some(at(0));
    assert_eq!(written(&going, &[], None), None);
}
