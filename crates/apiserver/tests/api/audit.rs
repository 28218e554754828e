use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Value, json};
use setpoint_apiserver::{Audit, AuditBatching, AuditDelivery, AuditRotation, Config};
use setpoint_store::Store;
use tempfile::TempDir;

use crate::harness::*;
use crate::https::Listening;
use crate::remote::{self, Remote};

const BLOCKING: AuditDelivery =
    AuditDelivery { batching: None, is_strict: false, max_event_bytes: usize::MAX, max_batch_bytes: usize::MAX };
const SECRETS: &str = "ns/default/secrets";

/// A policy and the log that it fills.
pub(crate) struct Log(TempDir);

impl Log {
    pub(crate) fn new(policy: Value) -> Self {
        let (folder, header) = (TempDir::new().unwrap(), json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy"}));
        std::fs::write(folder.path().join("policy.yaml"), with(header, policy).to_string()).unwrap();
        Self(folder)
    }

    pub(crate) fn at(level: &str) -> Self {
        Self::new(json!({"omitStages": ["RequestReceived"], "rules": [{"level": level}]}))
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("audit.log")
    }

    fn policy(&self) -> Audit {
        Audit::from_policy(&self.0.path().join("policy.yaml")).unwrap()
    }

    fn config_with(&self, is_text: bool, delivery: AuditDelivery) -> Config {
        let rotation = AuditRotation { max_bytes: u64::MAX, max_backups: None, max_age: None, compress: false };
        let mut audit = self.policy();
        audit.add_log(&self.path(), is_text, rotation, delivery).unwrap();
        Config { audit, ..config() }
    }

    pub(crate) fn config(&self) -> Config {
        self.config_with(false, BLOCKING)
    }

    async fn start(&self) -> Api {
        Api::on(Store::in_memory(), self.config()).await
    }

    fn text(&self) -> String {
        std::fs::read_to_string(self.path()).unwrap()
    }

    pub(crate) fn events(&self) -> Vec<Value> {
        let text = self.text();
        let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        lines.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    fn of(&self, id: &str) -> Vec<Value> {
        self.events().into_iter().filter(|event| event["auditID"] == id).collect()
    }

    fn last_of(&self, reply: &Reply) -> Value {
        self.of(reply.headers["audit-id"].to_str().unwrap()).pop().unwrap()
    }

    pub(crate) async fn until(&self, id: &str, count: usize) -> Vec<Value> {
        while self.of(id).len() < count {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        self.of(id)
    }
}

pub(crate) fn stages(events: &[Value]) -> Vec<&str> {
    events.iter().map(|event| event["stage"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn a_write_is_recorded_before_it_is_answered() {
    let log = Log::new(json!({"rules": [{"level": "RequestResponse"}]}));
    let api = log.start().await.with("audit-id", "mine").with("x-forwarded-for", "10.1.1.1, junk");
    api.with("impersonate-user", "bob").with("impersonate-group", "system:masters").create("cm", named("a")).await;
    let events = log.of("mine");
    assert_eq!(stages(&events), ["RequestReceived", "ResponseComplete"]);
    assert_eq!(events[0]["responseStatus"], NONE);
    for (pointer, expected) in [
        ("/verb", json!("create")),
        ("/user/username", json!("admin")),
        ("/impersonatedUser/username", json!("bob")),
        ("/sourceIPs", json!(["10.1.1.1", "127.0.0.1"])),
        ("/objectRef", json!({"resource": "configmaps", "namespace": "default", "name": "a", "apiVersion": "v1"})),
        ("/responseStatus", json!({"metadata": {}, "code": 201})),
        ("/requestObject", with(named("a"), json!({"apiVersion": "v1", "kind": "ConfigMap"}))),
        ("/responseObject/metadata/namespace", json!("default")),
        ("/annotations/authorization.k8s.io~1decision", json!("allow")),
    ] {
        assert_eq!(events[1].pointer(pointer), Some(&expected), "{pointer}");
    }
}

#[tokio::test]
async fn objects_are_json_on_one_line_whatever_they_travelled_as() {
    let log = Log::new(json!({"omitManagedFields": true, "rules": [{"level": "RequestResponse"}]}));
    let api = log.start().await;
    let applied = api
        .send_bytes(
            "APPLY cm/a?fieldManager=me&pretty=true",
            "kind: ConfigMap\napiVersion: v1\nmetadata: {name: a}\ndata: {k: v}",
        )
        .await;
    assert_eq!(log.last_of(&applied)["requestObject"]["data"]["k"], "v");
    for accept in ["application/json", "application/yaml", "application/vnd.kubernetes.protobuf"] {
        let reply = api.with("accept", accept).send("GET cm", NONE).await;
        let list = &log.last_of(&reply)["responseObject"];
        assert_eq!((&list["kind"], names(list)), (&json!("ConfigMapList"), vec!["a"]), "{accept}");
        assert_eq!(list["items"][0]["metadata"]["managedFields"], NONE);
        assert!(reply.text().contains("FieldsV1"));
    }
    let deleted = log.last_of(&api.send("DELETE cm/a", json!({"gracePeriodSeconds": 3})).await);
    assert_eq!(deleted["requestObject"]["gracePeriodSeconds"], 3);
    assert_eq!(deleted["responseStatus"]["status"], "Success");
}

#[tokio::test]
async fn no_secret_is_recorded_unless_the_policy_asks() {
    let log = Log::at("Metadata");
    let api = log.start().await;
    let secret = |value: Value| with(named("a"), json!({"apiVersion": "v1", "kind": "Secret", "stringData": value}));
    let created = api.send(&format!("POST {SECRETS}"), secret(json!({"k": "sesame"}))).await;
    assert_eq!(log.last_of(&created)["responseStatus"], json!({"metadata": {}, "code": 201}));
    let headers_only = log.last_of(&api.send(&format!("HEAD {SECRETS}/a"), NONE).await);
    assert_eq!((&headers_only["verb"], &headers_only["responseStatus"]["code"]), (&json!("get"), &json!(405)));
    let quoted = api.send(&format!("MERGE {SECRETS}/a"), json!({"data": {"k": "sesame!"}})).await;
    assert!(quoted.text().contains("sesame"));
    api.send(&format!("APPLY {SECRETS}/a?fieldManager=me"), secret(json!(["sesame"]))).await;
    api.send("POST /apis/authentication.k8s.io/v1/tokenreviews", json!({"spec": {"token": "sesame"}})).await;
    let token = api.create("ns/default/serviceaccounts/default/token", json!({})).await["status"]["token"].clone();
    assert_eq!(log.last_of(&quoted)["responseStatus"]["reason"], "Invalid");
    let rules = json!([{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["DELETE"], "resources": ["secrets"]}]);
    let validations =
        json!([{"expression": "false", "messageExpression": "string(oldObject.data.k)", "reason": "Forbidden"}]);
    let policy = json!({"matchConstraints": {"resourceRules": rules}, "validations": validations});
    let binding = json!({"policyName": "a", "validationActions": ["Deny"]});
    for (resource, spec) in [("policies", policy), ("policybindings", binding)] {
        let path = format!("/apis/admissionregistration.k8s.io/v1/validatingadmission{resource}");
        api.create(&path, with(named("a"), json!({"spec": spec}))).await;
    }
    for path in [format!("{SECRETS}/a"), SECRETS.into()] {
        assert!(api.send(&format!("DELETE {path}"), NONE).await.text().contains("c2VzYW1l"));
    }
    assert!(["sesame", "c2VzYW1l", token.as_str().unwrap()].iter().all(|text| !log.text().contains(text)));

    let refused = api.acting_as("bob", &[]).send(&format!("POST {SECRETS}"), named("b")).await;
    assert!(log.last_of(&refused)["responseStatus"]["message"].as_str().unwrap().contains("cannot create"));
}

#[tokio::test]
async fn a_watch_is_recorded_when_it_starts_and_when_it_ends() {
    let log = Log::at("RequestResponse");
    let watch = log.start().await.with("audit-id", "mine").watch("cm?watch=1").await;
    assert_eq!(stages(&log.of("mine")), ["ResponseStarted"]);
    drop(watch);
    assert_eq!(stages(&log.until("mine", 2).await), ["ResponseStarted", "ResponseComplete"]);
}

#[tokio::test]
async fn a_write_whose_client_hangs_up_is_recorded_all_the_same() {
    let log = Log::at("Metadata");
    let api = log.start().await.with("audit-id", "mine");
    let mut sending = Box::pin(api.send("POST cm", named("a")));
    assert!(futures_util::poll!(&mut sending).is_pending());
    drop(sending);
    assert_eq!(log.until("mine", 1).await[0]["objectRef"]["name"], "a");
}

#[tokio::test]
async fn a_caller_who_is_not_recognized_is_recorded_without_the_token() {
    let log = Log::at("RequestResponse");
    let request = http::Request::get("https://localhost/api").header("authorization", "Bearer sesame");
    Listening::start(log.config()).await.send("h2", None, request.header("audit-id", "mine")).await.unwrap();
    let events = log.of("mine");
    assert_eq!((stages(&events), &events[0]["responseStatus"]["code"]), (vec!["ResponseStarted"], &json!(401)));
    assert!(!log.text().contains("sesame"));
}

#[tokio::test]
async fn a_large_event_loses_its_objects_and_a_line_of_text_stays_one_line() {
    let log = Log::at("Request");
    let api =
        Api::on(Store::in_memory(), log.config_with(false, AuditDelivery { max_event_bytes: 2000, ..BLOCKING })).await;
    let event = log.last_of(&api.send("POST cm", with(named("a"), json!({"data": {"k": "v".repeat(2000)}}))).await);
    assert_eq!((&event["requestObject"], &event["annotations"]["audit.k8s.io/truncated"]), (&NONE, &json!("true")));

    let log = Log::new(json!({"omitStages": ["RequestReceived"], "rules": [{"level": "Metadata", "verbs": ["get"]}]}));
    let api = Api::on(Store::in_memory(), log.config_with(true, BLOCKING)).await;
    api.acting_as("b\"o\nb", &[]).send("GET cm/a", NONE).await;
    assert_eq!(log.text().lines().count(), 1);
    assert!(log.text().contains(r#" method="get" user="b\"o\nb" "#) && log.text().ends_with("response=\"403\"\n"));
}

#[tokio::test]
async fn a_webhook_gets_full_batches_and_one_that_failed_again() {
    let is_first = std::sync::atomic::AtomicBool::new(true);
    let code = move || if is_first.swap(false, std::sync::atomic::Ordering::Relaxed) { 503 } else { 200 };
    let hook = Remote::start(move |_| std::future::ready(remote::answer(code(), NONE))).await;
    let batching = AuditBatching { buffer_size: 9, max_size: 3, max_wait: Duration::from_secs(3600), throttle: None };
    let mut audit = Log::at("Metadata").policy();
    let delivery = AuditDelivery { batching: Some(batching), ..BLOCKING };
    audit.add_webhook(&hook.kubeconfig("/events"), Duration::from_millis(1), delivery).unwrap();
    let api = Api::on(Store::in_memory(), Config { audit, ..config() }).await;
    api.create("cm", named("a")).await;
    api.get("cm/a").await;
    while hook.calls().len() < 2 {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    let calls = hook.calls();
    assert_eq!((&calls[0].body, &calls[1].body["kind"]), (&calls[1].body, &json!("EventList")));
    let verbs = calls[1].body["items"].as_array().unwrap().iter().map(|event| event["verb"].as_str().unwrap());
    assert_eq!(Vec::from_iter(verbs), ["create", "create", "get"]);
}

#[tokio::test]
async fn only_a_strict_log_that_cannot_be_written_stops_requests() {
    for (is_strict, expected) in [(false, (201, 200)), (true, (500, 404))] {
        let log = Log::new(json!({"rules": [{"level": "Metadata", "verbs": ["create"]}]}));
        let api = Api::on(Store::in_memory(), log.config_with(false, AuditDelivery { is_strict, ..BLOCKING })).await;
        std::fs::remove_file(log.path()).and_then(|()| std::fs::create_dir(log.path())).unwrap();
        assert_eq!((api.send("POST cm", named("a")).await.code, api.send("GET cm/a", NONE).await.code), expected);
    }
}
