//! A default must be a value that its own node would store.

use serde_json::{Value, json};
use setpoint_api::apiextensions::v1::JSONSchemaProps;
use setpoint_schema::Schema;
use setpoint_schema::custom::{RESOURCE_FIELDS, value_of};

use super::{Edge, each_part};
use crate::custom::Constraints;
use crate::{Findings, Problems};

/// Puts a value from within a resource's `apiVersion`, `kind` or `metadata` into such a resource.
type Enclose<'a> = &'a dyn Fn(Value) -> Value;

pub(super) fn validate(root: &JSONSchemaProps, at: &Problems) {
    visit(root, true, None, at);
}

fn visit(node: &JSONSchemaProps, is_root: bool, enclose: Option<Enclose>, at: &Problems) {
    let is_resource = is_root || node.x_kubernetes_embedded_resource;
    let enclose = enclose.filter(|_| !is_resource);
    if let Some(default) = node.default.as_ref().and_then(value_of) {
        let (constraints, at) = (Constraints::new(node), at.at("default"));
        let is_well_formed = match enclose {
            Some(enclose) => fits_metadata(&default, enclose, &at),
            None => fits_shape(node, is_root, &default, &constraints, &at),
        };
        if is_well_formed {
            constraints.check_default(&default, &at);
        }
    }
    each_part(node, at, |edge, part, at| match (edge, enclose) {
        (Edge::Others, _) => {}
        (Edge::Field(name), _) if is_resource && RESOURCE_FIELDS.contains(&name) => {
            let enclose = |value| {
                let mut resource = json!({"apiVersion": "v1", "kind": "Any"});
                resource[name] = value;
                resource
            };
            visit(part, false, Some(&enclose), at);
        }
        (Edge::Field(name), Some(enclose)) => visit(part, false, Some(&|value| enclose(json!({name: value}))), at),
        (Edge::Item, Some(enclose)) => visit(part, false, Some(&|value| enclose(json!([value]))), at),
        (_, None) => visit(part, false, None, at),
    });
}

fn fits_metadata(default: &Value, enclose: Enclose, at: &Problems) -> bool {
    let causes = Findings::collect(|at| Constraints::check_resource(&enclose(default.clone()), at)).causes;
    if let Some(cause) = causes.first() {
        at.invalid(format_args!("{default}"), format_args!("makes {} invalid: {}", cause.field, cause.message));
    }
    causes.is_empty()
}

/// Unknown fields are reported, but do not keep the values from being checked.
fn fits_shape(
    node: &JSONSchemaProps,
    is_root: bool,
    default: &Value,
    constraints: &Constraints,
    at: &Problems,
) -> bool {
    let schema = if is_root { Schema::of_custom_resource(node) } else { Schema::of_custom_value(node) };
    if let Some(stray) = schema.prune_value(&mut default.clone()).unwrap_or_default().first() {
        at.invalid(format_args!("{default}"), format_args!("has the {stray}"));
    }
    at.passes(|| {
        constraints.check_embedded(default, at);
        if is_root {
            Constraints::check_resource(default, at);
        }
    })
}
