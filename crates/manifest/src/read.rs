//! Finds the objects in a file.

use std::fmt::Display;

use serde_json::{Map, Value};
use setpoint_schema::yaml;

/// One object, as its author wrote it.
#[derive(Debug)]
pub struct Manifest {
    /// The file and the place in it.
    pub origin: String,
    /// Never empty.
    pub api_version: String,
    /// Never empty.
    pub kind: String,
    /// May be empty.
    pub namespace: String,
    /// Never empty.
    pub name: String,
    /// An object whose `metadata` is one too, as are the `annotations` and `labels` in that unless null or absent.
    pub body: Value,
}

/// A file, or a document in it, is no manifest.
#[derive(Debug, thiserror::Error)]
#[error("{origin}: {cause}")]
pub struct Malformed {
    origin: String,
    cause: String,
}

fn malformed(origin: &str, cause: impl Display) -> Malformed {
    Malformed { origin: origin.into(), cause: cause.to_string() }
}

/// The objects in one file, in order. A list gives its items.
pub fn parse(file: &str, content: &[u8]) -> Result<Vec<Manifest>, Malformed> {
    let mut manifests = Vec::new();
    for (number, document) in (1..).zip(yaml::documents(content).map_err(|cause| malformed(file, cause))?) {
        add(format!("{file}, document {number}"), document, &mut manifests)?;
    }
    Ok(manifests)
}

fn add(origin: String, document: Value, manifests: &mut Vec<Manifest>) -> Result<(), Malformed> {
    let Value::Object(mut body) = document else {
        return Err(malformed(&origin, "it is not an object with an apiVersion and a kind"));
    };
    let required = |fields: &Map<String, Value>, path| match text(fields, path) {
        Ok(value) if value.is_empty() => Err(malformed(&origin, format_args!("it has no {path}"))),
        value => value.map_err(|cause| malformed(&origin, cause)),
    };
    let (kind, api_version) = (required(&body, "kind")?, required(&body, "apiVersion")?);
    if api_version.starts_with("kustomize.config.k8s.io/") {
        return Err(malformed(&origin, "it is a kustomization; give the output of `kubectl kustomize`"));
    }
    if let Some(item_kind) = kind.strip_suffix("List")
        && let Some(items) = body.remove("items")
    {
        let items: Option<Vec<Value>> =
            serde_json::from_value(items).map_err(|_| malformed(&origin, "items is not a list"))?;
        return (1..).zip(items.unwrap_or_default()).try_for_each(|(number, mut item)| {
            // The items of a list from a server say nothing of their own type.
            if let Some(item) = item.as_object_mut().filter(|_| !item_kind.is_empty()) {
                item.entry("kind").or_insert(item_kind.into());
                item.entry("apiVersion").or_insert(api_version.as_str().into());
            }
            add(format!("{origin}, item {number}"), item, manifests)
        });
    }
    let metadata =
        body.get("metadata").and_then(Value::as_object).ok_or_else(|| malformed(&origin, "it has no metadata.name"))?;
    for field in ["annotations", "labels"] {
        if metadata.get(field).is_some_and(|pairs| !pairs.is_object() && !pairs.is_null()) {
            return Err(malformed(&origin, format_args!("metadata.{field} is not a mapping")));
        }
    }
    let name = required(metadata, "metadata.name")?;
    let namespace = text(metadata, "metadata.namespace").map_err(|cause| malformed(&origin, cause))?;
    manifests.push(Manifest { origin, api_version, kind, namespace, name, body: body.into() });
    Ok(())
}

/// The string under the last part of `path`; empty if there is none.
fn text(fields: &Map<String, Value>, path: &str) -> Result<String, String> {
    match fields.get(path.rsplit('.').next().unwrap_or(path)) {
        None | Some(Value::Null) => Ok(String::new()),
        Some(Value::String(text)) => Ok(text.clone()),
        Some(Value::Array(_) | Value::Object(_)) => Err(format!("{path} is not a string")),
        Some(other) => Err(format!("{path} reads as {other}, which is not a string; put it in quotes")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAP: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\n";
    const JSON: &str = r#"{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}"#;

    fn objects(content: &str) -> Result<Vec<String>, String> {
        let manifests = parse("f", content.as_bytes()).map_err(|error| error.to_string())?;
        Ok(manifests.iter().map(|found| format!("{}: {} {}", found.origin, found.kind, found.name)).collect())
    }

    #[test]
    fn every_usual_form_of_file_gives_its_objects() {
        let (first, second) = ("f, document 1: ConfigMap a", "f, document 2: ConfigMap a");
        let item = "f, document 1, item 1: ConfigMap a";
        let cases: [(String, &[&str]); 7] = [
            (format!("\u{feff}{}", MAP.replace('\n', "\r\n")), &[first]),
            (format!("---\n# nothing\n---\n{MAP}---\n---\n{MAP}...\n"), &[first, second]),
            (format!("{JSON}\n{JSON}"), &[first, second]),
            (format!("apiVersion: v1\nkind: List\nitems: [{JSON}]"), &[item]),
            ("apiVersion: v1\nkind: ConfigMapList\nitems: [{metadata: {name: a}}]".into(), &[item]),
            ("apiVersion: v1\nkind: List\nitems:".into(), &[]),
            (String::new(), &[]),
        ];
        for (content, expected) in cases {
            assert_eq!(objects(&content).unwrap(), expected, "{content}");
        }
    }

    #[test]
    fn a_fault_is_named_with_its_place() {
        let cases = [
            (format!("{MAP}---\nkind: Pod"), "f, document 2: it has no apiVersion"),
            (format!("{MAP}data: [\n"), "f: line "),
            ("- a".into(), "f, document 1: it is not an object"),
            (MAP.replace("name: a", "generateName: a"), "it has no metadata.name"),
            (MAP.replace("name: a", "name: no"), "metadata.name reads as false"),
            (format!("{MAP}  annotations: [a]"), "metadata.annotations is not a mapping"),
            (format!("{MAP}  labels: a"), "metadata.labels is not a mapping"),
            ("apiVersion: v1\nkind: List\nitems: [{}]".into(), "f, document 1, item 1: it has no kind"),
            ("apiVersion: v1\nkind: List\nitems: 1".into(), "items is not a list"),
            ("apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization".into(), "kubectl kustomize"),
        ];
        for (content, expected) in cases {
            let message = objects(&content).unwrap_err();
            assert!(message.contains(expected), "{message}");
        }
    }
}
