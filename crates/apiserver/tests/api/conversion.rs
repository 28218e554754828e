use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::custom::{DEFINITION, DEFINITIONS, definition, version_of, widget, widgets};
use crate::harness::*;
use crate::remote::Remote;

/// Converts `spec.size` in v1 to `spec.count` in v2, and back.
pub(crate) struct Converter {
    remote: Remote,
    /// Spoils each response.
    fault: Arc<Mutex<Option<Fault>>>,
}

type Fault = fn(&mut Value);

impl Converter {
    async fn start() -> Self {
        let fault = Arc::<Mutex<Option<Fault>>>::default();
        let shared = fault.clone();
        Self { remote: Remote::answering(move |called| answer(&called.body, *shared.lock())).await, fault }
    }

    async fn install(&self, api: &Api, client: Value) {
        let versions = [("v1", "size"), ("v2", "count")]
            .map(|(name, field)| version_of(name, name == "v1", json!({field: {"type": "integer"}})));
        let client = with(client, json!({"caBundle": self.remote.ca_bundle()}));
        let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": client});
        let conversion = json!({"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}});
        api.create(DEFINITIONS, with(definition("widgets", "Widget", json!(versions)), conversion)).await;
    }

    pub(crate) async fn installed() -> (Self, Api) {
        let (converter, api) = (Self::start().await, Api::start().await);
        converter.install(&api, json!({"url": converter.remote.url("/convert")})).await;
        (converter, api)
    }
}

fn answer(review: &Value, fault: Option<Fault>) -> Value {
    let request = &review["request"];
    let (from, to) =
        if request["desiredAPIVersion"] == "example.com/v2" { ("size", "count") } else { ("count", "size") };
    let convert = |object: &Value| {
        let spec = json!({from: null, to: object["spec"][from], "unknown": true});
        let metadata = json!({"finalizers": ["example.com/smuggled"]});
        with(object.clone(), json!({"apiVersion": request["desiredAPIVersion"], "spec": spec, "metadata": metadata}))
    };
    let objects = Vec::from_iter(request["objects"].as_array().unwrap().iter().map(convert));
    let mut response = json!({"uid": request["uid"], "result": {"status": "Success"}, "convertedObjects": objects});
    fault.inspect(|spoil| spoil(&mut response));
    json!({"apiVersion": review["apiVersion"], "kind": "ConversionReview", "response": response})
}

#[tokio::test]
async fn every_verb_converts_and_a_list_takes_one_call_once() {
    let (converter, api) = Converter::installed().await;
    let created = api.create(&widgets("v2", ""), widget("v2", "a", json!({"count": 1}))).await;
    assert_eq!((&created["spec"], &created["metadata"]["finalizers"]), (&json!({"count": 1}), &NONE));
    assert_eq!(api.get(&widgets("v1", "/a")).await["spec"], json!({"size": 1}));
    let mut watch = api.watch(&widgets("v2", "?watch=1")).await;
    api.expect(200, &format!("MERGE {}", widgets("v2", "/a")), json!({"spec": {"count": 2}})).await;
    assert_eq!(watch.expect(&["ADDED a", "MODIFIED a"]).await[1]["spec"], json!({"count": 2}));

    for name in ["b", "c"] {
        api.create(&widgets("v1", ""), widget("v1", name, json!({"size": 3}))).await;
    }
    let before = converter.remote.calls().len();
    for _ in 0..2 {
        assert_eq!(api.get(&widgets("v2", "")).await["items"][2]["spec"], json!({"count": 3}));
    }
    assert_eq!(converter.remote.calls().len(), before + 1);
}

#[tokio::test]
async fn a_bad_answer_fails_the_request_by_name_and_holds_up_no_deletion() {
    let (converter, api) = Converter::installed().await;
    api.create(&widgets("v1", ""), widget("v1", "a", json!({"size": 1}))).await;
    let faults: [(Fault, &str); 6] = [
        (|it| it["uid"] = json!("other"), "is for the request"),
        (|it| it["result"] = json!({"status": "Failure", "message": "no can do"}), "no can do"),
        (|it| it["convertedObjects"] = json!([]), "0 objects for 1"),
        (|it| it["convertedObjects"][0]["metadata"]["name"] = json!("z"), "whose name"),
        (|it| it["convertedObjects"][0]["apiVersion"] = json!("example.com/v3"), "whose apiVersion"),
        (|it| it["convertedObjects"][0]["metadata"]["labels"] = json!({"a b": ""}), "the label"),
    ];
    for (fault, expected) in faults {
        *converter.fault.lock() = Some(fault);
        let refusal = api.expect(500, &format!("GET {}", widgets("v2", "")), NONE).await;
        assert!(refusal["message"].as_str().unwrap().contains(expected), "{refusal}");
        api.expect(500, &format!("POST {}", widgets("v2", "")), widget("v2", "b", json!({"count": 1}))).await;
    }
    assert_eq!(api.watch(&widgets("v2", "?watch=1")).await.expect(&["ERROR"]).await[0]["code"], 500);
    let metadata = api.with("accept", "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1");
    assert_eq!(names(&metadata.get(&widgets("v2", "")).await), ["a"]);
    api.expect(200, &format!("DELETE {}", widgets("v2", "/a")), NONE).await;
}

#[tokio::test]
async fn a_webhook_behind_a_service_is_found_there_and_must_prove_its_name() {
    let (converter, api) = (Converter::start().await, Api::start().await);
    let service = |name| json!({"service": {"namespace": "default", "name": name, "port": converter.remote.port}});
    converter.install(&api, service("hook")).await;
    let create = format!("POST {}?dryRun=All", widgets("v2", ""));
    let refusal = api.expect(500, &create, widget("v2", "a", json!({}))).await;
    assert!(refusal["message"].as_str().unwrap().contains("no Service default/hook"));

    for name in ["hook", "other"] {
        api.create("svc", with(named(name), json!({"spec": {"type": "ExternalName", "externalName": "127.0.0.1"}})))
            .await;
    }
    api.expect(201, &create, widget("v2", "a", json!({}))).await;
    let moved = json!({"spec": {"conversion": {"webhook": {"clientConfig": service("other")}}}});
    api.expect(200, &format!("MERGE {DEFINITION}"), moved).await;
    let refusal = api.expect(500, &create, widget("v2", "a", json!({}))).await;
    assert!(refusal["message"].as_str().unwrap().contains("certificate"), "{refusal}");
}

#[tokio::test]
async fn a_field_keeps_its_owner_under_another_name() {
    let (converter, api) = Converter::installed().await;
    let apply = |version, query: &str| format!("APPLY {}", widgets(version, &format!("/a?fieldManager={query}")));
    api.expect(201, &apply("v1", "old"), widget("v1", "a", json!({"size": 1}))).await;
    let refusal = api.expect(409, &apply("v2", "new"), widget("v2", "a", json!({"count": 2}))).await;
    assert_eq!(blamed(&refusal), [".spec.size"]);

    api.expect(200, &apply("v2", "new"), widget("v2", "a", json!({"count": 1}))).await;
    let shared = api.expect(200, &apply("v1", "old"), widget("v1", "a", json!({}))).await;
    assert_eq!(shared["spec"], json!({"size": 1}));
    let bare = |version| with(widget(version, "a", json!({})), json!({"spec": null}));
    api.expect(200, &apply("v1", "old"), bare("v1")).await;
    assert_eq!(api.expect(200, &apply("v2", "new"), bare("v2")).await["spec"], json!({}));
    api.expect(200, &apply("v2", "new"), widget("v2", "a", json!({"count": 1}))).await;

    // A broken webhook does not hold up an update in the stored version.
    *converter.fault.lock() = Some(|response| response["result"]["status"] = "Failure".into());
    api.expect(500, &apply("v1", "old"), widget("v1", "a", json!({"size": 3}))).await;
    let updated = api.expect(200, &format!("MERGE {}", widgets("v1", "/a")), json!({"spec": {"size": 3}})).await;
    assert_eq!(updated["metadata"]["managedFields"], NONE);
}
