use serde_json::{Value, json};

use crate::harness::*;

const AUTHORIZATION: &str = "/apis/authorization.k8s.io/v1";
const AUTHENTICATION: &str = "/apis/authentication.k8s.io/v1";

/// A server on which `ann` may get ConfigMaps in `default`.
async fn with_reader() -> Api {
    let api = Api::start().await;
    let rules = json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"]}]);
    api.create("roles", with(named("reader"), json!({"rules": rules}))).await;
    let grant = json!({"roleRef": {"kind": "Role", "name": "reader"}, "subjects": [{"kind": "User", "name": "ann"}]});
    api.create("bindings", with(named("reader"), grant)).await;
    api
}

fn reading(namespace: &str) -> Value {
    json!({"resourceAttributes": {"namespace": namespace, "verb": "get", "resource": "configmaps"}})
}

#[tokio::test]
async fn a_review_answers_for_exactly_the_subject_named() {
    let (api, discovery) = (with_reader().await, json!({"nonResourceAttributes": {"verb": "get", "path": "/apis"}}));
    for (subject, question, is_allowed) in [
        (json!({"user": "ann"}), reading("default"), true),
        (json!({"user": "ann"}), reading("other"), false),
        (json!({"user": "bob"}), reading("default"), false),
        (json!({"groups": ["system:masters"]}), reading("other"), true),
        (json!({"user": "ann"}), discovery.clone(), false),
        (json!({"groups": ["system:authenticated"]}), discovery, true),
    ] {
        let review = json!({"spec": with(subject, question), "status": {"allowed": !is_allowed}});
        let answer = api.create(&format!("{AUTHORIZATION}/subjectaccessreviews"), review).await;
        assert_eq!(answer["status"]["allowed"], is_allowed, "{answer}");
    }
}

#[tokio::test]
async fn a_local_review_stays_within_its_namespace() {
    let (api, local) =
        (with_reader().await, format!("POST {AUTHORIZATION}/namespaces/default/localsubjectaccessreviews"));
    let about = |question| json!({"spec": with(json!({"user": "ann"}), question)});
    let answer = api.expect(201, &local, about(reading("default"))).await;
    let reason = r#"RBAC: allowed by RoleBinding "reader/default" of Role "reader" to User "ann""#;
    assert_eq!(answer["status"]["reason"], reason);
    for (review, field) in [
        (about(reading("other")), "spec.resourceAttributes.namespace"),
        (about(json!({"nonResourceAttributes": {}})), "spec.nonResourceAttributes"),
        (about(json!({})), "spec.resourceAttributes"),
        (json!({"spec": reading("default")}), "spec.user"),
        (with(named("a"), about(reading("default"))), "metadata"),
        (
            about(with(reading("default"), json!({"resourceAttributes": {"labelSelector": {}}}))),
            "spec.resourceAttributes.labelSelector.requirements",
        ),
    ] {
        assert_eq!(blamed(&api.expect(422, &local, review).await), [field]);
    }
    api.expect(400, &local, with(about(reading("other")), json!({"metadata": {"namespace": "other"}}))).await;
    api.expect(400, &local, json!({"kind": "Pod"})).await;
}

#[tokio::test]
async fn anybody_may_ask_about_themselves_and_nobody_else() {
    let ann = with_reader().await.acting_as("ann", &["blue"]);
    let own =
        ann.create(&format!("{AUTHORIZATION}/selfsubjectaccessreviews"), json!({"spec": reading("default")})).await;
    assert_eq!(own["status"]["allowed"], true);
    for (namespace, is_listed) in [("default", true), ("other", false)] {
        let question = json!({"spec": {"namespace": namespace}});
        let rules = ann.create(&format!("{AUTHORIZATION}/selfsubjectrulesreviews"), question).await;
        assert_eq!(rules["status"]["resourceRules"].to_string().contains("configmaps"), is_listed);
    }
    let who = ann.create(&format!("{AUTHENTICATION}/selfsubjectreviews"), json!({})).await;
    assert_eq!(who["status"]["userInfo"], json!({"username": "ann", "groups": ["blue", "system:authenticated"]}));
    ann.expect(403, &format!("POST {AUTHORIZATION}/subjectaccessreviews"), json!({})).await;
}

#[tokio::test]
async fn what_needs_a_node_is_checked_and_then_refused_by_name() {
    let api = Api::start().await;
    let simulated = json!({"metadata": {"labels": {"simulate.setpoint.dev/node": "true"}}});
    api.create("/api/v1/nodes", with(named("one"), simulated)).await;
    for (name, node) in [("free", ""), ("lost", "gone"), ("placed", "one")] {
        api.create("po", with(pod(name), json!({"spec": {"nodeName": node}}))).await;
    }
    for (code, line) in [
        (404, "GET po/absent/log"),
        (204, "GET po/free/log"),
        (400, "GET po/free/log?container=absent"),
        (422, "GET po/free/log?tailLines=-1"),
        (400, "GET po/free/log?sinceTime=noon"),
        (400, "POST po/free/exec"),
        (404, "POST po/lost/attach"),
        (400, "GET po/placed/portforward?ports=70000"),
        (400, "GET po/placed:80/proxy/some/path"),
        (400, "GET svc/ftp:kubernetes:21/proxy"),
        (503, "GET svc/kubernetes:1/proxy"),
        (503, "GET svc/https:kubernetes:443/proxy"),
        (501, "DELETE /api/v1/nodes/one/proxy/some/path"),
        (501, "POST po/placed/exec?container=main"),
    ] {
        assert_eq!(api.send(line, NONE).await.code, code, "{line}");
    }
    assert!(api.send("GET po/placed/log", NONE).await.text().contains("the node one is simulated"));
}

#[tokio::test]
async fn the_store_is_the_one_component() {
    let (api, path) = (Api::start().await, "/api/v1/componentstatuses");
    assert_eq!(names(&api.get(path).await), ["etcd-0"]);
    assert_eq!(api.get(&format!("{path}?fieldSelector=metadata.name!=etcd-0")).await["items"], json!([]));
    api.expect(404, &format!("GET {path}/absent"), NONE).await;
    let table = api.with("accept", "application/json;as=Table;g=meta.k8s.io;v=v1").get(&format!("{path}/etcd-0")).await;
    assert_eq!(table["rows"][0]["cells"], json!(["etcd-0", "Healthy", "ok", ""]));
}
