//! The top of an object's page.

use serde_json::{Value, json};
use setpoint_explain::why::Question;
use setpoint_reconcile::Discovered;

use super::card::{Card, Reference};
use super::findings::Findings;
use super::request::Subject;
use super::tree;
use crate::cluster::{Access, Known, Shelf};

const MOST_CAUSES: usize = 10;
const MOST_LABELS: usize = 24;

/// `None` if there is no such object.
pub(super) fn question(known: &Known, subject: &Subject) -> Option<Question> {
    let item = subject.find(known)?;
    Some(Question::One(discovered(known, item.shelf)?.clone(), item.key.clone()))
}

pub(super) fn discovered<'a>(known: &'a Known, shelf: &Shelf) -> Option<&'a Discovered> {
    known.discovery.resources.iter().find(|it| it.resource == shelf.followed.resource)
}

pub(super) fn head(known: &Known, findings: &Findings, subject: &Subject) -> Value {
    let Some(item) = subject.find(known) else {
        let shelf = known.shelf(&subject.resource);
        return json!({"card": null, "kind": shelf.map(|it| &it.followed.kind), "absence": absence(shelf, subject)});
    };
    let metadata = item.object.metadata();
    json!({
        "card": Card::of(item, findings),
        "created": metadata.creation_timestamp.unix(),
        "labels": Vec::from_iter(metadata.labels.iter().take(MOST_LABELS)),
        "moreLabels": metadata.labels.len().saturating_sub(MOST_LABELS),
        "owners": Vec::from_iter(tree::owners(known, item).into_iter().rev().map(Reference::to)),
        "causes": findings.causes[..findings.causes.len().min(MOST_CAUSES)],
        "moreCauses": findings.causes.len().saturating_sub(MOST_CAUSES),
        "unreadable": findings.unreadable,
        "error": findings.error,
    })
}

fn absence(shelf: Option<&Shelf>, subject: &Subject) -> String {
    let Some(shelf) = shelf else { return "This console follows no such kind.".into() };
    match (&shelf.access, &*shelf.followed.query.namespace) {
        (_, home) if !home.is_empty() && home != subject.namespace => {
            format!("This console follows only the namespace {home}.")
        }
        (Access::Loading, _) => "Its kind has yet to be read.".into(),
        (Access::Refused(message) | Access::Stalled { message, was_listed: false }, _) => message.clone(),
        _ => "It does not exist, or no longer does.".into(),
    }
}
