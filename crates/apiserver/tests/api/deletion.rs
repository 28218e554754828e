use serde_json::json;
use setpoint_store::Store;

use crate::harness::*;

fn held(name: &str) -> serde_json::Value {
    json!({"metadata": {"name": name, "finalizers": ["example.com/hold"]}})
}

#[tokio::test]
async fn a_deletion_checks_its_preconditions_and_options() {
    let api = Api::start().await;
    let uid = api.create("cm", named("a")).await["metadata"]["uid"].clone();
    api.expect(409, "DELETE cm/a", json!({"preconditions": {"uid": "other"}})).await;
    api.expect(409, "DELETE cm/a", json!({"preconditions": {"resourceVersion": "1"}})).await;
    api.expect(422, "DELETE cm/a?propagationPolicy=Sideways", NONE).await;
    assert_eq!(api.expect(200, "DELETE cm/a", json!({"preconditions": {"uid": uid}})).await["details"]["uid"], uid);
    api.expect(404, "DELETE cm/a", NONE).await;
}

#[tokio::test]
async fn a_finalizer_holds_an_object_until_an_update_takes_it_away() {
    let api = Api::start().await;
    api.create("cm", held("a")).await;
    let marked = api.expect(200, "DELETE cm/a", NONE).await;
    assert!(marked["metadata"]["deletionTimestamp"].is_string());
    assert_eq!(api.expect(200, "DELETE cm/a", NONE).await, marked);
    let released = api.expect(200, "MERGE cm/a", json!({"metadata": {"finalizers": null}})).await;
    assert_eq!((version(&released), &released["metadata"]["finalizers"]), (version(&marked), &NONE));
    api.expect(404, "GET cm/a", NONE).await;
}

#[tokio::test]
async fn the_latest_propagation_policy_decides_the_finalizer() {
    let api = Api::start().await;
    api.create("deploy", deployment("web")).await;
    for (query, finalizer) in
        [("propagationPolicy=Foreground", "foregroundDeletion"), ("orphanDependents=true", "orphan"), ("", "orphan")]
    {
        let marked = api.expect(200, &format!("DELETE deploy/web?{query}"), NONE).await;
        assert_eq!(
            (&marked["metadata"]["finalizers"], &marked["metadata"]["generation"]),
            (&json!([finalizer]), &json!(2))
        );
    }
    assert_eq!(api.expect(200, "DELETE deploy/web?propagationPolicy=Background", NONE).await["status"], "Success");
}

#[tokio::test]
async fn a_bound_pod_gets_a_grace_period_that_can_only_shrink() {
    let api = Api::start().await;
    api.create("po", with(pod("a"), json!({"spec": {"nodeName": "one", "terminationGracePeriodSeconds": 600}}))).await;
    for (query, seconds) in [("", 600), ("gracePeriodSeconds=900", 600), ("gracePeriodSeconds=300", 300)] {
        let marked = api.expect(200, &format!("DELETE po/a?{query}"), NONE).await;
        assert_eq!(marked["metadata"]["deletionGracePeriodSeconds"], seconds);
    }
    let touched = api.expect(200, "MERGE po/a", json!({"metadata": {"labels": {"k": "v"}}})).await;
    let mut watch = api.watch(&format!("po?watch=1&resourceVersion={}", version(&touched))).await;
    api.expect(200, "DELETE po/a?gracePeriodSeconds=0", NONE).await;
    watch.expect(&["MODIFIED a", "DELETED a"]).await;
}

#[tokio::test]
async fn a_collection_is_deleted_by_selector() {
    let api = Api::start().await;
    let chosen = json!({"metadata": {"labels": {"go": "yes"}}});
    for object in [with(named("a"), chosen.clone()), named("b"), with(held("c"), chosen)] {
        api.create("cm", object).await;
    }
    assert_eq!(names(&api.expect(200, "DELETE cm?labelSelector=go", NONE).await), ["a", "c"]);
    assert_eq!(names(&api.get("cm").await), ["b", "c"]);
    api.expect(405, "DELETE /api/v1/configmaps", NONE).await;
}

#[tokio::test]
async fn a_namespace_takes_nothing_new_once_deleted_and_goes_when_finalized() {
    let api = Api::start().await;
    assert_eq!(api.expect(404, "POST ns/shop/configmaps", named("a")).await["details"]["kind"], "namespaces");
    api.create("ns", named("shop")).await;
    api.create("ns/shop/configmaps", named("a")).await;
    let marked = api.expect(200, "DELETE ns/shop", NONE).await;
    assert_eq!(marked["status"]["phase"], "Terminating");
    assert_eq!(blamed(&api.expect(403, "POST ns/shop/configmaps", named("b")).await), ["metadata.namespace"]);
    api.expect(403, "PUT /apis/coordination.k8s.io/v1/namespaces/shop/leases/b", named("b")).await;
    api.expect(200, "MERGE ns/shop/configmaps/a", json!({"data": {"k": "v"}})).await;
    api.expect(200, "PUT ns/shop/finalize", with(marked, json!({"spec": {"finalizers": []}}))).await;
    api.expect(404, "GET ns/shop", NONE).await;
}

#[tokio::test]
async fn system_namespaces_stay_or_come_back() {
    let api = Api::start().await;
    for name in ["default", "kube-system", "kube-public"] {
        api.expect(403, &format!("DELETE ns/{name}"), NONE).await;
    }
    let marked = api.expect(200, "DELETE ns/kube-node-lease", NONE).await;
    let mut watch = api.watch(&format!("ns?watch=1&resourceVersion={}", version(&marked))).await;
    api.expect(200, "PUT ns/kube-node-lease/finalize", with(marked, json!({"spec": {"finalizers": []}}))).await;
    watch.expect(&["DELETED kube-node-lease", "ADDED kube-node-lease"]).await;
}

#[tokio::test]
async fn events_expire_in_both_groups_and_nothing_else_does() {
    let config = setpoint_apiserver::Config { event_ttl: std::time::Duration::from_millis(50), ..config() };
    let api = Api::on(setpoint_store::Store::in_memory(), config).await;
    let (core, newer) = ("ns/default/events", "/apis/events.k8s.io/v1/namespaces/default/events");
    let mut watches = [api.watch(&format!("{core}?watch=1")).await, api.watch(&format!("{newer}?watch=1")).await];
    api.create("cm", named("a")).await;
    api.create(core, with(named("a"), json!({"involvedObject": {"namespace": "default"}}))).await;
    for watch in &mut watches {
        watch.expect(&["ADDED a", "DELETED a"]).await;
    }
    api.expect(404, &format!("GET {newer}/a"), NONE).await;
    api.get("cm/a").await;
}

#[tokio::test]
async fn a_writer_that_never_pauses_does_not_keep_a_deletion_waiting() {
    let folder = tempfile::tempdir().unwrap();
    let api = Api::on(Store::open(folder.path()).unwrap(), config()).await;
    api.create("po", pod("a")).await;
    let reporting = async {
        for count in 0..1000 {
            if api.send("MERGE po/a/status", json!({"status": {"message": count.to_string()}})).await.code == 404 {
                return;
            }
        }
        panic!("the deletion lost every race");
    };
    tokio::join!(api.expect(200, "DELETE po/a", NONE), reporting);
}

/// A pod that no node runs goes in two commits, and any update between them finishes the deletion.
#[tokio::test]
async fn a_deletion_is_in_the_history_even_if_a_write_of_status_finishes_it() {
    let (api, folder) = (Api::start().await, tempfile::tempdir().unwrap());
    api.create("po", pod("a")).await;
    let mut marked = api.expect(200, "DELETE po/a", NONE).await;
    marked["metadata"].as_object_mut().unwrap().remove("resourceVersion");
    store_unchecked(&folder, [("/registry/pods/", marked)]).await;

    let api = Api::on(Store::open(folder.path()).unwrap(), config()).await;
    api.expect(200, "MERGE po/a/status", json!({"status": {"message": "late"}})).await;
    api.expect(404, "GET po/a", NONE).await;
    let history = api.with("accept", "application/json;as=History;g=setpoint.dev;v=v1").get("po/a").await;
    let last = history["entries"].as_array().unwrap().last().unwrap();
    assert_eq!(last["action"], "deleted", "{history}");
    assert_eq!(last["object"]["spec"]["containers"].as_array().unwrap().len(), 1, "it can be undone");
}
