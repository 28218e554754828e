use serde_json::{Value, json};
use setpoint_api::core::v1::{ConfigMap, ConfigMapList};
use setpoint_api::json;
use setpoint_api::meta::v1::{PartialObjectMetadataList, Status};
use setpoint_api::reflect::Struct;
use setpoint_schema::protobuf::{self, Envelope};

use crate::harness::*;

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

fn open<T: Struct + Default>(bytes: &[u8], kind: &str) -> Value {
    let (envelope, mut value) = (Envelope::parse(bytes).unwrap(), T::default());
    assert_eq!(envelope.kind, kind);
    protobuf::decode(envelope.message, &mut value).unwrap();
    json::to_value(&value)
}

#[tokio::test]
async fn protobuf_carries_what_json_does() {
    let api = Api::start().await;
    let binary = api.with("accept", PROTOBUF).with("content-type", PROTOBUF);
    // Large enough for the list to span chunks.
    for name in ["a", "b", "c"] {
        let map: ConfigMap = json::from_value(with(named(name), json!({"data": {"k": name.repeat(50_000)}}))).unwrap();
        let (mut message, mut body) = (Vec::new(), Vec::new());
        protobuf::encode(&map, &mut message);
        Envelope { api_version: "v1", kind: "ConfigMap", message: &message }.write(&mut body);
        assert_eq!(binary.send_bytes("POST cm", body).await.code, 201);
    }
    let items = api.get("cm").await["items"].clone();
    assert_eq!(open::<ConfigMapList>(&binary.send("GET cm", NONE).await.bytes, "ConfigMapList")["items"], items);
    let single = binary.send("GET cm/a", NONE).await.bytes;
    assert_eq!(open::<ConfigMap>(&single, "ConfigMap"), items[0]);
    assert_eq!(open::<Status>(&binary.send("GET cm/z", NONE).await.bytes, "Status")["code"], 404);

    let mut frame = Vec::new();
    protobuf::write_watch_frame("ADDED", &single, &mut frame);
    assert!(binary.watch("cm?watch=1").await.chunk().await.unwrap().starts_with(&frame));

    let metadata = api.with("accept", &format!("{PROTOBUF};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"));
    let list =
        open::<PartialObjectMetadataList>(&metadata.send("GET cm", NONE).await.bytes, "PartialObjectMetadataList");
    assert_eq!(list["items"][2], json!({"metadata": items[2]["metadata"]}));
}

#[tokio::test]
async fn text_works_as_people_save_it() {
    let api = Api::start().await;
    let yaml = api.with("content-type", "application/yaml").with("accept", "application/yaml");
    let reply = yaml.send_bytes("POST cm", "\u{feff}metadata:\r\n  name: a\r\ndata: {k: 'no'}\r\n").await;
    assert!(reply.text().contains("data:\n  k: \"no\"\n"), "{}", reply.text());
    assert!(yaml.send("GET cm", NONE).await.text().contains("kind: ConfigMapList\n"));
    assert_eq!(api.send_bytes("POST cm", format!("\u{feff}{}\r\n", named("b"))).await.code, 201);

    let pretty = api.send("GET cm?pretty=true", NONE).await;
    assert!(pretty.text().starts_with("{\n  \"kind\": \"ConfigMapList\",\n"));
    assert_eq!(pretty.json(), api.get("cm").await);
}

#[tokio::test]
async fn tables_and_metadata_leave_the_content_out_unless_asked() {
    let api = Api::start().await;
    let created = api.create("cm", with(named("a"), json!({"data": {"k": "}\"metadata\":"}}))).await;
    let partial =
        json!({"kind": "PartialObjectMetadata", "apiVersion": "meta.k8s.io/v1", "metadata": created["metadata"]});
    let shaped = |kind| api.with("accept", &format!("application/json;as={kind};g=meta.k8s.io;v=v1"));
    assert_eq!(shaped("PartialObjectMetadata").get("cm/a").await, partial);
    assert_eq!(shaped("PartialObjectMetadataList").get("cm").await["items"], json!([partial]));
    for (query, object) in [("", &partial), ("?includeObject=Object", &created), ("?includeObject=None", &NONE)] {
        assert_eq!(&shaped("Table").get(&format!("cm{query}")).await["rows"][0]["object"], object);
    }
}

#[tokio::test]
async fn a_write_whose_reply_cannot_be_sent_changes_nothing() {
    let api = Api::start().await;
    api.with("accept", "text/html").expect(406, "POST cm", named("a")).await;
    api.with("content-type", "text/plain").expect(415, "POST cm", named("a")).await;
    assert!(names(&api.get("cm").await).is_empty());
}

#[tokio::test]
async fn one_event_is_served_by_both_groups() {
    let api = Api::start().await;
    let about = json!({"message": "hello", "involvedObject": {"namespace": "default", "name": "web"}});
    api.create("ns/default/events", with(named("a"), about)).await;
    let list = api.get("/apis/events.k8s.io/v1/events?fieldSelector=regarding.name=web").await;
    assert_eq!((&list["apiVersion"], &list["items"][0]["note"]), (&json!("events.k8s.io/v1"), &json!("hello")));
}

#[tokio::test]
async fn a_small_body_cannot_take_a_great_deal_of_memory() {
    let api = Api::start().await;
    api.create("po", pod("a")).await;
    let json = format!(r#"{{"spec":{{"containers":[{}{{}}]}}}}"#, "{},".repeat(200_000));
    // A spec of 400,000 bytes, all of them empty containers.
    let (message, mut binary) = ([&b"\x12\x80\xb5\x18"[..], &b"\x12\x00".repeat(200_000)].concat(), Vec::new());
    Envelope { api_version: "v1", kind: "Pod", message: &message }.write(&mut binary);
    for reply in [
        api.send_bytes("POST po", json.clone()).await,
        api.send_bytes("MERGE po/a", json).await,
        api.with("content-type", PROTOBUF).send_bytes("POST po", binary).await,
    ] {
        assert!(reply.text().contains("too many items"), "{}", reply.text());
    }
}

#[tokio::test]
async fn control_characters_survive_the_way_out_as_yaml() {
    let api = Api::start().await;
    let text = String::from_iter(('\0'..='\u{a0}').chain(['\u{2028}', '\u{feff}', '\u{fffe}', '\u{ffff}']));
    api.create("cm", with(named("odd"), json!({"data": {"all": text}}))).await;
    let reply = api.with("accept", "application/yaml").send("GET cm/odd", NONE).await;
    assert!(!reply.text().contains(|letter: char| letter.is_control() && letter != '\n'));
    assert_eq!(setpoint_schema::yaml::documents(&reply.bytes).unwrap()[0]["data"]["all"], text);
}

#[tokio::test]
async fn a_body_that_would_take_much_memory_is_refused_even_in_an_unknown_field() {
    let api = Api::start().await;
    api.create("cm", named("a")).await;
    let (deep, wide) = ("[".repeat(200) + &"]".repeat(200), format!("[{}0]", r#"{"":0},"#.repeat(110_000)));
    for (line, value, code) in [("POST cm", &deep, 400), ("POST cm", &wide, 400), ("MERGE cm/a", &wide, 413)] {
        let reply = api.send_bytes(line, format!(r#"{{"metadata":{{"name":"a"}},"odd":{value}}}"#)).await;
        assert_eq!(reply.code, code, "{line} {value:.9}");
    }
}

#[tokio::test]
async fn each_view_of_the_same_objects_has_its_own_length_in_a_protobuf_list() {
    let api = Api::start().await;
    for name in ["a", "b"] {
        api.create("ns/default/events", with(named(name), json!({"involvedObject": {"namespace": "default"}}))).await;
    }
    let metadata = format!("{PROTOBUF};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1");
    let (core, newer) = ("ns/default/events", "/apis/events.k8s.io/v1/namespaces/default/events");
    for (path, accept) in [(core, PROTOBUF), (core, PROTOBUF), (newer, PROTOBUF), (newer, &metadata), (core, &metadata)]
    {
        let reply = api.with("accept", accept).send(&format!("GET {path}"), NONE).await;
        let mut list = setpoint_api::meta::v1::PartialObjectMetadataList::default();
        protobuf::decode(Envelope::parse(&reply.bytes).unwrap().message, &mut list).unwrap();
        assert_eq!(Vec::from_iter(list.items().iter().map(|item| &item.metadata.name)), ["a", "b"], "{path} {accept}");
    }
}
