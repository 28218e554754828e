//! What the clients asked and were told. Nothing here is judged yet.
//!
//! Each create and update carries a stamp that no other has, and each update and delete names the version that it
//! replaces. So whatever is read can be traced to one write, and that write to the one before it.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::{BufReader, BufWriter, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::Result;

pub(crate) type Key = u8;
pub(crate) type Revision = u64;
pub(crate) type Stamp = u64;
/// Nanoseconds since the load began, on the one clock that all clients share.
pub(crate) type Time = i64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Version {
    pub(crate) revision: Revision,
    pub(crate) stamp: Stamp,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Listing {
    pub(crate) revision: Revision,
    pub(crate) items: BTreeMap<Key, Version>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Request {
    Create { key: Key, stamp: Stamp },
    Update { key: Key, base: Version, stamp: Stamp },
    Delete { key: Key, base: Version },
    Get { key: Key },
    List,
}

impl Request {
    pub(crate) fn key(self) -> Option<Key> {
        match self {
            Self::Create { key, .. } | Self::Update { key, .. } | Self::Delete { key, .. } | Self::Get { key } => {
                Some(key)
            }
            Self::List => None,
        }
    }

    /// What it would store.
    pub(crate) fn stamp(self) -> Option<Stamp> {
        match self {
            Self::Create { stamp, .. } | Self::Update { stamp, .. } => Some(stamp),
            _ => None,
        }
    }

    /// What it would replace.
    pub(crate) fn base(self) -> Option<Version> {
        match self {
            Self::Update { base, .. } | Self::Delete { base, .. } => Some(base),
            _ => None,
        }
    }

    pub(crate) fn is_write(self) -> bool {
        !matches!(self, Self::Get { .. } | Self::List)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Answer {
    /// What was stored, or read.
    Object(Version),
    /// The API does not say at which revision.
    Deleted,
    Listed(Listing),
    Missing,
    Conflict,
    /// It certainly had no effect.
    Refused(String),
    /// It may have taken effect, may do so at any later time, or never will.
    Unknown(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Operation {
    pub(crate) server: usize,
    pub(crate) began: Time,
    pub(crate) ended: Time,
    pub(crate) request: Request,
    pub(crate) answer: Answer,
}

impl Operation {
    pub(crate) fn is_acknowledged_write(&self) -> bool {
        self.request.is_write() && matches!(self.answer, Answer::Object(_) | Answer::Deleted)
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { server, began, ended, request, answer } = self;
        write!(formatter, "[{} to {}, server {server}] {request:?} -> {answer:?}", seconds(*began), seconds(*ended))
    }
}

pub(crate) fn seconds(time: Time) -> String {
    format!("{:.6} s", time as f64 / 1e9)
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Change {
    Added,
    Modified,
    Deleted,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Event {
    pub(crate) change: Change,
    pub(crate) key: Key,
    /// A deletion has its own revision, and the stamp of what it removed.
    pub(crate) version: Version,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Step {
    /// It starts afresh from this list: at first, and after each `Expired`.
    Listed(Listing),
    /// A server accepted a watch from the last revision that the watcher knew.
    Opened {
        server: usize,
    },
    Event(Event),
    Bookmark(Revision),
    Expired,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Watcher {
    /// The one key that it follows, or else all.
    pub(crate) only: Option<Key>,
    pub(crate) steps: Vec<(Time, Step)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct History {
    /// In the order in which they ended. The last is a list that began after all the others had.
    pub(crate) operations: Vec<Operation>,
    pub(crate) watchers: Vec<Watcher>,
    /// What was done to the servers. It only helps to explain a violation.
    pub(crate) faults: Vec<(Time, String)>,
}

impl History {
    /// What was stored in the end.
    pub(crate) fn last_listing(&self) -> Option<&Listing> {
        match &self.operations.last()?.answer {
            Answer::Listed(listing) => Some(listing),
            _ => None,
        }
    }

    pub(crate) fn save(&self, path: &Path) -> Result {
        let mut file = BufWriter::new(File::create(path)?);
        serde_json::to_writer(&mut file, self)?;
        Ok(file.flush()?)
    }

    pub(crate) fn open(path: &Path) -> Result<Self> {
        let read = || -> Result<Self> { Ok(serde_json::from_reader(BufReader::new(File::open(path)?))?) };
        Ok(read().map_err(|cause| format!("cannot read the history {}: {cause}", path.display()))?)
    }
}
