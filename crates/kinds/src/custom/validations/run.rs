//! Checking a value against the rules of its schema.

use std::cell::OnceCell;
use std::fmt::Display;
use std::ops::ControlFlow::{self, Break, Continue};

use serde_json::Value as Json;
use setpoint_cel::{Bindings, Budget, EvalError, Shape, Value};

use super::{Rule, Validations};
use crate::Problems;
use crate::custom::Constraints;

/// A longer result of a `messageExpression` is not used, and a longer `message` is cut.
const MAX_MESSAGE: usize = 5 << 10;
/// Problems after which an object may not have the types and sizes that its rules were compiled for.
const BLOCKING: [&str; 5] =
    ["FieldValueNotSupported", "FieldValueRequired", "FieldValueTooLong", "FieldValueTooMany", "FieldValueTypeInvalid"];

/// A value, with the one that it replaces if that can be known.
struct Change<'a> {
    constraints: &'a Constraints,
    new: &'a Json,
    old: Option<&'a Json>,
    /// The nearest value above that has an old one. `None` where old faults are not forgiven.
    above: Option<&'a Change<'a>>,
    is_unchanged: OnceCell<bool>,
}

impl<'a> Change<'a> {
    fn new(constraints: &'a Constraints, new: &'a Json, old: Option<&'a Json>) -> Self {
        Self { constraints, new, old, above: None, is_unchanged: OnceCell::new() }
    }

    fn part<'p>(
        &'p self,
        constraints: Option<&'p Constraints>,
        new: &'p Json,
        old: Option<&'p Json>,
    ) -> Option<Change<'p>> {
        Some(Change {
            above: if self.old.is_some() { Some(self) } else { self.above },
            ..Change::new(constraints?, new, old)
        })
    }

    /// An update may keep a value that a newer rule forbids.
    fn is_forgiven(&self) -> bool {
        match self.old {
            Some(old) => *self.is_unchanged.get_or_init(|| self.constraints.is_unchanged(self.new, old)),
            None => self.above.is_some_and(Change::is_forgiven),
        }
    }
}

struct Run<'b> {
    budget: &'b mut Budget,
    forgives: bool,
}

impl Validations {
    /// Checks a whole object, once all other checks have reported to `root`.
    pub(crate) fn check_object(&self, constraints: &Constraints, new: &Json, old: Option<&Json>, root: &Problems) {
        if root.has_any(|cause| BLOCKING.contains(&cause.reason.as_str())) {
            return refuse(&place(root), new, "some validation rules were not checked; mend the other problems first");
        }
        let _ = Run { budget: &mut Budget::default(), forgives: true }.visit(
            self,
            &Change::new(constraints, new, old),
            root,
        );
    }

    /// A default must pass both when it is kept and when it is new.
    pub(crate) fn check_default(&self, constraints: &Constraints, default: &Json, budget: &mut Budget, at: &Problems) {
        let mut run = Run { budget, forgives: false };
        let mut passes = |old| at.passes(|| _ = run.visit(self, &Change::new(constraints, default, old), at));
        if passes(Some(default)) {
            passes(None);
        }
    }
}

impl Run<'_> {
    /// Breaks if no more rules may run.
    fn visit(&mut self, node: &Validations, change: &Change, at: &Problems) -> ControlFlow<()> {
        if let Some(shape) = node.shape.as_ref().filter(|_| !change.new.is_null()) {
            self.rules(&node.rules, shape, change, at)?;
        }
        let (constraints, old) = (change.constraints, |name: &str| change.old?.get(name));
        for (name, field) in &node.fields {
            if let Some(part) =
                change.new.get(name).and_then(|new| change.part(constraints.field(name), new, old(name)))
            {
                self.visit(field, &part, &at.at(name))?;
            }
        }
        match (&node.element, change.new) {
            (Some(element), Json::Array(items)) => {
                let earlier = constraints.earlier_items(change.old);
                at.each(items).try_for_each(|(item, at)| {
                    let part = change.part(constraints.item(), item, earlier(item));
                    part.map_or(Continue(()), |part| self.visit(element, &part, &at))
                })
            }
            (Some(element), Json::Object(entries)) => entries.iter().try_for_each(|(key, value)| {
                let part = change.part(constraints.others(), value, old(key));
                part.map_or(Continue(()), |part| self.visit(element, &part, &at.key(key)))
            }),
            _ => Continue(()),
        }
    }

    fn rules(&mut self, rules: &[Rule], shape: &Shape, change: &Change, at: &Problems) -> ControlFlow<()> {
        let new = Value::from_json(change.new, shape);
        let old = change.old.filter(|old| !old.is_null()).map(|old| Value::from_json(old, shape));
        for rule in rules {
            let program = match &rule.expressions.rule {
                Ok(program) => program,
                Err(error) => {
                    refuse(&place(at), change.new, format_args!("the rule {} does not compile: {error}", rule.name()));
                    return Break(());
                }
            };
            let is_optional = rule.source.optional_old_self == Some(true);
            if rule.expressions.reads_old_self() && old.is_none() && !is_optional {
                continue;
            }
            let outcome = new.clone().and_then(|new| {
                let mut bindings = Bindings::default().with("self", new);
                match old.clone().transpose() {
                    Ok(old) if is_optional => bindings = bindings.with("oldSelf", Value::optional(old)),
                    Ok(Some(old)) => bindings = bindings.with("oldSelf", old),
                    // Only a rule that reads the old value is hurt by a bad one.
                    Err(error) if rule.expressions.reads_old_self() => return Err(error),
                    Ok(None) | Err(_) => {}
                }
                let holds = program.evaluate(&mut bindings, self.budget)?.as_bool() == Some(true);
                if holds { Ok(None) } else { rule.message(&mut bindings, self.budget).map(Some) }
            });
            match outcome {
                Ok(None) => {}
                Ok(Some(message)) => {
                    let is_forgiven = self.forgives && !rule.expressions.reads_old_self() && change.is_forgiven();
                    rule.report(&message, change.new, is_forgiven, at);
                }
                Err(error) if error.is_fatal() => {
                    refuse(
                        &place(at),
                        change.new,
                        format_args!("{error}, so no more rules ran after: {}", rule.name()),
                    );
                    return Break(());
                }
                Err(error) => refuse(&place(at), change.new, format_args!("{error} evaluating rule: {}", rule.name())),
            }
        }
        Continue(())
    }
}

impl Rule {
    /// Its message, or failing that its text.
    fn name(&self) -> &str {
        let name = if self.source.message.is_empty() { &self.source.rule } else { &self.source.message };
        name[..name.floor_char_boundary(MAX_MESSAGE)].trim()
    }

    /// A `messageExpression` that fails, or gives no usable line, leaves the plain message.
    fn message<'a>(&'a self, bindings: &mut Bindings<'a>, budget: &mut Budget) -> Result<String, EvalError> {
        if let Some(Ok(expression)) = &self.expressions.message {
            let computed = match expression.evaluate(bindings, budget) {
                Err(error) if error.is_fatal() => return Err(error),
                computed => computed.ok(),
            };
            let line = computed.as_ref().and_then(Value::as_str).map_or("", str::trim);
            if (1..=MAX_MESSAGE).contains(&line.len()) && !line.contains('\n') {
                return Ok(line.to_owned());
            }
        }
        Ok([if self.source.message.is_empty() { "failed rule: " } else { "" }, self.name()].concat())
    }

    fn report(&self, message: &str, value: &Json, is_forgiven: bool, at: &Problems) {
        let at = self.field.as_deref().map_or_else(|| place(at), |field| at.at(field));
        match self.source.reason.as_deref() {
            _ if is_forgiven => at.warn(message),
            Some("FieldValueRequired") => at.required(message),
            Some("FieldValueForbidden") => at.forbidden(message),
            Some(reason @ "FieldValueDuplicate") => at.report(reason, format_args!("Duplicate value"), &message),
            _ => refuse(&at, value, message),
        }
    }
}

/// Upstream has a name for the root of an object.
fn place<'a>(at: &'a Problems) -> Problems<'a> {
    if at.is_root() { at.at("<nil>") } else { *at }
}

fn refuse(at: &Problems, value: &Json, why: impl Display) {
    match value {
        Json::Object(_) => at.invalid("object", why),
        Json::Array(_) => at.invalid("array", why),
        scalar => at.invalid(format_args!("{scalar}"), why),
    }
}
