//! The compiled form of a type.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, OnceLock};

use serde_json::{Value, json};
use setpoint_api::table::{self, Container, Element, Form, Type, Union};

/// Text from the table, or from a schema that arrives while the server runs.
pub(crate) type Name = Cow<'static, str>;

/// The shape of a JSON value, and the rules by which it merges.
///
/// A schema is a tree that owns its children, but refers to a built-in type by name. So types can be recursive, and
/// each is compiled only when something looks inside it.
#[derive(Debug, Default)]
pub struct Schema {
    pub(crate) shape: Shape,
    pub(crate) format: Option<Name>,
    pub(crate) default: Option<Value>,
    /// The values that it may have; empty where any will do.
    pub(crate) values: Vec<Value>,
    /// How field ownership divides a list; atomic if unset.
    pub(crate) list_type: Option<ListType>,
    /// How field ownership divides an object; granular if unset, unless the type it refers to says otherwise.
    pub(crate) map_type: Option<MapType>,
    pub(crate) strategy: Strategy,
    /// A custom resource's null here is dropped, or gives way to the default.
    pub(crate) refuses_null: bool,
    /// Pruning leaves the unknown fields of this object, or of this list's items.
    pub(crate) preserves: bool,
}

#[derive(Debug, Default)]
pub(crate) enum Shape {
    #[default]
    Any,
    /// A value of one of these OpenAPI types, such as `string`.
    Scalar(&'static [&'static str]),
    List(Box<Schema>),
    Object(Object),
    BuiltIn(&'static Type),
}

/// A struct, a map, or both.
#[derive(Debug, Default)]
pub(crate) struct Object {
    /// Shared, since most fields of a custom kind are one of a few bare scalars.
    pub(crate) fields: BTreeMap<Name, Arc<Schema>>,
    pub(crate) required: Vec<Name>,
    /// The schema of the values under all other keys. Without it, such keys are unknown.
    pub(crate) others: Option<Box<Schema>>,
    pub(crate) unions: &'static [Union],
    /// A definition declared `others`. If not, only field ownership goes by them, and pruning does not.
    pub(crate) is_map: bool,
    /// Set for a custom or embedded resource: what its definition says of `metadata`, which `fields` has as built in.
    pub(crate) declared_metadata: Option<Arc<Schema>>,
}

#[derive(Debug)]
pub(crate) enum ListType {
    Atomic,
    Set,
    /// Items are identified by these fields.
    Map(Vec<Name>),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum MapType {
    Atomic,
    Granular,
}

/// What a strategic merge patch does to a field. By default it merges objects and replaces lists.
#[derive(Debug, Default)]
pub(crate) struct Strategy {
    pub(crate) merges: bool,
    pub(crate) replaces: bool,
    /// Tells clients to send `$retainKeys`.
    pub(crate) retains_keys: bool,
    /// The field that identifies an item of a list of objects.
    pub(crate) merge_key: Option<Name>,
}

static ANY: LazyLock<Schema> = LazyLock::new(Schema::default);

impl Schema {
    /// The schema of a built-in type, which is compiled on first use.
    pub fn of(facts: &'static Type) -> &'static Self {
        static COMPILED: LazyLock<Vec<OnceLock<Box<Schema>>>> =
            LazyLock::new(|| table::types().iter().map(|_| OnceLock::new()).collect());
        facts.position().map_or(&ANY, |position| COMPILED[position].get_or_init(|| Box::new(compile(facts))))
    }

    /// The schema of the value under `key`. It allows anything where this one knows no such key.
    pub(crate) fn field(&self, key: &str) -> &Self {
        match &self.shape {
            Shape::Object(object) => {
                object.fields.get(key).map(Arc::as_ref).or(object.others.as_deref()).unwrap_or(&ANY)
            }
            Shape::BuiltIn(facts) => Self::of(facts).field(key),
            _ => &ANY,
        }
    }

    /// The schema of a list's items. It allows anything where this is no list.
    pub(crate) fn item(&self) -> &Self {
        match &self.shape {
            Shape::List(item) => item,
            Shape::BuiltIn(facts) => Self::of(facts).item(),
            _ => &ANY,
        }
    }
}

impl From<Shape> for Schema {
    fn from(shape: Shape) -> Self {
        Self { shape, ..Self::default() }
    }
}

fn compile(facts: &'static Type) -> Schema {
    let shape = match (facts.form, facts.json_types) {
        (Form::Object, _) => {
            let mut object = Object { unions: facts.unions, ..Object::default() };
            add_fields(facts, &mut object);
            Shape::Object(object)
        }
        (Form::Wrapper, _) => compile_field(&facts.fields[0]).shape,
        (Form::Scalar, ["object"]) => map_of(Schema::default()),
        (Form::Scalar, []) | (Form::SchemaOrBool | Form::SchemaOrList, _) => Shape::Any,
        (Form::Scalar, types) => Shape::Scalar(types),
    };
    Schema { format: facts.format.map(Name::from), map_type: facts.atomic.then_some(MapType::Atomic), ..shape.into() }
}

fn map_of(value: Schema) -> Shape {
    Shape::Object(Object { others: Some(Box::new(value)), ..Object::default() })
}

fn add_fields(facts: &'static Type, object: &mut Object) {
    for field in facts.fields {
        if let (Container::Inline, Element::Named(inner)) = (field.container, field.element) {
            add_fields(inner, object);
        } else {
            object.fields.insert(field.name.into(), Arc::new(compile_field(field)));
            object.required.extend(field.required.then_some(field.name.into()));
        }
    }
}

fn compile_field(field: &table::Field) -> Schema {
    let mut element = compile_element(field.element);
    element.values = field.values.iter().copied().map(Value::from).collect();
    let mut schema = match field.container {
        Container::List => Shape::List(Box::new(element)).into(),
        Container::Map => map_of(element).into(),
        // Go writes a struct even under `omitempty`, so it keeps its default.
        Container::Plain if !field.omit_empty || matches!(field.element, Element::Named(_)) => element,
        _ => Schema { default: None, ..element },
    };
    if let Some(default) = field.default {
        schema.default = serde_json::from_str(default).ok();
    }
    schema.list_type = field.list_type.map(|name| match name {
        "map" => ListType::Map(field.list_keys.iter().copied().map(Name::from).collect()),
        "set" => ListType::Set,
        _ => ListType::Atomic,
    });
    schema.map_type = field.map_type.map(|name| if name == "atomic" { MapType::Atomic } else { MapType::Granular });
    let has = |wanted| field.patch_strategy.is_some_and(|names| names.split(',').any(|name| name == wanted));
    schema.strategy = Strategy {
        merges: has("merge"),
        replaces: has("replace"),
        retains_keys: has("retainKeys"),
        merge_key: field.merge_key.map(Name::from),
    };
    schema
}

/// With Go's zero value as the default.
fn compile_element(element: Element) -> Schema {
    let (shape, format, default) = match element {
        Element::String => (Shape::Scalar(&["string"]), None, Some(json!(""))),
        Element::Bool => (Shape::Scalar(&["boolean"]), None, Some(json!(false))),
        Element::Int32 => (Shape::Scalar(&["integer"]), Some("int32"), Some(json!(0))),
        Element::Int64 => (Shape::Scalar(&["integer"]), Some("int64"), Some(json!(0))),
        Element::Double => (Shape::Scalar(&["number"]), Some("double"), Some(json!(0))),
        Element::Bytes => (Shape::Scalar(&["string"]), Some("byte"), None),
        Element::Any => (Shape::Any, None, None),
        Element::Named(facts) if facts.form == Form::Wrapper => return compile(facts),
        Element::Named(facts) => (Shape::BuiltIn(facts), None, (facts.form == Form::Object).then(|| json!({}))),
    };
    Schema { format: format.map(Name::from), default, ..shape.into() }
}
