//! Nobody grants what they do not hold, unless they were given the verb `escalate` or `bind`.

use setpoint_api::rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef};
use setpoint_api::{Kind, Object, json};
use setpoint_kinds::rbac::{Access, uncovered};

use super::Question;
use super::rbac::everything;
use crate::error::{About, ApiError};
use crate::server::Call;

const GROUP: &str = Role::RESOURCE.group;
/// A refusal lists at most this many of the missing rules.
const MAX_LISTED: usize = 20;

/// Passes any write that is not of a role or a binding.
pub(crate) async fn prevent_escalation(
    call: &Call,
    new: &dyn Object,
    old: Option<&dyn Object>,
) -> Result<(), ApiError> {
    if call.served.resource().group != GROUP || call.user.is_master() || old.is_some_and(|old| grants_same(new, old)) {
        return Ok(());
    }
    let check = Check { call, name: &new.metadata().name };
    if let Some(role) = new.downcast_ref::<Role>() {
        check.role(role.rules()).await
    } else if let Some(role) = new.downcast_ref::<ClusterRole>() {
        let gathers = |role: &ClusterRole| role.aggregation_rule.iter().any(|it| !it.cluster_role_selectors.is_empty());
        // Its selectors can gather any rule at all.
        let unlimited = gathers(role) || old.and_then(|old| old.downcast_ref()).is_some_and(gathers);
        if unlimited { check.role(&everything()).await } else { check.role(role.rules()).await }
    } else if let Some(binding) = new.downcast_ref::<RoleBinding>() {
        check.binding(&binding.role_ref).await
    } else if let Some(binding) = new.downcast_ref::<ClusterRoleBinding>() {
        check.binding(&binding.role_ref).await
    } else {
        Ok(())
    }
}

/// Whether only owners and finalizers change, as when the garbage collector writes.
fn grants_same(new: &dyn Object, old: &dyn Object) -> bool {
    let essence = |object: &dyn Object| {
        let mut copy = object.clone_object();
        let metadata = copy.metadata_mut();
        metadata.owner_references.clear();
        metadata.finalizers.clear();
        metadata.managed_fields.clear();
        metadata.resource_version.clear();
        json::to_vec(&*copy)
    };
    essence(new) == essence(old)
}

struct Check<'a> {
    call: &'a Call,
    name: &'a str,
}

impl Check<'_> {
    async fn role(&self, rules: &[PolicyRule]) -> Result<(), ApiError> {
        // The name in the URL: as with `create`, a right limited to some names does not cover a POST.
        if self.may("escalate", &self.call.served.resource().plural, &self.call.name).await {
            Ok(())
        } else {
            self.holds(rules)
        }
    }

    async fn binding(&self, role: &RoleRef) -> Result<(), ApiError> {
        let resource = match &*role.kind {
            "ClusterRole" => ClusterRole::RESOURCE,
            "Role" if !self.call.namespace.is_empty() => Role::RESOURCE,
            kind => return Err(ApiError::bad_request(format_args!("roleRef.kind cannot be {kind:?} here"))),
        };
        if self.may("bind", resource.plural, &role.name).await {
            return Ok(());
        }
        let rules = self.call.server.rbac.current().rules_behind(role, &self.call.namespace).map(Vec::from);
        // Kubernetes gives the binding's resource in the details, though it is the role that is missing.
        let missing = || ApiError::not_found(About { group: GROUP, kind: resource.plural, name: &role.name });
        let plural = &self.call.served.resource().plural;
        self.holds(&rules.ok_or_else(|| missing().detailed(|details| details.kind = plural.into()))?)
    }

    async fn may(&self, verb: &str, resource: &str, name: &str) -> bool {
        let access = Access::Resource { verb, group: GROUP, resource, subresource: "", name };
        Question::new(&self.call.user, &self.call.namespace, access).is_allowed(&self.call.server).await
    }

    fn holds(&self, wanted: &[PolicyRule]) -> Result<(), ApiError> {
        let policy = self.call.server.rbac.current();
        let held = Vec::from_iter(policy.rules_of(&self.call.user, &self.call.namespace));
        let missing = uncovered(&held, wanted);
        if missing.is_empty() {
            return Ok(());
        }
        let (who, listed) = (self.call.user.name(), &missing[..missing.len().min(MAX_LISTED)]);
        let why = format_args!("user {who:?} is attempting to grant RBAC permissions not currently held: {listed:?}");
        Err(ApiError::forbidden(About::object(self.call.served.resource(), self.name), why))
    }
}
