//! What each operation takes and gives.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use setpoint_api::table::{Container, Element};

use super::paths::{Body, Collection, Target};
use super::{Builder, group_version_kind, pascal_case};

const JSON: &str = "application/json";
const YAML: &str = "application/yaml";
const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
const STRATEGIC_PATCH: &str = "application/strategic-merge-patch+json";
const OBJECT_TYPES: &[&str] = &[JSON, YAML, PROTOBUF];
const STREAM_TYPES: &[&str] =
    &[JSON, YAML, PROTOBUF, "application/json;stream=watch", "application/vnd.kubernetes.protobuf;stream=watch"];
const ANY_TYPE: &[&str] = &["*/*"];

/// A query parameter's name and type.
type Parameter = (&'static str, &'static str);

const SELECTING: &[Parameter] = &[
    ("continue", "string"),
    ("fieldSelector", "string"),
    ("labelSelector", "string"),
    ("limit", "integer"),
    ("resourceVersion", "string"),
    ("resourceVersionMatch", "string"),
    ("sendInitialEvents", "boolean"),
    ("timeoutSeconds", "integer"),
];
const WATCHING: &[Parameter] = &[("allowWatchBookmarks", "boolean"), ("watch", "boolean")];
const WRITING: &[Parameter] = &[("dryRun", "string"), ("fieldManager", "string"), ("fieldValidation", "string")];
const DELETING: &[Parameter] = &[
    ("dryRun", "string"),
    ("gracePeriodSeconds", "integer"),
    ("ignoreStoreReadErrorWithClusterBreakingPotential", "boolean"),
    ("orphanDependents", "boolean"),
    ("propagationPolicy", "string"),
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Action {
    Get,
    List,
    Watch,
    WatchList,
    Post,
    Put,
    Patch,
    Delete,
    DeleteCollection,
    Log,
    /// A stream, opened with this HTTP method.
    Connect(&'static str),
}

impl Action {
    /// The HTTP method, the first word of the operation's ID, and its `x-kubernetes-action`.
    fn names(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Get | Self::Log => ("get", "read", "get"),
            Self::List => ("get", "list", "list"),
            Self::Watch => ("get", "watch", "watch"),
            Self::WatchList => ("get", "watch", "watchlist"),
            Self::Post => ("post", "create", "post"),
            Self::Put => ("put", "replace", "put"),
            Self::Patch => ("patch", "patch", "patch"),
            Self::Delete => ("delete", "delete", "delete"),
            Self::DeleteCollection => ("delete", "delete", "deletecollection"),
            Self::Connect(method) => (method, "connect", "connect"),
        }
    }

    /// The statuses of success besides 200.
    fn other_successes(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Post => &[("201", "Created"), ("202", "Accepted")],
            Self::Put | Self::Patch => &[("201", "Created")],
            Self::Delete => &[("202", "Accepted")],
            _ => &[],
        }
    }
}

pub(super) struct Operation<'a> {
    pub(super) action: Action,
    /// The end of its ID, such as `NamespacedPodStatus`.
    pub(super) subject: String,
    pub(super) collection: &'a Collection<'a>,
    pub(super) target: Target<'a>,
}

impl Operation<'_> {
    fn query(&self) -> Vec<Parameter> {
        let mut query = match self.action {
            Action::Get => Vec::new(),
            Action::List | Action::Watch | Action::WatchList => [SELECTING, WATCHING].concat(),
            Action::Post | Action::Put => WRITING.into(),
            Action::Patch => [WRITING, &[("force", "boolean")]].concat(),
            Action::Delete => DELETING.into(),
            Action::DeleteCollection => [SELECTING, DELETING].concat(),
            Action::Log => query_of(Body::named("core/v1.PodLogOptions")),
            Action::Connect(_) => return query_of(self.target.body),
        };
        query.push(("pretty", "string"));
        query
    }

    /// What a successful reply holds.
    fn reply(&self) -> Body<'_> {
        match self.action {
            Action::Get | Action::Post | Action::Put | Action::Patch => self.target.body,
            Action::List => self.collection.list,
            Action::Watch | Action::WatchList => Body::named("meta/v1.WatchEvent"),
            Action::Delete => self.collection.deleted,
            Action::DeleteCollection => Body::named("meta/v1.Status"),
            Action::Log | Action::Connect(_) => Body::Text,
        }
    }
}

/// The fields of an options type that fit in a query.
fn query_of(options: Body<'_>) -> Vec<Parameter> {
    let Body::BuiltIn(options) = options else { return Vec::new() };
    let fields = options.fields.iter().filter(|field| field.container != Container::Inline);
    let parameters = fields.filter_map(|field| match field.element {
        Element::String => Some((field.name, "string")),
        Element::Bool => Some((field.name, "boolean")),
        Element::Int32 | Element::Int64 => Some((field.name, "integer")),
        _ => None,
    });
    parameters.collect()
}

impl Builder<'_> {
    pub(super) fn add_discovery(&mut self, path: &str, id: &str, reply: &str) {
        let reply = Body::named(reply);
        let media_types = if matches!(reply, Body::BuiltIn(facts) if facts.json_only) { &[JSON] } else { OBJECT_TYPES };
        let responses = responses(&self.content(media_types, reply), &[]);
        let get = json!({"tags": [self.tag], "operationId": id, "responses": responses});
        self.insert_path(format!("{path}/"), json!({"get": get}));
    }

    /// Parameters that all the operations take are listed once, beside them.
    pub(super) fn add_path(&mut self, path: String, operations: &[Operation<'_>]) {
        let queries: Vec<_> = operations.iter().map(Operation::query).collect();
        let is_shared = |parameter: &Parameter| queries.iter().all(|query| query.contains(parameter));
        let (mut item, mut shared) = (json!({}), Vec::new());
        for (operation, query) in operations.iter().zip(&queries) {
            let own: Vec<_>;
            (shared, own) = query.iter().copied().partition(is_shared);
            let mut described = self.describe(operation);
            if !own.is_empty() {
                described["parameters"] = parameters("", &own);
            }
            item[operation.action.names().0] = described;
        }
        item["parameters"] = parameters(&path, &shared);
        self.insert_path(path, item);
    }

    fn describe(&mut self, operation: &Operation<'_>) -> Value {
        let Operation { action, subject, collection, target } = operation;
        let (method, verb, action_name) = action.names();
        let method = if matches!(action, Action::Connect(_)) { pascal_case(method) } else { String::new() };
        let media_types = match action {
            _ if collection.is_custom() => &[JSON, YAML],
            Action::List | Action::Watch | Action::WatchList => STREAM_TYPES,
            Action::Log => &[JSON, YAML, PROTOBUF, "text/plain"],
            Action::Connect(_) => ANY_TYPE,
            _ => OBJECT_TYPES,
        };
        let mut described = json!({
            "tags": [self.tag],
            "operationId": format!("{verb}{}{method}{subject}", self.scope),
            "x-kubernetes-action": action_name,
            "x-kubernetes-group-version-kind": group_version_kind(target.api_version, target.kind),
        });
        described["responses"] = responses(&self.content(media_types, operation.reply()), action.other_successes());
        described["requestBody"] = match action {
            Action::Post | Action::Put => {
                json!({"required": true, "content": self.content(ANY_TYPE, target.body)})
            }
            Action::Patch => {
                let mut patch_types = self.style.patch_types.to_vec();
                patch_types.retain(|name| !collection.is_custom() || *name != STRATEGIC_PATCH);
                json!({"required": true, "content": self.content(&patch_types, Body::named("meta/v1.Patch"))})
            }
            Action::Delete | Action::DeleteCollection => {
                json!({"content": self.content(ANY_TYPE, Body::named("meta/v1.DeleteOptions"))})
            }
            _ => return described,
        };
        described
    }

    /// The same body in each of `media_types`.
    fn content(&mut self, media_types: &[&str], body: Body<'_>) -> Value {
        let schema = match body {
            Body::BuiltIn(facts) => self.components.reference(facts),
            Body::Custom(name) => self.components.reference_to(name),
            Body::Text => json!({"type": "string"}),
        };
        media_types.iter().map(|media_type| (*media_type, json!({"schema": schema}))).collect()
    }
}

fn responses(content: &Value, other_successes: &[(&str, &str)]) -> Value {
    let successes = [("200", "OK")].iter().chain(other_successes);
    let successes = successes.map(|(status, name)| (*status, json!({"description": name, "content": content})));
    successes.chain([("401", json!({"description": "Unauthorized"}))]).collect()
}

/// The placeholders in `path` and the parameters of `query`, sorted by name.
fn parameters(path: &str, query: &[Parameter]) -> Value {
    let placeholders = path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
    let mut sorted: BTreeMap<_, _> = placeholders.map(|name| ((name, "path"), "string")).collect();
    sorted.extend(query.iter().map(|(name, type_name)| ((*name, "query"), *type_name)));
    let describe = |((name, place), type_name)| {
        let mut described = json!({"name": name, "in": place, "schema": {"type": type_name, "uniqueItems": true}});
        if place == "path" {
            described["required"] = true.into();
        }
        described
    };
    sorted.into_iter().map(describe).collect()
}
