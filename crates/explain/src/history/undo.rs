//! Puts earlier values back, through an ordinary update or creation.

use serde_json::Value;
use setpoint_reconcile::{Client, Key, Method, Resource};

use super::{Change, Entry, History};
use crate::Error;
use crate::text::line;

/// The metadata that is the user's to restore. The rest belongs to one life of the object, or to controllers.
const OWN_METADATA: [&str; 4] = ["name", "namespace", "labels", "annotations"];
const ATTEMPTS: usize = 10;

impl Entry {
    /// Whether it is one of Kubernetes' own reactions to a change.
    fn is_reaction(&self) -> bool {
        ["system:serviceaccount:kube-system:", "system:kube-", "system:node:"]
            .iter()
            .any(|it| self.user.starts_with(it))
    }

    fn is_restorable(&self) -> bool {
        self.action != "changed" || self.changes.iter().any(Change::is_restorable)
    }
}

impl Change {
    fn is_restorable(&self) -> bool {
        match &self.path[..] {
            [first, second, ..] if first == "metadata" => OWN_METADATA.iter().any(|name| second == name),
            path => path != ["apiVersion"],
        }
    }
}

impl History {
    /// Takes back the last change that no built-in controller made, or all changes since the entry `to`. It says what
    /// it has done.
    pub async fn undo(&self, client: &Client, to: Option<&str>) -> Result<String, Error> {
        let (steps, refuse) = (self.steps(to)?, |why: &str| Error::CannotUndo(self.name.to_string(), line(why)));
        let deleted = steps.first().and_then(|entry| entry.object.as_ref());
        let mut versions = steps
            .iter()
            .filter_map(|it| it.object.as_ref().map_or(Some(&*it.api_version), |it| it["apiVersion"].as_str()));
        let version = versions.next().unwrap_or_default();
        if versions.any(|other| other != version) {
            return Err(refuse("its storage version has changed on the way"));
        }
        let resource = Resource {
            version: version.rsplit('/').next().unwrap_or_default().to_owned().into(),
            ..self.resource.clone()
        };
        let key = Key::new(&self.name.namespace, &self.name.name);
        let (collection, path) = (resource.collection_path(key.namespace())?, resource.object_path(&key)?);
        let mut attempts = 0;
        loop {
            let mut object = match deleted {
                Some(deleted) => revived(deleted.clone()),
                None => {
                    serde_json::from_slice(client.send(Method::GET, &path, None).await?.bytes()).unwrap_or_default()
                }
            };
            for change in steps.iter().flat_map(|entry| &entry.changes).filter(|change| change.is_restorable()) {
                revert(&mut object, change).ok_or_else(|| refuse(&format!("{} is no longer there", change.field())))?;
            }
            let (method, path) = if deleted.is_some() { (Method::POST, &collection) } else { (Method::PUT, &path) };
            let content = Some(("application/json", object.to_string().into()));
            match client.send(method, &format!("{path}?fieldManager=setpoint-undo"), content).await {
                Err(error) if error.is_conflict() && deleted.is_none() && attempts < ATTEMPTS => attempts += 1,
                outcome => break outcome.map(drop)?,
            }
        }
        let taken_back = steps.iter().map(|it| format!("#{}, {} by {}", it.revision, it.action, it.author()));
        Ok(line(format_args!("{} is restored. Taken back: {}.", self.name, Vec::from_iter(taken_back).join("; "))))
    }

    /// Newest first.
    fn steps(&self, to: Option<&str>) -> Result<Vec<&Entry>, Error> {
        let (entries, refuse) = (&self.record.entries, |why: &str| Error::CannotUndo(self.name.to_string(), line(why)));
        let is_meant = |it: &Entry| it.action == "deleted" || (it.is_restorable() && !it.is_reaction());
        let first = match to.map(|to| to.trim_start_matches('#')) {
            Some(to) => {
                entries
                    .iter()
                    .position(|it| it.revision == to)
                    .ok_or_else(|| refuse(&format!("it has no entry #{to}")))?
                    + 1
            }
            None => entries.iter().rposition(is_meant).ok_or_else(|| refuse("no change by a user is on record"))?,
        };
        let (own, later) = entries[first..].split_first().ok_or_else(|| refuse("that is its latest version"))?;
        let steps = Vec::from_iter(later.iter().rev().filter(|it| to.is_some() && it.is_restorable()).chain([own]));
        let has_gap =
            self.record.ends_with_gap || later.iter().any(|it| it.follows_gap) || (to.is_some() && own.follows_gap);
        let why = match steps.iter().find_map(|entry| entry.withheld.as_deref()) {
            _ if entries[first..].iter().any(|it| it.action == "created") => {
                "it was created since, and has no earlier version"
            }
            _ if has_gap => "it has had changes since that left no record",
            Some("secret") => "its values are secret, and not kept",
            Some("controlled") => "it had a controller, which makes another if it is needed",
            Some(_) => "the change was too large to keep",
            None => return Ok(steps),
        };
        Err(refuse(why))
    }
}

/// A deleted object as it can be created.
fn revived(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.remove("status");
        let metadata = fields.get_mut("metadata").and_then(Value::as_object_mut);
        metadata.into_iter().for_each(|metadata| metadata.retain(|name, _| OWN_METADATA.contains(&&**name)));
    }
    object
}

/// `None` if the way to the field is blocked.
fn revert(object: &mut Value, change: &Change) -> Option<()> {
    let (last, parents) = change.path.split_last()?;
    let parent = parents.iter().try_fold(object, child)?;
    match (&change.before, parent) {
        (Some(before), parent) => child(parent, last)?.clone_from(before),
        (None, Value::Object(fields)) => drop(fields.remove(last.as_str()?)),
        (None, _) => {}
    }
    Some(())
}

/// Makes a field that is missing.
fn child<'a>(parent: &'a mut Value, step: &Value) -> Option<&'a mut Value> {
    match step.as_str() {
        Some(name) => (parent.is_object() || parent.is_null()).then(|| &mut parent[name]),
        None => parent.get_mut(usize::try_from(step.as_u64()?).ok()?),
    }
}
