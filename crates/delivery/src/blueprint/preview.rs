//! What a change to a Blueprint, or to an instance, does to the parts: the controller's own steps, taken in a sandbox.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use setpoint_api::core::v1::Namespace;
use setpoint_explain::Error;
use setpoint_explain::plan::{Subject, Trial};
use setpoint_reconcile::{Client, Discovery, Key, Method, Query, Resource};

use super::instance::{Memory, Visit};
use super::kind::Kind;
use super::{Clients, definition, parts};
use crate::address::{Address, metadata};
use crate::own_kinds::BLUEPRINT;

/// Each takes at least one more resource of each instance.
const MOST_ROUNDS: usize = 200;
/// For a new definition to be established.
const PAUSE: Duration = Duration::from_millis(10);

/// Follows the Blueprints that a change concerns. With none, it does nothing.
#[derive(Default)]
pub struct Preview {
    blueprints: BTreeMap<Key, Option<Arc<Kind>>>,
    played: BTreeSet<String>,
    changed: BTreeSet<Subject>,
    involved: BTreeSet<Subject>,
    unforeseen: BTreeSet<String>,
    memories: HashMap<Address, Memory>,
    before: Snapshot,
}

/// Each instance, with its parts.
type Snapshot = BTreeMap<Subject, (Value, BTreeMap<Subject, Value>)>;

impl Preview {
    /// Only reads, with `client`'s rights. `changes` are the objects to be applied.
    pub async fn survey(client: &Client, discovery: &Discovery, changes: &[(Subject, &Value)]) -> Result<Self, Error> {
        let (mut preview, resource) = (Self::default(), BLUEPRINT.resource());
        let has_custom = changes.iter().any(|(it, _)| it.resource.built_in().is_none());
        if !has_custom || !discovery.resources.iter().any(|it| it.resource == resource) {
            return Ok(preview);
        }
        let stored = match list(client, &resource).await {
            Err(error) if error.code() == Some(403) => return Ok(preview),
            stored => stored?,
        };
        let given = changes.iter().filter(|(it, _)| it.resource == resource).map(|(_, body)| *body);
        let all = Vec::from_iter(stored.iter().chain(given));
        preview.changed = changes.iter().map(|(subject, _)| subject.clone()).collect();
        let mut wanted =
            BTreeSet::from_iter(preview.changed.iter().map(|it| (it.resource.group.to_string(), it.kind.clone())));
        // A Blueprint whose kind is a template of a concerned one is concerned too.
        while let Some(name) = all.iter().find_map(|blueprint| {
            let key = Key::cluster(metadata(blueprint, "name"));
            let is_changed = preview.changed.contains(&subject(&BLUEPRINT.address(&key)));
            let is_concerned =
                is_changed || defined_by(blueprint).is_some_and(|it| wanted.contains(&(it.0.group.into(), it.1)));
            (is_concerned && !preview.blueprints.contains_key(&key)).then_some(key)
        }) {
            let versions = Vec::from_iter(all.iter().copied().filter(|it| metadata(it, "name") == name.name()));
            wanted.extend(preview.take_in(client, discovery, &name, &versions).await?);
        }
        Ok(preview)
    }

    /// Notes all that the sandbox needs for one Blueprint. Gives the groups and kinds of its templates.
    async fn take_in(
        &mut self,
        client: &Client,
        discovery: &Discovery,
        name: &Key,
        versions: &[&Value],
    ) -> Result<Vec<(String, String)>, Error> {
        self.blueprints.insert(name.clone(), None);
        self.involved.insert(subject(&BLUEPRINT.address(name)));
        self.played.insert("Blueprint".into());
        let Some((resource, kind)) = versions.iter().find_map(|it| defined_by(it)) else { return Ok(Vec::new()) };
        let mut namespaces = BTreeSet::from_iter(self.changed.iter().map(|it| it.key.namespace().to_owned()));
        if discovery.resources.iter().any(|it| it.resource == resource) {
            self.involved.insert(Subject { resource: resource.clone(), kind: kind.clone(), key: Key::cluster("") });
            for instance in
                list(client, &resource).await.map_err(|it| Error::Unreadable(resource.to_string(), it.to_string()))?
            {
                let own = Address::new(&resource, &kind, metadata(&instance, "namespace"), metadata(&instance, "name"));
                for address in parts::listed_in(&instance).iter().map(parts::Part::address).chain([own]) {
                    namespaces.insert(address.key.namespace().into());
                    self.involved.insert(subject(&address));
                }
            }
        }
        self.played.insert(kind);
        let mut templates = Vec::new();
        for entry in versions.iter().filter_map(|it| it["spec"]["resources"].as_array()).flatten() {
            let object = entry.get("template").unwrap_or(&entry["externalRef"]);
            let text = |field: &str| object[field].as_str().unwrap_or_default();
            let Some(found) = discovery.find(text("apiVersion"), text("kind")) else { continue };
            let fixed = Some(metadata(object, "namespace")).filter(|it| !it.contains("${"));
            for namespace in namespaces.iter().map(String::as_str).chain(fixed) {
                self.involved.insert(subject(&Address::new(&found.resource, &found.kind, namespace, "")));
            }
            if entry.get("template").is_some() {
                templates.push((found.resource.group.to_string(), found.kind.clone()));
            } else if found.kind == "Secret" {
                self.unforeseen.insert(format!("what the Blueprint {name} makes of the values in a Secret"));
            }
        }
        Ok(templates)
    }

    /// What the copy of the cluster must hold. An empty name stands for the kind in that namespace.
    pub fn involved(&self) -> Vec<Subject> {
        self.involved.iter().cloned().collect()
    }

    /// The kinds whose controller this is.
    pub fn played(&self) -> BTreeSet<String> {
        self.played.clone()
    }

    /// Does what was due anyway, and notes how things stand before the change.
    pub async fn begin(&mut self, sandbox: &Client) -> Result<(), Error> {
        self.converge(sandbox, None).await?;
        self.before = self.snapshot(sandbox).await?;
        Ok(())
    }

    /// Has the sandbox serve the kinds of its Blueprints, as they are now.
    pub async fn define(&mut self, sandbox: &Client) -> Result<(), Error> {
        let clients = Clients { own: sandbox.clone(), for_instances: sandbox.clone() };
        for (key, kind) in &mut self.blueprints {
            for _ in 0..MOST_ROUNDS {
                *kind = definition::settle(&clients, key, kind.take()).await?.kind;
                let status = BLUEPRINT.address(key).get(sandbox).await?.unwrap_or_default();
                if status["status"]["conditions"][0]["reason"] != "Progressing" {
                    break;
                }
                tokio::time::sleep(PAUSE).await;
            }
        }
        Ok(())
    }

    /// Takes the change through every instance, and tells `trial` what has become of each.
    pub async fn finish(&mut self, sandbox: &Client, trial: &mut Trial) -> Result<(), Error> {
        self.converge(sandbox, Some(trial)).await?;
        let has_new_design = self.changed.iter().any(|it| it.resource == BLUEPRINT.resource());
        for (whole, (instance, after)) in self.snapshot(sandbox).await? {
            let (old, before) = self.before.remove(&whole).unzip();
            let (before, mut is_touched) = (before.unwrap_or_default(), false);
            let earlier = |part: &Subject| before.iter().find(|(it, _)| is_same_object(it, part)).map(|(_, it)| it);
            for (part, object) in &after {
                is_touched |= trial.record_part(&whole, part, earlier(part), Some(object));
            }
            for (part, object) in before.iter().filter(|(part, _)| !after.keys().any(|it| is_same_object(it, part))) {
                is_touched |= trial.record_part(&whole, part, Some(object), None);
            }
            if has_new_design && !is_touched && old.is_some() && !self.changed.contains(&whole) {
                trial.record(&whole, old.as_ref(), Ok(&instance));
            }
            let ready = &instance["status"]["conditions"][0];
            if let Some(message) = ready["message"].as_str().filter(|_| ready["reason"] == "Progressing") {
                trial.cannot_foresee(format!("what {} {} does once its wait ends: {message}", whole.kind, whole.key));
            }
        }
        if !self.blueprints.is_empty() {
            self.unforeseen.insert("whether the role of Blueprints allows what they make".into());
        }
        std::mem::take(&mut self.unforeseen).into_iter().for_each(|what| trial.cannot_foresee(what));
        Ok(())
    }

    /// Until a whole round writes nothing.
    async fn converge(&mut self, sandbox: &Client, mut trial: Option<&mut Trial>) -> Result<(), Error> {
        let rounds = if self.blueprints.is_empty() { 0 } else { MOST_ROUNDS };
        for _ in 0..rounds {
            let before = revision(sandbox).await?;
            self.define(sandbox).await?;
            for kind in self.blueprints.values().flatten() {
                for instance in sandbox.list_metadata(&kind.resource, &Query::default()).await? {
                    let key = Key::of(&instance);
                    let memory = self.memories.entry(kind.address(&key)).or_default();
                    Visit { client: sandbox, kind, memory, watch: &drop }.run(&key).await?;
                }
            }
            if let Some(trial) = &mut trial {
                trial.settle().await?;
            }
            if revision(sandbox).await? == before {
                break;
            }
        }
        Ok(())
    }

    async fn snapshot(&self, sandbox: &Client) -> Result<Snapshot, Error> {
        let mut snapshot = Snapshot::new();
        for kind in self.blueprints.values().flatten() {
            for instance in list(sandbox, &kind.resource).await? {
                let mut objects = BTreeMap::new();
                for address in parts::listed_in(&instance).iter().map(parts::Part::address) {
                    let live = address.get(sandbox).await?.filter(|it| metadata(it, "deletionTimestamp").is_empty());
                    objects.extend(live.map(|live| (subject(&address), live)));
                }
                let key = Key::new(metadata(&instance, "namespace"), metadata(&instance, "name"));
                snapshot.insert(subject(&kind.address(&key)), (instance, objects));
            }
        }
        Ok(snapshot)
    }
}

/// The resource and the kind.
fn defined_by(blueprint: &Value) -> Option<(Resource, String)> {
    setpoint_manifest::defined_by(blueprint).pop().map(|found| (found.resource, found.kind))
}

fn subject(address: &Address) -> Subject {
    Subject { resource: address.resource.clone(), kind: address.kind.clone(), key: address.key.clone() }
}

fn is_same_object(one: &Subject, other: &Subject) -> bool {
    one.key == other.key && one.kind == other.kind && one.resource.group == other.resource.group
}

async fn list(client: &Client, resource: &Resource) -> Result<Vec<Value>, setpoint_reconcile::Error> {
    let all = client.list_json(resource, &Query::default()).await?;
    Ok(all.iter().filter_map(|json| serde_json::from_slice(json).ok()).collect())
}

async fn revision(sandbox: &Client) -> Result<String, Error> {
    let url = Resource::of::<Namespace>().url("", &[], &[("limit", "1")])?;
    Ok(sandbox.send(Method::GET, &url, None).await?.resource_version()?)
}
