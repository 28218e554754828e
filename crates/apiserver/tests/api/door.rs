//! Walks discovery, so that no route and no verb can be added without its checks.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use setpoint_api::table;
use setpoint_apiserver::{Admission, Config};
use setpoint_store::Store;
use tempfile::TempDir;

use crate::aggregation;
use crate::audit::Log;
use crate::custom::{DEFINITIONS, definition, version_of, widget, widgets};
use crate::harness::*;
use crate::https::Listening;
use crate::remote::Remote;

/// One object of every kind has this name.
const NAME: &str = "sample";
const REFUSAL: &str = "stopped at the door";
const REGISTRATION: &str = "/apis/admissionregistration.k8s.io/v1";
/// What the default roles give to all who are recognized.
const ABOUT_ONESELF: [&str; 3] = ["selfsubjectaccessreviews", "selfsubjectrulesreviews", "selfsubjectreviews"];
/// Any verb on these opens a connection, which admission judges as it does a write.
const CONNECTIONS: [&str; 4] = ["attach", "exec", "portforward", "proxy"];

/// One verb at one address.
#[derive(Debug)]
struct Way {
    verb: String,
    resource: String,
    subresource: String,
    /// As the harness takes it.
    method: &'static str,
    path: String,
    body: Value,
}

impl Way {
    fn line(&self) -> String {
        format!("{} {}", self.method, self.path)
    }

    fn is_aggregated(&self) -> bool {
        self.path.starts_with(aggregation::ROOT)
    }

    fn is_write(&self) -> bool {
        !["get", "list", "watch"].contains(&&*self.verb) || CONNECTIONS.contains(&&*self.subresource)
    }
}

async fn define_widgets(api: &Api) {
    let scale = json!({"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size"});
    let version = version_of("v1", true, json!({"size": {"type": "integer"}}));
    let version = with(version, json!({"subresources": {"status": {}, "scale": scale}}));
    api.create(DEFINITIONS, definition("widgets", "Widget", json!([version]))).await;
    api.create(&widgets("v1", ""), widget("v1", NAME, json!({"size": 1}))).await;
}

/// An aggregated API that offers every verb, and grants whatever reaches it.
async fn aggregate_things(api: &Api) -> Remote {
    let verbs = ["get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"];
    let resources = [("things", &verbs[..]), ("things/status", &["get", "update", "patch"]), ("things/exec", &["get"])]
        .map(|(name, verbs)| json!({"name": name, "kind": "Thing", "namespaced": true, "verbs": verbs}));
    let remote = Remote::answering(move |_| json!({"resources": resources})).await;
    aggregation::register(api, &remote).await;
    remote
}

fn calls_about_things(remote: &Remote) -> usize {
    remote.calls().iter().filter(|called| called.path.contains("/things")).count()
}

async fn walk(api: &Api) -> Vec<Way> {
    let items = |list: &Value| list.as_array().unwrap().clone();
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let versions = items(&api.get("/apis").await["groups"]).into_iter().flat_map(|group| items(&group["versions"]));
    let mut ways = Vec::new();
    for version in versions.map(|version| text(&version["groupVersion"])).chain(["v1".into()]) {
        let root = format!("/{}/{version}", if version == "v1" { "api" } else { "apis" });
        for entry in items(&api.get(&root).await["resources"]) {
            let whole_name = text(&entry["name"]);
            let (resource, subresource) = whole_name.split_once('/').unwrap_or((&whole_name, ""));
            let scope = if entry["namespaced"] == true { "/namespaces/default" } else { "" };
            let all = format!("{root}{scope}/{resource}");
            let one = format!("{all}/{NAME}/{subresource}").trim_end_matches('/').to_owned();
            let shown = match (text(&entry["group"]), text(&entry["version"])) {
                (_, own) if own.is_empty() => version.clone(),
                (group, own) => format!("{group}/{own}").trim_start_matches('/').into(),
            };
            let mut object = with(named(NAME), json!({"apiVersion": shown, "kind": entry["kind"]}));
            if whole_name.ends_with("accessreviews") || whole_name.starts_with("selfsubject") {
                object["metadata"] = json!({});
            }
            for verb in items(&entry["verbs"]).iter().map(text) {
                let requests = match &*verb {
                    "get" => vec![("GET", one.clone(), NONE)],
                    "list" => vec![("GET", all.clone(), NONE), ("GET", format!("{root}/{resource}"), NONE)],
                    "watch" => vec![
                        ("GET", format!("{all}?watch=1"), NONE),
                        ("GET", format!("{root}/watch{scope}/{resource}/{NAME}"), NONE),
                    ],
                    "create" => {
                        vec![("POST", if subresource.is_empty() { &all } else { &one }.clone(), object.clone())]
                    }
                    "update" => vec![("PUT", one.clone(), object.clone())],
                    "patch" => vec![
                        ("MERGE", one.clone(), json!({})),
                        ("APPLY", format!("{one}?fieldManager=me&force=true"), object.clone()),
                    ],
                    "delete" => vec![("DELETE", one.clone(), NONE)],
                    "deletecollection" => vec![("DELETE", format!("{all}?fieldSelector=metadata.name={NAME}"), NONE)],
                    other => panic!("{whole_name} has the verb {other}, which this test must learn"),
                };
                ways.extend(requests.into_iter().map(|(method, path, body)| Way {
                    verb: verb.clone(),
                    resource: resource.into(),
                    subresource: subresource.into(),
                    method,
                    path,
                    body,
                }));
            }
        }
    }
    assert!(ways.iter().any(|way| way.resource == "widgets" && way.subresource == "scale"));
    ways
}

#[tokio::test]
async fn every_route_refuses_the_anonymous_and_those_without_rights() {
    let api = Api::start().await;
    define_widgets(&api).await;
    let remote = aggregate_things(&api).await;
    let (ways, server) = (walk(&api).await, Listening::on(api.server.clone()).await);
    assert!(ways.iter().any(Way::is_aggregated));
    for way in &ways {
        let method = if way.verb == "patch" { "PATCH" } else { way.method };
        let request = http::Request::builder().method(method).uri(format!("https://localhost{}", way.path));
        assert_eq!(server.send("h2", None, request).await.unwrap().status(), 403, "{way:?}");
        let reply = api.acting_as("nobody", &[]).send(&way.line(), way.body.clone()).await;
        let is_refused = reply.code == 403 && reply.text().contains(&format!("cannot {} resource", way.verb));
        assert_eq!(is_refused, !ABOUT_ONESELF.contains(&&*way.resource), "{way:?}: {}", reply.text());
    }
    assert_eq!(calls_about_things(&remote), 0);

    let mut open = BTreeSet::new();
    for path in api.get("/").await["paths"].as_array().unwrap().iter().map(|path| path.as_str().unwrap()) {
        let request = http::Request::get(format!("https://localhost{path}"));
        if server.send("h2", None, request).await.unwrap().status() != 403 {
            open.insert(path.to_owned());
        }
        assert_eq!(api.acting_as("nobody", &[]).send(&format!("POST {path}"), NONE).await.code, 403, "{path}");
    }
    assert_eq!(Vec::from_iter(open), ["/healthz", "/livez", "/readyz", "/version"]);
}

#[tokio::test]
async fn every_write_reaches_admission_and_the_audit_log() {
    let (folder, log) = (TempDir::new().unwrap(), Log::at("Metadata"));
    store_samples(&folder).await;
    let api = Api::on(Store::open(folder.path()).unwrap(), log.config()).await;
    define_widgets(&api).await;
    let remote = aggregate_things(&api).await;
    let guard = Remote::answering(|called| {
        let response = json!({"uid": called.body["request"]["uid"], "allowed": false, "status": {"message": REFUSAL}});
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    })
    .await;
    let hook = json!({
        "name": "guard.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "clientConfig": {"url": guard.url("/"), "caBundle": guard.ca_bundle()},
        "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*/*"], "operations": ["*"]}],
    });
    // No webhook is asked about webhooks and policies, or a broken one could never be removed. A back end has its own
    // admission.
    let is_exempt = |way: &Way| way.path.starts_with(REGISTRATION) || way.is_aggregated();
    let (exempt, writes): (Vec<_>, Vec<_>) = walk(&api).await.into_iter().filter(Way::is_write).partition(is_exempt);

    let mut sent = Vec::new();
    for step in ["mutating", "validating"] {
        let hooks = format!("{REGISTRATION}/{step}webhookconfigurations");
        api.create(&hooks, with(named("guard"), json!({"webhooks": [hook]}))).await;
        for way in &writes {
            let reply = api.send(&way.line(), with_version(&api, way).await).await;
            // A blank object may be found invalid before the second step, but nothing gets past both.
            let is_invalid = step == "validating" && reply.code >= 400 && !way.verb.starts_with("delete");
            assert!(reply.text().contains(REFUSAL) || is_invalid, "{step}: {way:?}: {}", reply.text());
            sent.push((way, reply));
        }
        api.expect(200, &format!("DELETE {hooks}/guard"), NONE).await;
    }
    for way in &exempt {
        sent.push((way, api.send(&way.line(), way.body.clone()).await));
    }
    assert_eq!(calls_about_things(&remote), exempt.iter().filter(|way| way.is_aggregated()).count());

    let events = log.events();
    for (way, reply) in sent {
        let event = events.iter().rfind(|event| event["auditID"] == reply.headers["audit-id"].to_str().unwrap());
        let event = event.unwrap_or_else(|| panic!("not recorded: {way:?}"));
        let recorded = [&event["verb"], &event["objectRef"]["resource"], &event["responseStatus"]["code"]];
        assert_eq!(recorded, [&json!(way.verb), &json!(way.resource), &json!(reply.code)]);
    }
}

#[tokio::test]
async fn no_kind_is_spared_the_plugins_not_even_webhooks_and_policies() {
    let folder = TempDir::new().unwrap();
    store_samples(&folder).await;
    let store = Store::open(folder.path()).unwrap();
    define_widgets(&Api::on(store.clone(), config()).await).await;
    store.close().await;
    let admission = Admission::new(&["AlwaysDeny".into()], &[], None).unwrap();
    let api = Api::on(Store::open(folder.path()).unwrap(), Config { admission, ..config() }).await;
    let writes = Vec::from_iter(walk(&api).await.into_iter().filter(Way::is_write));
    assert!(writes.iter().any(|way| way.path.starts_with(REGISTRATION)));
    for way in &writes {
        let reply = api.send(&way.line(), with_version(&api, way).await).await;
        assert!(reply.code == 403 && reply.text().contains("AlwaysDeny"), "{way:?}: {}", reply.text());
    }
}

#[tokio::test]
async fn a_policy_judges_every_write_to_a_webhook_configuration() {
    let folder = TempDir::new().unwrap();
    store_samples(&folder).await;
    let api = Api::on(Store::open(folder.path()).unwrap(), config()).await;
    define_widgets(&api).await;
    let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*/*"], "operations": ["*"]});
    let refuse = json!({"expression": "false", "message": REFUSAL});
    for (resource, spec) in [
        (
            "validatingadmissionpolicies",
            json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [refuse]}),
        ),
        ("validatingadmissionpolicybindings", json!({"policyName": "guard", "validationActions": ["Deny"]})),
    ] {
        api.create(&format!("{REGISTRATION}/{resource}"), with(named("guard"), json!({"spec": spec}))).await;
    }
    let mut ways = walk(&api).await;
    ways.retain(|way| way.is_write() && way.resource.ends_with("webhookconfigurations"));
    assert!(!ways.is_empty());
    for way in &ways {
        let reply = api.send(&way.line(), with_version(&api, way).await).await;
        assert!(reply.text().contains(REFUSAL), "{way:?}: {}", reply.text());
    }
}

/// Some kinds take no update that does not name the version.
async fn with_version(api: &Api, way: &Way) -> Value {
    if way.verb != "update" || CONNECTIONS.contains(&&*way.subresource) {
        return way.body.clone();
    }
    let stored = api.get(way.path.strip_suffix(&way.subresource).unwrap()).await;
    with(way.body.clone(), json!({"metadata": {"resourceVersion": stored["metadata"]["resourceVersion"]}}))
}

/// Puts a blank object of every kind straight into the store, since few kinds would pass one as valid.
async fn store_samples(folder: &TempDir) {
    let mut prefixes = BTreeSet::new();
    let samples = table::resources().filter_map(|resource| {
        let prefix = resource.key_prefix.filter(|prefix| prefixes.insert(*prefix))?;
        let namespace = if resource.namespaced { "default" } else { "" };
        let metadata = json!({"name": NAME, "namespace": namespace, "uid": prefix});
        Some((prefix, json!({"kind": resource.kind, "apiVersion": resource.api_version, "metadata": metadata})))
    });
    store_unchecked(folder, samples).await;
}
