//! Taking in a mutating webhook's patch. What comes of it is checked like what a client sends.

use setpoint_api::meta::v1::{ObjectMeta, TypeMeta};
use setpoint_api::reflect::{Room, Struct};
use setpoint_api::{Object, Untyped, json};
use setpoint_schema::{check_bulk, ownership, patch};

use super::hook::quote;
use crate::admission::Request;
use crate::admission::matching::{Target, View};
use crate::error::{About, ApiError};

/// As much as can be stored, so that webhooks in a row cannot build more.
const MAX_PATCHED_BYTES: usize = 8 << 20;

/// What the mutating webhooks work on.
pub(in crate::admission) enum Draft<'a> {
    /// In a deletion.
    Nothing,
    Object(&'a mut Box<dyn Object>),
    /// In a connection.
    Options(&'a mut (dyn Struct + Sync)),
}

impl Draft<'_> {
    pub(super) fn json(&self) -> Vec<u8> {
        match self {
            Self::Nothing => Vec::new(),
            Self::Object(object) => json::to_vec(&***object),
            Self::Options(options) => json::to_vec(&**options),
        }
    }

    /// Applies `patch`, which was written for the draft as it was `shown`. Says whether that changed anything.
    ///
    /// A patch that does not fit refuses the write whatever the failure policy, since the webhook did answer.
    pub(super) async fn patch(
        &mut self,
        request: &Request<'_>,
        webhook: &str,
        (target, view): (&Target, &View),
        patch: &[u8],
    ) -> Result<bool, ApiError> {
        let unfit = |why: String| {
            ApiError::internal(format_args!(
                "the patch of admission webhook {webhook:?} fails: {}",
                quote(request, why)
            ))
        };
        let (offload, bytes) = (&request.server.offload, patch.len() + self.json().len());
        let sent = match self {
            Self::Object(sent) => sent,
            Self::Options(options) => {
                return offload.run(bytes, || fill(&mut **options, view, patch)).await.map_err(unfit);
            }
            Self::Nothing => {
                let why = format_args!("admission webhook {webhook:?} returned a patch, and a deletion takes none");
                return Err(ApiError::internal(why));
            }
        };
        let mut shown = target.endpoint.as_ref().map_or_else(|| sent.clone_object(), |endpoint| endpoint.blank());
        let patched = offload.run(bytes, || {
            let is_changed = fill(&mut *shown, view, patch)?;
            settle(&mut *shown, target).map(|()| is_changed)
        });
        if !patched.await.map_err(unfit)? {
            return Ok(false);
        }
        let requested = Target::requested(request);
        let mut new = target.convert(request, shown, &requested).await?;
        if let Some(endpoint) = requested.endpoint.filter(|_| requested.shown != target.shown) {
            endpoint.apply_defaults(&mut *new);
        }
        keep_identity(request, new.metadata_mut(), sent.metadata())?;
        keep_managers(request, new.metadata_mut(), sent.metadata());
        **sent = new;
        Ok(true)
    }
}

/// Makes `value` the patched object, and says whether that differs from the one in `view`.
fn fill(value: &mut dyn Struct, view: &View, patch: &[u8]) -> Result<bool, String> {
    let mut tree = view.object.clone();
    check_bulk(patch).map_err(|cause| cause.to_string())?;
    patch::json(&mut tree, patch).map_err(|cause| cause.to_string())?;
    if !tree.is_object() {
        return Err("it leaves no object".into());
    }
    let text = tree.to_string();
    if text.len() > MAX_PATCHED_BYTES {
        return Err(format!("the object would be over {} MiB", MAX_PATCHED_BYTES >> 20));
    }
    check_bulk(text.as_bytes()).map_err(|cause| cause.to_string())?;
    value.reset();
    json::decode_within(text.as_bytes(), value, Room::REQUEST).map_err(|cause| cause.to_string())?;
    Ok(json::to_value(value) != view.object)
}

/// Checks its kind, drops what the kind does not have, and fills in what was left out.
fn settle(shown: &mut dyn Object, target: &Target) -> Result<(), String> {
    let (TypeMeta { api_version, kind }, expected) = (shown.type_meta(), &target.shown);
    // A custom object's `kind` is for its rules to judge.
    let is_custom = shown.downcast_ref::<Untyped>().is_some();
    let is_kind = is_custom || ["", &expected.kind].contains(&kind.as_str());
    if !is_kind || !["", &expected.api_version].contains(&api_version.as_str()) {
        return Err(format!("the object must stay a {} of {}", expected.kind, expected.api_version));
    }
    shown.type_meta_mut().api_version.clone_from(&expected.api_version);
    if let Some(endpoint) = &target.endpoint {
        endpoint.prune(shown)?;
        endpoint.apply_defaults(shown);
    }
    Ok(())
}

/// A patch cannot turn the write to another object than the one that was authorized and read, or to another version
/// of it. Only a new object can be renamed.
fn keep_identity(request: &Request, new: &mut ObjectMeta, before: &ObjectMeta) -> Result<(), ApiError> {
    let resource = &request.place.resource;
    if resource.namespaced && !["", request.namespace].contains(&&*new.namespace) {
        let why = format_args!("a webhook moved the object out of the URL's namespace, to {:?}", new.namespace);
        return Err(ApiError::bad_request(why));
    }
    new.namespace.clone_from(&before.namespace);
    let is_fixed = !request.name.is_empty() || request.served.is_some_and(|served| served.is_action);
    if is_fixed && new.name != before.name {
        ApiError::unless_valid(About::kind(resource, &new.name), |problems| {
            problems.at("metadata.name").invalid(&new.name, "field is immutable, and a webhook changed it");
        })?;
    }
    let Some(old) = request.old.map(Object::metadata) else { return Ok(()) };
    if !["", &before.resource_version, &old.resource_version].contains(&&*new.resource_version) {
        let why = "a webhook changed the resourceVersion to one that the object does not have";
        return Err(ApiError::conflict(About::object(resource, &old.name), why));
    }
    Ok(())
}

/// Entries that cannot be read would make the object forget who owns what.
fn keep_managers(request: &Request, new: &mut ObjectMeta, before: &ObjectMeta) {
    if new.managed_fields.is_empty() || new.managed_fields == before.managed_fields {
        return;
    }
    new.managed_fields = ownership::starting_entries(std::mem::take(&mut new.managed_fields), &[]);
    if new.managed_fields.is_empty() {
        request.notes.warn("a mutating webhook left metadata.managedFields invalid, so its change to them is ignored");
        new.managed_fields.clone_from(&before.managed_fields);
    }
}
