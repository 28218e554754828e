//! Whatever is written is read back the same.

use fastrand::Rng;
use serde_json::{Value, json};
use setpoint_api::reflect::{self, Reflect, Room, Slot, View};
use setpoint_api::table::{self, Field, Form, Type};
use setpoint_api::{RawJson, json};

use super::generate;
use crate::{protobuf, yaml};

/// The fields of `value` that `keep` accepts, with each distinction that JSON's rules for omission could hide.
fn contents(value: &dyn Reflect, keep: fn(&Field) -> bool) -> Value {
    match value.view() {
        View::Struct(value) => (value.facts().fields.iter().enumerate())
            .filter(|(_, field)| keep(field))
            .map(|(index, field)| json!([field.name, contents(value.field(index), keep)]))
            .collect(),
        View::List(list) => (0..list.len()).map(|index| contents(list.item(index), keep)).collect(),
        View::Map(map) => map.entries().map(|(key, value)| (key, contents(value, keep))).collect(),
        _ => json::to_value(value),
    }
}

/// The types that `applies` to, each with random values, must come back from `trip` as it leaves them.
fn check(applies: fn(&Type) -> bool, keep: fn(&Field) -> bool, trip: fn(&Type, &mut dyn Reflect, &mut dyn Reflect)) {
    for facts in table::types().iter().filter(|facts| applies(facts)) {
        for seed in 0..4 {
            let (mut sent, mut received) = (generate::value(facts, seed), facts.blank());
            trip(facts, &mut *sent, &mut *received);
            assert_eq!(contents(&*received, keep), contents(&*sent, keep), "{facts:?}, seed {seed}");
        }
    }
}

fn decode_json(text: &[u8], target: &mut dyn Reflect) {
    let strays = json::decode(text, target).unwrap_or_else(|error| panic!("{error}: {}", text.escape_ascii()));
    assert_eq!(strays, []);
}

#[test]
fn every_type_survives_json() {
    check(|_| true, |_| true, |_, sent, received| decode_json(&json::to_vec(sent), received));
}

#[test]
fn every_type_survives_the_quick_reader() {
    check(
        |_| true,
        |_| true,
        |_, sent, received| {
            let spaced = serde_json::to_vec_pretty(&sent.view()).unwrap();
            assert_eq!(json::decode_into_blank(&spaced, received, Room::UNLIMITED).unwrap(), []);
        },
    );
}

#[test]
fn every_type_is_written_as_serde_spells_it() {
    for (facts, seed) in table::types().iter().flat_map(|facts| (0..4).map(move |seed| (facts, seed))) {
        let value = generate::value(facts, seed);
        let by_serde = RawJson::parse(&serde_json::to_vec(&value.view()).unwrap()).unwrap();
        let [ours, theirs] = [&*value, &by_serde].map(|value| String::from_utf8(json::to_vec(value)).unwrap());
        assert_eq!(ours, theirs, "{facts:?}, seed {seed}");
    }
}

#[test]
fn every_type_survives_yaml() {
    check(|_| true, |_| true, |_, sent, received| decode_json(&through_yaml(&json::to_vec(sent)), received));
}

/// A scalar is no message of its own, and is covered by the types that hold it.
#[test]
fn every_type_survives_protobuf_as_normalize_predicts() {
    check(
        |facts| !facts.json_only && facts.form != Form::Scalar,
        |field| field.number.is_some(),
        |facts, sent, received| {
            let (View::Struct(value), Slot::Struct(target)) = (sent.view(), received.slot()) else { panic!() };
            let mut bytes = b"earlier".to_vec();
            protobuf::encode(value, &mut bytes);
            let message = bytes.strip_prefix(b"earlier").unwrap();
            protobuf::decode(message, target).unwrap_or_else(|error| panic!("{facts:?}: {error}"));
            reflect::normalize(sent);
        },
    );
}

#[test]
fn any_json_survives_yaml() {
    for seed in 0..3000 {
        let value = generate::tree(&mut Rng::with_seed(seed), 3, generate::text);
        let again: Value = serde_json::from_slice(&through_yaml(value.to_string().as_bytes())).unwrap();
        assert_eq!(again, value, "seed {seed}");
    }
}

fn through_yaml(json: &[u8]) -> Vec<u8> {
    let text = yaml::from_json(json).unwrap();
    yaml::to_json(&text).unwrap_or_else(|error| panic!("{error}: {}", text.escape_ascii()))
}
