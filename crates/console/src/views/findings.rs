//! The answer of `why`, with links to the objects that it names.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use setpoint_explain::why::{Inquirer, Question};
use setpoint_reconcile::Key;

use crate::cluster::{Cluster, Item, Known};

#[derive(Default, Deserialize)]
pub(super) struct Findings {
    /// Those of one object are together, and its worst is first.
    pub(super) causes: Vec<Cause>,
    pub(super) unreadable: Vec<String>,
    /// Why there is no answer.
    #[serde(skip)]
    pub(super) error: Option<String>,
    /// For each object in the chain of a trouble: its resource, and the position of the cause.
    #[serde(skip)]
    troubled: HashMap<Key, Vec<(String, usize)>>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Cause {
    reason: String,
    message: String,
    advice: String,
    since: Option<String>,
    waiting_helps: Outlook,
    pub(super) chain: Vec<Link>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Outlook {
    No,
    Maybe,
    Yes,
}

#[derive(Deserialize, Serialize)]
pub(super) struct Link {
    kind: String,
    #[serde(default)]
    namespace: String,
    name: String,
    /// With the others that fare alike.
    pub(super) count: usize,
    state: String,
    /// `None` if the console has no page for it.
    resource: Option<String>,
}

impl Findings {
    pub(super) async fn ask(inquirer: &mut Inquirer, cluster: &Cluster, question: Option<Question>) -> Self {
        let Some(question) = question else { return Self::default() };
        let discovery = Arc::clone(&cluster.known().discovery);
        let answer = inquirer.ask(cluster, &discovery, &question).await.map_err(|error| error.to_string());
        match answer.and_then(|answer| Self::deserialize(answer.to_json()).map_err(|error| error.to_string())) {
            Ok(findings) => findings.linked(&cluster.known()),
            Err(error) => Self { error: Some(error), ..Self::default() },
        }
    }

    /// What is wrong with it, or with something that it waits for.
    pub(super) fn trouble_of(&self, item: Item) -> Option<&str> {
        let (_, position) = self.troubled.get(item.key)?.iter().find(|(resource, _)| *resource == item.shelf.name)?;
        Some(&self.causes.get(*position)?.message)
    }

    /// The causes of each object that was asked about.
    pub(super) fn by_object(&self) -> impl Iterator<Item = &[Cause]> {
        self.causes.chunk_by(|one, other| one.head() == other.head())
    }

    fn linked(mut self, known: &Known) -> Self {
        for (position, cause) in self.causes.iter_mut().enumerate() {
            let is_trouble = cause.is_trouble();
            for link in &mut cause.chain {
                // A finding names no group, and two groups can have a kind of one name.
                let (key, shelves) = (Key::new(&link.namespace, &link.name), known.shelves());
                let namesakes = shelves.filter(|it| it.followed.kind == link.kind).filter_map(|it| it.get(&key));
                let Some(item) = namesakes.min_by_key(|item| item.episode().is_none()) else { continue };
                link.resource = Some(item.shelf.name.clone());
                if is_trouble {
                    self.troubled.entry(key).or_default().push((item.shelf.name.clone(), position));
                }
            }
        }
        self
    }
}

impl Cause {
    /// Whether something is known to be wrong.
    pub(super) fn is_trouble(&self) -> bool {
        self.waiting_helps != Outlook::Yes && self.reason != "Hidden"
    }

    pub(super) fn outlook(&self) -> Outlook {
        self.waiting_helps
    }

    fn head(&self) -> Option<(&str, &str, &str)> {
        self.chain.first().map(|link| (&*link.kind, &*link.namespace, &*link.name))
    }
}

impl Link {
    pub(super) fn find<'a>(&self, known: &'a Known) -> Option<Item<'a>> {
        known.shelf(self.resource.as_ref()?)?.get(&Key::new(&self.namespace, &self.name))
    }
}
