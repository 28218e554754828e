//! An API server that only lists and watches.

use std::collections::BTreeMap;
use std::convert::Infallible;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::StreamBody;
use hyper::body::Frame;
use hyper::{Request, Response};
use serde_json::{Value, json};
use setpoint_reconcile::{Client, RequestBody};
use tokio::sync::watch;

/// Every event so far, with its resource. An event's version is its place, from 1.
#[derive(Clone, Default)]
pub(crate) struct Api(watch::Sender<Vec<(&'static str, Value)>>);

impl Api {
    pub(crate) fn put(&self, resource: &'static str, object: Value) {
        self.record(resource, "MODIFIED", object);
    }

    pub(crate) fn delete(&self, resource: &'static str, name: &str) {
        self.record(resource, "DELETED", super::object(name, json!({})));
    }

    pub(super) fn watches(&self) -> usize {
        self.0.receiver_count()
    }

    fn record(&self, resource: &'static str, type_: &str, mut object: Value) {
        self.0.send_modify(|events| {
            object["metadata"]["resourceVersion"] = (events.len() + 1).to_string().into();
            events.push((resource, json!({"type": type_, "object": object})));
        });
    }

    pub(crate) fn client(&self) -> Client {
        let api = self.clone();
        let serve = move |request: Request<RequestBody>| {
            let frames = api.answer(request.uri()).map(|line| Ok::<_, Infallible>(Frame::data(Bytes::from(line))));
            std::future::ready(Ok::<_, Infallible>(Response::new(StreamBody::new(frames))))
        };
        Client::in_process(tower::service_fn(serve), "test")
    }

    fn answer(&self, uri: &hyper::Uri) -> stream::BoxStream<'static, String> {
        let (path, query) = (uri.path().to_owned(), uri.query().unwrap_or_default());
        let only_here = query.contains("nodeName");
        let concerns = move |(resource, event): &&(&str, Value)| {
            path.ends_with(resource) && !(only_here && event["object"]["spec"]["nodeName"] == "there")
        };
        if !query.contains("watch=true") {
            let (events, mut items) = (self.0.borrow(), BTreeMap::new());
            for (_, event) in events.iter().filter(concerns) {
                let name = event["object"]["metadata"]["name"].to_string();
                items.insert(name, Some(&event["object"]).filter(|_| event["type"] != "DELETED"));
            }
            let items: Vec<_> = items.values().flatten().collect();
            let list = json!({"metadata": {"resourceVersion": events.len().to_string()}, "items": items});
            return stream::iter([list.to_string()]).boxed();
        }
        let seen: usize =
            query.split('&').find_map(|pair| pair.strip_prefix("resourceVersion=")?.parse().ok()).unwrap();
        let next = move |(mut events, seen): (watch::Receiver<Vec<_>>, usize)| {
            let concerns = concerns.clone();
            async move {
                let all = events.wait_for(|events| events.len() > seen).await.ok()?.clone();
                let lines = all[seen..].iter().filter(concerns).map(|(_, event)| format!("{event}\n")).collect();
                Some((lines, (events, all.len())))
            }
        };
        stream::unfold((self.0.subscribe(), seen), next).boxed()
    }
}
