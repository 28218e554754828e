//! A real Prometheus watches a cluster whose roles each run alone.

use rustix::process::Signal;
use serde_json::{Value, json};
use setpoint_reconcile::Method;

use crate::api::{Api, CONFIG_MAPS, DEPLOYMENTS, PODS, deployment};
use crate::caller::{connect_to_port, spawn_with_port, text};
use crate::process::{Home, eventually};
use crate::prometheus::{PAUSE, Prometheus, promtool};
use crate::promql;
use crate::shipped::{self, items};

const CONTROLLERS: &str = "controllers --kubeconfig=data/kubeconfig --kube-api-qps=5000";

#[tokio::test]
#[ignore = "needs Prometheus"]
async fn an_alert_fires_when_the_controllers_stop_and_all_that_is_shipped_finds_its_metrics() {
    let home = Home::new();
    let mut server = home.spawn("apiserver --data-dir=data --secure-port=0");
    let admin = Api::connect(&server.kubeconfig().await).await;
    let (mut controllers, controllers_port) = spawn_with_port(&home, CONTROLLERS).await;
    let (_scheduler, schedulers_port) = spawn_with_port(&home, "scheduler --kubeconfig=data/kubeconfig").await;
    let _node = home.spawn("node --runtime=simulated --kubeconfig=data/kubeconfig --hostname-override=one");
    let targets = [
        ("setpoint-apiserver", server.port().await),
        ("setpoint-controllers", controllers_port),
        ("setpoint-scheduler", schedulers_port),
    ];
    let token = shipped::monitors_token(&admin).await;
    let prometheus = Prometheus::start(&home, &token, &targets).await;
    exercise(&admin).await;

    for (_, port) in targets {
        let metrics = text(&connect_to_port(port, json!({"token": token})).await, "/metrics").await;
        promtool(&["check", "metrics"], &[], &metrics);
    }

    // Nothing is even pending, once every rule has data to work on.
    prometheus.wait_for("count(up == 1) == 3 and on () count(setpoint_leader_silence_seconds) == 2").await;
    prometheus.wait_for("setpoint:api_budget:burn_rate and setpoint:convergence_budget:burn_rate").await;
    let mut seen = prometheus.rules().await;
    for _ in 0..2 {
        let is_quiet = |(new, old): (&Value, &Value)| {
            new["health"] == "ok" && new["lastEvaluation"] != old["lastEvaluation"] && items(&new["alerts"]).is_empty()
        };
        let quiet = async || {
            tokio::time::sleep(PAUSE).await;
            Some(prometheus.rules().await).filter(|rules| rules.iter().zip(&seen).all(is_quiet))
        };
        seen = eventually("a quiet evaluation of every rule", quiet).await;
    }
    // How soon the first scrapes succeed depends on the machine.
    let fired = r#"ALERTS{alertstate="firing", alertname!~"SetpointApiDown|SetpointTargetDown"}"#;
    assert_eq!(prometheus.series(fired).await, [Value::Null; 0]);

    assert!(controllers.stop(Signal::TERM).await.success());
    let stopped = r#"ALERTS{alertname="SetpointControllerStopped", alertstate="firing"}"#;
    let leases = Vec::from_iter(prometheus.wait_for(stopped).await.into_iter().map(|mut it| it["lease"].take()));
    assert_eq!(leases, ["kube-controller-manager"]);

    // Only now, since dashboards name alerts too.
    let faults = faults_in_queries(&prometheus).await;
    assert!(faults.is_empty(), "{}", faults.join("\n"));

    let _successor = home.spawn(CONTROLLERS);
    prometheus.wait_for(&format!("absent({stopped})")).await;
}

/// Brings about what has no series until it has happened: rollouts, a drift, and a request that fails.
async fn exercise(admin: &Api) {
    admin.create(DEPLOYMENTS, deployment("web", 2)).await;
    admin.wait_for_rollout("web").await;
    let pod = format!("{PODS}/{}", admin.column(PODS, "/metadata/name").await[0]);
    admin.send(Method::DELETE, &pod, None).await.unwrap();
    let Value::Object(mut spec) = deployment("agent", 0)["spec"].take() else { panic!() };
    spec.remove("replicas");
    let daemons = json!({"metadata": {"name": "agent"}, "spec": spec});
    admin.create("/apis/apps/v1/namespaces/default/daemonsets", daemons).await;

    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]});
    let webhook = json!({
        "name": "missing.example.com",
        "clientConfig": {"service": {"namespace": "default", "name": "missing"}},
        "objectSelector": {"matchLabels": {"checked": "yes"}},
        "rules": [rule],
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    });
    let webhooks = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
    admin.create(webhooks, json!({"metadata": {"name": "missing"}, "webhooks": [webhook]})).await;
    let checked = json!({"metadata": {"name": "one", "labels": {"checked": "yes"}}});
    assert_eq!(admin.send(Method::POST, CONFIG_MAPS, Some(&checked)).await.unwrap_err().code(), Some(500));
}

/// Each query of a rule, a panel or a dashboard's variable, with the text that its results' labels are put in.
fn queries() -> Vec<(String, String)> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let rules = ["records.yaml", "alerts.yaml"].into_iter().flat_map(shipped::rules);
    let mut queries = Vec::from_iter(rules.map(|rule| (text(&rule["expr"]), text(&rule["annotations"]["summary"]))));
    for dashboard in shipped::dashboards() {
        let variables =
            Vec::from_iter(items(&dashboard["templating"]["list"]).iter().filter(|it| it["type"] == "query"));
        let fill = |query: String| {
            let all =
                |query: String, it: &&Value| query.replace(&format!("${}", text(&it["name"])), &text(&it["allValue"]));
            variables.iter().fold(query.replace("$__rate_interval", "1m"), all)
        };
        let targets = items(&dashboard["panels"]).iter().flat_map(|panel| items(&panel["targets"]));
        queries.extend(targets.map(|target| (fill(text(&target["expr"])), text(&target["legendFormat"]))));
        for call in variables.iter().map(|variable| text(&variable["query"])) {
            let (selector, label) = call.strip_prefix("label_values(").unwrap().rsplit_once(", ").unwrap();
            queries.push((selector.into(), format!("{{{{{}}}}}", label.trim_end_matches(')'))));
        }
    }
    queries
}

/// Prometheus takes a name that does not exist for one with no data, so each is looked up among what it has scraped.
async fn faults_in_queries(prometheus: &Prometheus) -> Vec<String> {
    let mut faults = Vec::new();
    for (query, template) in queries() {
        prometheus.query(&query).await;
        let (names, mut series) = (promql::names(&query), Vec::new());
        assert!(!names.selectors.is_empty(), "{query}");
        for selector in names.selectors {
            if prometheus.series(selector).await.is_empty() {
                faults.push(format!("no series matches {selector}"));
            }
            series.extend(prometheus.series(selector.split('{').next().unwrap()).await);
        }
        let labels = names.labels.into_iter().chain(promql::labels_in_template(&template));
        let missing = labels.filter(|label| series.iter().all(|labels| labels[label].is_null()));
        faults.extend(missing.map(|label| format!("no metric has the label {label} in {query}")));
    }
    faults
}
