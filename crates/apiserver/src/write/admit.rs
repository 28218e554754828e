//! The checks that a write passes before its kind's own rules, and that are the same for all kinds.

use setpoint_api::Object;
use setpoint_api::core::v1::Namespace;
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_kinds::rbac::Access;
use setpoint_store::Revision;

use crate::authz::Question;
use crate::error::{About, ApiError};
use crate::route::Verb;
use crate::server::Call;

/// Makes the body agree with the URL, which is what was authorized.
pub(super) fn at_address(call: &Call, sent: &mut ObjectMeta) -> Result<(), ApiError> {
    let differs = |part, in_body: &str, in_url: &str| {
        Err(ApiError::bad_request(format_args!("the {part} in the body ({in_body:?}) is not the URL's ({in_url:?})")))
    };
    if call.served.resource().namespaced && !sent.namespace.is_empty() && sent.namespace != call.namespace {
        return differs("namespace", &sent.namespace, &call.namespace);
    }
    if !call.name.is_empty() && sent.name != call.name {
        return differs("name", &sent.name, &call.name);
    }
    sent.namespace.clone_from(&call.namespace);
    Ok(())
}

/// The value of a label of the call's namespace.
pub(super) fn namespace_label(call: &Call, key: &str) -> Option<String> {
    let namespace = call.server.registry.of::<Namespace>().collection().get("", &call.namespace)?;
    namespace.index().label(key).map(String::from)
}

/// Checks that the client means this very object, and this version of it.
pub(super) fn as_replacement(call: &Call, verb: Verb, sent: &dyn Object, old: &dyn Object) -> Result<(), ApiError> {
    let (sent, old) = (sent.metadata(), old.metadata());
    let about = About::object(call.served.resource(), &old.name);
    // A patch that changes the uid is refused by validation instead.
    let is_checked_later = verb == Verb::Patch && call.served.endpoint.shows_stored();
    if !sent.uid.is_empty() && sent.uid != old.uid && !is_checked_later {
        return Err(other_uid(about, &sent.uid, &old.uid));
    }
    let version = &sent.resource_version;
    match version.parse::<Revision>() {
        _ if *version == old.resource_version => Ok(()),
        Ok(revision) if revision.get() > 0 => Err(ApiError::conflict(
            about,
            "the object has been modified; please apply your changes to the latest version and try again",
        )),
        parsed => ApiError::unless_valid(about, |problems| {
            let at = problems.at("metadata.resourceVersion");
            if parsed.is_err() && !version.is_empty() {
                at.invalid(version, "must be a number");
            } else if call.served.stored().habits().update_needs_version {
                at.invalid(version, "must be given in an update");
            }
        }),
    }
}

/// Checks that an object may come into being. An update or apply that makes one also needs the right to create.
pub(super) async fn as_new(call: &Call, verb: Verb, sent: &ObjectMeta) -> Result<(), ApiError> {
    let resource = call.served.resource();
    if call.served.custom.as_ref().is_some_and(|custom| custom.is_terminating) {
        let why = "nothing can be created while its CustomResourceDefinition is being deleted";
        return Err(ApiError::forbidden(About::object(resource, &sent.name), why));
    }
    if verb == Verb::Create {
        return Ok(());
    }
    if !sent.uid.is_empty() {
        return Err(other_uid(About::object(resource, &sent.name), &sent.uid, ""));
    }
    let (group, name) = (&resource.group, sent.name.as_str());
    let access = Access::Resource { verb: "create", group, resource: &resource.plural, subresource: "", name };
    Question { version: &resource.version, ..Question::new(&call.user, &call.namespace, access) }
        .require(&call.server)
        .await
}

/// Checks that a create names no version, and a name that is free.
pub(super) fn as_unclaimed(call: &Call, name: &str, version: &str, dry_run: bool) -> Result<(), ApiError> {
    if !dry_run && version.parse::<Revision>().is_ok_and(|revision| revision.get() > 0) {
        let message = "resourceVersion should not be set on objects to be created";
        return Err(ApiError::new(http::StatusCode::INTERNAL_SERVER_ERROR, "", message));
    }
    let Some(holder) = call.served.collection().get(&call.namespace, name) else { return Ok(()) };
    let mut error = ApiError::already_exists(About::object(call.served.resource(), name));
    if call.served.decode(holder.json())?.metadata().is_deleting() {
        error.0.message.insert_str(0, "object is being deleted: ");
    }
    Err(error)
}

pub(super) fn other_uid(about: About, expected: &str, actual: &str) -> ApiError {
    let why = format_args!("Precondition failed: UID in precondition: {expected}, UID in object meta: {actual}");
    ApiError::conflict(about, why)
}
