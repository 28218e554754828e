//! An APIService for each version of each group that is served here, and the status of those that users add.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::join;
use setpoint_api::apiregistration::v1::{APIService, APIServiceCondition, APIServiceSpec};
use setpoint_api::core::v1::Service;
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::{Time, json};

use super::ensure::{Failed, ensure_all, read, remove_all, report_all};
use crate::server::Shared;

/// Marks the server's own: `onstart` for a built-in group, and [`FOLLOWS_DEFINITIONS`].
const MANAGED: &str = "kube-aggregator.kubernetes.io/automanaged";
const FOLLOWS_DEFINITIONS: &str = "true";
const AVAILABLE: &str = "Available";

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

pub(super) async fn keep(server: &Arc<Shared>) -> Result<(), Failed> {
    server.definitions.settle().await;
    let places = server.definitions.places();
    let versions = places.iter().map(|place| (place.resource.group.as_str(), place.resource.version.as_str()));
    let wanted = BTreeMap::from_iter(versions.map(|(group, version)| (format!("{version}.{group}"), (group, version))));
    let stored = server.registry.of::<APIService>().collection().snapshot();
    let missing = wanted.iter().filter(|(name, _)| stored.get("", name).is_none());
    let missing =
        Vec::from_iter(missing.map(|(_, &(group, version))| local((group, version, 1000, 100), FOLLOWS_DEFINITIONS)));
    let followers = stored.iter().filter(|it| it.index().label(MANAGED) == Some(FOLLOWS_DEFINITIONS));
    let outdated = Vec::from_iter(followers.filter(|it| !wanted.contains_key(it.name())));
    let changed = of_users(server).filter_map(|registered| with_new_status(server, registered)).collect();
    let outcomes = join!(
        ensure_all(server, missing, |_, _| {}),
        remove_all::<APIService>(server, &outdated),
        report_all(server, changed),
    );
    outcomes.0.and(outcomes.1).and(outcomes.2)
}

pub(super) fn of_users(server: &Shared) -> impl Iterator<Item = APIService> {
    let stored = server.registry.of::<APIService>().collection().snapshot().iter();
    stored.filter(|it| it.index().label(MANAGED).is_none()).filter_map(|it| json::from_slice(it.json()).ok())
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

/// `None` if its status is right already.
fn with_new_status(server: &Shared, mut registered: APIService) -> Option<APIService> {
    let (status, reason, message) = match &registered.spec.service {
        None => ("True", "Local", "This server answers for it"),
        Some(named) => match read::<Service>(server, &named.namespace, &named.name).map(|service| service.spec) {
            None => ("False", "ServiceNotFound", "Its Service does not exist"),
            Some(spec) if spec.type_ == "ClusterIP" && !spec.ports.iter().any(|it| Some(it.port) == named.port) => {
                ("False", "ServicePortError", "Its Service does not have that port")
            }
            Some(_) => ("False", "AggregationNotSupported", "This server cannot pass requests on to another yet"),
        },
    };
    let conditions = &mut registered.status.conditions;
    let earlier =
        conditions.extract_if(.., |condition| condition.type_ == AVAILABLE).last().filter(|it| it.status == status);
    if earlier.as_ref().is_some_and(|earlier| earlier.reason == reason) {
        return None;
    }
    conditions.push(APIServiceCondition {
        type_: AVAILABLE.into(),
        status: status.into(),
        last_transition_time: earlier.map_or_else(Time::now, |earlier| earlier.last_transition_time),
        reason: reason.into(),
        message: message.into(),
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
