use serde_json::{Value, json};
use setpoint_store::{Options, Store};

use crate::harness::*;

const CLUSTER_ROLES: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles";

fn rule(group: &str, resources: &[&str], verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": resources, "verbs": verbs})
}

fn role(name: &str, rules: &[Value]) -> Value {
    with(named(name), json!({"rules": rules}))
}

fn binding(name: &str, (kind, role): (&str, &str), (subject_kind, subject): (&str, &str)) -> Value {
    with(
        named(name),
        json!({"roleRef": {"kind": kind, "name": role}, "subjects": [{"kind": subject_kind, "name": subject}]}),
    )
}

async fn grant(api: &Api, rules: &[Value]) -> Api {
    api.create("roles", role("given", rules)).await;
    api.create("bindings", binding("given", ("Role", "given"), ("User", "ann"))).await;
    api.acting_as("ann", &[])
}

#[tokio::test]
async fn a_role_counts_at_once_and_only_for_what_it_names() {
    // With no history, the index must be rebuilt instead of followed.
    for history_bytes in [1, 1 << 20] {
        let api = Api::on(Store::in_memory_with(Options { history_bytes }), config()).await;
        let refusal = api.acting_as("ann", &[]).expect(403, "GET cm", NONE).await;
        let sentence = r#"User "ann" cannot list resource "configmaps" in API group "" in the namespace "default""#;
        assert_eq!(refusal["message"], format!("configmaps is forbidden: {sentence}"));

        let ann = grant(&api, &[rule("", &["configmaps"], &["list"])]).await;
        ann.get("cm").await;
        for line in ["GET cm?watch=1", "GET cm/a", "GET po", "GET /api/v1/configmaps", "GET ns/kube-system/configmaps"]
        {
            ann.expect(403, line, NONE).await;
        }
        api.create("bindings", binding("again", ("Role", "given"), ("User", "ann"))).await;
        api.expect(200, "DELETE bindings/given", NONE).await;
        ann.get("cm").await;
        api.expect(200, "MERGE roles/given", json!({"rules": []})).await;
        ann.expect(403, "GET cm", NONE).await;
    }
}

#[tokio::test]
async fn groups_and_service_accounts_are_subjects_of_their_own() {
    let api = Api::start().await;
    api.create("bindings", binding("a", ("ClusterRole", "cluster-admin"), ("Group", "blue"))).await;
    api.create("bindings", binding("b", ("ClusterRole", "cluster-admin"), ("ServiceAccount", "robot"))).await;
    for (name, groups, code) in [
        ("ann", &["blue"][..], 200),
        ("blue", &[], 403),
        ("system:serviceaccount:default:robot", &[], 200),
        ("system:serviceaccount:other:robot", &[], 403),
        ("robot", &[], 403),
    ] {
        api.acting_as(name, groups).expect(code, "GET cm", NONE).await;
    }
    api.acting_as("ann", &["blue"]).expect(403, "GET /api/v1/nodes", NONE).await;
}

#[tokio::test]
async fn a_right_to_one_name_shows_no_other() {
    let api = Api::start().await;
    api.create("cm", named("a")).await;
    api.create("cm", named("b")).await;
    let ann = grant(&api, &[with(rule("", &["configmaps"], &["list"]), json!({"resourceNames": ["a"]}))]).await;
    ann.expect(403, "GET cm", NONE).await;
    ann.expect(403, "GET cm?fieldSelector=metadata.name=b&fieldSelector=metadata.name=a", NONE).await;
    assert_eq!(names(&ann.get("cm?fieldSelector=metadata.name=a&fieldSelector=").await), ["a"]);
}

#[tokio::test]
async fn an_update_that_would_create_needs_the_right_to_create() {
    let ann = grant(&Api::start().await, &[rule("coordination.k8s.io", &["leases"], &["update"])]).await;
    ann.expect(403, "PUT leases/a", named("a")).await;
}

#[tokio::test]
async fn nobody_grants_what_they_do_not_hold() {
    let api = Api::start().await;
    let (read, secrets) = (rule("", &["configmaps"], &["get"]), rule("", &["secrets"], &["get"]));
    let manage = |verbs| rule("rbac.authorization.k8s.io", &["roles", "rolebindings"], verbs);
    let ann = grant(&api, &[read.clone(), manage(&["create", "patch"])]).await;
    api.create("roles", role("strong", std::slice::from_ref(&secrets))).await;

    ann.create("roles", role("same", &[read])).await;
    ann.create("bindings", binding("same", ("Role", "same"), ("User", "bob"))).await;
    ann.expect(403, "MERGE roles/same", json!({"rules": [secrets]})).await;
    ann.expect(403, "POST bindings", binding("more", ("Role", "strong"), ("User", "ann"))).await;
    ann.expect(403, "POST bindings", binding("more", ("ClusterRole", "cluster-admin"), ("User", "ann"))).await;
    ann.expect(404, "POST bindings", binding("more", ("Role", "later"), ("User", "ann"))).await;
    ann.expect(400, "POST bindings", binding("more", ("Thing", "same"), ("User", "ann"))).await;
    ann.expect(200, "MERGE roles/strong", json!({"metadata": {"finalizers": ["example.com/hold"]}})).await;

    api.expect(200, "MERGE roles/given", json!({"rules": [manage(&["create", "patch", "escalate", "bind"])]})).await;
    ann.expect(200, "MERGE roles/same", json!({"rules": [secrets]})).await;
    ann.create("bindings", binding("more", ("Role", "strong"), ("User", "ann"))).await;
}

#[tokio::test]
async fn a_restart_restores_default_roles_unless_they_are_protected() {
    let folder = tempfile::tempdir().unwrap();
    let start = async || {
        let store = Store::open(folder.path()).unwrap();
        (Api::on(store.clone(), config()).await, store)
    };
    let (api, store) = start().await;
    let protected = json!({"annotations": {"rbac.authorization.kubernetes.io/autoupdate": "false"}});
    api.expect(200, &format!("DELETE {CLUSTER_ROLES}/cluster-admin"), NONE).await;
    api.expect(200, &format!("MERGE {CLUSTER_ROLES}/system:discovery"), json!({"rules": null})).await;
    api.expect(200, &format!("MERGE {CLUSTER_ROLES}/system:basic-user"), json!({"rules": null, "metadata": protected}))
        .await;
    store.close().await;

    let (api, store) = start().await;
    api.get(&format!("{CLUSTER_ROLES}/cluster-admin")).await;
    api.acting_as("ann", &[]).get("/apis").await;
    assert_eq!(api.get(&format!("{CLUSTER_ROLES}/system:basic-user")).await["rules"], NONE);
    store.close().await;

    let revision = store.revision();
    assert_eq!(start().await.1.revision(), revision, "a start with nothing to mend writes nothing");
}
