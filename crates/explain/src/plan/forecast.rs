//! What a change will do, as text and as JSON.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::{Value, json};

use super::difference::Field;
use super::tally::Consequence;
use crate::Style;
use crate::text::{brief, count, line};
use crate::why::{Finding, Name};

/// Of one object. JSON has all.
const MOST_FIELDS: usize = 20;
const NEVER_FORESEEN: [&str; 2] = [
    "what containers do: images are pulled, new pods get ready and Jobs succeed",
    "webhooks, autoscalers, CronJobs' runs, load balancers and other operators, and whether you may make the change",
];

#[derive(Debug, Serialize)]
#[serde(tag = "action", rename_all = "camelCase")]
pub(super) enum Action {
    Created,
    Changed,
    Unchanged,
    Deleted,
    /// For a Secret, of which that cannot be told.
    Written,
    Refused {
        message: String,
    },
}

#[derive(Debug, Serialize)]
pub(super) struct Change {
    pub(super) object: Name,
    /// The instance of a Blueprint that it is a part of.
    #[serde(rename = "partOf", skip_serializing_if = "Option::is_none")]
    pub(super) whole: Option<Name>,
    #[serde(flatten)]
    pub(super) action: Action,
    pub(super) fields: Vec<Field>,
}

/// The outcome of a [`Trial`](super::Trial).
#[derive(Debug)]
pub struct Forecast {
    pub(super) changes: Vec<Change>,
    pub(super) consequences: Vec<Consequence>,
    pub(super) findings: Vec<Finding>,
    pub(super) unforeseen: BTreeSet<String>,
    /// The namespace that goes without saying.
    pub(super) home: String,
}

impl Forecast {
    /// Whether all of the change is accepted, and leaves nothing stuck.
    pub fn converges(&self) -> bool {
        self.findings.is_empty() && self.refusals().next().is_none()
    }

    /// With `converged`, `changes`, `consequences`, `causes` and `unforeseen`.
    pub fn to_json(&self) -> Value {
        let refusals = self
            .refusals()
            .map(|(object, message)| json!({"reason": "Rejected", "chain": [object], "message": message}));
        let causes = Vec::from_iter(refusals.chain(self.findings.iter().map(Finding::to_json)));
        json!({
            "converged": self.converges(),
            "changes": self.changes,
            "consequences": self.consequences,
            "causes": causes,
            "unforeseen": Vec::from_iter(self.all_unforeseen()),
        })
    }

    /// For a reader.
    pub fn to_text(&self, style: Style) -> String {
        let mut blocks = vec![Vec::from_iter(self.changes.iter().map(|it| it.to_text(style, &self.home))).join("\n")];
        if !self.consequences.is_empty() {
            let each = |it: &Consequence| {
                format!("\n  {}: {}", line(it.object.seen_from(&self.home)), line(it.effect.to_text()))
            };
            blocks.push(style.strong("Consequences") + &String::from_iter(self.consequences.iter().map(each)));
        }
        blocks.push(if self.converges() {
            style.good("It will converge.")
        } else if self.refusals().next().is_none() && self.findings.iter().all(|it| it.cause.is_progress()) {
            style.strong("It cannot be told whether it will converge.")
        } else {
            style.bad("It will not converge.")
        });
        blocks.extend(self.findings.iter().map(|finding| finding.to_text(style, &self.home, None)));
        let unforeseen = String::from_iter(self.all_unforeseen().map(|what| format!("\n  {}", line(what))));
        blocks.push(format!("Not foreseen{unforeseen}"));
        blocks.join("\n\n")
    }

    fn refusals(&self) -> impl Iterator<Item = (&Name, &String)> {
        self.changes.iter().filter_map(|change| match &change.action {
            Action::Refused { message } => Some((&change.object, message)),
            _ => None,
        })
    }

    fn all_unforeseen(&self) -> impl Iterator<Item = &str> {
        NEVER_FORESEEN.into_iter().chain(self.unforeseen.iter().map(String::as_str))
    }
}

impl Change {
    fn to_text(&self, style: Style, home: &str) -> String {
        let what = match &self.action {
            Action::Created => "will be created".into(),
            Action::Changed => "will change".into(),
            Action::Unchanged => "stays as it is".into(),
            Action::Deleted if self.object.kind == "Namespace" => style.bad("will be deleted, with all that is in it"),
            Action::Deleted => "will be deleted".into(),
            Action::Written => "will be written; its values are not compared".into(),
            Action::Refused { message } => style.bad(format_args!("will be refused: {}", brief(message))),
        };
        let shown = |value: &Value| if value.is_null() { "none".into() } else { brief(&value.to_string()) };
        let whole =
            self.whole.as_ref().map(|whole| format!(", of {},", line(whole.seen_from(home)))).unwrap_or_default();
        let mut text = format!("{}{whole} {what}", style.strong(self.object.seen_from(home)));
        for Field { path, before, after } in self.fields.iter().take(MOST_FIELDS) {
            text += &format!("\n  {}", line(format_args!("{path}: {} → {}", shown(before), shown(after))));
        }
        if let more @ 1.. = self.fields.len().saturating_sub(MOST_FIELDS) {
            text += &format!("\n  and {}", count(more, "more field"));
        }
        text
    }
}
