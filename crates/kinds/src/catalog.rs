//! The list of what is served.

use std::sync::Arc;

use setpoint_api::core::v1 as core;
use setpoint_api::rbac::v1 as rbac;

use crate::core::namespace::Finalize;
use crate::endpoint::{Endpoint, erase};
use crate::facets::{StatusOf, Whole};

/// Every endpoint that has rules: a resource's own first, then its subresources.
pub fn catalog() -> Vec<Arc<dyn Endpoint>> {
    vec![
        // The core group.
        erase::<Whole<core::ConfigMap>>(),
        erase::<Whole<core::Namespace>>(),
        erase::<Finalize>(),
        erase::<StatusOf<core::Namespace>>(),
        // Access control.
        erase::<Whole<rbac::ClusterRoleBinding>>(),
        erase::<Whole<rbac::ClusterRole>>(),
        erase::<Whole<rbac::RoleBinding>>(),
        erase::<Whole<rbac::Role>>(),
    ]
}
