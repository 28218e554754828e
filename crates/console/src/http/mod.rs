//! Connections and routes. No route reads a body, or makes the console write to the cluster.

mod assets;
mod guard;
mod keys;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderValue, Method, Request, StatusCode};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
pub(crate) use keys::Keys;
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::views::{Parameters, View, Views};

/// Each carries one request at a time. Further ones wait in the kernel's queue.
const MOST_CONNECTIONS: usize = 64;
const LONGEST_HEAD: usize = 16 << 10;
/// For a request's head, and so for an idle connection too.
const PATIENCE: Duration = Duration::from_secs(10);

const JSON: &str = "application/json";

type Response = http::Response<Full<Bytes>>;

pub(crate) struct Site {
    pub(crate) keys: Keys,
    pub(crate) views: Views,
}

pub(crate) async fn serve(listener: TcpListener, site: Arc<Site>) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < MOST_CONNECTIONS => match accepted {
                Ok((stream, _)) => drop(connections.spawn(converse(stream, Arc::clone(&site)))),
                // Out of file descriptors, most likely.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            },
        }
    }
}

async fn converse(stream: TcpStream, site: Arc<Site>) {
    let site = &site;
    let service = service_fn(move |request: Request<_>| async move {
        let mut response = site.route(&request.into_parts().0).await;
        guard::protect(response.headers_mut());
        Ok::<_, Infallible>(response)
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(LONGEST_HEAD);
    // A browser that goes away is no news.
    let _ = stream.set_nodelay(true);
    let _ = builder.serve_connection(TokioIo::new(stream), service).await;
}

impl Site {
    async fn route(&self, request: &Parts) -> Response {
        if !guard::is_from_here(&request.headers) {
            return refusal(StatusCode::FORBIDDEN, "The console answers only its own page, at 127.0.0.1 or localhost.");
        }
        let (path, credential) = (request.uri.path(), guard::credential(&request.headers));
        match (&request.method, path.strip_prefix("/api/")) {
            (&Method::POST, Some("session")) => self.sign_in(credential),
            (&Method::GET, Some(_)) if !self.keys.is_session(credential) => {
                refusal(StatusCode::UNAUTHORIZED, "Open the latest link that `setpoint console` has printed.")
            }
            (&Method::GET, Some(name)) => self.show(name, request.uri.query().unwrap_or_default()).await,
            (&Method::GET, None) => match assets::find(path) {
                Some((media_type, text)) => reply(StatusCode::OK, media_type, text),
                None => refusal(StatusCode::NOT_FOUND, "There is no such file."),
            },
            _ => refusal(StatusCode::METHOD_NOT_ALLOWED, "The console only reads."),
        }
    }

    fn sign_in(&self, token: &str) -> Response {
        match self.keys.redeem(token) {
            Ok(Some(session)) => reply(StatusCode::OK, JSON, json!({"session": session}).to_string()),
            Ok(None) => refusal(StatusCode::UNAUTHORIZED, "This link has been used, or is another console's."),
            Err(error) => refusal(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
        }
    }

    async fn show(&self, name: &str, query: &str) -> Response {
        let parameters = Parameters::parse(query);
        let Some(view) = View::named(name, &parameters) else {
            return refusal(StatusCode::NOT_FOUND, "There is no such view.");
        };
        match self.views.next(&view, parameters.get("seen")).await {
            Some(json) => reply(StatusCode::OK, JSON, json),
            None => reply(StatusCode::NO_CONTENT, JSON, ""),
        }
    }
}

fn refusal(code: StatusCode, reason: impl Into<Bytes>) -> Response {
    reply(code, "text/plain; charset=utf-8", reason)
}

fn reply(code: StatusCode, media_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = code;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}
