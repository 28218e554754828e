//! The workloads, or whichever objects a filter selects, a page at a time.

use serde_json::{Value, json};
use setpoint_api::Untyped;

use super::card::{Card, Reference, Standing};
use super::findings::Findings;
use super::request::Filter;
use crate::cluster::{Item, Known};

const PAGE: usize = 50;

pub(super) fn of(known: &Known, findings: &Findings, filter: &Filter) -> Value {
    let is_unfiltered = filter.words.is_empty() && filter.resource.is_empty() && filter.owner.is_empty();
    let shelves = known.shelves().filter(|shelf| filter.resource.is_empty() || shelf.name == filter.resource);
    let items: Vec<_> = match &*filter.owner {
        "" => shelves.flat_map(|shelf| shelf.items()).collect(),
        uid => shelves.flat_map(|shelf| shelf.owned_by(uid)).collect(),
    };
    let owner = items.first().filter(|_| !filter.owner.is_empty()).and_then(|item| known.owner_of(*item));
    let selected = items.into_iter().filter(|item| filter.words.iter().all(|word| has(*item, word)));
    let rated =
        selected.map(|item| (!is_workload(known, item), item)).filter(|(is_part, _)| !(is_unfiltered && *is_part));
    let mut rows = Vec::from_iter(rated.map(|(is_part, item)| (is_part, Standing::of(item, findings), item)));
    rows.sort_by_key(|(is_part, standing, item)| (*is_part, *standing, item.key));
    let pages = rows.len().div_ceil(PAGE).max(1);
    let page = filter.page.clamp(1, pages);
    let cards = rows.iter().skip((page - 1) * PAGE).take(PAGE).map(|(_, _, item)| Card::of(*item, findings));
    json!({
        "name": "workloads",
        "cards": Vec::from_iter(cards),
        "count": rows.len(),
        "page": page,
        "pages": pages,
        "owner": owner.filter(|owner| owner.object.metadata().uid == filter.owner).map(Reference::to),
    })
}

fn is_workload(known: &Known, item: Item) -> bool {
    match &*item.shelf.name {
        "deployments.apps" | "statefulsets.apps" | "daemonsets.apps" | "cronjobs.batch" => true,
        "replicasets.apps" | "replicationcontrollers" | "jobs.batch" | "pods" => {
            item.object.metadata().controller().is_none() || known.owner_of(item).is_none()
        }
        _ if item.object.downcast_ref::<Untyped>().is_none() => false,
        _ => Standing::own(item) != Standing::Plain || known.owns_any(item),
    }
}

/// A `word` with `=` is a label, which must be whole.
fn has(item: Item, word: &str) -> bool {
    let labels = &item.object.metadata().labels;
    match word.split_once('=') {
        Some((name, value)) => {
            labels.iter().any(|it| it.0.eq_ignore_ascii_case(name) && it.1.eq_ignore_ascii_case(value))
        }
        None => {
            let name = format!("{}/{}", item.shelf.followed.kind, item.key.name()).to_lowercase();
            [&*name, &item.shelf.followed.resource.plural, item.key.namespace()].iter().any(|it| it.contains(word))
        }
    }
}
