//! LimitRanger: a namespace's LimitRanges give containers default resources, and bound what pods and claims ask for.

use std::cmp::Ordering;
use std::sync::Arc;

use setpoint_api::core::v1::{LimitRange, LimitRangeItem, PersistentVolumeClaim, Pod, PodSpec, ResourceRequirements};
use setpoint_api::{Map, Object, Quantity};

use super::{Request, Verdict, forbid};
use crate::core::pod::{peaks, planned};

/// Records on the pod which amounts are not its author's.
const ANNOTATION: &str = "kubernetes.io/limit-ranger";
/// A refusal lists at most this many broken bounds.
const MAX_LISTED: usize = 20;
/// Defaults times containers, which could otherwise make a pod of any size from a small request.
const MAX_DEFAULTED: usize = 100_000;

pub(super) fn mutate(sent: &mut dyn Object, request: &Request) -> Verdict {
    let Some(pod) = sent.downcast_mut::<Pod>().filter(|_| sizes_pod(request)) else { return Ok(()) };
    let mut defaulted = 0;
    for range in ranges(pod, request) {
        let defaults = |pick: fn(&LimitRangeItem) -> &Map<Quantity>| {
            Map::from_iter(items(&range, "Container").flat_map(|item| pick(item).clone()))
        };
        let (requests, limits) = (defaults(|item| &item.default_request), defaults(|item| &item.default));
        defaulted += (requests.len() + limits.len()) * planned(&pod.spec).count();
        if defaulted > MAX_DEFAULTED {
            return forbid(format_args!("its LimitRanges would give it over {MAX_DEFAULTED} default amounts"));
        }
        let main = pod.spec.containers.iter_mut().flatten().map(|container| ("container", container));
        let mut notes = Vec::new();
        for (sort, container) in main.chain(pod.spec.init_containers.iter_mut().map(|it| ("init container", it))) {
            let ResourceRequirements { requests: own_requests, limits: own_limits, .. } = &mut container.resources;
            for (what, added) in [("request", fill(own_requests, &requests)), ("limit", fill(own_limits, &limits))] {
                if !added.is_empty() {
                    notes.push(format!("{} {what} for {sort} {}", added.join(", "), container.name));
                }
            }
        }
        if !notes.is_empty() {
            pod.metadata.annotations.insert(ANNOTATION.into(), format!("LimitRanger plugin set: {}", notes.join("; ")));
        }
    }
    Ok(())
}

/// Gives the names that were missing.
fn fill<'a>(own: &mut Map<Quantity>, defaults: &'a Map<Quantity>) -> Vec<&'a str> {
    let missing = Vec::from_iter(defaults.iter().filter(|(name, _)| !own.contains_key(name)));
    own.extend(missing.iter().map(|&(name, amount)| (name.clone(), *amount)));
    missing.into_iter().map(|(name, _)| name.as_str()).collect()
}

pub(super) fn validate(new: &dyn Object, request: &Request) -> Verdict {
    if let Some(pod) = new.downcast_ref::<Pod>().filter(|_| sizes_pod(request)) {
        ranges(pod, request).try_for_each(|range| {
            let (whole, each) = (totals(&pod.spec), Vec::from_iter(items(&range, "Container")));
            let containers = each.into_iter().flat_map(|item| {
                planned(&pod.spec).flat_map(move |it| breaches(item, &it.resources.requests, &it.resources.limits))
            });
            let pods = items(&range, "Pod").flat_map(|item| breaches(item, &whole.requests, &whole.limits));
            refuse_any(&range, containers.chain(pods))
        })
    } else if let Some(claim) = new.downcast_ref::<PersistentVolumeClaim>().filter(|_| request.is_whole()) {
        // A claim has only a request, which must lie within both bounds.
        let asked = &claim.spec.resources.requests;
        ranges(claim, request).try_for_each(|range| {
            let found = items(&range, "PersistentVolumeClaim").flat_map(|item| out_of_bounds(item, asked, asked));
            refuse_any(&range, found)
        })
    } else {
        Ok(())
    }
}

fn sizes_pod(request: &Request) -> bool {
    request.creates() || request.subresource == "resize"
}

/// None for an object that is being deleted, whose finalizers must be free to go.
fn ranges(object: &dyn Object, request: &Request) -> std::vec::IntoIter<Arc<LimitRange>> {
    let is_deleting = request.old.is_some_and(|old| old.metadata().is_deleting());
    Vec::from_iter(request.list(&object.metadata().namespace).filter(|_| !is_deleting)).into_iter()
}

fn items<'a>(range: &'a LimitRange, type_: &'a str) -> impl Iterator<Item = &'a LimitRangeItem> {
    range.spec.limits().iter().filter(move |item| item.type_ == type_)
}

/// What the pod says of itself counts before the sum of its containers.
fn totals(spec: &PodSpec) -> ResourceRequirements {
    let total = |pick: fn(&ResourceRequirements) -> &Map<Quantity>| {
        let summed = peaks(spec, pick).into_iter().map(|(name, amount)| (name.into(), amount));
        let stated = spec.resources.iter().flat_map(|own| pick(own).clone());
        summed.chain(stated.filter(|(name, _)| name == "cpu" || name == "memory")).collect()
    };
    ResourceRequirements { requests: total(|it| &it.requests), limits: total(|it| &it.limits), claims: Vec::new() }
}

fn breaches<'a>(
    item: &'a LimitRangeItem,
    requests: &'a Map<Quantity>,
    limits: &'a Map<Quantity>,
) -> impl Iterator<Item = String> {
    let ratios = item.max_limit_request_ratio.iter().filter_map(|(name, ratio)| {
        let amount = |list: &Map<Quantity>| list.get(name).filter(|it| !it.is_zero()).map(|it| i128::from(it.millis()));
        let rule = format_args!("the {name} limit of a {} may be at most {ratio} times its request", item.type_);
        match (amount(requests), amount(limits)) {
            (Some(request), Some(limit)) if limit * 1000 <= request * i128::from(ratio.millis()) => None,
            (Some(_), Some(_)) => Some(rule.to_string()),
            _ => Some(format!("{rule}, so both must be above zero")),
        }
    });
    out_of_bounds(item, requests, limits).chain(ratios)
}

/// A minimum needs a request, and a maximum needs a limit.
fn out_of_bounds<'a>(
    item: &'a LimitRangeItem,
    requests: &'a Map<Quantity>,
    limits: &'a Map<Quantity>,
) -> impl Iterator<Item = String> {
    let check = move |word: &str, (name, bound): (&String, &Quantity), needed: &Map<Quantity>, beyond| {
        let rule = format_args!("{word} {name} usage per {} is {bound}", item.type_);
        if !needed.contains_key(name) {
            return Some(format!("{rule}, but none is given"));
        }
        let breach = requests.get(name).into_iter().chain(limits.get(name)).find(|it| (*it).cmp(bound) == beyond);
        breach.map(|amount| format!("{rule}, but it asks for {amount}"))
    };
    let low = item.min.iter().filter_map(move |bound| check("minimum", bound, requests, Ordering::Less));
    low.chain(item.max.iter().filter_map(move |bound| check("maximum", bound, limits, Ordering::Greater)))
}

fn refuse_any(range: &LimitRange, breaches: impl Iterator<Item = String>) -> Verdict {
    let listed = Vec::from_iter(breaches.take(MAX_LISTED));
    if listed.is_empty() {
        return Ok(());
    }
    forbid(format_args!("under the LimitRange {}, {}", range.metadata.name, listed.join("; ")))
}
