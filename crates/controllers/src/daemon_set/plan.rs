//! Which pods a DaemonSet deletes next, and which nodes get one.

use setpoint_api::IntOrString;
use setpoint_api::apps::v1::DaemonSet;
use setpoint_api::core::v1::Pod;

use super::blueprint::Fit;
use super::site::{Daemon, Site};
use crate::churn::Pauses;

/// How pods of an earlier template are replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Strategy {
    OnDelete,
    /// The old pod goes before the new one comes, while fewer than so many nodes lack an available pod.
    Replace(usize),
    /// The new pod comes before the old one goes, on so many nodes at a time.
    Surge(usize),
}

impl Strategy {
    /// Both percentages are of the `desired` nodes, and round up.
    pub(super) fn of(set: &DaemonSet, desired: i32) -> Self {
        let strategy = &set.spec.update_strategy;
        if strategy.type_ == "OnDelete" {
            return Self::OnDelete;
        }
        let share = |of: &Option<IntOrString>| {
            let nodes = of.as_ref().and_then(|of| of.share_of(desired.max(1), true));
            nodes.and_then(|nodes| usize::try_from(nodes).ok()).unwrap_or(0)
        };
        let rolling = strategy.rolling_update.as_deref();
        match rolling.map(|rolling| (share(&rolling.max_surge), share(&rolling.max_unavailable))).unwrap_or_default() {
            (0, unavailable) => Self::Replace(unavailable.max(1)),
            (surge, _) => Self::Surge(surge),
        }
    }
}

/// The same sites give the same plan, so a turn that is repeated after a lost reply picks no further pods.
#[derive(Default)]
pub(super) struct Plan<'a> {
    pub(super) doomed: Vec<&'a Pod>,
    /// The nodes that get a pod.
    pub(super) vacant: Vec<&'a str>,
}

/// A site's live pods, without the duplicates. Only a surge has both.
struct Kept<'a> {
    node: &'a str,
    is_wanted: bool,
    /// It gets no pod for now: its pods keep ending at once, or a duplicate has yet to go.
    is_held: bool,
    old: Option<Daemon<'a>>,
    new: Option<Daemon<'a>>,
}

impl Kept<'_> {
    fn is_served(&self) -> bool {
        self.old.iter().chain(&self.new).any(|daemon| daemon.is_available)
    }
}

impl<'a> Plan<'a> {
    pub(super) fn new(sites: &[Site<'a>], strategy: Strategy, pauses: &Pauses) -> Self {
        let mut plan = Self::default();
        let mut kept = Vec::with_capacity(sites.len());
        for site in sites {
            let present = site.daemons.iter().map(|daemon| daemon.pod).filter(|pod| !pod.metadata.is_deleting());
            match site.fit {
                Fit::Wanted | Fit::Closed => kept.push(plan.tend(site, strategy, pauses.contains_key(site.node))),
                Fit::Barred => plan.doomed.extend(present),
                // Those that were on the node are the pod collector's, which first makes sure that it is gone.
                Fit::Gone => plan.doomed.extend(present.filter(|pod| pod.spec.node_name.is_empty())),
            }
        }
        match strategy {
            Strategy::OnDelete => {}
            Strategy::Replace(most_unavailable) => plan.replace(&kept, most_unavailable),
            Strategy::Surge(most_doubled) => plan.surge(&kept, most_doubled),
        }
        plan
    }

    /// Clears a site of finished pods and duplicates, and fills it if it is empty.
    fn tend(&mut self, site: &Site<'a>, strategy: Strategy, is_paused: bool) -> Kept<'a> {
        let surges = matches!(strategy, Strategy::Surge(_));
        let is_wanted = site.fit == Fit::Wanted;
        let mut kept = Kept { node: site.node, is_wanted, is_held: is_paused, old: None, new: None };
        for daemon in site.daemons.iter().filter(|daemon| !daemon.pod.metadata.is_deleting()) {
            let (seat, other) = if daemon.is_current { (&mut kept.new, kept.old) } else { (&mut kept.old, kept.new) };
            if daemon.pod.is_finished() {
                // It stays for as long as the pause, since it tells users what went wrong.
                self.doomed.extend((!is_paused).then_some(daemon.pod));
            } else if seat.is_none() && (surges || other.is_none()) {
                *seat = Some(*daemon);
            } else {
                self.doomed.push(daemon.pod);
                kept.is_held = true;
            }
        }
        // A terminating pod may still hold the node's ports and files. Only who asks for a surge has allowed for that.
        let is_vacant = site.daemons.iter().all(|daemon| surges && daemon.pod.metadata.is_deleting());
        if is_vacant && is_wanted && !is_paused {
            self.vacant.push(site.node);
        }
        kept
    }

    fn replace(&mut self, kept: &[Kept<'a>], most_unavailable: usize) {
        let spare = most_unavailable.saturating_sub(kept.iter().filter(|site| !site.is_served()).count());
        let old = || kept.iter().filter_map(|site| site.old);
        let useless = old().filter(|old| !old.is_available);
        self.doomed.extend(useless.chain(old().filter(|old| old.is_available).take(spare)).map(|old| old.pod));
    }

    fn surge(&mut self, kept: &[Kept<'a>], most_doubled: usize) {
        let (mut doubled, mut next, mut closed) = (0, Vec::new(), Vec::new());
        for site in kept {
            let Some(old) = site.old else { continue };
            match site.new {
                Some(new) => {
                    doubled += 1;
                    self.doomed.extend((new.is_available || !old.pod.is_ready()).then_some(old.pod));
                }
                None if !site.is_wanted && old.is_available => closed.push(old.pod),
                None if !site.is_wanted => self.doomed.push(old.pod),
                // It keeps its share, or a release that fails at once would be tried on one node after another.
                None if site.is_held => doubled += 1,
                None if old.is_available => next.push(site.node),
                None => {
                    doubled += 1;
                    self.vacant.push(site.node);
                }
            }
        }
        self.vacant.extend(next.into_iter().take(most_doubled.saturating_sub(doubled)));

        // These get no successor. They go once as many nodes are served without them as should be.
        let count = |holds: fn(&&Kept<'_>) -> bool| kept.iter().filter(holds).count();
        let spare = count(|site| site.is_served()).saturating_sub(count(|site| site.is_wanted));
        self.doomed.extend(closed.into_iter().take(spare));
    }
}
