//! Services, pods and nodes for tests, and a stand-in for the server's slices.

use std::sync::Arc;

use serde_json::{Value, json};
use setpoint_api::core::v1::{Node, Pod, Service};
use setpoint_api::discovery::v1::EndpointSlice;
use setpoint_reconcile::{Decision, Verb};

use crate::fixtures::{at, object};

/// The Service `shop/web`, with these fields in its spec.
pub(super) fn service(fields: Value) -> Service {
    let port = json!({"port": 80, "protocol": "TCP", "targetPort": 8080});
    let mut spec =
        json!({"selector": {"app": "web"}, "clusterIP": "10.96.0.9", "ipFamilies": ["IPv4"], "ports": [port]});
    spec.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    let metadata = json!({"namespace": "shop", "name": "web", "uid": "web", "creationTimestamp": at(-1).to_string()});
    object(json!({"metadata": metadata, "spec": spec}))
}

/// A pod on the node `a` that has been ready since the second `number`, after `change`.
pub(super) fn pod(number: u16, change: impl FnOnce(&mut Pod)) -> Arc<Pod> {
    let (name, [high, low], time) = (format!("p{number}"), number.to_be_bytes(), at(number.into()).to_string());
    let mut pod: Pod = object(json!({
        "metadata": {"namespace": "shop", "name": name, "uid": name, "creationTimestamp": time},
        "spec": {"nodeName": "a"},
        "status": {
            "podIPs": [{"ip": format!("10.0.{high}.{low}")}],
            "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": time}],
        },
    }));
    change(&mut pod);
    Arc::new(pod)
}

pub(super) fn as_is(_: &mut Pod) {}

pub(super) fn unready(pod: &mut Pod) {
    pod.status.conditions[0].status = "False".into();
}

pub(super) fn deleted(pod: &mut Pod) {
    pod.metadata.deletion_timestamp = Some(at(0));
}

/// Gives it the port `http`.
pub(super) fn listening(port: i32) -> impl FnOnce(&mut Pod) {
    let container = json!({"ports": [{"name": "http", "containerPort": port, "protocol": "TCP"}]});
    move |pod| pod.spec.containers = Some(vec![object(container)])
}

pub(super) fn node(zone: &str, cpus: u32) -> Node {
    let status = json!({"allocatable": {"cpu": cpus.to_string()}, "conditions": [{"type": "Ready", "status": "True"}]});
    object(json!({"metadata": {"labels": {"topology.kubernetes.io/zone": zone}}, "status": status}))
}

/// Carries out `decision` on `held`, and returns a letter for each write: `c`, `u` or `d`.
pub(super) fn apply(decision: &Decision, held: &mut Vec<Arc<EndpointSlice>>) -> String {
    let letters = decision.writes().map(|write| {
        let position = held.iter().position(|slice| slice.metadata.name == write.key.name());
        let sent = write.object::<EndpointSlice>().cloned();
        match write.verb() {
            Verb::Create => {
                let is_free = |name: &String| held.iter().all(|slice| slice.metadata.name != *name);
                let mut made = sent.unwrap();
                made.metadata.name =
                    (0..).map(|it| format!("{}{it}", made.metadata.generate_name)).find(is_free).unwrap();
                held.push(Arc::new(made));
                'c'
            }
            Verb::Update => {
                assert_eq!(held[position.unwrap()].address_type, sent.as_ref().unwrap().address_type);
                held[position.unwrap()] = Arc::new(sent.unwrap());
                'u'
            }
            _ => {
                held.remove(position.unwrap());
                'd'
            }
        }
    });
    letters.collect()
}

/// A line for each slice, such as `IPv4 [80] 10.0.0.1 !10.0.0.2`, where `!` marks one that is not ready.
pub(super) fn lines(slices: &[Arc<EndpointSlice>]) -> Vec<String> {
    let line = |slice: &Arc<EndpointSlice>| {
        let ports = Vec::from_iter(slice.ports.iter().flatten().map(|port| port.port.unwrap()));
        let endpoints = slice.endpoints.iter().flatten().map(|it| {
            format!(
                " {}{}",
                if it.conditions.ready == Some(true) { "" } else { "!" },
                it.addresses.as_ref().unwrap()[0]
            )
        });
        format!("{} {ports:?}{}", slice.address_type, String::from_iter(endpoints))
    };
    slices.iter().map(line).collect()
}
