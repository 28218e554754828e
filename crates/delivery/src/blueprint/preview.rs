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
        if !discovery.resources.iter().any(|it| it.resource == resource) {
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
            BTreeSet::from_iter(preview.changed.iter().map(|it| (it.resource.api_version(), it.kind.clone())));
        let (read, own_kind) =
            (wanted.clone(), |it: &Value| defined_by(it).map(|(resource, kind)| (resource.api_version(), kind)));
        let redefined = BTreeSet::from_iter(changes.iter().filter_map(|(_, body)| own_kind(body)));
        // It is concerned if its kind is changed or made, if it reads a changed kind, or if it makes a redefined one.
        while let Some(name) = all.iter().find_map(|blueprint| {
            let key = Key::cluster(metadata(blueprint, "name"));
            let uses = |(object, is_template): (&Value, bool)| {
                redefined.contains(&kind_of(object)) || (!is_template && read.contains(&kind_of(object)))
            };
            let is_concerned = preview.changed.contains(&subject(&BLUEPRINT.address(&key)))
                || own_kind(blueprint).is_some_and(|it| wanted.contains(&it))
                || resources_of(blueprint).any(uses);
            (is_concerned && !preview.blueprints.contains_key(&key)).then_some(key)
        }) {
            let versions = Vec::from_iter(all.iter().copied().filter(|it| metadata(it, "name") == name.name()));
            wanted.extend(preview.take_in(client, discovery, &name, &versions).await?);
        }
        Ok(preview)
    }

    /// Notes all that the sandbox needs for one Blueprint. Gives the versions and kinds of its templates.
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
            let instances = match list(client, &resource).await {
                Err(error) if error.code() == Some(403) => {
                    self.unforeseen
                        .insert(format!("what becomes of {resource} in other namespaces: you may not list them"));
                    Vec::new()
                }
                instances => instances?,
            };
            for instance in instances {
                let own = Address::new(&resource, &kind, metadata(&instance, "namespace"), metadata(&instance, "name"));
                for address in parts::listed_in(&instance).iter().map(parts::Part::address).chain([own]) {
                    namespaces.insert(address.key.namespace().into());
                    self.involved.insert(subject(&address));
                }
            }
        }
        self.played.insert(kind);
        let mut templates = Vec::new();
        for (object, is_template) in Vec::from_iter(versions.iter().flat_map(|it| resources_of(it))) {
            let (api_version, kind) = kind_of(object);
            let Some(found) = discovery.find(&api_version, &kind) else { continue };
            let (named, mut elsewhere) = (metadata(object, "namespace"), BTreeSet::new());
            let reads_anywhere = named.contains("${") || (named.is_empty() && object["metadata"]["name"].is_null());
            if !is_template && reads_anywhere {
                match client.list_metadata(&found.resource, &Query::default()).await {
                    Ok(all) => elsewhere.extend(all.into_iter().map(|it| it.metadata.namespace)),
                    Err(error) => _ = self.unforeseen.insert(format!("what the Blueprint {name} reads: {error}")),
                }
            } else if !named.contains("${") {
                elsewhere.insert(named.into());
            }
            for namespace in namespaces.union(&elsewhere) {
                self.involved.insert(subject(&Address::new(&found.resource, &kind, namespace, "")));
            }
            if is_template {
                templates.push((api_version, kind));
            } else if kind == "Secret" {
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
            let (ready, is_through) = (&instance["status"]["conditions"][0], instance["status"]["state"] == "ACTIVE");
            if has_new_design && is_through && !is_touched && old.is_some() && !self.changed.contains(&whole) {
                trial.record(&whole, old.as_ref(), Ok(&instance));
            }
            if let Some(message) = ready["message"].as_str().filter(|_| instance["status"]["state"] == "IN_PROGRESS") {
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
                    Visit { client: sandbox, kind, memory, awaits_removals: false, watch: &drop }.run(&key).await?;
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

/// Each template or reference, and whether it is a template.
fn resources_of(blueprint: &Value) -> impl Iterator<Item = (&Value, bool)> {
    let entries = blueprint["spec"]["resources"].as_array().into_iter().flatten();
    entries.map(|entry| entry.get("template").map_or((&entry["externalRef"], false), |template| (template, true)))
}

fn kind_of(object: &Value) -> (String, String) {
    ["apiVersion", "kind"].map(|field| object[field].as_str().unwrap_or_default().to_owned()).into()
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
