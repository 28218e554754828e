//! Filling in a template.

use serde_json::{Map, Value as Json};
use setpoint_cel::{Bindings, Budget, EvalError, Value, bulk};

use crate::template::{Expression, Part, Template};

/// Why there is no value.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    /// There may be one later.
    #[error("{0}")]
    Pending(String),
    /// There is none until the instance is changed.
    #[error("{0}")]
    Unset(String),
    #[error("{0}")]
    Invalid(String),
    #[error("the objects of this instance are larger than the limit")]
    TooLarge,
}

impl Failure {
    /// Whether it is more than a value that is not there.
    pub(crate) fn is_fault(&self) -> bool {
        matches!(self, Self::Invalid(_) | Self::TooLarge)
    }
}

impl Expression {
    pub(crate) fn invalid(&self, why: impl std::fmt::Display) -> Failure {
        Failure::Invalid(format!("{}: {}: {why}", self.path, self.excerpt))
    }

    fn pending(&self, what: &str) -> Failure {
        let Self { path, excerpt, program } = self;
        if program.reads("schema") && program.variables().all(|name| name == "schema") {
            return Failure::Unset(format!("{path}: {excerpt} needs {what}, which this instance does not have"));
        }
        Failure::Pending(format!("{path}: {excerpt} waits for {what}"))
    }

    fn failed(&self, error: &EvalError) -> Failure {
        match error {
            EvalError::NoField(field) => self.pending(&format!("the field {field}")),
            EvalError::NoItem(_) => self.pending("an item or a key"),
            _ => self.invalid(error.without_values()),
        }
    }
}

/// What is left for expressions to cost, and for their values to take in memory.
pub(crate) struct Allowance {
    budget: Budget,
    bytes: usize,
}

impl Allowance {
    pub(crate) fn new(bytes: usize) -> Self {
        Self { budget: Budget::default(), bytes }
    }

    fn take(&mut self, bytes: usize) -> Result<(), Failure> {
        self.bytes = self.bytes.checked_sub(bytes).ok_or(Failure::TooLarge)?;
        Ok(())
    }
}

pub(crate) struct Renderer<'a, 'b> {
    bindings: Bindings<'a>,
    allowance: &'b mut Allowance,
    /// Whether a part that has no value is left out, instead of failing the whole.
    is_partial: bool,
    /// The first for which a part was left out.
    fault: Option<Failure>,
}

impl<'a, 'b> Renderer<'a, 'b> {
    pub(crate) fn new(bindings: Bindings<'a>, allowance: &'b mut Allowance) -> Self {
        Self { bindings, allowance, is_partial: false, fault: None }
    }

    /// As much of `template` as has a value, and the first fault in the rest.
    pub(crate) fn render_partly(mut self, template: &'a Template) -> (Option<Json>, Option<Failure>) {
        self.is_partial = true;
        (self.render(template).unwrap_or_default(), self.fault)
    }

    pub(crate) fn bind(&mut self, name: &'a str, value: Value<'a>) {
        self.bindings.set(name, value);
    }

    /// `None` for an empty optional.
    pub(crate) fn value(&mut self, expression: &'a Expression) -> Result<Option<Value<'a>>, Failure> {
        match expression.program.evaluate(&mut self.bindings, &mut self.allowance.budget) {
            Ok(Value::Optional(inner)) => Ok(inner.as_deref().cloned()),
            Ok(value) => Ok(Some(value)),
            Err(error) => Err(expression.failed(&error)),
        }
    }

    pub(crate) fn holds(&mut self, condition: &'a Expression) -> Result<bool, Failure> {
        let value = self.value(condition)?.map_or(Some(false), |value| value.as_bool());
        value.ok_or_else(|| condition.invalid("the value is not a bool"))
    }

    /// `None` if the field is to be left out.
    pub(crate) fn render(&mut self, template: &'a Template) -> Result<Option<Json>, Failure> {
        self.allowance.take(size_of::<Json>())?;
        let rendered = match template {
            Template::Literal(json) => self.allowance.take(bulk(json)).map(|()| Some(json.clone())),
            Template::Whole(expression) => self.whole(expression),
            Template::Text(parts) => self.text(parts).map(|text| Some(text.into())),
            Template::List(items) => {
                let items = items.iter().filter_map(|item| self.render(item).transpose());
                items.collect::<Result<Vec<_>, _>>().map(|items| self.unless_bare(items.is_empty(), items.into()))
            }
            Template::Object(fields) => self.object(fields),
        };
        match rendered {
            _ if !self.is_partial => rendered,
            Ok(json) => Ok(json.filter(|json| !json.is_null())),
            Err(failure) => {
                self.fault = self.fault.take().or(failure.is_fault().then_some(failure));
                Ok(None)
            }
        }
    }

    fn unless_bare(&self, is_empty: bool, json: Json) -> Option<Json> {
        (!(self.is_partial && is_empty)).then_some(json)
    }

    pub(crate) fn whole(&mut self, expression: &'a Expression) -> Result<Option<Json>, Failure> {
        let Some(value) = self.value(expression)? else { return Ok(None) };
        // A value that does not fit leaves its room to the other fields of a status.
        let mut room = self.allowance.bytes;
        let json = value.to_json(&mut room).map_err(|error| match error {
            EvalError::TooCostly => Failure::TooLarge,
            other => expression.failed(&other),
        })?;
        self.allowance.bytes = room;
        Ok(json)
    }

    fn text(&mut self, parts: &'a [Part]) -> Result<String, Failure> {
        let mut text = String::new();
        for part in parts {
            let value;
            let piece = match part {
                Part::Plain(plain) => plain,
                Part::Expression(expression) => {
                    value = self.value(expression)?.ok_or_else(|| expression.pending("a value"))?;
                    value
                        .as_str()
                        .ok_or_else(|| expression.invalid("the value is no string; convert it with string()"))?
                }
            };
            self.allowance.take(piece.len())?;
            text.push_str(piece);
        }
        Ok(text)
    }

    fn object(&mut self, fields: &'a [(String, Template)]) -> Result<Option<Json>, Failure> {
        let mut object = Map::new();
        for (key, field) in fields {
            self.allowance.take(key.len())?;
            object.extend(self.render(field)?.map(|field| (key.clone(), field)));
        }
        Ok(self.unless_bare(object.is_empty(), object.into()))
    }
}
