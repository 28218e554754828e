//! Charts, their values and their limits.

use std::time::Duration;

use serde_json::{Value, json};

use super::{Fixture, LFS_POINTER, assert_has, open_folder, plant};
use crate::{Error, Helm, Request};

const CHART: &str = "apiVersion: v2\nname: shop\nversion: 1.0.0\n";
const DEPENDENCY: &str = "dependencies: [{name: cache, version: 1.0.0, repository: 'https://charts.invalid'}]\n";
const SETTINGS: &str = "kind: ConfigMap\nmetadata: {name: {{ .Release.Name }}, namespace: {{ .Release.Namespace }}}\n\
    data: {values: {{ .Values.a }} {{ .Values.b }} {{ .Values.c }}, on: {{ .Capabilities.KubeVersion.Minor }}}\n";

fn with_chart() -> Fixture {
    let fixture = Fixture::new();
    fixture.commit(&[
        ("shop/Chart.yaml", CHART),
        ("shop/values.yaml", "{a: chart, b: chart, c: chart}"),
        ("shop/templates/settings.yaml", SETTINGS),
    ]);
    fixture
}

fn with_values(fixture: &Fixture, files: &[&str], values: Value) -> Request {
    let helm = Helm { values_files: files.iter().map(|&name| name.into()).collect(), values };
    Request { helm: Some(helm), ..fixture.request("shop") }
}

#[tokio::test]
#[ignore = "needs helm"]
async fn a_chart_gives_its_templates_its_crds_and_those_of_its_dependencies() {
    let fixture = with_chart();
    fixture.repository.link("shop/charts/cache", "../../cache");
    fixture.commit(&[
        ("shop/Chart.yaml", &[CHART, DEPENDENCY].concat()),
        ("shop/crds/orders.yaml", "kind: CustomResourceDefinition\n"),
        ("shop/templates/test.yaml", "kind: Pod\nmetadata: {annotations: {helm.sh/hook: test}}\n"),
        ("shop/templates/NOTES.txt", "Thank you"),
        ("cache/Chart.yaml", &CHART.replace("shop", "cache")),
        ("cache/templates/service.yaml", "kind: Service\n"),
    ]);
    let names = fixture.names("shop").await;
    assert!(names[0].ends_with("crds/orders.yaml"), "{names:?}");
    assert_eq!(names[1..], ["shop/templates/settings.yaml", "shop/charts/cache/templates/service.yaml"]);
    let text = fixture.text(&fixture.request("shop")).await;
    assert_has(text, "{name: web, namespace: shop}\ndata: {values: chart chart chart, on: 34}");
}

#[tokio::test]
#[ignore = "needs helm"]
async fn values_win_over_files_and_files_over_the_chart() {
    let fixture = with_chart();
    fixture.commit(&[
        ("shop/-", "{b: first, c: first}"),
        ("prod,eu.yaml", "{b: second, c: second}"),
        ("bad.yaml", "["),
    ]);
    let request = with_values(&fixture, &["-", "../prod,eu.yaml"], json!({"c": "inline"}));
    assert_has(fixture.text(&request).await, "values: chart second inline");
    for (file, values, reason) in [
        ("../bad.yaml", Value::Null, "failed to parse bad.yaml"),
        ("typo.yaml", Value::Null, "the commit has no \"shop/typo.yaml\""),
        ("../../values.yaml", Value::Null, "leaves the repository"),
        ("templates", Value::Null, "is a folder"),
        ("values.yaml", json!([]), "must be an object"),
    ] {
        assert_has(fixture.render(&with_values(&fixture, &[file], values)).await.unwrap_err(), reason);
    }
}

#[tokio::test]
#[ignore = "needs helm"]
async fn what_is_wrong_with_a_chart_is_named() {
    for (name, text, reason) in [
        ("shop/Chart.yaml", &*[CHART, DEPENDENCY].concat(), "charts/ lacks cache, and helm has no network"),
        (
            "shop/templates/a.yaml",
            "{{ required \"set a host\" .Values.host }}",
            "(shop/templates/a.yaml:1:3): set a host",
        ),
        ("shop/charts/cache.tgz", LFS_POINTER, "\"shop/charts/cache.tgz\" is in Git LFS"),
    ] {
        let fixture = with_chart();
        fixture.commit(&[(name, text)]);
        assert_has(fixture.refusal("shop").await, reason);
    }
}

#[tokio::test]
#[ignore = "needs helm"]
async fn a_chart_cannot_read_the_host() {
    let host = open_folder();
    let canary = plant(&host, "canary.json", "{}");
    let fixture = with_chart();
    fixture.commit(&[("shop/values.schema.json", &json!({"$ref": format!("file://{canary}")}).to_string())]);
    assert_has(fixture.refusal("shop").await, "permission denied");
    fixture.repository.link("shop/files/canary.json", &canary);
    fixture.commit(&[]);
    assert_eq!(fixture.refusal("shop").await, "the link \"shop/files/canary.json\" leaves the repository");
}

#[tokio::test]
#[ignore = "needs helm"]
async fn a_template_is_bounded_in_output_memory_and_time() {
    let mut fixture = with_chart();
    fixture.sources.limits.manifests = 1 << 20;
    fixture.commit(&[("shop/templates/a.yaml", "a: {{ repeat 2000000 \"a\" }}")]);
    assert_eq!(fixture.refusal("shop").await, "the size of the manifests is over the limit of 1 MiB");
    fixture.commit(&[("shop/templates/a.yaml", "a: {{ repeat 3300000000 \"a\" | len }}")]);
    assert_eq!(fixture.refusal("shop").await, "the memory that rendering needs is over the limit of 1024 MiB");

    fixture.sources.limits.render_time = Duration::from_secs(2);
    let endless =
        "{{ $all := until 99999 }}{{ range $all }}{{ range $all }}{{ range $all }}{{ end }}{{ end }}{{ end }}";
    fixture.commit(&[("shop/templates/a.yaml", endless)]);
    let error = fixture.render(&fixture.request("shop")).await.unwrap_err();
    assert!(matches!(error, Error::TimedOut { .. }) && !error.is_lasting(), "{error}");
}
