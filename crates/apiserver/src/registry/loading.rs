//! Loads the built-in kinds' objects, on several cores.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;
use setpoint_kinds::BuiltIn;
use setpoint_store::{LoadError, Store};

use super::{Form, JsonCodec, Names, Storage};
use crate::Encryption;

/// Pods and Events are nearly all of a large cluster, and one thread at a time reads the disk.
const THREADS: usize = 3;

/// Where an endpoint's objects are kept. Several may share it.
pub(super) fn prefix_of(endpoint: &dyn BuiltIn) -> &'static str {
    endpoint.stored_as().key_prefix.unwrap_or_default()
}

/// By prefix.
pub(super) fn load<'a>(
    endpoints: impl Iterator<Item = &'a Arc<dyn BuiltIn>>,
    store: &Store,
    keys: &Encryption,
) -> Result<HashMap<&'static str, Storage>, LoadError> {
    let mut distinct = BTreeMap::new();
    for endpoint in endpoints.filter(|it| it.subresource().is_none() && is_stored_as_shown(&***it)) {
        distinct.entry(prefix_of(&**endpoint)).or_insert(endpoint);
    }
    let (waiting, loaded) = (Mutex::new(distinct.into_iter()), Mutex::new(BTreeMap::new()));
    let work = || {
        for (prefix, endpoint) in std::iter::from_fn(|| waiting.lock().next()) {
            let storage = open(store, prefix, endpoint, keys);
            loaded.lock().insert(prefix, storage);
        }
    };
    thread::scope(|scope| {
        // Without more threads, this one does it all.
        (1..THREADS).for_each(|_| drop(thread::Builder::new().spawn_scoped(scope, work)));
        work();
    });
    loaded.into_inner().into_iter().map(|(prefix, storage)| Ok((prefix, storage?))).collect()
}

fn is_stored_as_shown(endpoint: &dyn BuiltIn) -> bool {
    let (shown, stored) = (endpoint.resource(), endpoint.stored_as());
    (shown.api_version, shown.plural) == (stored.api_version, stored.plural)
}

fn open(store: &Store, prefix: &str, endpoint: &Arc<dyn BuiltIn>, keys: &Encryption) -> Result<Storage, LoadError> {
    let seal = keys.of(endpoint.stored_as().group, endpoint.stored_as().plural);
    let form = Form::for_writing(store, Some(endpoint.stored_as().group));
    let codec = Arc::new(JsonCodec::of_endpoint(endpoint.clone()).under(seal).persisted_as(form));
    let collection = store.collection(prefix, codec.clone())?;
    Ok(Storage { resource: Arc::new(Names::of(endpoint.stored_as())), collection, codec })
}
