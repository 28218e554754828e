//! What a variable holds: its type, how its JSON is read, and how large it can be.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::Type;
use crate::syntax::is_reserved;

/// Among an object's fields, stands for all that are not declared. No expression can spell it.
const OTHERS: &str = "*";

/// The declaration of a variable, or of a part of one.
#[derive(Debug)]
pub struct Shape {
    /// What sort of value it is.
    pub form: Form,
    /// The most bytes, items or entries that it can have. Only cost estimates read this.
    pub max_size: u64,
}

/// How a JSON value appears in an expression.
#[derive(Debug)]
pub enum Form {
    /// As the JSON has it, with objects as maps.
    Dyn,
    /// A boolean.
    Bool,
    /// An integer.
    Int,
    /// A double, even if it is written without a fraction.
    Double,
    /// A string.
    String,
    /// Bytes, from base64.
    Bytes,
    /// A duration, from text such as `1h30m`.
    Duration,
    /// A timestamp, from text such as `2006-01-02`.
    Date,
    /// A timestamp, from RFC 3339 text.
    DateTime,
    /// A list.
    List(Arc<Shape>, ListKind),
    /// A map with strings for keys.
    Map(Arc<Shape>),
    /// An object. Its fields are listed under their names in expressions.
    Object(BTreeMap<String, Field>),
    /// A value of this type that does not come from JSON.
    Given(Type),
}

/// What makes two lists equal, and what adding them does.
#[derive(Debug)]
pub enum ListKind {
    /// Order counts.
    Atomic,
    /// Order does not count, and `+` is a union.
    Set,
    /// Items are told apart by these properties. Order does not count, and `+` is a merge.
    Map(Vec<String>),
}

/// One field of an object.
#[derive(Debug)]
pub struct Field {
    /// Its name in JSON.
    pub property: String,
    /// What it holds.
    pub shape: Arc<Shape>,
}

/// Shapes are equal by identity, as object types are.
impl PartialEq for Shape {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Shape {
    /// A shape whose size does not matter: a scalar, or part of a variable whose cost is never estimated.
    pub fn new(form: Form) -> Arc<Self> {
        Self::sized(form, 0)
    }

    /// A shape with at most `max_size` bytes, items or entries.
    pub fn sized(form: Form, max_size: u64) -> Arc<Self> {
        Arc::new(Self { form, max_size })
    }

    /// An object with these JSON properties. Expressions see `a-b` as `a__dash__b`, and do not see names that cannot
    /// be escaped in that way.
    pub fn object<'p>(properties: impl IntoIterator<Item = (&'p str, Arc<Self>)>) -> Arc<Self> {
        Self::new(Form::Object(by_name(properties)))
    }

    /// Like [`Self::object`], but [`Self::property`] also finds the properties that expressions cannot see. If it
    /// `is_open`, any other property may be there too, and is `dyn`.
    pub fn whole_object(properties: &[(&str, Arc<Self>)], is_open: bool) -> Arc<Self> {
        let mut fields = by_name(properties.iter().cloned());
        let unseen = properties.iter().filter(|(property, _)| escape(property).is_none()).cloned();
        for (property, shape) in unseen.chain(is_open.then(|| (OTHERS, Self::new(Form::Dyn)))) {
            fields.insert(property.to_owned(), Field { property: property.to_owned(), shape });
        }
        Self::new(Form::Object(fields))
    }

    /// Whether it is an object that may have more properties than are declared.
    pub fn is_open(&self) -> bool {
        self.field(OTHERS).is_some()
    }

    /// Each declared property of an object, once.
    pub fn properties(&self) -> impl Iterator<Item = &Field> {
        let fields = if let Form::Object(fields) = &self.form { Some(fields) } else { None };
        fields.into_iter().flatten().filter(|(name, _)| *name != OTHERS && !is_reserved(name)).map(|(_, field)| field)
    }

    /// The field that expressions call `name`.
    pub fn field(&self, name: &str) -> Option<&Field> {
        match &self.form {
            Form::Object(fields) => fields.get(name),
            _ => None,
        }
    }

    /// The shape of the JSON property `property`, if expressions can see it.
    pub fn property(&self, property: &str) -> Option<&Arc<Self>> {
        let Form::Object(fields) = &self.form else { return None };
        let plain = fields.get(property).filter(|field| field.property == property);
        plain.or_else(|| fields.get(&escape(property)?)).map(|field| &field.shape)
    }

    /// The shape of a list's items or a map's values.
    pub fn element(&self) -> Option<&Arc<Self>> {
        match &self.form {
            Form::List(element, _) | Form::Map(element) => Some(element),
            _ => None,
        }
    }

    /// The type that the checker gives to it.
    pub fn to_type(self: &Arc<Self>) -> Type {
        match &self.form {
            Form::Dyn => Type::Dyn,
            Form::Bool => Type::Bool,
            Form::Int => Type::Int,
            Form::Double => Type::Double,
            Form::String => Type::String,
            Form::Bytes => Type::Bytes,
            Form::Duration => Type::Duration,
            Form::Date | Form::DateTime => Type::Timestamp,
            Form::List(item, _) => Type::list(item.to_type()),
            Form::Map(value) => Type::map(Type::String, value.to_type()),
            Form::Object(_) => Type::Object(self.clone()),
            Form::Given(given) => given.clone(),
        }
    }
}

fn by_name<'p>(properties: impl IntoIterator<Item = (&'p str, Arc<Shape>)>) -> BTreeMap<String, Field> {
    let mut fields = BTreeMap::new();
    for (property, shape) in properties {
        // A reserved word may follow a dot, so such a property goes by both names.
        let plain = is_reserved(property).then(|| property.to_owned());
        for name in escape(property).into_iter().chain(plain) {
            fields.insert(name, Field { property: property.to_owned(), shape: shape.clone() });
        }
    }
    fields
}

fn escape(property: &str) -> Option<String> {
    let allowed = |letter: char| letter.is_ascii_alphanumeric() || "_.-/".contains(letter);
    if property.chars().next()?.is_ascii_digit() || !property.chars().all(allowed) {
        return None;
    }
    if is_reserved(property) {
        return Some(format!("__{property}__"));
    }
    let escapes = [("__", "__underscores__"), (".", "__dot__"), ("-", "__dash__"), ("/", "__slash__")];
    Some(escapes.iter().fold(property.to_owned(), |name, (plain, escaped)| name.replace(plain, escaped)))
}
