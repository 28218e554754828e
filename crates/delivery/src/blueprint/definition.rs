//! One turn of one Blueprint: its kind's definition and role, its status, and its end.

use std::sync::Arc;

use serde_json::{Value, json};
use setpoint_api::apiextensions::v1::CustomResourceDefinition;
use setpoint_api::rbac::v1::ClusterRole;
use setpoint_api::{Operator, Requirement, Selector, Time};
use setpoint_reconcile::{Client, Error, Key, Method, Query, Resource};

use super::kind::{Design, Kind, Refusal, WAITING_FOR_KINDS};
use super::{Clients, MANAGER, breaking, parts};
use crate::address::{Address, Mode, metadata};
use crate::body::digest;
use crate::condition::{Condition, Truth, listed};
use crate::own_kinds::BLUEPRINT;

const FINALIZER: &str = "setpoint.dev/instances";
/// On a definition: as an annotation its Blueprint's name, and as a label a digest of that.
const OWNER: &str = "setpoint.dev/blueprint";
/// On a definition: the spec that it came from, which stays in force while a later one is refused.
const SPEC: &str = "setpoint.dev/spec";
/// Annotations have 256 KiB together.
const LONGEST_SPEC: usize = 200 << 10;
/// The second is kro's.
const ALLOW_BREAKING: [&str; 2] = ["setpoint.dev/allow-breaking-changes", "kro.run/allow-breaking-changes"];
const REFUSED: &str = "DefinitionRefused";
const BREAKING: &str = "BreakingChange";

#[derive(Default)]
pub(super) struct Outcome {
    /// While it is served.
    pub(super) kind: Option<Arc<Kind>>,
    /// Whether it waits for something that sends no word.
    pub(super) is_waiting: bool,
    /// Once it is ready, the names of the only definitions that could change that.
    pub(super) rests_on: Option<Vec<String>>,
}

pub(super) async fn settle(clients: &Clients, key: &Key, known: Option<Arc<Kind>>) -> Result<Outcome, Error> {
    let (client, address) = (&clients.own, BLUEPRINT.address(key));
    let Some(mut blueprint) = address.get(client).await? else { return Ok(Outcome::default()) };
    let (mut definition, is_deleting) =
        (find(client, key.name()).await?, !metadata(&blueprint, "deletionTimestamp").is_empty());
    if !is_deleting {
        blueprint = address.hold(client, blueprint, FINALIZER, true).await?;
    } else if !has_instances(clients, definition.as_ref()).await? {
        retire(client, key.name(), definition.as_ref()).await?;
        return address.hold(client, blueprint, FINALIZER, false).await.map(|_| Outcome::default());
    }
    let known = known.and_then(|kind| kind.design.clone());
    let mut latest = Design::compile(client, &blueprint["spec"], known.as_ref()).await?;
    if let Ok(design) = latest.clone() {
        latest = define(clients, &blueprint, &design, &mut definition).await?.map(|()| design);
    }
    let design = match (&latest, definition.as_ref().and_then(spec_in)) {
        (Ok(design), _) => Some(Arc::clone(design)),
        (Err(_), Some(earlier)) => Design::compile(client, &earlier, known.as_ref()).await?.ok().or(known),
        (Err(_), None) => known,
    };
    let kind = definition
        .as_ref()
        .filter(|it| condition(it, "Established")["status"] == "True")
        .map(|it| Kind::of(it, design));
    let (truth, reason, message) = judge(&latest, definition.as_ref(), kind.as_ref(), is_deleting);
    let nodes = kind.iter().flat_map(|kind| &kind.design).flat_map(|design| design.graph.nodes());
    let generation = blueprint["metadata"]["generation"].as_i64().unwrap_or_default();
    let earlier: Vec<Condition> = serde_json::from_value(blueprint["status"]["conditions"].clone()).unwrap_or_default();
    let status = json!({
        "observedGeneration": generation,
        "conditions": [Condition::ready((truth, reason, &message), generation, &earlier, Time::now())],
        "order": Vec::from_iter(nodes.map(|node| &node.id)),
    });
    if status != blueprint["status"] {
        address.set_status(client, metadata(&blueprint, "uid"), &status).await?;
    }
    let rests_on = kind.as_ref().filter(|_| truth == Truth::True).map(Kind::definitions);
    Ok(Outcome { kind: kind.map(Arc::new), is_waiting: [WAITING_FOR_KINDS, REFUSED].contains(&reason), rests_on })
}

fn judge(
    latest: &Result<Arc<Design>, Refusal>,
    definition: Option<&Value>,
    kind: Option<&Kind>,
    is_deleting: bool,
) -> (Truth, &'static str, String) {
    let names = definition.map(|it| condition(it, "NamesAccepted")).filter(|it| it["status"] == "False");
    match (latest, kind, names) {
        (_, Some(kind), _) if is_deleting => {
            (Truth::False, "InstancesRemain", format!("it stays until no {} is left", kind.name))
        }
        (Err(Refusal { reason, message }), Some(Kind { design: Some(_), .. }), _) => {
            (Truth::False, reason, format!("{message}; instances follow the last spec that was accepted"))
        }
        (Err(Refusal { reason, message }), ..) => (Truth::False, reason, message.clone()),
        (Ok(_), _, Some(names)) => (Truth::False, "KindTaken", names["message"].as_str().unwrap_or_default().into()),
        (Ok(_), Some(kind), None) => (Truth::True, "Served", format!("{} is served as {}", kind.name, kind.resource)),
        (Ok(_), None, None) => (Truth::False, "Progressing", "its definition is not established yet".into()),
    }
}

/// Stores the definition and the role of `design`, unless that would take another's kind, or break instances.
async fn define(
    clients: &Clients,
    blueprint: &Value,
    design: &Design,
    stored: &mut Option<Value>,
) -> Result<Result<(), Refusal>, Error> {
    let (client, name) = (&clients.own, metadata(blueprint, "name"));
    let refuse = |reason, message| Ok(Err(Refusal { reason, message }));
    let Some(body) = definition_of(blueprint, design) else {
        return refuse("InvalidSpec", format!("the status field {} is reserved", parts::FIELD));
    };
    let address = definition_address(metadata(&body, "name"));
    if let Some(live) = address.get(client).await? {
        if owner_of(&live) != Some(name) {
            let whose = owner_of(&live).map_or("no Blueprint".into(), |other| format!("the Blueprint {other}"));
            return refuse("KindTaken", format!("{address} exists, and belongs to {whose}"));
        }
        let is_allowed = ALLOW_BREAKING.iter().any(|it| blueprint["metadata"]["annotations"][it] == "true");
        let changes = breaking::changes(&live, &body);
        if !changes.is_empty() && !is_allowed && has_instances(clients, Some(&live)).await? {
            let (changes, annotation) = (listed(&changes, changes.len()), ALLOW_BREAKING[0]);
            return refuse(
                BREAKING,
                format!("{changes}; there are instances, so that needs the annotation {annotation}=true"),
            );
        }
    }
    // The role comes first, so that no instance is ever there before the right to it. A new definition has a dry run
    // before that, or a refused one could leave a right to a kind of Kubernetes' own.
    let role = (role_address(name), role_of(name, &Kind::of(&body, None).resource));
    let trial = stored.is_none().then_some((&address, &body, Mode::DryRun));
    for (address, body, mode) in
        trial.into_iter().chain([(&role.0, &role.1, Mode::Real), (&address, &body, Mode::Real)])
    {
        match address.apply(client, MANAGER, body, mode).await {
            Ok(applied) if address.kind == "CustomResourceDefinition" && mode == Mode::Real => *stored = Some(applied),
            Ok(_) => {}
            Err(error) if error.status().is_some() => return refuse(REFUSED, error.to_string()),
            Err(error) => return Err(error),
        }
    }
    Ok(Ok(()))
}

/// `None` if its status has no room for the list of parts.
fn definition_of(blueprint: &Value, design: &Design) -> Option<Value> {
    let (mut body, name, spec) =
        (design.graph.definition().clone(), metadata(blueprint, "name"), blueprint["spec"].to_string());
    body["metadata"]["labels"][OWNER] = digest(name, 16).into();
    body["metadata"]["annotations"][OWNER] = name.into();
    if spec.len() <= LONGEST_SPEC {
        body["metadata"]["annotations"][SPEC] = spec.into();
    }
    let status = body.pointer_mut("/spec/versions/0/schema/openAPIV3Schema/properties/status/properties")?;
    status.as_object_mut()?.insert(parts::FIELD.into(), parts::schema()).is_none().then_some(body)
}

/// It lets the controller serve the kind, and other Blueprints use it.
fn role_of(blueprint: &str, resource: &Resource) -> Value {
    let resources = [resource.plural.to_string(), format!("{}/status", resource.plural)];
    json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRole",
        "metadata": {"name": role_address(blueprint).key.name(), "labels": {"setpoint.dev/aggregate-to-blueprints": "true"}},
        "rules": [{
            "apiGroups": [resource.group],
            "resources": resources,
            "verbs": ["create", "delete", "get", "list", "patch", "watch"],
        }],
    })
}

async fn retire(client: &Client, name: &str, definition: Option<&Value>) -> Result<(), Error> {
    if let Some(definition) = definition {
        definition_address(metadata(definition, "name")).delete(client, metadata(definition, "uid")).await?;
    }
    let Some(role) = role_address(name).get(client).await? else { return Ok(()) };
    role_address(name).delete(client, metadata(&role, "uid")).await
}

/// The definition that the Blueprint `name` has made.
async fn find(client: &Client, name: &str) -> Result<Option<Value>, Error> {
    let labels = Selector::from_iter(Requirement::new(OWNER, Operator::In, vec![digest(name, 16)]));
    let found =
        client.list_json(&Resource::of::<CustomResourceDefinition>(), &Query { labels, ..Query::default() }).await?;
    let all = found.iter().filter_map(|json| serde_json::from_slice::<Value>(json).ok());
    Ok(all.max_by(|one, other| metadata(one, "creationTimestamp").cmp(metadata(other, "creationTimestamp"))))
}

/// A definition that is being deleted still has its instances' finalizers to wait for.
async fn has_instances(clients: &Clients, definition: Option<&Value>) -> Result<bool, Error> {
    let Some(definition) = definition.filter(|it| condition(it, "Established")["status"] == "True") else {
        return Ok(false);
    };
    let url = Kind::of(definition, None).resource.url("", &[], &[("limit", "1")])?;
    let page: Value =
        serde_json::from_slice(clients.for_instances.send(Method::GET, &url, None).await?.bytes()).unwrap_or_default();
    Ok(page["items"].as_array().is_none_or(|items| !items.is_empty()))
}

fn owner_of(definition: &Value) -> Option<&str> {
    definition["metadata"]["annotations"][OWNER].as_str()
}

fn spec_in(definition: &Value) -> Option<Value> {
    serde_json::from_str(definition["metadata"]["annotations"][SPEC].as_str()?).ok()
}

fn condition<'a>(definition: &'a Value, name: &str) -> &'a Value {
    let mut conditions = definition["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|it| it["type"] == name).unwrap_or(&Value::Null)
}

fn definition_address(name: &str) -> Address {
    Address::new(&Resource::of::<CustomResourceDefinition>(), "CustomResourceDefinition", "", name)
}

fn role_address(blueprint: &str) -> Address {
    Address::new(&Resource::of::<ClusterRole>(), "ClusterRole", "", &format!("setpoint:blueprint:{blueprint}"))
}
