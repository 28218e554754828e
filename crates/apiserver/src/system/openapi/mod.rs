//! `/openapi/v2`, and `/openapi/v3` with a document for each path in its index.
//!
//! A document's hash comes from its [`Outline`], so the index and a 304 build nothing. Its bytes are streamed from
//! [`parts`], each built on first use, so no whole document is ever held.

mod outline;
mod parts;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, future, stream};
use http::HeaderValue;
use http::header::{ACCEPT, CACHE_CONTROL, VARY};
use outline::Outline;
pub(crate) use parts::OpenApi;
use serde_json::json;
use setpoint_api::table;
use setpoint_schema::openapi::{Dialect, Format, Frame};

use super::{MINOR, Tagged, tagged_reply};
use crate::aggregation::{Registered, Table};
use crate::dispatch::Exchange;
use crate::error::ApiError;
use crate::media::JSON;
use crate::server::Shared;
use crate::{Body, Response};

const PROTOBUF_V2: &str = "application/com.github.proto-openapi.spec.v2.v1.0+protobuf";
const PROTOBUF_V3: &str = "application/com.github.proto-openapi.spec.v3.v1.0+protobuf";

/// `path` is what follows `/openapi`.
pub(super) fn answer(server: &Arc<Shared>, path: &[&str], exchange: &Exchange) -> Result<Option<Response>, ApiError> {
    let (dialect, protobuf_type, outline) = match path {
        ["v2"] => (Dialect::V2, PROTOBUF_V2, Some(outline::whole(server))),
        ["v3"] => return Ok(Some(index(server).reply(exchange.headers, JSON))),
        ["v3", rest @ ..] => (Dialect::V3, PROTOBUF_V3, outline::by_path(server).remove(&rest.join("/"))),
        _ => return Ok(None),
    };
    let Some(outline) = outline else { return Ok(None) };
    let accept = exchange.headers.get(ACCEPT).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let content_type = negotiate(accept, protobuf_type).ok_or_else(|| {
        ApiError::not_acceptable(format_args!("this document is offered as {JSON} and as {protobuf_type}"))
    })?;
    let (format, hash) = (Format { dialect, protobuf: content_type != JSON }, outline.hash());
    let tag = if format.protobuf { format!("{hash}.protobuf") } else { hash.clone() };
    let body = Body::chunks(document(server.clone(), outline, format));
    let mut response = tagged_reply(&tag, body, exchange.headers, content_type);
    response.headers_mut().insert(VARY, HeaderValue::from_static("Accept"));
    if exchange.query.text("hash") == hash {
        let forever = HeaderValue::from_static("public, max-age=31536000, immutable");
        response.headers_mut().insert(CACHE_CONTROL, forever);
    }
    Ok(Some(response))
}

/// The paths that have a v3 document, without a leading slash.
pub(super) fn paths(server: &Shared) -> impl Iterator<Item = String> {
    outline::by_path(server).into_keys()
}

/// The APIService whose back end has the v3 document at `path`.
pub(crate) fn describer(server: &Shared, path: &str) -> Option<Arc<Registered>> {
    remote_documents(&server.aggregator.table()).remove(path).map(|(registered, _)| registered.clone())
}

/// By path, with the hash of each. A built-in group's own document is never a back end's.
fn remote_documents(table: &Table) -> BTreeMap<String, (&Arc<Registered>, String)> {
    let mut documents = BTreeMap::new();
    for (registered, backend) in table.backends() {
        let catalog = backend.catalog();
        documents.extend(catalog.documents.iter().map(|(path, hash)| (path.clone(), (registered, hash.clone()))));
    }
    let is_built_in = |group: &str| table::group_versions().iter().any(|it| it.group == group);
    documents.retain(|path: &String, _| !path.strip_prefix("apis/").is_some_and(is_built_in));
    documents
}

fn index(server: &Shared) -> Tagged {
    let table = server.aggregator.table();
    let own = outline::by_path(server).into_iter().map(|(path, outline)| (path, outline.hash()));
    let remote = remote_documents(&table).into_iter().map(|(path, (_, hash))| (path, hash));
    let links = own.chain(remote).map(|(path, hash)| {
        let link = json!({"serverRelativeURL": format!("/openapi/v3/{path}?hash={hash}")});
        (path, link)
    });
    Tagged::new(json!({"paths": BTreeMap::from_iter(links)}).to_string().into())
}

/// The best-liked of JSON and `protobuf`, which older clients spell with an `@`.
fn negotiate(accept: &str, protobuf: &'static str) -> Option<&'static str> {
    let clauses = accept.split(',').filter_map(|clause| {
        let mut parts = clause.split(';').map(str::trim);
        let named = parts.next()?;
        let offered = match named {
            "" | "*/*" | "application/*" | JSON => JSON,
            _ => (named.replace('@', ".") == protobuf).then_some(protobuf)?,
        };
        let quality = parts.find_map(|part| part.strip_prefix("q=")?.parse().ok()).unwrap_or(1.0_f32);
        Some(((quality, !named.contains('*')), offered))
    });
    clauses.reduce(|best, next| if next.0 > best.0 { next } else { best }).map(|(_, offered)| offered)
}

fn document(server: Arc<Shared>, outline: Outline, format: Format) -> impl Stream<Item = Result<Bytes, ApiError>> {
    let Frame { openings, separator, end } = Frame::new(format, &format!("1.{MINOR}"));
    let just = |bytes: Bytes| stream::iter([Ok(bytes)]);
    let sources = outline.into_sources();
    let sections = stream::iter(openings.into_iter().enumerate()).flat_map(move |(section, opening)| {
        let server = server.clone();
        let entries = stream::iter(sources.clone()).then(move |source| {
            let server = server.clone();
            async move { parts::get(&server, &source, format).await.map(|part| part[section].clone()) }
        });
        let entries = entries.try_filter(|entries| future::ready(!entries.is_empty()));
        let separated = entries.flat_map(move |entries| stream::iter([Ok(Bytes::from_static(separator)), entries]));
        just(opening.into()).chain(separated.skip(1))
    });
    sections.chain(just(end.into())).try_filter(|chunk| future::ready(!chunk.is_empty()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn protobuf_is_sent_only_to_those_who_prefer_it() {
        for (accept, expected) in [
            ("", Some(JSON)),
            ("application/json, */*", Some(JSON)),
            ("application/com.github.proto-openapi.spec.v2@v1.0+protobuf", Some(PROTOBUF_V2)),
            (&format!("*/*, {PROTOBUF_V2}"), Some(PROTOBUF_V2)),
            (&format!("{PROTOBUF_V2};q=0.5, */*"), Some(JSON)),
            (PROTOBUF_V3, None),
            ("application/yaml", None),
        ] {
            assert_eq!(negotiate(accept, PROTOBUF_V2), expected, "{accept}");
        }
    }
}
