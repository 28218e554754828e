//! The shapes of kinds, from the API server's OpenAPI documents.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::value::RawValue;
use serde_json::{Value, json};
use setpoint_api::apiextensions::v1::JSONSchemaProps;
use setpoint_api::json;
use setpoint_cel::Shape;
use setpoint_reconcile::{Client, Discovered, Error, Method, Reply};

/// How deep a schema is followed, and through how many nodes. References let a small document stand for a huge tree.
const LIMITS: (usize, usize) = (64, 50_000);

/// A JSON object whose values are not parsed. A document has megabytes, of which a kind needs little.
type Fields<'a> = BTreeMap<String, &'a RawValue>;

pub(super) struct Schemas<'a> {
    client: &'a Client,
    /// The document that was fetched last, with its path.
    last: Option<(String, Reply)>,
}

impl<'a> Schemas<'a> {
    pub(super) fn new(client: &'a Client) -> Self {
        Self { client, last: None }
    }

    pub(super) async fn shape_of(&mut self, kind: &Discovered) -> Result<Option<Arc<Shape>>, Error> {
        let (group, version) = (&kind.resource.group, &kind.resource.version);
        let prefix = if group.is_empty() { "api" } else { "apis" };
        let path = format!("/openapi/v3/{prefix}/{}", kind.resource.api_version());
        let document = match self.last.take().filter(|(known, _)| *known == path) {
            Some((_, document)) => document,
            None => match self.client.send(Method::GET, &path, None).await {
                Err(error) if error.is_not_found() => return Ok(None),
                reply => reply?,
            },
        };
        let (bytes, wanted) =
            (document.bytes().clone(), json!({"group": group, "version": version, "kind": kind.kind}));
        self.last = Some((path, document));
        let reading = tokio::task::spawn_blocking(move || shape_in(&bytes, &wanted));
        reading.await.map_err(|cause| Error::Reply(cause.to_string()))
    }
}

/// `wanted` has a group, a version and a kind.
fn shape_in(document: &[u8], wanted: &Value) -> Option<Arc<Shape>> {
    let mut fields: Fields = serde_json::from_slice(document).ok()?;
    for name in ["components", "schemas"] {
        fields = serde_json::from_str(fields.get(name).copied()?.get()).ok()?;
    }
    let ending = format!(".{}", wanted["kind"].as_str()?);
    let (name, _) = fields.iter().filter(|(name, _)| name.ends_with(&ending)).find(|(_, schema)| {
        let schema: Value = serde_json::from_str(schema.get()).unwrap_or_default();
        schema["x-kubernetes-group-version-kind"].as_array().is_some_and(|kinds| kinds.contains(wanted))
    })?;
    let root = Expansion { schemas: &fields, within: Vec::new(), room: LIMITS.1 }.named(name, 0);
    setpoint_cel::schema::shape_of(&root, true)
}

/// Replaces references with what they refer to.
struct Expansion<'a> {
    schemas: &'a Fields<'a>,
    /// The schemas that are being expanded.
    within: Vec<String>,
    room: usize,
}

impl Expansion<'_> {
    /// Inside itself, a schema is an object without fields.
    fn named(&mut self, name: &str, depth: usize) -> JSONSchemaProps {
        let source = self.schemas.get(name).filter(|_| !self.within.iter().any(|outer| outer == name));
        let Some(mut schema) = source.and_then(|source| json::from_slice(source.get().as_bytes()).ok()) else {
            return JSONSchemaProps { type_: "object".into(), ..JSONSchemaProps::default() };
        };
        self.within.push(name.into());
        self.expand(&mut schema, depth + 1);
        self.within.pop();
        schema
    }

    fn expand(&mut self, node: &mut JSONSchemaProps, depth: usize) {
        self.room = self.room.saturating_sub(1);
        // That is how a schema says `dyn`, which no expression is at fault for using.
        if depth > LIMITS.0 || self.room == 0 || node.format == "int-or-string" {
            *node = JSONSchemaProps { x_kubernetes_int_or_string: true, ..JSONSchemaProps::default() };
        }
        if let Some(reference) = node.ref_.clone().or_else(|| node.all_of.first()?.ref_.clone()) {
            *node = self.named(reference.trim_start_matches("#/components/schemas/"), depth);
            return;
        }
        node.description = String::new();
        let items = node.items.iter_mut().flat_map(|items| items.schema.as_deref_mut());
        let others = node.additional_properties.iter_mut().flat_map(|others| others.schema.as_deref_mut());
        node.properties.values_mut().chain(items).chain(others).for_each(|part| self.expand(part, depth + 1));
    }
}

#[cfg(test)]
mod tests {
    use setpoint_cel::Environment;

    use super::*;

    fn to(name: &str) -> Value {
        json!({"allOf": [{"$ref": format!("#/components/schemas/{name}")}]})
    }

    /// For a kind whose `spec` is the schema `0`.
    fn environment(mut schemas: Value) -> Environment {
        let kind = json!({"group": "a", "version": "v1", "kind": "Tree"});
        schemas["other.Tree"] = json!({"type": "object"});
        schemas["v1.Tree"] =
            json!({"type": "object", "properties": {"spec": to("0")}, "x-kubernetes-group-version-kind": [kind]});
        let document = json!({"components": {"schemas": schemas}}).to_string();
        Environment::default().with("object", &shape_in(document.as_bytes(), &kind).unwrap())
    }

    #[test]
    fn references_are_followed_but_not_in_circles() {
        let fields =
            json!({"port": to("port"), "size": {"type": "integer"}, "all": {"type": "array", "items": to("0")}});
        let environment =
            environment(json!({"0": {"type": "object", "properties": fields}, "port": {"format": "int-or-string"}}));
        for (source, is_valid) in [
            ("object.spec.size > 1 && object.spec.port == 'http' && object.spec.all.size() > 0", true),
            ("object.spec.size == 'large'", false),
            ("object.spec.all[0].size > 1", false),
        ] {
            assert_eq!(environment.compile(source).is_ok(), is_valid, "{source}");
        }
    }

    #[test]
    fn a_schema_that_doubles_at_each_level_ends() {
        let level = |number: usize| {
            let next = to(&(number + 1).to_string());
            (number.to_string(), json!({"type": "object", "properties": {"a": next, "b": next}}))
        };
        let environment = environment(Value::from_iter((0..200).map(level)));
        assert!(environment.compile("object.spec.b.anything").is_ok());
        assert!(environment.compile("object.spec.a.anything").is_err());
    }
}
