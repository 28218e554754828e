use serde_json::json;

use super::*;
use crate::apiextensions::v1::JSONSchemaProps;
use crate::authentication::v1::UserInfo;
use crate::core::v1::{Pod, Secret};
use crate::table;

fn again<T: Reflect + Default>(json: &str) -> String {
    String::from_utf8(to_vec(&from_slice::<T>(json.as_bytes()).unwrap())).unwrap()
}

#[test]
fn zero_values_are_omitted_as_go_omits_them() {
    assert_eq!(again::<Pod>("{}"), r#"{"metadata":{},"spec":{"containers":null},"status":{}}"#);
    assert_eq!(
        again::<Pod>(r#"{"spec":{"hostNetwork":false,"priority":0,"volumes":[],"containers":[],"affinity":{}}}"#),
        r#"{"metadata":{},"spec":{"containers":[],"affinity":{},"priority":0},"status":{}}"#
    );
}

#[test]
fn inlined_fields_stand_among_their_parents() {
    let text = r#"{"kind":"Pod","apiVersion":"v1","metadata":{},"spec":{"volumes":[{"name":"v","configMap":{"name":"c"}}],"containers":null},"status":{}}"#;
    assert_eq!(again::<Pod>(text), text);
}

#[test]
fn markup_is_escaped_and_bytes_are_base64() {
    assert_eq!(
        again::<Secret>("{\"type\":\"<a&é\u{2028}\",\"data\":{\"k\":\"aG\\nk=\"}}"),
        r#"{"metadata":{},"data":{"k":"aGk="},"type":"\u003ca\u0026é\u2028"}"#
    );
}

#[test]
fn unions_and_wrappers_take_the_form_of_their_content() {
    for text in [
        r#"{"maximum":3,"minimum":0.5,"items":{"type":"string"},"additionalProperties":false}"#,
        r#"{"default":{"z":1.0,"a":2},"items":[{}],"additionalProperties":{"type":"string"},"dependencies":{"a":["b"]}}"#,
    ] {
        assert_eq!(again::<JSONSchemaProps>(text), text);
    }
    assert_eq!(again::<UserInfo>(r#"{"extra":{"a":["b"]}}"#), r#"{"extra":{"a":["b"]}}"#);
}

#[test]
fn stray_fields_are_reported_with_their_paths() {
    let text = r#"{"Kind":1,"metadata":{"labels":{"a":"1","a":"2"}},
        "spec":{"containers":[{},{"imag":{"x":1},"args":["a"],"args":["b"]}]}}"#;
    let mut pod = Pod::default();
    let strays: Vec<String> = decode(text.as_bytes(), &mut pod).unwrap().iter().map(Stray::to_string).collect();
    let expected = [
        r#"unknown field "Kind""#,
        r#"duplicate field "metadata.labels.a""#,
        r#"unknown field "spec.containers[1].imag""#,
        r#"duplicate field "spec.containers[1].args""#,
    ];
    assert_eq!(strays, expected);
    assert_eq!(pod.spec.containers()[1].args, ["b"]);
}

#[test]
fn a_wrong_value_is_refused_by_its_path() {
    for (value, complaint) in [
        (json!({"spec": {"priority": "1"}}), "spec.priority: invalid type: a string, expected a whole number"),
        (json!({"spec": {"priority": 1.5}}), "spec.priority: invalid type"),
        (json!({"spec": {"priority": 1_u64 << 40}}), "spec.priority: the number 1099511627776 is out of range"),
        (json!({"spec": {"containers": [{}, {"args": {}}]}}), "spec.containers[1].args: invalid type"),
        (json!({"spec": {"overhead": {"cpu": "lots"}}}), "spec.overhead.cpu: not a quantity"),
        (json!({"status": {"startTime": "noon"}}), "status.startTime: not an RFC 3339 time"),
        (json!([]), "invalid type: a list, expected an object"),
    ] {
        let from_text = from_slice::<Pod>(value.to_string().as_bytes()).unwrap_err().to_string();
        assert!(from_text.starts_with(complaint), "{from_text}");
        assert!(from_value::<Pod>(value).unwrap_err().to_string().starts_with(complaint));
    }
    assert!(from_slice::<Pod>(b"{} {}").is_err() && from_slice::<Pod>(b"{\"kind\":\"\xff\"}").is_err());
}

#[test]
fn deep_nesting_is_refused() {
    let deep = r#"{"not":"#.repeat(10_000) + "{}" + &"}".repeat(10_000);
    assert!(from_slice::<JSONSchemaProps>(deep.as_bytes()).unwrap_err().to_string().contains("recursion limit"));
}

#[test]
fn every_type_fits_the_set_that_tracks_duplicates() {
    assert!(table::types().iter().all(|facts| read::width(facts) <= u128::BITS));
}

#[test]
fn a_skim_reads_all_but_the_lists_and_still_wants_json() {
    let text = r#"{"metadata":{"labels":{"a":"b"}},"spec":{"containers":[{"name":"]"}],"nodeName":"n"}}"#;
    let mut pod = Pod::default();
    skim_into_blank(text.as_bytes(), &mut pod).unwrap();
    assert_eq!(
        pod,
        from_slice(br#"{"metadata":{"labels":{"a":"b"}},"spec":{"containers":[],"nodeName":"n"}}"#).unwrap()
    );
    for broken in [text.replace(r#""]""#, "]"), text.replace(r#""n""#, "1"), text.replace("}}", "}")] {
        assert!(skim_into_blank(broken.as_bytes(), &mut Pod::default()).is_err(), "{broken}");
    }
}

#[test]
fn a_list_is_split_into_its_items_or_left_to_the_caller() {
    let text = r#" {"kind":"L", "items":[ {"items":[1]} ,{"a":"\"]"}],"metadata":{"continue":"x"}}"#;
    assert_eq!(split_list(text.as_bytes()), Some((r#"{"continue":"x"}"#, vec![r#"{"items":[1]}"#, r#"{"a":"\"]"}"#])));
    assert!((0..text.len()).all(|end| split_list(&text.as_bytes()[..end]).is_none()));
    for odd in [r#"{"metadata":{},"items":null}"#, r#"{"metadata":{},"items":[],"items":[]}"#, &format!("{text}{text}")]
    {
        assert_eq!(split_list(odd.as_bytes()), None, "{odd}");
    }
}
