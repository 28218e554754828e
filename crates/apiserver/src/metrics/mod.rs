//! `metrics.k8s.io`, for `kubectl top` and the autoscaler, with no add-on.
//!
//! Nothing is stored and nothing is polled: a request asks the nodes that it concerns. The group is served only while
//! a node has a port to ask. It has no APIService, so one that is added for metrics-server takes over.

mod agents;
mod reports;
mod summary;

use std::collections::BTreeMap;
use std::sync::Arc;

use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use setpoint_api::core::v1::{Node, Pod};
use setpoint_api::meta::v1::TypeMeta;
use setpoint_api::{FieldSelector, Map, Selector, Time};
use setpoint_store::{Object, Revision};

use self::agents::Agents;
use self::reports::Reports;
use crate::dispatch::Exchange;
use crate::error::{About, ApiError};
use crate::media::{Encoding, Form};
use crate::registry::{Handler, Names, Place};
use crate::server::Shared;
use crate::special::Ask;
use crate::{Body, Response, render};

const GROUP: &str = "metrics.k8s.io";
const VERSION: &str = "v1beta1";

pub(crate) struct Metrics {
    places: [Arc<Place>; 2],
    agents: Agents,
    reports: Reports,
}

impl Default for Metrics {
    fn default() -> Self {
        let places = [place("nodes", "NodeMetrics", false), place("pods", "PodMetrics", true)];
        Self { places, agents: Agents::default(), reports: Reports::default() }
    }
}

fn place(plural: &str, kind: &str, namespaced: bool) -> Arc<Place> {
    let api_version = format!("{GROUP}/{VERSION}");
    let shown = TypeMeta::new(&api_version, kind);
    let names = Names {
        api_version,
        group: GROUP.into(),
        version: VERSION.into(),
        plural: plural.into(),
        singular: String::new(),
        kind: kind.into(),
        list_kind: format!("{kind}List"),
        namespaced,
        short_names: Vec::new(),
        categories: Vec::new(),
        storage_hash: String::new(),
        deprecation: None,
        is_custom: true,
    };
    Arc::new(Place { resource: Arc::new(names), subresource: "", verbs: &["get", "list"], shown })
}

/// For discovery.
pub(crate) fn places(server: &Shared) -> &[Arc<Place>] {
    let Metrics { places, agents, .. } = &server.metrics;
    if agents.exist(server.registry.of::<Node>().collection()) { places } else { &[] }
}

pub(crate) fn find(server: &Shared, address: [&str; 4]) -> Option<Handler> {
    let [GROUP, VERSION, plural, ""] = address else {
        return None;
    };
    let place = places(server).iter().find(|place| place.resource.plural == plural)?;
    Some(Handler::Special(place.clone(), |ask, exchange| Box::pin(answer(ask, exchange))))
}

async fn answer(ask: Ask, exchange: Exchange<'_>) -> Result<Response, ApiError> {
    // Clients that like protobuf best take JSON too.
    let offered = |form: Form| form.is_plain() && form.encoding != Encoding::Protobuf;
    let form = Form::negotiate(exchange.headers, exchange.query, offered)?;
    let names = &ask.place.resource;
    let chosen = chosen(&ask, &exchange)?;
    let mut items = if names.namespaced { of_pods(&ask, chosen).await } else { of_nodes(&ask, chosen).await };
    let (mut reply, kind) = match ask.name.as_str() {
        "" => (json!({"metadata": {}, "items": items}), &names.list_kind),
        name => (items.pop().ok_or_else(|| ApiError::not_found(About::object(names, name)))?, &names.kind),
    };
    (reply["apiVersion"], reply["kind"]) = (names.api_version.as_str().into(), kind.as_str().into());
    let text = render::text(reply.to_string().into(), form)?;
    Ok(Body::whole(text).reply(StatusCode::OK, form.encoding.media_type()))
}

/// The stored nodes or pods that the request is about.
fn chosen(ask: &Ask, exchange: &Exchange) -> Result<Vec<Arc<Object>>, ApiError> {
    let registry = &ask.server.registry;
    let served = if ask.place.resource.namespaced { registry.of::<Pod>() } else { registry.of::<Node>() };
    if !ask.name.is_empty() {
        return Ok(Vec::from_iter(served.collection().get(&ask.namespace, &ask.name)));
    }
    let unreadable = |name, cause| ApiError::bad_request(format_args!("cannot read the {name}: {cause}"));
    let text = |name| exchange.query.text(name);
    let labels: Selector = text("labelSelector").parse().map_err(|cause| unreadable("labelSelector", cause))?;
    let FieldSelector(fields) = text("fieldSelector").parse().map_err(|cause| unreadable("fieldSelector", cause))?;
    if let Some(term) = fields.iter().find(|term| !matches!(&*term.field, "metadata.name" | "metadata.namespace")) {
        return Err(ApiError::bad_request(format_args!("field label not supported: {}", term.field)));
    }
    let matches = |object: &Arc<Object>| {
        let value_of = |field| {
            if field == "metadata.name" { object.name() } else { object.namespace() }
        };
        fields.iter().all(|term| (value_of(&*term.field) == term.value) == term.equal)
            && labels.matches_with(|key| object.index().label(key))
    };
    let namespace = Some(ask.namespace.as_str()).filter(|namespace| !namespace.is_empty());
    Ok(served.collection().snapshot().range(namespace, None).filter(matches).collect())
}

/// A node that does not answer is left out.
async fn of_nodes(Ask { server, notes, .. }: &Ask, nodes: Vec<Arc<Object>>) -> Vec<Value> {
    let wanted = nodes.iter().map(|node| (node.name(), Revision::default())).collect();
    let reports = server.metrics.reports.of(server, notes, wanted).await;
    let item = |node: &Arc<Object>| Some(Outline::of(node)?.around(node, reports.get(node.name())?.of_node()?));
    nodes.iter().filter_map(item).collect()
}

/// Only the node that a pod is bound to has a say about it.
async fn of_pods(Ask { server, notes, .. }: &Ask, pods: Vec<Arc<Object>>) -> Vec<Value> {
    let endpoint = &server.registry.of::<Pod>().endpoint;
    let [node_at, phase_at] = ["spec.nodeName", "status.phase"].map(|field| endpoint.field_position(field));
    let running = pods.iter().filter(|pod| phase_at.and_then(|at| pod.index().field(at)) == Some("Running"));
    let running: Vec<_> = running.filter_map(|pod| Some((pod.index().field(node_at?)?, pod))).collect();
    let mut wanted = BTreeMap::new();
    for (node, pod) in &running {
        let newest: &mut Revision = wanted.entry(*node).or_default();
        *newest = pod.revision().max(*newest);
    }
    let reports = server.metrics.reports.of(server, notes, wanted).await;
    let mut items = Vec::new();
    for (node, pod) in running {
        items.extend(reports.get(node).and_then(|report| {
            let outline = Outline::of(pod)?;
            let usage = report.of_pod(&outline.metadata.uid)?;
            Some(outline.around(pod, usage))
        }));
        tokio::task::coop::consume_budget().await;
    }
    items
}

/// What is read of a stored node or pod.
#[derive(Deserialize)]
struct Outline {
    metadata: Metadata,
}

#[derive(Deserialize)]
struct Metadata {
    uid: String,
    #[serde(default)]
    labels: Map<String>,
}

impl Outline {
    fn of(object: &Object) -> Option<Self> {
        serde_json::from_slice(object.json()).ok()
    }

    /// Gives `usage` the object's name and labels.
    fn around(self, object: &Object, mut usage: Value) -> Value {
        usage["metadata"] = json!({"name": object.name(), "creationTimestamp": Time::now().to_string()});
        if !object.namespace().is_empty() {
            usage["metadata"]["namespace"] = object.namespace().into();
        }
        if !self.metadata.labels.is_empty() {
            usage["metadata"]["labels"] = json!(self.metadata.labels);
        }
        usage
    }
}
