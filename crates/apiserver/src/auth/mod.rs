//! Who is calling, and what they may do.

mod certificate;
mod escalation;
mod rbac;
mod trust;
mod user;

pub(crate) use certificate::Credentials;
pub(crate) use escalation::prevent_escalation;
pub(crate) use rbac::Rbac;
pub(crate) use trust::Trust;
pub use user::User;
