//! The list of what is served.

use std::sync::Arc;

use setpoint_api::apiextensions::v1::CustomResourceDefinition;
use setpoint_api::apps::v1 as apps;
use setpoint_api::coordination::v1 as coordination;
use setpoint_api::core::v1 as core;
use setpoint_api::rbac::v1 as rbac;

use crate::core::namespace::Finalize;
use crate::core::pod::{Bindings, EphemeralContainers, PodBinding, Resize};
use crate::endpoint::{BuiltIn, erase};
use crate::events::EventView;
use crate::facets::{ScaleOf, StatusOf, Whole};

/// Every endpoint that has rules, in any order.
pub fn catalog() -> Vec<Arc<dyn BuiltIn>> {
    vec![
        // The core group.
        erase::<Whole<core::ConfigMap>>(),
        erase::<Whole<core::Event>>(),
        erase::<Whole<core::Namespace>>(),
        erase::<Finalize>(),
        erase::<StatusOf<core::Namespace>>(),
        erase::<Whole<core::Node>>(),
        erase::<StatusOf<core::Node>>(),
        erase::<Whole<core::Secret>>(),
        erase::<Whole<core::ServiceAccount>>(),
        erase::<Whole<core::Service>>(),
        erase::<StatusOf<core::Service>>(),
        // Groups of one kind.
        erase::<Whole<coordination::Lease>>(),
        erase::<EventView>(),
        erase::<Whole<core::Pod>>(),
        erase::<PodBinding>(),
        erase::<EphemeralContainers>(),
        erase::<Resize>(),
        erase::<StatusOf<core::Pod>>(),
        erase::<Bindings>(),
        // Workloads.
        erase::<Whole<apps::Deployment>>(),
        erase::<ScaleOf<apps::Deployment>>(),
        erase::<StatusOf<apps::Deployment>>(),
        erase::<Whole<apps::ReplicaSet>>(),
        erase::<ScaleOf<apps::ReplicaSet>>(),
        erase::<StatusOf<apps::ReplicaSet>>(),
        // Extensions.
        erase::<Whole<CustomResourceDefinition>>(),
        erase::<StatusOf<CustomResourceDefinition>>(),
        // Access control.
        erase::<Whole<rbac::ClusterRoleBinding>>(),
        erase::<Whole<rbac::ClusterRole>>(),
        erase::<Whole<rbac::RoleBinding>>(),
        erase::<Whole<rbac::Role>>(),
    ]
}
