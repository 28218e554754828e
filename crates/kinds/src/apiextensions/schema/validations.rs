//! The checks on `x-kubernetes-validations` when a definition is written.

use std::collections::HashSet;
use std::sync::Arc;

use setpoint_api::apiextensions::v1::{JSONSchemaProps, ValidationRule};
use setpoint_api::meta::v1::StatusCause;
use setpoint_cel::schema::{most_in_a_request, shape_of};
use setpoint_cel::{Budget, Environment, Shape};
use setpoint_schema::custom::value_of;

use super::{Edge, each_node, each_part};
use crate::Problems;
use crate::custom::Constraints;
use crate::custom::validations::{Expressions, Validations, resolve_field_path};

/// The most that one expression may be estimated to cost, over all the values that it applies to.
const MAX_EXPRESSION_COST: u64 = 10_000_000;
/// The same, for all the expressions in a schema.
const MAX_SCHEMA_COST: u64 = 100_000_000;
/// How many expressions are blamed when a schema costs too much.
const MAX_BLAMED: usize = 4;
const REASONS: [&str; 4] = ["FieldValueDuplicate", "FieldValueForbidden", "FieldValueInvalid", "FieldValueRequired"];
const ADVICE: &str = "simplify, or set maxItems, maxProperties and maxLength on the lists, maps and strings involved";

/// `is_sound` if the schema is structural and its defaults fit it. Otherwise no rule is compiled.
/// `earlier` has the schemas of the definition that this one replaces.
pub(super) fn validate(root: &JSONSchemaProps, is_sound: bool, earlier: &[&JSONSchemaProps], at: &Problems) {
    let mut has_rules = false;
    each_node(root, &mut |node| has_rules |= !node.x_kubernetes_validations.is_empty());
    if !has_rules {
        return;
    }
    let mut stored = HashSet::new();
    for root in earlier {
        each_node(root, &mut |node| stored.extend(node.x_kubernetes_validations.iter().map(texts)));
    }
    let compiles = is_sound && at.passes(|| validate_defaults(root, true, &mut Budget::default(), at));
    let mut checker = Checker { compiles, is_stored: earlier.contains(&root), stored, total: 0, dearest: Vec::new() };
    checker.visit(root, Position { is_root: true, count: Some(1), is_correlated: true }, at);
    if checker.total > MAX_SCHEMA_COST {
        for (cost, field) in &checker.dearest {
            at.at(field).forbidden(format_args!("its estimated cost of {cost} is among the highest in the schema"));
        }
        let total = checker.total;
        at.forbidden(format_args!(
            "the rules' total estimated cost of {total} exceeds budget of {MAX_SCHEMA_COST}; {ADVICE}"
        ));
    }
}

fn texts(rule: &ValidationRule) -> [String; 2] {
    [rule.rule.clone(), rule.message_expression.clone()]
}

/// All of a schema's defaults share one budget.
fn validate_defaults(node: &JSONSchemaProps, is_root: bool, budget: &mut Budget, at: &Problems) {
    if let Some(default) = node.default.as_ref().and_then(value_of).filter(|_| budget.left() > 0)
        && let Some(validations) = Validations::new(node, is_root)
    {
        validations.check_default(&Constraints::new(node), &default, budget, &at.at("default"));
    }
    each_part(node, at, |edge, part, at| {
        if edge != Edge::Others {
            validate_defaults(part, false, budget, at);
        }
    });
}

#[derive(Clone, Copy)]
struct Position {
    is_root: bool,
    /// The most values that one object can have here, if every list and map above has a limit.
    count: Option<u64>,
    /// An update's value here can be paired with the old one: every list above is a map list.
    is_correlated: bool,
}

struct Checker {
    compiles: bool,
    /// The whole schema was accepted before, so no single expression is refused for its cost now.
    is_stored: bool,
    /// The rules that were accepted before.
    stored: HashSet<[String; 2]>,
    total: u64,
    /// The costliest expressions, with their paths from the schema's root.
    dearest: Vec<(u64, String)>,
}

impl Checker {
    fn visit(&mut self, node: &JSONSchemaProps, position: Position, at: &Problems) {
        each_part(node, at, |edge, part, at| {
            let (each, keeps_identity) = match edge {
                Edge::Field(_) => (Some(1), true),
                Edge::Others => (node.max_properties, true),
                Edge::Item => (node.max_items, node.x_kubernetes_list_type.as_deref() == Some("map")),
            };
            let count = position.count.zip(each).map(|(count, each)| count.saturating_mul(each.max(0).cast_unsigned()));
            self.visit(
                part,
                Position { is_root: false, count, is_correlated: position.is_correlated && keeps_identity },
                at,
            );
        });
        let (rules, list) = (&node.x_kubernetes_validations, at.at("x-kubernetes-validations"));
        list.each(rules).for_each(|(rule, at)| validate_wording(rule, node, &at));
        // A fault in the schema here or below would only come back as a fault in the rule.
        if rules.is_empty() || !self.compiles || has_fault(at) {
            return;
        }
        let Some(shape) = shape_of(node, position.is_root) else {
            return list.report(
                "InternalError",
                format_args!("Internal error"),
                &"a rule needs a value that has a type",
            );
        };
        let count = position.count.unwrap_or_else(|| most_in_a_request(node));
        list.each(rules).for_each(|(rule, at)| self.compile(rule, &shape, count, position.is_correlated, &at));
    }

    fn compile(&mut self, source: &ValidationRule, shape: &Arc<Shape>, count: u64, is_correlated: bool, at: &Problems) {
        let base = Environment::default();
        let expressions =
            Expressions::new(source, shape, if self.stored.contains(&texts(source)) { base.stored() } else { base });
        let parts = [
            ("rule", &source.rule, Some(&expressions.rule), count),
            ("messageExpression", &source.message_expression, expressions.message.as_ref(), 1),
        ];
        for (name, text, compiled, count) in parts {
            match compiled {
                Some(Ok(program)) => self.weigh(program.estimated_cost(shape).saturating_mul(count), &at.at(name)),
                Some(Err(error)) => at.at(name).invalid(text, format_args!("compilation failed: {error}")),
                None => {}
            }
        }
        if !expressions.reads_old_self() {
            if let Some(optional) = source.optional_old_self {
                at.at("optionalOldSelf").invalid(optional, "may be set only if the rule uses oldSelf");
            }
        } else if !is_correlated {
            at.at("rule").invalid(&source.rule, "oldSelf cannot be used inside a list, unless its list type is map");
        }
    }

    fn weigh(&mut self, cost: u64, at: &Problems) {
        if cost > MAX_EXPRESSION_COST && !self.is_stored {
            at.forbidden(format_args!(
                "its estimated cost of {cost} exceeds budget of {MAX_EXPRESSION_COST}; {ADVICE}"
            ));
        }
        self.total = self.total.saturating_add(cost);
        if cost >= MAX_SCHEMA_COST / 100
            && let Some((_, field)) = at.to_string().split_once("openAPIV3Schema.")
        {
            self.dearest.push((cost, field.to_owned()));
            self.dearest.sort_by_key(|(cost, _)| std::cmp::Reverse(*cost));
            self.dearest.truncate(MAX_BLAMED);
        }
    }
}

/// Whether something other than an expression has been found wrong at this node or below it.
fn has_fault(at: &Problems) -> bool {
    let here = format!("{at}.");
    at.has_any(|cause| cause.field.starts_with(&here) && !is_expression(cause))
}

/// Whether a cause is one that compiling a rule gave.
fn is_expression(cause: &StatusCause) -> bool {
    let field = cause.field.rsplit('.').next().unwrap_or_default();
    cause.reason != "FieldValueRequired"
        && ["rule", "messageExpression", "optionalOldSelf", "x-kubernetes-validations"].contains(&field)
}

/// The checks that need no compiler.
fn validate_wording(rule: &ValidationRule, node: &JSONSchemaProps, at: &Problems) {
    let has_break = |text: &str| text.trim().contains(['\n', '\r']);
    let is_blank = |text: &str| !text.is_empty() && text.trim().is_empty();
    if rule.rule.trim().is_empty() {
        at.at("rule").required("");
    } else if is_blank(&rule.message) || has_break(&rule.message) {
        at.at("message").invalid(&rule.message, "must be one line of text");
    } else if has_break(&rule.rule) && rule.message.is_empty() {
        at.at("message").required("a rule of several lines needs a message");
    }
    if is_blank(&rule.message_expression) {
        at.at("messageExpression").required("must not be blank");
    }
    if let Some(reason) = &rule.reason {
        at.at("reason").one_of(reason, &REASONS);
    }
    let path = &rule.field_path;
    if !path.is_empty() && (path.contains(['\n', '\r']) || resolve_field_path(path, node).is_none()) {
        at.at("fieldPath").invalid(path, "must name a field below this one, as in .limits['cpu']");
    }
}
