//! What a user may do.
//!
//! A [`Question`] goes down the chain of authorizers in the server's [`Authorization`], until one allows or denies it.

mod chain;
mod config;
mod escalation;
mod node;
mod rbac;
mod webhook;

pub(crate) use chain::rules_of;
pub use config::{Authorization, AuthorizationWebhook};
pub(crate) use escalation::prevent_escalation;
pub(crate) use node::{LEASE_NAMESPACE, Nodes, node_name};
pub(crate) use rbac::Rbac;
use setpoint_kinds::rbac::Access;

use crate::error::{About, ApiError};
use crate::notes::Notes;
use crate::server::Shared;
use crate::{NODE_CALLER, User};

pub(crate) const DECISION: &str = "authorization.k8s.io/decision";
const REASON: &str = "authorization.k8s.io/reason";
/// The subresources of its Node that a node asks about before it answers a call.
const NODE_PORT: [&str; 7] = ["configz", "healthz", "log", "metrics", "pods", "proxy", "stats"];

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

impl Decision {
    fn new(verdict: Verdict, reason: String) -> Self {
        Self { verdict, reason, error: String::new() }
    }
}

impl<'a> Question<'a> {
    pub(crate) fn new(user: &'a User, namespace: &'a str, access: Access<'a>) -> Self {
        Self { user, namespace, access, version: "*", field_selector: "", label_selector: "", wants_reason: false }
    }

    /// It is ready at once unless a webhook must be asked.
    pub(crate) async fn decide(&self, server: &Shared) -> Decision {
        if self.user.is_master() || self.is_call_to_node() {
            return Decision::new(Verdict::Allow, String::new());
        }
        chain::decide(self, server).await
    }

    /// No role gives this right, so that it holds under any authorizers, and the default roles stay Kubernetes' own.
    fn is_call_to_node(&self) -> bool {
        let Access::Resource { group: "", resource: "nodes", subresource, .. } = self.access else { return false };
        self.user.name() == NODE_CALLER && NODE_PORT.contains(&subresource)
    }

    pub(crate) async fn is_allowed(&self, server: &Shared) -> bool {
        self.decide(server).await.verdict == Verdict::Allow
    }

    /// The same, as a refusal for the caller.
    pub(crate) async fn require(&self, server: &Shared) -> Result<(), ApiError> {
        self.enforce(self.decide(server).await)
    }

    /// The same for a request's own question, whose answer goes into the audit log.
    pub(crate) async fn require_noting(mut self, server: &Shared, notes: &Notes) -> Result<(), ApiError> {
        self.wants_reason = notes.is_audited();
        let decision = self.decide(server).await;
        if self.wants_reason {
            let is_allowed = decision.verdict == Verdict::Allow;
            if is_allowed || decision.error.is_empty() {
                notes.annotate(DECISION, if is_allowed { "allow" } else { "forbid" });
                notes.annotate(REASON, &decision.reason);
            } else {
                notes.annotate(REASON, "internal error");
            }
        }
        self.enforce(decision)
    }

    fn enforce(&self, decision: Decision) -> Result<(), ApiError> {
        match decision.verdict {
            Verdict::Allow => Ok(()),
            _ if decision.error.is_empty() => Err(self.refusal(&decision.reason)),
            // Not a 403, which clients take as final.
            _ => Err(ApiError::internal(decision.error)),
        }
    }

    /// Tools parse this sentence to find the missing permission.
    fn refusal(&self, reason: &str) -> ApiError {
        let (about, what) = match self.access {
            Access::Path { verb, path } => (About { group: "", kind: "", name: "" }, format!("{verb} path {path:?}")),
            Access::Resource { verb, group, resource, subresource, name } => {
                let what = if subresource.is_empty() { resource.into() } else { format!("{resource}/{subresource}") };
                let place = match self.namespace {
                    "" => "at the cluster scope".into(),
                    namespace => format!("in the namespace {namespace:?}"),
                };
                let about = About { group, kind: resource, name };
                (about, format!("{verb} resource {what:?} in API group {group:?} {place}"))
            }
        };
        let colon = if reason.is_empty() { "" } else { ": " };
        ApiError::forbidden(about, format_args!("User {:?} cannot {what}{colon}{reason}", self.user.name()))
    }
}
