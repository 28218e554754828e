//! Roles and bindings: what a rule allows, whether some rules cover others, and the policy that a cluster starts with.

mod access;
mod binding;
mod default_policy;
mod role;

pub use access::{Access, allows, uncovered};
pub use default_policy::{DefaultPolicy, default_policy};

use crate::Habits;

const GROUP: &str = "rbac.authorization.k8s.io";
const HABITS: Habits = Habits { create_on_update: true, ..Habits::USUAL };
