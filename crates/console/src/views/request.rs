//! Which view a request asks for.

use std::collections::HashMap;

use crate::cluster::{Item, KEPT_SECONDS, Known};

pub(crate) struct Parameters(HashMap<String, String>);

impl Parameters {
    pub(crate) fn parse(query: &str) -> Self {
        Self(form_urlencoded::parse(query.as_bytes()).into_owned().collect())
    }

    /// Empty if it is absent.
    pub(crate) fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }
}

pub(crate) enum View {
    Overview,
    Workloads(Filter),
    Object(Subject),
    History(Subject),
    /// The empty resource stands for all.
    Charts {
        resource: String,
        minutes: i64,
    },
}

/// With nothing set, it selects the workloads.
pub(crate) struct Filter {
    /// In lower case.
    pub(super) words: Vec<String>,
    pub(super) resource: String,
    /// A uid.
    pub(super) owner: String,
    /// From 1.
    pub(super) page: usize,
}

/// An object, which need not exist.
#[derive(Clone, PartialEq)]
pub(crate) struct Subject {
    pub(super) resource: String,
    pub(super) namespace: String,
    pub(super) name: String,
}

const MOST_WORDS: usize = 8;

impl View {
    /// A link may have been edited by hand, so a number that makes no sense counts as the nearest that does.
    pub(crate) fn named(name: &str, given: &Parameters) -> Option<Self> {
        let text = |name| given.get(name).to_owned();
        let subject = || Subject { resource: text("resource"), namespace: text("namespace"), name: text("name") };
        Some(match name {
            "overview" => Self::Overview,
            "workloads" => Self::Workloads(Filter {
                words: given.get("q").split_whitespace().take(MOST_WORDS).map(str::to_lowercase).collect(),
                resource: text("resource"),
                owner: text("owner"),
                page: given.get("page").parse().unwrap_or(1),
            }),
            "object" => Self::Object(subject()),
            "history" => Self::History(subject()),
            "charts" => {
                let minutes = given.get("minutes").parse().unwrap_or(5_i64).clamp(1, KEPT_SECONDS / 60);
                Self::Charts { resource: text("resource"), minutes }
            }
            _ => return None,
        })
    }
}

impl Subject {
    pub(super) fn find<'a>(&self, known: &'a Known) -> Option<Item<'a>> {
        let shelf = known.shelf(&self.resource)?;
        shelf.get(&shelf.key(&self.namespace, &self.name))
    }
}
