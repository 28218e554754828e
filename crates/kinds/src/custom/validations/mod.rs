//! `x-kubernetes-validations`: the CEL rules in a definition's schema, compiled.

mod field_path;
mod run;

use std::sync::Arc;

pub(crate) use field_path::resolve_field_path;
use setpoint_api::apiextensions::v1::{JSONSchemaProps, ValidationRule};
use setpoint_cel::schema::{element_of, shape_of};
use setpoint_cel::{CompileError, Environment, Program, Shape, Type};

/// A node of a schema that has rules, or has such a node below it.
pub(crate) struct Validations {
    /// `None` for a node without rules, and for one whose values have no type.
    shape: Option<Arc<Shape>>,
    rules: Vec<Rule>,
    fields: Vec<(String, Self)>,
    /// For the items of a list, or the values of a map.
    element: Option<Box<Self>>,
}

struct Rule {
    source: ValidationRule,
    expressions: Expressions,
    /// `fieldPath`, as a cause's field has it.
    field: Option<String>,
}

/// The compiled parts of one rule.
pub(crate) struct Expressions {
    pub(crate) rule: Result<Program, CompileError>,
    /// `None` if there is no `messageExpression`, or the rule itself does not compile.
    pub(crate) message: Option<Result<Program, CompileError>>,
}

impl Expressions {
    /// Compiles `source` for values of `shape`, with the functions that `base` allows.
    pub(crate) fn new(source: &ValidationRule, shape: &Arc<Shape>, base: Environment) -> Self {
        let declare_old =
            if source.optional_old_self == Some(true) { Environment::with_optional } else { Environment::with };
        let environment = declare_old(base.with("self", shape), "oldSelf", shape);
        let rule = environment.compile_as(&source.rule, &Type::Bool);
        let has_message = rule.is_ok() && !source.message_expression.is_empty();
        Self { rule, message: has_message.then(|| environment.compile_as(&source.message_expression, &Type::String)) }
    }

    /// Whether it is a transition rule: one that compares a value with the one before.
    pub(crate) fn reads_old_self(&self) -> bool {
        self.rule.as_ref().is_ok_and(|rule| rule.reads("oldSelf"))
    }
}

impl Validations {
    /// `None` if there is no rule at `node` or below it.
    pub(crate) fn new(node: &JSONSchemaProps, is_root: bool) -> Option<Self> {
        Self::compile(node, is_root, None)
    }

    /// `known` is the node's part of the shape that was made for a node above.
    fn compile(node: &JSONSchemaProps, is_root: bool, known: Option<&Arc<Shape>>) -> Option<Self> {
        let sources = &node.x_kubernetes_validations;
        let shape = known.cloned().or_else(|| (!sources.is_empty()).then(|| shape_of(node, is_root))?);
        let compile = |source: &ValidationRule| {
            let expressions = Expressions::new(source, shape.as_ref()?, Environment::default().stored());
            Some(Rule { source: source.clone(), expressions, field: resolve_field_path(&source.field_path, node) })
        };
        let rules: Vec<_> = sources.iter().filter_map(compile).collect();
        let field = |(name, field): (&String, _)| {
            let compiled = Self::compile(field, false, shape.as_ref().and_then(|shape| shape.property(name)))?;
            Some((name.clone(), compiled))
        };
        let fields: Vec<_> = node.properties.iter().filter_map(field).collect();
        let known = shape.as_ref().and_then(|shape| shape.element());
        let element = element_of(node).and_then(|element| Self::compile(element, false, known)).map(Box::new);
        let has_rules = !rules.is_empty() || !fields.is_empty() || element.is_some();
        has_rules.then(|| Self { shape: shape.filter(|_| !rules.is_empty()), rules, fields, element })
    }
}
