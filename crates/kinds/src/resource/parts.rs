//! What several of the group's kinds hold: names, selectors and configuration.

use setpoint_api::resource::v1::{DeviceConfiguration, DeviceSelector};
use setpoint_api::{RawJson, names};
use setpoint_cel::{Type, environments};

use crate::Problems;
use crate::formats::is_identifier;

/// The limit of most lists.
pub(super) const MAX_ITEMS: usize = 32;
pub(super) const MAX_DRIVER_BYTES: usize = 63;
pub(super) const MAX_IDENTIFIER_BYTES: usize = 32;
const MAX_POOL_BYTES: usize = 253;
/// The limit of an expression, and of a driver's own JSON.
const MAX_TEXT_BYTES: usize = 10 * 1024;

/// Checks each of `items`, and that there are at most `limit`.
pub(super) fn validate_list<T>(items: &[T], limit: usize, list: &Problems, check: impl Fn(&T, &Problems)) {
    list.at_most(items.len(), limit);
    list.each(items).for_each(|(item, at)| check(item, &at));
}

pub(super) fn validate_length(text: &str, limit: usize, at: &Problems) {
    if text.len() > limit {
        at.too_long(limit);
    }
}

pub(super) fn validate_driver(name: &str, at: &Problems) {
    validate_length(name, MAX_DRIVER_BYTES, at);
    at.present(name);
    at.name(&name.to_lowercase(), names::dns_subdomain);
}

pub(super) fn validate_pool(name: &str, at: &Problems) {
    validate_length(name, MAX_POOL_BYTES, at);
    if at.present(name) {
        name.split('/').for_each(|part| at.name(part, names::dns_subdomain));
    }
}

/// Checks the name of an attribute or a capacity: an identifier, perhaps after a domain.
pub(super) fn validate_qualified_name(name: &str, at: &Problems) {
    let identifier = match name.split_once('/') {
        None => name,
        // Kubernetes has no rule for these.
        Some((_, rest)) if rest.contains('/') => return,
        Some((domain, identifier)) => {
            if at.present(domain) {
                validate_driver(domain, at);
            }
            identifier
        }
    };
    validate_length(identifier, MAX_IDENTIFIER_BYTES, at);
    if at.present(identifier) && !is_identifier(identifier) {
        at.invalid(identifier, "must be letters, digits and '_', and not start with a digit");
    }
}

pub(super) fn validate_selectors(selectors: &[DeviceSelector], list: &Problems) {
    validate_list(selectors, MAX_ITEMS, list, |selector, at| match &selector.cel {
        None => at.at("cel").required(""),
        Some(cel) => validate_expression(&cel.expression, &at.at("cel.expression")),
    });
}

fn validate_expression(source: &str, at: &Problems) {
    if source.len() > MAX_TEXT_BYTES {
        return at.too_long(MAX_TEXT_BYTES);
    }
    match environments::device_selector().compile(source) {
        Err(error) => at.invalid(source, error),
        Ok(program) if !matches!(program.result_type(), Type::Bool | Type::Dyn) => {
            at.invalid(source, format_args!("must evaluate to bool, not {}", program.result_type()));
        }
        Ok(program) if program.estimated_cost(&environments::device()) > environments::MAX_DEVICE_SELECTOR_COST => {
            at.forbidden(format_args!("may cost more to run than {}", environments::MAX_DEVICE_SELECTOR_COST));
        }
        Ok(_) => {}
    }
}

pub(super) fn validate_configuration(configuration: &DeviceConfiguration, at: &Problems) {
    let (opaque, at) = (&configuration.opaque, at.at("opaque"));
    let Some(opaque) = opaque else { return at.required("") };
    validate_driver(&opaque.driver, &at.at("driver"));
    validate_data(&opaque.parameters, &at.at("parameters"));
}

/// Checks JSON that only a driver understands.
pub(super) fn validate_data(data: &RawJson, at: &Problems) {
    if data.is_null() {
        at.required("");
    } else if data.as_str().len() > MAX_TEXT_BYTES {
        at.too_long(MAX_TEXT_BYTES);
    } else if !data.as_str().starts_with('{') {
        at.invalid(data, "must be a JSON object");
    }
}
