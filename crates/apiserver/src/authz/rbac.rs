//! Role-based access control, from an index that each request first brings up to date.
//!
//! So a grant or a revocation counts from the moment it is acknowledged, and no task has to watch for them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;

use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use setpoint_api::json;
use setpoint_api::rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef};
use setpoint_kinds::rbac;
use setpoint_store::{Collection, Object, Revision};

use super::Question;
use crate::User;
use crate::registry::Registry;
use crate::user::account_name;

/// A refusal names at most this many missing roles.
const MAX_LISTED: usize = 10;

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

/// By the subject's name.
#[derive(Default)]
struct Grants {
    users: HashMap<String, Vec<Grant>>,
    groups: HashMap<String, Vec<Grant>>,
}

/// That one binding gives its role to one subject.
struct Grant {
    /// The keys of the two.
    binding: String,
    role: String,
    subject: Subject,
}

enum Subject {
    User(String),
    Group(String),
    /// As `name/namespace`.
    Account(String),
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

    /// `None` unless a role allows it. The reason is empty unless it is wanted.
    pub(super) fn allowance(&self, question: &Question) -> Option<String> {
        let policy = self.current();
        let mut roles = policy.roles_of(question.user, question.namespace);
        let (grant, _) = roles.find(|(_, rules)| rules.iter().any(|rule| rbac::allows(rule, &question.access)))?;
        Some(if question.wants_reason { format!("RBAC: allowed by {grant}") } else { String::new() })
    }

    /// The rules that `user` holds everywhere, and in `namespace`. A role that is bound many times counts once.
    pub(super) fn rules_of(&self, user: &User, namespace: &str) -> Vec<PolicyRule> {
        let policy = self.current();
        let roles = BTreeMap::from_iter(policy.roles_of(user, namespace).map(|(grant, rules)| (&grant.role, rules)));
        roles.into_values().flatten().cloned().collect()
    }

    /// Names the roles that `user` is bound to and that do not exist, if there are any.
    pub(super) fn missing_roles(&self, user: &User, namespace: &str) -> Option<String> {
        let policy = self.current();
        let bound = policy.grants_to(user, namespace).map(|grant| &grant.role);
        let missing = BTreeSet::from_iter(bound.filter(|role| !policy.rules.contains_key(*role)));
        let listed = Vec::from_iter(missing.into_iter().take(MAX_LISTED).map(|role| {
            let (kind, name) = kind_and_name(role);
            format!("{}.rbac.authorization.k8s.io {name:?} not found", kind.to_lowercase())
        }));
        (!listed.is_empty()).then(|| format!("RBAC: {}", listed.join(", ")))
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

    /// The same by role, each with what gives it.
    fn roles_of<'a>(&'a self, user: &'a User, namespace: &str) -> impl Iterator<Item = (&'a Grant, &'a [PolicyRule])> {
        self.grants_to(user, namespace).filter_map(|grant| Some((grant, self.rules.get(&grant.role)?.as_slice())))
    }

    fn grants_to<'a>(&'a self, user: &'a User, namespace: &str) -> impl Iterator<Item = &'a Grant> {
        let local = self.grants.get(namespace).filter(|_| !namespace.is_empty());
        self.grants.get("").into_iter().chain(local).flat_map(|grants| {
            let of_groups = user.groups().iter().filter_map(|group| grants.groups.get(group));
            grants.users.get(user.name()).into_iter().chain(of_groups).flatten()
        })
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
                grants.set(object.key(), &binding, present);
                if grants.users.is_empty() && grants.groups.is_empty() {
                    self.grants.remove(object.namespace());
                }
            }
        }
    }
}

impl Grants {
    fn set(&mut self, key: &str, binding: &RoleBinding, present: bool) {
        let namespace = &binding.metadata.namespace;
        for subject in &binding.subjects {
            let name = &subject.name;
            let (subjects, name, subject) = match subject.kind.as_str() {
                "User" => (&mut self.users, name.clone(), Subject::User(name.clone())),
                "Group" => (&mut self.groups, name.clone(), Subject::Group(name.clone())),
                "ServiceAccount" => {
                    let home = if subject.namespace.is_empty() { namespace } else { &subject.namespace };
                    let account = Subject::Account(format!("{name}/{home}"));
                    (&mut self.users, account_name(home, name), account)
                }
                _ => continue,
            };
            if present {
                let grant = Grant { binding: key.into(), role: role_key(&binding.role_ref, namespace), subject };
                subjects.entry(name).or_default().push(grant);
            } else if let Some(grants) = subjects.get_mut(&name) {
                grants.retain(|grant| grant.binding != key);
                if grants.is_empty() {
                    subjects.remove(&name);
                }
            }
        }
    }
}

/// In the form that tools look for in audit logs.
impl fmt::Display for Grant {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.binding.split_once('/') {
            Some((namespace, name)) => write!(formatter, "RoleBinding {:?}", format!("{name}/{namespace}")),
            None => write!(formatter, "ClusterRoleBinding {:?}", self.binding),
        }?;
        let (role_kind, role) = kind_and_name(&self.role);
        let (kind, name) = match &self.subject {
            Subject::User(name) => ("User", name),
            Subject::Group(name) => ("Group", name),
            Subject::Account(name) => ("ServiceAccount", name),
        };
        write!(formatter, " of {role_kind} {role:?} to {kind} {name:?}")
    }
}

/// The rules of a role that allows anything.
pub(super) fn everything() -> [PolicyRule; 2] {
    let all = || vec!["*".into()];
    let any_verb = || PolicyRule { verbs: Some(all()), ..PolicyRule::default() };
    [
        PolicyRule { api_groups: all(), resources: all(), ..any_verb() },
        PolicyRule { non_resource_urls: all(), ..any_verb() },
    ]
}

fn kind_and_name(role_key: &str) -> (&'static str, &str) {
    role_key.split_once('/').map_or(("ClusterRole", role_key), |(_, name)| ("Role", name))
}

fn role_key(role: &RoleRef, namespace: &str) -> String {
    if role.kind == "Role" { format!("{namespace}/{}", role.name) } else { role.name.clone() }
}
