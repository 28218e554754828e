//! Taking in the v2 documents of aggregated APIs.

use serde_json::{Map, Value};

use super::{BuiltIn, Part, Style, encode};

/// The most bytes that one document's shared parameters may grow to, once each use has its own copy.
const MAX_COPIED: usize = 64 << 20;

type Entries = Map<String, Value>;

/// The paths that each JSON document has for its own `GROUP/VERSION`, and the definitions that they lead to.
///
/// A name keeps the definition that `beside` or an earlier document gives it. A document that cannot be read, or that
/// refers to something missing, is left out, since clients would refuse the whole for it.
pub fn foreign(documents: &[(&str, &[u8])], beside: &BuiltIn, style: Style<'_>) -> Part {
    let built_in = beside.entries(style).1;
    let (mut paths, mut definitions) = (Entries::new(), Entries::new());
    for (group_version, json) in documents {
        let is_taken = |name: &str| built_in.contains_key(name) || definitions.contains_key(name);
        if let Some((own_paths, own_definitions)) = excerpt(json, group_version, is_taken) {
            paths.extend(own_paths);
            definitions.extend(own_definitions);
        }
    }
    encode(style.format, paths, definitions)
}

fn excerpt(json: &[u8], group_version: &str, is_taken: impl Fn(&str) -> bool) -> Option<(Entries, Entries)> {
    let mut document = serde_json::from_slice::<Entries>(json).ok()?;
    let [mut paths, mut unused, parameters] =
        ["paths", "definitions", "parameters"].map(|key| match document.remove(key) {
            Some(Value::Object(entries)) => entries,
            _ => Entries::new(),
        });
    let root = format!("/apis/{group_version}/");
    paths.retain(|path, _| path.starts_with(&root));
    let (mut wanted, mut room, mut definitions) = (Vec::new(), MAX_COPIED, Entries::new());
    for item in paths.values_mut() {
        copy_parameters(item, &parameters, &mut room)?;
        references(item, &mut wanted)?;
    }
    while let Some(name) = wanted.pop() {
        if !is_taken(&name) && !definitions.contains_key(&name) {
            let definition = unused.remove(&name).filter(Value::is_object)?;
            references(&definition, &mut wanted)?;
            definitions.insert(name, definition);
        }
    }
    Some((paths, definitions))
}

/// The merged document has no section for shared parameters.
fn copy_parameters(item: &mut Value, shared: &Entries, room: &mut usize) -> Option<()> {
    for (key, value) in item.as_object_mut()? {
        let list = if key == "parameters" { Some(value) } else { value.get_mut("parameters") };
        for parameter in list.and_then(Value::as_array_mut).into_iter().flatten() {
            if let Some(name) = parameter["$ref"].as_str() {
                *parameter = shared.get(name.strip_prefix("#/parameters/")?)?.clone();
                *room = room.checked_sub(parameter.to_string().len())?;
            }
        }
    }
    Some(())
}

/// Adds the names of the definitions that `value` refers to. `None` if it refers to anything else.
fn references(value: &Value, names: &mut Vec<String>) -> Option<()> {
    match value {
        Value::Array(items) => items.iter().try_for_each(|item| references(item, names)),
        Value::Object(fields) => {
            if let Some(target) = fields.get("$ref").and_then(Value::as_str) {
                names.push(target.strip_prefix("#/definitions/")?.into());
            }
            fields.values().try_for_each(|field| references(field, names))
        }
        _ => Some(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn document(reference: &str) -> Vec<u8> {
        let to = |name: &str| json!({"$ref": format!("#/definitions/{name}")});
        let get = json!({"parameters": [{"$ref": "#/parameters/p"}], "responses": {"200": {"schema": to("List")}}});
        let list = json!({"properties": {"own": to("List"), "taken": to("Meta"), "item": {"$ref": reference}}});
        let document = json!({
            "paths": {"/apis/g/v1/things": {"get": get}, "/apis/g/v10/things": {}, "/api/v1/pods": {}},
            "parameters": {"p": {"name": "limit"}},
            "definitions": {"List": list, "Item": {}, "Meta": {}, "Unused": {}},
        });
        document.to_string().into()
    }

    #[test]
    fn only_its_own_paths_and_what_they_lead_to_are_taken() {
        let (paths, definitions) = excerpt(&document("#/definitions/Item"), "g/v1", |name| name == "Meta").unwrap();
        assert_eq!(Vec::from_iter(paths.keys()), ["/apis/g/v1/things"]);
        assert_eq!(paths["/apis/g/v1/things"]["get"]["parameters"], json!([{"name": "limit"}]));
        assert!(definitions.len() == 2 && definitions.contains_key("List") && definitions.contains_key("Item"));
    }

    #[test]
    fn a_document_that_would_spoil_the_whole_is_left_out() {
        for json in [document("#/definitions/Missing"), document("other.json#/Item"), b"[]".into()] {
            assert_eq!(excerpt(&json, "g/v1", |_| false), None);
        }
    }
}
