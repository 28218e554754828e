//! Keeps a finalizer on each claim, volume and volume attributes class, and lifts it once a deleted one is unused.

use std::sync::Arc;

use setpoint_api::Kind;
use setpoint_api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod, Volume};
use setpoint_api::storage::v1::VolumeAttributesClass;
use setpoint_reconcile::{Cache, Decision, Driver, Key, Write};

use crate::Context;

pub(crate) async fn run_for_claims(context: Context) {
    let (driver, pods) = (context.driver("pvc-protection-controller"), context.caches.of::<Pod>());
    let queue = driver.queue().clone();
    pods.on_change(move |before, after| {
        if let Some(pod) = before.filter(|_| after.is_none_or(|pod| is_shut_down(pod))) {
            let names = pod.spec.volumes.iter().filter_map(|volume| claim_name(pod, volume));
            names.for_each(|name| queue.add(Key::new(&pod.metadata.namespace, &name)));
        }
    });
    pods.synced().await;
    let is_used = move |claim: &PersistentVolumeClaim| {
        pods.in_namespace(&claim.metadata.namespace).iter().any(|pod| holds(pod, claim))
    };
    guard(driver, context.caches.of(), "kubernetes.io/pvc-protection", is_used).await;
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
    let is_used = move |class: &VolumeAttributesClass| {
        let name = &class.metadata.name;
        volumes.all().iter().any(|volume| volume.spec.volume_attributes_class_name.as_ref() == Some(name))
            || claims.all().iter().any(|claim| classes_of(claim).any(|used| used == name))
    };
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
    let decide = move |object: Arc<K>| decide(&*object, finalizer, &is_used);
    driver.run(move |key, _| objects.get(key).map(&decide).unwrap_or_default()).await;
}

fn decide<K: Kind>(object: &K, finalizer: &str, is_used: impl Fn(&K) -> bool) -> Decision {
    let (is_deleting, is_guarded) = (object.metadata().is_deleting(), object.metadata().has_finalizer(finalizer));
    if is_deleting != is_guarded || (is_deleting && is_used(object)) {
        return Decision::default();
    }
    let mut changed = object.clone();
    let finalizers = &mut changed.metadata_mut().finalizers;
    finalizers.retain(|held| held != finalizer);
    finalizers.extend((!is_deleting).then(|| finalizer.into()));
    Decision::new([Write::update(changed)])
}

/// A pod without a node cannot have mounted anything, and will not be scheduled with a claim that is being deleted.
fn holds(pod: &Pod, claim: &PersistentVolumeClaim) -> bool {
    // A pod's own claim is deleted with it, and the pod may in turn be waiting for its dependents.
    let keeps_own =
        claim.metadata.controller().is_some_and(|owner| owner.uid == pod.metadata.uid) && !is_shut_down(pod);
    let mounts = |volume: &Volume| {
        claim_name(pod, volume).as_ref() == Some(&claim.metadata.name)
            && (volume.volume_source.ephemeral.is_none() || keeps_own)
    };
    !pod.spec.node_name.is_empty() && pod.spec.volumes.iter().any(mounts)
}

fn claim_name(pod: &Pod, volume: &Volume) -> Option<String> {
    let source = &volume.volume_source;
    let named = source.persistent_volume_claim.as_ref().map(|claim| claim.claim_name.clone());
    named.or_else(|| source.ephemeral.as_ref().map(|_| format!("{}-{}", pod.metadata.name, volume.name)))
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
            let decision = decide(&volume, "guard", |_| is_used);
            let left = decision.writes().next().map(|write| write.object::<PersistentVolume>().unwrap());
            assert_eq!(left.map(|it| it.metadata.finalizers.join(" ")).as_deref(), written, "{held:?}");
        }
    }

    #[test]
    fn a_claim_is_held_by_a_scheduled_pod_that_names_or_owns_it() {
        let claim =
            object(json!({"metadata": {"name": "web-data", "ownerReferences": [{"uid": "web", "controller": true}]}}));
        let (named, own) =
            (json!({"persistentVolumeClaim": {"claimName": "web-data"}}), json!({"name": "data", "ephemeral": {}}));
        let other = json!({"persistentVolumeClaim": {"claimName": "other"}});
        let over = json!({"name": "web", "uid": "web", "deletionTimestamp": at(0).to_string(), "deletionGracePeriodSeconds": 0});
        let live = |uid: &str| -> Value { json!({"name": "web", "uid": uid}) };
        for (metadata, node, volume, expected) in [
            (live("web"), "one", &named, true),
            (live("web"), "", &named, false),
            (live("web"), "one", &other, false),
            (over.clone(), "one", &named, true),
            (live("web"), "one", &own, true),
            (live("successor"), "one", &own, false),
            (over, "one", &own, false),
        ] {
            let pod = object(json!({"metadata": metadata, "spec": {"nodeName": node, "volumes": [volume]}}));
            assert_eq!(holds(&pod, &claim), expected, "{metadata} {node} {volume}");
        }
    }
}
