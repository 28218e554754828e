//! The rules of placement. A filter says why a node cannot take a pod; a score ranks the nodes that can.
//!
//! Each runs for hundreds of nodes for every pod, so none allocates for a node.

mod affinity;
mod images;
mod node_choice;
mod ports;
mod room;
mod spread;
mod taints;
pub(crate) mod unsupported;
mod volumes;

use std::fmt;

pub(crate) use ports::HostPort;
pub(crate) use room::fits_alone;

use crate::cluster::Cluster;
use crate::demand::Demand;
use crate::hosts::Host;
use crate::rule::{Check, Rule};
use crate::site::Site;

/// Adds to the list each reason why the node cannot take the pod.
type Filter = for<'a> fn(&'a Demand, &Site<'a>, &mut Vec<Exclusion<'a>>);

/// A node is put down to the first of these that excludes it.
const FILTERS: [Filter; 5] = [taints::cordon, taints::filter, node_choice::filter, ports::filter, room::filter];

/// The rules with state of their own. Their checks come after the plain filters.
pub(crate) fn stateful() -> Vec<Box<dyn Rule>> {
    vec![Box::<volumes::Volumes>::default()]
}

/// Prepares the filters that depend on pods on other nodes: none, for a pod that the rule has nothing to do with.
type Prepare = for<'a> fn(&'a Demand, &'a Cluster) -> Checks<'a>;
type Checks<'a> = Vec<Box<dyn Check + 'a>>;

/// These come last.
pub(crate) const CHECKS: [Prepare; 4] = [spread::checks, affinity::near, affinity::apart, affinity::repelled];

/// One way to rank the nodes that can take a pod.
type Score = fn(&Demand, &Cluster, &[&Host]) -> Merits;
/// From zero to one for each node, or empty if the score has no opinion.
type Merits = Vec<f64>;

/// With Kubernetes' default weights.
pub(crate) const SCORES: [(Score, f64); 7] = [
    (taints::score, 3.0),
    (node_choice::score, 2.0),
    (affinity::score, 2.0),
    (spread::score, 2.0),
    (room::least_allocated, 1.0),
    (room::balance, 1.0),
    (images::score, 1.0),
];

/// For figures of zero or more.
fn shares_of_highest(figures: impl Iterator<Item = i64> + Clone) -> Merits {
    match figures.clone().max() {
        Some(highest @ 1..) => figures.map(|figure| figure as f64 / highest as f64).collect(),
        _ => Vec::new(),
    }
}

/// Whether the plain filters let the pod onto `site`. If not, `reasons` is left holding why.
pub(crate) fn admits<'a>(pod: &'a Demand, site: &Site<'a>, reasons: &mut Vec<Exclusion<'a>>) -> bool {
    reasons.clear();
    FILTERS.iter().all(|filter| {
        filter(pod, site, reasons);
        reasons.is_empty()
    })
}

/// Why a node cannot take a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Exclusion<'a> {
    Cordoned,
    Taint {
        key: &'a str,
        value: &'a str,
    },
    /// The node does not meet this requirement.
    NotChosen(&'a str),
    PortTaken(&'a HostPort),
    TooManyPods,
    /// The node has too little of this resource left.
    Insufficient(&'a str),
    /// A pod in the node's domain of the label `by` keeps such `pods` out of it.
    Repelled {
        pods: &'a str,
        by: &'a str,
    },
    /// In these words, for a reason that the node's pods have no part in.
    Unsuited(&'a str),
    /// In these words, for a reason that preempting some of the node's pods could remove.
    Occupied(&'a str),
}

impl Exclusion<'_> {
    /// Whether taking pods off the node could remove it.
    pub(crate) fn is_curable(&self) -> bool {
        !matches!(self, Self::Cordoned | Self::Taint { .. } | Self::NotChosen(_) | Self::Unsuited(_))
    }
}

/// Reads after a count of nodes. Alerts and autoscalers match on these phrases.
impl fmt::Display for Exclusion<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cordoned => f.write_str("node(s) were unschedulable"),
            Self::Taint { key, value } => write!(f, "node(s) had untolerated taint {{{key}: {value}}}"),
            Self::NotChosen(unmet) => write!(f, "node(s) didn't match Pod's node affinity/selector ({unmet})"),
            Self::PortTaken(port) => write!(f, "node(s) didn't have free ports for the requested pod ports ({port})"),
            Self::Unsuited(words) | Self::Occupied(words) => f.write_str(words),
            Self::TooManyPods => f.write_str("Too many pods"),
            Self::Insufficient(resource) => write!(f, "Insufficient {resource}"),
            Self::Repelled { pods, by } => {
                write!(f, "node(s) didn't satisfy existing pods anti-affinity rules ({pods} by {by})")
            }
        }
    }
}
