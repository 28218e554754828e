//! A node gets a token only for one of its pods, and only for an audience that the pod needs.

use setpoint_api::authentication::v1::TokenRequest;
use setpoint_api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod, Volume};
use setpoint_api::storage::v1::CSIDriver;
use setpoint_kinds::rbac::Access;
use setpoint_kinds::uses;

use super::{Verdict, Write, pods};
use crate::admission::Request;
use crate::authz::Question;
use crate::error::ApiError;

/// Grants an audience that no pod names. The audience stands in the place of the resource.
const AUDIENCE_VERB: &str = "request-serviceaccounts-token-audience";

/// The CSI driver of a pod's or a PersistentVolume's source, counting those that took over from built-in types.
macro_rules! driver_of {
    ($source:expr) => {{
        let successors = [
            ($source.aws_elastic_block_store.is_some(), "ebs.csi.aws.com"),
            ($source.azure_disk.is_some(), "disk.csi.azure.com"),
            ($source.azure_file.is_some(), "file.csi.azure.com"),
            ($source.cinder.is_some(), "cinder.csi.openstack.org"),
            ($source.gce_persistent_disk.is_some(), "pd.csi.storage.gke.io"),
            ($source.portworx_volume.is_some(), "pxd.portworx.com"),
            ($source.vsphere_volume.is_some(), "csi.vsphere.vmware.com"),
        ];
        let successor = successors.into_iter().find_map(|(is_set, driver)| is_set.then_some(driver));
        $source.csi.as_ref().map(|csi| &*csi.driver).or(successor).map(String::from)
    }};
}

pub(super) async fn check(write: &Write<'_>, TokenRequest { spec, .. }: &TokenRequest) -> Verdict {
    let bound = spec.bound_object_ref.as_deref().filter(|bound| {
        bound.api_version == "v1" && bound.kind == "Pod" && !bound.name.is_empty() && !bound.uid.is_empty()
    });
    let bound = bound.ok_or_else(|| write.refuse("may only ask for tokens that are bound to a pod, with its uid"))?;
    let pod: Pod = write.find(&bound.name)?;
    write.require(bound.uid == pod.metadata.uid, "asks for a token for an earlier pod of that name")?;
    pods::check_own(write, &pod)?;

    let audience = match spec.audiences() {
        [] => "",
        [audience] => audience,
        _ => return Err(write.refuse("may ask for at most one audience")),
    };
    let needs = Vec::from_iter(pod.spec.volumes.iter().map(|volume| needs_audience(write, &pod, volume, audience)));
    if needs.iter().any(|need| matches!(need, Ok(true))) {
        return Ok(());
    }
    if let Some(missing) = needs.into_iter().find_map(Result::err) {
        let why = &missing.0.message;
        return Err(write.refuse(format_args!("cannot be shown to need the audience {audience:?}: {why}")));
    }
    let Request { server, user, namespace, name, .. } = *write.request;
    let access = Access::Resource { verb: AUDIENCE_VERB, group: "", resource: audience, subresource: "", name };
    if (Question { version: "v1", ..Question::new(user, namespace, access) }).is_allowed(server).await {
        return Ok(());
    }
    Err(write.refuse(format_args!("is not authorized to request tokens for audience {audience:?}")))
}

/// An error names an object on the way from the volume to its driver that does not exist.
fn needs_audience(write: &Write, pod: &Pod, volume: &Volume, audience: &str) -> Result<bool, ApiError> {
    if let Some(projected) = &volume.volume_source.projected {
        let mut tokens = projected.sources().iter().filter_map(|part| part.service_account_token.as_ref());
        return Ok(tokens.any(|token| token.audience == audience));
    }
    let driver = match uses::claim_of(pod, volume) {
        Some(claim) => {
            let claim: PersistentVolumeClaim = write.find(&claim)?;
            let source = write.find::<PersistentVolume>(&claim.spec.volume_name)?.spec.persistent_volume_source;
            driver_of!(source)
        }
        None => driver_of!(volume.volume_source),
    };
    let Some(driver) = driver else { return Ok(false) };
    Ok(write.find::<CSIDriver>(&driver)?.spec.token_requests.iter().any(|token| token.audience == audience))
}
