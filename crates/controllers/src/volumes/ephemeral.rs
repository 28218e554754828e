//! Makes the claim for each of a pod's generic ephemeral volumes. The pod owns it, so it is collected with the pod.

use std::sync::Arc;

use setpoint_api::Kind;
use setpoint_api::core::v1::{PersistentVolumeClaim, PersistentVolumeClaimTemplate, Pod};
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_placement::volumes::{claim_name, is_made_for};
use setpoint_reconcile::{Decision, Key, Note, Write};

use crate::Context;

pub(crate) async fn run(context: Context) {
    let driver = context.driver_signing("ephemeral-volume-controller", "ephemeral_volume");
    let (pods, claims) = (context.caches.of::<Pod>(), context.caches.of::<PersistentVolumeClaim>());
    let (for_pods, for_claims) = (driver.queue().clone(), driver.queue().clone());
    // A pod's volumes never change.
    pods.on_change(move |before, after| {
        if let Some(pod) = after.filter(|pod| before.is_none() && templates(pod).next().is_some()) {
            for_pods.add(Key::of(&**pod));
        }
    });
    let users = pods.index(|pod| templates(pod).map(|(_, claim, _)| claim.to_string()).collect());
    claims.on_change(move |before, after| {
        if let (Some(gone), None) = (before, after) {
            users.get(&Key::of(&**gone).to_string()).iter().for_each(|pod| for_claims.add(Key::of(&**pod)));
        }
    });
    tokio::join!(pods.synced(), claims.synced());
    driver.run(move |key, _| pods.get(key).map(|pod| decide(&pod, |key| claims.get(key))).unwrap_or_default()).await;
}

pub(super) fn decide(pod: &Pod, claim_at: impl Fn(&Key) -> Option<Arc<PersistentVolumeClaim>>) -> Decision {
    let (mut decision, mut creates) = (Decision::default(), Vec::new());
    for (volume, key, template) in templates(pod).filter(|_| !pod.metadata.is_deleting()) {
        let failure = |why: String| Note::warning(pod, "FailedBinding", format!("ephemeral volume {volume}: {why}"));
        match claim_at(&key) {
            Some(claim) if is_made_for(&claim, pod) => {}
            Some(_) => decision = decision.note(failure(format!("claim {key} was not created for this pod"))),
            None => {
                let failure = failure(format!("cannot create claim {key}: "));
                creates.push(Write::create(claim(pod, &key, template)).on_failure(failure));
            }
        }
    }
    // A claim goes when its pod has gone, and the cache of claims may show that first.
    if creates.is_empty() { decision } else { decision.then(creates).if_still_live(pod) }
}

/// The name of each ephemeral volume, where its claim belongs, and what that is made from.
fn templates(pod: &Pod) -> impl Iterator<Item = (&str, Key, &PersistentVolumeClaimTemplate)> {
    pod.spec.volumes.iter().filter_map(|volume| {
        let template = volume.volume_source.ephemeral.as_ref()?.volume_claim_template.as_deref()?;
        Some((volume.name.as_str(), Key::new(&pod.metadata.namespace, &claim_name(pod, volume)?), template))
    })
}

fn claim(pod: &Pod, key: &Key, template: &PersistentVolumeClaimTemplate) -> PersistentVolumeClaim {
    let metadata = ObjectMeta {
        labels: template.metadata.labels.clone(),
        annotations: template.metadata.annotations.clone(),
        owner_references: vec![pod.controller_reference()],
        ..ObjectMeta::named(key.namespace(), key.name())
    };
    PersistentVolumeClaim { metadata, spec: template.spec.clone(), ..PersistentVolumeClaim::default() }
}
