//! Quota admission and its controller together.

use futures_util::future::join_all;
use http::Request;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};
use setpoint_reconcile::{Caches, CancellationToken, Client, Method, RequestBody};

use crate::api::{Api, DEPLOYMENTS, PODS, WIDGETS, deployment, widget, widget_definition};
use crate::process::{Home, eventually};

const QUOTAS: &str = "/api/v1/namespaces/default/resourcequotas";
const QUOTA: &str = "/api/v1/namespaces/default/resourcequotas/team";

async fn limit(api: &Api, hard: Value) {
    api.create(QUOTAS, json!({"metadata": {"name": "team"}, "spec": {"hard": hard}})).await;
}

async fn wait_for_usage(api: &Api, used: Value) {
    eventually(&used.to_string(), async || (api.get(QUOTA).await["status"]["used"] == used).then_some(())).await;
}

/// `None` if the quota refuses it.
async fn try_pod(api: &Api) -> Option<String> {
    let pod = json!({"metadata": {"generateName": "p-"}, "spec": {"containers": [{"name": "main", "image": "app"}]}});
    let outcome = api.send(Method::POST, PODS, Some(&pod)).await;
    let pod = outcome.inspect_err(|error| assert!(error.to_string().contains("exceeded quota"), "{error}")).ok()?;
    Some(format!("{PODS}/{}", pod["metadata"]["name"].as_str().unwrap()))
}

#[tokio::test]
async fn usage_is_never_too_low_while_pods_come_and_go() {
    let home = Home::new();
    let (_cluster, api) = home.up("--runtime=none").await;
    limit(&api, json!({"pods": "5"})).await;
    wait_for_usage(&api, json!({"pods": "0"})).await;
    // The quota beside the very pods that there were when it was written.
    let audit = async || {
        let quota = api.get(QUOTA).await;
        let version = quota["metadata"]["resourceVersion"].as_str().unwrap();
        let pods = api
            .column(
                &format!("{PODS}?resourceVersion={version}&resourceVersionMatch=Exact"),
                "/metadata/deletionTimestamp",
            )
            .await;
        let used: usize = quota["status"]["used"]["pods"].as_str().unwrap().parse().unwrap();
        // These pods have no grace, so one stops counting within a second of being marked.
        let staying = pods.iter().filter(|deletion| deletion.is_empty()).count();
        assert!(staying <= used && used <= 5, "{used} are charged, and the pods are to go at {pods:?}");
    };
    let churn = async || {
        for _ in 0..10 {
            let pod = eventually("room", async || tokio::join!(try_pod(&api), audit()).0).await;
            audit().await;
            api.send(Method::DELETE, &pod, None).await.unwrap();
        }
    };
    join_all([(); 10].map(|()| churn())).await;
    wait_for_usage(&api, json!({"pods": "0"})).await;
}

#[tokio::test]
async fn a_cache_that_lags_lowers_nothing() {
    let home = Home::new();
    let mut server = home.spawn("apiserver --data-dir=data --secure-port=0");
    let path = server.kubeconfig().await;
    let (api, file) = (Api::connect(&path).await, Kubeconfig::read_from(&path).unwrap());
    let mut config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap();
    config.proxy_url = None;
    let transport = kube::Client::try_from(config).unwrap();
    let direct = Client::new(transport.clone(), "test");
    // The controllers' cache of pods stays at its first list, which is empty.
    let stalled = tower::service_fn(move |request: Request<RequestBody>| {
        let transport = transport.clone();
        async move {
            if request.uri().path() == "/api/v1/pods" && request.uri().to_string().contains("watch=") {
                std::future::pending::<()>().await;
            }
            transport.send(request).await
        }
    });
    let stop = CancellationToken::new();
    let caches = Caches::new(Client::in_process(stalled, "test"), stop.clone());
    tokio::spawn(setpoint_controllers::run(Default::default(), caches, move |_| direct.clone(), stop));

    limit(&api, json!({"pods": "2"})).await;
    wait_for_usage(&api, json!({"pods": "0"})).await;
    let first = try_pod(&api).await.unwrap();
    try_pod(&api).await.unwrap();
    // Each new limit shows that the controller has had another turn.
    api.merge(QUOTA, json!({"spec": {"hard": {"secrets": "1"}}})).await;
    let used = eventually("a count", async || {
        Some(api.get(QUOTA).await["status"]["used"].take()).filter(|used| used["secrets"] == "0")
    });
    assert_eq!(used.await["pods"], "2");
    assert_eq!(try_pod(&api).await, None);
    api.send(Method::DELETE, &first, None).await.unwrap();
    api.merge(QUOTA, json!({"spec": {"hard": {"secrets": null}}})).await;
    wait_for_usage(&api, json!({"pods": "1"})).await;
}

#[tokio::test]
async fn a_refused_workload_says_so_and_goes_on_when_room_is_made() {
    let home = Home::new();
    let (_cluster, api) = home.up("--runtime=simulated").await;
    limit(&api, json!({"pods": "1"})).await;
    wait_for_usage(&api, json!({"pods": "0"})).await;
    api.create(DEPLOYMENTS, deployment("web", 3)).await;
    eventually("the failure", async || {
        let conditions = api.get(&format!("{DEPLOYMENTS}/web")).await["status"]["conditions"].to_string();
        (conditions.contains("ReplicaFailure") && conditions.contains("exceeded quota: team")).then_some(())
    })
    .await;
    api.merge(QUOTA, json!({"spec": {"hard": {"pods": "3"}}})).await;
    api.wait_for_rollout("web").await;
}

#[tokio::test]
async fn every_sort_of_usage_is_counted_and_given_back() {
    let home = Home::new();
    let (_cluster, api) = home.up("--runtime=none").await;
    let (services, claims) =
        ("/api/v1/namespaces/default/services", "/api/v1/namespaces/default/persistentvolumeclaims");
    let spec = json!({"type": "NodePort", "ports": [{"port": 80}]});
    api.create(services, json!({"metadata": {"name": "a"}, "spec": spec})).await;
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    api.create(claims, json!({"metadata": {"name": "a"}, "spec": spec})).await;
    let pod = try_pod(&api).await.unwrap();
    let amounts =
        |count: &str, bytes: &str| json!({"pods": count, "services.nodeports": count, "requests.storage": bytes});
    let with_widgets = |mut amounts: Value, count: &str| {
        amounts["count/widgets.example.com"] = count.into();
        amounts
    };
    limit(&api, with_widgets(amounts("9", "9Gi"), "9")).await;
    wait_for_usage(&api, amounts("1", "1Gi")).await;
    api.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", widget_definition()).await;
    wait_for_usage(&api, with_widgets(amounts("1", "1Gi"), "0")).await;
    api.create(WIDGETS, widget(json!({}))).await;
    wait_for_usage(&api, with_widgets(amounts("1", "1Gi"), "1")).await;

    api.merge(&format!("{pod}/status"), json!({"status": {"phase": "Failed"}})).await;
    api.merge(&format!("{services}/a"), json!({"spec": {"type": "ClusterIP"}})).await;
    for path in [format!("{claims}/a"), format!("{WIDGETS}/one")] {
        api.send(Method::DELETE, &path, None).await.unwrap();
    }
    wait_for_usage(&api, with_widgets(amounts("0", "0"), "0")).await;
}
