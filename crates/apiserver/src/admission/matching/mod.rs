//! Which writes a webhook or a policy concerns, and what it is shown of them.
//!
//! [`Criteria`] are compiled once from a stored configuration. Held against the [`Subject`] of a write, they give the
//! [`Target`]: the version in which the write is wanted. The subject then gives its [`View`] in that version.

mod subject;
mod target;

use setpoint_api::admissionregistration::v1::{MatchResources, NamedRuleWithOperations};
use setpoint_api::core::v1::Namespace;
use setpoint_api::meta::v1::{GroupVersionResource, LabelSelector};
use setpoint_api::{Object, Selector};
pub(crate) use subject::{Subject, View};
pub(crate) use target::Target;

use super::Operation;
use crate::error::{About, ApiError};

/// The rules and selectors of a webhook, a policy or a binding.
pub(crate) struct Criteria {
    /// `None` stands for everything.
    rules: Option<Vec<NamedRuleWithOperations>>,
    exclusions: Vec<NamedRuleWithOperations>,
    /// Whether a rule for one version of a resource also covers writes through its other versions.
    takes_equivalents: bool,
    namespaces: Selector,
    objects: Selector,
}

/// What a rule is held against.
struct Facts<'a> {
    operation: &'a str,
    resource: [&'a str; 3],
    subresource: &'a str,
    is_namespaced: bool,
    name: &'a str,
}

impl Criteria {
    /// Without rules nothing matches.
    pub(crate) fn new(source: &MatchResources) -> Self {
        // A stored selector is valid. If one were not, to select everything would be the safe side.
        let selector = |given: Option<&LabelSelector>| given.and_then(|it| it.try_into().ok()).unwrap_or_default();
        Self {
            rules: Some(source.resource_rules.clone()),
            exclusions: source.exclude_resource_rules.clone(),
            takes_equivalents: source.match_policy.as_deref() != Some("Exact"),
            namespaces: selector(source.namespace_selector.as_deref()),
            objects: selector(source.object_selector.as_deref()),
        }
    }

    /// For a policy's binding, which narrows nothing by having no rules.
    pub(crate) fn narrowing(source: &MatchResources) -> Self {
        let criteria = Self::new(source);
        Self { rules: criteria.rules.filter(|rules| !rules.is_empty()), ..criteria }
    }

    /// The version in which the write is wanted, if it is. It fails if a namespace's labels count, and it is gone.
    pub(crate) fn select(&self, subject: &Subject) -> Result<Option<Target>, ApiError> {
        let target = match &self.rules {
            Some(rules) => self.first_match(rules, subject),
            None => Some(Target::requested(subject.request)),
        };
        let is_wanted = target.is_some()
            && self.first_match(&self.exclusions, subject).is_none()
            && self.selects_object(subject)
            && self.selects_namespace(subject)?;
        Ok(target.filter(|_| is_wanted))
    }

    /// The version of the request is preferred, and then that of the earliest rule.
    fn first_match(&self, rules: &[NamedRuleWithOperations], subject: &Subject) -> Option<Target> {
        let (request, names) = (subject.request, &subject.request.place.resource);
        let facts = Facts {
            operation: request.operation.name(),
            resource: [&names.group, &names.version, &names.plural],
            subresource: request.place.subresource,
            is_namespaced: names.namespaced,
            name: subject.name(),
        };
        if rules.iter().any(|rule| facts.fit(rule)) {
            return Some(Target::requested(request));
        }
        let fits = |rule, target: &Target| {
            let GroupVersionResource { group, version, resource } = &target.resource;
            Facts { resource: [group, version, resource], ..facts }.fit(rule)
        };
        let mut rules = rules.iter().filter(|_| self.takes_equivalents);
        rules.find_map(|rule| subject.equivalents().iter().find(|target| fits(rule, target))).cloned()
    }

    /// Either the new object or the old one will do, so that removing a label does not slip past.
    fn selects_object(&self, subject: &Subject) -> bool {
        self.objects.is_empty() || subject.labels().any(|labels| self.objects.matches(labels))
    }

    fn selects_namespace(&self, subject: &Subject) -> Result<bool, ApiError> {
        let request = subject.request;
        if self.namespaces.is_empty() || !(request.place.resource.namespaced || request.is::<Namespace>()) {
            return Ok(true);
        }
        let is_written = request.is::<Namespace>() && request.place.subresource.is_empty();
        if let Some(written) = subject.object.filter(|_| is_written) {
            return Ok(self.namespaces.matches(&Object::metadata(written).labels));
        }
        let (namespaces, name) = (request.server.registry.of::<Namespace>(), subject.namespace());
        let found = namespaces.collection().get("", name);
        let found = found.ok_or_else(|| ApiError::not_found(About::object(namespaces.resource(), name)))?;
        Ok(self.namespaces.matches_with(|key| found.index().label(key)))
    }
}

impl Facts<'_> {
    fn fit(&self, named: &NamedRuleWithOperations) -> bool {
        let covers = |pattern: &str, value: &str| pattern == "*" || pattern == value;
        let any_covers = |patterns: &[String], value| patterns.iter().any(|pattern| covers(pattern, value));
        let (rule, [group, version, resource]) = (&named.rule_with_operations.rule, self.resource);
        let covers_resource = |pattern: &String| {
            let (whole, part) = pattern.split_once('/').unwrap_or((pattern, ""));
            covers(whole, resource) && covers(part, self.subresource)
        };
        let other_scope = if self.is_namespaced { "Cluster" } else { "Namespaced" };
        rule.resources.iter().any(covers_resource)
            && any_covers(&rule.api_groups, group)
            && any_covers(&rule.api_versions, version)
            && any_covers(&named.rule_with_operations.operations, self.operation)
            && rule.scope.as_deref() != Some(other_scope)
            && (named.resource_names.is_empty() || named.resource_names.iter().any(|name| name == self.name))
    }
}

impl Operation<'_> {
    /// As rules and reviews spell it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Create(_) => "CREATE",
            Self::Update(_) => "UPDATE",
            Self::Delete(_) => "DELETE",
            Self::Connect(_) => "CONNECT",
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use setpoint_api::json;

    use super::*;

    #[test]
    fn a_rule_covers_a_write_only_in_all_its_parts() {
        for (change, subresource, expected) in [
            (json!({}), "", true),
            (json!({}), "scale", false),
            (json!({"resources": ["*"]}), "scale", false),
            (json!({"resources": ["*/scale"]}), "scale", true),
            (json!({"resources": ["*/scale"]}), "", false),
            (json!({"resources": ["deployments/*"]}), "", true),
            (json!({"resources": ["pods", "*/*"]}), "status", true),
            (json!({"apiGroups": [""]}), "", false),
            (json!({"apiVersions": ["v2"]}), "", false),
            (json!({"operations": ["CREATE", "DELETE"]}), "", false),
            (json!({"scope": "Namespaced"}), "", true),
            (json!({"scope": "Cluster"}), "", false),
            (json!({"resourceNames": ["db", "web"]}), "", true),
            (json!({"resourceNames": ["*"]}), "", false),
        ] {
            let mut rule =
                json!({"operations": ["*"], "apiGroups": ["apps"], "apiVersions": ["*"], "resources": ["deployments"]});
            rule.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
            let resource = ["apps", "v1", "deployments"];
            let facts = Facts { operation: "UPDATE", resource, subresource, is_namespaced: true, name: "web" };
            assert_eq!(facts.fit(&json::from_value(rule).unwrap()), expected, "{change} {subresource}");
        }
    }
}
