//! Whole definitions and the writes of their objects, most of them listed in `cases/`.
//!
//! Blank lines separate the cases. A line is a verb and some JSON. `spec` (its schema), `versions` (each merged over a
//! served `v1`) and `define` (merged over the whole) shape a definition of widgets, and `redefine` replaces the schema.
//! `create`, `update`, `status` and `scale` write a widget. The indented lines are the answer to the write before
//! them, or else to the definition: problems, as field and reason with `~` for the shared schema; or what is stored.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};
use setpoint_api::apiextensions::v1::{CustomResourceDefinition, CustomResourceDefinitionCondition};
use setpoint_api::{Object, Untyped, json};

use super::{Definition, Part};
use crate::facets::{StatusOf, Whole};
use crate::testing::{Written, create, merge, now, update, with_context};
use crate::{Endpoint, Findings, Settings};

fn merged(mut target: Value, change: &Value) -> Value {
    merge(&mut target, change.clone());
    target
}

/// `shape` may have `spec`, `versions` and `define`.
fn define(shape: &Value) -> Written<CustomResourceDefinition> {
    let shape = merged(json!({"versions": [{}], "define": {}}), shape);
    let spec = shape.get("spec").cloned().unwrap_or(json!({"type": "object"}));
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}});
    let versions = shape["versions"].as_array().unwrap().iter().enumerate().map(|(index, version)| {
        merged(json!({"name": "v1", "served": true, "storage": index == 0, "schema": schema}), version)
    });
    let (names, versions) = (json!({"plural": "widgets", "kind": "Widget"}), Value::from_iter(versions));
    let spec = json!({"group": "example.com", "scope": "Cluster", "names": names, "versions": versions});
    create::<Whole<_>>(merged(json!({"metadata": {"name": "widgets.example.com"}, "spec": spec}), &shape["define"]))
}

fn definition(shape: &Value) -> Arc<Definition> {
    Definition::new(json::to_vec(&define(shape).stored()).into())
}

fn widget(change: &Value) -> Value {
    merged(json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "a", "uid": "u"}}), change)
}

fn write(endpoint: &dyn Endpoint, old: Option<&dyn Object>, change: &Value) -> (Box<dyn Object>, Findings) {
    let shown = old.map(|old| json::to_value(&*endpoint.show(old.clone_object())));
    let (body, mut sent) = (shown.map_or_else(|| widget(change), |shown| merged(shown, change)), endpoint.blank());
    json::decode(body.to_string().as_bytes(), &mut *sent).unwrap();
    let strays = endpoint.prune(&mut *sent).unwrap();
    endpoint.apply_defaults(&mut *sent);
    with_context(&Settings::default(), &[], |context| {
        let new = endpoint.accept(sent, old, context).unwrap();
        let mut findings = endpoint.validate(&*new, old, context);
        findings.warnings.extend(strays.iter().map(ToString::to_string));
        (new, findings)
    })
}

fn answer(findings: &Findings) -> Vec<String> {
    let lines = findings.causes.iter().map(|cause| {
        let field = cause.field.replace("spec.validation.openAPIV3Schema", "~");
        format!("  {field} {}", cause.reason.replace("FieldValue", ""))
    });
    let warned = (findings.causes.is_empty() && !findings.warnings.is_empty()).then(|| "  warned".into());
    BTreeSet::from_iter(lines).into_iter().chain(warned).collect()
}

/// The case as it would be written with Setpoint's answers.
fn play(case: &str) -> String {
    let (mut shape, mut stored, mut lines, mut has_written) = (json!({}), None::<Box<dyn Object>>, Vec::new(), false);
    for line in case.lines().filter(|line| !line.starts_with(' ')) {
        lines.push(line.to_owned());
        let (verb, body) = line.split_once(' ').unwrap();
        let body: Value = serde_json::from_str(body).unwrap();
        let part = match verb {
            "create" | "update" => Part::Whole,
            "status" => Part::Status,
            "scale" => Part::Scale,
            _ => {
                shape[if verb == "redefine" { "spec" } else { verb }] = body;
                continue;
            }
        };
        let (new, findings) = write(&*definition(&shape).endpoint("v1", part), stored.as_deref(), &body);
        lines.extend(answer(&findings));
        if findings.causes.is_empty() {
            let mut content = json!(new.downcast_ref::<Untyped>().unwrap().content);
            content.sort_all_objects();
            lines.push(format!("  generation {}: {content}", new.metadata().generation));
            stored = Some(new);
        }
        has_written = true;
    }
    if !has_written {
        lines.extend(answer(&define(&shape).findings));
    }
    lines.join("\n")
}

fn check(file: &str) {
    // The first paragraph is the title.
    file.trim_end().split("\n\n").skip(1).for_each(|case| assert_eq!(play(case), case));
}

#[test]
fn definitions_are_judged_as_kubernetes_judges_them() {
    check(include_str!("cases/definitions.txt"));
}

#[test]
fn objects_are_judged_and_stored_as_kubernetes_does_it() {
    check(include_str!("cases/objects.txt"));
}

#[test]
fn cel_rules_are_checked_and_run_as_kubernetes_does_it() {
    check(include_str!("cases/rules.txt"));
}

#[test]
fn an_established_definition_keeps_its_scope_kind_and_stored_versions() {
    let mut old = define(&json!({})).stored();
    let change = json!({"spec": {"scope": "Namespaced", "names": {"kind": "Gadget"}}});
    assert_eq!(update::<Whole<_>>(&old, change.clone()).stored().metadata.generation, 2);

    let (type_, status) = ("Established".into(), "True".into());
    old.status.conditions = Some(vec![CustomResourceDefinitionCondition { type_, status, ..Default::default() }]);
    assert_eq!(update::<Whole<_>>(&old, change).problems(), "spec.names.kind Invalid, spec.scope Invalid");
    let renamed = define(&json!({"versions": [{"name": "v2"}]})).stored().spec;
    let change = json!({"spec": json::to_value(&renamed)});
    assert_eq!(update::<Whole<_>>(&old, change).problems(), "status.storedVersions[0] Invalid");
}

#[test]
fn a_write_of_the_status_checks_only_the_accepted_names() {
    let mut old = define(&json!({})).stored();
    old.spec.versions_mut()[0].schema = None;
    let change = json!({"status": {"acceptedNames": {"plural": "A"}}});
    assert_eq!(update::<StatusOf<_>>(&old, change).problems(), "status.acceptedNames.plural Invalid");
}

#[test]
fn columns_and_selectors_read_the_object() {
    let column = |type_, path| json!({"name": "A", "type": type_, "jsonPath": path});
    let columns =
        [("integer", ".spec.n"), ("string", ".spec"), ("boolean", ".spec.n"), ("date", ".metadata.creationTimestamp")];
    let version = json!({
        "additionalPrinterColumns": columns.map(|(type_, path)| column(type_, path)),
        "selectableFields": [{"jsonPath": ".spec.absent"}, {"jsonPath": ".spec.n"}],
    });
    let spec = json!({"type": "object", "additionalProperties": {"type": "integer"}});
    let endpoint = definition(&json!({"spec": spec, "versions": [version]})).endpoint("v1", Part::Whole);
    let (stored, _) = write(&*endpoint, None, &json!({"spec": {"n": 3}}));
    assert_eq!(json!(endpoint.row(&*stored, now()).cells), json!(["a", 3, r#"{"n":3}"#, null, "0s"]));
    assert_eq!((endpoint.field_position("spec.n"), endpoint.field_position("spec.other")), (Some(1), None));
    assert_eq!(endpoint.stored().field_values(&*stored), ["", "3"]);
}

#[test]
fn an_object_without_a_count_has_no_scale_to_show() {
    let scale = json!({"specReplicasPath": ".spec.n", "statusReplicasPath": ".status.n"});
    let definition = definition(&json!({"versions": [{"subresources": {"scale": scale}}]}));
    let (stored, _) = write(&*definition.endpoint("v1", Part::Whole), None, &json!({}));
    assert!(definition.endpoint("v1", Part::Scale).check_showable(&*stored).unwrap_err().contains(".spec.n"));
}

#[test]
fn nothing_is_compiled_until_an_object_needs_it() {
    let definition = definition(&json!({}));
    let (endpoint, version) = (definition.endpoint("v1", Part::Whole), definition.version("v1"));
    assert!(endpoint.shows_stored() && endpoint.stored().habits().update_needs_version);
    let mut blank = endpoint.show(endpoint.blank());
    assert!(version.compiled.get().is_none());
    endpoint.apply_defaults(&mut *blank);
    assert!(version.compiled.get().is_some());
}

#[test]
fn an_object_of_a_version_that_is_gone_is_not_pruned() {
    for (api_version, fields) in [("example.com/v1", 0), ("example.com/v0", 1)] {
        let mut object: Untyped = json::from_value(widget(&json!({"apiVersion": api_version, "odd": 1}))).unwrap();
        definition(&json!({})).prune(&mut object);
        assert_eq!(object.content.len(), fields);
    }
}
