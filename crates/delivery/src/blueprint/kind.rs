//! A Blueprint's spec, compiled against what the cluster serves.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Value, json};
use setpoint_api::apiextensions::v1::CustomResourceDefinition;
use setpoint_blueprint::{Draft, Graph, Problem, Served};
use setpoint_reconcile::{Client, Error, Key, Resource};

use crate::address::Address;
use crate::body::digest;
use crate::condition::listed;

/// A kind that a Blueprint has defined.
pub(super) struct Kind {
    pub(super) resource: Resource,
    pub(super) name: String,
    /// Without it, instances can only be deleted.
    pub(super) design: Option<Arc<Design>>,
}

pub(super) struct Design {
    pub(super) graph: Graph,
    /// One for each node.
    pub(super) resources: Vec<Resource>,
    /// For each node, whether it may hold values from a Secret that the instance does not make.
    pub(super) is_sensitive: Vec<bool>,
    /// Of all that it was compiled from.
    inputs: String,
}

/// Why a Blueprint's spec is not in force.
#[derive(Clone)]
pub(super) struct Refusal {
    pub(super) reason: &'static str,
    pub(super) message: String,
}

pub(super) const WAITING_FOR_KINDS: &str = "WaitingForKinds";

impl Kind {
    pub(super) fn of(definition: &Value, design: Option<Arc<Design>>) -> Self {
        let (spec, text) = (&definition["spec"], |value: &Value| value.as_str().unwrap_or_default().to_owned());
        let resource = Resource {
            group: text(&spec["group"]).into(),
            version: text(&spec["versions"][0]["name"]).into(),
            plural: text(&spec["names"]["plural"]).into(),
            namespaced: spec["scope"] == "Namespaced",
        };
        Self { resource, name: text(&spec["names"]["kind"]), design }
    }

    pub(super) fn address(&self, key: &Key) -> Address {
        Address::new(&self.resource, &self.name, key.namespace(), key.name())
    }

    /// The names of its own definition, and of those that its parts may have.
    pub(super) fn definitions(&self) -> Vec<String> {
        let parts = self.design.iter().flat_map(|design| &design.resources);
        parts.chain([&self.resource]).map(Resource::to_string).collect()
    }

    pub(super) fn has_design_of(&self, other: &Self) -> bool {
        self.design.as_ref().map(|it| &it.inputs) == other.design.as_ref().map(|it| &it.inputs)
    }
}

impl Design {
    /// Gives `known` back if nothing has changed that it rests on.
    pub(super) async fn compile(
        client: &Client,
        spec: &Value,
        known: Option<&Arc<Self>>,
    ) -> Result<Result<Arc<Self>, Refusal>, Error> {
        let invalid =
            |problems: Vec<Problem>| Refusal { reason: "InvalidSpec", message: listed(&problems, problems.len()) };
        let draft = match Draft::parse(spec) {
            Ok(draft) => draft,
            Err(problems) => return Ok(Err(invalid(problems))),
        };
        let (discovery, mut inputs) = (client.discover().await?, vec![spec.clone()]);
        let (mut served, mut unserved) = (HashMap::new(), Vec::new());
        for (api_version, kind) in draft.kinds() {
            let Some(resource) = discovery.find(&api_version, &kind).map(|found| found.resource.clone()) else {
                let hint = setpoint_manifest::resource_of(&api_version, &kind, &discovery).err();
                unserved.extend(hint.map(|hint| hint.to_string()));
                continue;
            };
            let definition = match resource.built_in() {
                None => client.get::<CustomResourceDefinition>(&Key::cluster(&resource.to_string())).await?,
                Some(_) => None,
            };
            inputs.push(json!([
                resource.to_string(),
                definition.as_ref().map(|it| (&it.metadata.uid, it.metadata.generation))
            ]));
            let version = definition.iter().flat_map(|it| it.spec.versions()).find(|it| it.name == resource.version);
            let schema = version.and_then(|it| Some(Arc::from(it.schema.as_ref()?.open_api_v3_schema.clone()?)));
            served.insert((api_version, kind), (Served { namespaced: resource.namespaced, schema }, resource));
        }
        if !unserved.is_empty() {
            return Ok(Err(Refusal { reason: WAITING_FOR_KINDS, message: listed(&unserved, unserved.len()) }));
        }
        let inputs = digest(&json!(inputs).to_string(), 16);
        if let Some(known) = known.filter(|known| known.inputs == inputs) {
            return Ok(Ok(Arc::clone(known)));
        }
        let find = |api_version: &str, kind: &str| served.get(&(api_version.to_owned(), kind.to_owned()));
        let graph = draft.compile(&|api_version, kind| Some(find(api_version, kind)?.0.clone())).map_err(invalid);
        Ok(graph.map(|graph| {
            let resources =
                graph.nodes().iter().filter_map(|node| Some(find(&node.api_version, &node.kind)?.1.clone()));
            let mut is_sensitive = Vec::new();
            for node in graph.nodes() {
                let is_source = node.is_external && (&*node.api_version, &*node.kind) == ("v1", "Secret");
                is_sensitive.push(is_source || node.needs.iter().any(|need| is_sensitive.get(*need) == Some(&true)));
            }
            Arc::new(Self { resources: resources.collect(), is_sensitive, graph, inputs })
        }))
    }
}
