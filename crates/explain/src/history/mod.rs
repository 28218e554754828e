//! Who changed an object, from a Setpoint server, and the way back.

mod outline;
mod revival;
mod show;
mod undo;

use serde::{Deserialize, Deserializer};
use serde_json::Value;
use setpoint_api::Time;
use setpoint_reconcile::{Client, Key, Resource};

use crate::Error;
use crate::why::Name;

pub(crate) const MEDIA_TYPE: &str = "application/json;as=History;g=setpoint.dev;v=v1";

pub(crate) const UNDO_MANAGER: &str = "setpoint-undo";
/// What stands for a new value that is not kept.
const TOO_LONG: &str = "…";

/// Of one object, and of earlier ones with its name.
#[derive(Debug)]
pub struct History {
    name: Name,
    resource: Resource,
    record: Record,
    json: Value,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Record {
    /// Oldest first.
    pub(crate) entries: Vec<Entry>,
    /// Whether the object has changed since the last.
    ends_with_gap: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Entry {
    revision: String,
    pub(crate) time: String,
    user: String,
    pub(crate) manager: String,
    /// `created`, `changed` or `deleted`.
    pub(crate) action: String,
    api_version: String,
    follows_gap: bool,
    pub(crate) changes: Vec<Change>,
    object: Option<Value>,
    /// Why it has no values.
    pub(crate) withheld: Option<String>,
}

/// A side is `None` if the field was not there.
#[derive(Debug, Deserialize)]
pub(crate) struct Change {
    path: Vec<Value>,
    #[serde(default, deserialize_with = "even_null")]
    pub(crate) before: Option<Value>,
    #[serde(default, deserialize_with = "even_null")]
    pub(crate) after: Option<Value>,
}

fn even_null<'de, D: Deserializer<'de>>(source: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(source).map(Some)
}

impl History {
    /// It needs the right to get the object.
    pub async fn read(client: &Client, resource: &Resource, kind: &str, key: &Key) -> Result<Self, Error> {
        let name = Name::new(kind, key);
        let reply = client.get_accepting(&resource.object_path(key)?, MEDIA_TYPE).await.map_err(|error| match error
            .code()
        {
            Some(406) => Error::NoHistory,
            Some(404) => Error::NotFound(format!("{}, or any history of it,", name.seen_from(""))),
            _ => error.into(),
        })?;
        let json: Value = serde_json::from_slice(reply.bytes()).unwrap_or_default();
        let record = Record::deserialize(&json).map_err(|_| Error::NoHistory)?;
        Ok(Self { name, resource: resource.clone(), record, json })
    }

    /// Who last deleted the object, or with a `field` who last changed that, and when. The field is given by its names
    /// alone, without positions in lists. The writes of the manager `except` do not count.
    pub fn last_writer(&self, field: &[&str], except: &str) -> Option<(String, Time)> {
        let touches = |change: &Change| change.path.iter().filter_map(Value::as_str).zip(field).all(|(a, b)| a == *b);
        let is_it = |entry: &&Entry| match field {
            [] => entry.action == "deleted",
            _ => entry.manager != except && entry.changes.iter().any(touches),
        };
        let entry = self.record.entries.iter().rev().find(is_it)?;
        Some((entry.author(), entry.time.parse().unwrap_or_default()))
    }

    /// As the server gave it.
    pub fn to_json(&self) -> Value {
        self.json.clone()
    }
}

impl Entry {
    /// Its action in words, which tell the beginning of a deletion from any other change.
    fn deed(&self) -> &str {
        let marks = |change: &Change| change.before.is_none() && change.path == ["metadata", "deletionTimestamp"];
        if self.changes.iter().any(marks) { "marked for deletion" } else { &self.action }
    }

    /// Such as `alice (kubectl-edit)`.
    pub(crate) fn author(&self) -> String {
        if self.manager.is_empty() { self.user.clone() } else { format!("{} ({})", self.user, self.manager) }
    }
}

impl Change {
    /// Such as `spec.containers[0].image`.
    pub(crate) fn field(&self) -> String {
        let steps = self.path.iter().map(|step| match step.as_str() {
            Some(name) if name.chars().all(char::is_alphanumeric) => format!(".{name}"),
            Some(name) => format!("[{name}]"),
            None => format!("[{step}]"),
        });
        String::from_iter(steps).trim_start_matches('.').into()
    }

    /// kubectl's own copy of the manifest, which repeats the other changes, or the version that it is stored in.
    pub(crate) fn is_echo(&self) -> bool {
        self.path == ["apiVersion"]
            || self.path == ["metadata", "annotations", "kubectl.kubernetes.io/last-applied-configuration"]
    }
}
