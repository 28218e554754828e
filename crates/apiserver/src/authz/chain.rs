//! Asking the authorizers, one after the other.

use setpoint_api::rbac::v1::PolicyRule;

use super::node::node_name;
use super::rbac::everything;
use super::webhook::Webhook;
use super::{Decision, Question, Verdict};
use crate::User;
use crate::server::Shared;

/// One link of the chain.
pub(super) enum Authorizer {
    Node,
    Rbac,
    Webhook(Box<Webhook>),
    AlwaysAllow,
    /// It has no opinion, as in Kubernetes, so a later link can still allow.
    AlwaysDeny,
}

impl Authorizer {
    /// As flags and files spell it.
    pub(super) fn kind(&self) -> &'static str {
        match self {
            Self::Node => "Node",
            Self::Rbac => "RBAC",
            Self::Webhook(_) => "Webhook",
            Self::AlwaysAllow => "AlwaysAllow",
            Self::AlwaysDeny => "AlwaysDeny",
        }
    }
}

/// The first opinion stands. Reasons for having none are put into words only if nobody has one.
pub(super) async fn decide(question: &Question<'_>, server: &Shared) -> Decision {
    let chain = server.config.authorization.chain();
    let (mut objection, mut abstentions) = (None, Vec::new());
    for authorizer in chain.iter() {
        let allowance = match authorizer {
            Authorizer::Node => match node_name(question.user).map(|node| (node, server.nodes.judge(node, question))) {
                Some((_, Ok(()))) => Some(String::new()),
                Some((node, Err(why))) => {
                    objection = Some((node, why));
                    None
                }
                None => None,
            },
            Authorizer::Rbac => server.rbac.allowance(question),
            Authorizer::Webhook(webhook) => {
                let decision = Box::pin(webhook.decide(question)).await;
                if decision.verdict != Verdict::NoOpinion {
                    return decision;
                }
                abstentions.push(decision);
                None
            }
            Authorizer::AlwaysAllow => Some(String::new()),
            Authorizer::AlwaysDeny => None,
        };
        if let Some(reason) = allowance {
            return Decision::new(Verdict::Allow, reason);
        }
    }
    let (mut reasons, errors): (Vec<_>, Vec<_>) = abstentions.into_iter().map(|it| (it.reason, it.error)).unzip();
    reasons.extend(chain.iter().filter_map(|authorizer| match authorizer {
        Authorizer::Node => objection.map(|(node, why)| why.explain(node)),
        Authorizer::Rbac => server.rbac.missing_roles(question.user, question.namespace),
        Authorizer::AlwaysDeny => Some("the authorization mode is AlwaysDeny".into()),
        Authorizer::Webhook(_) | Authorizer::AlwaysAllow => None,
    }));
    Decision { verdict: Verdict::NoOpinion, reason: joined(reasons), error: joined(errors) }
}

/// What the chain can tell of all that a user may do.
#[derive(Default)]
pub(crate) struct Rules {
    pub(crate) listed: Vec<PolicyRule>,
    /// Whether the user may do more.
    pub(crate) is_incomplete: bool,
    pub(crate) error: String,
}

/// What `user` may do everywhere, and in `namespace`.
pub(crate) fn rules_of(server: &Shared, user: &User, namespace: &str) -> Rules {
    let (mut listed, mut gaps, mut missing) = (Vec::new(), Vec::new(), None);
    for authorizer in server.config.authorization.chain().iter() {
        match authorizer {
            Authorizer::Node if node_name(user).is_some() => gaps.push("the Node authorizer lists no rules".into()),
            Authorizer::Rbac => {
                listed.extend(server.rbac.rules_of(user, namespace));
                missing = server.rbac.missing_roles(user, namespace);
            }
            Authorizer::Webhook(webhook) => gaps.push(format!("the webhook {:?} lists no rules", webhook.name())),
            Authorizer::AlwaysAllow => listed.extend(everything()),
            Authorizer::Node | Authorizer::AlwaysDeny => {}
        }
    }
    Rules { listed, is_incomplete: !gaps.is_empty(), error: joined(gaps.into_iter().chain(missing)) }
}

fn joined(texts: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(texts.into_iter().filter(|text| !text.is_empty())).join("; ")
}
