//! The objects that a cluster needs once it has real nodes. Until then its roles are exactly Kubernetes' own.

use std::time::Duration;

use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule, RoleRef, Subject};
use setpoint_api::storage::v1::StorageClass;
use setpoint_reconcile::{Client, Error, Key, Query, Write};

use super::join;

/// The group of the tokens that `setpoint token` makes.
pub(super) const JOINERS: &str = "system:bootstrappers:setpoint";
const NODES: &str = "system:nodes";
const NETWORK_ROLE: &str = "setpoint:node-network";
const RBAC: &str = "rbac.authorization.k8s.io";
const DEFAULT_CLASS: &str = "storageclass.kubernetes.io/is-default-class";

/// A role's groups of verbs, API groups and resources.
type Rules = &'static [(&'static [&'static str], &'static str, &'static [&'static str])];

const FOLLOW: &[&str] = &["list", "watch"];
/// What a node's network reads, beyond a node's own rights.
const NETWORK_RULES: Rules = &[
    (FOLLOW, "", &["namespaces", "nodes", "pods"]),
    (FOLLOW, "discovery.k8s.io", &["endpointslices"]),
    (FOLLOW, "networking.k8s.io", &["networkpolicies", "servicecidrs"]),
];
const METRICS_RULES: Rules = &[(&["get", "list"], "metrics.k8s.io", &["nodes", "pods"])];
/// The controller that tells a node which of its local volumes to delete.
const RECLAIMER: &str = "local-volume-reclaimer";
const RECLAIMER_RULES: Rules = &[(&["patch"], "", &["nodes"])];

/// Makes the roles that real nodes call for, and the first time the default StorageClass.
pub(super) async fn equip(admin: &Client) -> Result<(), Error> {
    // The role follows the class, and so marks that it was made. A class that a user deletes stays away.
    if admin.get::<ClusterRole>(&Key::cluster(NETWORK_ROLE)).await?.is_none() {
        add_storage_class(admin).await?;
    }
    grant(admin, role(NETWORK_ROLE, NETWORK_RULES)).await?;
    bind(admin, NETWORK_ROLE, NETWORK_ROLE, group(NODES)).await?;

    let mut metrics = role("setpoint:metrics-reader", METRICS_RULES);
    metrics.metadata.labels.insert(format!("{RBAC}/aggregate-to-view"), "true".into());
    grant(admin, metrics).await?;

    let name = format!("setpoint:{RECLAIMER}");
    grant(admin, role(&name, RECLAIMER_RULES)).await?;
    let account = Subject {
        kind: "ServiceAccount".into(),
        namespace: "kube-system".into(),
        name: RECLAIMER.into(),
        ..Subject::default()
    };
    bind(admin, &name, &name, account).await
}

/// The same, if `client` may. A node must start even so, since the webhook that is in the way may be one of its pods.
pub(crate) async fn equip_soon(client: &Client) {
    let client = client.clone();
    let work = tokio::spawn(async move {
        for failures in 0.. {
            match equip(&client).await {
                Ok(()) => return,
                Err(error) if error.code() == Some(403) => {
                    return tracing::info!(%error, "leaving the nodes' roles and StorageClass to an administrator");
                }
                Err(error) => tracing::warn!(%error, "cannot make the nodes' roles and StorageClass yet"),
            }
            tokio::time::sleep(join::pause_after(failures)).await;
        }
    });
    // Waiting spares the network a refusal of its first lists.
    _ = tokio::time::timeout(Duration::from_secs(1), work).await;
}

/// Lets a token's holder have a node's certificate, and lets each node renew its own.
pub(super) async fn allow_joining(admin: &Client) -> Result<(), Error> {
    let approval = "system:certificates.k8s.io:certificatesigningrequests";
    bind(admin, "setpoint:node-join", "system:node-bootstrapper", group(JOINERS)).await?;
    bind(admin, "setpoint:node-join-approval", &format!("{approval}:nodeclient"), group(JOINERS)).await?;
    bind(admin, "setpoint:node-renewal", &format!("{approval}:selfnodeclient"), group(NODES)).await
}

fn role(name: &str, rules: Rules) -> ClusterRole {
    let strings = |items: &[&str]| Vec::from_iter(items.iter().map(|item| (*item).to_owned()));
    let rules = rules.iter().map(|(verbs, group, resources)| PolicyRule {
        api_groups: strings(&[group]),
        resources: strings(resources),
        verbs: Some(strings(verbs)),
        ..PolicyRule::default()
    });
    ClusterRole { metadata: ObjectMeta::named("", name), rules: Some(rules.collect()), ..ClusterRole::default() }
}

/// Makes the role, or adds the rules that it lacks, as after an upgrade.
async fn grant(admin: &Client, wanted: ClusterRole) -> Result<(), Error> {
    let Some(mut role) = admin.get::<ClusterRole>(&Key::of(&wanted)).await? else {
        return create(admin, Write::create(wanted)).await;
    };
    let rules = role.rules.get_or_insert_default();
    let missing = Vec::from_iter(wanted.rules.into_iter().flatten().filter(|rule| !rules.contains(rule)));
    if missing.is_empty() {
        return Ok(());
    }
    rules.extend(missing);
    admin.write(&Write::update(role)).await.map(drop)
}

fn group(name: &str) -> Subject {
    Subject { api_group: RBAC.into(), kind: "Group".into(), name: name.into(), ..Subject::default() }
}

async fn add_storage_class(admin: &Client) -> Result<(), Error> {
    let classes = admin.list::<StorageClass>(&Query::default()).await?;
    let is_default =
        |class: &StorageClass| class.metadata.annotations.get(DEFAULT_CLASS).is_some_and(|it| it == "true");
    let mut class = StorageClass {
        metadata: ObjectMeta::named("", "local"),
        provisioner: "setpoint.dev/local".into(),
        volume_binding_mode: Some("WaitForFirstConsumer".into()),
        ..StorageClass::default()
    };
    if !classes.iter().any(is_default) {
        class.metadata.annotations.insert(DEFAULT_CLASS.into(), "true".into());
    }
    create(admin, Write::create(class)).await
}

async fn bind(admin: &Client, name: &str, role: &str, subject: Subject) -> Result<(), Error> {
    let binding = ClusterRoleBinding {
        metadata: ObjectMeta::named("", name),
        role_ref: RoleRef { api_group: RBAC.into(), kind: "ClusterRole".into(), name: role.into() },
        subjects: vec![subject],
        ..ClusterRoleBinding::default()
    };
    create(admin, Write::create(binding)).await
}

/// What exists already is left as it is.
async fn create(admin: &Client, write: Write) -> Result<(), Error> {
    match admin.write(&write).await {
        Err(error) if !error.is_conflict() => Err(error),
        _ => Ok(()),
    }
}
