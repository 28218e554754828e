//! Role-based access control, from an index that each request first brings up to date.
//!
//! So a grant or a revocation counts from the moment it is acknowledged, and no task has to watch for them.

use std::collections::{BTreeMap, HashMap};

use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use setpoint_api::json;
use setpoint_api::rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef};
use setpoint_kinds::rbac::{self, Access};
use setpoint_store::{Collection, Object, Revision};

use crate::User;
use crate::registry::Registry;

pub(crate) struct Rbac {
    /// Roles and ClusterRoles, then their bindings.
    sources: [(Collection, Source); 4],
    policy: RwLock<Policy>,
}

#[derive(Clone, Copy)]
enum Source {
    Roles,
    Bindings,
}

#[derive(Default)]
pub(super) struct Policy {
    /// For each source, the revision that the index shows.
    seen: [Revision; 4],
    /// By the role's key: `name` for a ClusterRole, `namespace/name` for a Role.
    rules: HashMap<String, Vec<PolicyRule>>,
    /// By the binding's namespace, which is empty for a ClusterRoleBinding.
    grants: HashMap<String, Grants>,
}

/// For each subject, the keys of its roles, once for each time that it is bound.
#[derive(Default)]
struct Grants {
    users: HashMap<String, Vec<String>>,
    groups: HashMap<String, Vec<String>>,
}

impl Rbac {
    pub(crate) fn new(registry: &Registry) -> Self {
        let sources = [
            (registry.of::<Role>().collection().clone(), Source::Roles),
            (registry.of::<ClusterRole>().collection().clone(), Source::Roles),
            (registry.of::<RoleBinding>().collection().clone(), Source::Bindings),
            (registry.of::<ClusterRoleBinding>().collection().clone(), Source::Bindings),
        ];
        Self { policy: RwLock::new(Policy::read(&sources)), sources }
    }

    /// One of the roles that give `user` this access, such as `the ClusterRole view`.
    pub(crate) fn role_that_allows(&self, user: &User, namespace: &str, access: &Access) -> Option<String> {
        let policy = self.current();
        let mut roles = policy.roles_of(user, namespace);
        let (key, _) = roles.find(|(_, rules)| rules.iter().any(|rule| rbac::allows(rule, access)))?;
        Some(format!("the {} {key}", if key.contains('/') { "Role" } else { "ClusterRole" }))
    }

    /// The rules that `user` holds everywhere, and in `namespace`. A role that is bound many times counts once.
    pub(crate) fn rules_of(&self, user: &User, namespace: &str) -> Vec<PolicyRule> {
        let policy = self.current();
        BTreeMap::from_iter(policy.roles_of(user, namespace)).into_values().flatten().cloned().collect()
    }

    pub(super) fn current(&self) -> RwLockReadGuard<'_, Policy> {
        let policy = self.policy.read();
        if self.sources.iter().zip(policy.seen).all(|((collection, _), seen)| collection.changed_at() <= seen) {
            return policy;
        }
        drop(policy);
        let mut policy = self.policy.write();
        if policy.catch_up(&self.sources).is_none() {
            *policy = Policy::read(&self.sources);
        }
        RwLockWriteGuard::downgrade(policy)
    }
}

impl Policy {
    /// The rules that `user` holds everywhere, and in `namespace`.
    pub(super) fn rules_of<'a>(&'a self, user: &'a User, namespace: &str) -> impl Iterator<Item = &'a PolicyRule> {
        self.roles_of(user, namespace).flat_map(|(_, rules)| rules)
    }

    /// The same by role, each with its key.
    fn roles_of<'a>(
        &'a self,
        user: &'a User,
        namespace: &str,
    ) -> impl Iterator<Item = (&'a String, &'a Vec<PolicyRule>)> {
        let local = self.grants.get(namespace).filter(|_| !namespace.is_empty());
        let roles = self.grants.get("").into_iter().chain(local).flat_map(|grants| {
            let of_groups = user.groups().iter().filter_map(|group| grants.groups.get(group));
            grants.users.get(user.name()).into_iter().chain(of_groups).flatten()
        });
        roles.filter_map(|role| self.rules.get_key_value(role))
    }

    /// The rules of the role that a binding in `namespace` refers to.
    pub(super) fn rules_behind(&self, role: &RoleRef, namespace: &str) -> Option<&[PolicyRule]> {
        self.rules.get(&role_key(role, namespace)).map(Vec::as_slice)
    }

    fn read(sources: &[(Collection, Source); 4]) -> Self {
        let mut policy = Self::default();
        for (position, (collection, source)) in sources.iter().enumerate() {
            let snapshot = collection.snapshot();
            snapshot.iter().for_each(|object| policy.set(*source, &object, true));
            policy.seen[position] = snapshot.revision();
        }
        policy
    }

    /// `None` if the store has forgotten some of the changes.
    fn catch_up(&mut self, sources: &[(Collection, Source); 4]) -> Option<()> {
        for (position, (collection, source)) in sources.iter().enumerate() {
            let difference = collection.changes_since(self.seen[position]).ok()?;
            for change in &difference.changes {
                change.before.iter().for_each(|object| self.set(*source, object, false));
                change.after.iter().for_each(|object| self.set(*source, object, true));
            }
            self.seen[position] = difference.revision;
        }
        Some(())
    }

    /// Adds or removes one object. The cluster-wide kinds read as their namespaced twins.
    fn set(&mut self, source: Source, object: &Object, present: bool) {
        match source {
            Source::Roles if present => {
                let rules = json::from_slice::<Role>(object.json()).ok().and_then(|role| role.rules);
                self.rules.insert(object.key().into(), rules.unwrap_or_default());
            }
            Source::Roles => drop(self.rules.remove(object.key())),
            Source::Bindings => {
                let binding = json::from_slice(object.json()).unwrap_or_default();
                let grants = self.grants.entry(object.namespace().into()).or_default();
                grants.set(&binding, present);
                if grants.users.is_empty() && grants.groups.is_empty() {
                    self.grants.remove(object.namespace());
                }
            }
        }
    }
}

impl Grants {
    fn set(&mut self, binding: &RoleBinding, present: bool) {
        let namespace = &binding.metadata.namespace;
        let role = role_key(&binding.role_ref, namespace);
        for subject in &binding.subjects {
            let (subjects, name) = match subject.kind.as_str() {
                "User" => (&mut self.users, subject.name.clone()),
                "Group" => (&mut self.groups, subject.name.clone()),
                "ServiceAccount" => {
                    let home = if subject.namespace.is_empty() { namespace } else { &subject.namespace };
                    (&mut self.users, format!("system:serviceaccount:{home}:{}", subject.name))
                }
                _ => continue,
            };
            if present {
                subjects.entry(name).or_default().push(role.clone());
            } else if let Some(roles) = subjects.get_mut(&name) {
                if let Some(position) = roles.iter().position(|held| *held == role) {
                    roles.swap_remove(position);
                }
                if roles.is_empty() {
                    subjects.remove(&name);
                }
            }
        }
    }
}

fn role_key(role: &RoleRef, namespace: &str) -> String {
    if role.kind == "Role" { format!("{namespace}/{}", role.name) } else { role.name.clone() }
}
