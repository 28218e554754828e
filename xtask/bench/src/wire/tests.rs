use bytes::Bytes;
use serde_json::{Value, json};
use setpoint_api::meta::v1::ListMeta;
use setpoint_schema::protobuf::{
    Envelope, write_list_head, write_list_item_prefix, write_list_tail, write_watch_frame,
};

use super::*;
use crate::objects;

const BOTH: [Encoding; 2] = [Encoding::Json, Encoding::Protobuf];

pub(crate) fn pod(name: &str, version: u64, node: &str, phase: &str) -> Value {
    let mut pod = objects::pod(name);
    pod["metadata"]["namespace"] = "shop".into();
    pod["metadata"]["resourceVersion"] = version.to_string().into();
    pod["metadata"]["annotations"] = json!({"decoy": r#"{"metadata":{"name":"decoy"},"phase":"Failed"}"#});
    pod["spec"]["nodeName"] = node.into();
    pod["status"] = json!({"phase": phase, "qosClass": "Burstable"});
    pod
}

pub(crate) fn encoded(encoding: Encoding, pod: &Value) -> Bytes {
    objects::encode_pod(encoding, pod).unwrap()
}

fn list_of(encoding: Encoding, names: &[&str]) -> Vec<u8> {
    let pods = Vec::from_iter(names.iter().map(|name| encoded(encoding, &pod(name, 1, "", ""))));
    let metadata = r#"{"resourceVersion":"7","continue":"more"}"#;
    if encoding == Encoding::Json {
        let items = Vec::from_iter(pods.iter().map(|pod| str::from_utf8(pod).unwrap())).join(",");
        return format!("{{\"kind\":\"PodList\",\"metadata\":{metadata},\"items\":[{items}]}}\n").into();
    }
    let metadata: ListMeta = setpoint_api::json::from_slice(metadata.as_bytes()).unwrap();
    let (messages, mut out) =
        (Vec::from_iter(pods.iter().map(|pod| Envelope::parse(pod).unwrap().message)), Vec::new());
    write_list_head(
        "v1",
        "PodList",
        &metadata,
        messages.iter().map(|message| setpoint_schema::protobuf::list_item_size(message.len())).sum(),
        &mut out,
    );
    for message in messages {
        write_list_item_prefix(message.len(), &mut out);
        out.extend(message);
    }
    write_list_tail(&mut out);
    out
}

fn read_list(encoding: Encoding, bytes: &[u8], chunk: usize) -> Result<(Vec<String>, Listed)> {
    let (mut list, mut names) = (List::new(encoding), Vec::new());
    let mut visit = |item: Item| {
        names.push(item.name().into());
        Ok(())
    };
    bytes.chunks(chunk).try_for_each(|chunk| list.push(chunk, &mut visit))?;
    let listed = list.finish(&mut visit)?;
    Ok((names, listed))
}

#[test]
fn the_fields_of_a_pod_are_found() {
    for encoding in BOTH {
        let mut pod = pod("a", 300, "node-1", "Running");
        let body = encoded(encoding, &pod);
        let item = Item::of(encoding, &body).unwrap();
        assert_eq!([item.name(), item.namespace(), item.node(), item.phase()], ["a", "shop", "node-1", "Running"]);
        assert_eq!((item.version().unwrap(), item.is_terminating()), (300, false));
        pod["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z".into();
        assert!(Item::of(encoding, &encoded(encoding, &pod)).unwrap().is_terminating());
    }
}

#[test]
fn a_wrong_object_is_caught() {
    for (encoding, other) in [(BOTH[0], BOTH[1]), (BOTH[1], BOTH[0])] {
        let verify = |body: &[u8], name, text| Item::of(encoding, body)?.verify(name, text);
        let body = encoded(encoding, &pod("a", 3, "", ""));
        assert_eq!(verify(&body, "a", "Burstable").unwrap(), 3);
        assert!(verify(&body, "b", "").is_err(), "another name");
        assert!(verify(&body, "a", "mark-1.").is_err(), "without the write");
        assert!(verify(&body[..body.len() - 9], "a", "").is_err(), "cut short");
        assert!(verify(&encoded(other, &pod("a", 3, "", "")), "a", "").is_err(), "another encoding");
        assert!(verify(&encoded(encoding, &objects::pod("a")), "a", "").is_err(), "never stored");
    }
}

#[test]
fn a_list_is_read_however_it_is_cut() {
    for encoding in BOTH {
        for (names, chunk) in [(&["a", "b", "c"][..], 1), (&["a", "b", "c"], 700), (&["a"], 1 << 20), (&[], 3)] {
            let bytes = list_of(encoding, names);
            let (found, listed) = read_list(encoding, &bytes, chunk).unwrap();
            assert_eq!(found, names);
            assert_eq!(listed, Listed { version: 7, next: "more".into(), bytes: bytes.len() });
        }
    }
}

#[test]
fn a_list_that_ends_early_is_caught() {
    for encoding in BOTH {
        let bytes = list_of(encoding, &["a", "b"]);
        for length in [0, 10, bytes.len() / 2, bytes.len() - 6] {
            assert!(read_list(encoding, &bytes[..length], 64).is_err(), "{length} bytes of {encoding:?}");
        }
    }
}

#[test]
fn a_watch_is_read_however_it_is_cut() {
    for encoding in BOTH {
        let mut bytes = Vec::new();
        for (kind, name) in [("ADDED", "a"), ("DELETED", "b")] {
            let pod = encoded(encoding, &pod(name, 1, "", ""));
            match encoding {
                Encoding::Json => {
                    bytes.extend([br#"{"type":""#, kind.as_bytes(), br#"","object":"#, &pod, b"}\n"].concat())
                }
                Encoding::Protobuf => write_watch_frame(kind, &pod, &mut bytes),
            }
        }
        for size in [1, 500, bytes.len()] {
            let (mut events, mut found) = (Events::new(encoding), Vec::new());
            for chunk in bytes.chunks(size) {
                events.push(chunk);
                while events.advance() {
                    let event = events.current().unwrap();
                    found.push(format!("{} {}", event.kind, event.item.name()));
                }
            }
            assert_eq!(found, ["ADDED a", "DELETED b"]);
        }
    }
}
