//! ResourceClaim and ResourceClaimTemplate.

use serde_json::Value;
use setpoint_api::resource::v1::{
    DeviceClaim, DeviceRequest, DeviceSelector, DeviceToleration, ResourceClaim, ResourceClaimStatus,
    ResourceClaimTemplate,
};
use setpoint_api::{Time, names};

use super::parts::{self, MAX_ITEMS, validate_list};
use crate::columns::{Column, age};
use crate::core::pod;
use crate::rules::Rules;
use crate::{Context, Habits, Problems, Refusal};

const MAX_ALTERNATIVES: usize = 8;
const EXACT_COUNT: &str = "ExactCount";
/// A namespace needs this label, set to `true`, for its claims to reach devices that others are using.
const ADMIN_ACCESS_LABEL: &str = "resource.kubernetes.io/admin-access";

impl Rules for ResourceClaim {
    const HABITS: Habits = super::HABITS;
    const COLUMNS: &'static [Column] =
        &[Column::NAME, Column::text("State", "Whether it has devices, and is in use."), Column::AGE];

    fn apply_defaults(&mut self) {
        default_requests(&mut self.spec.devices);
        let results = self.status.allocation.iter_mut().flat_map(|allocation| &mut allocation.devices.results);
        results.for_each(|result| default_tolerations(&mut result.tolerations));
    }

    fn prepare_create(&mut self, _: &Context) -> Result<(), Refusal> {
        self.status = ResourceClaimStatus::default();
        drop_disabled(&mut self.spec.devices);
        Ok(())
    }

    fn prepare_update(&mut self, old: &Self, _: &Context) -> Result<(), Refusal> {
        self.status.clone_from(&old.status);
        drop_disabled(&mut self.spec.devices);
        Ok(())
    }

    fn validate(&self, old: Option<&Self>, context: &Context, problems: &Problems) {
        match old {
            Some(old) => problems.at("spec").immutable(&self.spec, &old.spec),
            None => authorize_requests(&self.spec.devices, context, problems),
        }
        validate_claim(&self.spec.devices, &problems.at("spec.devices"));
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        let (is_deleted, is_allocated) = (self.metadata.is_deleting(), self.status.allocation.is_some());
        let states = [
            ("deleted", is_deleted),
            ("pending", !is_deleted && !is_allocated),
            ("allocated", is_allocated),
            ("reserved", !self.status.reserved_for.is_empty()),
        ];
        let state = Vec::from_iter(states.into_iter().filter(|(_, holds)| *holds).map(|(state, _)| state)).join(",");
        vec![self.metadata.name.as_str().into(), state.into(), age(&self.metadata, now)]
    }
}

impl Rules for ResourceClaimTemplate {
    const HABITS: Habits = super::HABITS;
    const COLUMNS: &'static [Column] = &[Column::NAME, Column::AGE];

    fn apply_defaults(&mut self) {
        default_requests(&mut self.spec.spec.devices);
    }

    fn prepare_create(&mut self, _: &Context) -> Result<(), Refusal> {
        drop_disabled(&mut self.spec.spec.devices);
        Ok(())
    }

    fn prepare_update(&mut self, _: &Self, context: &Context) -> Result<(), Refusal> {
        self.prepare_create(context)
    }

    fn validate(&self, old: Option<&Self>, context: &Context, problems: &Problems) {
        match old {
            Some(old) => problems.at("spec").immutable(&self.spec, &old.spec),
            None => authorize_requests(&self.spec.spec.devices, context, problems),
        }
        pod::validate_claim_metadata(&self.spec.metadata, &problems.at("spec.metadata"));
        validate_claim(&self.spec.spec.devices, &problems.at("spec.spec.devices"));
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        vec![self.metadata.name.as_str().into(), age(&self.metadata, now)]
    }
}

fn default_requests(claim: &mut DeviceClaim) {
    for request in claim.requests.iter_mut().flatten() {
        let exact = request.exactly.iter_mut().map(|it| (&mut it.allocation_mode, &mut it.count, &mut it.tolerations));
        let others =
            request.first_available.iter_mut().map(|it| (&mut it.allocation_mode, &mut it.count, &mut it.tolerations));
        for (mode, count, tolerations) in exact.chain(others) {
            default_tolerations(tolerations);
            pod::fill(mode, EXACT_COUNT);
            if mode == EXACT_COUNT && *count == 0 {
                *count = 1;
            }
        }
    }
}

fn default_tolerations(tolerations: &mut [DeviceToleration]) {
    tolerations.iter_mut().for_each(|toleration| pod::fill(&mut toleration.operator, "Equal"));
}

fn drop_disabled(claim: &mut DeviceClaim) {
    for request in claim.requests.iter_mut().flatten() {
        request.exactly.iter_mut().for_each(|it| it.capacity = None);
        request.first_available.iter_mut().for_each(|it| it.capacity = None);
    }
}

fn authorize_requests(claim: &DeviceClaim, context: &Context, problems: &Problems) {
    let asks = claim.requests().iter().map(|request| request.exactly.as_ref().and_then(|exact| exact.admin_access));
    authorize_admin_access(asks, context, &problems.at("spec.devices.requests"));
}

/// Refuses the first of the items in `list` that `asks` for it, unless the namespace allows it.
pub(super) fn authorize_admin_access(mut asks: impl Iterator<Item = Option<bool>>, context: &Context, list: &Problems) {
    if let Some(index) = asks.position(|asks| asks == Some(true))
        && (context.namespace_label)(ADMIN_ACCESS_LABEL).as_deref() != Some("true")
    {
        let why = format_args!("the namespace needs the label {ADMIN_ACCESS_LABEL}=true");
        list.index(index).at("adminAccess").forbidden(why);
    }
}

fn validate_claim(claim: &DeviceClaim, at: &Problems) {
    validate_list(claim.requests(), MAX_ITEMS, &at.at("requests"), validate_request);
    at.at("requests").distinct(claim.requests().iter().map(|request| &request.name), "name");
    validate_list(&claim.constraints, MAX_ITEMS, &at.at("constraints"), |constraint, at| {
        validate_references(&constraint.requests, claim, &at.at("requests"));
        let (attribute, at) = match (&constraint.match_attribute, &constraint.distinct_attribute) {
            (Some(attribute), _) => (attribute, at.at("matchAttribute")),
            (None, Some(attribute)) => (attribute, at.at("distinctAttribute")),
            (None, None) => return at.at("matchAttribute").required(""),
        };
        parts::validate_qualified_name(attribute, &at);
        if !attribute.is_empty() && !attribute.contains('/') {
            at.invalid(attribute, "must start with a domain, as in example.com/model");
        }
    });
    validate_list(&claim.config, MAX_ITEMS, &at.at("config"), |config, at| {
        validate_references(&config.requests, claim, &at.at("requests"));
        parts::validate_configuration(&config.device_configuration, at);
    });
}

fn validate_request(request: &DeviceRequest, at: &Problems) {
    at.at("name").name(&request.name, names::dns_label);
    let (alternatives, list) = (&request.first_available, at.at("firstAvailable"));
    match (&request.exactly, alternatives.is_empty()) {
        (None, true) => at.required("a request needs exactly or firstAvailable"),
        (Some(_), false) => at.invalid(&request.name, "cannot have both exactly and firstAvailable"),
        _ => {}
    }
    if let (Some(it), at) = (&request.exactly, at.at("exactly")) {
        validate_wish(&it.device_class_name, &it.selectors, (&it.allocation_mode, it.count), &at);
        validate_tolerations(&it.tolerations, &at.at("tolerations"));
    }
    list.distinct(alternatives.iter().map(|alternative| &alternative.name), "name");
    validate_list(alternatives, MAX_ALTERNATIVES, &list, |it, at| {
        at.at("name").name(&it.name, names::dns_label);
        validate_wish(&it.device_class_name, &it.selectors, (&it.allocation_mode, it.count), at);
        validate_tolerations(&it.tolerations, &at.at("tolerations"));
    });
}

fn validate_tolerations(tolerations: &[DeviceToleration], list: &Problems) {
    for (toleration, at) in list.each(tolerations) {
        at.at("key").optional_name(&toleration.key, names::qualified_name);
        match (toleration.operator.as_str(), toleration.value.as_str()) {
            ("Equal", value) => at.at("value").name(value, names::label_value),
            ("Exists", "") => {}
            ("Exists", value) => at.at("value").invalid(value, "Exists takes no value"),
            (other, _) => at.at("operator").unsupported(other, &["Equal", "Exists"]),
        }
        if !toleration.effect.is_empty() {
            at.at("effect").one_of(&toleration.effect, &["NoExecute", "NoSchedule"]);
        }
    }
}

/// Checks which devices are asked for, and how many.
fn validate_wish(class: &str, selectors: &[DeviceSelector], amount: (&str, i64), at: &Problems) {
    at.at("deviceClassName").required_name(class, names::dns_subdomain);
    parts::validate_selectors(selectors, &at.at("selectors"));
    match amount {
        ("All", count) if count != 0 => at.at("count").invalid(count, "cannot be set when allocationMode is All"),
        (EXACT_COUNT, count @ ..=0) => at.at("count").invalid(count, "must be at least 1"),
        (mode, _) => at.at("allocationMode").one_of(mode, &["All", EXACT_COUNT]),
    }
}

pub(super) fn validate_references(references: &[String], claim: &DeviceClaim, list: &Problems) {
    validate_list(references, MAX_ITEMS, list, |reference, at| validate_reference(reference, claim, at));
    list.distinct(references, "");
}

/// Checks that `reference` names one of the claim's requests, or is `REQUEST/ALTERNATIVE`.
pub(super) fn validate_reference(reference: &str, claim: &DeviceClaim, at: &Problems) {
    let (name, alternative) = reference.split_once('/').map_or((reference, None), |(name, rest)| (name, Some(rest)));
    let is_known = claim.requests().iter().take(MAX_ITEMS).filter(|request| request.name == name).any(|request| {
        alternative.is_none_or(|name| request.first_available.iter().take(MAX_ALTERNATIVES).any(|it| it.name == name))
    });
    if !is_known {
        at.invalid(reference, "must name a request of this claim, or be REQUEST/ALTERNATIVE");
    }
}
