//! Whether an object's status has caught up with its spec, and for how long it has not. No I/O, and no clock.
//!
//! ```text
//! an object's JSON ─▶ its kind's [Rule] ─▶ [Reading] ─▶ [Ledger]: one [Episode] for each object that is behind
//! ```
//!
//! A rule reads one object alone, so it is cheap enough for every write. `why` also looks at what an object depends on,
//! and so finds more, such as a Service without pods.

#![warn(missing_docs)]

mod built_in;
pub mod conditions;
mod custom;
mod ledger;

pub use ledger::{Cause, Episode, Ledger, Outcome};
use serde::Deserialize;
use setpoint_api::{Time, table};

/// How an object stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    /// Nothing is left to happen.
    Converged,
    /// Its controller has not answered its latest change.
    Unseen,
    /// It is on its way.
    Progressing,
    /// Its status names a problem.
    Failing,
    /// It has ended badly, and will stay so.
    Failed,
    /// It waits for its finalizers, or for its containers to stop.
    Deleting,
}

impl State {
    /// As a label's value.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Converged => "converged",
            Self::Unseen => "unseen",
            Self::Progressing => "progressing",
            Self::Failing => "failing",
            Self::Failed => "failed",
            Self::Deleting => "deleting",
        }
    }
}

/// What one version of an object says of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    /// How it stands.
    pub state: State,
    /// It differs after a change. For a kind that counts none, it is a hash of the fields that take time.
    pub generation: i64,
    /// Whether its status is known not to say which generation it is of.
    pub is_undated: bool,
    /// False for a custom object without a status. That is [`State::Unseen`], but many kinds never get one.
    pub has_status: bool,
}

/// How the objects of one kind are read.
#[derive(Clone, Copy, Debug)]
pub struct Rule(Option<built_in::Judge>);

impl Rule {
    /// For a custom kind, which is judged by the conventions of conditions.
    pub const CUSTOM: Self = Self(None);

    /// `None` for a built-in kind that has no status. An autoscaler must be read in `autoscaling/v2`.
    pub fn of(group: &str, kind: &str) -> Option<Self> {
        let is_built_in = table::resources().any(|it| it.group == group && it.kind == kind);
        if is_built_in { built_in::judge_of(kind).map(|judge| Self(Some(judge))) } else { Some(Self::CUSTOM) }
    }

    /// Whether it is [`Self::CUSTOM`].
    pub fn is_custom(self) -> bool {
        self.0.is_none()
    }

    /// `None` if `json` is no object of the kind.
    pub fn read(self, json: &[u8]) -> Option<Reading> {
        self.0.map_or_else(|| custom::read(json), |judge| built_in::read(judge, json))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    generation: i64,
    deletion_timestamp: Option<serde::de::IgnoredAny>,
}

impl Metadata {
    fn reading(&self, has_status: bool, state: impl FnOnce() -> State) -> Reading {
        let state = if self.deletion_timestamp.is_some() { State::Deleting } else { state() };
        Reading { state, generation: self.generation, is_undated: false, has_status }
    }
}

/// When an object was last written, by its own account. It has stood as it does at least since then.
pub fn last_written(json: &[u8]) -> Option<Time> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Times<'a> {
        #[serde(borrow)]
        managed_fields: Vec<Entry<'a>>,
        creation_timestamp: Option<&'a str>,
        deletion_timestamp: Option<&'a str>,
    }
    #[derive(Deserialize)]
    struct Entry<'a> {
        time: Option<&'a str>,
    }
    #[derive(Deserialize)]
    struct Whole<'a> {
        #[serde(borrow)]
        metadata: Times<'a>,
    }

    let metadata = serde_json::from_slice::<Whole>(json).ok()?.metadata;
    let writes = metadata.managed_fields.iter().map(|entry| entry.time);
    let times = writes.chain([metadata.creation_timestamp, metadata.deletion_timestamp]).flatten();
    times.filter_map(|time| time.parse().ok()).max()
}

#[cfg(test)]
mod tests;
