//! What the views hold, without a browser.

use std::collections::BTreeSet;
use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::api::{CONFIG_MAPS, DEPLOYMENTS, SECRETS, WIDGETS, deployment};
use crate::process::{Home, eventually};
use crate::stage::{Stage, owned_by, stuck_deployment};

fn about(view: &str, resource: &str, name: &str) -> String {
    format!("{view}?resource={resource}&namespace=default&name={name}")
}

/// Such as `Deployment:converged(ReplicaSet:converged(3 Pod))`.
fn sketch(node: &Value) -> String {
    let Some(children) = node["children"].as_array() else {
        return format!("{} {}", node["group"]["count"], node["group"]["kind"].as_str().unwrap_or_default());
    };
    let [kind, state] = ["kind", "state"].map(|field| node["card"][field].as_str().unwrap());
    format!("{kind}:{state}({})", Vec::from_iter(children.iter().map(sketch)).join(" ")).replace("()", "")
}

#[tokio::test]
async fn a_kind_that_is_defined_later_has_its_tree_its_causes_and_its_times() {
    let stage = Stage::new("").await;
    let mut console = stage.console("-A").await;
    console.shows("overview", |it| it["view"]["stuck"]["count"] == 0).await;
    stage.define_widgets().await;
    let page = about("object", "widgets.example.com", "one");
    console.shows(&page, |it| it["view"]["head"]["absence"] == "It does not exist, or no longer does.").await;

    let (widget, mut part) = (stage.create_widget(json!({"name": "one"})).await, stuck_deployment("part", 2));
    part["metadata"]["ownerReferences"] = owned_by(&widget);
    stage.api.create(DEPLOYMENTS, part).await;
    stage.report("one", "False", "Waiting", "").await;
    let tree = "Widget:stuck(Deployment:stuck(ReplicaSet:stuck(2 Pod)))";
    console.shows(&page, |it| sketch(&it["view"]["tree"]) == tree).await;
    let overview = console.shows("overview", |it| it["view"]["stuck"]["count"] == 1).await;
    let cause = &overview["view"]["stuck"]["entries"][0]["causes"][0];
    assert_eq!(cause["message"], "the PersistentVolumeClaim orders does not exist");
    assert_eq!(cause["chain"][0]["resource"], "widgets.example.com");

    stage.report("one", "True", "Done", "").await;
    console.shows("charts?resource=widgets.example.com", |it| it["view"]["times"][0]["count"] == 1).await;
    let pods_fail = |behind: &Value| behind["points"].as_array().unwrap().iter().any(|it| it[1] == 2);
    let charts = console.shows("charts?resource=pods", |it| pods_fail(&it["view"]["behind"])).await;
    let behind = &charts["view"]["behind"];
    assert_eq!((&behind["states"][1], &behind["now"]), (&json!("failing"), &json!([0, 2, 0, 0, 0])));
}

#[tokio::test]
async fn owners_in_a_circle_or_in_crowds_make_a_small_tree() {
    let stage = Stage::new("").await;
    stage.define_widgets().await;
    let first = stage.create_widget(json!({"name": "first"})).await;
    let second = stage.create_widget(json!({"name": "second", "ownerReferences": owned_by(&first)})).await;
    stage.api.merge(&format!("{WIDGETS}/first"), json!({"metadata": {"ownerReferences": owned_by(&second)}})).await;
    for number in 0..120 {
        let metadata = json!({"name": format!("part-{number}"), "ownerReferences": owned_by(&second)});
        stage.api.create(CONFIG_MAPS, json!({"metadata": metadata})).await;
    }
    let mut console = stage.console("").await;
    let tree = "Widget:plain(120 ConfigMap Widget:plain)";
    console.shows(&about("object", "widgets.example.com", "first"), |it| sketch(&it["view"]["tree"]) == tree).await;
    let tree = "Widget:plain(Widget:plain(ConfigMap:plain 119 ConfigMap))";
    console.shows(&about("object", "configmaps", "part-7"), |it| sketch(&it["view"]["tree"]) == tree).await;

    let parts = format!("workloads?resource=configmaps&owner={}", second["metadata"]["uid"].as_str().unwrap());
    for (more, rows) in [("", 50), ("&page=99", 20), ("&page=-1", 50), ("&q=PART-11+config", 11), ("&q=a%3Db", 0)] {
        let list = console.shows(&format!("{parts}{more}"), |_| true).await;
        assert_eq!(list["view"]["cards"].as_array().unwrap().len(), rows, "{more}");
    }
    for odd in
        ["charts?minutes=-9223372036854775808", "charts?minutes=99999999", "history?resource=pods&name=..", "object"]
    {
        console.shows(odd, |it| it["view"].is_object()).await;
    }
}

#[tokio::test]
async fn no_view_has_a_secrets_value() {
    let stage = Stage::new("").await;
    let secret = |value: &str| {
        let applied = json!({"kubectl.kubernetes.io/last-applied-configuration": value});
        json!({"metadata": {"name": "key", "annotations": applied}, "stringData": {"password": value}})
    };
    stage.api.create(SECRETS, secret("hunter2")).await;
    stage.api.merge(&format!("{SECRETS}/key"), secret("hunter3")).await;
    let mut console = stage.console("").await;
    for (view, expected) in [
        (about("object", "secrets", "key"), "\"Secret\""),
        (about("history", "secrets", "key"), "data.password"),
        ("workloads?q=secret".into(), "\"key\""),
    ] {
        let text = console.shows(&view, |_| true).await.to_string();
        assert!(text.contains(expected) && !["hunter", "aHVudGVy"].iter().any(|value| text.contains(value)), "{text}");
    }
    assert_eq!(console.shows("workloads?q=hunter", |_| true).await["view"]["count"], 0);
}

#[tokio::test]
async fn a_user_gets_only_what_the_server_gives_that_user() {
    let stage = Stage::new("").await;
    stage.admit("alice").await;
    stage.api.create(DEPLOYMENTS, deployment("web", 1)).await;
    stage.api.create(&DEPLOYMENTS.replace("default", "kube-system"), deployment("hidden", 1)).await;
    stage.api.create(CONFIG_MAPS, json!({"metadata": {"name": "hidden"}})).await;

    let mut console = stage.console("--as=alice").await;
    let list = console.shows("workloads", |it| it["view"]["cards"][0]["state"] == "converged").await;
    assert_eq!((&list["view"]["count"], &list["status"]["kinds"]), (&json!(1), &json!(3)));
    assert_eq!(console.shows("workloads?q=hidden", |_| true).await["view"]["count"], 0);
    let refused = console.shows(&about("history", "configmaps", "hidden"), |_| true).await;
    assert!(refused["view"]["history"]["error"].as_str().unwrap().contains("forbidden"));

    for flags in ["--as=alice -A", "--as=alice -n kube-system", "--as=bob"] {
        let mut console = stage.console(flags).await;
        for view in ["overview", "workloads", "charts", &about("history", "deployments.apps", "web")] {
            let content = console.shows(view, |_| true).await;
            assert!(content["view"].is_null() && content["status"]["refusal"].is_string(), "{flags}: {content}");
        }
    }
}

#[tokio::test]
async fn it_says_when_the_server_is_away_and_carries_on_when_it_is_back() {
    let mut stage = Stage::new("").await;
    let (mut console, port) = (stage.console("").await, stage.server.port().await);
    stage.api.create(DEPLOYMENTS, deployment("before", 1)).await;
    console.shows("workloads", |it| it["view"]["count"] == 1 && it["status"]["outage"].is_null()).await;
    stage.server.stop(Signal::KILL).await;
    let away = console.shows("workloads", |it| it["status"]["outage"].is_object()).await;
    assert_eq!(away["view"]["cards"][0]["name"], "before");

    let (_server, api) = stage.home.up(&format!("--secure-port={port}")).await;
    api.create(DEPLOYMENTS, deployment("after", 1)).await;
    let is_current = |status: &Value| status["outage"].is_null() && status["stalled"] == json!([]);
    console.shows("workloads", |it| it["view"]["count"] == 2 && is_current(&it["status"])).await;
}

#[tokio::test]
async fn it_finds_what_why_does_while_it_lists_each_kind_once_and_writes_nothing() {
    let home = Home::new();
    let rules = "[{level: Metadata, users: [setpoint-admin], omitStages: [RequestReceived]}]";
    home.write("policy.yaml", format!("apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: {rules}"));
    let stage = Stage::at(home, "--audit-policy-file=policy.yaml --audit-log-path=audit.log").await;
    let mut console = stage.console("--as=observer --as-group=system:masters").await;
    console.shows("overview", |_| true).await;

    let mut large = deployment("large", 1);
    large["spec"]["template"]["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": "99"}});
    for workload in [large, stuck_deployment("stuck", 2), deployment("web", 2)] {
        stage.api.create(DEPLOYMENTS, workload).await;
    }
    for (name, app) in [("well", "web"), ("slip", "wbe")] {
        let service = json!({"metadata": {"name": name}, "spec": {"selector": {"app": app}, "ports": [{"port": 80}]}});
        stage.api.create("/api/v1/namespaces/default/services", service).await;
    }
    let backend = json!({"service": {"name": "well", "port": {"number": 80}}});
    let ingress = json!({"metadata": {"name": "in"}, "spec": {"ingressClassName": "none", "defaultBackend": backend}});
    stage.api.create("/apis/networking.k8s.io/v1/namespaces/default/ingresses", ingress).await;

    let messages =
        |causes: &Value| Vec::from_iter(causes.as_array().unwrap().iter().map(|it| it["message"].to_string()));
    eventually("the same causes", async || {
        let mut why = stage.home.spawn("why --kubeconfig=data/kubeconfig -o json");
        why.exit().await;
        let told = BTreeSet::from_iter(messages(&why.stdout().parse::<Value>().unwrap()["causes"]));
        let view = console.shows("overview", |_| true).await["view"].take();
        let shown = view["stuck"]["entries"].as_array().unwrap().iter().flat_map(|it| messages(&it["causes"]));
        (told.len() == 4 && told == shown.collect() && view["moving"]["count"] == 0).then_some(())
    })
    .await;

    let (log, mut listed) = (fs::read_to_string(stage.home.path("audit.log")).unwrap(), BTreeSet::new());
    let events = log.lines().filter_map(|line| line.parse::<Value>().ok());
    for event in events.filter(|it| it["impersonatedUser"]["username"] == "observer") {
        let is_watched = event["objectRef"]["resource"] != "ingressclasses";
        match event["verb"].as_str().unwrap() {
            "list" => assert!(listed.insert(event["requestURI"].to_string()) || !is_watched, "{event}"),
            verb => assert!(["get", "watch"].contains(&verb), "{event}"),
        }
    }
    assert!(listed.iter().any(|path| path.contains("/pods?")));
}

#[tokio::test]
async fn objects_that_came_before_their_kinds_first_status_are_all_counted() {
    let stage = Stage::new("").await;
    stage.define_widgets().await;
    let (mut early, charts) = (stage.console("-A").await, "charts?resource=widgets.example.com");
    for number in 0..1100 {
        stage.create_widget(json!({"name": format!("w{number:04}")})).await;
    }
    stage.report("w1099", "True", "Done", "").await;
    let behind = |it: &Value| {
        it["view"]["behind"]["now"].as_array().into_iter().flatten().filter_map(Value::as_u64).sum::<u64>()
    };
    early.shows(charts, |it| behind(it) == 1099).await;
    stage.console("-A").await.shows(charts, |it| behind(it) == 1099).await;
}
