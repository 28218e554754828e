//! Requests to the three metrics APIs. They are served by add-ons, which may be slow, dead or absent.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use setpoint_api::Selector;
use setpoint_api::autoscaling::v2::{MetricIdentifier, MetricSpec};
use setpoint_api::meta::v1::APIGroup;
use setpoint_reconcile::{Client, Error, Method, Resource};
use tokio::sync::OnceCell;

use super::lanes::{Lanes, PATIENCE};
use super::metric::{Fault, Metric, Reading, Source};
use super::replies::{self, List, Measurement, PodUsage};
use crate::inventory::Inventory;
use crate::scale::{self, group_of};

/// How many of one autoscaler's metrics are read at once.
const PER_AUTOSCALER: usize = 4;
const RESOURCE: Api = Api { name: "resource", group: "metrics.k8s.io" };
const CUSTOM: Api = Api { name: "custom", group: "custom.metrics.k8s.io" };
const EXTERNAL: Api = Api { name: "external", group: "external.metrics.k8s.io" };
const V1BETA1: &str = "v1beta1";
const V1BETA2: &str = "v1beta2";

struct Api {
    name: &'static str,
    group: &'static str,
}

pub(super) struct Sources {
    client: Client,
    inventory: Inventory,
    lanes: Lanes,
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
        Self { client, inventory, lanes: Lanes::default(), custom_version: Mutex::default() }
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
                    let url = served(RESOURCE, V1BETA1, "pods").url(namespace, &[], &[of_pods]);
                    self.ask(RESOURCE, self.list(url)).await
                };
                let pods = subject.usage.get_or_init(fetch).await.as_ref().map_err(Fault::clone)?;
                Ok(replies::usage(pods, name, container))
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
                let resource = served(EXTERNAL, V1BETA1, &metric.name.to_lowercase());
                let url = resource.url(namespace, &[], &[("labelSelector", &series(metric)?)]);
                Ok(replies::total(&self.ask(EXTERNAL, self.list(url)).await?))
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
        self.ask(CUSTOM, request).await
    }

    /// The inventory cannot tell: an adapter lists no resources until it has metrics, and some never do.
    async fn discover_custom(&self) -> Result<&'static str, Error> {
        let group: APIGroup =
            self.client.send(Method::GET, &format!("/apis/{}", CUSTOM.group), None).await?.decode()?;
        Ok(if group.versions().iter().any(|served| served.version == V1BETA2) { V1BETA2 } else { V1BETA1 })
    }

    /// The wait is bounded too, since the autoscaler may have other metrics to go by.
    async fn ask<T>(&self, api: Api, request: impl Future<Output = Result<Vec<T>, Error>>) -> Result<Vec<T>, Fault> {
        let answer = self.lanes.run_within(PATIENCE, api.group, request).await;
        let items = answer.map_err(|error| Fault::Request(api.name, Arc::new(error)))?;
        if items.is_empty() { Err(Fault::Empty(api.name)) } else { Ok(items) }
    }

    async fn list<T: DeserializeOwned>(&self, url: Result<String, Error>) -> Result<Vec<T>, Error> {
        let reply = self.client.send(Method::GET, &url?, None).await?;
        let list: List<T> = serde_json::from_slice(reply.bytes()).map_err(|error| Error::Reply(error.to_string()))?;
        Ok(list.items.unwrap_or_default())
    }
}

fn served(api: Api, version: &'static str, plural: &str) -> Resource {
    Resource { group: api.group.into(), version: version.into(), plural: plural.to_owned().into(), namespaced: true }
}

/// The selector among a metric's own labels.
fn series(metric: &MetricIdentifier) -> Result<String, Fault> {
    let selector = metric.selector.as_deref().map(Selector::try_from).transpose();
    Ok(selector.map_err(|error| Fault::Selector(error.into()))?.unwrap_or_default().to_string())
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use futures_util::future::join_all;
    use http::{Request, Response};
    use serde_json::{Value, json};
    use setpoint_reconcile::RequestBody;

    use super::super::fixtures::{cpu, external};
    use super::super::lanes::WIDTH;
    use super::*;
    use crate::fixtures::object;

    type Log = Arc<Mutex<Vec<String>>>;

    /// Logs each request. It serves custom metrics at `versions`, and never answers for the metric `queue`.
    fn server(versions: &[&str]) -> (Sources, Log) {
        let (log, versions) = (Log::default(), Vec::from_iter(versions.iter().map(|it| json!({"version": it}))));
        let answer = json!({"versions": versions, "items": [{"metadata": {}, "value": "1"}]}).to_string();
        let heard = Arc::clone(&log);
        let service = tower::service_fn(move |request: Request<RequestBody>| {
            heard.lock().push(request.uri().to_string());
            let body = RequestBody::from(answer.clone().into_bytes());
            async move {
                if request.uri().path().ends_with("/queue") {
                    std::future::pending::<()>().await;
                }
                Ok::<_, Infallible>(Response::new(body))
            }
        });
        (Sources::new(Client::in_process(service, "test"), Inventory::default()), log)
    }

    async fn read(sources: &Sources, specs: &[Value]) -> Vec<Result<Reading, Fault>> {
        sources.read_all("shop", &"app=web".parse().unwrap(), &object::<Vec<_>>(specs.into())).await
    }

    fn named(name: &str) -> [Value; 3] {
        let source = json!({
            "metric": {"name": name, "selector": {"matchLabels": {"a": "b"}}},
            "describedObject": {"kind": "Namespace", "name": "other"},
            "target": {"type": "AverageValue", "averageValue": "1"},
        });
        ["Pods", "Object", "External"].map(|type_| json!({"type": type_, type_.to_lowercase(): source}))
    }

    #[tokio::test]
    async fn names_and_selectors_stay_text_in_the_newest_version_served() {
        for (versions, version) in [(&[V1BETA1, V1BETA2][..], V1BETA2), (&[V1BETA1], V1BETA1)] {
            let (sources, log) = server(versions);
            for spec in named("A b?c=%") {
                assert!(read(&sources, &[spec]).await[0].is_ok());
            }
            assert!(read(&sources, &[cpu(50), cpu(60)]).await.iter().all(Result::is_ok));
            let (custom, name) = (format!("/apis/custom.metrics.k8s.io/{version}/namespaces/shop"), "%20b%3Fc%3D%25");
            let expected = [
                "/apis/custom.metrics.k8s.io".into(),
                format!("{custom}/pods/%2A/A{name}?labelSelector=app%3Dweb&metricLabelSelector=a%3Db"),
                format!("{custom}/metrics/A{name}?metricLabelSelector=a%3Db"),
                format!("/apis/external.metrics.k8s.io/v1beta1/namespaces/shop/a{name}?labelSelector=a%3Db"),
                "/apis/metrics.k8s.io/v1beta1/namespaces/shop/pods?labelSelector=app%3Dweb".into(),
            ];
            assert_eq!(*log.lock(), expected);
        }
    }

    #[tokio::test]
    async fn a_name_that_would_leave_its_path_is_not_sent() {
        let (sources, log) = server(&[V1BETA2]);
        for name in ["..", "../other/queue", ""] {
            assert!(read(&sources, &named(name)).await.iter().all(Result::is_err), "{name}");
        }
        assert!(log.lock().iter().all(|url| url == "/apis/custom.metrics.k8s.io"));
    }

    #[tokio::test(start_paused = true)]
    async fn a_dead_api_holds_up_only_those_who_ask_it_and_not_for_long() {
        let ((sources, log), began) = (server(&[]), tokio::time::Instant::now());
        let queue = [external("value", "1")];
        let stuck = join_all((0..10 * WIDTH).map(|_| read(&sources, &queue)));
        let other = async {
            tokio::time::sleep(PATIENCE / 2).await;
            assert!(read(&sources, &[cpu(50)]).await[0].is_ok());
            assert_eq!((log.lock().len(), began.elapsed()), (WIDTH + 1, PATIENCE / 2));
        };
        assert!(tokio::join!(stuck, other).0.iter().flatten().all(Result::is_err));
        assert!(began.elapsed() <= 2 * PATIENCE);
    }
}
