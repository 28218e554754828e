//! What every cluster has: the system namespaces, and the default roles and bindings.
//!
//! All of it goes through the ordinary write path, as the user `system:apiserver`.

use std::sync::{Arc, Weak};

use futures_util::future::try_join_all;
use futures_util::try_join;
use setpoint_api::core::v1::{Namespace, Service};
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, Subject};
use setpoint_api::{Kind, Object, json};
use setpoint_kinds::rbac;
use setpoint_store::{Scope, Watch};

use crate::StartError;
use crate::error::ApiError;
use crate::route::Verb;
use crate::server::{Call, Shared};
use crate::write::Write;

/// The only system namespace that can be deleted. It comes back.
const LEASE_NAMESPACE: &str = "kube-node-lease";
const NAMESPACES: [&str; 4] = ["default", LEASE_NAMESPACE, "kube-public", "kube-system"];
/// With the value `false`, an administrator keeps a default role or binding as they have edited it.
const AUTO_UPDATE: &str = "rbac.authorization.kubernetes.io/autoupdate";

/// Writes are sent together, so that they share the disk's syncs.
pub(crate) async fn run(server: &Arc<Shared>) -> Result<(), StartError> {
    let policy = rbac::default_policy();
    let in_namespaces = async {
        ensure_all(server, NAMESPACES.map(namespace), |_, _| {}).await?;
        try_join!(
            ensure_all(server, policy.roles, |held: &mut Role, wanted| add_rules(&mut held.rules, wanted.rules())),
            ensure_all(server, policy.role_bindings, |held: &mut RoleBinding, wanted| {
                add_subjects(&mut held.subjects, &wanted.subjects);
            }),
        )
    };
    try_join!(
        in_namespaces,
        ensure_all(server, policy.cluster_roles, |held: &mut ClusterRole, wanted| {
            add_rules(&mut held.rules, wanted.rules());
        }),
        ensure_all(server, policy.cluster_role_bindings, |held: &mut ClusterRoleBinding, wanted| {
            add_subjects(&mut held.subjects, &wanted.subjects);
        }),
    )?;
    let ports = server.claims.follow_port_range(&server.store, server.registry.of::<Service>()).await;
    ports.map_err(|cause| StartError::Bootstrap { what: "the node ports".into(), cause: cause.into() })?;

    let scope = Scope { name: Some(LEASE_NAMESPACE.into()), ..Scope::default() };
    if let Ok(watch) = server.registry.of::<Namespace>().collection().watch(server.store.revision(), scope) {
        tokio::spawn(keep_lease_namespace(Arc::downgrade(server), watch));
    }
    Ok(())
}

/// Ends when the store closes.
async fn keep_lease_namespace(server: Weak<Shared>, mut watch: Watch) {
    while let (Ok(()), Some(server)) = (watch.next(&mut Vec::new(), 16).await, server.upgrade()) {
        if let Err(error) = ensure_all(&server, [namespace(LEASE_NAMESPACE)], |_, _| {}).await {
            tracing::warn!(%error);
        }
    }
}

fn namespace(name: &str) -> Namespace {
    Namespace { metadata: ObjectMeta::named("", name), ..Namespace::default() }
}

/// Creates what is missing, and lets `top_up` add to what exists.
async fn ensure_all<K: Kind>(
    server: &Arc<Shared>,
    objects: impl IntoIterator<Item = K>,
    top_up: fn(&mut K, &K),
) -> Result<(), StartError> {
    let served = server.registry.of::<K>();
    let writes = objects.into_iter().filter_map(|wanted| {
        let ObjectMeta { namespace, name, labels, .. } = wanted.metadata();
        let write = match served.collection().get(namespace, name) {
            None => Write::internal(Verb::Create, &wanted),
            Some(stored) => {
                let found: K = json::from_slice(stored.json()).ok()?;
                let mut topped = found.clone();
                top_up(&mut topped, &wanted);
                topped.metadata_mut().labels.extend(labels.clone());
                (topped != found && !is_protected(&found)).then(|| Write::internal(Verb::Update, &topped))?
            }
        };
        Some(send(Call::internal(server, served, namespace, name), write))
    });
    try_join_all(Vec::from_iter(writes)).await.map(drop)
}

async fn send(call: Call, write: Write) -> Result<(), StartError> {
    write.run(&call, &mut Vec::new()).await.map(drop).map_err(|cause: ApiError| StartError::Bootstrap {
        what: format!("the {} {}", call.served.resource().kind, call.name),
        cause: cause.into(),
    })
}

fn is_protected(object: &dyn Object) -> bool {
    object.metadata().annotations.get(AUTO_UPDATE).is_some_and(|value| value == "false")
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
