//! The CEL expressions that say which questions a webhook gets.

use std::sync::{Arc, LazyLock};

use serde_json::Value as Json;
use setpoint_cel::{Bindings, Budget, Environment, EvalError, Form, ListKind, Program, Shape, Type, Value};

const MAX_CONDITIONS: usize = 64;

/// The variable `request`: the spec of a SubjectAccessReview.
static REQUEST: LazyLock<Arc<Shape>> = LazyLock::new(|| {
    let text = Shape::new(Form::String);
    let list = |item| Shape::new(Form::List(item, ListKind::Atomic));
    let object = |texts: &'static str, others: &[(&'static str, Arc<Shape>)]| {
        Shape::object(texts.split(' ').map(|name| (name, text.clone())).chain(others.iter().cloned()))
    };
    let requirement = object("key operator", &[("values", list(text.clone()))]);
    let selector = object("rawSelector", &[("requirements", list(requirement))]);
    let selectors = [("fieldSelector", selector.clone()), ("labelSelector", selector)];
    let parts = [
        ("resourceAttributes", object("namespace verb group version resource subresource name", &selectors)),
        ("nonResourceAttributes", object("path verb", &[])),
        ("groups", list(text.clone())),
        ("extra", Shape::new(Form::Map(list(text.clone())))),
    ];
    object("user uid", &parts)
});

#[derive(Default)]
pub(in crate::authz) struct Conditions(Vec<Program>);

impl Conditions {
    /// An error starts with the path of its field.
    pub(in crate::authz) fn compile(expressions: &[String]) -> Result<Self, String> {
        if expressions.len() > MAX_CONDITIONS {
            return Err(format!("matchConditions: at most {MAX_CONDITIONS} are allowed"));
        }
        let environment = Environment::default().with("request", &REQUEST);
        let compile = |(position, text): (usize, &String)| {
            let field = format!("matchConditions[{position}].expression");
            if expressions.iter().take(position).any(|earlier| earlier == text) {
                return Err(format!("{field}: it is given twice"));
            }
            environment.compile_as(text, &Type::Bool).map_err(|cause| format!("{field}: {cause}"))
        };
        expressions.iter().enumerate().map(compile).collect::<Result<_, _>>().map(Self)
    }

    /// One that is false settles it, even if another fails.
    pub(super) fn hold(&self, spec: &Json) -> Result<bool, String> {
        let mut outcome = Ok(true);
        for (position, program) in self.0.iter().enumerate() {
            match evaluate(program, spec) {
                Ok(true) => {}
                Ok(false) => return Ok(false),
                Err(cause) => outcome = outcome.and(Err(format!("matchConditions[{position}]: {cause}"))),
            }
        }
        outcome
    }
}

fn evaluate(program: &Program, spec: &Json) -> Result<bool, EvalError> {
    let mut bindings = Bindings::default().with("request", Value::from_json(spec, &REQUEST)?);
    program.evaluate(&mut bindings, &mut Budget::default())?.as_bool().ok_or(EvalError::NoOverload)
}

#[cfg(test)]
mod tests {
    use setpoint_kinds::rbac::Access;

    use super::*;
    use crate::User;
    use crate::authz::Question;
    use crate::authz::webhook::review;

    #[test]
    fn all_must_hold_and_a_false_one_outweighs_a_failure() {
        const FAILS: &str = "request.nonResourceAttributes.path == '/'";
        let user = User::new("ann", ["blue"]);
        let access = Access::Resource { verb: "list", group: "", resource: "pods", subresource: "", name: "" };
        let spec = review::spec(&Question { field_selector: "a=b", ..Question::new(&user, "web", access) });
        let cases: [(&[&str], _); 7] = [
            (&[], Some(true)),
            (&["'blue' in request.groups", "request.resourceAttributes.namespace == 'web'"], Some(true)),
            (&["request.uid == '' && request.resourceAttributes.name == '' && size(request.extra) == 0"], Some(true)),
            (&["request.resourceAttributes.fieldSelector.requirements.exists(r, r.key == 'a')"], Some(true)),
            (&["has(request.resourceAttributes.labelSelector)"], Some(false)),
            (&[FAILS, "true"], None),
            (&[FAILS, "false"], Some(false)),
        ];
        for (texts, expected) in cases {
            let conditions = Conditions::compile(&Vec::from_iter(texts.iter().map(ToString::to_string))).unwrap();
            assert_eq!(conditions.hold(&spec).ok(), expected, "{texts:?}");
        }
    }
}
