//! `/livez`, `/readyz` and `/healthz`.

use std::fmt::Write;

use http::{HeaderName, StatusCode};
use setpoint_store::Failure;

use super::plain_text;
use crate::query::Query;
use crate::server::Shared;
use crate::{Response, User};

const SERVERS: HeaderName = HeaderName::from_static("setpoint-servers");

/// Adds the addresses of all servers to the reply for `/readyz`, so that a client's probe also tells it where else to go.
pub(crate) fn name_servers(server: &Shared, user: &User, reply: &mut Response) {
    if server.store.is_shared() && user.is_in("system:authenticated") {
        let servers = Vec::from_iter(server.presence.servers(server).iter().map(ToString::to_string)).join(",");
        reply.headers_mut().extend(servers.try_into().map(|servers| (SERVERS, servers)));
    }
}

/// `only` is the rest of the path, which may name one check. `None` if there is no such check.
pub(super) fn answer(server: &Shared, probe: &str, only: &[&str], query: &Query) -> Option<Response> {
    let store_passes = match server.store.health() {
        Ok(()) => true,
        Err(Failure::Halted(_) | Failure::Replaced(_)) => false,
        // A restart would not help with a full disk or a silent etcd, so the server still counts as alive.
        Err(_) => probe == "livez",
    };
    // Kubernetes' name for it, which probes may ask for or exclude.
    let etcd = server.store.is_shared().then_some(("etcd", store_passes));
    let checks = [("ping", true), etcd.unwrap_or(("store", store_passes))];
    let checks = Vec::from_iter(checks.into_iter().filter(|(name, _)| only.is_empty() || only == [*name]));
    checks.first()?;

    let (mut report, mut passes) = (String::new(), true);
    for (name, check_passes) in checks {
        let is_excluded = query.all("exclude").any(|excluded| excluded == name);
        passes &= check_passes || is_excluded;
        // Strangers can read this, so the reason is only in the log.
        let _ = match (is_excluded, check_passes) {
            (true, _) => writeln!(report, "[+]{name} excluded: ok"),
            (false, true) => writeln!(report, "[+]{name} ok"),
            (false, false) => writeln!(report, "[-]{name} failed: reason withheld"),
        };
    }
    Some(match (passes, query.find("verbose")) {
        (true, None) => plain_text(StatusCode::OK, "ok".into()),
        (true, Some(_)) => plain_text(StatusCode::OK, format!("{report}{probe} check passed\n")),
        (false, _) => plain_text(StatusCode::INTERNAL_SERVER_ERROR, format!("{report}{probe} check failed\n")),
    })
}
