//! Reads `default_policy.txt`, whose head describes its format.

use setpoint_api::meta::v1::{LabelSelector, ObjectMeta, TypeMeta};
use setpoint_api::rbac::v1::{
    AggregationRule, ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef, Subject,
};
use setpoint_api::{Kind, Map};

use super::GROUP;

/// The roles and bindings that every cluster starts with.
#[derive(Clone, Debug, Default)]
pub struct DefaultPolicy {
    /// Those with an aggregation rule have no rules of their own.
    pub cluster_roles: Vec<ClusterRole>,
    /// Each refers to one of `cluster_roles`.
    pub cluster_role_bindings: Vec<ClusterRoleBinding>,
    /// In the namespaces `kube-system` and `kube-public`.
    pub roles: Vec<Role>,
    /// Each refers to one of `roles`.
    pub role_bindings: Vec<RoleBinding>,
}

/// Kubernetes' default roles and bindings.
pub fn default_policy() -> DefaultPolicy {
    let mut policy = DefaultPolicy::default();
    // Not split at "\n\n", since a checkout may have other line ends.
    let lines = Vec::from_iter(include_str!("default_policy.txt").lines().filter(|line| !line.starts_with('#')));
    for block in lines.split(|line| line.is_empty()).filter(|block| !block.is_empty()) {
        policy.add(block).expect("the built-in table is well formed");
    }
    policy
}

impl DefaultPolicy {
    /// Adds one role with its bindings.
    fn add(&mut self, block: &[&str]) -> Option<()> {
        let mut lines = block.iter().map(|line| Vec::from_iter(line.split_ascii_whitespace()));
        let (kind, namespace, name) = match lines.next()?[..] {
            [kind @ "ClusterRole", name] => (kind, "", name),
            [kind @ "Role", namespace, name] => (kind, namespace, name),
            _ => return None,
        };
        let role_ref = RoleRef { api_group: GROUP.into(), kind: kind.into(), name: name.into() };
        let (mut metadata, mut rules, mut aggregation_rule) = (marked(namespace, name), None, None);
        for line in lines {
            match line[..] {
                ["gathers", role] => {
                    let selector = LabelSelector { match_labels: adds_to(role), ..LabelSelector::default() };
                    aggregation_rule = Some(Box::new(AggregationRule { cluster_role_selectors: vec![selector] }));
                }
                ["adds-to", role] => metadata.labels.extend(adds_to(role)),
                ["bind", ref subjects @ ..] => self.bind(marked(namespace, name), role_ref.clone(), subjects)?,
                ["bind-as", name, ref subjects @ ..] => {
                    self.bind(marked(namespace, name), role_ref.clone(), subjects)?
                }
                _ => rules.get_or_insert_with(Vec::new).push(parse_rule(&line)?),
            }
        }
        if namespace.is_empty() {
            let type_meta = type_of::<ClusterRole>();
            self.cluster_roles.push(ClusterRole { type_meta, metadata, rules, aggregation_rule });
        } else {
            self.roles.push(Role { type_meta: type_of::<Role>(), metadata, rules });
        }
        Some(())
    }

    fn bind(&mut self, metadata: ObjectMeta, role_ref: RoleRef, subjects: &[&str]) -> Option<()> {
        let subjects = subjects.iter().map(|subject| parse_subject(subject)).collect::<Option<_>>()?;
        if metadata.namespace.is_empty() {
            let type_meta = type_of::<ClusterRoleBinding>();
            self.cluster_role_bindings.push(ClusterRoleBinding { type_meta, metadata, subjects, role_ref });
        } else {
            self.role_bindings.push(RoleBinding { type_meta: type_of::<RoleBinding>(), metadata, subjects, role_ref });
        }
        Some(())
    }
}

fn type_of<K: Kind>() -> TypeMeta {
    TypeMeta::new(K::RESOURCE.api_version, K::RESOURCE.kind)
}

/// Metadata that marks an object as a default, which a starting server tops up.
fn marked(namespace: &str, name: &str) -> ObjectMeta {
    ObjectMeta {
        labels: [("kubernetes.io/bootstrapping".into(), "rbac-defaults".into())].into(),
        annotations: [("rbac.authorization.kubernetes.io/autoupdate".into(), "true".into())].into(),
        ..ObjectMeta::named(namespace, name)
    }
}

fn adds_to(role: &str) -> Map<String> {
    [(format!("{GROUP}/aggregate-to-{role}"), "true".into())].into()
}

fn parse_subject(text: &str) -> Option<Subject> {
    let (kind, api_group, (namespace, name)) = match text.split_once('=')? {
        ("user", name) => ("User", GROUP, ("", name)),
        ("group", name) => ("Group", GROUP, ("", name)),
        ("account", name) => ("ServiceAccount", "", name.split_once('/')?),
        _ => return None,
    };
    Some(Subject { kind: kind.into(), api_group: api_group.into(), name: name.into(), namespace: namespace.into() })
}

pub(super) fn parse_rule(columns: &[&str]) -> Option<PolicyRule> {
    let list = |column: &str| Vec::from_iter(column.split(',').map(String::from));
    let rule = match *columns {
        [_, paths] => PolicyRule { non_resource_urls: list(paths), ..PolicyRule::default() },
        [_, groups, resources] | [_, groups, resources, _] => PolicyRule {
            api_groups: groups.split(',').map(|group| if group == "core" { "" } else { group }.into()).collect(),
            resources: list(resources),
            resource_names: columns.get(3).map(|names| list(names)).unwrap_or_default(),
            ..PolicyRule::default()
        },
        _ => return None,
    };
    Some(PolicyRule { verbs: Some(list(columns.first()?)), ..rule })
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use setpoint_api::json::to_value;

    use super::*;
    use crate::facets::Whole;
    use crate::rules::Rules;
    use crate::testing::create;

    fn assert_stored_unchanged<K: Rules>(objects: Vec<K>, count: usize) {
        assert_eq!(objects.len(), count);
        for object in objects {
            let mut stored = create::<Whole<K>>(to_value(&object)).stored();
            stored.metadata_mut().uid.clear();
            stored.metadata_mut().creation_timestamp = object.metadata().creation_timestamp;
            assert_eq!(stored, object);
        }
    }

    #[test]
    fn every_object_is_valid_and_lacks_no_default() {
        let policy = default_policy();
        assert_stored_unchanged(policy.cluster_roles, 68);
        assert_stored_unchanged(policy.cluster_role_bindings, 49);
        assert_stored_unchanged(policy.roles, 7);
        assert_stored_unchanged(policy.role_bindings, 7);
    }

    #[test]
    fn edit_gathers_its_rules_and_passes_them_on_to_admin() {
        let edit = default_policy().cluster_roles.into_iter().find(|role| role.metadata.name == "edit").unwrap();
        let selectors = json!([{"matchLabels": {"rbac.authorization.k8s.io/aggregate-to-edit": "true"}}]);
        assert_eq!(to_value(&edit)["aggregationRule"]["clusterRoleSelectors"], selectors);
        assert_eq!(edit.metadata.labels["rbac.authorization.k8s.io/aggregate-to-admin"], "true");
    }
}
