//! Asking what the user may do, as in `authorizer.group('apps').resource('deployments').check('get').allowed()`.

use crate::Value::{self, Bool};
use crate::cost::Meter;
use crate::error::{EvalError, Outcome};
use crate::value::Opaque;

/// A question that an expression puts to the authorizer.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AccessCheck {
    /// The namespace and name of the service account to ask about. Otherwise it is the request's user.
    pub service_account: Option<(String, String)>,
    /// What would be done.
    pub verb: String,
    /// The URL's path, if the question is not about a resource.
    pub path: Option<String>,
    /// The API group.
    pub group: String,
    /// The resource's plural name.
    pub resource: String,
    /// Empty for the resource itself.
    pub subresource: String,
    /// Empty for all namespaces, or for a cluster-wide resource.
    pub namespace: String,
    /// Empty for all objects.
    pub name: String,
    /// As the expression wrote it.
    pub field_selector: String,
    /// As the expression wrote it.
    pub label_selector: String,
}

/// The authorizer's answer.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Decision {
    /// Whether it may be done.
    pub allowed: bool,
    /// Why, or why not.
    pub reason: String,
    /// What went wrong in deciding.
    pub error: Option<String>,
}

impl AccessCheck {
    pub(crate) fn len(&self) -> usize {
        let account = self.service_account.iter().flat_map(|(namespace, name)| [namespace, name]);
        let names = [&self.group, &self.resource, &self.subresource, &self.namespace, &self.name];
        account
            .chain(names)
            .chain([&self.field_selector, &self.label_selector])
            .chain(&self.path)
            .map(String::len)
            .sum()
    }
}

pub(crate) fn check<'a>(arguments: &[Value<'a>], authorize: &dyn Fn(&AccessCheck) -> Decision) -> Outcome<Value<'a>> {
    let [subject, Value::String(verb)] = arguments else { return Err(EvalError::NoOverload) };
    let Some(Opaque::Check(check)) = subject.as_opaque() else { return Err(EvalError::NoOverload) };
    Ok(Opaque::Decision(authorize(&AccessCheck { verb: verb.to_string(), ..AccessCheck::clone(check) })).into())
}

pub(super) fn call<'a>(name: &str, arguments: &[Value<'a>], meter: &mut Meter) -> Outcome<Value<'a>> {
    let (subject, rest) = arguments.split_first().ok_or(EvalError::NoOverload)?;
    meter.work(size_of::<AccessCheck>() + arguments.iter().map(Value::weight).sum::<usize>())?;
    let texts = rest.iter().map(Value::as_str).collect::<Option<Vec<_>>>().ok_or(EvalError::NoOverload)?;
    match (name, subject.as_opaque()) {
        ("allowed", Some(Opaque::Decision(decision))) => Ok(Bool(decision.allowed)),
        ("errored", Some(Opaque::Decision(decision))) => Ok(Bool(decision.error.is_some())),
        ("reason", Some(Opaque::Decision(decision))) => Value::copy(&decision.reason, meter),
        ("error", Some(Opaque::Decision(decision))) => Value::copy(decision.error.as_deref().unwrap_or(""), meter),
        (_, Some(Opaque::Check(check))) => Ok(Opaque::Check(narrow(check.clone(), name, &texts)?).into()),
        _ => Err(EvalError::NoOverload),
    }
}

fn narrow(mut check: Box<AccessCheck>, name: &str, texts: &[&str]) -> Outcome<Box<AccessCheck>> {
    match (name, texts) {
        ("path" | "resource", [text]) if text.trim().is_empty() => {
            return Err(EvalError::Failed(format!("the {name} must not be empty")));
        }
        ("serviceAccount", &[namespace, name]) => {
            let valid = setpoint_api::names::dns_label(namespace).and(setpoint_api::names::dns_subdomain(name));
            valid.map_err(|error| EvalError::Failed(format!("a service account's namespace or name {error}")))?;
            check.service_account = Some((namespace.into(), name.into()));
        }
        ("path", &[text]) => check.path = Some(text.into()),
        ("group", &[text]) => check.group = text.into(),
        ("resource", &[text]) => check.resource = text.into(),
        ("subresource", &[text]) => check.subresource = text.into(),
        ("namespace", &[text]) => check.namespace = text.into(),
        ("name", &[text]) => check.name = text.into(),
        ("fieldSelector", &[text]) => check.field_selector = text.into(),
        ("labelSelector", &[text]) => check.label_selector = text.into(),
        _ => return Err(EvalError::NoOverload),
    }
    Ok(check)
}
