//! The status of the new kind: its expressions, and the schema that their types give.

use serde_json::{Map, Value, json};
use setpoint_cel::{Environment, Field, Type};

use crate::limits::{MAX_FIELD_DEPTH, MAX_FIELDS};
use crate::problem::{Problems, below};
use crate::template::{Compiler, Expression, Template};
use crate::{conditions, shapes, simple};

const PATH: &str = "schema.status";

/// The plain fields, and the conditions.
pub(crate) fn compile(
    mut fields: Map<String, Value>,
    compiler: &mut Compiler,
    scope: &Environment,
) -> (Template, Vec<Expression>) {
    if fields.remove("observedGeneration").is_some() {
        compiler
            .problems
            .add(&below(PATH, "observedGeneration"), "the controller writes this field; pick another name");
    }
    // As in kro, the controller's own `state` and `conditions` win over plain expressions.
    fields.remove("state");
    let conditions = match fields.remove("conditions") {
        Some(Value::Array(items)) => conditions::compile(&items, compiler, scope),
        _ => Vec::new(),
    };
    let fields = Value::Object(fields);
    refuse_declarations(&fields, PATH, &mut compiler.problems);
    (compiler.template(&fields, &shapes::any(), PATH, scope), conditions)
}

/// `ready: boolean` would otherwise report the word "boolean".
fn refuse_declarations(value: &Value, path: &str, problems: &mut Problems) {
    match value {
        Value::String(text) if simple::is_declaration(text) && !text.contains("${") => {
            problems.add(path, "takes an ${expression}, from which its type follows");
        }
        Value::Object(fields) => {
            fields.iter().for_each(|(name, field)| refuse_declarations(field, &below(path, name), problems));
        }
        _ => {}
    }
}

/// The OpenAPI schemas of the fields.
pub(crate) fn properties(status: &Template) -> Map<String, Value> {
    let mut inference = Inference { fields_left: MAX_FIELDS };
    match status {
        Template::Object(fields) => {
            fields.iter().map(|(name, field)| (name.clone(), inference.of_template(field, 1))).collect()
        }
        Template::Literal(Value::Object(fields)) => fields.keys().map(|name| (name.clone(), anything())).collect(),
        _ => Map::new(),
    }
}

fn anything() -> Value {
    json!({"x-kubernetes-preserve-unknown-fields": true})
}

fn holding(ty: &str, key: &str, inner: Value) -> Value {
    Value::from_iter([("type", ty.into()), (key, inner)])
}

/// What is too deep or too large to spell out is left untyped.
struct Inference {
    fields_left: usize,
}

impl Inference {
    fn of_template(&mut self, template: &Template, depth: usize) -> Value {
        match template {
            Template::Text(_) | Template::Literal(Value::String(_)) => json!({"type": "string"}),
            Template::Whole(expression) => self.of_type(expression.program.result_type(), depth),
            Template::List(items) if depth < MAX_FIELD_DEPTH => {
                let mut schemas: Vec<_> = items.iter().map(|item| self.of_template(item, depth + 1)).collect();
                schemas.dedup();
                holding("array", "items", schemas.pop().filter(|_| schemas.is_empty()).unwrap_or_else(anything))
            }
            Template::Object(fields) if depth < MAX_FIELD_DEPTH => {
                let fields = fields.iter().map(|(name, field)| (name.as_str(), self.of_template(field, depth + 1)));
                holding("object", "properties", fields.collect())
            }
            _ => anything(),
        }
    }

    fn of_type(&mut self, ty: &Type, depth: usize) -> Value {
        self.fields_left = self.fields_left.saturating_sub(1);
        match ty {
            Type::Bool => json!({"type": "boolean"}),
            Type::Int | Type::Uint => json!({"type": "integer"}),
            Type::Double => json!({"type": "number"}),
            // A timestamp may be a date alone, so no format is promised.
            Type::String | Type::Duration | Type::Timestamp => json!({"type": "string"}),
            Type::Bytes => json!({"type": "string", "format": "byte"}),
            Type::Optional(inner) => self.of_type(inner, depth),
            _ if depth >= MAX_FIELD_DEPTH || self.fields_left == 0 => anything(),
            Type::List(item) => holding("array", "items", self.of_type(item, depth + 1)),
            Type::Map(_, value) if **value == Type::Dyn => {
                holding("object", "x-kubernetes-preserve-unknown-fields", true.into())
            }
            Type::Map(_, value) => holding("object", "additionalProperties", self.of_type(value, depth + 1)),
            Type::Object(shape) => {
                let field = |field: &Field| (field.property.clone(), self.of_type(&field.shape.to_type(), depth + 1));
                let mut schema = holding("object", "properties", shape.properties().map(field).collect());
                if shape.is_open() {
                    schema["x-kubernetes-preserve-unknown-fields"] = true.into();
                }
                schema
            }
            _ => anything(),
        }
    }
}
