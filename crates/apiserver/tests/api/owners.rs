//! OwnerReferencesPermissionEnforcement.

use serde_json::json;
use setpoint_apiserver::{Admission, Config};
use setpoint_store::Store;

use crate::harness::*;

#[tokio::test]
async fn changing_owners_takes_the_right_to_delete_and_blocking_one_that_to_finalize_it() {
    let admission = Admission::new(&["OwnerReferencesPermissionEnforcement".into()], &[], None).unwrap();
    let api = Api::on(Store::in_memory(), Config { admission, ..config() }).await;
    let ann = api
        .granting(json!([
            {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["create", "patch"]},
            {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["delete"], "resourceNames": ["own"]},
            {
                "apiGroups": ["apps"],
                "resources": ["deployments/finalizers"],
                "verbs": ["update"],
                "resourceNames": ["web"],
            },
        ]))
        .await;
    let owned_by = |kind: &str, name: &str, blocks: bool| {
        let owner =
            json!({"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": name, "blockOwnerDeletion": blocks});
        json!({"metadata": {"ownerReferences": [owner]}})
    };
    for name in ["own", "other"] {
        ann.create("cm", with(named(name), owned_by("Deployment", "first", false))).await;
    }
    for (name, change, code) in [
        ("other", json!({"data": {"k": "v"}}), 200),
        ("other", owned_by("Deployment", "db", false), 403),
        ("own", owned_by("Deployment", "db", false), 200),
        ("own", owned_by("Deployment", "db", true), 403),
        ("own", owned_by("Unknown", "web", true), 403),
        ("own", owned_by("Deployment", "web", true), 200),
    ] {
        ann.expect(code, &format!("MERGE cm/{name}"), change).await;
    }
}
