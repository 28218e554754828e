//! Findings as text, and as JSON.

use serde_json::{Value, json};
use setpoint_api::Time;

use super::{Finding, Outlook};
use crate::Style;
use crate::text::{age, count, line};

/// For one object. The worst come first, and JSON has all.
const MOST_SHOWN: usize = 3;
const MOST_UNSEEN: usize = 5;

/// What holds back an object, or everything that was asked about.
#[derive(Debug)]
pub struct Answer {
    /// `None` if it is about many.
    subject: Option<String>,
    pub(crate) findings: Vec<Finding>,
    /// The resources that could not be read.
    unseen: Vec<String>,
    /// The namespace that goes without saying.
    home: String,
    now: Time,
}

impl Answer {
    pub(super) fn new(
        subject: Option<String>,
        mut findings: Vec<Finding>,
        unseen: Vec<String>,
        home: &str,
        now: Time,
    ) -> Self {
        findings.sort_by_cached_key(|it| (it.chain.first().map(|link| link.first.clone()), it.cause.words().outlook));
        Self { subject, findings, unseen, home: home.into(), now }
    }

    /// Whether nothing is left to happen.
    pub fn has_converged(&self) -> bool {
        self.findings.is_empty()
    }

    /// With `converged`, `causes` and `unreadable`.
    pub fn to_json(&self) -> Value {
        let causes = Vec::from_iter(self.findings.iter().map(Finding::to_json));
        json!({"converged": self.has_converged(), "causes": causes, "unreadable": self.unseen})
    }

    /// For a reader.
    pub fn to_text(&self, style: Style) -> String {
        let by_object = Vec::from_iter(self.findings.chunk_by(|one, other| one.chain[0].first == other.chain[0].first));
        let mut blocks =
            vec![match (&self.subject, by_object.iter().map(|all| all[0].chain[0].others.len() + 1).sum()) {
                (Some(subject), 0) => style.good(format_args!("{subject} has converged.")),
                (Some(subject), _) => style.strong(format_args!("{subject} has not converged.")),
                (None, 0) if self.home.is_empty() => style.good("Everything has converged."),
                (None, 0) => style.good(format_args!("Everything in the namespace {} has converged.", self.home)),
                (None, 1) => style.strong("1 object has not converged."),
                (None, many) => style.strong(format_args!("{many} objects have not converged.")),
            }];
        for findings in by_object {
            let shown = findings.iter().take(MOST_SHOWN);
            blocks.extend(shown.map(|finding| finding.to_text(style, &self.home, Some(self.now))));
            if let more @ 1.. = findings.len().saturating_sub(MOST_SHOWN) {
                blocks.push(format!("It has {}, which `-o json` lists.", count(more, "more cause")));
            }
        }
        if !self.unseen.is_empty() {
            let more = self.unseen.len().checked_sub(MOST_UNSEEN).filter(|more| *more > 0);
            let more = more.map(|more| format!(" and {more} more")).unwrap_or_default();
            let some = self.unseen[..self.unseen.len().min(MOST_UNSEEN)].join(", ");
            blocks.push(line(format_args!("This may lack a cause, since it could not read {some}{more}.")));
        }
        blocks.join("\n\n")
    }
}

impl Finding {
    /// Without `now`, it says nothing of time.
    pub(crate) fn to_text(&self, style: Style, home: &str, now: Option<Time>) -> String {
        let (words, mut lines) = (self.cause.words(), Vec::new());
        for (depth, link) in self.chain.iter().enumerate() {
            let branch = if depth == 0 { String::new() } else { format!("{}└ ", "  ".repeat(depth - 1)) };
            let others =
                if link.others.is_empty() { String::new() } else { format!(" and {} more", link.others.len()) };
            lines.push(format!("{branch}{}{others}: {}", style.strong(link.first.seen_from(home)), line(&link.state)));
        }
        lines.push(format!(
            "Cause  {}",
            if self.cause.is_progress() { line(words.wrong) } else { style.bad(words.wrong) }
        ));
        if let Some(now) = now {
            let since = Some(self.since).filter(|since| !since.is_unset());
            let outlook = match words.outlook {
                Outlook::No => "will not",
                Outlook::Maybe => "may",
                Outlook::Yes => "will",
            };
            let since = since.map_or("unknown".into(), |since| format!("{} ago", age(now.since(since))));
            lines.push(format!("Since  {since}; waiting {outlook} help"));
        }
        lines.push(format!("To do  {}", line(self.advice())));
        lines.join("\n")
    }

    pub(crate) fn to_json(&self) -> Value {
        let (words, mut json) = (self.cause.words(), json!(self.cause));
        let chain = self.chain.iter().map(|link| {
            let mut json = json!(link.first);
            (json["count"], json["state"]) = (json!(link.others.len() + 1), json!(link.state));
            json
        });
        (json["chain"], json["message"], json["advice"]) = (chain.collect(), json!(words.wrong), json!(self.advice()));
        json["waitingHelps"] = json!(words.outlook);
        json["since"] = json!(Some(self.since).filter(|since| !since.is_unset()).map(|since| since.to_string()));
        json
    }

    /// A command in it can be pasted.
    fn advice(&self) -> String {
        let pod = self.chain.last().map(|link| &link.first).filter(|name| name.kind == "Pod");
        let words = pod.map_or("POD".into(), |pod| format!("-n {} {}", pod.namespace, pod.name));
        self.cause.words().advice.replace("logs POD", &format!("logs {words}"))
    }
}
