use serde_json::{Value, json};

use crate::harness::*;
use crate::remote::Remote;

const ROOT: &str = "/apis/metrics.k8s.io/v1beta1";
const PODS: &str = "/api/v1/namespaces/default/pods";
const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

fn usage(nano_cores: u64) -> Value {
    let cpu = json!({"time": "2030-01-01T00:00:00Z", "usageNanoCores": nano_cores});
    json!({"name": "main", "cpu": cpu, "memory": {"workingSetBytes": 2048}})
}

/// A node's port, which tells of every pod in the cluster, wherever that runs.
async fn agent(api: &Api) -> Remote {
    let api = api.clone();
    Remote::start(move |_| {
        let api = api.clone();
        async move {
            let pods = api.get(PODS).await;
            let entry =
                |pod: &Value| json!({"podRef": {"uid": pod["metadata"]["uid"]}, "containers": [usage(5_000_000)]});
            let pods = Vec::from_iter(pods["items"].as_array().unwrap().iter().map(entry));
            crate::remote::answer(200, json!({"node": usage(1_500_000_000), "pods": pods}))
        }
    })
    .await
}

async fn add_node(api: &Api, name: &str, labels: Value, port: u16) {
    let addresses = json!([{"type": "InternalIP", "address": "127.0.0.1"}]);
    let status = json!({"addresses": addresses, "daemonEndpoints": {"kubeletEndpoint": {"Port": port}}});
    api.create("/api/v1/nodes", json!({"metadata": {"name": name, "labels": labels}, "status": status})).await;
}

async fn add_real_node(api: &Api, port: u16) {
    add_node(api, "real", json!({}), port).await;
}

async fn add_pod(api: &Api, name: &str, node: &str, phase: &str) {
    let more = json!({"metadata": {"labels": {"app": name}}, "spec": {"nodeName": node}});
    let mut pod = api.create(PODS, with(pod(name), more)).await;
    pod["status"]["phase"] = phase.into();
    api.expect(200, &format!("PUT {PODS}/{name}/status"), pod).await;
}

#[tokio::test]
async fn the_group_is_served_only_while_a_real_node_exists() {
    let api = Api::start().await;
    let is_served = async || {
        let plain = api.send("GET /apis", NONE).await.text().contains("metrics.k8s.io");
        let aggregated = api.with("accept", AGGREGATED).send("GET /apis", NONE).await.text().contains("PodMetrics");
        let own = api.send(&format!("GET {ROOT}"), NONE).await.code == 200;
        [plain, aggregated, own, api.send(&format!("GET {ROOT}/pods"), NONE).await.code == 200]
    };
    add_node(&api, "other", json!({}), 0).await;
    assert_eq!(is_served().await, [false; 4]);
    add_real_node(&api, agent(&api).await.port).await;
    assert_eq!(is_served().await, [true; 4]);
    api.expect(200, "DELETE /api/v1/nodes/real", NONE).await;
    assert_eq!(is_served().await, [false; 4]);
}

#[tokio::test]
async fn running_pods_are_listed_as_their_own_node_tells_of_them() {
    let api = Api::start().await;
    let agent = agent(&api).await;
    add_real_node(&api, agent.port).await;
    add_node(&api, "simulated", json!({}), 0).await;
    for (name, node, phase) in
        [("a", "real", "Running"), ("b", "real", "Running"), ("c", "real", "Pending"), ("d", "simulated", "Running")]
    {
        add_pod(&api, name, node, phase).await;
    }
    for (path, expected) in [
        ("pods", &["a", "b"][..]),
        ("namespaces/default/pods?labelSelector=app=b", &["b"]),
        ("namespaces/default/pods?fieldSelector=metadata.name!=b", &["a"]),
        ("namespaces/kube-system/pods", &[]),
        ("nodes", &["real"]),
    ] {
        assert_eq!(names(&api.get(&format!("{ROOT}/{path}")).await), expected, "{path}");
    }
    let protobuf_first = api.with("accept", "application/vnd.kubernetes.protobuf,application/json");
    let pod = protobuf_first.get(&format!("{ROOT}/namespaces/default/pods/a")).await;
    assert_eq!((&pod["kind"], &pod["metadata"]["labels"]), (&json!("PodMetrics"), &json!({"app": "a"})));
    assert_eq!(pod["containers"], json!([{"name": "main", "usage": {"cpu": "5m", "memory": "2Ki"}}]));
    assert_eq!(api.get(&format!("{ROOT}/nodes/real")).await["usage"]["cpu"], "1500m");
    api.expect(404, &format!("GET {ROOT}/namespaces/default/pods/d"), NONE).await;
    assert_eq!(agent.calls()[0].path, "/stats/summary");
}

#[tokio::test]
async fn a_pod_that_has_just_started_is_not_hidden_by_an_earlier_answer() {
    let api = Api::start().await;
    let agent = agent(&api).await;
    add_real_node(&api, agent.port).await;
    api.get(&format!("{ROOT}/nodes/real")).await;
    add_pod(&api, "new", "real", "Running").await;
    assert_eq!(names(&api.get(&format!("{ROOT}/pods")).await), ["new"]);
}

#[tokio::test]
async fn a_node_that_talks_nonsense_is_left_out_with_a_warning() {
    let api = Api::start().await;
    let agent = Remote::answering(|_| json!({"node": 7})).await;
    add_real_node(&api, agent.port).await;
    add_node(&api, "simulated", json!({}), 0).await;
    assert!(names(&api.get(&format!("{ROOT}/nodes")).await).is_empty());
    for (path, code) in [("nodes", 200), ("nodes/real", 404)] {
        let reply = api.send(&format!("GET {ROOT}/{path}"), NONE).await;
        let warnings = Vec::from_iter(reply.headers.get_all("warning").iter().map(|text| text.to_str().unwrap()));
        assert_eq!((reply.code, warnings.len()), (code, 1));
        assert!(warnings[0].contains("the node real") && warnings[0].contains("cannot be read"), "{warnings:?}");
    }
}

#[tokio::test]
async fn requests_are_authorized_and_checked() {
    let api = Api::start().await;
    let agent = agent(&api).await;
    add_real_node(&api, agent.port).await;
    let reader =
        api.granting(json!([{"apiGroups": ["metrics.k8s.io"], "resources": ["pods"], "verbs": ["list"]}])).await;
    reader.expect(200, &format!("GET {ROOT}/pods"), NONE).await;
    reader.expect(403, &format!("GET {ROOT}/nodes"), NONE).await;
    for (code, method, path) in [
        (405, "GET", "pods?watch=1"),
        (405, "DELETE", "nodes/real"),
        (400, "GET", "pods?labelSelector=a%20b"),
        (400, "GET", "pods?fieldSelector=spec.nodeName=real"),
        (404, "GET", "nodes/real/status"),
    ] {
        assert_eq!(api.send(&format!("{method} {ROOT}/{path}"), NONE).await.code, code, "{method} {path}");
    }
}

#[tokio::test]
async fn an_add_on_takes_over() {
    let api = Api::start().await;
    let agent = agent(&api).await;
    add_real_node(&api, agent.port).await;
    let spec = json!({
        "group": "metrics.k8s.io", "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 100,
        "service": {"namespace": "kube-system", "name": "metrics-server"}, "insecureSkipTLSVerify": true,
    });
    let registration = with(named("v1beta1.metrics.k8s.io"), json!({"spec": spec}));
    api.create("/apis/apiregistration.k8s.io/v1/apiservices", registration).await;
    // Its Service does not exist.
    assert_eq!(api.send(&format!("GET {ROOT}/nodes"), NONE).await.code, 503);
}
