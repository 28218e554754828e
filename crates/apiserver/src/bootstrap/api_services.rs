//! An APIService for each version of each group that is served here, and the status of those that users add.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::join;
use http::StatusCode;
use setpoint_api::apiregistration::v1::{APIService, APIServiceCondition, APIServiceSpec};
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::{Kind, Time};
use setpoint_store::Object;

use super::ensure::{Failed, ensure_all, read, remove_all, report_all};
use crate::aggregation::monitor;
use crate::server::Shared;

/// Marks the server's own: `onstart` for a built-in group, and [`FOLLOWS_DEFINITIONS`].
const MANAGED: &str = "kube-aggregator.kubernetes.io/automanaged";
const FOLLOWS_DEFINITIONS: &str = "true";
/// The priority of a custom kind's group, and of its version.
const CUSTOM_PRIORITY: (i32, i32) = (1000, 100);
pub(crate) const AVAILABLE: &str = "Available";

/// Each with its group's priority and its own. The group of APIServices themselves has none.
const BUILT_IN: [(&str, &str, i32, i32); 21] = [
    ("", "v1", 18000, 1),
    ("apps", "v1", 17800, 15),
    ("events.k8s.io", "v1", 17750, 15),
    ("authentication.k8s.io", "v1", 17700, 15),
    ("authorization.k8s.io", "v1", 17600, 15),
    ("autoscaling", "v2", 17500, 30),
    ("autoscaling", "v1", 17500, 15),
    ("batch", "v1", 17400, 15),
    ("certificates.k8s.io", "v1", 17300, 15),
    ("networking.k8s.io", "v1", 17200, 15),
    ("policy", "v1", 17100, 15),
    ("rbac.authorization.k8s.io", "v1", 17000, 15),
    ("storage.k8s.io", "v1", 16800, 15),
    ("admissionregistration.k8s.io", "v1", 16700, 15),
    ("apiextensions.k8s.io", "v1", 16700, 15),
    ("scheduling.k8s.io", "v1", 16600, 15),
    ("coordination.k8s.io", "v1", 16500, 15),
    ("node.k8s.io", "v1", 16300, 15),
    ("discovery.k8s.io", "v1", 16200, 15),
    ("resource.k8s.io", "v1", 16200, 21),
    ("flowcontrol.apiserver.k8s.io", "v1", 16100, 21),
];

pub(super) fn built_in() -> impl Iterator<Item = APIService> {
    BUILT_IN.into_iter().map(|entry| local(entry, "onstart"))
}

/// The priority of a group and of its version, where no APIService gives them.
pub(crate) fn usual_priority(group: &str, version: &str) -> (i32, i32) {
    match BUILT_IN.iter().find(|it| it.0 == group && it.1 == version) {
        Some(it) => (it.2, it.3),
        None if APIService::RESOURCE.group == group => (i32::MAX, 0),
        None => CUSTOM_PRIORITY,
    }
}

pub(crate) fn name_of(spec: &APIServiceSpec) -> String {
    format!("{}.{}", spec.version, spec.group)
}

pub(super) async fn keep(server: &Arc<Shared>) -> Result<(), Failed> {
    monitor::start_all(server);
    server.definitions.settle().await;
    let places = server.definitions.places();
    let versions = places.iter().map(|place| (place.resource.group.as_str(), place.resource.version.as_str()));
    let wanted = BTreeMap::from_iter(versions.map(|(group, version)| (format!("{version}.{group}"), (group, version))));
    let (stored, table) = (server.registry.of::<APIService>().collection().snapshot(), server.aggregator.table());
    let follows = |record: &Object| record.index().label(MANAGED) == Some(FOLLOWS_DEFINITIONS);
    let is_given_away = |name: &str| table.backends().any(|(it, _)| name_of(&it.spec) == name);
    let amiss =
        wanted.iter().filter(|(name, _)| stored.get("", name).is_none_or(|it| follows(it) && is_given_away(name)));
    let (group_priority, version_priority) = CUSTOM_PRIORITY;
    let amiss =
        Vec::from_iter(amiss.map(|(_, &(group, version))| {
            local((group, version, group_priority, version_priority), FOLLOWS_DEFINITIONS)
        }));
    let outdated = Vec::from_iter(stored.iter().filter(|it| follows(it) && !wanted.contains_key(it.name())));
    let here = Verdict::available("Local", "This server answers for it");
    let misreported = table.all().filter(|it| it.backend.is_none() && !it.is_reported_local);
    let changed = misreported.filter_map(|it| with_verdict(server, &it.spec, &here)).collect();
    let outcomes = join!(
        ensure_all(server, amiss, |held, wanted| held.spec.clone_from(&wanted.spec)),
        remove_all::<APIService>(server, &outdated),
        report_all(server, changed),
    );
    outcomes.0.and(outcomes.1).and(outcomes.2)
}

fn local((group, version, group_priority_minimum, version_priority): (&str, &str, i32, i32), mark: &str) -> APIService {
    let named = ObjectMeta::named("", &format!("{version}.{group}"));
    let (group, version) = (group.into(), version.into());
    APIService {
        metadata: ObjectMeta { labels: [(MANAGED.into(), mark.into())].into(), ..named },
        spec: APIServiceSpec { group, version, group_priority_minimum, version_priority, ..APIServiceSpec::default() },
        ..APIService::default()
    }
}

/// What an `Available` condition says.
pub(crate) struct Verdict {
    pub(crate) is_available: bool,
    pub(crate) reason: &'static str,
    pub(crate) message: String,
}

impl Verdict {
    pub(crate) fn available(reason: &'static str, message: &str) -> Self {
        Self { is_available: true, reason, message: message.into() }
    }
}

/// Stores the verdict on `spec`. Whoever calls it calls again when the APIService changes.
pub(crate) async fn report(server: &Arc<Shared>, spec: &APIServiceSpec, verdict: &Verdict) {
    let passing = [StatusCode::CONFLICT, StatusCode::NOT_FOUND, StatusCode::SERVICE_UNAVAILABLE];
    if let Err(failed) = Box::pin(report_all(server, Vec::from_iter(with_verdict(server, spec, verdict)))).await
        && !passing.contains(&failed.cause.code())
    {
        tracing::warn!("{failed}");
    }
}

/// `None` if its status is right already, or if it has another spec by now.
fn with_verdict(server: &Shared, spec: &APIServiceSpec, verdict: &Verdict) -> Option<APIService> {
    let mut registered = read::<APIService>(server, "", &name_of(spec)).filter(|it| it.spec == *spec)?;
    let (status, conditions) = (if verdict.is_available { "True" } else { "False" }, &mut registered.status.conditions);
    let earlier =
        conditions.extract_if(.., |condition| condition.type_ == AVAILABLE).last().filter(|it| it.status == status);
    if earlier.as_ref().is_some_and(|earlier| earlier.reason == verdict.reason && earlier.message == verdict.message) {
        return None;
    }
    conditions.push(APIServiceCondition {
        type_: AVAILABLE.into(),
        status: status.into(),
        last_transition_time: earlier.map_or_else(Time::now, |earlier| earlier.last_transition_time),
        reason: verdict.reason.into(),
        message: verdict.message.clone(),
    });
    Some(registered)
}

#[cfg(test)]
mod tests {
    use setpoint_api::table;

    use super::*;

    #[test]
    fn the_priorities_give_the_order_of_discovery() {
        let served = table::group_versions().iter().filter(|it| it.group != "apiregistration.k8s.io");
        assert_eq!(Vec::from_iter(served.map(|it| (it.group, it.version))), BUILT_IN.map(|it| (it.0, it.1)));
        assert!(BUILT_IN.is_sorted_by(|earlier, later| earlier.2 >= later.2));
    }
}
