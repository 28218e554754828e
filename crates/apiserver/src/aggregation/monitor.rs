//! Keeping one back end's `Available` condition and its catalog current.
//!
//! Each back end has a task of its own, so one that hangs holds up no other. With no back end, nothing runs.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::select_ok;
use http::HeaderMap;
use setpoint_api::apiregistration::v1::APIService;
use setpoint_api::core::v1::{Endpoints, Service};
use setpoint_api::discovery::v1::EndpointSlice;
use setpoint_store::{Collection, Scope};
use tokio::time::{Instant, sleep_until};

use super::Backend;
use super::catalog::Catalog;
use crate::bootstrap::api_services::{self, Verdict};
use crate::bootstrap::duty::{all, any_change, one};
use crate::media::JSON;
use crate::outbound::{CallError, Unreachable, successful};
use crate::server::Shared;

/// A back end that fails is probed again after pauses that double from this.
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
/// One that passes is probed after this.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Failing requests bring the next probe forward, but no closer to the last than this.
const DOUBT_PAUSE: Duration = Duration::from_secs(1);
/// A probe is this many requests at once, spread over the addresses. One answer is enough.
const ATTEMPTS: usize = 3;

/// Where the back end's Service leads.
type Addresses = Result<Vec<String>, Unreachable>;

/// Starts one for each back end that has none.
pub(crate) fn start_all(server: &Arc<Shared>) {
    for (_, backend) in server.aggregator.table().backends() {
        if !backend.is_monitored.swap(true, Ordering::Relaxed) {
            let monitor = run(Arc::downgrade(server), backend.clone());
            tokio::spawn(backend.retired.clone().run_until_cancelled_owned(monitor));
        }
    }
}

/// Ends when the store closes.
async fn run(server: Weak<Shared>, backend: Arc<Backend>) -> Option<()> {
    let mut pause = Duration::ZERO;
    loop {
        let addresses = backend.service.healthy_addresses(&*server.upgrade()?);
        let (verdict, is_settled) = examine(&backend, &addresses).await;
        pause = if is_settled { Duration::ZERO } else { (pause * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE) };
        let examined = Instant::now();
        let due = examined + if is_settled { LONGEST_PAUSE } else { pause };
        let doubted = async {
            sleep_until(examined + DOUBT_PAUSE).await;
            backend.doubted.notified().await;
        };
        tokio::select! {
            moved = uphold(&server, &backend, &verdict, &addresses) => pause = moved.map(|()| Duration::ZERO)?,
            () = sleep_until(due) => {}
            () = doubted => {}
        }
    }
}

/// Updates the catalog before the verdict is known, so that whoever sees `Available` finds the resources too. The
/// flag is false if it is worth looking again soon.
async fn examine(backend: &Backend, addresses: &Addresses) -> (Verdict, bool) {
    let outcome = match addresses {
        Ok(addresses) => probe(backend, addresses).await.map_err(|why| ("FailedDiscoveryCheck", why)),
        Err(why) => Err((reason(why), why.to_string())),
    };
    let (catalog, verdict) = match outcome {
        Ok(catalog) => (catalog, Verdict::available("Passed", "It answers")),
        Err((reason, message)) => (Catalog::default(), Verdict { is_available: false, reason, message }),
    };
    let is_settled = catalog.resources.is_some() || addresses.is_err();
    *backend.catalog.write() = catalog.into();
    (verdict, is_settled)
}

async fn probe(backend: &Backend, addresses: &[String]) -> Result<Catalog, String> {
    let path = &format!("/apis/{}", backend.group_version);
    let attempts = addresses.iter().cycle().skip(fastrand::usize(..=addresses.len())).take(ATTEMPTS).map(|address| {
        Box::pin(async move { Ok((address, successful(backend.ask(address, path, JSON, HeaderMap::new()).await?)?)) })
    });
    match select_ok(attempts).await.map(|(first, _others)| first) {
        Ok((address, plain)) => Ok(Catalog::fetch(backend, address, plain.body()).await),
        // The body stays out of the status: it is the back end's own, and may differ each time.
        Err(CallError::Status { code, .. }) => Err(format!("cannot get {path}: it answered {code}")),
        Err(cause) => Err(format!("cannot get {path}: {cause}")),
    }
}

fn reason(why: &Unreachable) -> &'static str {
    match why {
        Unreachable::NoService(_) => "ServiceNotFound",
        Unreachable::NoPort(..) => "ServicePortError",
        Unreachable::NoEndpoints(_) => "EndpointsNotFound",
        Unreachable::NoneReady(..) | Unreachable::Simulated(_) => "MissingEndpoints",
        Unreachable::Headless(_) => "FailedDiscoveryCheck",
    }
}

/// Keeps `verdict` in the status, until the Service leads elsewhere.
async fn uphold(server: &Weak<Shared>, backend: &Backend, verdict: &Verdict, addresses: &Addresses) -> Option<()> {
    let mut may_report = true;
    loop {
        let server = server.upgrade()?;
        let (seen, concerns) = (server.store.revision(), concerns(&server, backend));
        if backend.service.healthy_addresses(&server) != *addresses {
            return Some(());
        }
        if may_report {
            api_services::report(&server, &backend.spec, verdict).await;
        }
        // Two servers that disagree would otherwise overwrite each other without pause.
        may_report = !server.store.is_shared();
        drop(server);
        any_change(concerns, seen).await?;
    }
}

fn concerns(server: &Shared, backend: &Backend) -> Vec<(Collection, Scope)> {
    let (namespace, name) = (&backend.service.namespace, &backend.service.name);
    vec![
        one::<APIService>(server, "", &api_services::name_of(&backend.spec)),
        one::<Service>(server, namespace, name),
        one::<Endpoints>(server, namespace, name),
        (all::<EndpointSlice>(server).0, Scope { namespace: Some(namespace.clone()), ..Scope::default() }),
    ]
}
