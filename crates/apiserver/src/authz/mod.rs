//! What a user may do.

mod escalation;
mod rbac;

pub(crate) use escalation::prevent_escalation;
pub(crate) use rbac::Rbac;
use setpoint_kinds::rbac::Access;

use crate::User;
use crate::error::{About, ApiError};
use crate::server::Shared;

/// May this user do this?
#[derive(Clone, Copy)]
pub(crate) struct Question<'a> {
    pub(crate) user: &'a User,
    /// Empty for what concerns the whole cluster.
    pub(crate) namespace: &'a str,
    pub(crate) access: Access<'a>,
    /// The resource's version, or `*` if it does not matter.
    pub(crate) version: &'a str,
    /// What a list, a watch or the deletion of a collection is limited to. Empty if it is not.
    pub(crate) field_selector: &'a str,
    pub(crate) label_selector: &'a str,
    /// Whether an allowance must come with its reason, which takes some work.
    pub(crate) wants_reason: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Decision {
    pub(crate) verdict: Verdict,
    pub(crate) reason: String,
    /// What went wrong on the way, if anything.
    pub(crate) error: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Verdict {
    Allow,
    /// No later authorizer is asked.
    Deny,
    /// If it is the last word, it refuses.
    #[default]
    NoOpinion,
}

impl<'a> Question<'a> {
    pub(crate) fn new(user: &'a User, namespace: &'a str, access: Access<'a>) -> Self {
        Self { user, namespace, access, version: "*", field_selector: "", label_selector: "", wants_reason: false }
    }

    /// It is ready at once unless a webhook must be asked.
    pub(crate) async fn decide(&self, server: &Shared) -> Decision {
        let role = server.rbac.role_that_allows(self.user, self.namespace, &self.access);
        let verdict = if role.is_some() || self.user.is_master() { Verdict::Allow } else { Verdict::NoOpinion };
        let reason = role.map(|role| format!("RBAC: allowed by {role}")).unwrap_or_default();
        Decision { verdict, reason, error: String::new() }
    }

    pub(crate) async fn is_allowed(&self, server: &Shared) -> bool {
        self.decide(server).await.verdict == Verdict::Allow
    }

    /// The same, as a refusal for the caller.
    pub(crate) async fn require(&self, server: &Shared) -> Result<(), ApiError> {
        if self.is_allowed(server).await { Ok(()) } else { Err(self.refusal()) }
    }

    /// Tools parse this sentence to find the missing permission.
    fn refusal(&self) -> ApiError {
        let who = self.user.name();
        match self.access {
            Access::Path { verb, path } => {
                let nothing = About { group: "", kind: "", name: "" };
                ApiError::forbidden(nothing, format_args!("User {who:?} cannot {verb} path {path:?}"))
            }
            Access::Resource { verb, group, resource, subresource, name } => {
                let what = if subresource.is_empty() { resource.into() } else { format!("{resource}/{subresource}") };
                let place = match self.namespace {
                    "" => "at the cluster scope".into(),
                    namespace => format!("in the namespace {namespace:?}"),
                };
                let why = format_args!("User {who:?} cannot {verb} resource {what:?} in API group {group:?} {place}");
                ApiError::forbidden(About { group, kind: resource, name }, why)
            }
        }
    }
}
