//! OwnerReferencesPermissionEnforcement: owners decide what is collected as garbage, so setting them takes rights.

use setpoint_api::Object;
use setpoint_api::core::v1::Pod;
use setpoint_api::meta::v1::OwnerReference;
use setpoint_kinds::rbac::Access;

use super::Request;
use crate::authz::Question;
use crate::error::ApiError;

pub(super) async fn validate(request: &Request<'_>, new: &dyn Object) -> Result<(), ApiError> {
    let old = request.old.map_or(&[][..], |old| &old.metadata().owner_references);
    // A node's report on a pod may carry owners that are out of date.
    if new.metadata().owner_references == old || (request.is::<Pod>() && request.place.subresource == "status") {
        return Ok(());
    }
    Box::pin(check(request, new, old)).await.map_err(|why| request.forbid(Some(new), why))
}

#[derive(Debug, thiserror::Error)]
enum Missing<'a> {
    #[error("cannot set an ownerRef on a resource you can't delete")]
    Delete,
    #[error("cannot set blockOwnerDeletion: there is no kind {} in {}", .0.kind, .0.api_version)]
    Kind(&'a OwnerReference),
    #[error("cannot set blockOwnerDeletion if an ownerReference refers to a resource you can't set finalizers on")]
    Finalizers,
}

async fn check<'a>(request: &Request<'_>, new: &'a dyn Object, old: &[OwnerReference]) -> Result<(), Missing<'a>> {
    let (names, subresource) = (&request.place.resource, request.place.subresource);
    let (group, resource) = (&names.group, &names.plural);
    let delete = Access::Resource { verb: "delete", group, resource, subresource, name: request.name };
    if request.old.is_some() && !may(request, request.namespace, &names.version, delete).await {
        return Err(Missing::Delete);
    }
    let blocks = |owner: &&OwnerReference| owner.block_owner_deletion == Some(true);
    let blocked: std::collections::HashSet<_> = old.iter().filter(blocks).map(|owner| &owner.uid).collect();
    let added = new.metadata().owner_references.iter().filter(blocks).filter(|owner| !blocked.contains(&owner.uid));
    let added = Vec::from_iter(added);
    if added.is_empty() || may(request, "", "*", finalize("*", "*", "")).await {
        return Ok(());
    }
    for owner in added {
        let found = request.server.find_kind(&owner.api_version, &owner.kind).await.ok_or(Missing::Kind(owner))?;
        let names = &found.place().resource;
        let namespace = if names.namespaced { request.namespace } else { "" };
        if !may(request, namespace, &names.version, finalize(&names.group, &names.plural, &owner.name)).await {
            return Err(Missing::Finalizers);
        }
    }
    Ok(())
}

fn finalize<'a>(group: &'a str, resource: &'a str, name: &'a str) -> Access<'a> {
    Access::Resource { verb: "update", group, resource, subresource: "finalizers", name }
}

async fn may(request: &Request<'_>, namespace: &str, version: &str, access: Access<'_>) -> bool {
    Question { version, ..Question::new(request.user, namespace, access) }.is_allowed(request.server).await
}
