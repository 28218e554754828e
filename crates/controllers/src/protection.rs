//! Keeps a finalizer on each claim, volume and volume attributes class, and lifts it once a deleted one is unused.

use std::collections::HashSet;
use std::sync::Arc;

use setpoint_api::Kind;
use setpoint_api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod, Volume};
use setpoint_api::storage::v1::VolumeAttributesClass;
use setpoint_placement::volumes::{claim_name, claim_names, is_made_for};
use setpoint_reconcile::{Cache, Decision, Driver, Key, Query, Write};

use crate::Context;
use crate::volumes::{RECHECK, Users};

const CLAIM_FINALIZER: &str = "kubernetes.io/pvc-protection";

/// The key is a namespace, so that claims which are deleted together share one fresh look at its pods.
pub(crate) async fn run_for_claims(context: Context) {
    let driver = context.driver::<String>("pvc-protection-controller");
    let (claims, pods) = (context.caches.of::<PersistentVolumeClaim>(), context.caches.of::<Pod>());
    let is_due = |claim: &PersistentVolumeClaim| is_unsettled(claim, CLAIM_FINALIZER);
    let (for_claims, for_pods) = (driver.queue().clone(), driver.queue().clone());
    claims.on_change(move |_, after| {
        if let Some(claim) = after.filter(|claim| is_due(claim)) {
            for_claims.add(claim.metadata.namespace.clone());
        }
    });
    pods.on_change(move |before, after| {
        if let Some(pod) = before.filter(|_| after.is_none_or(|pod| is_shut_down(pod)))
            && claim_names(pod).next().is_some()
        {
            for_pods.add(pod.metadata.namespace.clone());
        }
    });
    tokio::join!(claims.synced(), pods.synced());
    let due = claims.index(move |claim| Vec::from_iter(is_due(claim).then(|| claim.metadata.namespace.clone())));
    let (users, client) = (Users::new(&pods), driver.client().clone());
    let step = move |namespace: String, _| {
        let (mut claims, client) = (due.get(&namespace), client.clone());
        let is_held = |claim: &PersistentVolumeClaim| users.of(&Key::of(claim)).iter().any(|pod| holds(pod, claim));
        claims.retain(|claim| !(claim.metadata.is_deleting() && is_held(claim)));
        async move {
            // The cache may not show a pod that has just been given a node, and a claim cannot be brought back.
            let any_goes = claims.iter().any(|claim| claim.metadata.is_deleting());
            let fresh = if any_goes { client.list(&Query::in_namespace(&namespace)).await? } else { Vec::new() };
            Ok(decide_for_claims(&claims, &fresh))
        }
    };
    driver.run_async(step).await;
}

/// No pod in the cache holds any of `claims`; `pods` are all that their namespace has now.
fn decide_for_claims(claims: &[Arc<PersistentVolumeClaim>], pods: &[Pod]) -> Decision {
    let named: HashSet<_> = pods.iter().flat_map(claim_names).collect();
    let is_used = |claim: &PersistentVolumeClaim| {
        named.contains(claim.metadata.name.as_str()) && pods.iter().any(|pod| holds(pod, claim))
    };
    let writes: Vec<_> = claims.iter().filter_map(|claim| settle(&**claim, CLAIM_FINALIZER, is_used)).collect();
    let recheck = (writes.len() < claims.len()).then_some(RECHECK);
    Decision::new(writes).wake_after(recheck)
}

pub(crate) async fn run_for_volumes(context: Context) {
    let (driver, is_used) =
        (context.driver("pv-protection-controller"), |volume: &PersistentVolume| volume.status.phase == "Bound");
    guard(driver, context.caches.of(), "kubernetes.io/pv-protection", is_used).await;
}

pub(crate) async fn run_for_classes(context: Context) {
    let driver = context.driver("volumeattributesclass-protection-controller");
    let (claims, volumes) = (context.caches.of::<PersistentVolumeClaim>(), context.caches.of::<PersistentVolume>());
    let (for_claims, for_volumes) = (driver.queue().clone(), driver.queue().clone());
    claims.on_change(move |before, _| {
        before.into_iter().flat_map(|claim| classes_of(claim)).for_each(|name| for_claims.add(Key::cluster(name)));
    });
    volumes.on_change(move |before, _| {
        if let Some(name) = before.and_then(|volume| volume.spec.volume_attributes_class_name.as_ref()) {
            for_volumes.add(Key::cluster(name));
        }
    });
    tokio::join!(claims.synced(), volumes.synced());
    let claims = claims.index(|claim| classes_of(claim).cloned().collect());
    let volumes = volumes.index(|volume| Vec::from_iter(volume.spec.volume_attributes_class_name.clone()));
    let is_used =
        move |class: &VolumeAttributesClass| volumes.has(&class.metadata.name) || claims.has(&class.metadata.name);
    guard(driver, context.caches.of(), "kubernetes.io/vac-protection", is_used).await;
}

async fn guard<K: Kind>(
    driver: Driver<Key>,
    objects: Cache<K>,
    finalizer: &'static str,
    is_used: impl Fn(&K) -> bool + Send + Sync + 'static,
) {
    objects.wake(driver.queue());
    objects.synced().await;
    driver.run(move |key, _| Decision::new(objects.get(key).and_then(|it| settle(&*it, finalizer, &is_used)))).await;
}

/// Whether it lacks the finalizer, or waits for that to be lifted.
fn is_unsettled(object: &impl Kind, finalizer: &str) -> bool {
    object.metadata().is_deleting() == object.metadata().has_finalizer(finalizer)
}

fn settle<K: Kind>(object: &K, finalizer: &str, is_used: impl Fn(&K) -> bool) -> Option<Write> {
    let is_deleting = object.metadata().is_deleting();
    if !is_unsettled(object, finalizer) || (is_deleting && is_used(object)) {
        return None;
    }
    let mut changed = object.clone();
    let finalizers = &mut changed.metadata_mut().finalizers;
    finalizers.retain(|held| held != finalizer);
    finalizers.extend((!is_deleting).then(|| finalizer.into()));
    Some(Write::update(changed))
}

/// A pod without a node cannot have mounted anything, and will not be scheduled with a claim that is being deleted.
fn holds(pod: &Pod, claim: &PersistentVolumeClaim) -> bool {
    // A pod's own claim is deleted with it, and the pod may in turn be waiting for its dependents. That is so for an
    // ephemeral volume, and for the claims of a pod that a StatefulSet has scaled away.
    if is_shut_down(pod) && claim.metadata.owner_references.iter().any(|owner| owner.uid == pod.metadata.uid) {
        return false;
    }
    let mounts = |volume: &Volume| {
        claim_name(pod, volume).is_some_and(|name| name == claim.metadata.name)
            && (volume.volume_source.ephemeral.is_none() || is_made_for(claim, pod))
    };
    !pod.spec.node_name.is_empty() && pod.spec.volumes.iter().any(mounts)
}

/// Its node has finished with it, and only finalizers keep it.
fn is_shut_down(pod: &Pod) -> bool {
    pod.metadata.is_deleting() && pod.metadata.deletion_grace_period_seconds == Some(0)
}

fn classes_of(claim: &PersistentVolumeClaim) -> impl Iterator<Item = &String> {
    let (spec, status) = (&claim.spec, &claim.status);
    let target = status.modify_volume_status.as_ref().map(|change| &change.target_volume_attributes_class_name);
    spec.volume_attributes_class_name.iter().chain(&status.current_volume_attributes_class_name).chain(target)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::{at, object};

    #[test]
    fn the_finalizer_stays_until_a_deleted_object_is_unused() {
        for (is_deleting, held, is_used, written) in [
            (false, vec!["other"], false, Some("other guard")),
            (false, vec!["guard"], false, None),
            (true, vec!["guard"], true, None),
            (true, vec!["guard", "other"], false, Some("other")),
            (true, vec!["other"], false, None),
        ] {
            let deleted = is_deleting.then(|| at(0).to_string());
            let volume: PersistentVolume =
                object(json!({"metadata": {"finalizers": held, "deletionTimestamp": deleted}}));
            let write = settle(&volume, "guard", |_| is_used);
            let left = write.as_ref().map(|write| write.object::<PersistentVolume>().unwrap());
            assert_eq!(left.map(|it| it.metadata.finalizers.join(" ")).as_deref(), written, "{held:?}");
        }
    }

    #[test]
    fn a_pod_that_only_a_fresh_list_shows_keeps_its_claim() {
        let deleted = |name: &str| {
            let metadata =
                json!({"name": name, "deletionTimestamp": at(0).to_string(), "finalizers": [CLAIM_FINALIZER]});
            Arc::new(object(json!({"metadata": metadata})))
        };
        let volumes = json!([{"persistentVolumeClaim": {"claimName": "used"}}]);
        let pods = [object(json!({"spec": {"nodeName": "one", "volumes": volumes}}))];
        let decision = decide_for_claims(&[deleted("used"), deleted("idle")], &pods);
        assert_eq!(decision.summary(), ["update persistentvolumeclaims idle"]);
        assert_eq!(decision.wake(), Some(RECHECK));
        assert_eq!(decide_for_claims(&[deleted("idle")], &pods).wake(), None);
    }

    #[test]
    fn a_claim_is_held_by_a_scheduled_pod_that_names_or_owns_it() {
        let claim =
            object(json!({"metadata": {"name": "web-data", "ownerReferences": [{"uid": "web", "controller": true}]}}));
        let (named, own) =
            (json!({"persistentVolumeClaim": {"claimName": "web-data"}}), json!({"name": "data", "ephemeral": {}}));
        let other = json!({"persistentVolumeClaim": {"claimName": "other"}});
        let since = at(0).to_string();
        let going = |uid: &str, grace: u32| json!({"name": "web", "uid": uid, "deletionTimestamp": since, "deletionGracePeriodSeconds": grace});
        let live = |uid: &str| -> Value { json!({"name": "web", "uid": uid}) };
        for (metadata, node, volume, expected) in [
            (live("web"), "one", &named, true),
            (live("web"), "", &named, false),
            (live("web"), "one", &other, false),
            (going("stranger", 0), "one", &named, true),
            (going("web", 30), "one", &named, true),
            (going("web", 0), "one", &named, false),
            (live("web"), "one", &own, true),
            (live("successor"), "one", &own, false),
            (going("web", 0), "one", &own, false),
        ] {
            let pod = object(json!({"metadata": metadata, "spec": {"nodeName": node, "volumes": [volume]}}));
            assert_eq!(holds(&pod, &claim), expected, "{metadata} {node} {volume}");
        }
    }
}
