//! What a node may read and write.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rcgen::{CertificateParams, DnType, KeyPair};
use serde_json::{Value, json};
use setpoint_store::{Options, Store};

use crate::harness::*;

const NODES: &str = "/api/v1/nodes";
const CLAIMS: &str = "ns/default/persistentvolumeclaims";
const STORAGE: &str = "/apis/storage.k8s.io/v1";
const SLICES: &str = "/apis/resource.k8s.io/v1/resourceslices";

fn node(api: &Api, name: &str) -> Api {
    api.acting_as(&format!("system:node:{name}"), &["system:nodes"])
}

fn pod_on(node: &str, name: &str, volumes: &[Value]) -> Value {
    let named = volumes.iter().enumerate().map(|(at, it)| with(it.clone(), json!({"name": format!("v{at}")})));
    with(pod(name), json!({"spec": {"nodeName": node, "volumes": Vec::from_iter(named)}}))
}

fn secret(name: &str) -> Value {
    json!({"secret": {"secretName": name}})
}

fn labelled(label: &str) -> Value {
    json!({"metadata": {"labels": {label: "yes"}}})
}

async fn expect_all(api: &Api, cases: impl IntoIterator<Item = (u16, impl AsRef<str>, Value)>) {
    for (code, line, body) in cases {
        let reply = api.send(line.as_ref(), body.clone()).await;
        assert_eq!(reply.code, code, "{} {body}: {}", line.as_ref(), reply.text());
    }
}

/// None of these objects need exist, so 404 means that the read was allowed.
async fn expect_reads(api: &Api, cases: &[(u16, &str)]) {
    expect_all(api, cases.iter().map(|(code, path)| (*code, format!("GET {path}"), NONE))).await;
}

#[tokio::test]
async fn a_secret_is_readable_just_while_a_pod_on_the_node_uses_it() {
    // With no history, the index must be rebuilt instead of followed.
    for history_bytes in [1, 1 << 20] {
        let api = Api::on(Store::in_memory_with(Options { history_bytes }), config()).await;
        let (one, two, path) = (node(&api, "one"), node(&api, "two"), "GET ns/default/secrets/key");
        let codes = async || [one.send(path, NONE).await.code, two.send(path, NONE).await.code];
        api.create("po", pod_on("", "a", &[secret("key")])).await;
        assert_eq!(codes().await, [403, 403]);
        api.create("po/a/binding", with(named("a"), json!({"target": {"name": "one"}}))).await;
        assert_eq!(codes().await, [404, 403]);

        api.expect(200, "DELETE po/a?gracePeriodSeconds=0", NONE).await;
        api.create("po", pod_on("two", "a", &[])).await;
        assert_eq!(codes().await, [403, 403]);
        let debugger = json!({"name": "debug", "image": "sh", "envFrom": [{"secretRef": {"name": "key"}}]});
        api.expect(200, "MERGE po/a/ephemeralcontainers", json!({"spec": {"ephemeralContainers": [debugger]}})).await;
        assert_eq!(codes().await, [403, 404]);
    }
}

#[tokio::test]
async fn a_node_reads_one_object_at_a_time_and_lists_only_its_pods() {
    let api = Api::start().await;
    api.create("po", pod_on("one", "mine", &[secret("key")])).await;
    api.create("po", pod_on("two", "theirs", &[])).await;
    let cases = [
        (200, "ns/default/secrets?fieldSelector=metadata.name=key"),
        (403, "ns/default/secrets"),
        (403, "/api/v1/secrets?fieldSelector=metadata.name=key"),
        (403, "ns/kube-system/secrets/key"),
        (403, "ns/def/secrets/key"),
        (403, "cm/key"),
        (404, "cm/kube-root-ca.crt"),
        (200, "ns/default/serviceaccounts/default"),
        (200, "po/mine"),
        (403, "po/mine/log"),
        (403, "po/theirs"),
        (200, "/api/v1/pods?fieldSelector=spec.nodeName=one"),
        (403, "/api/v1/pods?fieldSelector=spec.nodeName!=one"),
        (403, "/api/v1/watch/namespaces/default/pods/theirs?fieldSelector=spec.nodeName=one"),
        (403, "/api/v1/pods?fieldSelector=&fieldSelector=spec.nodeName=one"),
        (404, "/api/v1/nodes/one"),
        (403, "/api/v1/nodes/two"),
        (403, NODES),
        (200, "/api/v1/services"),
        (403, "deploy"),
    ];
    expect_reads(&node(&api, "one"), &cases).await;
    api.acting_as("system:node:one", &[]).expect(403, "GET po/mine", NONE).await;
    node(&api, "").expect(403, "GET /api/v1/pods?fieldSelector=spec.nodeName=", NONE).await;
    let refusal = node(&api, "two").expect(403, "GET po/mine", NONE).await["message"].to_string();
    assert!(refusal.contains(": no relationship found between node 'two' and this object"), "{refusal}");
}

#[tokio::test]
async fn a_claim_leads_to_its_volume_and_to_the_secrets_for_mounting_it() {
    let api = Api::start().await;
    let (modes, size) = (["ReadWriteOnce"], json!({"storage": "1Gi"}));
    let in_system = |name| json!({"namespace": "kube-system", "name": name});
    let csi = json!({
        "driver": "a.example", "volumeHandle": "h",
        "nodeStageSecretRef": in_system("stage"), "controllerPublishSecretRef": in_system("attach"),
    });
    let claim = json!({"namespace": "default", "name": "data"});
    let spec = json!({"accessModes": modes, "capacity": size, "csi": csi, "claimRef": claim});
    api.create("/api/v1/persistentvolumes", with(named("disk"), json!({"spec": spec}))).await;
    let spec = json!({"accessModes": modes, "resources": {"requests": size}});
    api.create(CLAIMS, with(named("data"), json!({"spec": spec}))).await;
    let spec = json!({"attacher": "a.example", "nodeName": "one", "source": {"persistentVolumeName": "disk"}});
    let attachments = format!("{STORAGE}/volumeattachments");
    api.create(&attachments, with(named("disk"), json!({"spec": spec}))).await;
    api.create("po", pod_on("one", "a", &[json!({"persistentVolumeClaim": {"claimName": "data"}})])).await;

    let (one, stage) = (node(&api, "one"), "ns/kube-system/secrets/stage");
    for path in [&*format!("{CLAIMS}/data"), "/api/v1/persistentvolumes/disk", &format!("{attachments}/disk")] {
        one.get(path).await;
        expect_reads(&node(&api, "two"), &[(403, path), (403, stage)]).await;
    }
    expect_reads(&one, &[(404, stage), (403, "ns/kube-system/secrets/attach"), (403, "ns/default/secrets/stage")])
        .await;
    let status = format!("MERGE {CLAIMS}/data/status");
    let changes = [
        (200, json!({"status": {"capacity": {"storage": "2Gi"}}})),
        (403, json!({"status": {"phase": "Lost"}})),
        (403, labelled("a")),
    ];
    expect_all(&one, changes.map(|(code, patch)| (code, &status, patch))).await;

    api.expect(200, "MERGE /api/v1/persistentvolumes/disk", json!({"spec": {"claimRef": {"name": "other"}}})).await;
    expect_reads(&one, &[(403, stage), (403, "/api/v1/persistentvolumes/disk")]).await;
}

#[tokio::test]
async fn a_node_cannot_draw_pods_to_itself() {
    let (create, change) = ("POST /api/v1/nodes", "MERGE /api/v1/nodes/one");
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": "a", "uid": "b"});
    let cases = [
        (403, create, named("two")),
        (403, create, json!({"metadata": {"generateName": "one"}})),
        (403, create, with(named("one"), labelled("node-role.kubernetes.io/control-plane"))),
        (201, create, with(named("one"), json!({"spec": {"taints": [{"key": "a", "effect": "NoSchedule"}]}}))),
        (200, change, labelled("topology.kubernetes.io/zone")),
        (403, change, labelled("node-restriction.kubernetes.io/trusted")),
        (403, "MERGE /api/v1/nodes/one/status", labelled("node-restriction.kubernetes.io/trusted")),
        (403, change, json!({"spec": {"taints": null}})),
        (403, change, json!({"metadata": {"ownerReferences": [owner]}})),
        (403, "DELETE /api/v1/nodes/one", NONE),
    ];
    expect_all(&node(&Api::start().await, "one"), cases).await;
}

#[tokio::test]
async fn a_node_writes_only_to_its_own_pods() {
    let api = Api::start().await;
    api.create("po", pod_on("one", "mine", &[])).await;
    api.create("po", pod_on("two", "theirs", &[])).await;
    let running = json!({"status": {"phase": "Running"}});
    let claims = json!({"status": {"resourceClaimStatuses": [{"name": "a", "resourceClaimName": "b"}]}});
    let cases = [
        (403, "MERGE po/theirs/status", running.clone()),
        (403, "POST po/theirs/eviction", named("theirs")),
        (403, "DELETE po/theirs", NONE),
        (403, "MERGE po/mine", json!({})),
        (403, "MERGE po/mine/status", labelled("app")),
        (403, "MERGE po/mine/status", claims),
        (200, "MERGE po/mine/status", running),
        (201, "POST po/mine/eviction", named("mine")),
        (200, "DELETE po/mine?gracePeriodSeconds=0", NONE),
    ];
    expect_all(&node(&api, "one"), cases).await;
}

#[tokio::test]
async fn a_mirror_pod_belongs_to_its_node_and_uses_nothing() {
    let api = Api::start().await;
    let uid = api.create(NODES, named("one")).await["metadata"]["uid"].take();
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": "one", "uid": uid, "controller": true});
    let mirror = |node, volumes: &[Value], change| {
        let owners = [with(owner.clone(), change)];
        let metadata = json!({"annotations": {"kubernetes.io/config.mirror": "x"}, "ownerReferences": owners});
        with(pod_on(node, "a", volumes), json!({"metadata": metadata}))
    };
    let settings = [json!({"configMap": {"name": "settings"}})];
    let cases = [
        (403, pod_on("one", "a", &[])),
        (403, mirror("two", &[], json!({}))),
        (403, mirror("one", &[], json!({"uid": "other"}))),
        (403, mirror("one", &[], json!({"controller": false}))),
        (403, mirror("one", &[], json!({"blockOwnerDeletion": true}))),
        (403, mirror("one", &settings, json!({}))),
        (403, mirror("one", &[json!({"csi": {"driver": "a.example"}})], json!({}))),
        (201, mirror("one", &[json!({"hostPath": {"path": "/etc"}})], json!({}))),
    ];
    let one = node(&api, "one");
    expect_all(&one, cases.map(|(code, pod)| (code, "POST po", pod))).await;
    api.create("po", with(mirror("one", &settings, json!({})), named("b"))).await;
    expect_reads(&one, &[(200, "po/b"), (403, "cm/settings")]).await;
}

#[tokio::test]
async fn leases_drivers_and_devices_carry_the_nodes_own_name() {
    let api = Api::start().await;
    let leases = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
    let slice = |node| {
        let pool = json!({"name": "a", "resourceSliceCount": 1});
        with(named(node), json!({"spec": {"driver": "a.example", "nodeName": node, "pool": pool}}))
    };
    api.create(SLICES, slice("two")).await;
    let cases = [
        (201, format!("POST {leases}"), named("one")),
        (403, format!("POST {leases}"), named("two")),
        (403, format!("PUT {leases}/two"), named("two")),
        (403, "POST leases".into(), named("one")),
        (201, format!("POST {STORAGE}/csinodes"), named("one")),
        (403, format!("POST {STORAGE}/csinodes"), named("two")),
        (201, format!("POST {SLICES}"), slice("one")),
        (403, format!("POST {SLICES}"), slice("three")),
        (200, format!("GET {SLICES}/one"), NONE),
        (403, format!("DELETE {SLICES}/two"), NONE),
        (403, format!("DELETE {SLICES}"), NONE),
        (200, format!("DELETE {SLICES}?fieldSelector=spec.nodeName=one"), NONE),
    ];
    expect_all(&node(&api, "one"), cases).await;
    assert_eq!(names(&api.get(SLICES).await), ["two"]);
}

#[tokio::test]
async fn a_node_asks_the_node_signers_only_for_its_own_name() {
    let request = |common_name: &str, signer: &str| {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, common_name);
        let pem = params.serialize_request(&KeyPair::generate().unwrap()).unwrap().pem().unwrap();
        let spec = json!({"request": STANDARD.encode(pem), "signerName": signer, "usages": ["server auth"]});
        with(named("a"), json!({"spec": spec}))
    };
    let line = "POST /apis/certificates.k8s.io/v1/certificatesigningrequests?dryRun=All";
    let cases = [
        (201, line, request("system:node:one", "kubernetes.io/kubelet-serving")),
        (403, line, request("system:node:two", "kubernetes.io/kubelet-serving")),
        (201, line, request("system:node:two", "example.com/own")),
    ];
    expect_all(&node(&Api::start().await, "one"), cases).await;
}

#[tokio::test]
async fn a_token_is_for_one_of_the_nodes_pods_and_an_audience_that_it_needs() {
    let api = Api::start().await;
    let spec = json!({"spec": {"tokenRequests": [{"audience": "driver"}]}});
    api.create(&format!("{STORAGE}/csidrivers"), with(named("a.example"), spec)).await;
    let projected = json!({"projected": {"sources": [{"serviceAccountToken": {"audience": "vault", "path": "t"}}]}});
    let mine = api.create("po", pod_on("one", "mine", &[projected, json!({"csi": {"driver": "a.example"}})])).await;
    let theirs = api.create("po", pod_on("two", "theirs", &[])).await;
    let asking = |pod: &Value, audiences: &[&str]| {
        let bound = json!({"apiVersion": "v1", "kind": "Pod", "name": name(pod), "uid": pod["metadata"]["uid"]});
        json!({"spec": {"boundObjectRef": bound, "audiences": audiences}})
    };
    let (one, line) = (node(&api, "one"), "POST ns/default/serviceaccounts/default/token");
    let cases = [
        (201, asking(&mine, &[])),
        (201, asking(&mine, &["vault"])),
        (201, asking(&mine, &["driver"])),
        (403, asking(&mine, &["registry"])),
        (403, asking(&mine, &["vault", "driver"])),
        (403, asking(&with(mine.clone(), json!({"metadata": {"uid": "earlier"}})), &[])),
        (403, asking(&theirs, &[])),
        (403, json!({"spec": {}})),
    ];
    expect_all(&one, cases.map(|(code, body)| (code, line, body))).await;

    let rule =
        json!({"apiGroups": [""], "verbs": ["request-serviceaccounts-token-audience"], "resources": ["registry"]});
    api.create("roles", with(named("a"), json!({"rules": [rule]}))).await;
    let subjects = [json!({"kind": "Group", "name": "system:nodes"})];
    let grant = json!({"roleRef": {"kind": "Role", "name": "a"}, "subjects": subjects});
    api.create("bindings", with(named("a"), grant)).await;
    one.expect(201, line, asking(&mine, &["registry"])).await;
}

#[tokio::test]
async fn reviews_know_what_a_node_may_select_and_that_its_rules_cannot_be_listed() {
    let (one, reviews) = (node(&Api::start().await, "one"), "/apis/authorization.k8s.io/v1");
    let among =
        |key: &str, values: &[&str]| json!({"requirements": [{"key": key, "operator": "In", "values": values}]});
    for (selector, is_allowed, is_read) in [
        (json!({"rawSelector": "spec.nodeName=one"}), true, true),
        (json!({"rawSelector": "spec.nodeName"}), false, false),
        (among("spec.nodeName", &["one"]), true, true),
        (among("spec.nodeName", &["one", "two"]), false, false),
        (among("a=b,spec.nodeName", &["one"]), false, false),
    ] {
        let spec = json!({"resourceAttributes": {"verb": "list", "resource": "pods", "fieldSelector": selector}});
        let status =
            one.create(&format!("{reviews}/selfsubjectaccessreviews"), json!({"spec": spec})).await["status"].take();
        assert_eq!((&status["allowed"], status["evaluationError"].is_null()), (&json!(is_allowed), is_read), "{spec}");
    }
    let rules = one.create(&format!("{reviews}/selfsubjectrulesreviews"), json!({"spec": {"namespace": "a"}})).await;
    assert_eq!(rules["status"]["incomplete"], true);
}
