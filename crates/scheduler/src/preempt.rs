//! What to do for a pod that fits nowhere: which pods of lower priority should make way, or why none can.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use setpoint_api::Time;
use setpoint_api::core::v1::Pod;
use setpoint_reconcile::Key;

use crate::attempt::Attempt;
use crate::cluster::{Cluster, hash};
use crate::demand::Demand;
use crate::explain::Explanation;
use crate::hosts::{Host, Resident};
use crate::rules::{self, Exclusion};
use crate::search::enough_among;
use crate::site::Site;

const NOT_HELPFUL: Exclusion = Exclusion::Unsuited("Preemption is not helpful for scheduling");
const NO_VICTIMS: Exclusion = Exclusion::Unsuited("No preemption victims found for incoming pod");

/// Why a pod fits nowhere, and what can be done about it.
pub(crate) struct Diagnosis {
    pub message: String,
    pub remedy: Option<Remedy>,
}

/// The pod will fit on `node` once these have gone, and those that are terminating there already.
pub(crate) struct Remedy {
    pub node: String,
    pub victims: Vec<Arc<Pod>>,
}

/// What making room on a node costs. The least is best, field by field.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    /// How many victims their budgets cannot spare.
    breaches: usize,
    highest_priority: Option<i32>,
    /// Each victim adds its priority above the lowest that there can be, so fewer victims cost less.
    priorities: i64,
    /// The longer the foremost victim has run, the more work is lost.
    started: Reverse<Option<Start>>,
}

/// When a pod started. One that has not comes last.
type Start = (bool, Option<Time>);

pub(crate) fn diagnose<'a>(attempt: &'a Attempt<'a>, nominated: Option<&'a Host>) -> Diagnosis {
    let hosts = attempt.cluster.hosts.all();
    if hosts.is_empty() {
        return Diagnosis { message: "no nodes available to schedule pods".into(), remedy: None };
    }
    let (mut unfit, mut hopeless) = (Explanation::default(), Explanation::default());
    let (mut curable, mut reasons) = (Vec::new(), Vec::new());
    for host in hosts {
        attempt.admits(&attempt.site(host), &mut reasons);
        unfit.add(&reasons);
        if reasons.iter().all(Exclusion::is_curable) && rules::fits_alone(attempt.pod, host) {
            curable.push(host);
        } else {
            hopeless.add(&[NOT_HELPFUL]);
        }
    }
    if curable.len() > enough_among(hosts.len()) {
        // Only some are compared, and the same nodes must not give up their pods every time.
        let start = hash(&attempt.pod.key) as usize % curable.len();
        curable.rotate_left(start);
    }
    let (outlook, remedy) = if !attempt.pod.may_preempt {
        ("not eligible due to preemptionPolicy=Never.".into(), None)
    } else if let Some(host) = nominated.filter(|host| is_clearing(attempt, host)) {
        let remedy = Remedy { node: host.name().into(), victims: Vec::new() };
        ("not eligible due to a terminating pod on the nominated node.".into(), Some(remedy))
    } else if let Some(remedy) = cheapest(attempt, &curable, &mut hopeless) {
        (format!("making room on node {}.", remedy.node), Some(remedy))
    } else {
        (hopeless.in_words(hosts.len()), None)
    };
    Diagnosis { message: format!("{} preemption: {outlook}", unfit.in_words(hosts.len())), remedy }
}

/// Whether the plain filters would let the pod onto `host`, if need be by preemption. Quick, and needs no attempt.
pub(crate) fn is_worth_a_try(pod: &Demand, host: &Host, cluster: &Cluster) -> bool {
    let (site, mut reasons) = (cluster.site(host, pod), Vec::new());
    rules::admits(pod, &site, &mut reasons)
        || (pod.may_preempt
            && reasons.iter().all(Exclusion::is_curable)
            && rules::admits(pod, &site.without(host.lesser_than(pod.load.priority)), &mut reasons))
}

/// Whether the lesser pods that are leaving `host` already make enough room.
fn is_clearing<'a>(attempt: &'a Attempt<'a>, host: &'a Host) -> bool {
    let terminating = host.lesser_than(attempt.pod.load.priority).filter(|resident| resident.is_terminating());
    attempt.admits(&attempt.site(host).without(terminating), &mut Vec::new())
}

/// The best of the first nodes found on which room can be made. The search goes on while all would breach a budget.
fn cheapest<'a>(attempt: &'a Attempt<'a>, hosts: &[&'a Host], hopeless: &mut Explanation<'a>) -> Option<Remedy> {
    let (mut best, mut reasons) = (None::<(Cost, Site)>, Vec::new());
    let mut wanted = enough_among(attempt.cluster.hosts.all().len());
    for &host in hosts {
        let mut site = attempt.site(host).without(host.lesser_than(attempt.pod.load.priority));
        if site.leaving.is_empty() {
            hopeless.add(&[NO_VICTIMS]);
        } else if !attempt.admits(&site, &mut reasons) {
            hopeless.add(&reasons);
        } else {
            let cost = spare_all_possible(attempt, &mut site);
            if best.as_ref().is_none_or(|(least, _)| cost < *least) {
                best = Some((cost, site));
            }
            wanted = wanted.saturating_sub(1);
            if wanted == 0 && best.as_ref().is_some_and(|(least, _)| least.breaches == 0) {
                break;
            }
        }
    }
    let (_, site) = best?;
    let victims = site.leaving.iter().filter(|victim| !victim.is_terminating()).map(|victim| Arc::clone(&victim.pod));
    Some(Remedy { node: site.host.name().into(), victims: victims.collect() })
}

/// Puts back each leaving pod that the newcomer fits beside: first those whose budgets cannot spare them, and within
/// each group the more important. Those that remain are the victims.
fn spare_all_possible<'a>(attempt: &'a Attempt<'a>, site: &mut Site<'a>) -> Cost {
    let mut lesser = site.leaving.clone();
    lesser.sort_by_key(|&resident| importance(resident));
    // A budget is spent on the pods that are likeliest to go.
    let mut protected = Vec::from_iter(over_budget(attempt.cluster, lesser.iter().rev().copied()));
    protected.reverse();
    let mut order = Vec::from_iter(lesser.into_iter().zip(protected));
    order.sort_by_key(|&(_, is_protected)| !is_protected);
    let mut reasons = Vec::new();
    for (resident, _) in order {
        site.restore(resident);
        if !attempt.admits(site, &mut reasons) {
            site.remove(resident);
        }
    }
    let living = || site.leaving.iter().copied().filter(|victim| !victim.is_terminating());
    Cost {
        breaches: over_budget(attempt.cluster, living()).filter(|&is_over| is_over).count(),
        highest_priority: site.leaving.iter().map(|victim| victim.load.priority).max(),
        priorities: living().map(|victim| i64::from(victim.load.priority) - i64::from(i32::MIN) + 1).sum(),
        started: Reverse(living().map(importance).min().map(|(_, _, start)| start)),
    }
}

/// Sorts the most important first.
fn importance(resident: &Resident) -> (Reverse<i32>, bool, Start) {
    let start = resident.pod.status.start_time;
    (Reverse(resident.load.priority), resident.is_terminating(), (start.is_none(), start))
}

/// For each of `victims`, whether it would breach a budget if it went after those before it.
fn over_budget<'a>(cluster: &Cluster, victims: impl Iterator<Item = &'a Resident>) -> impl Iterator<Item = bool> {
    let mut left = BTreeMap::new();
    victims.map(move |victim| {
        let mut is_over = false;
        for key in budgets_of(cluster, &victim.pod).into_iter().filter(|_| !victim.is_doomed) {
            let allowed = cluster.budgets.get(&key).map_or(0, |budget| i64::from(budget.allowed));
            let left = left.entry(key).or_insert(allowed);
            *left -= 1;
            is_over |= *left < 0;
        }
        is_over
    })
}

/// The budgets that would count the loss of `pod`. One that has approved its eviction has counted it already.
pub(crate) fn budgets_of(cluster: &Cluster, pod: &Pod) -> BTreeSet<Key> {
    let mut keys = cluster.budgets.matching(pod, cluster.census.namespaces());
    let disrupted = |key: &Key| cluster.budgets.get(key).map(|budget| &budget.object.status.disrupted_pods);
    keys.retain(|key| disrupted(key).is_some_and(|pods| !pods.contains_key(&pod.metadata.name)));
    keys
}
