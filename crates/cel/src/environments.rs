//! The variables of admission policies, webhooks' match conditions and device selectors.

use std::sync::Arc;

use serde_json::Value as Json;
use setpoint_api::admissionregistration::v1::Variable;

use crate::cost::Meter;
use crate::library::{quantity, semver};
use crate::value::{Entries, Map};
use crate::{Environment, EvalError, Field, Form, ListKind, Program, Shape, Type, Value};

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
            (name.to_owned(), Field { property: name.to_owned(), shape: Shape::new(Form::Given(of_variable(&ty))) })
        };
        self.with("variables", &Shape::new(Form::Object(variables.into_iter().map(field).collect())))
    }

    /// Compiles a policy's `variables` in turn, and declares them. One that does not compile is `dyn`, with no program.
    pub fn compile_variables(self, variables: &[Variable]) -> (Self, Vec<(String, Program)>) {
        let (mut types, mut programs) = (Vec::new(), Vec::new());
        for Variable { name, expression } in variables {
            let program = self.clone().with_variables(types.iter().cloned()).compile(expression.trim()).ok();
            types.push((name.as_str(), program.as_ref().map_or(Type::Dyn, |program| program.result_type().clone())));
            programs.retain(|(earlier, _)| earlier != name);
            programs.extend(program.map(|program| (name.clone(), program)));
        }
        (self.with_variables(types), programs)
    }
}

/// A variable keeps only the types that are built into the language.
fn of_variable(ty: &Type) -> Type {
    match ty {
        Type::Object(_) | Type::Opaque(_) | Type::Optional(_) | Type::Type => Type::Dyn,
        plain => plain.map_parameters(of_variable),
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

/// The value of `device`, for one of the devices in a ResourceSlice of `driver`.
pub fn device_value<'a>(driver: &'a str, device: &'a Json) -> Result<Value<'a>, EvalError> {
    let attribute = |typed: &'a Json| match typed["version"].as_str() {
        Some(version) => semver::parse(version, false),
        None => Ok(Value::from(typed.as_object().and_then(|typed| typed.values().next()).unwrap_or(&Json::Null))),
    };
    let capacity = |capacity: &'a Json| quantity::parse(capacity["value"].as_str().unwrap_or_default());
    let fields = [
        ("driver", Value::from(driver)),
        ("attributes", by_domain(driver, &device["attributes"], attribute)?),
        ("capacity", by_domain(driver, &device["capacity"], capacity)?),
    ];
    Ok(Value::Map(named(fields)?))
}

/// Splits `domain/name` keys into two levels of maps. A name without a domain is the driver's.
fn by_domain<'a>(
    driver: &'a str,
    qualified: &'a Json,
    read: impl Fn(&'a Json) -> Result<Value<'a>, EvalError>,
) -> Result<Value<'a>, EvalError> {
    let mut domains = std::collections::BTreeMap::<_, Vec<_>>::new();
    for (name, value) in qualified.as_object().into_iter().flatten() {
        let (domain, name) = name.split_once('/').unwrap_or((driver, name));
        domains.entry(domain).or_default().push((name, read(value)?));
    }
    let domains = domains.into_iter().map(|(domain, values)| Ok((domain, Value::Map(named(values)?))));
    Ok(Value::Map(named(domains.collect::<Result<Vec<_>, EvalError>>()?)?.with_empty_default()))
}

fn named<'a>(values: impl IntoIterator<Item = (&'a str, Value<'a>)>) -> Result<Map<'a>, EvalError> {
    let (mut entries, mut meter) = (Entries::default(), Meter::default());
    for (name, value) in values {
        entries.insert(name.into(), value, &mut meter)?;
    }
    entries.finish()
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
