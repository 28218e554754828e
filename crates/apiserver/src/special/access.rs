//! The reviews that ask what somebody may do.

use setpoint_api::authorization::v1::{
    LocalSubjectAccessReview, NonResourceAttributes, NonResourceRule, ResourceAttributes, ResourceRule,
    SelfSubjectAccessReview, SelfSubjectRulesReview, SubjectAccessReview, SubjectAccessReviewSpec,
    SubjectAccessReviewStatus, SubjectRulesReviewStatus,
};
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::{FieldSelector, Kind, Selector, names};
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
    for rule in ask.server.rbac.rules_of(&ask.user, &review.spec.namespace) {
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
        ..SubjectRulesReviewStatus::default()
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
    Ok(question.answer(ask, &User::exactly(spec.user.clone(), spec.groups.clone())).await)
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
        let question = authz::Question { wants_reason: true, ..authz::Question::new(user, namespace, access) };
        let decision = question.decide(&ask.server).await;
        SubjectAccessReviewStatus {
            allowed: decision.verdict == Verdict::Allow,
            denied: decision.verdict == Verdict::Deny,
            reason: decision.reason,
            evaluation_error: self.resource.map(unreadable_selectors).unwrap_or_default(),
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

/// No role looks at selectors, so a bad one changes nothing in the answer.
fn unreadable_selectors(attributes: &ResourceAttributes) -> String {
    let fields = attributes.field_selector.as_ref().and_then(|it| it.raw_selector.parse::<FieldSelector>().err());
    let labels = attributes.label_selector.as_ref().and_then(|it| it.raw_selector.parse::<Selector>().err());
    let causes = [("fieldSelector", fields), ("labelSelector", labels)].into_iter();
    Vec::from_iter(causes.filter_map(|(name, cause)| Some(format!("the {name} was ignored: {}", cause?)))).join("; ")
}
