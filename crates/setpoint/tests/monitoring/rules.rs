//! The shipped files, with no cluster.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};

use crate::prometheus::promtool;
use crate::shipped::{self, items};

#[test]
#[ignore = "needs Prometheus"]
fn promtool_accepts_the_rules_and_their_tests_pass() {
    promtool(&["check", "rules", "--lint-fatal"], &["records.yaml", "alerts.yaml"].map(shipped::path), "");
    promtool(&["test", "rules"], &shipped::files_in("tests"), "");
}

#[test]
fn every_alert_is_tested_both_firing_and_silent() {
    let files = Vec::from_iter(shipped::files_in("tests").iter().flat_map(|file| shipped::yaml(file)));
    let tests = files.iter().flat_map(|file| items(&file["tests"]));
    let checks = Vec::from_iter(tests.flat_map(|test| items(&test["alert_rule_test"])));
    for rule in shipped::rules("alerts.yaml") {
        let is_this_rule = |alert: &Value| alert["exp_labels"]["severity"] == rule["labels"]["severity"];
        let own = checks.iter().filter(|check| check["alertname"] == rule["alert"]);
        let outcomes = BTreeSet::from_iter(own.map(|check| items(&check["exp_alerts"]).iter().any(is_this_rule)));
        assert_eq!(outcomes, [false, true].into(), "{}", rule["alert"]);
    }
}

#[test]
fn every_alert_links_to_its_runbook_and_every_runbook_has_an_alert() {
    let mut alerts = BTreeSet::new();
    for rule in shipped::rules("alerts.yaml") {
        let name = rule["alert"].as_str().unwrap();
        assert_eq!(rule["annotations"]["runbook_url"], format!("docs/runbooks.md#{}", name.to_lowercase()));
        alerts.insert(name.to_owned());
    }
    let page = fs::read_to_string(shipped::path("../../docs/runbooks.md")).unwrap();
    assert_eq!(BTreeSet::from_iter(page.lines().filter_map(|line| line.strip_prefix("## ")).map(String::from)), alerts);
}

#[test]
fn every_panel_has_an_id_of_its_own_and_asks_the_chosen_data_source() {
    for dashboard in shipped::dashboards() {
        let (first, panels) = (&dashboard["templating"]["list"][0], items(&dashboard["panels"]));
        assert!(first["name"] == "datasource" && first["type"] == "datasource");
        assert_eq!(BTreeSet::from_iter(panels.iter().map(|panel| panel["id"].as_u64().unwrap())).len(), panels.len());
        for panel in panels.iter().filter(|panel| panel["type"] != "row") {
            assert_eq!(panel["datasource"], json!({"type": "prometheus", "uid": "${datasource}"}), "{panel}");
        }
    }
}
