//! Whether the value of an expression may stand in a field. Objects fit by their fields, not by their names.

use std::sync::Arc;

use setpoint_cel::{Form, Shape, Type};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Misfit {
    #[error("expected {wanted}, found {found}{}", hint(.wanted, .found))]
    Type { wanted: Type, found: Type },
    #[error("the value has the field {0:?}, which is unknown here")]
    Unknown(String),
    #[error("in the field {0}: {1}")]
    Within(String, Box<Misfit>),
    #[error("JSON cannot hold a value of type {0}")]
    NotJson(Type),
}

fn hint(wanted: &Type, found: &Type) -> &'static str {
    let converts = matches!(found, Type::Int | Type::Uint | Type::Double | Type::Bool | Type::Bytes | Type::Timestamp);
    if *wanted == Type::String && converts { "; convert it with string()" } else { "" }
}

/// `Form::Dyn` takes whatever JSON can hold, and `Form::Given(Type::Dyn)` anything at all.
pub(crate) fn check(found: &Type, wanted: &Arc<Shape>) -> Result<(), Misfit> {
    match (found, &wanted.form) {
        (Type::Optional(inner), _) => check(inner, wanted),
        (Type::List(inner) | Type::Map(_, inner), Form::Dyn) => check(inner, wanted),
        (Type::Opaque(_) | Type::Type, Form::Dyn) => Err(Misfit::NotJson(found.clone())),
        (Type::Dyn | Type::Null, _)
        | (_, Form::Dyn | Form::Given(Type::Dyn))
        | (Type::Bool, Form::Bool)
        | (Type::Int | Type::Uint, Form::Int | Form::Double)
        | (Type::Double, Form::Double)
        | (Type::String, Form::String | Form::Bytes | Form::Duration | Form::Date | Form::DateTime)
        | (Type::Bytes, Form::Bytes)
        | (Type::Duration, Form::Duration)
        | (Type::Timestamp, Form::Date | Form::DateTime) => Ok(()),
        (Type::List(item), Form::List(wanted, _)) => check(item, wanted),
        (Type::Map(key, value), Form::Map(wanted)) if is_text(key) => check(value, wanted),
        // The keys are not known, so it is enough that the values suit some field.
        (Type::Map(key, value), Form::Object(_)) if is_text(key) && suits_some_field(value, wanted) => Ok(()),
        (Type::Object(object), Form::Object(_)) if Arc::ptr_eq(object, wanted) => Ok(()),
        (Type::Object(object), Form::Object(_) | Form::Map(_)) => object.properties().try_for_each(|field| {
            let Some(wanted) = place_of(&field.property, wanted)? else { return Ok(()) };
            check(&field.shape.to_type(), wanted)
                .map_err(|misfit| Misfit::Within(field.property.clone(), misfit.into()))
        }),
        _ => Err(Misfit::Type { wanted: wanted.to_type(), found: found.clone() }),
    }
}

/// The shape of what a map or an object has under `key`. `None` if anything will do.
pub(crate) fn place_of<'s>(key: &str, holder: &'s Shape) -> Result<Option<&'s Arc<Shape>>, Misfit> {
    match (&holder.form, holder.property(key)) {
        (Form::Object(_), None) if !holder.is_open() => Err(Misfit::Unknown(key.to_owned())),
        (_, declared) => Ok(declared.or(holder.element())),
    }
}

fn is_text(key: &Type) -> bool {
    matches!(key, Type::String | Type::Dyn)
}

fn suits_some_field(value: &Type, object: &Shape) -> bool {
    *value == Type::Dyn || object.is_open() || object.properties().any(|field| check(value, &field.shape).is_ok())
}
