//! Compiling JSON with `${expressions}` in it, against the shape that it must have.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;
use setpoint_cel::{Environment, Form, Program, Shape, Type};

use crate::limits::MAX_EXPRESSIONS;
use crate::problem::{Problems, below};
use crate::text::{self, Piece};
use crate::{fit, shapes};

#[derive(Debug)]
pub(crate) enum Template {
    /// Has no expression in it.
    Literal(Value),
    /// A string that is one expression, and stands for its value of any type.
    Whole(Expression),
    Text(Vec<Part>),
    List(Vec<Template>),
    Object(Vec<(String, Template)>),
}

#[derive(Debug)]
pub(crate) enum Part {
    Plain(String),
    Expression(Expression),
}

#[derive(Debug)]
pub(crate) struct Expression {
    pub(crate) path: String,
    /// For messages: on one line, and cut short.
    pub(crate) excerpt: String,
    pub(crate) program: Box<Program>,
}

impl Template {
    pub(crate) fn field(&self, name: &str) -> Option<&Self> {
        let Self::Object(fields) = self else { return None };
        fields.iter().find(|(key, _)| key == name).map(|(_, field)| field)
    }

    pub(crate) fn expressions(&self) -> Vec<&Expression> {
        match self {
            Self::Literal(_) => Vec::new(),
            Self::Whole(expression) => vec![expression],
            Self::Text(parts) => parts.iter().filter_map(Part::expression).collect(),
            Self::List(items) => items.iter().flat_map(Self::expressions).collect(),
            Self::Object(fields) => fields.iter().flat_map(|(_, field)| field.expressions()).collect(),
        }
    }

    pub(crate) fn variables(&self) -> BTreeSet<&str> {
        self.expressions().into_iter().flat_map(|expression| expression.program.variables()).collect()
    }
}

impl Part {
    fn expression(&self) -> Option<&Expression> {
        if let Self::Expression(expression) = self { Some(expression) } else { None }
    }
}

/// Goes on past a mistake, so that it finds them all.
#[derive(Default)]
pub(crate) struct Compiler {
    pub(crate) problems: Problems,
    /// Whether the conditions of the status are being compiled.
    pub(crate) allows_runtime: bool,
    expressions: usize,
}

impl Compiler {
    pub(crate) fn template(&mut self, json: &Value, wanted: &Arc<Shape>, path: &str, scope: &Environment) -> Template {
        let compiled = match (json, &wanted.form) {
            (Value::String(text), _) => return self.string(text, wanted, path, scope),
            (Value::Array(items), Form::List(..) | Form::Dyn) => {
                let wanted = wanted.element().unwrap_or(wanted);
                let item = |(index, item)| self.template(item, wanted, &format!("{path}[{index}]"), scope);
                Template::List(items.iter().enumerate().map(item).collect())
            }
            (Value::Object(fields), Form::Object(_) | Form::Map(_) | Form::Dyn) => {
                let field = |(key, field): (&String, _)| {
                    let path = below(path, key);
                    let place = fit::place_of(key, wanted).inspect_err(|_| self.problems.add(&path, "unknown field"));
                    let wanted = place.unwrap_or_default().cloned().unwrap_or_else(shapes::any);
                    (key.clone(), self.template(field, &wanted, &path, scope))
                };
                Template::Object(fields.iter().map(field).collect())
            }
            _ => return self.literal(json, wanted, path),
        };
        if compiled.expressions().is_empty() { Template::Literal(json.clone()) } else { compiled }
    }

    fn literal(&mut self, json: &Value, wanted: &Arc<Shape>, path: &str) -> Template {
        let found = match (json, &wanted.form) {
            (Value::Null, _)
            | (_, Form::Dyn)
            | (Value::Bool(_), Form::Bool)
            | (Value::Number(_), Form::Double)
            | (Value::String(_), Form::String | Form::Bytes | Form::Duration | Form::Date | Form::DateTime) => None,
            (Value::Number(number), Form::Int) if number.as_f64().is_some_and(|number| number.fract() == 0.0) => None,
            (Value::Bool(_), _) => Some("a boolean"),
            (Value::Number(_), _) => Some("a number"),
            (Value::String(_), _) => Some("a string"),
            (Value::Array(_), _) => Some("a list"),
            (Value::Object(_), _) => Some("a map"),
        };
        if let Some(found) = found {
            self.problems.add(path, format!("expected {}, found {found}", wanted.to_type()));
        }
        Template::Literal(json.clone())
    }

    fn string(&mut self, text: &str, wanted: &Arc<Shape>, path: &str, scope: &Environment) -> Template {
        let pieces = text::split(text).inspect_err(|error| self.problems.add(path, error));
        let Ok(pieces) = pieces else { return Template::Literal(Value::Null) };
        if let [Piece::Expression(source)] = pieces[..] {
            return self
                .expression(source, wanted, path, scope)
                .map_or(Template::Literal(Value::Null), Template::Whole);
        }
        let literal = self.literal(&text.into(), wanted, path);
        if let [] | [Piece::Plain(_)] = pieces[..] {
            return literal;
        }
        let parts = pieces.into_iter().filter_map(|piece| match piece {
            Piece::Plain(plain) => Some(Part::Plain(plain.to_owned())),
            Piece::Expression(source) => {
                let expression = self.expression(source, &shapes::text(), path, scope)?;
                self.forbid_omit(&expression);
                Some(Part::Expression(expression))
            }
        });
        Template::Text(parts.collect())
    }

    /// An item of `forEach`, `includeWhen`, `readyWhen` or `conditions`.
    pub(crate) fn alone(&mut self, text: &str, wanted: Form, path: &str, scope: &Environment) -> Option<Expression> {
        let pieces = text::split(text.trim()).inspect_err(|error| self.problems.add(path, error)).ok()?;
        let [Piece::Expression(source)] = pieces[..] else {
            self.problems.add(path, "must be one ${expression}, and nothing else");
            return None;
        };
        self.expression(source, &Shape::new(wanted), path, scope).inspect(|expression| self.forbid_omit(expression))
    }

    pub(crate) fn forbid_omit(&mut self, expression: &Expression) {
        if expression.program.calls("omit") {
            self.problems.add(&expression.path, "omit() can only stand for the whole value of an optional field");
        }
    }

    fn expression(&mut self, source: &str, wanted: &Arc<Shape>, path: &str, scope: &Environment) -> Option<Expression> {
        self.expressions += 1;
        if self.expressions > MAX_EXPRESSIONS {
            self.problems.add("spec", format!("has more than {MAX_EXPRESSIONS} expressions"));
            return None;
        }
        let excerpt = format!("${{{:.200}}}", source.split_whitespace().collect::<Vec<_>>().join(" "));
        let mut refuse = |message: &str| self.problems.add(path, format!("{excerpt}: {message}"));
        let program = scope.compile(source).inspect_err(|error| refuse(&error.message)).ok()?;
        if !self.allows_runtime && (program.calls("runtime.newCondition") || program.calls("runtime.condition")) {
            refuse("runtime is only for schema.status.conditions");
        }
        let fits = fit::check(program.result_type(), wanted);
        if let Err(misfit) = fits.and(program.written_keys().try_for_each(|key| fit::place_of(key, wanted).map(drop))) {
            refuse(&misfit.to_string());
        }
        Some(Expression { path: path.to_owned(), excerpt, program: program.into() })
    }
}

/// The type of an iterator over a value of this type.
pub(crate) fn items_of(list: &Type) -> Option<&Type> {
    match list {
        Type::List(item) => Some(item),
        Type::Optional(inner) => items_of(inner),
        _ => None,
    }
}
