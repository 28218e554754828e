//! The conditions that a Blueprint gives its instances, under `schema.status.conditions`.

use serde::Deserialize;
use serde_json::{Value, json};
use setpoint_api::meta::v1::Condition;
use setpoint_api::names;
use setpoint_cel::{Environment, Form, Type};

use crate::limits::MAX_COLLECTION;
use crate::render::{Failure, Renderer};
use crate::template::{Compiler, Expression, items_of};

const PATH: &str = "schema.status.conditions";

/// What a Blueprint's own condition expressions give.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Conditions {
    /// Each has a type of its own, a status, and perhaps a reason and a message. None has a time or a generation.
    pub found: Vec<Condition>,
    /// Whether some expression gave nothing. The conditions that it gave earlier should then stay.
    pub is_partial: bool,
    /// The first expression that failed, other than for a field that is not there yet.
    pub error: Option<String>,
}

pub(crate) fn compile(items: &[Value], compiler: &mut Compiler, scope: &Environment) -> Vec<Expression> {
    let compile = |(index, item): (usize, &Value)| {
        let path = format!("{PATH}[{index}]");
        compiler.allows_runtime = true;
        let expression = compiler.alone(item.as_str().unwrap_or_default(), Form::Dyn, &path, scope);
        compiler.allows_runtime = false;
        let program = &expression.as_ref()?.program;
        let one = items_of(program.result_type()).unwrap_or(program.result_type());
        if !matches!(one, Type::Map(..) | Type::Dyn) || !program.calls("runtime.newCondition") {
            compiler.problems.add(&path, "must give a runtime.newCondition(), or a list of them");
        }
        expression
    };
    items.iter().enumerate().filter_map(compile).collect()
}

/// The instance as the expressions see it: with the four conditions that kro computes.
pub(crate) fn with_built_in(instance: &Value, ready: &Condition) -> Value {
    let like_ready = |ty| json!({"type": ty, "status": ready.status, "reason": ready.reason, "message": ready.message});
    let conditions = json!([
        like_ready("Ready"),
        like_ready("ResourcesReady"),
        {"type": "InstanceManaged", "status": "True", "reason": "Managed"},
        {"type": "GraphResolved", "status": "True", "reason": "Resolved"},
    ]);
    let mut fields = instance.as_object().cloned().unwrap_or_default();
    fields.insert("status".into(), json!({"conditions": conditions}));
    fields.into()
}

#[derive(Deserialize)]
struct Written {
    r#type: String,
    status: String,
    reason: String,
    message: String,
}

impl Conditions {
    pub(crate) fn of<'a>(expressions: &'a [Expression], renderer: &mut Renderer<'a, '_>) -> Self {
        let mut conditions = Self::default();
        for expression in expressions {
            let Err(failure) = conditions.add(expression, renderer) else { continue };
            conditions.is_partial = true;
            if failure.is_fault() {
                conditions.error.get_or_insert(failure.to_string());
            }
        }
        conditions
    }

    fn add<'a>(&mut self, expression: &'a Expression, renderer: &mut Renderer<'a, '_>) -> Result<(), Failure> {
        let items = match renderer.whole(expression)? {
            Some(Value::Array(items)) => items,
            one => one.into_iter().collect(),
        };
        for item in items {
            let written = Written::deserialize(item).map_err(|_| expression.invalid("the value is no condition"))?;
            let Written { r#type: type_, status, reason, message } = written;
            names::qualified_name(&type_).map_err(|error| expression.invalid(format!("the type {error}")))?;
            if self.found.iter().any(|earlier| earlier.type_ == type_) {
                return Err(expression.invalid("an earlier condition has the same type"));
            }
            if self.found.len() == MAX_COLLECTION {
                return Err(expression.invalid(format!("there are more than {MAX_COLLECTION} conditions")));
            }
            self.found.push(Condition { type_, status, reason, message, ..Condition::default() });
        }
        Ok(())
    }
}
