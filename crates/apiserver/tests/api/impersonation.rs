use serde_json::{Value, json};

use crate::harness::*;

const WHO: &str = "POST /apis/authentication.k8s.io/v1/selfsubjectreviews";
const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";
const ROBOT: &str = "system:serviceaccount:default:robot";

fn asking(api: &Api, headers: &[(&'static str, &str)]) -> Api {
    headers.iter().fold(api.clone(), |api, (name, value)| api.with(name, value))
}

async fn allow(api: &Api, name: &str, group: &str, resource: &str, value: &str) {
    let rule =
        json!({"apiGroups": [group], "resources": [resource], "resourceNames": [value], "verbs": ["impersonate"]});
    api.create(&format!("{RBAC}/clusterroles"), with(named(name), json!({"rules": [rule]}))).await;
    let place = if resource == "serviceaccounts" { "bindings".into() } else { format!("{RBAC}/clusterrolebindings") };
    let subjects = json!([{"kind": "User", "name": "ann"}]);
    let binding = json!({"roleRef": {"kind": "ClusterRole", "name": name}, "subjects": subjects});
    api.create(&place, with(named(name), binding)).await;
}

#[tokio::test]
async fn a_borrowed_identity_has_its_implied_groups_and_nothing_of_the_caller() {
    let api = Api::start().await;
    let (user, group, known) = ("impersonate-user", "impersonate-group", "system:authenticated");
    for (headers, groups) in [
        (&[(user, "zoë")][..], json!([known])),
        (&[(user, "bob"), (group, "a, b"), (group, known), (group, "c")], json!(["a, b", known, "c"])),
        (&[(user, ROBOT)], json!(["system:serviceaccounts", "system:serviceaccounts:default", known])),
        (&[(user, ROBOT), (group, "a")], json!(["a", known])),
        (&[(user, "system:serviceaccount:Default:robot")], json!([known])),
        (&[(user, "system:anonymous"), (group, known)], json!([known, "system:unauthenticated"])),
    ] {
        let review = asking(&api, headers).expect(201, WHO, json!({})).await;
        assert_eq!(review["status"]["userInfo"], json!({"username": headers[0].1, "groups": groups}));
    }
    api.with(user, "bob").expect(403, "GET cm", NONE).await;
    api.with(user, "").expect(200, "GET cm", NONE).await;
}

#[tokio::test]
async fn each_part_needs_its_own_permission() {
    let api = Api::start().await;
    let headers = [
        ("impersonate-user", "bob"),
        ("impersonate-group", "red"),
        ("impersonate-extra-Example.com%2fScope", "view"),
        ("impersonate-uid", "7"),
    ];
    let ann = asking(&api.acting_as("ann", &[]), &headers);
    for (name, group, resource, value) in [
        ("user", "", "users", "bob"),
        ("group", "", "groups", "red"),
        ("extra", "authentication.k8s.io", "userextras/example.com/scope", "view"),
        ("uid", "authentication.k8s.io", "uids", "7"),
    ] {
        let refusal = ann.expect(403, WHO, json!({})).await;
        let expected = format!(r#"User "ann" cannot impersonate resource {resource:?} in API group {group:?}"#);
        assert!(refusal["message"].as_str().unwrap().contains(&expected), "{refusal}");
        allow(&api, name, group, resource, value).await;
    }
    let (groups, extra) = (json!(["red", "system:authenticated"]), json!({"example.com/scope": ["view"]}));
    let review: Value = ann.expect(201, WHO, json!({})).await;
    assert_eq!(review["status"]["userInfo"], json!({"username": "bob", "uid": "7", "groups": groups, "extra": extra}));
    ann.with("impersonate-group", "system:masters").expect(403, WHO, json!({})).await;
    ann.with("impersonate-extra-example.com%2fscope", "edit").expect(403, WHO, json!({})).await;
}

#[tokio::test]
async fn a_service_account_is_authorized_in_its_namespace() {
    let api = Api::start().await;
    allow(&api, "robot", "", "serviceaccounts", "robot").await;
    for (name, code) in [(ROBOT, 201), ("system:serviceaccount:other:robot", 403), ("robot", 403)] {
        api.acting_as("ann", &[]).with("impersonate-user", name).expect(code, WHO, json!({})).await;
    }
}

#[tokio::test]
async fn parts_without_a_user_are_refused_and_not_ignored() {
    let api = Api::start().await;
    for header in ["impersonate-group", "impersonate-uid", "impersonate-extra-scope"] {
        api.with(header, "a").expect(500, "GET cm", NONE).await;
    }
}
