//! Whole writes of pods, most of them listed in `cases/`.
//!
//! Blank lines separate the cases. Each line of one is a verb and a JSON merge patch. `spec`, `app` (the one
//! container), `volume` (one named `v`) and `annotations` shape the pod that is created; `update`, `status`, `resize`
//! and `ephemeralcontainers` write to it afterwards. The indented lines are what the last write must report: its
//! problems, as field and reason, or else its warnings. Problems are those that Kubernetes 1.34 gives.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use setpoint_api::core::v1::Pod;

use super::testing::{app, pod};
use super::{EphemeralContainers, Resize};
use crate::Settings;
use crate::endpoint::erase;
use crate::facets::{StatusOf, Whole};
use crate::rules::Rules;
use crate::testing::{Written, create, merge, update, write};

fn play(case: &str) -> Written<Pod> {
    let mut sent = json!({"metadata": {"labels": {"app": "shop"}}, "spec": app(json!({}))});
    let mut writes = Vec::new();
    for (verb, patch) in case.lines().filter(|line| !line.starts_with(['#', ' '])).filter_map(|it| it.split_once(' ')) {
        let mut patch: Value = serde_json::from_str(patch).unwrap();
        match verb {
            "spec" => merge(&mut sent["spec"], patch),
            "app" => merge(&mut sent["spec"]["containers"][0], patch),
            "annotations" => sent["metadata"]["annotations"] = patch,
            "volume" => {
                patch["name"] = json!("v");
                sent["spec"]["volumes"] = json!([patch]);
            }
            _ => writes.push((verb, patch)),
        }
    }
    writes.into_iter().fold(create::<Whole<Pod>>(sent), |before, (verb, patch)| match verb {
        "update" => update::<Whole<Pod>>(&before.stored(), patch),
        "status" => update::<StatusOf<Pod>>(&before.stored(), patch),
        "resize" => update::<Resize>(&before.stored(), patch),
        "ephemeralcontainers" => update::<EphemeralContainers>(&before.stored(), patch),
        _ => panic!("unknown verb {verb}"),
    })
}

fn check(file: &str) {
    // The first paragraph is the title.
    for case in file.split("\n\n").skip(1) {
        let written = play(case);
        let mut reported = written.problems();
        if reported.is_empty() {
            let fields = written.findings.warnings.iter().map(|text| text.split(": ").next().unwrap());
            reported = Vec::from_iter(BTreeSet::from_iter(fields.map(|field| format!("{field} Warning")))).join(", ");
        }
        assert_eq!(
            reported,
            Vec::from_iter(case.lines().filter_map(|it| it.strip_prefix("  "))).join(", "),
            "\n{case}"
        );
    }
}

#[test]
fn containers() {
    check(include_str!("cases/containers.txt"));
}

#[test]
fn volumes() {
    check(include_str!("cases/volumes.txt"));
}

#[test]
fn placement() {
    check(include_str!("cases/placement.txt"));
}

#[test]
fn security() {
    check(include_str!("cases/security.txt"));
}

#[test]
fn warnings() {
    check(include_str!("cases/warnings.txt"));
}

#[test]
fn updates() {
    check(include_str!("cases/updates.txt"));
}

#[test]
fn only_a_pod_that_may_be_running_gets_time_to_stop() {
    assert_eq!(pod(json!({})).stored().grace_period(Some(9)), Some(0));
    let mut bound = pod(json!({"nodeName": "one"})).stored();
    assert_eq!([None, Some(9), Some(-9)].map(|asked| bound.grace_period(asked)), [Some(30), Some(9), Some(1)]);
    bound.status.phase = "Succeeded".into();
    assert_eq!(bound.grace_period(None), Some(0));
}

#[test]
fn the_generation_counts_changes_to_the_spec() {
    for (write, generation) in [
        (r#"update {"metadata": {"labels": {"a": "b"}}}"#, 1),
        (r#"status {"spec": {"activeDeadlineSeconds": 5}}"#, 1),
        (r#"resize {"spec": {"activeDeadlineSeconds": 5}}"#, 1),
        (r#"update {"spec": {"activeDeadlineSeconds": 5}}"#, 2),
        (r#"ephemeralcontainers {"spec": {"ephemeralContainers": [{"name": "debug", "image": "tools"}]}}"#, 2),
    ] {
        assert_eq!(play(write).stored().metadata.generation, generation, "{write}");
    }
}

#[test]
fn a_client_that_omits_the_observed_generations_does_not_erase_them() {
    let report = |generation: Option<i64>| {
        let ready = json!({"type": "Ready", "observedGeneration": generation});
        json!({"status": {"observedGeneration": generation, "conditions": [ready]}})
    };
    let observed = update::<StatusOf<Pod>>(&pod(json!({})).stored(), report(Some(1))).stored();
    let status = update::<StatusOf<Pod>>(&observed, report(None)).stored().status;
    assert_eq!((status.observed_generation, status.conditions[0].observed_generation), (1, 1));
}

#[test]
fn an_app_armor_annotation_becomes_a_field() {
    let stored = play(r#"annotations {"container.apparmor.security.beta.kubernetes.io/app": "localhost/a"}"#).stored();
    let context = setpoint_api::json::to_value(&stored.spec.containers()[0].security_context);
    assert_eq!(context, json!({"appArmorProfile": {"type": "Localhost", "localhostProfile": "a"}}));
}

#[test]
fn privileges_can_be_switched_off() {
    let sent = json!({"spec": app(json!({"securityContext": {"privileged": true}}))});
    let settings = Settings { allow_privileged: false, ..Settings::default() };
    let refused = write::<Whole<Pod>>(None, sent, &settings, &[]);
    assert_eq!(refused.problems(), "spec.containers[0].securityContext.privileged Forbidden");
}

#[test]
fn selectors_know_the_node_by_both_names() {
    let (endpoint, bound) = (erase::<Whole<Pod>>(), pod(json!({"nodeName": "one"})).stored());
    for field in ["spec.nodeName", "spec.host"] {
        assert_eq!(endpoint.stored().field_values(&bound)[endpoint.field_position(field).unwrap()], "one");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn any_text_gets_a_verdict_and_stable_defaults(
        text in r"(iqn\.|eui|hugepages-|localhost/|\['|'\]|[-./:@\\\[\]_ a0Zé]){0,8}"
    ) {
        let mut spec = app(json!({
            "image": text,
            "env": [{"name": text, "valueFrom": {"fieldRef": {"fieldPath": text}}}],
            "resources": {"limits": {&text: "1"}},
            "securityContext": {"windowsOptions": {"runAsUserName": text}},
        }));
        merge(&mut spec, json!({
            "dnsConfig": {"searches": [text]},
            "securityContext": {"sysctls": [{"name": text}]},
            "volumes": [
                {"name": "a", "iscsi": {"iqn": text}},
                {"name": "b", "quobyte": {"registry": text}},
                {"name": "c", "secret": {"items": [{"path": text}, {"path": "a"}]}},
            ],
        }));
        let written = pod(spec);
        prop_assert!(written.problems().contains("spec.volumes[0].iscsi.iqn"));
        let once = written.object.unwrap();
        let mut twice = once.clone();
        twice.apply_defaults();
        prop_assert_eq!(twice, once);
    }
}
