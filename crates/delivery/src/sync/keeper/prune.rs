//! Deletes what a Sync has created, and Git no longer has.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use setpoint_api::Time;
use setpoint_api::meta::v1::{ObjectMeta, OwnerReference};
use setpoint_manifest::Stage;
use setpoint_reconcile::{Discovery, Error, Query, Resource};

use super::super::release::{Release, Scope};
use super::link::{Link, Lost, Setback, answered};
use crate::address::Address;
use crate::condition::listed;

/// The annotations, and their values, that keep an object.
const KEEP: [(&str, &str); 2] = [("setpoint.dev/prune", "false"), ("helm.sh/resource-policy", "keep")];
/// What a cluster puts in each namespace by itself: a resource, and a name unless it is all of them.
const FURNITURE: [(&str, &str); 5] = [
    ("serviceaccounts", "default"),
    ("configmaps", "kube-root-ca.crt"),
    ("events", ""),
    ("events.events.k8s.io", ""),
    ("endpoints", ""),
];
/// How long the ordinary objects wait for a custom one to go. Not for ever, since it may in turn wait for them, as for a
/// pod that uses its claim.
const GRACE: Duration = Duration::from_secs(120);

struct Leftover {
    scope: Scope,
    address: Address,
    metadata: ObjectMeta,
}

/// How far pruning has come.
#[derive(Clone, Debug, PartialEq)]
pub(in super::super) enum Swept {
    /// With the scopes in which objects of the Sync remain that the release lacks.
    Done(BTreeSet<Scope>),
    /// The rest stays until this has gone.
    Awaits(Address),
    Failed(String),
}

impl Leftover {
    /// The controller of a custom object may need any of the others to clean up after it: its pod, or its rights.
    fn is_awaited(&self) -> bool {
        let resource = &self.address.resource;
        resource.built_in().is_none() && Stage::of(resource) == Stage::Ordinary
    }
}

pub(super) async fn sweep(link: &Link, release: &Release, scopes: &BTreeSet<Scope>) -> Result<Swept, Setback> {
    let discovery = link.discover().await?;
    let (mut leftovers, mut left, mut faults) = (Vec::new(), BTreeSet::new(), Vec::new());
    for scope in scopes {
        if discovery.is_stale(&scope.group) {
            left.insert(scope.clone());
        }
        match find(link, release, scope, &discovery).await {
            Ok(found) => leftovers.extend(found),
            // As when a namespace has gone with the rights in it.
            Err(error) if error.code() == Some(403) && !release.recipe.scopes.contains(scope) => {
                link.events
                    .warning("NotPruned", format!("What has left Git may remain{}: {error}", link.whereabouts()));
                left.insert(scope.clone());
            }
            Err(error) => faults.push(answered(error)?.to_string()),
        }
    }
    leftovers.sort_by_key(|it| (Reverse(Stage::of(&it.address.resource)), !it.is_awaited(), it.address.clone()));
    leftovers.dedup_by(|one, other| one.address == other.address);
    let (mut pruned, mut going, mut lingering, mut awaited) = (Vec::new(), Vec::new(), None, None);
    for leftover in leftovers {
        let (is_awaited, Leftover { scope, address, metadata }) = (leftover.is_awaited(), leftover);
        if let Some(since) = metadata.deletion_timestamp {
            going.extend(is_awaited.then_some((since, address)));
            left.extend(is_awaited.then_some(scope));
            continue;
        }
        if KEEP.iter().any(|(name, value)| metadata.annotations.get(name).is_some_and(|its| its == value)) {
            left.insert(scope);
            continue;
        }
        if !is_awaited && !going.is_empty() {
            lingering = latest_present(link, std::mem::take(&mut going)).await?;
        }
        if let Some((_, it)) =
            lingering.as_ref().filter(|(since, _)| waits(&address.resource, Time::now().since(*since)))
        {
            awaited = Some(it.clone());
            continue;
        }
        if let Some(reason) = holds_others(link, &address, &discovery).await? {
            link.events
                .warning("NotPruned", format!("{address} has left Git, and stays{}: {reason}", link.whereabouts()));
            left.insert(scope);
            continue;
        }
        going.extend(is_awaited.then(|| (Time::now(), address.clone())));
        if let Err(error) = address.delete(&link.client, &metadata.uid).await {
            faults.push(format!("{address}: {}", answered(error)?));
        } else {
            // A later commit may remove what it still needs.
            left.extend((is_awaited && !metadata.finalizers.is_empty()).then_some(scope));
            pruned.push(address);
        }
    }
    if !pruned.is_empty() {
        link.events.normal("Pruned", format!("Deleted {}{}", listed(&pruned, pruned.len()), link.whereabouts()));
    }
    if !faults.is_empty() {
        return Err(Setback::Refused(listed(&faults, faults.len())));
    }
    Ok(awaited.map_or(Swept::Done(left), Swept::Awaits))
}

/// Whether objects of `resource` stay, while a custom one has been going for `so_far`. Rights and settings hold up no
/// deletion, so they stay to the end.
fn waits(resource: &Resource, so_far: Duration) -> bool {
    let is_setting = matches!(
        (&*resource.group, &*resource.plural),
        ("", "secrets" | "configmaps") | ("rbac.authorization.k8s.io", _)
    );
    so_far < GRACE || is_setting || Stage::of(resource) < Stage::Ordinary
}

/// Of those that are still there, the last to be deleted.
async fn latest_present(link: &Link, mut going: Vec<(Time, Address)>) -> Result<Option<(Time, Address)>, Error> {
    going.sort();
    for (since, address) in going.into_iter().rev() {
        if link.client.get_metadata(&address.resource, &address.key).await?.is_some() {
            return Ok(Some((since, address)));
        }
    }
    Ok(None)
}

async fn find(link: &Link, release: &Release, scope: &Scope, discovery: &Discovery) -> Result<Vec<Leftover>, Error> {
    let Scope { group, kind, namespace } = scope;
    let served = discovery.resources.iter().find(|it| it.preferred && it.resource.group == *group && it.kind == *kind);
    let Some(resource) = served.map(|served| &served.resource) else { return Ok(Vec::new()) };
    let objects = match link.client.list_metadata(resource, &link.marks.query(namespace)).await {
        Err(error) if error.is_not_found() => Vec::new(),
        objects => objects?,
    };
    let leftovers = objects.into_iter().map(|object| object.metadata).filter_map(|metadata| {
        let address = Address::new(resource, kind, &metadata.namespace, &metadata.name);
        let has_left = !release.has(group, kind, &address.key);
        (has_left && link.marks.has_created_listed(&address, &metadata)).then(|| Leftover {
            scope: scope.clone(),
            address,
            metadata,
        })
    });
    Ok(leftovers.collect())
}

/// Deleting a namespace or a definition deletes all that is in it. Says what that would be, or why it is not known.
pub(super) async fn holds_others(
    link: &Link,
    address: &Address,
    discovery: &Discovery,
) -> Result<Option<String>, Lost> {
    let (stage, name) = (Stage::of(&address.resource), address.key.name());
    let kinds = discovery.resources.iter().filter(|it| it.preferred && it.supports(&["list", "delete"]));
    let (kinds, query): (Vec<_>, _) = match stage {
        Stage::Namespace => (kinds.filter(|it| it.resource.namespaced).collect(), Query::in_namespace(name)),
        // A Blueprint waits for its instances by itself.
        Stage::Definition if address.kind != "Blueprint" => {
            (kinds.filter(|it| it.resource.to_string() == name).collect(), Query::default())
        }
        _ => return Ok(None),
    };
    if kinds.is_empty() || (stage == Stage::Namespace && !discovery.stale.is_empty()) {
        return Ok(Some("it is not known to be empty, since not every kind is served".into()));
    }
    let lives_here = |owner: &OwnerReference| {
        discovery.find(&owner.api_version, &owner.kind).is_some_and(|it| it.resource.namespaced)
    };
    for kind in kinds {
        let resource = kind.resource.to_string();
        if FURNITURE.contains(&(&resource, "")) {
            continue;
        }
        let objects = match link.client.list_metadata(&kind.resource, &query).await {
            Ok(objects) => objects,
            Err(error) if error.is_not_found() => continue,
            Err(error) => return Ok(Some(format!("it is not known to be empty: {}", answered(error)?))),
        };
        // What has all its owners in the same namespace goes with them, and they are judged by themselves.
        let stays = |it: &ObjectMeta| {
            let is_part = stage == Stage::Namespace
                && !it.owner_references.is_empty()
                && it.owner_references.iter().all(lives_here);
            !it.is_deleting() && !is_part && !FURNITURE.contains(&(&resource, &it.name))
        };
        if let Some(other) = objects.iter().map(|it| &it.metadata).find(|it| stays(it)) {
            return Ok(Some(format!("{} {} would go with it", kind.kind, other.name)));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use setpoint_api::table;

    use super::*;

    #[test]
    fn what_may_hold_up_a_custom_object_does_not_wait_for_it_for_ever() {
        let waits_after =
            |kind: &str, so_far| waits(&table::resources().find(|it| it.kind == kind).unwrap().into(), so_far);
        for kind in ["Deployment", "Pod", "PersistentVolumeClaim", "Service"] {
            assert!(waits_after(kind, GRACE / 2) && !waits_after(kind, GRACE), "{kind}");
        }
        for kind in ["Secret", "RoleBinding", "ClusterRole", "ServiceAccount", "CustomResourceDefinition", "Namespace"]
        {
            assert!(waits_after(kind, GRACE * 1000), "{kind}");
        }
    }
}
