//! Reading a Blueprint's spec, as far as that needs no other kind's schema.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::{Map, Value};
use setpoint_api::names;

use crate::limits::{MAX_DEPTH, MAX_ITERATORS, MAX_RESOURCES};
use crate::problem::{Problem, Problems, below};
use crate::simple;

/// No variable can have these names.
const TAKEN: &str = "schema each true false null in as break const continue else for function if import let loop \
                     package namespace return var void while";
/// kro keeps these for itself, so a Blueprint that runs here also runs there.
const RESERVED_IDS: &str = "apiVersion context dependency dependencies externalRef externalRefs externalReference \
                            externalReferences graph instance item items kind kro metadata object resource resources \
                            resourcegraphdefinition resourceGraphDefinition root runtime self serviceAccountName spec \
                            status this variables vars version";

/// A Blueprint's spec, before its types are checked.
#[derive(Debug)]
pub struct Draft {
    pub(crate) schema: Schema,
    /// The OpenAPI schema of an instance's spec.
    pub(crate) spec: Value,
    pub(crate) resources: Vec<Resource>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Spec {
    schema: Schema,
    resources: Option<Vec<Resource>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Schema {
    group: String,
    pub(crate) api_version: String,
    pub(crate) kind: String,
    pub(crate) scope: Scope,
    spec: Option<Map<String, Value>>,
    types: Option<Map<String, Value>>,
    pub(crate) status: Option<Map<String, Value>>,
    pub(crate) short_names: Vec<String>,
    pub(crate) categories: Vec<String>,
    pub(crate) metadata: Metadata,
    pub(crate) additional_printer_columns: Vec<Map<String, Value>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, serde::Serialize)]
pub(crate) enum Scope {
    #[default]
    Namespaced,
    Cluster,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Metadata {
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) annotations: BTreeMap<String, String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Resource {
    pub(crate) id: String,
    template: Value,
    external_ref: Value,
    pub(crate) for_each: Vec<BTreeMap<String, String>>,
    pub(crate) include_when: Vec<String>,
    pub(crate) ready_when: Vec<String>,
}

impl Draft {
    /// Reads a Blueprint's `spec`.
    pub fn parse(spec: &Value) -> Result<Self, Vec<Problem>> {
        let refusal = |path: String, message: String| vec![Problem { path, message }];
        if is_deeper(spec, MAX_DEPTH) {
            return Err(refusal("spec".into(), format!("nests more than {MAX_DEPTH} deep")));
        }
        let Spec { mut schema, resources } = serde_path_to_error::deserialize(spec).map_err(|error| {
            let path = Some(error.path().to_string()).filter(|path| path != ".");
            refusal(path.unwrap_or("spec".into()), format!("{:.500}", error.inner().to_string()))
        })?;
        let resources = resources.unwrap_or_default();
        if resources.len() > MAX_RESOURCES {
            return Err(refusal("resources".into(), format!("has more than {MAX_RESOURCES} items")));
        }
        let mut problems = Problems::default();
        schema.check(&mut problems);
        let (fields, types) = (schema.spec.take().unwrap_or_default(), schema.types.take().unwrap_or_default());
        let spec = simple::to_openapi(&fields, &types, &mut problems);
        let mut ids = BTreeSet::new();
        for resource in resources.iter().filter(|resource| !ids.insert(resource.id.as_str())) {
            problems.add(&resource.path("id"), "another resource has this id");
        }
        for resource in &resources {
            resource.check_names(&ids, &mut problems);
            resource.check_body(&mut problems);
        }
        problems.or(Self { schema, spec, resources })
    }

    /// The definition of the new kind, without the Blueprint's own status fields, which only compiling can type.
    pub fn outline(&self) -> Value {
        crate::definition::of(&self.schema, self.spec.clone(), Map::new())
    }

    /// The `apiVersion` and `kind` of every template and `externalRef`, each once.
    pub fn kinds(&self) -> Vec<(String, String)> {
        let kinds: BTreeSet<_> = self.resources.iter().map(Resource::kind).collect();
        kinds.into_iter().map(|(api_version, kind)| (api_version.to_owned(), kind.to_owned())).collect()
    }
}

impl Schema {
    pub(crate) fn group(&self) -> &str {
        if self.group.is_empty() { "kro.run" } else { &self.group }
    }

    fn check(&self, problems: &mut Problems) {
        if !is_word(&self.kind, char::is_ascii_uppercase) {
            problems
                .add("schema.kind", "must be up to 63 letters and digits that start with a capital, such as WebApp");
        }
        if !is_version(&self.api_version) {
            problems.add("schema.apiVersion", "must be a version such as v1 or v1alpha1; the group has its own field");
        }
        if names::dns_subdomain(self.group()).is_err() || !self.group().contains('.') {
            problems.add("schema.group", "must be a domain name with a dot, such as platform.example");
        }
        for (path, list) in [("schema.shortNames", &self.short_names), ("schema.categories", &self.categories)] {
            list.iter()
                .filter_map(|name| names::dns_1035_label(name).err())
                .for_each(|error| problems.add(path, error));
        }
    }
}

impl Resource {
    pub(crate) fn path(&self, field: &str) -> String {
        format!("resources[{:.63}].{field}", self.id)
    }

    pub(crate) fn is_external(&self) -> bool {
        !self.external_ref.is_null()
    }

    pub(crate) fn is_selected(&self) -> bool {
        !self.external_ref["metadata"]["selector"].is_null()
    }

    pub(crate) fn is_collection(&self) -> bool {
        self.is_selected() || !self.for_each.is_empty()
    }

    /// The template or the `externalRef`.
    pub(crate) fn body(&self) -> &Value {
        if self.is_external() { &self.external_ref } else { &self.template }
    }

    pub(crate) fn body_path(&self) -> String {
        self.path(if self.is_external() { "externalRef" } else { "template" })
    }

    pub(crate) fn kind(&self) -> (&str, &str) {
        let text = |field| self.body()[field].as_str().unwrap_or_default();
        (text("apiVersion"), text("kind"))
    }

    fn check_names(&self, ids: &BTreeSet<&str>, problems: &mut Problems) {
        let mut check = |path: String, name: &str, reserved: &str| {
            if !is_word(name, char::is_ascii_lowercase) {
                problems.add(&path, "must be up to 63 letters and digits that start in lower case, such as webApp");
            } else if TAKEN.split(' ').chain(reserved.split(' ')).any(|word| word == name) {
                problems.add(&path, format!("{name} is a reserved word"));
            }
        };
        check(self.path("id"), &self.id, RESERVED_IDS);
        let (path, iterators) = (self.path("forEach"), self.for_each.iter().flat_map(BTreeMap::keys));
        iterators.clone().for_each(|name| check(below(&path, name), name, ""));
        let mut seen = BTreeSet::new();
        for name in iterators.filter(|name| ids.contains(name.as_str()) || !seen.insert(*name)) {
            problems.add(&below(&path, name), "a resource or another iterator has this name");
        }
        if self.for_each.len() > MAX_ITERATORS || self.for_each.iter().any(|iterator| iterator.len() != 1) {
            problems.add(&path, format!("must be up to {MAX_ITERATORS} items, each with one name and its list"));
        }
    }

    fn check_body(&self, problems: &mut Problems) {
        if self.template.is_null() == self.external_ref.is_null() {
            return problems.add(&self.path("template"), "a resource needs either a template or an externalRef");
        }
        let (path, (api_version, kind)) = (self.body_path(), self.kind());
        for (field, text) in [("apiVersion", api_version), ("kind", kind)] {
            if text.is_empty() || text.contains("${") {
                problems.add(&below(&path, field), "must be written out, with no expression");
            }
        }
        let has_name = self.body()["metadata"]["name"].as_str().is_some_and(|name| !name.is_empty());
        if has_name == self.is_selected() {
            let needs =
                if self.is_external() { "needs either a name or a selector" } else { "must be a map with a name" };
            problems.add(&below(&path, "metadata"), needs);
        }
        if self.is_external() && !self.for_each.is_empty() {
            problems.add(&self.path("forEach"), "does not go with externalRef, which reads a list through a selector");
        }
    }
}

fn is_word(text: &str, starts: fn(&char) -> bool) -> bool {
    text.len() <= 63
        && text.starts_with(|first| starts(&first))
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric())
}

fn is_version(text: &str) -> bool {
    let is_number = |digits: &str| !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    text.strip_prefix('v').is_some_and(|rest| {
        let (major, minor) = rest.split_once("alpha").or(rest.split_once("beta")).unwrap_or((rest, "0"));
        is_number(major) && is_number(minor)
    })
}

fn is_deeper(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(items) => levels == 0 || items.iter().any(|item| is_deeper(item, levels - 1)),
        Value::Object(fields) => levels == 0 || fields.values().any(|field| is_deeper(field, levels - 1)),
        _ => false,
    }
}
