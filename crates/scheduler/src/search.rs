//! Runs the rules over the nodes, to find the best one for a pod.

use crate::attempt::Attempt;
use crate::hosts::Host;
use crate::rules::SCORES;

/// Remembers where the last search stopped, so that every node gets its turn in a large cluster.
#[derive(Default)]
pub(crate) struct Search {
    start: usize,
}

impl Search {
    /// The `nominated` node if it can take the pod, or else the best of the first nodes found that can.
    pub(crate) fn best<'a>(&mut self, attempt: &Attempt<'a>, nominated: Option<&'a Host>) -> Option<&'a Host> {
        let (hosts, mut reasons) = (&attempt.cluster.hosts, Vec::new());
        let mut fits = |host: &&'a Host| attempt.admits(&attempt.site(host), &mut reasons);
        if let Some(host) = nominated.filter(&mut fits) {
            return Some(host);
        }
        if let Some(names) = attempt.pod.choice.names() {
            let named = names.iter().filter_map(|name| hosts.get(name));
            return highest_scoring(attempt, &Vec::from_iter(named.filter(fits)));
        }
        let hosts = hosts.all();
        let (before, after) = hosts.split_at(self.start.checked_rem(hosts.len())?);
        let feasible = Vec::from_iter(after.iter().chain(before).filter(fits).take(enough_among(hosts.len())));
        self.start = feasible.last()?.position + 1;
        highest_scoring(attempt, &feasible)
    }
}

/// How many suitable nodes are worth comparing: all of a small cluster, and few enough of a large one that a pod
/// costs about the same in any.
pub(crate) fn enough_among(nodes: usize) -> usize {
    (nodes / 10).clamp(100, 150)
}

/// Of equals, the one with the fewest pods.
fn highest_scoring<'a>(attempt: &Attempt, feasible: &[&'a Host]) -> Option<&'a Host> {
    if feasible.len() < 2 {
        return feasible.first().copied();
    }
    let mut totals = vec![0.0; feasible.len()];
    for (score, weight) in SCORES {
        let merits = score(attempt.pod, attempt.cluster, feasible);
        totals.iter_mut().zip(merits).for_each(|(total, merit)| *total += weight * merit);
    }
    let ranked = feasible.iter().copied().zip(totals).min_by(|(one, ones), (other, others)| {
        others.total_cmp(ones).then_with(|| one.residents.len().cmp(&other.residents.len()))
    });
    ranked.map(|(host, _)| host)
}
