//! The one door: each request is identified, authorized and handed to its verb.

use std::net::IpAddr;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use http::header::{CACHE_CONTROL, RETRY_AFTER};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Request, StatusCode, Version};
use percent_encoding::percent_decode_str;
use setpoint_api::names;
use setpoint_kinds::rbac::Access;
use setpoint_store::Failure;
use setpoint_telemetry::trace;

use crate::aggregation::proxy::Passage;
use crate::audit::{self, Trail};
use crate::authn::{self, Credentials, Proxy, impersonation};
use crate::authz::Question;
use crate::body::RequestBody;
use crate::error::{About, ApiError};
use crate::flow::{self, Link, Schema};
use crate::media::Form;
use crate::notes::Notes;
use crate::query::Query;
use crate::registry::Handler;
use crate::route::{Route, Verb};
use crate::server::{Call, Shared};
use crate::special::Ask;
use crate::telemetry::Measure;
use crate::{Response, User, deadline, metrics, read, render, system, write};

/// Which way a request came in.
#[derive(Clone)]
pub(crate) enum Origin {
    /// From a role in this process, whose handle is bound to the user.
    Inside(User),
    Network {
        credentials: Arc<Credentials>,
        /// Set if the client is a front proxy.
        proxy: Option<Proxy>,
        address: IpAddr,
        link: Arc<Link>,
    },
}

/// All that is known of a request before anyone is trusted.
pub(crate) struct Inquiry<'a> {
    pub(crate) origin: &'a Origin,
    pub(crate) head: &'a Parts,
    /// Percent-decoded.
    pub(crate) path: &'a str,
    pub(crate) query: &'a Query,
    /// `None` if the path names no resource.
    pub(crate) route: Option<Route<'a>>,
    pub(crate) notes: Notes,
    /// The flow schema that took it, once one has.
    pub(crate) schema: OnceLock<Arc<Schema>>,
    /// Who has sent it, once that is known.
    pub(crate) caller: OnceLock<User>,
}

/// What a verb's handler may look at.
pub(crate) struct Exchange<'a> {
    /// Percent-decoded.
    pub(crate) path: &'a str,
    pub(crate) headers: &'a HeaderMap,
    pub(crate) query: &'a Query,
    pub(crate) body: &'a mut RequestBody,
    /// For a request that is passed on.
    pub(crate) inquiry: &'a Inquiry<'a>,
}

pub(crate) async fn answer(server: Arc<Shared>, origin: Origin, request: Request<RequestBody>) -> Response {
    let (head, mut body) = request.into_parts();
    let path = percent_decode_str(head.uri.path()).decode_utf8_lossy();
    let query = Query::parse(head.uri.query().unwrap_or_default());
    let route = Route::parse(&head.method, &path, &query);
    let (notes, schema, caller) = Default::default();
    let inquiry = Inquiry { origin: &origin, head: &head, path: &path, query: &query, route, notes, schema, caller };
    let limit = inquiry.timeout(&server).unwrap_or(server.config.overload.request_timeout);
    let mut trail = Trail::new(&server, &inquiry);
    let measure = Measure::begin(&server, &inquiry);
    let work = AssertUnwindSafe(pass_the_door(server.clone(), &inquiry, &mut trail, &mut body)).catch_unwind();
    let outcome = tokio::time::timeout(limit, trace::within(measure.span(), work)).await;
    let has_panicked = matches!(outcome, Ok(Err(_)));
    let outcome = match outcome {
        Ok(Ok(outcome)) => outcome,
        Ok(Err(_panic)) => Err(ApiError::internal("the handler failed; the server's log has the details")),
        Err(_) => Err(ApiError::timeout(format_args!("the request took more than {limit:?}"))),
    };
    // HTTP/2 can tell a client to stop sending, which is better than to read what there was no time for.
    if head.version != Version::HTTP_2 || !outcome.as_ref().is_err_and(|it| it.code() == StatusCode::TOO_MANY_REQUESTS)
    {
        body.discard().await;
    }
    let mut response = outcome.unwrap_or_else(|error| trace::enter(measure.span(), || refuse(&error, &inquiry)));
    response.headers_mut().entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-cache, private"));
    inquiry.schema.get().inspect(|schema| schema.sign(response.headers_mut()));
    inquiry.notes.send_warnings(response.headers_mut());
    let response = trail.close(&inquiry, response, has_panicked).await;
    measure.end(&server, &inquiry, response)
}

/// A stranger is not told where etcd is.
async fn explain(server: &Arc<Shared>, inquiry: &Inquiry<'_>, failure: Failure) -> ApiError {
    let is_known = authn::identify(server, inquiry).await.is_ok_and(|user| user.is_in("system:authenticated"));
    if is_known || !server.store.is_shared() {
        failure
    } else {
        Failure::Unreachable("the server's log has more".into())
    }
    .into()
}

/// The checks that every request passes, in their order.
async fn pass_the_door(
    server: Arc<Shared>,
    inquiry: &Inquiry<'_>,
    trail: &mut Trail,
    body: &mut RequestBody,
) -> Result<Response, ApiError> {
    // First, so that tokens, roles and definitions also count from the moment that any server acknowledged them.
    if inquiry.must_be_current()
        && let Err(failure) = server.store.barrier().await
    {
        return Err(Box::pin(explain(&server, inquiry, failure)).await);
    }
    let caller = authn::identify(&server, inquiry).await?;
    inquiry.caller.get_or_init(|| caller.clone());
    trail.open(inquiry, &caller).await?;
    let timeout = inquiry.timeout(&server)?;
    let impersonated = impersonation::impersonate(&server, &caller, &inquiry.head.headers).await?;
    let user = impersonated.inspect(|user| trail.impersonates(user)).unwrap_or(caller);
    let pass = flow::admit(&server, inquiry, &user, body.length(), timeout).await?;
    inquiry.question(&user).require_noting(&server, &inquiry.notes).await?;
    if let Some(passage) = Passage::find(&server, inquiry.path) {
        let pass = pass.step_aside();
        return Ok(pass.hand_to(Box::pin(passage.pass(&server, &user, inquiry, trail.id(), body)).await?));
    }
    let exchange = Exchange { path: inquiry.path, headers: &inquiry.head.headers, query: inquiry.query, body, inquiry };
    let response = match &inquiry.route {
        // Boxed, so that a request which waits for a seat is small.
        Some(route) => Box::pin(serve(server, user, inquiry, route, exchange)).await?,
        None => {
            let mut response = Box::pin(system::answer(&server, &inquiry.head.method, inquiry.path, exchange)).await?;
            if inquiry.path == "/readyz" {
                system::health::name_servers(&server, &user, &mut response);
            }
            response
        }
    };
    Ok(pass.hand_to(response))
}

impl Inquiry<'_> {
    /// The verb and the resource or path, as roles, audit rules and flow schemas name them.
    pub(crate) fn access(&self) -> Access<'_> {
        let verb = match self.head.method.as_str() {
            "GET" => "get",
            "HEAD" => "head",
            "POST" => "post",
            "PUT" => "put",
            "PATCH" => "patch",
            "DELETE" => "delete",
            "OPTIONS" => "options",
            _ => "",
        };
        self.route.as_ref().map_or(Access::Path { verb, path: self.path }, Route::access)
    }

    /// The namespace that goes with [`Self::access`]. Empty for what concerns the whole cluster.
    pub(crate) fn scope(&self) -> &str {
        self.route.as_ref().map_or("", Route::scope)
    }

    /// Whether its reply may go on for as long as the client likes.
    pub(crate) fn is_long_running(&self) -> bool {
        let streams = |route: &Route| ["attach", "exec", "log", "portforward", "proxy"].contains(&route.subresource);
        self.route.as_ref().is_some_and(|route| route.verb == Verb::Watch || streams(route))
    }

    /// The others are answered from memory even while etcd is away.
    fn must_be_current(&self) -> bool {
        match &self.route {
            Some(route) => {
                let is_plain_read = matches!(route.verb, Verb::Get | Verb::List) && route.subresource.is_empty();
                !is_plain_read || self.query.text("resourceVersion") != "0"
            }
            None => self.path.starts_with("/api") || self.path.starts_with("/openapi"),
        }
    }

    fn question<'a>(&'a self, user: &'a User) -> Question<'a> {
        let Some(route) = &self.route else { return Question::new(user, "", self.access()) };
        let selector = |name| if route.selects { self.query.text(name) } else { "" };
        Question {
            version: route.version,
            field_selector: selector("fieldSelector"),
            label_selector: selector("labelSelector"),
            ..Question::new(user, route.scope(), route.access())
        }
    }

    /// A watch has `timeoutSeconds` instead, and the query of a proxied request is its destination's.
    fn timeout(&self, server: &Shared) -> Result<Duration, ApiError> {
        let has_none = self.route.as_ref().is_some_and(|it| it.verb == Verb::Watch || it.subresource == "proxy");
        deadline::parse(if has_none { "" } else { self.query.text("timeout") }, server.config.overload.request_timeout)
    }
}

/// Hands an authorized request for a resource to its verb.
async fn serve(
    server: Arc<Shared>,
    user: User,
    inquiry: &Inquiry<'_>,
    route: &Route<'_>,
    exchange: Exchange<'_>,
) -> Result<Response, ApiError> {
    let (head, notes) = (inquiry.head, inquiry.notes.clone());
    let address = [route.group, route.version, route.resource, route.subresource];
    let handler = match server.registry.find(address).or_else(|| metrics::find(&server, address)) {
        None => server.definitions.find(address, false).await.map(Handler::Stored),
        built_in => built_in,
    };
    let Some(handler) = handler.filter(|handler| handler.place().fits(route)) else {
        server.definitions.check_loaded(route.group, route.resource)?;
        // A custom kind answers for a subresource that it lacks as it does for a missing object.
        let owner = server.definitions.find([route.group, route.version, route.resource, ""], false).await;
        return match owner.filter(|_| !route.subresource.is_empty()) {
            Some(owner) => Err(ApiError::not_found(About::object(owner.resource(), route.name))),
            None => system::not_found(route.group),
        };
    };
    if let Some(warning) = &handler.place().resource.deprecation {
        notes.warn(warning);
        notes.annotate("k8s.io/deprecated", "true");
    }
    // These have no verb of their own, and only a proxy takes them.
    let is_odd = [http::Method::HEAD, http::Method::OPTIONS].contains(&head.method);
    if !(if is_odd { route.subresource == "proxy" } else { handler.place().allows(route) }) {
        return Err(ApiError::method_not_allowed(&head.method));
    }
    if let Err(why) = Some(route.name).filter(|name| !name.is_empty()).map_or(Ok(()), names::path_segment) {
        return Err(ApiError::bad_request(format_args!("the name {:?} {why}", route.name)));
    }
    let (namespace, name) = (route.namespace.into(), route.name.into());
    let call = match handler {
        Handler::Stored(served) => Call { server, user, notes, served, namespace, name },
        Handler::Special(place, answer) => {
            return answer(Ask { server, user, notes, place, namespace, name }, exchange).await;
        }
    };
    if route.verb != Verb::Create {
        call.served.collection().check_readable(&call.namespace, &call.name)?;
    }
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

fn refuse(error: &ApiError, inquiry: &Inquiry) -> Response {
    let Inquiry { head, query, .. } = *inquiry;
    if error.code() == http::StatusCode::INTERNAL_SERVER_ERROR {
        let message = audit::shown_in_logs(&inquiry.access(), (*error.0).clone()).message;
        tracing::warn!(method = %head.method, path = ?head.uri.path(), error = ?message, "a request failed");
    }
    refusal(error, &head.headers, query)
}

/// For a request that there is no room even to identify.
pub(crate) fn turn_away(error: &ApiError, head: &Parts) -> Response {
    refusal(error, &head.headers, &Query::default())
}

fn refusal(error: &ApiError, headers: &HeaderMap, query: &Query) -> Response {
    let form = Form::negotiate(headers, query, |_| true).unwrap_or_default();
    let mut response = render::status(&error.0, error.code(), form);
    response.headers_mut().extend(error.retry_after().map(|seconds| (RETRY_AFTER, seconds.into())));
    response
}
