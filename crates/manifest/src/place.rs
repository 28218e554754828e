//! Where on a server a manifest goes, and when.

use std::borrow::Cow;

use serde_json::{Value, json};
use setpoint_blueprint::Draft;
use setpoint_reconcile::{Discovered, Discovery, Resource};

/// What applying asks of a resource.
const VERBS: [&str; 3] = ["create", "get", "update"];

/// A server has no place for objects of a kind.
#[derive(Debug, thiserror::Error)]
#[error("this server stores no kind {0}")]
pub struct Unserved(String);

/// The resource that stores objects of this kind.
pub fn resource_of<'a>(api_version: &str, kind: &str, discovery: &'a Discovery) -> Result<&'a Resource, Unserved> {
    let found = discovery.find(api_version, kind).filter(|found| found.supports(&VERBS));
    found.map(|found| &found.resource).ok_or_else(|| {
        let near = discovery.resources.iter().find(|it| it.kind.eq_ignore_ascii_case(kind) && it.supports(&["update"]));
        let hint = near.map(|near| format!("; it has {} in {}", near.kind, near.resource.api_version()));
        Unserved(format!("{kind} in {api_version}{}", hint.unwrap_or_default()))
    })
}

/// Objects are applied by stage, and within one in the order of their manifests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// What other objects are in.
    Namespace,
    /// What other objects are of.
    Definition,
    /// What the server reads when it admits other objects.
    Setting,
    /// All the rest.
    Ordinary,
    /// What sends requests to a Service, which may be among the others.
    Detour,
}

impl Stage {
    /// The stage of the objects of `resource`.
    pub fn of(resource: &Resource) -> Self {
        match (&*resource.group, &*resource.plural) {
            ("", "namespaces") => Self::Namespace,
            ("apiextensions.k8s.io", _) | ("setpoint.dev", "blueprints") => Self::Definition,
            ("", "serviceaccounts" | "limitranges" | "resourcequotas")
            | ("scheduling.k8s.io" | "node.k8s.io", _)
            | ("rbac.authorization.k8s.io", "roles" | "clusterroles")
            | ("storage.k8s.io", "storageclasses")
            | ("networking.k8s.io", "ingressclasses" | "servicecidrs") => Self::Setting,
            ("admissionregistration.k8s.io" | "apiregistration.k8s.io", _) => Self::Detour,
            _ => Self::Ordinary,
        }
    }
}

/// What the server will serve once it has accepted `object`, a definition or a Blueprint. A malformed one is left for
/// others to judge.
pub fn defined_by(object: &Value) -> Vec<Discovered> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let definition = match [&object["apiVersion"], &object["kind"]].map(Value::as_str) {
        [Some("apiextensions.k8s.io/v1"), Some("CustomResourceDefinition")] => Cow::Borrowed(&object["spec"]),
        [Some("setpoint.dev/v1alpha1"), Some("Blueprint")] => {
            // Its resources do not decide its names, so a fault in them does not hide those.
            let draft = Draft::parse(&json!({"schema": object["spec"]["schema"]}));
            Cow::Owned(draft.map(|draft| draft.outline()["spec"].take()).unwrap_or_default())
        }
        _ => return Vec::new(),
    };
    let served = definition["versions"].as_array().into_iter().flatten().filter(|version| version["served"] == true);
    let discovered = served.map(|version| Discovered {
        resource: Resource {
            group: text(&definition["group"]).into(),
            version: text(&version["name"]).into(),
            plural: text(&definition["names"]["plural"]).into(),
            namespaced: definition["scope"] == "Namespaced",
        },
        kind: text(&definition["names"]["kind"]),
        verbs: VERBS.map(String::from).into(),
        preferred: false,
        scalable: false,
    });
    discovered.collect()
}
