//! Nodes grouped by the values of a label, as integers, so that an attempt compares no strings.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use super::PerHost;
use crate::hosts::Host;

/// How many answers of each sort are remembered. Each takes a few bytes for each node.
const REMEMBERED: usize = 512;

/// Answers that took a pass over the nodes. They hold until a node comes, goes, or changes its labels or taints.
#[derive(Default)]
pub(crate) struct Topology {
    domains: Memo<Domains>,
    subsets: Memo<[bool]>,
}

type Memo<T> = RefCell<HashMap<String, Arc<T>>>;

/// The values of one label, numbered from zero.
struct Domains {
    of_host: Vec<Option<u32>>,
    len: usize,
}

/// A figure for each value of one label.
pub(crate) struct Counts {
    domains: Arc<Domains>,
    pub by_domain: Vec<i64>,
}

impl Topology {
    /// A zero for each value of `label`.
    pub(crate) fn counts(&self, label: &str, hosts: &[Host]) -> Counts {
        let domains = remembered(&self.domains, label, || {
            let mut numbers = HashMap::new();
            let of_host = Vec::from_iter(hosts.iter().map(|host| {
                let next = numbers.len() as u32;
                Some(*numbers.entry(host.node.metadata.labels.get(label)?).or_insert(next))
            }));
            Arc::new(Domains { of_host, len: numbers.len() })
        });
        Counts { by_domain: vec![0; domains.len], domains }
    }

    /// Whether each host passes `test`, which `name` must describe in full.
    pub(crate) fn subset(&self, name: &str, hosts: &[Host], test: impl Fn(&Host) -> bool) -> Arc<[bool]> {
        remembered(&self.subsets, name, || hosts.iter().map(test).collect())
    }
}

fn remembered<T: ?Sized>(memo: &Memo<T>, name: &str, work_out: impl FnOnce() -> Arc<T>) -> Arc<T> {
    let mut memo = memo.borrow_mut();
    if let Some(known) = memo.get(name) {
        return Arc::clone(known);
    }
    if memo.len() == REMEMBERED {
        memo.clear();
    }
    Arc::clone(memo.entry(name.into()).or_insert(work_out()))
}

impl Counts {
    /// `None` if the host at `position` lacks the label.
    pub(crate) fn domain(&self, position: usize) -> Option<usize> {
        Some((*self.domains.of_host.get(position)?)? as usize)
    }

    /// The figure for the domain of `host`.
    pub(crate) fn at(&self, host: &Host) -> Option<i64> {
        self.by_domain.get(self.domain(host.position)?).copied()
    }

    /// Adds each host's pods to its domain, at the `weight` of its position.
    pub(crate) fn add(&mut self, pods: &PerHost, weight: impl Fn(usize) -> i64) {
        for (&position, count) in pods {
            if let Some(sum) = self.domain(position).and_then(|domain| self.by_domain.get_mut(domain)) {
                *sum += count * weight(position);
            }
        }
    }
}
