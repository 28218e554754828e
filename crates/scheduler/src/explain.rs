//! Says why no node can take a pod, with the number of nodes for each reason.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::rules::Exclusion;

/// Every node could have a taint of its own, so an explanation lists only the most common reasons.
const MAX_REASONS: usize = 8;
/// The longest text for one reason, in bytes.
const MAX_REASON_LENGTH: usize = 512;

/// How many nodes each reason has excluded.
#[derive(Default)]
pub(crate) struct Explanation<'a>(BTreeMap<Exclusion<'a>, usize>);

impl<'a> Explanation<'a> {
    /// Adds the reasons of one node.
    pub(crate) fn add(&mut self, reasons: &[Exclusion<'a>]) {
        for &reason in reasons {
            *self.0.entry(reason).or_default() += 1;
        }
    }

    pub(crate) fn in_words(self, nodes: usize) -> String {
        let mut counts = Vec::from_iter(self.0);
        counts.sort_by_key(|&(_, count)| Reverse(count));
        let mut parts: Vec<_> =
            counts.iter().take(MAX_REASONS).map(|(reason, count)| shortened(format!("{count} {reason}"))).collect();
        if counts.len() > MAX_REASONS {
            parts.push(format!("and {} more reason(s)", counts.len() - MAX_REASONS));
        }
        none_available(nodes, &parts.join(", "))
    }
}

pub(crate) fn none_available(nodes: usize, why: &str) -> String {
    format!("0/{nodes} nodes are available: {why}.")
}

fn shortened(mut text: String) -> String {
    if text.len() > MAX_REASON_LENGTH {
        text.truncate(text.floor_char_boundary(MAX_REASON_LENGTH));
        text.push_str("...");
    }
    text
}
