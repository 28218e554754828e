//! The `resource.k8s.io` group: dynamic allocation of devices.
//!
//! The gates for device taints, partitionable devices, consumable capacity, binding conditions and extended resources
//! are off, so their fields are dropped, apart from a claim's `tolerations` and `distinctAttribute`, which Kubernetes
//! keeps.

mod allocation;
mod claim;
mod class;
mod parts;
mod slice;

use crate::Habits;

const HABITS: Habits = Habits { delete_returns_object: true, ..Habits::USUAL };
