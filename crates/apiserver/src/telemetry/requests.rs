//! Each request's series, with Kubernetes' names and labels, and its span.
//!
//! A label holds only what the server itself has named, so no caller can make up series.

use std::sync::Arc;

use http::header::{CONTENT_TYPE, USER_AGENT};
use http::{HeaderValue, Method, StatusCode};
use setpoint_store::Revision;
use setpoint_telemetry::metrics::{Counter, Family, Gauge, Histogram, Metrics, OTHER};
use setpoint_telemetry::trace::{self, Context, Kind, Span};
use tokio::time::Instant;

use super::restarts::Identity;
use crate::aggregation::proxy::{Relayed, Spliced};
use crate::dispatch::{Inquiry, Origin};
use crate::registry::Place;
use crate::route::{Route, Verb};
use crate::server::Shared;
use crate::{Response, User};

const BOUNDS: &[f64] = &[
    0.005, 0.025, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1.0, 1.25, 1.5, 2.0, 3.0, 4.0, 5.0, 6.0, 8.0, 10.0, 15.0, 20.0, 30.0,
    45.0, 60.0,
];
/// As Kubernetes spells them.
const PATHS: [&str; 9] =
    ["api", "apis", "/healthz", "/livez", "/metrics", "openapi/v2", "openapi/v3", "/readyz", "/version"];
const COMPONENT: &str = "apiserver";

pub(super) struct Families {
    total: Family<Counter, 9>,
    durations: Family<Histogram, 8>,
    long_running: Family<Gauge, 7>,
    rejected: Family<Counter, 3>,
    /// Those that read, and those that write.
    in_flight: [Gauge; 2],
}

impl Families {
    pub(super) fn new(metrics: &Metrics) -> Self {
        let help = "Requests that are being answered or wait for a seat, without long-running ones";
        let in_flight = metrics.gauges("apiserver_current_inflight_requests", help, ["request_kind"]);
        Self {
            total: metrics.counters(
                "apiserver_request_total",
                "Requests that have ended",
                ["code", "component", "dry_run", "group", "resource", "scope", "subresource", "verb", "version"],
            ),
            durations: metrics.histograms(
                "apiserver_request_duration_seconds",
                "From a request's arrival until the end of its reply",
                ["component", "dry_run", "group", "resource", "scope", "subresource", "verb", "version"],
                BOUNDS,
            ),
            long_running: metrics.gauges(
                "apiserver_longrunning_requests",
                "Open watches and streams",
                ["component", "group", "resource", "scope", "subresource", "verb", "version"],
            ),
            rejected: metrics.counters(
                "apiserver_flowcontrol_rejected_requests_total",
                "Requests that were turned away for lack of room",
                ["flow_schema", "priority_level", "reason"],
            ),
            in_flight: ["readOnly", "mutating"].map(|kind| in_flight.get([kind])),
        }
    }

    pub(super) fn forget(&self, group: &str, plural: &str) {
        let labels = [("group", group), ("resource", plural)];
        self.total.remove(&labels);
        self.durations.remove(&labels);
        self.long_running.remove(&labels);
    }
}

/// `inquiry` is `None` for a request that was not even read.
pub(crate) fn count_rejection(server: &Shared, inquiry: Option<&Inquiry>, reason: &'static str) {
    let (schema, level) = inquiry.and_then(|it| it.schema.get()).map(|schema| schema.names()).unwrap_or_default();
    server.telemetry.requests.rejected.get([schema, level, reason]).inc();
}

/// Counts itself in a gauge until it is dropped.
struct Open(Gauge);

impl Open {
    fn in_(gauge: Gauge) -> Self {
        gauge.inc();
        Self(gauge)
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.0.dec();
    }
}

/// Counts a request when it is dropped, at the end of the reply.
struct Ending {
    began: Instant,
    total: Counter,
    duration: Histogram,
    _open: Option<Open>,
}

impl Drop for Ending {
    fn drop(&mut self) {
        self.total.inc();
        self.duration.observe(self.began.elapsed().as_secs_f64());
    }
}

/// A request that has no reply yet.
pub(crate) struct Measure {
    began: Instant,
    revision: Revision,
    span: Span,
    in_flight: Option<Open>,
}

impl Measure {
    pub(crate) fn begin(server: &Shared, inquiry: &Inquiry) -> Self {
        let header = trace::is_on().then(|| inquiry.head.headers.get(trace::PARENT_HEADER)).flatten();
        let parent = header.and_then(|header| Context::parse(header.as_bytes()));
        let in_flight = &server.telemetry.requests.in_flight[usize::from(!inquiry.head.method.is_safe())];
        Self {
            began: Instant::now(),
            revision: server.store.revision(),
            span: Span::begin(Kind::Server, "request", parent.as_slice()),
            in_flight: (!inquiry.is_long_running()).then(|| Open::in_(in_flight.clone())),
        }
    }

    pub(crate) fn span(&self) -> Option<Context> {
        self.span.context()
    }

    /// Hands `response` what is counted at its end.
    pub(crate) fn end(mut self, server: &Shared, inquiry: &Inquiry, response: Response) -> Response {
        let (code, place) = (response.status(), inquiry.route.as_ref().and_then(|route| place_of(server, route)));
        let is_relayed = response.extensions().get::<Relayed>().is_some();
        let [group, version, resource, subresource] = match (&inquiry.route, place.as_deref()) {
            (Some(route), Some(place)) if !place.resource.is_custom || is_named(server, route) => address(route),
            (Some(_), Some(_)) => [OTHER, OTHER, OTHER, ""],
            // What lies below an aggregated API's version is its back end's to name, which may take any name.
            (Some(route), None) if is_relayed => [route.group, route.version, "", ""],
            (Some(_), None) => [""; 4],
            (None, _) => ["", "", "", PATHS.into_iter().find(|path| is_below(inquiry.path, path)).unwrap_or_default()],
        };
        let (verb, scope) = (verb(inquiry), inquiry.route.as_ref().map_or("", scope));
        let dry_run = if !inquiry.head.method.is_safe() && inquiry.query.text("dryRun") == "All" { "All" } else { "" };
        self.describe(inquiry, code, [verb, resource, subresource]);
        if let Some((route, place)) = inquiry.route.as_ref().zip(place.as_deref()) {
            self.tell_kind(server, inquiry, route, place, code);
        }

        let all = &server.telemetry.requests;
        let open = || Open::in_(all.long_running.get([COMPONENT, group, resource, scope, subresource, verb, version]));
        let ending = Ending {
            began: self.began,
            total: all.total.get([
                code.as_str(),
                COMPONENT,
                dry_run,
                group,
                resource,
                scope,
                subresource,
                verb,
                version,
            ]),
            duration: all.durations.get([COMPONENT, dry_run, group, resource, scope, subresource, verb, version]),
            _open: self.in_flight.or_else(|| (code.as_u16() < 400).then(open)),
        };
        if let Some(Spliced(ended)) = response.extensions().get().cloned() {
            tokio::spawn(async move {
                ended.cancelled().await;
                drop(ending);
            });
            return response;
        }
        response.map(|body| body.keeping(ending))
    }

    /// In the span and the log. The query is left out, since that of `exec` holds a command.
    fn describe(&mut self, inquiry: &Inquiry, code: StatusCode, [verb, resource, subresource]: [&str; 3]) {
        let (Inquiry { head, path, .. }, span, code) = (inquiry, &mut self.span, code.as_u16());
        let user = known_caller(inquiry).map(User::name);
        trace::enter(span.context(), || {
            let seconds = || self.began.elapsed().as_secs_f64();
            tracing::debug!(verb, ?path, code, user, seconds = seconds(), "answered");
        });
        // A stranger must not be able to fill the collector.
        let Some(user) = user.filter(|_| span.is_recorded()) else { return span.discard() };
        let slash = if resource.is_empty() || subresource.is_empty() { "" } else { "/" };
        span.rename(format!("{verb} {resource}{slash}{subresource}").trim_end());
        span.set("http.request.method", &head.method);
        span.set("url.path", path);
        span.set_number("http.response.status_code", code.into());
        span.set("user.name", user);
        span.set("user_agent.original", String::from_utf8_lossy(agent(inquiry)));
        span.set("k8s.namespace.name", inquiry.scope());
        if code >= 500 {
            span.fail(code);
        }
    }

    fn tell_kind(&self, server: &Shared, inquiry: &Inquiry, route: &Route, place: &Place, code: StatusCode) {
        let (kinds, names) = (&server.telemetry.kinds, &place.resource);
        let labels =
            || if !names.is_custom || is_named(server, route) { [&*names.group, &names.kind] } else { [OTHER; 2] };
        match code {
            StatusCode::TOO_MANY_REQUESTS => _ = kinds.series.throttled.get(labels()).inc(),
            // A stranger must not be able to raise an alert.
            StatusCode::FORBIDDEN if known_caller(inquiry).is_some() && !is_survey(inquiry, route) => {
                _ = kinds.series.forbidden.get(labels()).inc()
            }
            _ => {}
        }
        let tells = match route.verb {
            Verb::Update | Verb::Patch => route.subresource == "status",
            Verb::List => inquiry.query.text("continue").is_empty(),
            verb => verb == Verb::Watch,
        };
        // Roles in this process start with it, and each node looks after only its own.
        let is_apart = |user: &&User| matches!(inquiry.origin, Origin::Network { .. }) && !user.is_in("system:nodes");
        let Some(user) = inquiry.caller.get().filter(|_| tells && code.is_success()).filter(is_apart) else { return };
        let Some(tracker) = kinds.find(route.group, route.resource) else { return };
        let Some(identity) = Identity::of(user, agent(inquiry)) else { return };
        match route.verb {
            Verb::List => tracker.controllers.listed(identity, self.revision..=server.store.revision()),
            Verb::Watch => {
                let from = inquiry.query.text("resourceVersion").parse::<Revision>().ok();
                let from = from.filter(|from| from.get() > 0 && inquiry.query.flag("sendInitialEvents") != Some(true));
                if tracker.controllers.watched(identity, from) {
                    kinds.series.restarts.get(labels()).inc();
                }
            }
            _ => tracker.controllers.wrote_status(identity),
        }
    }
}

/// `why` and the console try every kind, and expect to be refused some.
fn is_survey(inquiry: &Inquiry, route: &Route) -> bool {
    matches!(route.verb, Verb::List | Verb::Watch) && agent(inquiry).starts_with(b"setpoint/")
}

fn known_caller<'a>(inquiry: &'a Inquiry) -> Option<&'a User> {
    inquiry.caller.get().filter(|user| !user.is_in("system:unauthenticated"))
}

fn address<'a>(route: &Route<'a>) -> [&'a str; 4] {
    [route.group, route.version, route.resource, route.subresource]
}

fn place_of(server: &Shared, route: &Route) -> Option<Arc<Place>> {
    match server.registry.find(address(route)) {
        Some(handler) => Some(handler.place().clone()),
        None => server.definitions.find_now(address(route), false).map(|served| served.place.clone()),
    }
}

fn is_named(server: &Shared, route: &Route) -> bool {
    server.telemetry.kinds.find(route.group, route.resource).is_some_and(|tracker| tracker.is_named())
}

fn is_below(path: &str, root: &str) -> bool {
    let rest = path.trim_start_matches('/').strip_prefix(root.trim_start_matches('/'));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn agent<'a>(inquiry: &Inquiry<'a>) -> &'a [u8] {
    inquiry.head.headers.get(USER_AGENT).map_or(&[], HeaderValue::as_bytes)
}

fn verb(inquiry: &Inquiry) -> &'static str {
    let is_apply = || {
        inquiry.head.headers.get(CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(b"application/apply-patch"))
    };
    match (inquiry.route.as_ref().map(|route| route.verb), &inquiry.head.method) {
        (Some(Verb::Watch), _) => "WATCH",
        (Some(Verb::List), _) => "LIST",
        _ if inquiry.is_long_running() => "CONNECT",
        (_, &Method::GET | &Method::HEAD) => "GET",
        (_, &Method::POST) => "POST",
        (_, &Method::PUT) => "PUT",
        (_, &Method::PATCH) if is_apply() => "APPLY",
        (_, &Method::PATCH) => "PATCH",
        (_, &Method::DELETE) => "DELETE",
        _ => OTHER,
    }
}

fn scope(route: &Route) -> &'static str {
    match () {
        () if !route.name.is_empty() || route.verb == Verb::Create => "resource",
        () if route.namespace.is_empty() => "cluster",
        () => "namespace",
    }
}
