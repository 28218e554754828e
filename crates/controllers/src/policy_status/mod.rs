//! Checks each ValidatingAdmissionPolicy against the schemas of the kinds that it names, and reports in its status.
//!
//! The API server knows an expression's objects only as `dyn`, so it accepts a field that is misspelt. These warnings
//! are how an author finds out. They change nothing about how the policy is enforced.

mod schemas;

use std::sync::Arc;

use schemas::Schemas;
use setpoint_api::admissionregistration::v1::{
    ExpressionWarning, TypeChecking, ValidatingAdmissionPolicy, ValidatingAdmissionPolicySpec,
};
use setpoint_cel::Shape;
use setpoint_cel::environments::Admission;
use setpoint_reconcile::{Client, Decision, Discovered, Discovery, Error, Key, Write};

use crate::Context;

/// How many of a policy's kinds are checked.
const MAX_KINDS: usize = 10;

/// What a policy's objects and parameters look like.
#[derive(Default)]
struct Types {
    /// Each with a name such as `apps/v1, Kind=Deployment`.
    objects: Vec<(String, Arc<Shape>)>,
    params: Option<Arc<Shape>>,
}

pub(crate) async fn run(context: Context) {
    let policies = context.caches.of::<ValidatingAdmissionPolicy>();
    let driver = context.driver::<Key>("validatingadmissionpolicy-status-controller");
    policies.wake(driver.queue());
    let client = driver.client().clone();
    driver
        .run_async(move |key, _| {
            let unchecked = policies.get(&key).filter(|it| it.status.observed_generation < it.metadata.generation);
            let client = client.clone();
            async move {
                let Some(policy) = unchecked else { return Ok(Decision::default()) };
                let types = find_types(&policy.spec, &client).await?;
                let deciding = tokio::task::spawn_blocking(move || decide(&policy, &types));
                deciding.await.map_err(|cause| Error::Request(cause.to_string()))
            }
        })
        .await;
}

/// Kinds that the server does not have, or publishes no schema for, are left out.
async fn find_types(spec: &ValidatingAdmissionPolicySpec, client: &Client) -> Result<Types, Error> {
    let (discovery, mut schemas, mut types) = (client.discover().await?, Schemas::new(client), Types::default());
    for kind in named_kinds(spec, &discovery) {
        let name = format!("{}/{}, Kind={}", kind.resource.group, kind.resource.version, kind.kind);
        types.objects.extend(schemas.shape_of(kind).await?.map(|shape| (name, shape)));
    }
    if let Some(kind) = spec.param_kind.as_ref().and_then(|kind| discovery.find(&kind.api_version, &kind.kind)) {
        types.params = schemas.shape_of(kind).await?;
    }
    Ok(types)
}

/// Those that a rule names in full: a wildcard or a subresource stands for none.
fn named_kinds<'a>(spec: &ValidatingAdmissionPolicySpec, discovery: &'a Discovery) -> Vec<&'a Discovered> {
    let rules = spec.match_constraints.iter().flat_map(|matched| &matched.resource_rules);
    let rules = Vec::from_iter(rules.map(|named| &named.rule_with_operations.rule));
    let has = |names: &[String], name: &str| names.iter().any(|listed| listed == name);
    let mut kinds = Vec::from_iter(discovery.resources.iter().filter(|Discovered { resource, .. }| {
        rules.iter().any(|rule| {
            has(&rule.api_groups, &resource.group)
                && has(&rule.api_versions, &resource.version)
                && has(&rule.resources, &resource.plural)
        })
    }));
    kinds.sort_by_key(|kind| (&kind.resource.group, &kind.resource.version, &kind.kind));
    kinds.truncate(MAX_KINDS);
    kinds
}

fn decide(policy: &ValidatingAdmissionPolicy, types: &Types) -> Decision {
    let environments = Vec::from_iter(types.objects.iter().map(|(name, shape)| {
        let mut environment = Admission { params: false, authorizer: true }.environment().stored();
        if let Some(params) = &types.params {
            environment = environment.with("params", params);
        }
        (name, environment.with("object", shape).with("oldObject", shape).compile_variables(&policy.spec.variables).0)
    }));
    let mut expression_warnings = Vec::new();
    for (index, validation) in policy.spec.validations.iter().enumerate() {
        let sources = [("expression", &validation.expression), ("messageExpression", &validation.message_expression)];
        for (field, source) in sources.into_iter().filter(|(_, source)| !source.is_empty()) {
            let errors = environments.iter().filter_map(|(name, environment)| {
                environment.compile(source.trim()).err().map(|error| format!("{name}: {error}"))
            });
            let warning = Vec::from_iter(errors).join("\n");
            let field_ref = format!("spec.validations[{index}].{field}");
            expression_warnings.extend((!warning.is_empty()).then_some(ExpressionWarning { field_ref, warning }));
        }
    }
    let mut checked = policy.clone();
    checked.status.observed_generation = policy.metadata.generation;
    checked.status.type_checking = Some(TypeChecking { expression_warnings }.into());
    Decision::new([Write::update_status(checked)])
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use setpoint_cel::Form;

    use super::*;
    use crate::fixtures::{bodies, object};

    #[test]
    fn each_expression_is_checked_against_each_kind() {
        let with = |field| Shape::object([(field, Shape::new(Form::Int))]);
        let types = Types { objects: vec![("A".into(), with("a")), ("B".into(), with("b"))], params: Some(with("p")) };
        let policy = object(json!({
            "metadata": {"generation": 3},
            "spec": {
                "variables": [{"name": "number", "expression": "params.p"}, {"name": "odd", "expression": "object.c"}],
                "validations": [
                    {"expression": "variables.number > 0 && variables.odd"},
                    {"expression": "object.a > 0", "messageExpression": "string(oldObject.c)"},
                ],
            },
        }));
        let warning =
            |field: &str, warning| json!({"fieldRef": format!("spec.validations[1].{field}"), "warning": warning});
        let expected = [
            warning("expression", "B: line 1, column 7: undefined field 'a'"),
            warning(
                "messageExpression",
                "A: line 1, column 17: undefined field 'c'\nB: line 1, column 17: undefined field 'c'",
            ),
        ];
        let status = &bodies(&decide(&policy, &types))[0]["status"];
        assert_eq!(*status, json!({"observedGeneration": 3, "typeChecking": {"expressionWarnings": expected}}));
    }
}
