//! The finalizers that admission adds, and the controllers that lift them.

use serde_json::json;
use setpoint_reconcile::Method;

use crate::process::{Home, eventually};

#[tokio::test]
async fn protected_storage_goes_once_its_namespace_is_deleted() {
    let home = Home::new();
    let (_cluster, api) = home.up("--runtime=simulated").await;
    let (namespace, classes) = ("/api/v1/namespaces/shop", "/apis/storage.k8s.io/v1/volumeattributesclasses");
    api.create(classes, json!({"metadata": {"name": "fast"}, "driverName": "disk", "parameters": {"a": "b"}})).await;
    api.create("/api/v1/namespaces", json!({"metadata": {"name": "shop"}})).await;
    let size = json!({"requests": {"storage": "1Gi"}});
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": size, "volumeAttributesClassName": "fast"});
    let claim = json!({"metadata": {"name": "data"}, "spec": spec});
    let claim = api.create(&format!("{namespace}/persistentvolumeclaims"), claim).await;
    assert_eq!(claim["metadata"]["finalizers"], json!(["kubernetes.io/pvc-protection"]));
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    let spec = json!({"nodeName": "simulated-1", "volumes": volumes, "containers": [{"name": "main", "image": "app"}]});
    api.create(&format!("{namespace}/pods"), json!({"metadata": {"name": "web"}, "spec": spec})).await;

    let doomed = [&format!("{classes}/fast"), namespace];
    for path in doomed {
        api.send(Method::DELETE, path, None).await.unwrap();
    }
    for path in doomed {
        eventually(path, async || (api.status(path).await == Some(404)).then_some(())).await;
    }
}
