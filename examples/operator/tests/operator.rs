//! Each test has a whole cluster to itself, so they run side by side and clean nothing up.

// Lets the helpers, too, fail by panicking.
#![cfg(test)]

use std::fmt::Debug;
use std::time::Duration;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Pod};
use kube::api::{DeleteParams, ListParams, ObjectMeta, Patch, PatchParams, PostParams};
use kube::runtime::wait::{Condition, await_condition};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::json;
use setpoint::TestCluster;
use website_operator::{Website, WebsiteSpec};

/// A new cluster with the operator running.
async fn cluster() -> TestCluster {
    let cluster = TestCluster::start().await.unwrap();
    website_operator::install(cluster.client()).await.unwrap();
    tokio::spawn(website_operator::run(cluster.client()));
    cluster
}

fn blog(replicas: i32) -> Website {
    Website::new("blog", WebsiteSpec { html: "<h1>Hello</h1>".into(), replicas })
}

/// Creates the Website `blog`, and waits until it is served.
async fn publish(sites: &Api<Website>, replicas: i32) {
    sites.create(&PostParams::default(), &blog(replicas)).await.unwrap();
    until(sites, "blog", available(replicas)).await;
}

async fn until<K>(api: &Api<K>, name: &str, condition: impl Condition<K>)
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let waiting = await_condition(api.clone(), name, condition);
    tokio::time::timeout(Duration::from_secs(180), waiting).await.expect("gave up waiting").unwrap();
}

fn available(pods: i32) -> impl Condition<Website> {
    move |site: Option<&Website>| site.and_then(|site| site.status.as_ref()).is_some_and(|now| now.available == pods)
}

fn gone<K>(object: Option<&K>) -> bool {
    object.is_none()
}

#[tokio::test]
async fn a_website_gets_its_pods_and_follows_its_spec() {
    let cluster = cluster().await;
    let sites = Api::<Website>::default_namespaced(cluster.client());
    publish(&sites, 2).await;

    let change = Patch::Merge(json!({"spec": {"html": "<h1>News</h1>", "replicas": 3}}));
    sites.patch("blog", &PatchParams::default(), &change).await.unwrap();
    until(&sites, "blog", available(3)).await;
    let page = Api::<ConfigMap>::default_namespaced(cluster.client()).get("blog").await.unwrap();
    assert_eq!(page.data.unwrap()["index.html"], "<h1>News</h1>");
}

#[tokio::test]
async fn a_page_that_is_tampered_with_is_put_back() {
    let cluster = cluster().await;
    publish(&Api::default_namespaced(cluster.client()), 1).await;

    let pages = Api::<ConfigMap>::default_namespaced(cluster.client());
    let change = Patch::Merge(json!({"data": {"index.html": "defaced"}}));
    pages.patch("blog", &PatchParams::default(), &change).await.unwrap();
    let html = |page: &ConfigMap| page.data.as_ref()?.get("index.html").cloned();
    until(&pages, "blog", |page: Option<&ConfigMap>| page.and_then(html) == Some(blog(1).spec.html)).await;
}

#[tokio::test]
async fn deleting_a_website_deletes_all_that_it_owns() {
    let cluster = cluster().await;
    let sites = Api::<Website>::default_namespaced(cluster.client());
    publish(&sites, 1).await;
    let pods = Api::<Pod>::default_namespaced(cluster.client());
    let pod = pods.list(&ListParams::default()).await.unwrap().items[0].name_any();

    sites.delete("blog", &DeleteParams::background()).await.unwrap();
    until(&Api::<ConfigMap>::default_namespaced(cluster.client()), "blog", gone).await;
    until(&Api::<Deployment>::default_namespaced(cluster.client()), "blog", gone).await;
    until(&pods, &pod, gone).await;
}

#[tokio::test]
async fn deleting_a_namespace_deletes_its_websites() {
    let cluster = cluster().await;
    let namespaces = Api::<Namespace>::all(cluster.client());
    let metadata = ObjectMeta { name: Some("team".into()), ..ObjectMeta::default() };
    namespaces.create(&PostParams::default(), &Namespace { metadata, ..Namespace::default() }).await.unwrap();
    let sites = Api::<Website>::namespaced(cluster.client(), "team");
    publish(&sites, 1).await;

    namespaces.delete("team", &DeleteParams::default()).await.unwrap();
    until(&namespaces, "team", gone).await;
    assert!(sites.get_opt("blog").await.unwrap().is_none());
}

#[tokio::test]
async fn the_schema_refuses_too_many_replicas() {
    let cluster = cluster().await;
    let refusal = Api::default_namespaced(cluster.client()).create(&PostParams::default(), &blog(11)).await;
    assert!(matches!(&refusal, Err(kube::Error::Api(status)) if status.code == 422), "{refusal:?}");
}
