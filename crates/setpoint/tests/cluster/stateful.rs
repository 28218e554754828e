//! A StatefulSet's life on the real binary.

use serde_json::json;
use setpoint_reconcile::Method;

use crate::api::{deployment, new_image};
use crate::process::{Home, eventually};

#[tokio::test]
async fn a_set_rolls_out_and_its_claims_go_as_its_policy_says() {
    let home = Home::new();
    let (_cluster, api) = home.up("--runtime=simulated").await;
    let (sets, pods) = ("/apis/apps/v1/namespaces/default/statefulsets", "/api/v1/namespaces/default/pods");
    let (db, claims) = (format!("{sets}/db"), "/api/v1/namespaces/default/persistentvolumeclaims");
    let (modes, size) = (json!(["ReadWriteOnce"]), json!({"storage": "1Gi"}));
    for name in ["a", "b"] {
        let spec = json!({"accessModes": modes, "capacity": size, "hostPath": {"path": "/data"}});
        api.create("/api/v1/persistentvolumes", json!({"metadata": {"name": name}, "spec": spec})).await;
    }
    let mut spec = deployment("db", 2)["spec"].take();
    spec["template"]["spec"]["nodeName"] = "simulated-1".into();
    let claim = json!({"accessModes": modes, "resources": {"requests": size}, "storageClassName": ""});
    spec["volumeClaimTemplates"] = json!([{"metadata": {"name": "data"}, "spec": claim}]);
    spec["persistentVolumeClaimRetentionPolicy"] = json!({"whenDeleted": "Delete", "whenScaled": "Delete"});
    api.create(sets, json!({"metadata": {"name": "db"}, "spec": spec})).await;
    let rolled_out = async || {
        let set = api.get(&db).await;
        let status = &set["status"];
        let is_done = status["observedGeneration"] == set["metadata"]["generation"]
            && status["currentRevision"] == status["updateRevision"]
            && status["availableReplicas"] == 2;
        is_done.then_some(())
    };
    eventually("the first rollout", rolled_out).await;
    let first_claims = api.column(claims, "/metadata/uid").await;

    api.patch(&db, new_image("app:2")).await;
    eventually("the second rollout", rolled_out).await;
    assert_eq!(api.column(pods, "/spec/containers/0/image").await, ["app:2", "app:2"]);
    assert_eq!(api.column(claims, "/metadata/uid").await, first_claims);

    api.merge(&db, json!({"spec": {"replicas": 1}})).await;
    api.wait_for_items(claims, 1).await;
    assert_eq!(api.column(claims, "/metadata/name").await, ["data-db-0"]);
    api.send(Method::DELETE, &db, None).await.unwrap();
    for path in [pods, claims, "/apis/apps/v1/namespaces/default/controllerrevisions"] {
        api.wait_for_items(path, 0).await;
    }
}
