//! What a definition's schema demands of values.

mod formats;
mod identity;
mod values;

use serde_json::Value;
use setpoint_api::apiextensions::v1::JSONSchemaProps;
use setpoint_schema::custom::value_of;

use super::pattern::Pattern;
pub(crate) use formats::Format;

/// One node of a schema, without its descriptions. Most nodes have a type and nothing else, and are kept small.
#[derive(Default)]
pub(crate) struct Constraints {
    type_: Type,
    is_nullable: bool,
    is_resource: bool,
    has_default: bool,
    /// This node, or one below it, is a set, a map list or an embedded resource.
    has_identities: bool,
    /// Sorted by name.
    fields: Box<[(Box<str>, Self)]>,
    keywords: Option<Box<Keywords>>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Type {
    #[default]
    Any,
    Object,
    Array,
    String,
    Integer,
    Number,
    Boolean,
    IntOrString,
    /// A name that is no type. Only the defaults of a definition that is being refused meet one.
    Unknown,
}

#[derive(Default)]
struct Keywords {
    required: Box<[String]>,
    item: Option<Constraints>,
    others: Option<Constraints>,
    refuses_others: bool,
    list: ListType,
    allowed: Box<[Value]>,
    format: Option<Format>,
    pattern: Option<Pattern>,
    length: Bounds,
    items: Bounds,
    properties: Bounds,
    minimum: Option<Limit>,
    maximum: Option<Limit>,
    multiple_of: Option<f64>,
    all_of: Box<[Constraints]>,
    any_of: Box<[Constraints]>,
    one_of: Box<[Constraints]>,
    not: Option<Constraints>,
}

#[derive(Default)]
enum ListType {
    #[default]
    Atomic,
    Set,
    Map(Box<[String]>),
}

/// The least and the most that a count may be.
type Bounds = (Option<i64>, Option<i64>);

#[derive(Clone, Copy)]
struct Limit {
    value: f64,
    is_exclusive: bool,
}

impl Constraints {
    pub(crate) fn new(source: &JSONSchemaProps) -> Self {
        let fields = source.properties.iter().map(|(name, field)| (name.as_str().into(), Self::new(field)));
        let mut node = Self {
            type_: Type::of(source),
            is_nullable: source.nullable,
            is_resource: source.x_kubernetes_embedded_resource,
            has_default: source.default.is_some(),
            has_identities: false,
            fields: fields.collect(),
            keywords: Some(Keywords::new(source)).filter(|keywords| !keywords.is_empty()).map(Box::new),
        };
        let children = node.fields.iter().map(|(_, field)| field).chain(node.item()).chain(node.others());
        let is_below = { children }.any(|child| child.has_identities);
        node.has_identities = is_below || node.is_resource || !matches!(node.list(), ListType::Atomic);
        node
    }

    /// The node for a field that the schema names.
    pub(crate) fn field(&self, name: &str) -> Option<&Self> {
        let found = self.fields.binary_search_by(|(other, _)| (**other).cmp(name)).ok()?;
        self.fields.get(found).map(|(_, field)| field)
    }

    pub(super) fn others(&self) -> Option<&Self> {
        self.keywords.as_ref()?.others.as_ref()
    }

    fn child(&self, name: &str) -> Option<&Self> {
        self.field(name).or_else(|| self.others())
    }

    pub(super) fn item(&self) -> Option<&Self> {
        self.keywords.as_ref()?.item.as_ref()
    }

    fn list(&self) -> &ListType {
        self.keywords.as_ref().map_or(&ListType::Atomic, |keywords| &keywords.list)
    }
}

impl Type {
    fn of(source: &JSONSchemaProps) -> Self {
        match source.type_.as_str() {
            _ if source.x_kubernetes_int_or_string => Self::IntOrString,
            "object" => Self::Object,
            "array" => Self::Array,
            "string" => Self::String,
            "integer" => Self::Integer,
            "number" => Self::Number,
            "boolean" => Self::Boolean,
            "" => Self::Any,
            _ => Self::Unknown,
        }
    }
}

impl Keywords {
    fn new(source: &JSONSchemaProps) -> Self {
        let each = |sources: &[JSONSchemaProps]| sources.iter().map(Constraints::new).collect();
        let others = source.additional_properties.as_deref();
        let is_textual = matches!(Type::of(source), Type::Any | Type::String | Type::IntOrString);
        Self {
            required: source.required.as_slice().into(),
            item: source.items.as_ref().and_then(|items| items.schema.as_deref()).map(Constraints::new),
            others: others.and_then(|others| others.schema.as_deref()).map(Constraints::new),
            refuses_others: others.is_some_and(|others| !others.allows && others.schema.is_none()),
            list: match source.x_kubernetes_list_type.as_deref() {
                Some("set") => ListType::Set,
                Some("map") => ListType::Map(source.x_kubernetes_list_map_keys.as_slice().into()),
                _ => ListType::Atomic,
            },
            allowed: source.enum_.iter().map(|raw| value_of(raw).unwrap_or_default()).collect(),
            format: Format::named(&source.format).filter(|_| is_textual),
            pattern: (!source.pattern.is_empty()).then(|| Pattern::new(&source.pattern)),
            length: (source.min_length, source.max_length),
            items: (source.min_items, source.max_items),
            properties: (source.min_properties, source.max_properties),
            minimum: source.minimum.map(|value| Limit { value, is_exclusive: source.exclusive_minimum }),
            maximum: source.maximum.map(|value| Limit { value, is_exclusive: source.exclusive_maximum }),
            multiple_of: source.multiple_of,
            all_of: each(&source.all_of),
            any_of: each(&source.any_of),
            one_of: each(&source.one_of),
            not: source.not.as_deref().map(Constraints::new),
        }
    }

    fn is_empty(&self) -> bool {
        let Self { required, item, others, refuses_others, list, allowed, format, pattern, not, .. } = self;
        [item, others, not].iter().all(|node| node.is_none())
            && [&self.all_of, &self.any_of, &self.one_of].iter().all(|nodes| nodes.is_empty())
            && [self.length, self.items, self.properties] == [(None, None); 3]
            && (self.minimum.is_none() && self.maximum.is_none() && self.multiple_of.is_none())
            && (required.is_empty() && allowed.is_empty() && format.is_none() && pattern.is_none())
            && !refuses_others
            && matches!(list, ListType::Atomic)
    }
}

/// What tells one item of a map list from the others. A key that is left out differs from every value.
fn key_of<'a>(keys: &[String], item: &'a Value) -> Vec<Option<&'a Value>> {
    keys.iter().map(|key| item.get(key)).collect()
}
