//! Who is calling, and what they may do.

mod certificate;
mod escalation;
mod rbac;
mod user;

pub(crate) use certificate::{Credentials, DeferredVerifier};
pub(crate) use escalation::prevent_escalation;
pub(crate) use rbac::Rbac;
pub use user::User;
