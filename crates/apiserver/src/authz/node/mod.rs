//! The Node authorizer: a node reads only what its own pods need.
//!
//! It sees no request bodies. So it lets a node write to whole kinds, and NodeRestriction narrows that down.

mod groups;
mod relations;

use std::sync::LazyLock;

pub(crate) use relations::Nodes;
use setpoint_api::FieldSelector;
use setpoint_api::rbac::v1::PolicyRule;
use setpoint_kinds::rbac::{Access, allows, default_policy};
use setpoint_kinds::uses::Used;

use super::Question;
use crate::User;

pub(crate) const LEASE_NAMESPACE: &str = "kube-node-lease";

/// For the kinds in which all nodes have the same rights. These are the built-in rules, whatever is stored.
static COMMON_RULES: LazyLock<Vec<PolicyRule>> = LazyLock::new(|| {
    let role = default_policy().cluster_roles.into_iter().find(|role| role.metadata.name == "system:node");
    role.and_then(|role| role.rules).unwrap_or_default()
});

/// The name of the node that `user` is. It may be empty.
pub(crate) fn node_name(user: &User) -> Option<&str> {
    user.name().strip_prefix("system:node:").filter(|_| user.is_in("system:nodes"))
}

/// Why a node is not allowed something. A later authorizer may still allow it.
#[derive(Clone, Copy)]
pub(super) enum Objection {
    /// It is nothing that nodes do.
    Foreign,
    Nameless,
    Unrelated,
    /// All that a node may do with the kind.
    Only(&'static str),
}

impl Objection {
    pub(super) fn explain(self, node: &str) -> String {
        match self {
            Self::Foreign => String::new(),
            Self::Nameless => "the user's name does not say which node it is".into(),
            Self::Unrelated => format!("no relationship found between node '{node}' and this object"),
            Self::Only(what) => format!("a node may only {what}"),
        }
    }
}

impl Nodes {
    pub(super) fn judge(&self, node: &str, question: &Question) -> Result<(), Objection> {
        use Objection::{Foreign, Nameless, Only, Unrelated};

        unless(!node.is_empty(), Nameless)?;
        let common = || unless(COMMON_RULES.iter().any(|rule| allows(rule, &question.access)), Foreign);
        let Access::Resource { verb, group, resource, subresource, name } = question.access else { return common() };
        let namespace = question.namespace;
        let related = |is_related| unless(is_related, Unrelated);
        let used = |kind| related(self.uses(node, kind, namespace, name));
        let selects_own = || {
            let FieldSelector(terms) = question.field_selector.parse().unwrap_or_default();
            terms.iter().any(|term| term.equal && term.field == "spec.nodeName" && term.value == node)
        };
        let (reads, gets) = (matches!(verb, "get" | "list" | "watch"), verb == "get" && subresource.is_empty());
        let reads_one = reads && subresource.is_empty() && !name.is_empty();
        // A create names nothing in its URL.
        let keeps_own = verb == "create" || (matches!(verb, "get" | "update" | "patch" | "delete") && name == node);

        match (group, resource) {
            ("", "secrets") if reads_one => {
                used(Used::Secret).or_else(|_| related(self.mounts_with_secret(node, namespace, name)))
            }
            ("", "configmaps") if reads_one => used(Used::ConfigMap),
            ("", "secrets" | "configmaps") => Err(Only("read these one at a time, by name")),

            ("", "persistentvolumeclaims") if gets || matches!((verb, subresource), ("update" | "patch", "status")) => {
                used(Used::PersistentVolumeClaim)
            }
            ("", "persistentvolumeclaims") => Err(Only("get a claim, and write its status")),

            ("", "serviceaccounts") if gets || (verb, subresource) == ("create", "token") => used(Used::ServiceAccount),
            ("", "serviceaccounts") => Err(Only("get a ServiceAccount, and create its tokens")),

            ("", "persistentvolumes") if gets => related(namespace.is_empty() && self.mounts(node, name)),
            ("storage.k8s.io", "volumeattachments") if gets => {
                related(namespace.is_empty() && self.has_attachment(node, name))
            }
            ("resource.k8s.io", "resourceclaims") if gets => used(Used::ResourceClaim),
            ("", "persistentvolumes")
            | ("storage.k8s.io", "volumeattachments")
            | ("resource.k8s.io", "resourceclaims") => Err(Only("get these one at a time")),

            ("coordination.k8s.io", "leases") => {
                unless(keeps_own && namespace == LEASE_NAMESPACE, Only("keep its own Lease, in kube-node-lease"))
            }
            ("storage.k8s.io", "csinodes") => unless(keeps_own && subresource.is_empty(), Only("keep its own CSINode")),

            ("resource.k8s.io", "resourceslices") => match (verb, subresource) {
                ("create", "") => Ok(()),
                ("get" | "update" | "patch" | "delete", "") => {
                    related(namespace.is_empty() && self.has_slice(node, name))
                }
                ("list" | "watch" | "deletecollection", "") if selects_own() => Ok(()),
                _ => Err(Only("keep its own ResourceSlices, and select them by spec.nodeName")),
            },

            ("", "nodes") => match (verb, subresource) {
                ("create", "") | ("update" | "patch", "" | "status") => Ok(()),
                // By name alone, so that a node can learn that it has yet to register.
                (_, "") if reads => unless(name == node, Only("read its own Node")),
                _ => Err(Foreign),
            },

            ("", "pods") => match (verb, subresource) {
                ("create" | "delete", "") | ("update" | "patch", "status") | ("create", "eviction") => Ok(()),
                ("list" | "watch", "") if selects_own() => Ok(()),
                _ if reads_one => related(self.has_pod(node, namespace, name)),
                (_, "") if reads => Err(Only("list and watch the pods that have its name as spec.nodeName")),
                _ => Err(Foreign),
            },

            _ => common(),
        }
    }
}

fn unless(is_allowed: bool, objection: Objection) -> Result<(), Objection> {
    if is_allowed { Ok(()) } else { Err(objection) }
}
