//! Tells proxies which zone or node each ready endpoint should serve.

use std::collections::{BTreeMap, HashMap};

use setpoint_api::core::v1::{Node, Service};
use setpoint_api::discovery::v1::{Endpoint, EndpointHints, ForNode, ForZone};
use setpoint_reconcile::Note;

use super::packing::identity;

const ZONE: &str = "topology.kubernetes.io/zone";
/// The older annotation counts first.
const MODE: [&str; 2] = ["service.kubernetes.io/topology-aware-hints", "service.kubernetes.io/topology-mode"];
const CONTROL_PLANE: [&str; 2] = ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];
/// The most traffic that hints may send to an endpoint, in percent of an even share.
const MOST_LOAD: u128 = 120;

pub(super) fn zone_of(node: &Node) -> Option<&str> {
    node.metadata.labels.get(ZONE).map(String::as_str).filter(|zone| !zone.is_empty())
}

/// Whether each zone is to get endpoints in proportion to its CPUs. This overrides `trafficDistribution`.
pub(super) fn is_proportional(service: &Service) -> bool {
    let mode = MODE.iter().find_map(|key| service.metadata.annotations.get(key));
    mode.is_some_and(|mode| matches!(mode.as_str(), "Auto" | "auto"))
}

/// The allocatable CPU in each zone, which stands for the traffic that starts there.
#[derive(Clone, Default)]
pub(super) struct Zones {
    millicores: BTreeMap<String, u128>,
    /// How many nodes lack a zone or CPUs.
    unknown: usize,
}

impl Zones {
    /// Takes in a change to a node, and returns whether it made a difference.
    pub(super) fn observe(&mut self, before: Option<&Node>, after: Option<&Node>) -> bool {
        let [before, after] = [before, after].map(|node| node.filter(|node| takes_traffic(node)).map(weight));
        if before == after {
            return false;
        }
        self.unknown = (self.unknown + usize::from(after == Some(None))).saturating_sub((before == Some(None)).into());
        if let Some((zone, millicores)) = after.flatten() {
            *self.millicores.entry(zone.into()).or_default() += millicores;
        }
        if let Some((zone, millicores)) = before.flatten() {
            self.millicores.entry(zone.into()).and_modify(|total| *total = total.saturating_sub(millicores));
            self.millicores.retain(|_, total| *total > 0);
        }
        true
    }
}

fn takes_traffic(node: &Node) -> bool {
    node.condition("Ready").is_some_and(|ready| ready.status == "True")
        && !CONTROL_PLANE.iter().any(|role| node.metadata.labels.contains_key(role))
}

fn weight(node: &Node) -> Option<(&str, u128)> {
    let millicores = node.status.allocatable.get("cpu")?.millis().try_into().ok().filter(|cpu| *cpu > 0)?;
    Some((zone_of(node)?, millicores))
}

/// Why a Service gets no proportional hints.
#[derive(Debug, PartialEq, thiserror::Error)]
enum Withheld {
    #[error("Insufficient Node information: a ready node has no zone label or no allocatable CPU")]
    UnknownNode,
    #[error("Insufficient Node information: ready nodes are in fewer than two zones")]
    OneZone,
    #[error("Insufficient number of endpoints ({0} endpoints, {1} zones)")]
    TooFew(usize, usize),
    #[error("No split among the zones stays within the overload threshold ({0} endpoints, {1} zones)")]
    Overloaded(usize, usize),
    #[error("A ready endpoint is in no zone")]
    NoZone,
}

/// Gives hints to the endpoints of one IP family, which were `held` so far. Returns what there is to tell.
pub(super) fn assign<'a>(
    service: &Service,
    family: &str,
    endpoints: impl Iterator<Item = &'a mut Endpoint>,
    held: impl Iterator<Item = &'a Endpoint>,
    zones: impl FnOnce() -> Zones,
) -> Option<Note> {
    let ready = endpoints.filter(|endpoint| endpoint.conditions.ready == Some(true));
    if !is_proportional(service) {
        let by_node = match service.spec.traffic_distribution.as_deref()? {
            "PreferClose" | "PreferSameZone" => false,
            "PreferSameNode" => true,
            _ => return None,
        };
        ready.for_each(|it| it.hints = hints(it.zone.as_deref(), it.node_name.as_deref().filter(|_| by_node)));
        return None;
    }
    let served =
        |endpoint: &'a Endpoint| Some((identity(endpoint), &*endpoint.hints.as_ref()?.for_zones.first()?.name));
    let served = HashMap::from_iter(held.filter_map(served));
    match share_out(ready.collect(), &served, &zones()) {
        Ok(()) => served.is_empty().then(|| {
            let message = format!("Topology Aware Hints has been enabled, addressType: {family}");
            Note::normal(service, "TopologyAwareHintsEnabled", message)
        }),
        Err(why) => Some(Note::warning(service, "TopologyAwareHintsDisabled", format!("{why}, addressType: {family}"))),
    }
}

fn hints(zone: Option<&str>, node: Option<&str>) -> Option<Box<EndpointHints>> {
    let for_zones = Vec::from_iter(zone.map(|name| ForZone { name: name.into() }));
    let for_nodes = Vec::from_iter(node.map(|name| ForNode { name: name.into() }));
    zone.or(node).map(|_| Box::new(EndpointHints { for_zones, for_nodes }))
}

/// Most endpoints serve their own zone. Where some must serve another, those that already do go on.
fn share_out(
    mut ready: Vec<&mut Endpoint>,
    served: &HashMap<(&str, &str), &str>,
    zones: &Zones,
) -> Result<(), Withheld> {
    let homes = Vec::from_iter(ready.iter().map(|endpoint| endpoint.zone.clone()));
    let mut surplus = surplus(&homes, zones)?;
    for only_as_before in [true, false] {
        for endpoint in ready.iter_mut().filter(|endpoint| endpoint.hints.is_none()) {
            let home = endpoint.zone.as_deref().unwrap_or_default();
            let before = served.get(&identity(endpoint)).copied();
            let can_lend = surplus.get(home).is_some_and(|spare| *spare > 0);
            let mut short = surplus.iter().filter(|(_, spare)| can_lend && **spare < 0).map(|(zone, _)| *zone);
            let other = short.find(|zone| !only_as_before || before == Some(*zone));
            for (zone, change) in other.into_iter().flat_map(|other| [(home, -1), (other, 1)]) {
                surplus.get_mut(zone).into_iter().for_each(|spare| *spare += change);
            }
            endpoint.hints = hints(other.or((!only_as_before).then_some(home)), None);
        }
    }
    Ok(())
}

#[derive(Default)]
struct Tally {
    /// How many endpoints serve the zone, and how many of them more than are in it.
    serving: usize,
    borrowed: isize,
    /// How many it needs to overload none, and how many whole ones its CPUs stand for.
    least: usize,
    fair: usize,
}

/// How many endpoints each zone lends to others, or borrows if that is negative, when they are in `homes`.
fn surplus<'a>(homes: &'a [Option<String>], zones: &'a Zones) -> Result<BTreeMap<&'a str, isize>, Withheld> {
    let (count, zone_count) = (homes.len(), zones.millicores.len());
    if zones.unknown > 0 {
        return Err(Withheld::UnknownNode);
    } else if zone_count < 2 {
        return Err(Withheld::OneZone);
    } else if count < zone_count {
        return Err(Withheld::TooFew(count, zone_count));
    }
    let total: u128 = zones.millicores.values().sum();
    let mut tallies = BTreeMap::from_iter(zones.millicores.iter().map(|(zone, millicores)| {
        // Neither is more than `count`.
        let least = (millicores * count as u128 * 100).div_ceil(total * MOST_LOAD) as usize;
        let fair = (millicores * count as u128 / total) as usize;
        (zone.as_str(), Tally { least, fair: fair.max(least), ..Tally::default() })
    }));
    if tallies.values().map(|tally| tally.least).sum::<usize>() > count {
        return Err(Withheld::Overloaded(count, zone_count));
    }
    for home in homes {
        tallies.entry(home.as_deref().ok_or(Withheld::NoZone)?).or_default().serving += 1;
    }
    let needs: [fn(&Tally) -> usize; 2] = [|tally| tally.least, |tally| tally.fair];
    for need in needs {
        loop {
            let (short, others): (Vec<_>, Vec<_>) = tallies.values_mut().partition(|it| it.serving < need(it));
            let lenders = others.into_iter().filter(|it| it.serving > need(it));
            let lender = lenders.max_by_key(|it| it.serving.saturating_sub(it.fair));
            let Some((borrower, lender)) = short.into_iter().next().zip(lender) else { break };
            (borrower.serving, borrower.borrowed) = (borrower.serving + 1, borrower.borrowed + 1);
            (lender.serving, lender.borrowed) = (lender.serving - 1, lender.borrowed - 1);
        }
    }
    Ok(tallies.into_iter().map(|(zone, tally)| (zone, -tally.borrowed)).collect())
}

#[cfg(test)]
mod tests;
