//! The variables of admission policies, webhooks' match conditions and device selectors.

use std::sync::Arc;

use crate::{Environment, Field, Form, ListKind, Shape, Type};

/// The highest [estimate](crate::Program::estimated_cost) that a device selector may have.
pub const MAX_DEVICE_SELECTOR_COST: u64 = 1_000_000;

/// Which of the optional variables an admission expression has.
#[derive(Clone, Copy, Debug, Default)]
pub struct Admission {
    /// `params`: in a policy with a `paramKind`.
    pub params: bool,
    /// `authorizer`: everywhere but in message expressions.
    pub authorizer: bool,
}

impl Admission {
    /// `object`, `oldObject`, `request` and `namespaceObject`, and whichever others are switched on.
    pub fn environment(self) -> Environment {
        let mut environment = Environment::default()
            .with_type("object", Type::Dyn)
            .with_type("oldObject", Type::Dyn)
            .with("request", &request())
            .with("namespaceObject", &namespace());
        if self.params {
            environment = environment.with_type("params", Type::Dyn);
        }
        if self.authorizer {
            environment = environment
                .with_type("authorizer", Type::Opaque("Authorizer"))
                .with_type("authorizer.requestResource", Type::Opaque("ResourceCheck"));
        }
        environment
    }
}

impl Environment {
    /// Declares a policy's `variables`, each with the type of its expression. A variable sees only those before it.
    pub fn with_variables<'v>(self, variables: impl IntoIterator<Item = (&'v str, Type)>) -> Self {
        let field = |(name, ty): (&str, Type)| {
            (name.to_owned(), Field { property: name.to_owned(), shape: Shape::new(Form::Given(ty)) })
        };
        self.with("variables", &Shape::new(Form::Object(variables.into_iter().map(field).collect())))
    }
}

/// The environment of a device selector: `device`, and `cel.bind`. A selector's type must be `bool` or `dyn`.
pub fn device_selector() -> Environment {
    let mut environment = Environment::default().with("device", &device());
    environment.has_bind = true;
    environment
}

/// The shape of `device`, with the sizes that a ResourceSlice allows.
pub fn device() -> Arc<Shape> {
    let by_domain = |value| Shape::sized(Form::Map(Shape::sized(Form::Map(value), 32)), 32);
    Shape::object([
        ("driver", Shape::sized(Form::String, 63)),
        ("attributes", by_domain(Shape::sized(Form::Dyn, 64))),
        ("capacity", by_domain(Shape::new(Form::Given(Type::Opaque("Quantity"))))),
    ])
}

/// An object with the named strings, and `others`.
fn object<const N: usize>(strings: &str, others: [(&str, Arc<Shape>); N]) -> Arc<Shape> {
    Shape::object(strings.split_whitespace().map(|name| (name, Shape::new(Form::String))).chain(others))
}

fn list(item: Arc<Shape>) -> Arc<Shape> {
    Shape::new(Form::List(item, ListKind::Atomic))
}

fn request() -> Arc<Shape> {
    let (kind, resource) = (object("group version kind", []), object("group version resource", []));
    let strings = list(Shape::new(Form::String));
    let user = object("username uid", [("groups", strings.clone()), ("extra", Shape::new(Form::Map(strings)))]);
    let others = [
        ("kind", kind.clone()),
        ("resource", resource.clone()),
        ("requestKind", kind),
        ("requestResource", resource),
        ("userInfo", user),
        ("dryRun", Shape::new(Form::Bool)),
        ("options", Shape::new(Form::Dyn)),
    ];
    object("subResource requestSubResource name namespace operation", others)
}

fn namespace() -> Arc<Shape> {
    let (time, int) = (Shape::new(Form::DateTime), Shape::new(Form::Int));
    let (strings, labels) = (list(Shape::new(Form::String)), Shape::new(Form::Map(Shape::new(Form::String))));
    let metadata = [
        ("labels", labels.clone()),
        ("annotations", labels),
        ("creationTimestamp", time.clone()),
        ("deletionTimestamp", time.clone()),
        ("deletionGracePeriodSeconds", int.clone()),
        ("generation", int),
        ("finalizers", strings.clone()),
    ];
    let condition = object("status type message reason", [("lastTransitionTime", time)]);
    Shape::object([
        ("metadata", object("name generateName namespace UID resourceVersion", metadata)),
        ("spec", object("", [("finalizers", strings)])),
        ("status", object("phase", [("conditions", list(condition))])),
    ])
}
