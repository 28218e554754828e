//! The `storage.k8s.io` group.

mod attachment;
mod capacity;
mod classes;
mod driver;
mod node;

use setpoint_api::Map;

use crate::Problems;

const MAX_MAP_BYTES: usize = 256 * 1024;

/// Checks the size of a map that is handed to a driver as it is.
fn validate_size(map: &Map<String>, at: &Problems) {
    if map.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() > MAX_MAP_BYTES {
        at.too_long(MAX_MAP_BYTES);
    }
}
