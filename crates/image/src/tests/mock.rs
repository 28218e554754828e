//! A registry on loopback, whose answers a test can overrule.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Method, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::archive::Tar;
use crate::digest::Digest;

pub(crate) type Reply = Response<Full<Bytes>>;
type Rule = Box<dyn FnMut(&Seen, Option<&[u8]>) -> Option<Reply> + Send>;

#[derive(Clone, Debug)]
pub(crate) struct Seen {
    pub(crate) method: Method,
    /// With the query.
    pub(crate) path: String,
    pub(crate) headers: HeaderMap,
    pub(crate) body: String,
}

impl Seen {
    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

#[derive(Clone)]
pub(crate) struct Mock {
    pub(crate) address: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// By tag or digest, whatever the repository.
    content: HashMap<String, Vec<u8>>,
    seen: Vec<Seen>,
    rule: Option<Rule>,
}

pub(crate) fn reply(status: u16, headers: &[(&str, &str)], body: &[u8]) -> Option<Reply> {
    let builder = headers.iter().fold(Response::builder(), |builder, (name, value)| builder.header(*name, *value));
    Some(builder.status(status).body(Full::from(body.to_vec())).unwrap())
}

impl Mock {
    pub(crate) async fn start(tls: Option<TlsAcceptor>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mock = Self { address: listener.local_addr().unwrap().to_string(), state: Arc::default() };
        let served = mock.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let (mock, tls) = (served.clone(), tls.clone());
                tokio::spawn(async move {
                    let service = hyper::service::service_fn(|request| mock.answer(request));
                    let server = http1::Builder::new();
                    Some(match tls {
                        Some(tls) => {
                            server.serve_connection(TokioIo::new(tls.accept(socket).await.ok()?), service).await
                        }
                        None => server.serve_connection(TokioIo::new(socket), service).await,
                    })
                });
            }
        });
        mock
    }

    async fn answer(&self, request: Request<Incoming>) -> Result<Reply, Infallible> {
        let (head, body) = request.into_parts();
        let body = String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap();
        let seen = Seen { method: head.method, path: head.uri.to_string(), headers: head.headers, body };
        let state = &mut *self.state.lock();
        let content = state.content.get(seen.path.rsplit('/').next().unwrap()).map(Vec::as_slice);
        let ruled = state.rule.as_mut().and_then(|rule| rule(&seen, content));
        let usual = match content {
            Some(content) => reply(200, &[], content),
            None => reply(404, &[], br#"{"errors":[{"message":"manifest unknown"}]}"#),
        };
        state.seen.push(seen);
        Ok(ruled.or(usual).unwrap())
    }

    /// `rule` is given each request, and what would be served.
    pub(crate) fn rule(&self, rule: impl FnMut(&Seen, Option<&[u8]>) -> Option<Reply> + Send + 'static) {
        self.state.lock().rule = Some(Box::new(rule));
    }

    /// The requests so far whose path has `text` in it.
    pub(crate) fn seen(&self, text: &str) -> Vec<Seen> {
        self.state.lock().seen.iter().filter(|seen| seen.path.contains(text)).cloned().collect()
    }

    /// Returns the descriptor.
    pub(crate) fn put(&self, content: &[u8]) -> Value {
        self.state.lock().content.insert(Digest::of(content).to_string(), content.to_vec());
        json!({"mediaType": "application/octet-stream", "digest": Digest::of(content), "size": content.len()})
    }

    /// Returns the image's name.
    pub(crate) fn tag(&self, tag: &str, document: &Value) -> String {
        self.put(document.to_string().as_bytes());
        self.state.lock().content.insert(tag.into(), document.to_string().into());
        format!("{}/app:{tag}", self.address)
    }

    pub(crate) fn manifest(&self, layers: &[&Tar]) -> Value {
        let contents: Vec<_> = layers.iter().map(|tar| Digest::of(&tar.0)).collect();
        let run = json!({"User": "app:staff", "Cmd": ["sh"], "Entrypoint": null, "Volumes": {"/data": {}}});
        let config = json!({"os": "linux", "config": run, "rootfs": {"diff_ids": contents}});
        let layers: Vec<_> = layers.iter().map(|tar| self.put(&tar.0)).collect();
        json!({"schemaVersion": 2, "config": self.put(config.to_string().as_bytes()), "layers": layers})
    }

    pub(crate) fn publish(&self, tag: &str, layers: &[&Tar]) -> String {
        self.tag(tag, &self.manifest(layers))
    }
}
