//! ServiceAccount: a new pod runs as an account that exists, and gets that account's token and pull secrets.

use std::collections::HashSet;
use std::sync::Arc;

use setpoint_api::core::v1::{
    ConfigMapProjection, DownwardAPIProjection, DownwardAPIVolumeFile, EnvFromSource, EnvVar, KeyToPath,
    LocalObjectReference, ObjectFieldSelector, Pod, PodSpec, ProjectedVolumeSource, ServiceAccount,
    ServiceAccountTokenProjection, Volume, VolumeMount, VolumeProjection, VolumeSource,
};
use setpoint_api::{Object, names};

use super::{Request, Verdict, forbid};
use crate::Refusal;
use crate::core::pod::{is_mirror, planned, planned_mut};
use crate::uses::{self, Used};

/// The account of a pod that names none.
pub const DEFAULT_ACCOUNT: &str = "default";
const VOLUME_PREFIX: &str = "kube-api-access-";
const MOUNT_PATH: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
/// The odd seconds mark a token that the server may extend.
const TOKEN_SECONDS: i64 = 3607;
/// An account with this annotation lets its pods use only the Secrets that it lists.
const ENFORCE_SECRETS: &str = "kubernetes.io/enforce-mountable-secrets";

pub(super) fn mutate(sent: &mut dyn Object, request: &Request) -> Verdict {
    let Some(pod) = sent.downcast_mut::<Pod>().filter(|_| request.creates()) else { return Ok(()) };
    if is_mirror(&pod.metadata) {
        return check_mirror(pod);
    }
    if pod.spec.service_account_name.is_empty() {
        (pod.spec.service_account_name, pod.spec.service_account) = (DEFAULT_ACCOUNT.into(), DEFAULT_ACCOUNT.into());
    }
    let (account, spec) = (account_of(pod, request)?, &mut pod.spec);
    if spec.automount_service_account_token.or(account.automount_service_account_token).unwrap_or(true) {
        mount_token(spec);
    }
    if spec.image_pull_secrets.is_empty() {
        spec.image_pull_secrets.clone_from(&account.image_pull_secrets);
    }
    check_secrets(spec, &account)
}

pub(super) fn validate(new: &dyn Object, request: &Request) -> Verdict {
    let Some(pod) = new.downcast_ref::<Pod>() else { return Ok(()) };
    if request.subresource == "ephemeralcontainers" {
        let added = pod.spec.ephemeral_containers.iter().map(|it| &it.ephemeral_container_common);
        let used = added.flat_map(|container| secrets_in_environment(&container.env, &container.env_from));
        check_listed(used, &*account_of(pod, request)?)
    } else if !request.creates() {
        Ok(())
    } else if is_mirror(&pod.metadata) {
        check_mirror(pod)
    } else {
        check_secrets(&pod.spec, &*account_of(pod, request)?)
    }
}

fn account_of(pod: &Pod, request: &Request) -> Result<Arc<ServiceAccount>, Refusal> {
    let (namespace, name) = (&pod.metadata.namespace, &pod.spec.service_account_name);
    // Installers match on this sentence to know that they should try again.
    let missing =
        format_args!("error looking up service account {namespace}/{name}: serviceaccount {name:?} not found");
    request.get(namespace, name).map_or_else(|| forbid(missing), Ok)
}

/// Leaves alone a container that has something else at the token's path.
fn mount_token(spec: &mut PodSpec) {
    let own = spec.volumes.iter().map(|volume| &volume.name).find(|name| name.starts_with(VOLUME_PREFIX)).cloned();
    let name = own.clone().unwrap_or_else(|| names::generate(VOLUME_PREFIX));
    let mount = VolumeMount { name, read_only: true, mount_path: MOUNT_PATH.into(), ..VolumeMount::default() };
    let mut is_used = false;
    for mounts in planned_mut(spec).map(|container| &mut container.volume_mounts) {
        if !mounts.iter().any(|given| given.mount_path == MOUNT_PATH) {
            mounts.push(mount.clone());
            is_used = true;
        }
    }
    if is_used && own.is_none() {
        spec.volumes.push(Volume { name: mount.name, volume_source: token_source() });
    }
}

/// The token, the cluster's authority and the namespace: all that a client in a pod needs.
fn token_source() -> VolumeSource {
    let token = ServiceAccountTokenProjection {
        expiration_seconds: Some(TOKEN_SECONDS),
        path: "token".into(),
        ..Default::default()
    };
    let authority = ConfigMapProjection {
        local_object_reference: LocalObjectReference { name: "kube-root-ca.crt".into() },
        items: vec![KeyToPath { key: "ca.crt".into(), path: "ca.crt".into(), mode: None }],
        optional: None,
    };
    let field = ObjectFieldSelector { api_version: "v1".into(), field_path: "metadata.namespace".into() };
    let file = DownwardAPIVolumeFile { path: "namespace".into(), field_ref: Some(field.into()), ..Default::default() };
    let sources = vec![
        VolumeProjection { service_account_token: Some(token.into()), ..Default::default() },
        VolumeProjection { config_map: Some(authority.into()), ..Default::default() },
        VolumeProjection {
            downward_api: Some(DownwardAPIProjection { items: vec![file] }.into()),
            ..Default::default()
        },
    ];
    let projected = ProjectedVolumeSource { sources: Some(sources), default_mode: Some(0o644) };
    VolumeSource { projected: Some(projected.into()), ..VolumeSource::default() }
}

/// A node may read what its pods use, so a pod that a node creates must use nothing.
fn check_mirror(pod: &Pod) -> Verdict {
    let projected = pod.spec.volumes.iter().filter_map(|volume| volume.volume_source.projected.as_ref());
    if !pod.spec.service_account_name.is_empty() {
        forbid("a mirror pod cannot have a ServiceAccount")
    } else if !pod.spec.image_pull_secrets.is_empty()
        || uses::of_pod(pod).iter().any(|(kind, _)| *kind == Used::Secret)
        || projected.flat_map(|it| it.sources()).any(|part| part.service_account_token.is_some())
    {
        forbid("a mirror pod cannot use Secrets or tokens")
    } else {
        Ok(())
    }
}

fn check_secrets(spec: &PodSpec, account: &ServiceAccount) -> Verdict {
    if !enforces(account) {
        return Ok(());
    }
    check_listed(secrets_of(spec), account)?;
    let listed = HashSet::<&String>::from_iter(account.image_pull_secrets.iter().map(|secret| &secret.name));
    match spec.image_pull_secrets.iter().find(|secret| !listed.contains(&secret.name)) {
        Some(secret) => refuse_secret(&secret.name, account, "imagePullSecrets"),
        None => Ok(()),
    }
}

fn check_listed<'a>(mut used: impl Iterator<Item = &'a String>, account: &ServiceAccount) -> Verdict {
    let listed = HashSet::<&String>::from_iter(account.secrets.iter().map(|secret| &secret.name));
    match used.find(|name| enforces(account) && !listed.contains(name)) {
        Some(name) => refuse_secret(name, account, "secrets"),
        None => Ok(()),
    }
}

fn refuse_secret(name: &str, account: &ServiceAccount, list: &str) -> Verdict {
    let account = &account.metadata.name;
    forbid(format_args!("the ServiceAccount {account} has {ENFORCE_SECRETS}, and {name:?} is not among its {list}"))
}

fn enforces(account: &ServiceAccount) -> bool {
    let value = account.metadata.annotations.get(ENFORCE_SECRETS);
    value.is_some_and(|value| ["1", "t", "T", "true", "True", "TRUE"].contains(&value.as_str()))
}

/// Those of `secret` volumes, and those in the environment of a container that the pod is created with.
fn secrets_of(spec: &PodSpec) -> impl Iterator<Item = &String> {
    let mounted = spec.volumes.iter().filter_map(|volume| Some(&volume.volume_source.secret.as_ref()?.secret_name));
    mounted.chain(planned(spec).flat_map(|container| secrets_in_environment(&container.env, &container.env_from)))
}

fn secrets_in_environment<'a>(env: &'a [EnvVar], from: &'a [EnvFromSource]) -> impl Iterator<Item = &'a String> {
    let single =
        env.iter().filter_map(|it| Some(&it.value_from.as_ref()?.secret_key_ref.as_ref()?.local_object_reference));
    let whole = from.iter().filter_map(|it| Some(&it.secret_ref.as_ref()?.local_object_reference));
    single.chain(whole).map(|secret| &secret.name)
}
