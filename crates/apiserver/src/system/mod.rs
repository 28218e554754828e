//! The URLs that are about the server and not about objects.

mod discovery;
pub(crate) mod health;
mod openapi;

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::Bytes;
use http::header::{ETAG, IF_NONE_MATCH, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
pub(crate) use openapi::{OpenApi, describer};
use ring::digest;
use serde_json::json;
use setpoint_api::version::Info;
use setpoint_api::{json, table};

use crate::authn::service_account::discovery as issuer;
use crate::dispatch::Exchange;
use crate::error::ApiError;
use crate::media::{Form, JSON};
use crate::server::Shared;
use crate::{Body, Response, render, telemetry};

/// The minor version of Kubernetes whose API is served, and the release that it was checked against.
const MINOR: u32 = 34;
const RELEASE: &str = "v1.34.3";

pub(crate) async fn answer(
    server: &Arc<Shared>,
    method: &Method,
    path: &str,
    exchange: Exchange<'_>,
) -> Result<Response, ApiError> {
    let segments = Vec::from_iter(path.trim_matches('/').split('/'));
    if matches!(segments[..], ["" | "apis" | "openapi", ..]) {
        server.definitions.settle().await;
    }
    let found = match segments[..] {
        [""] => Some(json_document(root(server))?),
        ["version"] => Some(json_document(json::to_vec(&version()))?),
        [probe @ ("healthz" | "livez" | "readyz"), ref check @ ..] => {
            health::answer(server, probe, check, exchange.query)
        }
        ["metrics"] => Some(Box::pin(telemetry::answer(server)).await?),
        ["openapi", ref rest @ ..] => openapi::answer(server, rest, &exchange)?,
        [".well-known" | "openid", ..] => issuer::answer(server, path.trim_matches('/')),
        ["api" | "apis", ..] => discovery::answer(server, &segments, &exchange)?,
        _ => None,
    };
    match (found, &segments[..]) {
        (Some(_), _) if ![Method::GET, Method::HEAD].contains(method) => Err(ApiError::method_not_allowed(method)),
        (Some(response), _) => Ok(response),
        (None, ["api", ..]) => not_found(""),
        (None, ["apis", group, ..]) => not_found(group),
        (None, _) => Ok(no_such_page()),
    }
}

/// Within a built-in group the answer is a `Status`; elsewhere it is plain text, as from Kubernetes.
pub(crate) fn not_found(group: &str) -> Result<Response, ApiError> {
    let is_served = table::group_versions().iter().any(|version| version.group == group);
    if is_served { Err(ApiError::no_such_resource()) } else { Ok(no_such_page()) }
}

fn no_such_page() -> Response {
    plain_text(StatusCode::NOT_FOUND, "404 page not found\n".into())
}

pub(crate) fn plain_text(code: StatusCode, text: String) -> Response {
    let mut response = Body::whole(text).reply(code, "text/plain; charset=utf-8");
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

fn json_document(json: Vec<u8>) -> Result<Response, ApiError> {
    let text = render::text(json.into(), Form { pretty: true, ..Form::default() })?;
    Ok(Body::whole(text).reply(StatusCode::OK, JSON))
}

fn root(server: &Shared) -> Vec<u8> {
    let fixed =
        ["healthz", "livez", "metrics", "readyz", "openapi/v2", "openapi/v3"].iter().chain(issuer::paths(server));
    let paths = openapi::paths(server).chain(discovery::registered_paths(server));
    let paths = paths.chain(fixed.map(|&path| path.into())).map(|path| format!("/{path}"));
    json!({"paths": std::collections::BTreeSet::from_iter(paths)}).to_string().into_bytes()
}

pub(crate) fn version() -> Info {
    let system = if cfg!(target_os = "macos") { "darwin" } else { std::env::consts::OS };
    let architecture = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    Info {
        major: "1".into(),
        minor: MINOR.to_string(),
        emulation_major: "1".into(),
        emulation_minor: MINOR.to_string(),
        min_compatibility_major: "1".into(),
        min_compatibility_minor: (MINOR - 1).to_string(),
        git_version: RELEASE.into(),
        compiler: concat!("rustc, setpoint ", env!("CARGO_PKG_VERSION")).into(),
        platform: format!("{system}/{architecture}"),
        ..Info::default()
    }
}

/// A document that clients cache, and the hash by which they ask whether it has changed.
struct Tagged {
    bytes: Bytes,
    hash: String,
}

impl Tagged {
    fn new(bytes: Bytes) -> Self {
        Self { hash: hash(&bytes), bytes }
    }

    fn reply(&self, request: &HeaderMap, content_type: &'static str) -> Response {
        tagged_reply(&self.hash, Body::whole(self.bytes.clone()), request, content_type)
    }
}

pub(crate) fn hash(bytes: &[u8]) -> String {
    URL_SAFE_NO_PAD.encode(digest::digest(&digest::SHA256, bytes))
}

/// `body`, unless the client holds it already.
fn tagged_reply(hash: &str, body: Body, request: &HeaderMap, content_type: &'static str) -> Response {
    let tag = format!("\"{hash}\"");
    let mut response = match request.get(IF_NONE_MATCH) {
        Some(held) if *held == tag => Body::whole("").reply(StatusCode::NOT_MODIFIED, content_type),
        _ => body.reply(StatusCode::OK, content_type),
    };
    response.headers_mut().extend(HeaderValue::try_from(tag).map(|tag| (ETAG, tag)));
    response
}
