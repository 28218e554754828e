//! A DaemonSet's pods, node by node.

use std::collections::BTreeMap;
use std::sync::Arc;

use setpoint_api::apps::v1::{DaemonSet, DaemonSetStatus};
use setpoint_api::core::v1::{Node, Pod};

use super::blueprint::{Blueprint, Fit, node_of};
use crate::pods;

/// A node that should have a pod, or has some.
pub(super) struct Site<'a> {
    pub(super) node: &'a str,
    pub(super) fit: Fit,
    /// The one with the best right to the node first.
    pub(super) daemons: Vec<Daemon<'a>>,
}

#[derive(Clone, Copy)]
pub(super) struct Daemon<'a> {
    pub(super) pod: &'a Pod,
    /// Whether it was made from the present template.
    pub(super) is_current: bool,
    pub(super) is_available: bool,
}

/// The sites in the order of `nodes`, and then those whose nodes are gone.
pub(super) fn survey<'a>(
    blueprint: &Blueprint<'_>,
    nodes: &'a [Arc<Node>],
    daemons: impl IntoIterator<Item = Daemon<'a>>,
) -> Vec<Site<'a>> {
    let mut by_node = BTreeMap::<&str, Vec<Daemon<'_>>>::new();
    for daemon in daemons {
        by_node.entry(node_of(daemon.pod)).or_default().push(daemon);
    }
    by_node.remove("");
    let mut sites = Vec::new();
    for node in nodes {
        let (fit, node) = (blueprint.fit(node), node.metadata.name.as_str());
        let mut daemons = by_node.remove(node).unwrap_or_default();
        daemons.sort_by_key(|Daemon { pod, .. }| {
            (pod.spec.node_name.is_empty(), pod.metadata.creation_timestamp, !pod.is_ready(), &pod.metadata.name)
        });
        if fit == Fit::Wanted || !daemons.is_empty() {
            sites.push(Site { node, fit, daemons });
        }
    }
    sites.extend(by_node.into_iter().map(|(node, daemons)| Site { node, fit: Fit::Gone, daemons }));
    sites
}

/// Counts nodes, and not pods. Of several pods on a node the first speaks for it, until it is gone.
pub(super) fn status(set: &DaemonSet, sites: &[Site<'_>]) -> DaemonSetStatus {
    let count = |holds: &dyn Fn(&Site<'_>) -> bool| pods::count(sites.iter().filter(|site| holds(site)));
    let served = |holds: fn(&Daemon<'_>) -> bool| {
        count(&|site| site.fit == Fit::Wanted && site.daemons.first().is_some_and(holds))
    };
    let (desired, available) = (count(&|site| site.fit == Fit::Wanted), served(|daemon| daemon.is_available));
    DaemonSetStatus {
        observed_generation: set.metadata.generation,
        desired_number_scheduled: desired,
        current_number_scheduled: served(|_| true),
        updated_number_scheduled: served(|daemon| daemon.is_current),
        number_ready: served(|daemon| daemon.pod.is_ready()),
        number_available: available,
        number_unavailable: desired - available,
        number_misscheduled: count(&|site| matches!(site.fit, Fit::Closed | Fit::Barred)),
        ..set.status.clone()
    }
}
