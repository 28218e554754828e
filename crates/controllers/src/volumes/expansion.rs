//! Says who is to grow a claim that asks for more than it has. The growing is an external resizer's.

use serde_json::json;
use setpoint_api::Quantity;
use setpoint_api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use setpoint_placement::volumes::{InTree, Wants, points_at};
use setpoint_reconcile::{Decision, Key, Note, Patch, Write};

use super::fresh;
use crate::Context;

/// On a claim of an in-tree volume: the CSI driver whose resizer is to act.
const RESIZER: &str = "volume.kubernetes.io/storage-resizer";
const REASON: &str = "ExternalExpanding";

pub(crate) async fn run(context: Context) {
    let driver = context.driver_signing("expand-controller", "volume_expand");
    let claims = context.caches.of::<PersistentVolumeClaim>();
    let (queue, client) = (driver.queue().clone(), driver.client().clone());
    claims.on_change(move |before, after| {
        if let Some(claim) = after
            && goal(claim).is_some_and(|size| before.and_then(|claim| goal(claim)) != Some(size))
        {
            queue.add(Key::of(&**claim));
        }
    });
    claims.synced().await;
    let step = move |key: Key, _| {
        let (claim, client) = (claims.get(&key).filter(|claim| goal(claim).is_some()), client.clone());
        async move {
            let Some(claim) = claim else { return Ok(Decision::default()) };
            // This is rare, and a fresh read needs no second look when a cache is behind.
            let volume = fresh(&client, &Key::cluster(&claim.spec.volume_name)).await?;
            Ok(volume.map(|volume| decide(&claim, &volume)).unwrap_or_default())
        }
    };
    driver.run_async(step).await;
}

/// The size that it is to grow to, if any.
fn goal(claim: &PersistentVolumeClaim) -> Option<Quantity> {
    let has = claim.status.capacity.get("storage").filter(|_| claim.status.phase == "Bound")?;
    Some(Wants::of(claim).size()).filter(|size| size > has)
}

pub(super) fn decide(claim: &PersistentVolumeClaim, volume: &PersistentVolume) -> Decision {
    if goal(claim).is_none() || !points_at(volume, claim) {
        return Decision::default();
    }
    let source = &volume.spec.persistent_volume_source;
    let waiting = "waiting for an external controller to expand this PVC";
    let Some(InTree { plugin, driver, .. }) = InTree::of_volume(source) else {
        return Decision::default().note(match source.flex_volume {
            None => Note::normal(claim, REASON, waiting),
            Some(_) => Note::warning(claim, REASON, format!("{waiting}; Setpoint runs no flexVolume drivers")),
        });
    };
    let is_asked = claim.metadata.annotations.get(RESIZER).is_some_and(|asked| asked == driver);
    let ask = json!({"metadata": {"uid": claim.metadata.uid, "annotations": {RESIZER: driver}}});
    // The status is all that this account may write, and annotations pass through it.
    Decision::new((!is_asked).then(|| Write::patch(claim, Patch::Merge(ask)).subresource("status"))).note(Note::normal(
        claim,
        REASON,
        format!("{waiting}: {driver}, which has taken over from {plugin}"),
    ))
}
