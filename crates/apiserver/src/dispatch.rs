//! The one door: each request is routed, authorized and handed to its verb.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use http::header::{CACHE_CONTROL, RETRY_AFTER, WARNING};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Request};
use percent_encoding::percent_decode_str;
use setpoint_api::names;
use setpoint_kinds::rbac::Access;

use crate::auth::User;
use crate::body::RequestBody;
use crate::error::{About, ApiError};
use crate::media::Form;
use crate::query::Query;
use crate::registry::Handler;
use crate::route::{Route, Verb};
use crate::server::{Call, Shared};
use crate::special::Ask;
use crate::{Response, deadline, read, render, system, write};

/// Clients and proxies limit the size of a reply's headers, so warnings are cut to these: each, and together.
const MAX_WARNING_BYTES: (usize, usize) = (1024, 8192);

/// What a verb's handler may look at, and add to.
pub(crate) struct Exchange<'a> {
    pub(crate) headers: &'a HeaderMap,
    pub(crate) query: &'a Query,
    pub(crate) body: &'a mut RequestBody,
    /// Sent with the reply, whether it is a refusal or not.
    pub(crate) warnings: &'a mut Vec<String>,
}

/// Answers a request from `caller`, or tells the caller why the transport turned it away.
pub(crate) async fn answer(
    server: Arc<Shared>,
    caller: Result<User, ApiError>,
    request: Request<RequestBody>,
) -> Response {
    let (head, mut body) = request.into_parts();
    let (query, mut warnings) = (Query::parse(head.uri.query().unwrap_or_default()), Vec::new());
    let exchange = Exchange { headers: &head.headers, query: &query, body: &mut body, warnings: &mut warnings };
    let timeout = timeout(&head, &query);
    let limit = *timeout.as_ref().unwrap_or(&deadline::LONGEST);
    let caller = caller.and_then(|user| timeout.map(|_| user));
    let work = AssertUnwindSafe(async { handle(server, caller?, &head, exchange).await }).catch_unwind();
    let outcome = match tokio::time::timeout(limit, work).await {
        Ok(Ok(outcome)) => outcome,
        Ok(Err(_panic)) => Err(ApiError::internal("the handler failed; the server's log has the details")),
        Err(_) => Err(ApiError::timeout(format_args!("the request took more than {limit:?}"))),
    };
    body.discard().await;
    let mut response = outcome.unwrap_or_else(|error| refuse(&error, &head, &query));
    response.headers_mut().entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-cache, private"));
    add_warnings(response.headers_mut(), &warnings);
    response
}

/// A watch has `timeoutSeconds` instead.
fn timeout(head: &Parts, query: &Query) -> Result<Duration, ApiError> {
    let is_watch =
        || Route::parse(&head.method, head.uri.path(), query).is_some_and(|it| matches!(it.verb, Verb::Watch));
    query.find("timeout").filter(|_| !is_watch()).map_or(Ok(deadline::LONGEST), deadline::parse)
}

async fn handle(server: Arc<Shared>, user: User, head: &Parts, exchange: Exchange<'_>) -> Result<Response, ApiError> {
    refuse_impersonation(&head.headers)?;
    let path = percent_decode_str(head.uri.path()).decode_utf8_lossy();
    let Some(route) = Route::parse(&head.method, &path, exchange.query) else {
        let verb = head.method.as_str().to_ascii_lowercase();
        server.rbac.authorize(&user, "", &Access::Path { verb: &verb, path: &path })?;
        return system::answer(&server, &head.method, &path, exchange).await;
    };
    server.rbac.authorize(&user, route.scope(), &route.access())?;
    let address = [route.group, route.version, route.resource, route.subresource];
    let handler = match server.registry.find(address) {
        None => server.definitions.find(address, false).await.map(Handler::Stored),
        built_in => built_in,
    };
    let Some(handler) = handler.filter(|handler| handler.place().fits(&route)) else {
        // A custom kind answers for a subresource that it lacks as it does for a missing object.
        let owner = server.definitions.find([route.group, route.version, route.resource, ""], false).await;
        return match owner.filter(|_| !route.subresource.is_empty()) {
            Some(owner) => Err(ApiError::not_found(About::object(owner.resource(), route.name))),
            None => system::not_found(route.group),
        };
    };
    exchange.warnings.extend(handler.place().resource.deprecation.clone());
    if !handler.place().allows(&route) {
        return Err(ApiError::method_not_allowed(&head.method));
    }
    if let Err(why) = Some(route.name).filter(|name| !name.is_empty()).map_or(Ok(()), names::path_segment) {
        return Err(ApiError::bad_request(format_args!("the name {:?} {why}", route.name)));
    }
    server.store.barrier().await?;
    let (namespace, name) = (route.namespace.into(), route.name.into());
    let call = match handler {
        Handler::Stored(served) => Call { server, user, served, namespace, name },
        Handler::Special(place, answer) => {
            return answer(Ask { server, user, place, namespace, name }, exchange).await;
        }
    };
    match route.verb {
        Verb::Get => read::get(call, exchange).await,
        Verb::List => read::list(call, exchange).await,
        Verb::Watch => read::watch(call, exchange).await,
        Verb::Create | Verb::Update | Verb::Patch => write::write(call, route.verb, exchange).await,
        Verb::Delete => write::delete(call, exchange).await,
        Verb::DeleteCollection => write::delete_collection(call, exchange).await,
        Verb::Unknown => Err(ApiError::method_not_allowed(&head.method)),
    }
}

/// To ignore these headers would run the request with more rights than its sender meant to use.
fn refuse_impersonation(headers: &HeaderMap) -> Result<(), ApiError> {
    match headers.keys().find(|name| name.as_str().starts_with("impersonate-")) {
        None => Ok(()),
        Some(name) => {
            let nothing = About { group: "", kind: "", name: "" };
            Err(ApiError::forbidden(nothing, format_args!("this server does not support impersonation ({name})")))
        }
    }
}

fn refuse(error: &ApiError, head: &Parts, query: &Query) -> Response {
    if error.code() == http::StatusCode::INTERNAL_SERVER_ERROR {
        tracing::warn!(method = %head.method, path = ?head.uri.path(), error = ?error.0.message, "a request failed");
    }
    let form = Form::negotiate(&head.headers, query, |_| true).unwrap_or_default();
    let mut response = render::status(&error.0, error.code(), form);
    response.headers_mut().extend(error.retry_after().map(|seconds| (RETRY_AFTER, seconds.into())));
    response
}

fn add_warnings(headers: &mut HeaderMap, warnings: &[String]) {
    let (each, mut room) = MAX_WARNING_BYTES;
    for (position, warning) in warnings.iter().enumerate() {
        if warnings[..position].contains(warning) {
            continue;
        }
        let text = &warning[..warning.floor_char_boundary(each)];
        let Some(left) = room.checked_sub(text.len()) else { break };
        room = left;
        let quoted = text.replace('\\', r"\\").replace('"', r#"\""#).replace(char::is_control, " ");
        headers.extend(HeaderValue::from_bytes(format!("299 - \"{quoted}\"").as_bytes()).map(|value| (WARNING, value)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn warnings_stay_text_and_within_their_limit() {
        let mut headers = HeaderMap::new();
        let odd = String::from("a \"b\\\r\nSet-Cookie: c");
        add_warnings(&mut headers, &[odd.clone(), odd]);
        assert_eq!(Vec::from_iter(headers.get_all(WARNING)), [r#"299 - "a \"b\\  Set-Cookie: c""#]);

        let mut headers = HeaderMap::new();
        add_warnings(&mut headers, &Vec::from_iter((0..100).map(|number| format!("{number}{}", "é".repeat(9000)))));
        assert_eq!(headers.len(), 8);
    }
}
