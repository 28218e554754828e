//! The simple schema: from declarations such as `integer | default=2` to OpenAPI.

mod markers;
#[cfg(test)]
mod tests;

use serde_json::{Map, Value, json};

use crate::limits::{MAX_FIELD_DEPTH, MAX_FIELDS, MAX_SCHEMA_BYTES};
use crate::problem::{Problems, below};

const SCALARS: [(&str, &str); 4] =
    [("string", "string"), ("integer", "integer"), ("boolean", "boolean"), ("float", "number")];

/// Whether `text` reads like the declaration of a field.
pub(crate) fn is_declaration(text: &str) -> bool {
    let ty = text.split('|').next().unwrap_or_default().trim();
    ty == "object" || ty.starts_with("[]") || ty.starts_with("map[") || SCALARS.iter().any(|(name, _)| *name == ty)
}

/// The OpenAPI schema of an instance's spec.
pub(crate) fn to_openapi(spec: &Map<String, Value>, types: &Map<String, Value>, problems: &mut Problems) -> Value {
    let mut writer = Writer { types, problems, within: Vec::new(), fields: 0, bytes: 0 };
    // A type that nothing uses yet may still be wrong.
    for name in types.keys() {
        if is_declaration(name) {
            writer.problems.add(&below("schema.types", name), "this name is taken by a built-in type");
        }
        writer.of_type(name, "schema.types", 0);
    }
    (writer.fields, writer.bytes) = (0, 0);
    writer.object(spec, "schema.spec", 0)
}

struct Field {
    schema: Value,
    is_required: bool,
}

impl From<Value> for Field {
    fn from(schema: Value) -> Self {
        Self { schema, is_required: false }
    }
}

struct Writer<'w> {
    types: &'w Map<String, Value>,
    problems: &'w mut Problems,
    /// The named types that are being written out.
    within: Vec<&'w str>,
    fields: usize,
    bytes: usize,
}

impl Writer<'_> {
    fn refuse(&mut self, path: &str, message: impl ToString) -> Option<Field> {
        self.problems.add(path, message);
        None
    }

    /// Named types that use each other multiply, so what they come to is counted as it is written.
    fn has_room(&mut self, text: &str) -> bool {
        self.bytes += text.len();
        let has_room = self.fields <= MAX_FIELDS && self.bytes <= MAX_SCHEMA_BYTES;
        if !has_room {
            let message =
                format!("has more than {MAX_FIELDS} fields or {MAX_SCHEMA_BYTES} bytes, with its types written out");
            self.problems.add("schema", message);
        }
        has_room
    }

    fn object(&mut self, declarations: &Map<String, Value>, path: &str, depth: usize) -> Value {
        let (mut properties, mut required) = (Map::new(), Vec::new());
        for (name, declaration) in declarations {
            self.fields += 1;
            if !self.has_room(name) {
                break;
            }
            let Some(field) = self.field(declaration, &below(path, name), depth + 1) else { continue };
            required.extend(field.is_required.then_some(name.as_str()));
            properties.insert(name.clone(), field.schema);
        }
        let mut schema = json!({"type": "object"});
        if !required.is_empty() {
            schema["required"] = required.into();
        } else if properties.values().any(|field| field.get("default").is_some()) {
            // Defaults apply only inside an object that is there.
            schema["default"] = json!({});
        }
        schema["properties"] = properties.into();
        schema
    }

    fn field(&mut self, declaration: &Value, path: &str, depth: usize) -> Option<Field> {
        let text = match declaration {
            Value::Object(_) if depth > MAX_FIELD_DEPTH => return self.too_deep(path),
            Value::Object(fields) => return Some(self.object(fields, path, depth).into()),
            Value::String(text) => self.has_room(text).then_some(text)?,
            _ => return self.refuse(path, r#"expected fields, or a type such as string or "[]string", in quotes"#),
        };
        let (ty, markers) = text.split_once('|').unwrap_or((text, ""));
        let mut field = self.of_type(ty.trim(), path, depth)?;
        match markers::apply(markers, &mut field.schema, &mut field.is_required) {
            Ok(()) => Some(field),
            Err(error) => self.refuse(path, error),
        }
    }

    fn too_deep(&mut self, path: &str) -> Option<Field> {
        self.refuse(path, format!("fields and types nest at most {MAX_FIELD_DEPTH} deep"))
    }

    fn of_type(&mut self, ty: &str, path: &str, depth: usize) -> Option<Field> {
        if depth > MAX_FIELD_DEPTH || self.within.len() > MAX_FIELD_DEPTH {
            return self.too_deep(path);
        }
        let (mut schema, key, element) = if let Some((_, openapi)) = SCALARS.iter().find(|(name, _)| *name == ty) {
            return Some(json!({"type": openapi}).into());
        } else if ty == "object" {
            return Some(json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}).into());
        } else if let Some(item) = ty.strip_prefix("[]") {
            (json!({"type": "array"}), "items", item)
        } else if let Some(value) = ty.strip_prefix("map[string]") {
            (json!({"type": "object"}), "additionalProperties", value)
        } else if ty.starts_with("map[") {
            return self.refuse(path, "the keys of a map are strings");
        } else {
            return self.named(ty, path, depth);
        };
        schema[key] = self.of_type(element.trim_start(), path, depth + 1)?.schema;
        Some(schema.into())
    }

    fn named(&mut self, name: &str, path: &str, depth: usize) -> Option<Field> {
        let Some((name, declaration)) = self.types.get_key_value(name) else {
            return self
                .refuse(path, format!("{name:?} is not string, integer, float, boolean, object or in schema.types"));
        };
        if self.within.contains(&name.as_str()) {
            return self.refuse(path, format!("the type {name} contains itself"));
        }
        self.within.push(name);
        let field = self.field(declaration, &below("schema.types", name), depth);
        self.within.pop();
        field
    }
}
