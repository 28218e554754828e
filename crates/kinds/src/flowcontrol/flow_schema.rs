//! FlowSchema, with its `status`.

use serde_json::Value;
use setpoint_api::flowcontrol::v1::{
    FlowDistinguisherMethod, FlowSchema, FlowSchemaSpec, FlowSchemaStatus, GroupSubject, NonResourcePolicyRule,
    PolicyRulesWithSubjects, PriorityLevelConfigurationReference, ResourcePolicyRule, Subject,
};
use setpoint_api::{Time, names};

use super::{CATCH_ALL, EXEMPT};
use crate::columns::{Column, age};
use crate::facets::StatusRules;
use crate::rules::Rules;
use crate::{Context, Problems, Refusal};

const LAST_PRECEDENCE: i32 = 10_000;
const VERBS: [&str; 9] = ["create", "delete", "deletecollection", "get", "list", "patch", "proxy", "update", "watch"];

impl Rules for FlowSchema {
    const COLUMNS: &'static [Column] = &[
        Column::NAME,
        Column::text("PriorityLevel", "Where the requests that it matches go."),
        Column::text("MatchingPrecedence", "Of the schemas that match a request, the one with the lowest wins."),
        Column::text("DistinguisherMethod", "How requests are split into flows."),
        Column::AGE,
        Column::text("MissingPL", "Whether its priority level is missing."),
    ];

    fn apply_defaults(&mut self) {
        if self.spec.matching_precedence == 0 {
            self.spec.matching_precedence = 1000;
        }
    }

    fn prepare_create(&mut self, _: &Context) -> Result<(), Refusal> {
        (self.status, self.metadata.generation) = (FlowSchemaStatus::default(), 1);
        Ok(())
    }

    fn prepare_update(&mut self, old: &Self, _: &Context) -> Result<(), Refusal> {
        self.status.clone_from(&old.status);
        self.metadata.generation += i64::from(self.spec != old.spec);
        Ok(())
    }

    fn validate(&self, _: Option<&Self>, _: &Context, problems: &Problems) {
        let (name, spec, at) = (self.metadata.name.as_str(), &self.spec, problems.at("spec"));
        // Nothing may come before the exempt schema.
        let first = if name == EXEMPT { 1 } else { 2 };
        at.at("matchingPrecedence").within(spec.matching_precedence, first..=LAST_PRECEDENCE.into());
        if let Some(method) = &spec.distinguisher_method {
            at.at("distinguisherMethod.type").one_of(&method.type_, &["ByNamespace", "ByUser"]);
        }
        let level = &spec.priority_level_configuration.name;
        at.at("priorityLevelConfiguration.name").required_name(level, names::dns_subdomain);
        at.at("rules").each(&spec.rules).for_each(|(rule, at)| validate_rule(rule, &at));
        if fixed_spec(name).is_some_and(|fixed| fixed != *spec) {
            at.invalid(name, "the spec of this schema is fixed");
        }
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        let dangling = self.status.conditions.iter().find(|condition| condition.type_ == "Dangling");
        vec![
            self.metadata.name.as_str().into(),
            self.spec.priority_level_configuration.name.as_str().into(),
            self.spec.matching_precedence.into(),
            self.spec.distinguisher_method.as_ref().map_or("<none>", |method| &method.type_).into(),
            age(&self.metadata, now),
            dangling.map_or("?", |condition| &condition.status).into(),
        ]
    }
}

impl StatusRules for FlowSchema {
    fn prepare_status(&mut self, old: &Self, _: &Context) {
        self.spec.clone_from(&old.spec);
        super::keep_metadata(&mut self.metadata, &old.metadata);
    }

    fn validate_status(&self, _: &Self, _: &Context, problems: &Problems) {
        super::validate_condition_types(self.status.conditions.iter().map(|it| it.type_.as_str()), problems);
    }
}

/// The spec that a schema of this name must have, if any: every request of some groups, to the level of that name.
fn fixed_spec(name: &str) -> Option<FlowSchemaSpec> {
    let (matching_precedence, method, groups): (_, _, &[&str]) = match name {
        EXEMPT => (1, None, &["system:masters"]),
        CATCH_ALL => (LAST_PRECEDENCE, Some("ByUser"), &["system:unauthenticated", "system:authenticated"]),
        _ => return None,
    };
    let all = || Some(vec!["*".into()]);
    let subject = |group: &&str| Subject {
        kind: "Group".into(),
        group: Some(Box::new(GroupSubject { name: (*group).into() })),
        ..Subject::default()
    };
    let resources = ResourcePolicyRule {
        verbs: all(),
        api_groups: all(),
        resources: all(),
        cluster_scope: true,
        namespaces: all(),
    };
    Some(FlowSchemaSpec {
        priority_level_configuration: PriorityLevelConfigurationReference { name: name.into() },
        matching_precedence,
        distinguisher_method: method.map(|type_| Box::new(FlowDistinguisherMethod { type_: type_.into() })),
        rules: vec![PolicyRulesWithSubjects {
            subjects: Some(groups.iter().map(subject).collect()),
            resource_rules: vec![resources],
            non_resource_rules: vec![NonResourcePolicyRule { verbs: all(), non_resource_urls: all() }],
        }],
    })
}

fn validate_rule(rule: &PolicyRulesWithSubjects, at: &Problems) {
    if rule.subjects().is_empty() {
        at.at("subjects").required("");
    }
    at.at("subjects").each(rule.subjects()).for_each(|(subject, at)| validate_subject(subject, &at));
    if rule.resource_rules.is_empty() && rule.non_resource_rules.is_empty() {
        at.required("a rule needs resourceRules or nonResourceRules");
    }
    at.at("resourceRules").each(&rule.resource_rules).for_each(|(rule, at)| validate_resource_rule(rule, &at));
    for (rule, at) in at.at("nonResourceRules").each(&rule.non_resource_rules) {
        validate_verbs(rule.verbs(), &at.at("verbs"));
        let list = at.at("nonResourceURLs");
        list.each(spelt_out(rule.non_resource_urls(), &list)).for_each(|(path, at)| validate_path(path, &at));
    }
}

fn validate_subject(subject: &Subject, at: &Problems) {
    let parts = [
        ("Group", "group", subject.group.as_ref().map(|group| &group.name)),
        ("ServiceAccount", "serviceAccount", subject.service_account.as_ref().map(|account| &account.name)),
        ("User", "user", subject.user.as_ref().map(|user| &user.name)),
    ];
    if !at.passes(|| at.at("kind").one_of(&subject.kind, &parts.map(|(kind, ..)| kind))) {
        return;
    }
    for (kind, field, name) in parts {
        match (kind == subject.kind, name) {
            (true, Some(name)) => _ = at.at(field).at("name").present(name),
            (true, None) => at.at(field).required(format_args!("the kind is {kind}")),
            (false, Some(_)) => at.at(field).forbidden(format_args!("the kind is {}", subject.kind)),
            (false, None) => {}
        }
    }
    if let Some(account) = subject.service_account.as_ref().filter(|_| subject.kind == "ServiceAccount") {
        at.at("serviceAccount.namespace").required_name(&account.namespace, names::dns_label);
        if account.name != "*" {
            at.at("serviceAccount.name").optional_name(&account.name, names::dns_subdomain);
        }
    }
}

fn validate_resource_rule(rule: &ResourcePolicyRule, at: &Problems) {
    validate_verbs(rule.verbs(), &at.at("verbs"));
    spelt_out(rule.api_groups(), &at.at("apiGroups"));
    spelt_out(rule.resources(), &at.at("resources"));
    if !rule.cluster_scope || !rule.namespaces().is_empty() {
        let list = at.at("namespaces");
        list.each(spelt_out(rule.namespaces(), &list)).for_each(|(name, at)| at.name(name, names::dns_label));
    }
}

/// Checks that `items` is a lone `*` or has some other entries, and gives those.
fn spelt_out<'a>(items: &'a [String], list: &Problems) -> &'a [String] {
    if items.is_empty() {
        list.required("");
    }
    if list.wildcard_alone(items) { &[] } else { items }
}

fn validate_verbs(verbs: &[String], list: &Problems) {
    spelt_out(verbs, list).iter().for_each(|verb| list.one_of(verb, &VERBS));
}

fn validate_path(path: &str, at: &Problems) {
    if !path.starts_with('/') || path.contains(' ') || path.contains("//") {
        at.invalid(path, "must start with '/', and have no spaces or empty segments");
    } else if path.strip_suffix("/*").unwrap_or(path).contains('*') {
        at.invalid(path, "'*' can only be the whole of the last segment");
    }
}
