//! Puts earlier values back, through an ordinary update or creation.

use serde_json::Value;
use setpoint_reconcile::{Client, Key, Method, Resource};

use super::{Change, Entry, History, TOO_LONG, UNDO_MANAGER, revival};
use crate::Error;
use crate::text::line;

const ATTEMPTS: usize = 10;

impl Entry {
    /// Whether it is one of Kubernetes' own reactions to a change.
    fn is_reaction(&self) -> bool {
        let is_controller =
            self.user.starts_with("system:serviceaccount:kube-system:") && self.manager == "kube-controller-manager";
        is_controller || ["system:kube-", "system:node:"].iter().any(|start| self.user.starts_with(start))
    }

    /// Finalizers and owners are restored only where a user has changed them, and only in the same life of the object.
    fn restorable(&self, is_revived: bool) -> impl Iterator<Item = &Change> {
        self.changes.iter().filter(move |change| match &change.path[..] {
            [first, second, ..] if first == "metadata" => {
                let is_tie = second == "finalizers" || second == "ownerReferences";
                second == "labels" || second == "annotations" || (is_tie && !self.is_reaction() && !is_revived)
            }
            path => path != ["apiVersion"],
        })
    }

    fn matters(&self) -> bool {
        self.action != "changed" || self.restorable(false).next().is_some()
    }
}

impl History {
    /// Takes back the last change that no built-in controller made, or all changes since the entry `to`. It says what
    /// it has done.
    pub async fn undo(&self, client: &Client, to: Option<&str>) -> Result<String, Error> {
        let steps = self.steps(to)?;
        let (resource, key) = (self.resource_for(&steps)?, Key::new(&self.name.namespace, &self.name.name));
        let (deleted, mut attempts) = (steps.first().and_then(|entry| entry.object.as_ref()), 0);
        while let Err(error) = self.attempt(client, (&resource, &key), &steps, deleted).await {
            match &error {
                Error::Api(cause) if cause.is_conflict() && deleted.is_none() && attempts < ATTEMPTS => attempts += 1,
                Error::Api(cause) if cause.is_not_found() && resource != self.resource => {
                    return Err(self
                        .refusal(&format!("the change was made in {}, which is no longer served", resource.version)));
                }
                _ => return Err(error),
            }
        }
        let taken_back = steps.iter().map(|it| format!("#{}, {} by {}", it.revision, it.action, it.author()));
        Ok(line(format_args!("{} is restored. Taken back: {}.", self.name, Vec::from_iter(taken_back).join("; "))))
    }

    async fn attempt(
        &self,
        client: &Client,
        (resource, key): (&Resource, &Key),
        steps: &[&Entry],
        deleted: Option<&Value>,
    ) -> Result<(), Error> {
        let path = resource.object_path(key)?;
        let mut object = match deleted {
            Some(deleted) => deleted.clone(),
            None => serde_json::from_slice(client.send(Method::GET, &path, None).await?.bytes()).unwrap_or_default(),
        };
        if deleted.is_none() && !object["metadata"]["deletionTimestamp"].is_null() {
            return Err(self.refusal("it is being deleted, and can be created again once it is gone"));
        }
        for change in steps.iter().flat_map(|entry| entry.restorable(deleted.is_some())) {
            revert(&mut object, change)
                .ok_or_else(|| self.refusal(&format!("{} has changed since", change.field())))?;
        }
        let (method, path) = match deleted {
            Some(_) => {
                revival::prepare(&mut object).map_err(|why| self.refusal(why))?;
                (Method::POST, resource.collection_path(key.namespace())?)
            }
            None => (Method::PUT, path),
        };
        let content = Some(("application/json", object.to_string().into()));
        Ok(client.send(method, &format!("{path}?fieldManager={UNDO_MANAGER}"), content).await.map(drop)?)
    }

    /// In the version that the fields are of.
    fn resource_for(&self, steps: &[&Entry]) -> Result<Resource, Error> {
        let mut versions = steps
            .iter()
            .filter_map(|it| it.object.as_ref().map_or(Some(&*it.api_version), |it| it["apiVersion"].as_str()));
        let version = versions.next().unwrap_or_default();
        if versions.any(|other| other != version) {
            return Err(self.refusal("its storage version has changed on the way"));
        }
        Ok(Resource {
            version: version.rsplit('/').next().unwrap_or_default().to_owned().into(),
            ..self.resource.clone()
        })
    }

    /// Newest first.
    fn steps(&self, to: Option<&str>) -> Result<Vec<&Entry>, Error> {
        let entries = &self.record.entries;
        let is_meant = |it: &Entry| it.action == "deleted" || (it.matters() && !it.is_reaction());
        let first = match to.map(|to| to.trim_start_matches('#')) {
            Some(to) => {
                entries.iter().position(|it| it.revision == to).map(|at| at + 1).ok_or(format!("it has no entry #{to}"))
            }
            None => entries.iter().rposition(is_meant).ok_or("no change by a user is on record".into()),
        };
        let since = &entries[first.map_err(|why| self.refusal(&why))?..];
        let (own, later) = since.split_first().ok_or_else(|| self.refusal("that is its latest version"))?;
        let steps = Vec::from_iter(later.iter().rev().filter(|it| to.is_some() && it.matters()).chain([own]));
        let has_gap =
            self.record.ends_with_gap || later.iter().any(|it| it.follows_gap) || (to.is_some() && own.follows_gap);
        // A position in a list may mean another item by now.
        let mut staying = later.iter().filter(|_| to.is_none()).flat_map(|entry| &entry.changes);
        let is_overlaid = staying
            .any(|theirs| own.changes.iter().any(|ours| ours.path.iter().zip(&theirs.path).all(|(a, b)| a == b)));
        Err(self.refusal(match steps.iter().find_map(|entry| entry.withheld.as_deref()) {
            _ if since.iter().any(|it| it.action == "created") => "it was created since, and has no earlier version",
            _ if has_gap => "it has had changes since that left no record",
            _ if is_overlaid => "a controller has changed the same field since; give --to to take that back too",
            Some("secret") => "its values are secret, and not kept",
            Some("controlled") => "it had a controller, which makes another if it is needed",
            Some(_) => "the change was too large to keep",
            None => return Ok(steps),
        }))
    }

    fn refusal(&self, why: &str) -> Error {
        Error::CannotUndo(self.name.to_string(), line(why))
    }
}

/// `None` if the field is not as the change left it.
pub(super) fn revert(object: &mut Value, change: &Change) -> Option<()> {
    let (last, parents) = change.path.split_last()?;
    let parent = parents.iter().try_fold(object, child)?;
    let held = child(parent, last)?;
    match change.after.as_ref().unwrap_or(&Value::Null) {
        after if after == held || after == TOO_LONG => {}
        _ => return None,
    }
    match &change.before {
        Some(before) => held.clone_from(before),
        None => drop(parent.as_object_mut()?.remove(last.as_str()?)),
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
