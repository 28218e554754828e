//! Requests to the three metrics APIs. They are served by add-ons, which may be slow, dead or absent.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use setpoint_api::Selector;
use setpoint_api::autoscaling::v2::{MetricIdentifier, MetricSpec};
use setpoint_api::meta::v1::APIGroup;
use setpoint_reconcile::{Client, Error, Method, Resource};
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::timeout;

use super::metric::{Fault, Metric, Reading, Source};
use super::replies::{self, List, Measurement, PodUsage};
use crate::inventory::Inventory;
use crate::scale::{self, group_of};

/// How many requests to one API are under way at once.
const PER_API: usize = 16;
/// How many of one autoscaler's metrics are read at once.
const PER_AUTOSCALER: usize = 4;
/// How long a request may wait for its turn, and then for its answer.
const PATIENCE: Duration = Duration::from_secs(15);
const CUSTOM: &str = "custom.metrics.k8s.io";
const V1BETA1: &str = "v1beta1";
const V1BETA2: &str = "v1beta2";

/// Bounds the requests to one API, so that it can hold up only those who ask it.
pub(super) struct Lane(Semaphore);

impl Default for Lane {
    fn default() -> Self {
        Self(Semaphore::new(PER_API))
    }
}

impl Lane {
    pub(super) async fn run<T>(&self, request: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let crowded = |_| Error::Request(format!("{PER_API} earlier ones are still unanswered"));
        let _turn = timeout(PATIENCE, self.0.acquire()).await.map_err(crowded)?;
        timeout(PATIENCE, request).await.unwrap_or(Err(Error::Timeout(PATIENCE)))
    }
}

pub(super) struct Sources {
    client: Client,
    inventory: Inventory,
    resource: Lane,
    custom: Lane,
    external: Lane,
    /// Looked up again after any failure, as the adapter may have been replaced.
    custom_version: Mutex<Option<&'static str>>,
}

/// What the metrics of one evaluation share.
struct Subject<'a> {
    namespace: &'a str,
    pods: String,
    /// One answer has every resource of every container.
    usage: OnceCell<Result<Vec<PodUsage>, Fault>>,
}

impl Sources {
    pub(super) fn new(client: Client, inventory: Inventory) -> Self {
        let [resource, custom, external] = <[Lane; 3]>::default();
        Self { client, inventory, resource, custom, external, custom_version: Mutex::default() }
    }

    /// A reading for each of `specs`, for the target whose pods these are.
    pub(super) async fn read_all(
        &self,
        namespace: &str,
        pods: &Selector,
        specs: &[MetricSpec],
    ) -> Vec<Result<Reading, Fault>> {
        let subject = Subject { namespace, pods: pods.to_string(), usage: OnceCell::new() };
        // Boxed, so that a read that waits for its turn is small.
        let reads = Vec::from_iter(specs.iter().map(|spec| async { Box::pin(self.read(&subject, spec)).await }));
        stream::iter(reads).buffered(PER_AUTOSCALER).collect().await
    }

    async fn read(&self, subject: &Subject<'_>, spec: &MetricSpec) -> Result<Reading, Fault> {
        let (namespace, of_pods) = (subject.namespace, ("labelSelector", subject.pods.as_str()));
        match Metric::of(spec)?.source {
            Source::Resource { name, container } => {
                let fetch = || async {
                    let url = served("metrics.k8s.io", V1BETA1, "pods").url(namespace, &[], &[of_pods]);
                    found("resource", self.resource.run(self.list(url)).await)
                };
                replies::usage(subject.usage.get_or_init(fetch).await.as_ref().map_err(Fault::clone)?, name, container)
            }
            Source::Pods(metric) => {
                let parameters = [of_pods, ("metricLabelSelector", &series(metric)?)];
                self.read_custom(namespace, "pods", &["*", &metric.name], &parameters).await.map(replies::per_pod)
            }
            Source::Object(metric, object) => {
                let parameters = [("metricLabelSelector", &*series(metric)?)];
                // Always the autoscaler's own namespace, whichever one it names.
                let found = if object.kind == "Namespace" && group_of(&object.api_version).is_empty() {
                    self.read_custom(namespace, "metrics", &[&metric.name], &parameters).await?
                } else {
                    let catalog = self.inventory.known().await;
                    let kind = scale::served(&catalog, &object.api_version, &object.kind);
                    let resource = kind.map_err(|unknown| Fault::UnknownKind(unknown.into()))?.resource.to_string();
                    self.read_custom(namespace, &resource, &[&object.name, &metric.name], &parameters).await?
                };
                if found.len() == 1 { Ok(replies::total(&found)) } else { Err(Fault::Several(found.len())) }
            }
            Source::External(metric) => {
                // Kubernetes' client asks in lower case, and adapters have come to expect that.
                let resource = served("external.metrics.k8s.io", V1BETA1, &metric.name.to_lowercase());
                let url = resource.url(namespace, &[], &[("labelSelector", &series(metric)?)]);
                Ok(replies::total(&found("external", self.external.run(self.list(url)).await)?))
            }
        }
    }

    async fn read_custom(
        &self,
        namespace: &str,
        resource: &str,
        below: &[&str],
        parameters: &[(&str, &str)],
    ) -> Result<Vec<Measurement>, Fault> {
        let request = async {
            let known = *self.custom_version.lock();
            let version = if let Some(version) = known { version } else { self.discover_custom().await? };
            let answer = self.list(served(CUSTOM, version, resource).url(namespace, below, parameters)).await;
            *self.custom_version.lock() = answer.is_ok().then_some(version);
            answer
        };
        found("custom", self.custom.run(request).await)
    }

    /// The inventory cannot tell: an adapter lists no resources until it has metrics, and some never do.
    async fn discover_custom(&self) -> Result<&'static str, Error> {
        let group: APIGroup = self.client.send(Method::GET, &format!("/apis/{CUSTOM}"), None).await?.decode()?;
        Ok(if group.versions().iter().any(|served| served.version == V1BETA2) { V1BETA2 } else { V1BETA1 })
    }

    async fn list<T: DeserializeOwned>(&self, url: Result<String, Error>) -> Result<Vec<T>, Error> {
        let reply = self.client.send(Method::GET, &url?, None).await?;
        let list: List<T> = serde_json::from_slice(reply.bytes()).map_err(|error| Error::Reply(error.to_string()))?;
        Ok(list.items.unwrap_or_default())
    }
}

fn served(group: &'static str, version: &'static str, plural: &str) -> Resource {
    Resource { group: group.into(), version: version.into(), plural: plural.to_owned().into(), namespaced: true }
}

/// The selector among a metric's own labels.
fn series(metric: &MetricIdentifier) -> Result<String, Fault> {
    let selector = metric.selector.as_deref().map(Selector::try_from).transpose();
    Ok(selector.map_err(|error| Fault::Selector(error.into()))?.unwrap_or_default().to_string())
}

fn found<T>(api: &'static str, answer: Result<Vec<T>, Error>) -> Result<Vec<T>, Fault> {
    let items = answer.map_err(|error| Fault::Request(api, Arc::new(error)))?;
    if items.is_empty() { Err(Fault::Empty(api)) } else { Ok(items) }
}
