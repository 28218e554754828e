//! Flow schemas: which requests each one takes, and how it tells their flows apart.

use http::{HeaderMap, HeaderName, HeaderValue};
use setpoint_api::flowcontrol::v1::{
    FlowSchema, NonResourcePolicyRule, PolicyRulesWithSubjects, PriorityLevelConfiguration, ResourcePolicyRule, Subject,
};
use setpoint_kinds::rbac::Access;

use super::seats::LevelName;
use crate::User;
use crate::user::split_account;

const UID_HEADERS: [HeaderName; 2] = [
    HeaderName::from_static("x-kubernetes-pf-flowschema-uid"),
    HeaderName::from_static("x-kubernetes-pf-prioritylevel-uid"),
];

/// A flow schema whose priority level exists.
pub(crate) struct Schema {
    pub(super) name: String,
    pub(super) precedence: i32,
    pub(super) level: LevelName,
    pub(super) is_exempt: bool,
    distinguisher: Option<Distinguisher>,
    rules: Vec<PolicyRulesWithSubjects>,
    /// Its own and its level's. Names would tell an unauthorized caller too much.
    uids: [Option<HeaderValue>; 2],
}

#[derive(Clone, Copy)]
enum Distinguisher {
    User,
    Namespace,
}

impl Schema {
    pub(super) fn new(schema: FlowSchema, level: &PriorityLevelConfiguration) -> Self {
        let FlowSchema { metadata, spec, .. } = schema;
        let distinguisher = spec.distinguisher_method.map(|method| match method.type_.as_str() {
            "ByNamespace" => Distinguisher::Namespace,
            _ => Distinguisher::User,
        });
        Self {
            uids: [&metadata.uid, &level.metadata.uid].map(|uid| HeaderValue::from_str(uid).ok()),
            name: metadata.name,
            precedence: spec.matching_precedence,
            level: level.metadata.name.as_str().into(),
            is_exempt: level.spec.limited.is_none(),
            distinguisher,
            rules: spec.rules,
        }
    }

    /// Its own, and its level's.
    pub(crate) fn names(&self) -> (&str, &str) {
        (&self.name, &self.level)
    }

    /// `namespace` is empty for what is in none.
    pub(super) fn matches(&self, user: &User, namespace: &str, access: &Access) -> bool {
        self.rules.iter().any(|rules| {
            rules.subjects.iter().flatten().any(|subject| is_subject(user, subject))
                && (rules.resource_rules.iter().any(|rule| covers_resource(rule, namespace, access))
                    || rules.non_resource_rules.iter().any(|rule| covers_path(rule, access)))
        })
    }

    /// What tells this request's flow from the schema's others. `None` if it has only one.
    pub(super) fn distinguish<'a>(&self, user: &'a User, namespace: &'a str) -> Option<&'a str> {
        self.distinguisher.map(|distinguisher| match distinguisher {
            Distinguisher::User => user.name(),
            Distinguisher::Namespace => namespace,
        })
    }

    /// Tells the caller how its request was classified.
    pub(crate) fn sign(&self, headers: &mut HeaderMap) {
        for (name, uid) in UID_HEADERS.into_iter().zip(&self.uids) {
            headers.extend(uid.clone().map(|uid| (name, uid)));
        }
    }
}

fn is_subject(user: &User, subject: &Subject) -> bool {
    match subject.kind.as_str() {
        "User" => subject.user.as_ref().is_some_and(|it| it.name == "*" || it.name == user.name()),
        "Group" => subject.group.as_ref().is_some_and(|it| it.name == "*" || user.is_in(&it.name)),
        _ => {
            let account = split_account(user.name());
            account.zip(subject.service_account.as_ref()).is_some_and(|((namespace, name), wanted)| {
                wanted.namespace == namespace && (wanted.name == "*" || wanted.name == name)
            })
        }
    }
}

fn covers_resource(rule: &ResourcePolicyRule, namespace: &str, access: &Access) -> bool {
    let Access::Resource { verb, group, resource, subresource, .. } = *access else { return false };
    lists(&rule.verbs, |it| it == verb)
        && lists(&rule.api_groups, |it| it == group)
        && lists(&rule.resources, |it| it.split_once('/').unwrap_or((it, "")) == (resource, subresource))
        && if namespace.is_empty() { rule.cluster_scope } else { lists(&rule.namespaces, |it| it == namespace) }
}

/// Unlike in a role, a path covers those below it even without a star.
fn covers_path(rule: &NonResourcePolicyRule, access: &Access) -> bool {
    let Access::Path { verb, path } = *access else { return false };
    lists(&rule.verbs, |it| it == verb)
        && lists(&rule.non_resource_urls, |it| {
            let folder = it.trim_end_matches('*').trim_end_matches('/');
            it == path || path.strip_prefix(folder).is_some_and(|rest| rest.starts_with('/'))
        })
}

fn lists(items: &Option<Vec<String>>, is_wanted: impl Fn(&str) -> bool) -> bool {
    items.iter().flatten().any(|item| item == "*" || is_wanted(item))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn schema(rules: &Value) -> Schema {
        let schema = setpoint_api::json::from_slice(json!({"spec": {"rules": [rules]}}).to_string().as_bytes());
        Schema::new(schema.unwrap(), &PriorityLevelConfiguration::default())
    }

    fn everyone() -> Value {
        json!([{"kind": "Group", "group": {"name": "*"}}])
    }

    #[test]
    fn subjects_are_users_groups_and_service_accounts() {
        let account = |name| json!({"kind": "ServiceAccount", "serviceAccount": {"namespace": "shop", "name": name}});
        for (subject, user, expected) in [
            (json!({"kind": "User", "user": {"name": "ann"}}), "ann", true),
            (json!({"kind": "User", "user": {"name": "ann"}}), "bob", false),
            (json!({"kind": "User", "user": {"name": "*"}}), "bob", true),
            (json!({"kind": "Group", "group": {"name": "dev"}}), "ann", true),
            (json!({"kind": "Group", "group": {"name": "ann"}}), "ann", false),
            (account("web"), "system:serviceaccount:shop:web", true),
            (account("web"), "system:serviceaccount:shop:db", false),
            (account("*"), "system:serviceaccount:shop:db", true),
            (account("*"), "system:serviceaccount:shops:db", false),
            (account("*"), "shop:db", false),
        ] {
            let rules =
                json!({"subjects": [subject], "nonResourceRules": [{"verbs": ["*"], "nonResourceURLs": ["*"]}]});
            let found = schema(&rules).matches(&User::new(user, ["dev"]), "", &Access::Path { verb: "get", path: "/" });
            assert_eq!(found, expected, "{subject} {user}");
        }
    }

    #[test]
    fn a_resource_rule_names_subresources_and_scopes_exactly() {
        let rule =
            json!({"verbs": ["get"], "apiGroups": [""], "resources": ["pods", "nodes/status"], "namespaces": ["a"]});
        let schema = schema(&json!({"subjects": everyone(), "resourceRules": [rule]}));
        for ((verb, group, resource, subresource, namespace), expected) in [
            (("get", "", "pods", "", "a"), true),
            (("get", "", "nodes", "status", "a"), true),
            (("list", "", "pods", "", "a"), false),
            (("get", "apps", "pods", "", "a"), false),
            (("get", "", "pods", "status", "a"), false),
            (("get", "", "nodes", "", "a"), false),
            (("get", "", "pods", "", "b"), false),
            (("get", "", "pods", "", ""), false),
        ] {
            let access = Access::Resource { verb, group, resource, subresource, name: "" };
            assert_eq!(schema.matches(&User::anonymous(), namespace, &access), expected, "{access:?} in {namespace}");
        }
    }

    #[test]
    fn a_path_covers_what_is_below_it() {
        for (url, path, expected) in [
            ("/healthz", "/healthz", true),
            ("/healthz", "/healthz/ping", true),
            ("/health", "/healthz", false),
            ("/healthz/*", "/healthz/ping", true),
            ("/healthz/*", "/healthz", false),
        ] {
            let rules =
                json!({"subjects": everyone(), "nonResourceRules": [{"verbs": ["get"], "nonResourceURLs": [url]}]});
            let found = schema(&rules).matches(&User::anonymous(), "", &Access::Path { verb: "get", path });
            assert_eq!(found, expected, "{url} {path}");
        }
    }
}
