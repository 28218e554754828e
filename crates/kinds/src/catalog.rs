//! The list of what is served.

use std::sync::Arc;

use setpoint_api::core::v1 as core;

use crate::endpoint::{Endpoint, erase};
use crate::facets::Whole;

/// Every endpoint that has rules: a resource's own first, then its subresources.
pub fn catalog() -> Vec<Arc<dyn Endpoint>> {
    vec![
        // The core group.
        erase::<Whole<core::ConfigMap>>(),
    ]
}
