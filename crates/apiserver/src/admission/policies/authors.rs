//! A policy can put its parameters into a message, so whoever chooses them must have the right to read them.

use setpoint_api::Object;
use setpoint_api::admissionregistration::v1::{ParamKind, ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding};
use setpoint_kinds::rbac::Access;

use super::policy::spec_of;
use crate::admission::Request;
use crate::authz::Question;
use crate::error::{About, ApiError};

/// The objects that a write lets a policy read.
struct Reach<'a> {
    /// The field that says so.
    field: &'static str,
    /// `None` while that is open.
    kind: Option<Box<ParamKind>>,
    verb: &'static str,
    namespace: &'a str,
    name: &'a str,
}

/// It runs even if policies are turned off, since they may be turned on later.
pub(in crate::admission) async fn check_author(request: &Request<'_>, new: &dyn Object) -> Result<(), ApiError> {
    match reach(request, new).filter(|_| !request.user.is_master()) {
        Some(reach) => Box::pin(require(request, new, reach)).await,
        None => Ok(()),
    }
}

/// `None` if the write gives no policy anything new to read.
fn reach<'a>(request: &Request, new: &'a dyn Object) -> Option<Reach<'a>> {
    if let Some(ValidatingAdmissionPolicy { spec, .. }) = new.downcast_ref() {
        let old = request.old.and_then(|old| old.downcast_ref::<ValidatingAdmissionPolicy>());
        let kind = spec.param_kind.clone().filter(|_| old.is_none_or(|old| old.spec.param_kind != spec.param_kind))?;
        return Some(Reach { field: "spec.paramKind", kind: Some(kind), verb: "get", namespace: "*", name: "*" });
    }
    let spec = &new.downcast_ref::<ValidatingAdmissionPolicyBinding>()?.spec;
    let old = request.old.and_then(|old| old.downcast_ref::<ValidatingAdmissionPolicyBinding>());
    let is_new = old.is_none_or(|old| old.spec.param_ref != spec.param_ref || old.spec.policy_name != spec.policy_name);
    let wanted = spec.param_ref.as_ref().filter(|_| is_new)?;
    let policy = request.server.registry.of::<ValidatingAdmissionPolicy>().collection().get("", &spec.policy_name);
    Some(Reach {
        field: "spec.paramRef",
        kind: policy.and_then(|policy| spec_of(&policy).param_kind),
        verb: if wanted.name.is_empty() { "list" } else { "get" },
        namespace: &wanted.namespace,
        name: &wanted.name,
    })
}

async fn require(request: &Request<'_>, new: &dyn Object, reach: Reach<'_>) -> Result<(), ApiError> {
    let Reach { field, kind, verb, namespace, name } = reach;
    let found = match &kind {
        Some(kind) => request.server.find_kind(&kind.api_version, &kind.kind).await,
        None => None,
    };
    // A kind that is not known yet could turn out to be anything.
    let names = found.as_ref().map(|found| &found.place().resource);
    let [group, version, resource] = names.map_or(["*"; 3], |names| [&names.group, &names.version, &names.plural]);
    let question =
        Question::new(request.user, namespace, Access::Resource { verb, group, resource, subresource: "", name });
    if (Question { version, ..question }).is_allowed(request.server).await {
        return Ok(());
    }
    let what = names.map_or("every resource, as their kind is not known", |names| &names.plural);
    let why = format!("user {:?} must have {verb:?} permission on the parameters: {what}", request.user.name());
    let about = About::kind(&request.place.resource, &new.metadata().name);
    ApiError::unless_valid(about, |problems| problems.at(field).forbidden(&why))
}
