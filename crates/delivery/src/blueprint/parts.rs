//! The objects that an instance has made: how they are marked, listed, kept and removed.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use setpoint_reconcile::{Client, Error, Resource};

use super::MANAGER;
use crate::address::{Address, Mode, metadata};
use crate::body::{digest, tidy};
use crate::fields::Fields;

/// In an instance's status.
pub(super) const FIELD: &str = "blueprintParts";
/// On a part: as an annotation its instance, and as a label a digest of that.
pub(super) const INSTANCE: &str = "setpoint.dev/instance";
/// On a custom part: how many instances it is within.
const DEPTH: &str = "setpoint.dev/depth";
/// Blueprints that use each other's kinds would otherwise never end.
pub(super) const DEEPEST: u32 = 10;

/// An entry is stored before its object is created, so that no crash leaves one behind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Part {
    /// Of its resource in the Blueprint.
    pub(super) id: String,
    api_version: String,
    kind: String,
    resource: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    namespace: String,
    name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) uid: String,
}

/// An instance, as the maker of its parts.
pub(super) struct Whole<'a> {
    pub(super) address: &'a Address,
    pub(super) uid: &'a str,
    pub(super) depth: u32,
}

/// What was last applied to a part, so that one which still has it costs no write.
pub(super) struct Applied {
    /// As text, which takes a fraction of a tree's memory.
    body: Box<str>,
    uid: String,
    fields: Fields,
    print: u64,
}

pub(super) struct Kept {
    pub(super) live: Value,
    pub(super) applied: Applied,
    pub(super) had_drifted: bool,
}

pub(super) fn schema() -> Value {
    let fields =
        ["id", "apiVersion", "kind", "resource", "namespace", "name", "uid"].map(|it| (it, json!({"type": "string"})));
    let items = json!({"type": "object", "properties": Value::from_iter(fields)});
    json!({"description": "The objects that it has made, in that order.", "type": "array", "items": items})
}

pub(super) fn listed_in(instance: &Value) -> Vec<Part> {
    Vec::deserialize(&instance["status"][FIELD]).unwrap_or_default()
}

impl Part {
    pub(super) fn new(id: &str, address: &Address, uid: &str) -> Self {
        let it = address.reference();
        let (id, resource, uid) = (id.into(), address.resource.plural.to_string(), uid.into());
        Self { id, api_version: it.api_version, kind: it.kind, resource, namespace: it.namespace, name: it.name, uid }
    }

    pub(super) fn address(&self) -> Address {
        let (group, version) = self.api_version.rsplit_once('/').unwrap_or(("", &self.api_version));
        let [group, version, plural] = [group, version, &self.resource].map(|it| it.to_owned().into());
        let resource = Resource { group, version, plural, namespaced: !self.namespace.is_empty() };
        Address::new(&resource, &self.kind, &self.namespace, &self.name)
    }
}

impl Applied {
    pub(super) fn body(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }
}

/// The same for each version of an object.
pub(super) fn identity(address: &Address) -> String {
    format!("{} {}", address.resource, address.key)
}

impl<'a> Whole<'a> {
    pub(super) fn of(address: &'a Address, instance: &'a Value) -> Self {
        let depth = instance["metadata"]["annotations"][DEPTH].as_str().and_then(|it| it.parse().ok());
        Self { address, uid: metadata(instance, "uid"), depth: depth.unwrap_or(0) }
    }

    /// An instance's values choose names, so it takes over nothing that it has not made. `listed` is the uid that it
    /// has for this name, which outlasts a replacement of the marks.
    pub(super) fn has_made(&self, live: &Value, listed: Option<&str>) -> bool {
        live["metadata"]["annotations"][INSTANCE] == identity(self.address) || listed == Some(metadata(live, "uid"))
    }

    /// Whether a part can have an owner reference to it.
    pub(super) fn can_own(&self, part: &Address) -> bool {
        ["", part.key.namespace()].contains(&self.address.key.namespace())
    }

    pub(super) fn owns(&self, part: &Value) -> bool {
        part["metadata"]["ownerReferences"].as_array().is_some_and(|all| all.iter().any(|it| it["uid"] == self.uid))
    }

    /// The body to apply. `None` if its metadata has the wrong form.
    pub(super) fn stamp(&self, address: &Address, mut body: Value) -> Option<Value> {
        tidy(&address.resource.group, &address.kind, &mut body);
        let (name, lacks_owner) = (identity(self.address), self.can_own(address) && !self.owns(&body));
        let metadata = body.get_mut("metadata")?.as_object_mut()?;
        metadata.extend(address.resource.namespaced.then(|| ("namespace".into(), address.key.namespace().into())));
        let mut mark = |field: &str, key: &str, value: String| {
            let pairs = metadata.entry(field).or_insert(Value::Null);
            (pairs.is_null() || pairs.is_object()).then(|| pairs[key] = value.into())
        };
        mark("labels", INSTANCE, digest(&name, 16))?;
        mark("annotations", INSTANCE, name)?;
        if address.resource.built_in().is_none() {
            mark("annotations", DEPTH, self.depth.saturating_add(1).to_string())?;
        }
        if lacks_owner {
            let owners = metadata.entry("ownerReferences").or_insert(json!([])).as_array_mut()?;
            let (it, is_first) = (self.address.reference(), owners.iter().all(|other| other["controller"] != true));
            owners.push(json!({"apiVersion": it.api_version, "kind": it.kind, "name": it.name, "uid": self.uid, "controller": is_first}));
        }
        Some(body)
    }
}

/// Applies `body`, unless `live` still has what was last applied from it.
pub(super) async fn keep(
    client: &Client,
    address: &Address,
    body: Value,
    live: Option<Value>,
    last: Option<Applied>,
) -> Result<Kept, Error> {
    let text = body.to_string().into_boxed_str();
    let last = last.filter(|last| last.body == text);
    let had_drifted = last.is_some();
    if let Some((live, applied)) = live.zip(last)
        && applied.uid == metadata(&live, "uid")
        && applied.fields.fingerprint(&live) == applied.print
    {
        return Ok(Kept { live, applied, had_drifted: false });
    }
    let live = address.apply(client, MANAGER, &body, Mode::Real).await?;
    let fields = Fields::applied_by(MANAGER, &live);
    let applied = Applied { body: text, uid: metadata(&live, "uid").into(), print: fields.fingerprint(&live), fields };
    Ok(Kept { live, applied, had_drifted })
}

/// Whether the garbage collector has taken the owner reference from the first part that had one.
pub(super) async fn are_orphaned(client: &Client, whole: &Whole<'_>, parts: &[Part]) -> Result<bool, Error> {
    for part in parts.iter().filter(|part| whole.can_own(&part.address())) {
        if let Some(live) = find(client, &part.address()).await?.filter(|live| metadata(live, "uid") == part.uid) {
            return Ok(!whole.owns(&live));
        }
    }
    Ok(false)
}

/// Deletes `part`, if it is still the instance's. Returns whether it is yet to go.
pub(super) async fn remove(client: &Client, whole: &Whole<'_>, part: &Part) -> Result<bool, Error> {
    let address = part.address();
    // An orphaning deletion takes the owner reference away.
    let is_ours =
        |live: &Value| whole.has_made(live, Some(&part.uid)) && (whole.owns(live) || !whole.can_own(&address));
    let Some(live) = find(client, &address).await?.filter(is_ours) else { return Ok(false) };
    let uid = metadata(&live, "uid");
    if metadata(&live, "deletionTimestamp").is_empty() {
        address.delete(client, uid).await?;
        return Ok(address.get(client).await?.is_some_and(|after| metadata(&after, "uid") == uid));
    }
    Ok(true)
}

/// An operator that is removed takes the rights to its kinds along, and a server refuses before it looks for the kind.
async fn find(client: &Client, address: &Address) -> Result<Option<Value>, Error> {
    let found = address.get(client).await;
    if found.as_ref().is_err_and(|error| error.code() == Some(403)) {
        let (discovery, Resource { group, plural, .. }) = (client.discover().await?, &address.resource);
        let is_served =
            discovery.resources.iter().any(|it| it.resource.group == *group && it.resource.plural == *plural);
        if !is_served && !discovery.is_stale(group) {
            return Ok(None);
        }
    }
    found
}
