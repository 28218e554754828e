//! Runs the rules over the nodes, to find the best one for a pod or to say why there is none.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::demand::Demand;
use crate::hosts::Host;
use crate::rules::{self, SCORES};

/// What the best node earns from a score of weight one.
const POINTS: i64 = 1 << 16;
/// Every node could have a taint of its own, so an explanation lists only the most common reasons.
const MAX_REASONS: usize = 8;
/// The longest text for one reason, in bytes.
const MAX_REASON_LENGTH: usize = 512;

/// Remembers where the last search stopped, so that every node gets its turn in a large cluster.
#[derive(Default)]
pub(crate) struct Search {
    start: usize,
}

impl Search {
    /// The best of the first nodes found that can take the pod.
    pub(crate) fn best<'a>(&mut self, pod: &Demand, hosts: &'a [Host]) -> Option<&'a Host> {
        let enough = enough_among(hosts.len());
        let (before, after) = hosts.split_at(self.start.checked_rem(hosts.len())?);
        let (mut feasible, mut reasons) = (Vec::with_capacity(enough), Vec::new());
        self.start = before.len();
        for host in after.iter().chain(before) {
            self.start += 1;
            if rules::admits(pod, host, &mut reasons) {
                feasible.push(host);
                if feasible.len() == enough {
                    break;
                }
            }
        }
        highest_scoring(pod, &feasible)
    }
}

/// How many feasible nodes are worth comparing: a tenth of a large cluster, or all of a small one.
fn enough_among(nodes: usize) -> usize {
    (nodes / 10).max(100).min(nodes)
}

fn highest_scoring<'a>(pod: &Demand, feasible: &[&'a Host]) -> Option<&'a Host> {
    let (mut totals, mut figures) = (vec![0; feasible.len()], Vec::with_capacity(feasible.len()));
    for score in &SCORES {
        figures.clear();
        figures.extend(feasible.iter().map(|host| (score.measure)(pod, host)));
        let full = score.full.or_else(|| figures.iter().copied().max())?;
        if full > 0 {
            for (total, figure) in totals.iter_mut().zip(&figures) {
                *total += score.weight * (figure * POINTS / full);
            }
        }
    }
    feasible.iter().zip(totals).min_by_key(|&(_, total)| Reverse(total)).map(|(&host, _)| host)
}

/// Says why no node can take the pod, with the number of nodes for each reason.
pub(crate) fn explain(pod: &Demand, hosts: &[Host]) -> String {
    if hosts.is_empty() {
        return "no nodes available to schedule pods".into();
    }
    let (mut counts, mut reasons) = (BTreeMap::<_, usize>::new(), Vec::new());
    for host in hosts {
        rules::admits(pod, host, &mut reasons);
        for &reason in &reasons {
            *counts.entry(reason).or_default() += 1;
        }
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(_, count)| Reverse(count));
    let mut parts: Vec<_> =
        counts.iter().take(MAX_REASONS).map(|(reason, count)| shortened(format!("{count} {reason}"))).collect();
    if counts.len() > MAX_REASONS {
        parts.push(format!("and {} more reason(s)", counts.len() - MAX_REASONS));
    }
    format!("0/{} nodes are available: {}.", hosts.len(), parts.join(", "))
}

fn shortened(mut text: String) -> String {
    if text.len() > MAX_REASON_LENGTH {
        text.truncate(text.floor_char_boundary(MAX_REASON_LENGTH));
        text.push_str("...");
    }
    text
}
