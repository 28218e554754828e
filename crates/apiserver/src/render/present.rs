//! Custom objects as their endpoint's version and its present schema show them.

use bytes::Bytes;
use setpoint_api::{Untyped, json};
use setpoint_store::Revision;

use super::cache::Product;
use super::{Item, open_object};
use crate::definitions::Custom;
use crate::error::ApiError;
use crate::server::Call;

/// How many objects are held decoded at once.
const BATCH: usize = 100;

/// Whether [`present`] would rewrite any of `items`.
pub(super) fn needs_presenting(call: &Call, mut items: impl Iterator<Item = Item>) -> bool {
    let is_stale = call.served.custom.as_ref().map(|custom| staleness(call, custom));
    is_stale.is_some_and(|is_stale| items.any(|item| is_stale(&item)))
}

fn staleness(call: &Call, custom: &Custom) -> impl Fn(&Item) -> bool + use<> {
    let (names, mut opening) = (call.served.resource(), Vec::new());
    // Others who write to etcd may not have seen the present schema.
    let since = if call.server.store.is_shared() { Revision::new(u64::MAX) } else { custom.era.since };
    open_object((&names.api_version, &names.kind), &mut opening);
    move |item| !item.json.starts_with(&opening) || item.version.is_some_and(|version| version.written < since)
}

/// Rewrites those `items` that were stored in another version or under an older schema. Others cost nothing.
pub(crate) async fn present(call: &Call, items: impl IntoIterator<Item = &mut Item>) -> Result<(), ApiError> {
    let Some(custom) = &call.served.custom else { return Ok(()) };
    let (names, cache) = (call.served.resource(), &call.server.rendered);
    let key = |item: &Item| item.version.map(|version| (version, call.served.id, Product::Presented));
    let (is_stale, mut stale) = (staleness(call, custom), Vec::new());
    for item in items.into_iter().filter(|item| is_stale(item)) {
        match key(item).and_then(|key| cache.get(&key)) {
            Some(json) => item.json = json,
            None => stale.push(item),
        }
    }
    for batch in stale.chunks_mut(BATCH) {
        let decoded = batch.iter().map(|item| json::from_slice::<Untyped>(&item.json));
        let mut objects = decoded.collect::<Result<Vec<_>, _>>().map_err(ApiError::internal)?;
        objects.iter_mut().for_each(|object| custom.conform(object));
        // Boxed, or every idle watch would have room for a call to a webhook.
        Box::pin(custom.convert(&call.server, &mut objects, &names.api_version)).await?;
        for (item, object) in batch.iter_mut().zip(&objects) {
            item.json = Bytes::copy_from_slice(&json::to_vec(object));
            key(item).into_iter().for_each(|key| cache.insert(key, item.json.clone()));
        }
        tokio::task::yield_now().await;
    }
    Ok(())
}
