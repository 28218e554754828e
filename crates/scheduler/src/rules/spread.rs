//! Keeps a controller's pods apart, so that losing one node loses few of them.

use crate::demand::Demand;
use crate::hosts::Host;

/// How many pods of the same controller the node has.
pub(super) fn siblings(pod: &Demand, host: &Host) -> i64 {
    let count = pod.load.controller.and_then(|controller| host.used.controllers.get(&controller));
    count.map_or(0, |&count| count.into())
}
