//! `/metrics`, with the gauges that are worked out when they are asked for.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use http::StatusCode;
use setpoint_api::coordination::v1::Lease;
use setpoint_api::{MicroTime, json};
use setpoint_convergence::{Cause, Ledger, State};
use setpoint_telemetry::metrics::{self, Family, Gauge, Metrics, OTHER, Seconds};

use crate::error::ApiError;
use crate::server::Shared;
use crate::{Body, Response, system};

/// In seconds.
const AGES: [(f64, &str); 4] = [(60.0, "60"), (300.0, "300"), (900.0, "900"), (3600.0, "3600")];
const STANDINGS: [(State, Cause); 9] = [
    (State::Unseen, Cause::Change),
    (State::Progressing, Cause::Change),
    (State::Failing, Cause::Change),
    (State::Failed, Cause::Change),
    (State::Unseen, Cause::Drift),
    (State::Progressing, Cause::Drift),
    (State::Failing, Cause::Drift),
    (State::Failed, Cause::Drift),
    (State::Deleting, Cause::Deletion),
];
const LEADERS: [&str; 2] = ["kube-controller-manager", "kube-scheduler"];

pub(crate) async fn answer(server: &Arc<Shared>) -> Result<Response, ApiError> {
    let (turn, server) = (server.telemetry.scraping.clone().lock_owned().await, server.clone());
    let text = tokio::task::spawn_blocking(move || {
        let (_turn, now) = (turn, Metrics::default());
        build(&now);
        leaders(&server, &now);
        kinds(&server, &now);
        [now.text(), server.telemetry.metrics.text(), metrics::process_text()].concat()
    });
    Ok(Body::whole(text.await.map_err(ApiError::internal)?).reply(StatusCode::OK, metrics::CONTENT_TYPE))
}

fn build(metrics: &Metrics) {
    let (labels, it) = (["major", "minor", "git_version", "compiler", "platform"], system::version());
    let family = metrics.gauges("kubernetes_build_info", "Always 1, with what /version says", labels);
    family.get([&it.major, &it.minor, &it.git_version, &it.compiler, &it.platform].map(String::as_str)).set(1);
}

fn leaders(server: &Shared, metrics: &Metrics) {
    let silence = metrics.seconds("setpoint_leader_silence_seconds", "Since the Lease was last renewed", ["lease"]);
    for name in LEADERS.into_iter().filter(|_| server.telemetry.has_elections.load(Ordering::Relaxed)) {
        let stored = server.registry.of::<Lease>().collection().get("kube-system", name);
        if let Some(renewed) = stored.and_then(|it| json::from_slice::<Lease>(it.json()).ok()?.spec.renew_time) {
            silence.get([name]).set(MicroTime::now().since(renewed).as_secs_f64());
        }
    }
}

fn kinds(server: &Shared, metrics: &Metrics) {
    let (kinds, backlog) = (&server.telemetry.kinds, Backlog::new(metrics));
    let by_group = metrics.gauges("apiserver_resource_objects", "Stored objects", ["group", "resource"]);
    let by_name = metrics.gauges("apiserver_storage_objects", "Stored objects", ["resource"]);
    for (plural, (tracker, collection)) in kinds.all() {
        let count = collection.snapshot().len() as i64;
        if count > 0 {
            tracker.read(&collection, |ledger| {
                tracker.with_labels(|labels| {
                    kinds.series.start_at_zero(labels);
                    backlog.add(labels, count, ledger, kinds.series.now());
                });
            });
        }
        tracker.with_labels(|[group, _]| match tracker.is_named() {
            true => {
                by_group.get([group, &plural]).set(count);
                by_name.get([format!("{plural}.{group}").trim_end_matches('.')]).set(count);
            }
            false if count > 0 => _ = (by_group.get([OTHER; 2]).inc_by(count), by_name.get([OTHER]).inc_by(count)),
            false => {}
        });
    }
}

/// Kinds that share their labels add up.
struct Backlog {
    objects: Family<Gauge, 2>,
    unconverged: Family<Gauge, 4>,
    pending: Family<Gauge, 3>,
    longest_pending: Family<Seconds, 2>,
    longest_unseen: Family<Seconds, 2>,
}

impl Backlog {
    fn new(metrics: &Metrics) -> Self {
        let longest = |name, help| metrics.seconds(name, help, ["group", "kind"]);
        Self {
            objects: metrics.gauges("setpoint_objects", "Objects of a kind that reports a status", ["group", "kind"]),
            unconverged: metrics.gauges(
                "setpoint_unconverged_objects",
                "Objects that have not converged",
                ["group", "kind", "state", "cause"],
            ),
            pending: metrics.gauges(
                "setpoint_pending_objects",
                "Objects that may yet converge, and have been behind for more than so many seconds",
                ["group", "kind", "longer_than"],
            ),
            longest_pending: longest("setpoint_pending_longest_seconds", "The longest that one of those is behind"),
            longest_unseen: longest("setpoint_unseen_longest_seconds", "The longest that a change has had no answer"),
        }
    }

    /// The store's writer may be waiting for the ledger, so the pass over it does nothing but count.
    fn add(&self, [group, kind]: [&str; 2], objects: i64, ledger: &Ledger, now: f64) {
        let (mut standings, mut ages, mut pending, mut unseen) = ([0; STANDINGS.len()], [0; AGES.len()], 0_f64, 0_f64);
        for (_, episode) in ledger.episodes() {
            let is_its = |(_, standing): &(_, (State, Cause))| *standing == (episode.state, episode.cause);
            standings.iter_mut().zip(STANDINGS).filter(is_its).for_each(|(count, _)| *count += 1);
            if episode.state != State::Failed {
                let age = now - episode.since;
                ages.iter_mut().zip(AGES).for_each(|(count, (bound, _))| *count += i64::from(age > bound));
                pending = pending.max(age);
            }
            if episode.state == State::Unseen {
                unseen = unseen.max(now - episode.entered);
            }
        }
        self.objects.get([group, kind]).inc_by(objects);
        for (count, (state, cause)) in standings.into_iter().zip(STANDINGS) {
            self.unconverged.get([group, kind, state.as_str(), cause.as_str()]).inc_by(count);
        }
        for (count, (_, bound)) in ages.into_iter().zip(AGES) {
            self.pending.get([group, kind, bound]).inc_by(count);
        }
        for (family, longest) in [(&self.longest_pending, pending), (&self.longest_unseen, unseen)] {
            let gauge = family.get([group, kind]);
            gauge.set(gauge.get().max(longest));
        }
    }
}
