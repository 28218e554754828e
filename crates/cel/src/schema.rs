//! How an OpenAPI schema's values look to an expression, and how large they can be.

use std::sync::Arc;

use setpoint_api::apiextensions::v1::JSONSchemaProps;

use crate::{Form, ListKind, Shape};

/// Where a schema sets no limit, the size of a request is one.
const REQUEST_BYTES: u64 = 3 << 20;
/// What is left of a request inside a pair of quotes or brackets.
const ROOM: u64 = REQUEST_BYTES - 2;
/// The length that estimates allow for the text of a duration or a time.
const TIME_BYTES: u64 = 32;

/// The schema of a list's items or a map's values.
pub fn element_of(node: &JSONSchemaProps) -> Option<&JSONSchemaProps> {
    let item = node.items.as_ref().and_then(|items| items.schema.as_deref());
    item.or_else(|| node.additional_properties.as_ref()?.schema.as_deref())
}

/// `None` if the values have no type, and so expressions cannot see them.
pub fn shape_of(node: &JSONSchemaProps, is_root: bool) -> Option<Arc<Shape>> {
    declare(node, is_root).map(|declared| declared.shape)
}

/// How many of the node's values fit in one request.
pub fn most_in_a_request(node: &JSONSchemaProps) -> u64 {
    declare(node, false).map_or(0, |declared| REQUEST_BYTES / (declared.least_bytes + 1))
}

struct Declared {
    shape: Arc<Shape>,
    /// The shortest JSON that a value can have.
    least_bytes: u64,
}

fn limit(declared: Option<i64>) -> Option<u64> {
    declared.map(|limit| limit.max(0).cast_unsigned())
}

/// `maxLength` counts characters, each of up to four bytes.
fn most_bytes(node: &JSONSchemaProps) -> Option<u64> {
    limit(node.max_length).map(|characters| characters.saturating_mul(4))
}

fn longest_allowed(node: &JSONSchemaProps) -> Option<u64> {
    node.enum_.iter().map(|raw| serde_json::from_str::<String>(raw.as_str()).map_or(0, |text| text.len() as u64)).max()
}

fn declare(node: &JSONSchemaProps, is_root: bool) -> Option<Declared> {
    let (form, max_size, least_bytes) = match (node.type_.as_str(), node.format.as_str()) {
        _ if node.x_kubernetes_int_or_string => (Form::Dyn, most_bytes(node).unwrap_or(ROOM), 1),
        ("boolean", _) => (Form::Bool, 0, 4),
        ("integer", _) => (Form::Int, 0, 1),
        ("number", _) => (Form::Double, 0, 1),
        ("string", "byte") => (Form::Bytes, limit(node.max_length).unwrap_or(ROOM), 2),
        ("string", "duration") => (Form::Duration, TIME_BYTES, 3),
        ("string", "date") => (Form::Date, 12, 12),
        ("string", "date-time") => (Form::DateTime, TIME_BYTES, 21),
        ("string", _) => (Form::String, most_bytes(node).or_else(|| longest_allowed(node)).unwrap_or(ROOM), 2),
        ("array", _) => {
            let item = declare(element_of(node)?, false)?;
            let kind = match node.x_kubernetes_list_type.as_deref() {
                Some("set") => ListKind::Set,
                Some("map") => ListKind::Map(node.x_kubernetes_list_map_keys.clone()),
                _ => ListKind::Atomic,
            };
            (Form::List(item.shape, kind), limit(node.max_items).unwrap_or(ROOM / (item.least_bytes + 1)), 2)
        }
        ("object", _) => {
            let Some(value) = element_of(node) else { return Some(declare_object(node, is_root)) };
            let value = declare(value, false)?;
            (Form::Map(value.shape), limit(node.max_properties).unwrap_or(ROOM / (value.least_bytes + 6)), 2)
        }
        _ => return None,
    };
    Some(Declared { shape: Shape::sized(form, max_size), least_bytes })
}

fn declare_object(node: &JSONSchemaProps, is_root: bool) -> Declared {
    let (mut fields, mut least_bytes) = (Vec::new(), 2);
    let required: std::collections::HashSet<_> = node.required.iter().collect();
    for (name, field) in &node.properties {
        let Some(declared) = declare(field, false) else { continue };
        if required.contains(name) && field.default.is_none() {
            least_bytes += (name.len() + r#""":,"#.len()) as u64 + declared.least_bytes;
        }
        fields.push((name.as_str(), declared.shape));
    }
    // A resource's type and name can always be seen, and replace a declaration that has only some of them.
    if (is_root || node.x_kubernetes_embedded_resource) && !declares_identity(node) {
        let text = || Shape::sized(Form::String, ROOM);
        let metadata = Shape::object([("name", text()), ("generateName", text())]);
        fields.extend([("apiVersion", text()), ("kind", text()), ("metadata", metadata)]);
    }
    Declared { shape: Shape::object(fields), least_bytes }
}

fn declares_identity(node: &JSONSchemaProps) -> bool {
    let has_strings = |node: &JSONSchemaProps, names: [&str; 2]| {
        names.iter().all(|name| node.properties.get(name).is_some_and(|field| field.type_ == "string"))
    };
    has_strings(node, ["apiVersion", "kind"])
        && node.properties.get("metadata").is_some_and(|metadata| has_strings(metadata, ["name", "generateName"]))
}
