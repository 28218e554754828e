use setpoint_api::apiextensions::v1::JSONSchemaProps;
use setpoint_api::apps::v1::ControllerRevision;
use setpoint_api::core::v1::{
    ConfigMap, ConfigMapList, PodSecurityContext, PodSpec, ResourceRequirements, ServicePort,
};
use setpoint_api::meta::v1::{ObjectMeta, Preconditions};
use setpoint_api::reflect::Struct;
use setpoint_api::{json, table};

use super::wire::put_bytes;
use super::*;

fn encoded(value: &dyn Struct) -> Vec<u8> {
    let mut out = Vec::new();
    encode(value, &mut out);
    out
}

fn bytes_of<T: Struct + Default>(json: &str) -> Vec<u8> {
    encoded(&json::from_slice::<T>(json.as_bytes()).unwrap())
}

fn decoded<T: Struct + Default>(message: &[u8]) -> Result<T, String> {
    let mut value = T::default();
    decode(message, &mut value).map(|()| value).map_err(|error| error.to_string())
}

fn json_of<T: Struct + Default>(message: &[u8]) -> String {
    decoded::<T>(message).map_or_else(|error| error, |value| format!("{}", json::to_value(&value)))
}

fn field(number: u32, bytes: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    put_bytes(number, bytes, &mut out);
    out
}

#[test]
fn the_table_fits_the_bit_sets() {
    for facts in table::types() {
        assert!(facts.fields.len() <= 64, "{facts:?}");
        assert!(facts.fields.iter().filter_map(|field| field.number).all(|number| number < 64), "{facts:?}");
    }
}

#[test]
fn plain_fields_are_written_even_if_zero_and_pointers_only_if_set() {
    assert_eq!(bytes_of::<ServicePort>("{}"), b"\x0a\0\x12\0\x18\0\x22\x06\x08\0\x10\0\x1a\0\x28\0");
    assert_eq!(bytes_of::<Preconditions>("{}"), b"");
    assert_eq!(bytes_of::<Preconditions>(r#"{"uid":""}"#), b"\x0a\0");
}

#[test]
fn fields_are_written_by_rising_number_and_lists_unpacked() {
    let context = r#"{"runAsGroup":300,"runAsNonRoot":false,"supplementalGroups":[1,-1]}"#;
    let expected = b"\x18\0\x20\x01\x20\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01\x30\xac\x02";
    assert_eq!(bytes_of::<PodSecurityContext>(context), expected);
}

#[test]
fn maps_are_sorted_entries_and_quantities_canonical_text() {
    let expected = b"\x0a\x0b\x0a\x01a\x12\x06\x0a\x04500m\x0a\x0a\x0a\x01b\x12\x05\x0a\x031Gi";
    assert_eq!(bytes_of::<ResourceRequirements>(r#"{"limits":{"b":"1024Mi","a":0.5}}"#), expected);
}

#[test]
fn nested_lengths_are_right_on_both_sides_of_each_varint_size() {
    for length in (110..135).chain(16_365..16_390).chain([1 << 21]) {
        let text = "x".repeat(length);
        let spec = format!(r#"{{"seLinuxOptions":{{"user":"{text}"}},"sysctls":[{{"name":"{text}"}}]}}"#);
        let context: PodSecurityContext = json::from_slice(spec.as_bytes()).unwrap();
        let name = field(1, text.as_bytes());
        let inner =
            [field(1, &[&name[..], b"\x12\0\x1a\0\x22\0"].concat()), field(7, &[&name[..], b"\x12\0"].concat())];
        assert!(encoded(&context) == inner.concat(), "{length}");
        let outer = PodSpec { security_context: Some(Box::new(context)), ..PodSpec::default() };
        assert!(decoded(&encoded(&outer)) == Ok(outer), "{length}");
    }
}

#[test]
fn what_other_encoders_may_send_is_read() {
    for (why, message, expected) in [
        ("packed", &b"\x22\x03\x01\xac\x02\x20\x03"[..], r#"{"supplementalGroups":[1,300,3]}"#),
        ("out of order", b"\x30\x01\x10\x02", r#"{"runAsGroup":1,"runAsUser":2}"#),
        ("the last wins", b"\x10\x01\x10\x02", r#"{"runAsUser":2}"#),
        ("messages merge", b"\x0a\x03\x0a\x01u\x0a\x03\x12\x01r", r#"{"seLinuxOptions":{"role":"r","user":"u"}}"#),
        ("unknown", b"\xf8\x07\x01\xf9\x0712345678\xfa\x07\x01x\xfd\x071234\x10\x02", r#"{"runAsUser":2}"#),
        ("unknown group", b"\xfb\x07\x0b\x10\x01\x0c\xfc\x07\x30\x02", r#"{"runAsGroup":2}"#),
        ("a cut character", b"\x0a\x04\x0a\x02u\xc3", "{\"seLinuxOptions\":{\"user\":\"u\u{fffd}\"}}"),
    ] {
        assert_eq!(json_of::<PodSecurityContext>(message), expected, "{why}");
    }
    assert_eq!(json_of::<ObjectMeta>(b"\x5a\x03\x0a\x01k\x5a\x03\x12\x01v"), r#"{"labels":{"":"v","k":""}}"#);
}

#[test]
fn errors_name_the_field_and_the_cause() {
    for (message, expected) in [
        (&b"\x0a\x05\x0a"[..], "the message ends in the middle of a field"),
        (b"\x0a\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01", "the message ends in the middle of a field"),
        (b"\x18\x80\x80\x80\x80\x80\x80\x80\x80\x80\x80\x01", "a number is longer than ten bytes"),
        (b"\0\0", "a field has an invalid tag"),
        (b"\x0f", "a field has an invalid tag"),
        (b"\x0a\x02\x08\x01", "metadata.name: the field has the wrong wire type"),
        (b"\x0a\x0a\x42\x08\x08\xff\xff\xff\xff\xff\xff\x01", "metadata.creationTimestamp: the time is outside"),
        (b"\x12\x03\x0a\x01{", "data: not JSON"),
    ] {
        let error = json_of::<ControllerRevision>(message);
        assert!(error.starts_with(expected), "{error}");
    }
    assert!(json_of::<ResourceRequirements>(b"\x0a\x05\x12\x03\x0a\x01x").starts_with("limits: not a quantity"));
    assert_eq!(json_of::<ServicePort>(b"\x22\x02\x08\x02"), "targetPort: neither a number nor a string");
    assert_eq!(json_of::<JSONSchemaProps>(b"\x49\0\0\0\0\0\0\xf0\x7f"), "maximum: the number is not finite");
}

#[test]
fn nesting_stops_where_json_could_no_longer_be_read_back() {
    let not = table::type_named("apiextensions/v1.JSONSchemaProps").unwrap().fields.iter().find(|f| f.name == "not");
    let nested = |levels| (1..levels).fold(Vec::new(), |inner, _| field(not.unwrap().number.unwrap(), &inner));
    let deepest: JSONSchemaProps = decoded(&nested(MAX_DEPTH)).unwrap();
    assert_eq!(json::from_slice::<JSONSchemaProps>(&json::to_vec(&deepest)).unwrap(), deepest);
    for levels in [MAX_DEPTH + 1, 5000] {
        assert!(json_of::<JSONSchemaProps>(&nested(levels)).ends_with("nested more than 127 deep"));
    }
}

#[test]
fn decoded_lists_keep_no_spare_room() {
    for count in 1..7 {
        let spec: PodSpec = decoded(&b"\x12\0".repeat(count)).unwrap();
        assert_eq!(spec.containers.unwrap().capacity(), count);
    }
}

#[test]
fn an_envelope_names_the_type() {
    let (envelope, mut bytes) = (Envelope { api_version: "v1", kind: "Pod", message: b"m" }, Vec::new());
    envelope.write(&mut bytes);
    assert_eq!(bytes, b"k8s\0\x0a\x09\x0a\x02v1\x12\x03Pod\x12\x01m\x1a\0\x22\0");
    assert_eq!(Envelope::parse(&bytes).unwrap(), envelope);
    assert!(Envelope::parse(b"{}").unwrap_err().to_string().contains("prefix"));
}

#[test]
fn a_streamed_list_equals_one_encoded_whole() {
    let text = format!(r#"{{"metadata":{{"continue":"c"}},"items":[{{}},{{"data":{{"k":"{}"}}}}]}}"#, "v".repeat(200));
    let list: ConfigMapList = json::from_slice(text.as_bytes()).unwrap();
    let items: Vec<_> = list.items().iter().map(|item: &ConfigMap| encoded(item)).collect();
    let (mut streamed, mut whole) = (Vec::new(), Vec::new());
    write_list_head(
        "v1",
        "ConfigMapList",
        &list.metadata,
        items.iter().map(|item| list_item_size(item.len())).sum(),
        &mut streamed,
    );
    for item in items {
        write_list_item_prefix(item.len(), &mut streamed);
        streamed.extend(item);
    }
    write_list_tail(&mut streamed);
    Envelope { api_version: "v1", kind: "ConfigMapList", message: &encoded(&list) }.write(&mut whole);
    assert_eq!(streamed, whole);
}

#[test]
fn a_watch_frame_starts_with_its_length() {
    let mut frame = Vec::new();
    write_watch_frame("ADDED", b"k8s\0", &mut frame);
    assert_eq!(frame, b"\0\0\0\x0f\x0a\x05ADDED\x12\x06\x0a\x04k8s\0");
}
