//! The rules of placement. A filter says why a node cannot take a pod; a score ranks the nodes that can.
//!
//! Each runs for hundreds of nodes for every pod, so none allocates.

mod node_choice;
mod ports;
mod repellers;
mod room;
mod spread;
mod taints;
pub(crate) mod unsupported;

use std::fmt;

pub(crate) use ports::HostPort;
pub(crate) use repellers::{Domain, Repellers};
use setpoint_reconcile::Key;

use crate::demand::Demand;
use crate::hosts::Host;
use crate::rule::Rule;

/// Adds to the list each reason why the node cannot take the pod.
type Filter = for<'a> fn(&'a Demand, &'a Host, &mut Vec<Exclusion<'a>>);

/// A node is put down to the first of these that excludes it.
const FILTERS: [Filter; 6] =
    [taints::cordon, taints::filter, node_choice::filter, ports::filter, room::filter, repellers::filter];

/// The rules with state of their own. Their checks come after the plain filters.
pub(crate) fn stateful() -> Vec<Box<dyn Rule>> {
    Vec::new()
}

/// One way to rank nodes.
pub(crate) struct Score {
    /// A figure of zero or more for one node.
    pub measure: fn(&Demand, &Host) -> i64,
    /// The figure that earns the whole weight; if `None`, the highest among the nodes compared.
    pub full: Option<i64>,
    /// Negative if a high figure counts against a node.
    pub weight: i64,
}

/// What a user wished for outweighs keeping replicas apart, which outweighs evening out the load.
pub(crate) const SCORES: [Score; 4] = [
    Score { measure: taints::discouraging, full: None, weight: -8 },
    Score { measure: node_choice::preference, full: None, weight: 4 },
    Score { measure: spread::siblings, full: None, weight: -2 },
    Score { measure: room::share_left, full: Some(room::WHOLE), weight: 1 },
];

/// Whether `host` can take the pod. If not, `reasons` is left holding why.
pub(crate) fn admits<'a>(pod: &'a Demand, host: &'a Host, reasons: &mut Vec<Exclusion<'a>>) -> bool {
    reasons.clear();
    FILTERS.iter().all(|filter| {
        filter(pod, host, reasons);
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
    /// The node is in a domain that this pod keeps to itself.
    Repelled(&'a Key),
    /// In these words, for a reason that the node's pods have no part in.
    Unsuited(&'a str),
    /// In these words, for a reason that preempting some of the node's pods could remove.
    Occupied(&'a str),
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
            Self::Repelled(by) => write!(f, "node(s) didn't satisfy existing pods anti-affinity rules ({by})"),
        }
    }
}
