//! The part of a cluster that decides what a change does, with nothing in it that is secret or leads outside.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use setpoint_api::apiextensions::v1::CustomResourceDefinition;
use setpoint_api::json;
use setpoint_reconcile::{Client, Discovery, Key, Query, Resource};

use crate::Error;

const AT_ONCE: usize = 16;
/// What decides where pods go, in all namespaces.
const EVERYWHERE: &[&str] = &[
    "csidrivers.storage.k8s.io",
    "csinodes.storage.k8s.io",
    "controllerrevisions.apps",
    "daemonsets.apps",
    "deployments.apps",
    "ingressclasses.networking.k8s.io",
    "ipaddresses.networking.k8s.io",
    "jobs.batch",
    "limitranges",
    "namespaces",
    "nodes",
    "persistentvolumeclaims",
    "persistentvolumes",
    "poddisruptionbudgets.policy",
    "pods",
    "priorityclasses.scheduling.k8s.io",
    "replicasets.apps",
    "replicationcontrollers",
    "resourcequotas",
    "runtimeclasses.node.k8s.io",
    "serviceaccounts",
    "servicecidrs.networking.k8s.io",
    "services",
    "statefulsets.apps",
    "storageclasses.storage.k8s.io",
    "validatingadmissionpolicies.admissionregistration.k8s.io",
    "validatingadmissionpolicybindings.admissionregistration.k8s.io",
];
/// Only in the namespaces of the change.
const NEARBY: &[&str] = &["configmaps", "secrets"];
/// Without these there is nothing to go by.
const NEEDED: [&str; 2] = ["nodes", "pods"];

/// An object that a change names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subject {
    /// Where it is served.
    pub resource: Resource,
    /// Its kind.
    pub kind: String,
    /// Its namespace and name.
    pub key: Key,
}

/// A copy of objects.
#[derive(Default)]
pub struct Replica {
    /// As JSON, with their kinds, by resource.
    pub objects: BTreeMap<Resource, Vec<(Key, Vec<u8>)>>,
    /// Those of the change.
    pub(super) namespaces: BTreeSet<String>,
    /// What a forecast cannot know for lack of something here.
    pub(super) unforeseen: BTreeSet<String>,
}

impl Replica {
    /// Only reads, with `client`'s rights.
    pub async fn take(client: &Client, discovery: &Discovery, subjects: &[Subject]) -> Result<Self, Error> {
        let namespaces =
            BTreeSet::from_iter(subjects.iter().map(|it| it.key.namespace().to_owned()).filter(|it| !it.is_empty()));
        let mut replica = Self { namespaces, ..Self::default() };
        let mut kinds = BTreeMap::new();
        for kind in discovery.resources.iter().filter(|it| it.preferred && it.supports(&["list"])) {
            let name = kind.resource.to_string();
            let subject = subjects.iter().find(|it| it.resource.to_string() == name && Self::can_hold(&it.resource));
            if subject.is_some() || EVERYWHERE.contains(&&*name) || NEARBY.contains(&&*name) {
                // A built-in kind is stored in its preferred version, and a custom one can be in any.
                let resource =
                    subject.map(|it| &it.resource).filter(|it| it.built_in().is_none()).unwrap_or(&kind.resource);
                kinds.insert(resource.clone(), kind.kind.clone());
            }
        }
        let lists = stream::iter(kinds)
            .map(async |(resource, kind)| Ok((replica.list(client, &resource).await?, resource, kind)));
        let lists: Result<Vec<_>, Error> = lists.buffer_unordered(AT_ONCE).try_collect().await;
        for ((texts, gap), resource, kind) in lists? {
            replica.unforeseen.extend(gap);
            if resource.built_in().is_none() {
                replica.add_definition(client, &resource).await?;
            }
            texts.iter().for_each(|text| replica.add(&resource, &kind, text, subjects));
        }
        Ok(replica)
    }

    /// Whether a sandbox may have objects of this resource. It would call the Service of an APIService.
    pub fn can_hold(resource: &Resource) -> bool {
        resource.group != "apiregistration.k8s.io"
    }

    /// Takes from a definition what would have a server call a webhook. Says whether there was any.
    pub fn disarm(definition: &mut Value) -> bool {
        let is_definition = definition["kind"] == "CustomResourceDefinition";
        let conversion =
            definition.pointer_mut("/spec/conversion").filter(|it| is_definition && it["strategy"] == "Webhook");
        conversion.map(|conversion| *conversion = json!({"strategy": "None"})).is_some()
    }

    /// Also says what it had to leave out.
    async fn list(&self, client: &Client, resource: &Resource) -> Result<(Vec<Bytes>, Option<String>), Error> {
        let name = resource.to_string();
        let is_forbidden = |error: &setpoint_reconcile::Error| error.code() == Some(403);
        let mut gap = None;
        if EVERYWHERE.contains(&&*name) || !resource.namespaced {
            match read(client, resource, "").await {
                Err(error) if is_forbidden(&error) && resource.namespaced => {
                    gap = Some("what is in other namespaces, and the room that it takes: you may not list it".into());
                }
                Err(error) if is_forbidden(&error) && !NEEDED.contains(&&*name) => {
                    return Ok((Vec::new(), Some(format!("{name}: you may not list them"))));
                }
                listed => return Ok((listed.map_err(|error| Error::Unreadable(name, error.to_string()))?, None)),
            }
        }
        let mut texts = Vec::new();
        for namespace in &self.namespaces {
            match read(client, resource, namespace).await {
                Err(error) if is_forbidden(&error) && !NEEDED.contains(&&*name) => {
                    gap = Some(format!("{name}: you may not list them"))
                }
                listed => texts.extend(listed.map_err(|error| Error::Unreadable(name.clone(), error.to_string()))?),
            }
        }
        Ok((texts, gap))
    }

    async fn add_definition(&mut self, client: &Client, resource: &Resource) -> Result<(), Error> {
        let definitions = Resource::of::<CustomResourceDefinition>();
        match client.get::<CustomResourceDefinition>(&Key::cluster(&resource.to_string())).await {
            Ok(Some(found)) => self.add(&definitions, "CustomResourceDefinition", &json::to_vec(&found), &[]),
            Err(error) if error.code() != Some(403) => return Err(error.into()),
            _ => {}
        }
        Ok(())
    }

    fn add(&mut self, resource: &Resource, kind: &str, text: &[u8], subjects: &[Subject]) {
        let Ok(mut object @ Value::Object(_)) = serde_json::from_slice::<Value>(text) else { return };
        (object["apiVersion"], object["kind"]) = (json!(resource.api_version()), json!(kind));
        let [namespace, name] = ["namespace", "name"].map(|it| object["metadata"][it].as_str().unwrap_or_default());
        let key = Key::new(namespace, name);
        match (&*resource.group, kind) {
            // Without its type, it could not be updated.
            ("", "Secret") if subjects.iter().any(|it| it.kind == kind && it.key == key) => return,
            // kubectl keeps the values in an annotation too.
            ("", "Secret") => object["metadata"]["annotations"] = Value::Null,
            ("admissionregistration.k8s.io", "ValidatingAdmissionPolicy") if !object["spec"]["paramKind"].is_null() => {
                self.unforeseen.insert(format!("the policy {key}, which has parameters"));
                return;
            }
            _ if Self::disarm(&mut object) => _ = self.unforeseen.insert(format!("the conversion webhook of {key}")),
            _ => {}
        }
        self.objects.entry(resource.clone()).or_default().push((key, object.to_string().into()));
    }
}

/// Of a Secret, the server is asked for nothing but the metadata.
async fn read(client: &Client, resource: &Resource, namespace: &str) -> Result<Vec<Bytes>, setpoint_reconcile::Error> {
    let query = Query::in_namespace(namespace);
    if resource.to_string() != "secrets" {
        return client.list_json(resource, &query).await;
    }
    Ok(client.list_metadata(resource, &query).await?.iter().map(|it| json::to_vec(it).into()).collect())
}
