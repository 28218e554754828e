//! The reviews that ask what somebody may do.

use std::fmt::Display;
use std::str::FromStr;

use setpoint_api::authorization::v1::{
    LocalSubjectAccessReview, NonResourceAttributes, NonResourceRule, ResourceAttributes, ResourceRule,
    SelfSubjectAccessReview, SelfSubjectRulesReview, SubjectAccessReview, SubjectAccessReviewSpec,
    SubjectAccessReviewStatus, SubjectRulesReviewStatus,
};
use setpoint_api::meta::v1::{LabelSelector, ObjectMeta};
use setpoint_api::{FieldRequirement, FieldSelector, Kind, Selector, names};
use setpoint_kinds::Problems;
use setpoint_kinds::rbac::Access;

use super::Ask;
use crate::User;
use crate::authz::{self, Verdict};
use crate::error::{About, ApiError};

pub(super) async fn of_subject(ask: &Ask, mut review: SubjectAccessReview) -> Result<SubjectAccessReview, ApiError> {
    review.status = for_subject(ask, &review.metadata, &review.spec).await?;
    Ok(review)
}

pub(super) async fn of_local_subject(
    ask: &Ask,
    mut review: LocalSubjectAccessReview,
) -> Result<LocalSubjectAccessReview, ApiError> {
    review.status = for_subject(ask, &review.metadata, &review.spec).await?;
    Ok(review)
}

pub(super) async fn of_caller(
    ask: &Ask,
    mut review: SelfSubjectAccessReview,
) -> Result<SelfSubjectAccessReview, ApiError> {
    let spec = &review.spec;
    let question =
        Question { resource: spec.resource_attributes.as_deref(), path: spec.non_resource_attributes.as_deref() };
    unless_valid(|problems| question.validate(&review.metadata, problems))?;
    review.status = question.answer(ask, &ask.user).await;
    Ok(review)
}

pub(super) async fn rules_of_caller(
    ask: &Ask,
    review: SelfSubjectRulesReview,
) -> Result<SelfSubjectRulesReview, ApiError> {
    if review.spec.namespace.is_empty() {
        return Err(ApiError::bad_request("spec.namespace is required"));
    }
    let (mut resource_rules, mut path_rules) = (Vec::new(), Vec::new());
    let rules = authz::rules_of(&ask.server, &ask.user, &review.spec.namespace);
    for rule in rules.listed {
        if !rule.non_resource_urls.is_empty() {
            path_rules.push(NonResourceRule { verbs: rule.verbs.clone(), non_resource_urls: rule.non_resource_urls });
        }
        if !rule.resources.is_empty() {
            let (api_groups, resources, resource_names) = (rule.api_groups, rule.resources, rule.resource_names);
            resource_rules.push(ResourceRule { verbs: rule.verbs, api_groups, resources, resource_names });
        }
    }
    let status = SubjectRulesReviewStatus {
        resource_rules: Some(resource_rules),
        non_resource_rules: Some(path_rules),
        incomplete: rules.is_incomplete,
        evaluation_error: rules.error,
    };
    Ok(SelfSubjectRulesReview { status, ..SelfSubjectRulesReview::default() })
}

/// Whoever may ask only within a namespace learns nothing about any other.
async fn for_subject(
    ask: &Ask,
    metadata: &ObjectMeta,
    spec: &SubjectAccessReviewSpec,
) -> Result<SubjectAccessReviewStatus, ApiError> {
    let question =
        Question { resource: spec.resource_attributes.as_deref(), path: spec.non_resource_attributes.as_deref() };
    unless_valid(|problems| {
        question.validate(metadata, problems);
        if spec.user.is_empty() && spec.groups.is_empty() {
            problems.at("spec.user").invalid("", "give a user or a group");
        }
        let is_local = !ask.namespace.is_empty();
        if let Some(elsewhere) = question.resource.filter(|it| is_local && it.namespace != ask.namespace) {
            problems.at("spec.resourceAttributes.namespace").invalid(&elsewhere.namespace, "must be the review's own");
        }
        if let Some(path) = question.path.filter(|_| is_local) {
            problems.at("spec.nonResourceAttributes").invalid(path, "a namespace has no paths");
        }
    })?;
    let user = User::exactly(spec.user.clone(), spec.groups.clone()).with_uid(&spec.uid);
    let user = spec.extra.iter().fold(user, |user, (key, values)| user.with_extra(key, values.items.clone()));
    Ok(question.answer(ask, &user).await)
}

fn unless_valid(check: impl FnOnce(&Problems)) -> Result<(), ApiError> {
    ApiError::unless_valid(About { group: SubjectAccessReview::RESOURCE.group, kind: "", name: "" }, check)
}

struct Question<'a> {
    resource: Option<&'a ResourceAttributes>,
    path: Option<&'a NonResourceAttributes>,
}

impl Question<'_> {
    fn validate(&self, metadata: &ObjectMeta, problems: &Problems) {
        let at = problems.at("spec.resourceAttributes");
        match (self.resource, self.path) {
            (None, None) => at.invalid(self.resource, "give this or nonResourceAttributes"),
            (Some(_), Some(path)) => {
                problems.at("spec.nonResourceAttributes").invalid(path, "cannot go with resourceAttributes");
            }
            _ => {}
        }
        self.resource.inspect(|resource| validate_selectors(resource, &at));
        let managed_fields = metadata.managed_fields.clone();
        if *metadata != (ObjectMeta { managed_fields, ..ObjectMeta::named(&metadata.namespace, "") }) {
            problems.at("metadata").invalid(metadata, "must be empty, since a review is not stored");
        }
    }

    async fn answer(&self, ask: &Ask, user: &User) -> SubjectAccessReviewStatus {
        let (namespace, access) = match (self.resource, self.path) {
            (Some(ResourceAttributes { namespace, verb, group, resource, subresource, name, .. }), _) => {
                (namespace.as_str(), Access::Resource { verb, group, resource, subresource, name })
            }
            (None, Some(NonResourceAttributes { path, verb })) => ("", Access::Path { verb, path }),
            (None, None) => return SubjectAccessReviewStatus::default(),
        };
        let (fields, labels) = (self.resource.map(field_selector), self.resource.map(label_selector));
        let (fields, labels) = (fields.unwrap_or_default(), labels.unwrap_or_default());
        let question = authz::Question {
            version: self.resource.map(|it| &*it.version).filter(|version| !version.is_empty()).unwrap_or("*"),
            field_selector: &fields.text,
            label_selector: &labels.text,
            wants_reason: true,
            ..authz::Question::new(user, namespace, access)
        };
        let decision = question.decide(&ask.server).await;
        let errors = [Some(decision.error).filter(|error| !error.is_empty()), fields.fault, labels.fault];
        SubjectAccessReviewStatus {
            allowed: decision.verdict == Verdict::Allow,
            denied: decision.verdict == Verdict::Deny,
            reason: decision.reason,
            evaluation_error: Vec::from_iter(errors.into_iter().flatten()).join("; "),
        }
    }
}

fn validate_selectors(attributes: &ResourceAttributes, at: &Problems) {
    if let Some(selector) = &attributes.field_selector {
        let at = at.at("fieldSelector");
        validate_one_form(&selector.raw_selector, &selector.requirements, &at);
        for (requirement, at) in at.at("requirements").each(&selector.requirements) {
            at.at("key").present(&requirement.key);
            validate_operands(&requirement.operator, &requirement.values, &at);
        }
    }
    if let Some(selector) = &attributes.label_selector {
        let at = at.at("labelSelector");
        validate_one_form(&selector.raw_selector, &selector.requirements, &at);
        for (requirement, at) in at.at("requirements").each(&selector.requirements) {
            validate_operands(&requirement.operator, &requirement.values, &at);
            at.at("key").name(&requirement.key, names::qualified_name);
            at.at("values").each(&requirement.values).for_each(|(value, at)| at.name(value, names::label_value));
        }
    }
}

fn validate_one_form<T>(text: &str, requirements: &[T], at: &Problems) {
    match (text.is_empty(), requirements.is_empty()) {
        (true, true) => at.at("requirements").required("give these or a rawSelector"),
        (false, false) => at.at("rawSelector").invalid(text, "cannot go with requirements"),
        _ => {}
    }
}

/// An unknown operator passes, since the asker may be newer than this server.
fn validate_operands(operator: &str, values: &[String], at: &Problems) {
    match (operator, values.is_empty()) {
        ("In" | "NotIn", true) => at.at("values").required(format_args!("{operator} needs values")),
        ("Exists" | "DoesNotExist", false) => at.at("values").forbidden(format_args!("{operator} takes no values")),
        _ => {}
    }
}

/// A selector as a URL would have it. What cannot be read is left out, which only asks for more.
#[derive(Default)]
struct Narrowing {
    text: String,
    fault: Option<String>,
}

impl Narrowing {
    /// `terms` has the requirements as text, and `None` for each that has no such form.
    fn new<S: FromStr<Err: Display>>(name: &str, raw: &str, terms: impl Iterator<Item = Option<String>>) -> Self {
        if let Err(cause) = raw.parse::<S>() {
            return Self { text: String::new(), fault: Some(format!("the {name} was ignored: {cause}")) };
        }
        let terms = Vec::from_iter(terms);
        let fault = terms.contains(&None).then(|| format!("some requirements of the {name} were ignored"));
        let text = if terms.is_empty() { raw.into() } else { Vec::from_iter(terms.into_iter().flatten()).join(",") };
        Self { text, fault }
    }
}

fn field_selector(attributes: &ResourceAttributes) -> Narrowing {
    let Some(selector) = &attributes.field_selector else { return Narrowing::default() };
    let terms = selector.requirements.iter().map(|term| match (&*term.operator, &term.values[..]) {
        // A field's name has no escapes, so these would spill into another term.
        _ if term.key.contains([',', '=', '!', '\\']) => None,
        (operator @ ("In" | "NotIn"), [value]) => {
            let term = FieldRequirement { field: term.key.clone(), equal: operator == "In", value: value.clone() };
            Some(FieldSelector(vec![term]).to_string())
        }
        _ => None,
    });
    Narrowing::new::<FieldSelector>("fieldSelector", &selector.raw_selector, terms)
}

fn label_selector(attributes: &ResourceAttributes) -> Narrowing {
    let Some(selector) = &attributes.label_selector else { return Narrowing::default() };
    let terms = selector.requirements.iter().map(|term| {
        let alone = LabelSelector { match_expressions: vec![term.clone()], ..LabelSelector::default() };
        Selector::try_from(&alone).ok().map(|selector| selector.to_string())
    });
    Narrowing::new::<Selector>("labelSelector", &selector.raw_selector, terms)
}
