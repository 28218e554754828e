//! What every cluster has, from the system namespaces to the `kubernetes` Service, and what keeps it there.
//!
//! All of it goes through the ordinary write path, as the user `system:apiserver`.

pub(crate) mod api_services;
pub(crate) mod duty;
mod ensure;
mod flow_control;
mod network;
mod presence;
mod trust;

use std::sync::Arc;

use duty::Duty;
use ensure::{Failed, ensure_all};
use futures_util::{FutureExt, try_join};
pub(crate) use network::added_ranges;
pub(crate) use presence::Presence;
use setpoint_api::Kind;
use setpoint_api::core::v1::{Namespace, Service};
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, Subject};
use setpoint_api::scheduling::v1::PriorityClass;
use setpoint_kinds::{SYSTEM_CLASSES, rbac};

use crate::StartError;
use crate::server::Shared;
use crate::write::Claims;

/// The only system namespace that can be deleted. It comes back.
const LEASE_NAMESPACE: &str = "kube-node-lease";
const NAMESPACES: [&str; 4] = ["default", LEASE_NAMESPACE, "kube-public", "kube-system"];
/// With the value `false`, an administrator keeps a default role or binding as they have edited it.
const AUTO_UPDATE: &str = "rbac.authorization.kubernetes.io/autoupdate";

/// Writes go out in two waves, each of which shares a sync of the disk: what stands alone, then what needs it.
pub(crate) async fn run(server: &Arc<Shared>) -> Result<(), StartError> {
    let policy = rbac::default_policy();
    Presence::take_up(server).await;
    network::warn_of_other_ranges(server);
    let in_namespaces = async {
        ensure_all(server, NAMESPACES.map(namespace), |_, _| {}).await?;
        try_join!(
            ensure_defaults(server, policy.roles, |held: &mut Role, wanted| add_rules(&mut held.rules, wanted.rules())),
            ensure_defaults(server, policy.role_bindings, |held: &mut RoleBinding, wanted| {
                add_subjects(&mut held.subjects, &wanted.subjects);
            }),
            Duty::OwnService.take_up(server).map(Ok),
            Duty::Trust.take_up(server).map(Ok),
            Duty::TokenTracking.take_up(server).map(Ok),
        )
    };
    try_join!(
        in_namespaces,
        ensure_defaults(server, policy.cluster_roles, |held: &mut ClusterRole, wanted| {
            add_rules(&mut held.rules, wanted.rules());
        }),
        ensure_defaults(server, policy.cluster_role_bindings, |held: &mut ClusterRoleBinding, wanted| {
            add_subjects(&mut held.subjects, &wanted.subjects);
        }),
        ensure_all(server, SYSTEM_CLASSES.map(priority_class), |_, _| {}),
        ensure_all(server, api_services::built_in(), |_, _| {}),
        Duty::ServiceRange.take_up(server).map(Ok),
        Duty::FlowControl.take_up(server).map(Ok),
    )
    .map_err(|Failed { what, cause }| StartError::Bootstrap { what, cause: cause.into() })?;
    let ports = server.claims.follow_port_range(&server.store, server.registry.of::<Service>()).await;
    ports.map_err(|cause| StartError::Bootstrap { what: "the node ports".into(), cause: cause.into() })?;
    [Duty::LeaseNamespace, Duty::ApiServices].into_iter().for_each(|duty| duty.take_up_later(server));
    tokio::spawn(Claims::guard_addresses(Arc::downgrade(server), server.store.revision()));
    Ok(())
}

/// Takes this server out of the `kubernetes` Service, if there can be others.
pub(crate) async fn leave(server: &Arc<Shared>) {
    if server.store.is_shared() {
        server.presence.leave(&server.store).await;
        let _others_will_see_to_it = network::keep_service(server).await;
    }
}

fn namespace(name: &str) -> Namespace {
    Namespace { metadata: ObjectMeta::named("", name), ..Namespace::default() }
}

fn priority_class((name, value): (&str, i32)) -> PriorityClass {
    let description = format!("For pods that their {} cannot do without.", name.split('-').nth(1).unwrap_or(name));
    PriorityClass { metadata: ObjectMeta::named("", name), value, description, ..PriorityClass::default() }
}

/// For roles and bindings, which an administrator can opt out of the topping up.
async fn ensure_defaults<K: Kind>(server: &Arc<Shared>, objects: Vec<K>, top_up: fn(&mut K, &K)) -> Result<(), Failed> {
    let unless_protected = |held: &mut K, wanted: &K| {
        if held.metadata().annotations.get(AUTO_UPDATE).is_none_or(|value| value != "false") {
            top_up(held, wanted);
            held.metadata_mut().labels.extend(wanted.metadata().labels.clone());
        }
    };
    ensure_all(server, objects, unless_protected).await
}

fn add_rules(held: &mut Option<Vec<PolicyRule>>, wanted: &[PolicyRule]) {
    if held.as_deref().unwrap_or_default() != wanted {
        let missing = rbac::uncovered(&Vec::from_iter(held.iter().flatten()), wanted);
        missing.into_iter().for_each(|rule| held.get_or_insert_default().push(rule));
    }
}

fn add_subjects(held: &mut Vec<Subject>, wanted: &[Subject]) {
    let missing = Vec::from_iter(wanted.iter().filter(|subject| !held.contains(subject)).cloned());
    held.extend(missing);
}
