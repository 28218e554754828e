//! `/metrics`.

use serde_json::{Value, json};
use setpoint_store::Store;

use crate::custom::{DEFINITION, DEFINITIONS, definition, widget, widgets};
use crate::harness::*;

const WIDGET: &str = r#"group="example.com",kind="Widget""#;
const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";

struct Scrape(String);

impl Scrape {
    async fn of(api: &Api) -> Self {
        let reply = api.send("GET /metrics", NONE).await;
        assert_eq!(reply.headers["content-type"], "text/plain; version=0.0.4; charset=utf-8");
        Self(reply.text())
    }

    /// Over the series of `name` that have all these labels. `None` if there is none.
    fn sum(&self, name: &str, labels: &str) -> Option<f64> {
        let series = self.0.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix('{')?.rsplit_once("} "));
        let chosen = series.filter(|(its, _)| labels.split(',').all(|label| its.split(',').any(|it| it == label)));
        chosen.map(|(_, value)| value.parse::<f64>().unwrap()).reduce(|sum, value| sum + value)
    }

    fn of_widgets(&self, name: &str, label: &str) -> Option<f64> {
        self.sum(name, format!("{WIDGET},{label}").trim_end_matches(','))
    }
}

fn open_kind(plural: &str, kind: &str) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version =
        json!({"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
    definition(plural, kind, json!([version]))
}

async fn report(api: &Api, name: &str, generation: u8, ready: &str) {
    let status = json!({"observedGeneration": generation, "conditions": [{"type": "Ready", "status": ready}]});
    api.expect(200, &format!("MERGE {}", widgets("v1", &format!("/{name}/status"))), json!({"status": status})).await;
}

#[tokio::test]
async fn requests_have_kubernetes_labels_and_a_watch_counts_when_it_ends() {
    let api = Api::start().await;
    api.create(&format!("{DEPLOYMENTS}?dryRun=All"), deployment("web")).await;
    let web = with(deployment("web"), json!({"apiVersion": "apps/v1", "kind": "Deployment"}));
    api.expect(201, &format!("APPLY {DEPLOYMENTS}/web?fieldManager=me"), web).await;
    api.get(&format!("{DEPLOYMENTS}/web/scale")).await;
    api.get(DEPLOYMENTS).await;
    let watch = api.watch("/apis/apps/v1/deployments?watch=1").await;
    let scrape = Scrape::of(&api).await;
    for labels in [
        r#"verb="POST",code="201",scope="resource",dry_run="All""#,
        r#"verb="APPLY",code="201",scope="resource",dry_run="""#,
        r#"verb="GET",code="200",subresource="scale""#,
        r#"verb="LIST",code="200",scope="namespace""#,
    ] {
        let labels = format!(r#"{labels},group="apps",version="v1",resource="deployments",component="apiserver""#);
        assert_eq!(scrape.sum("apiserver_request_total", &labels), Some(1.0), "{labels}");
    }
    assert_eq!(scrape.sum("apiserver_request_duration_seconds_count", r#"resource="deployments""#), Some(4.0));
    assert_eq!(scrape.sum("apiserver_storage_objects", r#"resource="deployments.apps""#), Some(1.0));
    assert_eq!(scrape.sum("apiserver_current_inflight_requests", r#"request_kind="readOnly""#), Some(1.0));
    let watches = |scrape: &Scrape| {
        ["apiserver_longrunning_requests", "apiserver_request_total"]
            .map(|it| scrape.sum(it, r#"verb="WATCH",scope="cluster""#))
    };
    assert_eq!(watches(&scrape), [Some(1.0), Some(0.0)]);
    drop(watch);
    assert_eq!(watches(&Scrape::of(&api).await), [Some(0.0), Some(1.0)]);
}

#[tokio::test]
async fn no_caller_can_make_up_a_series_or_read_them_without_the_right() {
    let api = Api::start().await;
    let stranger = api.acting_as("eve", &["system:authenticated"]);
    let ask = async |word: &str| {
        for caller in [&api, &stranger, &api.acting_as("system:anonymous", &["system:unauthenticated"])] {
            for path in
                ["/W", "/apis/W/W/W", "/api/v1/W", "/api/v1/namespaces/W/pods/W/W", "/api/v1/namespaces/W/pods/W"]
            {
                caller.send(&format!("GET {}", path.replace('W', word)), NONE).await;
                caller.send(&format!("{word} {}?dryRun={word}", path.replace('W', word)), NONE).await;
            }
        }
        Scrape::of(&api).await
    };
    assert_eq!(stranger.with("user-agent", "setpoint/1").send("GET po", NONE).await.code, 403);
    let scrape = ask("madeup").await;
    assert!(!scrape.0.contains("madeup"));
    assert_eq!(scrape.sum("setpoint_forbidden_requests_total", r#"kind="Pod""#), Some(2.0));
    assert_eq!(stranger.send("GET /metrics", NONE).await.code, 403);
    assert_eq!(api.acting_as("prometheus", &["system:monitoring"]).send("GET /metrics", NONE).await.code, 200);
}

#[tokio::test]
async fn a_custom_kind_is_followed_through_change_failure_drift_and_deletion() {
    let api = Api::start().await;
    api.create(DEFINITIONS, open_kind("widgets", "Widget")).await;
    for name in ["a", "b"] {
        api.create(
            &widgets("v1", ""),
            with(widget("v1", name, json!({})), json!({"metadata": {"finalizers": ["a.b/c"]}})),
        )
        .await;
    }
    assert_eq!(Scrape::of(&api).await.of_widgets("setpoint_objects", ""), None, "it may never report a status");
    let behind =
        async |labels: &str| Scrape::of(&api).await.of_widgets("setpoint_unconverged_objects", labels).unwrap();
    report(&api, "a", 1, "True").await;
    assert_eq!(behind(r#"state="unseen""#).await, 1.0);
    report(&api, "b", 1, "False").await;
    report(&api, "a", 1, "Unknown").await;
    assert_eq!(behind(r#"state="failing",cause="change""#).await, 1.0);
    assert_eq!(behind(r#"state="progressing",cause="drift""#).await, 1.0);
    report(&api, "a", 1, "True").await;
    api.expect(200, &format!("DELETE {}", widgets("v1", "/b")), NONE).await;
    assert_eq!((behind("").await, behind(r#"state="deleting""#).await), (1.0, 1.0));
    let release = json!({"metadata": {"finalizers": null}});
    api.expect(200, &format!("MERGE {}", widgets("v1", "/b")), release.clone()).await;

    let scrape = Scrape::of(&api).await;
    for (name, label, expected) in [
        ("setpoint_objects", "", 1.0),
        ("setpoint_unconverged_objects", "", 0.0),
        ("setpoint_pending_longest_seconds", "", 0.0),
        ("setpoint_drifts_total", "", 1.0),
        ("setpoint_reconciles_total", r#"result="success""#, 3.0),
        ("setpoint_reconciles_total", r#"result="failure""#, 1.0),
        ("setpoint_convergence_seconds_count", r#"cause="change""#, 1.0),
        ("setpoint_convergence_seconds_count", r#"cause="drift""#, 1.0),
        ("setpoint_convergence_seconds_count", r#"cause="deletion""#, 1.0),
    ] {
        assert_eq!(scrape.of_widgets(name, label), Some(expected), "{name} {label}");
    }

    api.expect(200, &format!("MERGE {}", widgets("v1", "/a")), release).await;
    let mut definitions = api.watch(&format!("{DEFINITIONS}?watch=1")).await;
    api.expect(200, &format!("DELETE {DEFINITION}"), NONE).await;
    while definitions.event().await.unwrap()["type"] != "DELETED" {}
    api.get("/apis").await;
    assert!(!Scrape::of(&api).await.0.contains("example.com"), "its series go with it");
}

#[tokio::test(start_paused = true)]
async fn time_behind_is_told_while_it_lasts_and_when_it_ends() {
    let api = Api::on(Store::inline(|_, _| {}), config()).await;
    api.create(DEPLOYMENTS, deployment("web")).await;
    let pass = |seconds| tokio::time::advance(std::time::Duration::from_secs(seconds));
    let status = async |available: u8| {
        let status = json!({"observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "readyReplicas": available,
            "availableReplicas": available});
        api.expect(200, &format!("MERGE {DEPLOYMENTS}/web/status"), json!({"status": status})).await;
    };
    let read = async |names: [&str; 3]| {
        let scrape = Scrape::of(&api).await;
        names.map(|name| scrape.sum(name, r#"kind="Deployment""#).unwrap().round())
    };
    let gauges = ["setpoint_unseen_longest_seconds", "setpoint_pending_longest_seconds", "setpoint_pending_objects"];
    pass(70).await;
    assert_eq!(read(gauges).await, [70.0, 70.0, 1.0]);
    status(0).await;
    pass(300).await;
    assert_eq!(read(gauges).await, [0.0, 370.0, 2.0], "it is past two of the bounds");
    status(1).await;
    let names = ["setpoint_convergence_seconds_sum", "setpoint_convergence_seconds_count", gauges[1]];
    assert_eq!(read(names).await, [370.0, 1.0, 0.0]);
}

#[tokio::test]
async fn what_was_behind_before_a_restart_is_still_behind_and_its_end_is_not_timed() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    let api = Api::on(store.clone(), config()).await;
    api.create(DEFINITIONS, open_kind("widgets", "Widget")).await;
    api.create(&widgets("v1", ""), widget("v1", "a", json!({}))).await;
    report(&api, "a", 1, "False").await;
    store.close().await;

    let api = Api::on(Store::open(folder.path()).unwrap(), config()).await;
    assert_eq!(Scrape::of(&api).await.of_widgets("setpoint_unconverged_objects", r#"state="failing""#), Some(1.0));
    report(&api, "a", 1, "True").await;
    let scrape = Scrape::of(&api).await;
    let names = ["setpoint_unconverged_objects", "setpoint_reconciles_total", "setpoint_convergence_seconds_count"];
    assert_eq!(names.map(|name| scrape.of_widgets(name, "")), [0.0, 1.0, 0.0].map(Some));
}

#[tokio::test]
async fn custom_kinds_past_the_limit_are_counted_together() {
    let api = Api::start().await;
    let numbers = Vec::from_iter(0..503);
    for some in numbers.chunks(50) {
        let definitions =
            some.iter().map(|it| api.create(DEFINITIONS, open_kind(&format!("k{it}s"), &format!("K{it}"))));
        futures_util::future::join_all(definitions).await;
    }
    for number in numbers {
        let object = with(widget("v1", "a", json!({})), json!({"kind": format!("K{number}")}));
        let path = format!("/apis/example.com/v1/namespaces/default/k{number}s");
        api.create(&path, object).await;
        api.expect(200, &format!("MERGE {path}/a/status"), json!({"status": {"phase": "Pending"}})).await;
    }
    let scrape = Scrape::of(&api).await;
    let behind = |group| scrape.sum("setpoint_unconverged_objects", &format!(r#"group="{group}""#));
    assert_eq!([behind("example.com"), behind("other")], [Some(500.0), Some(3.0)]);
    assert_eq!(scrape.sum("apiserver_request_total", r#"resource="other",verb="POST""#), Some(3.0));
}
