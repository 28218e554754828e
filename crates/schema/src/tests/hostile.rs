//! No input makes a parser panic, and whatever one accepts can be stored as JSON and read back.

use fastrand::Rng;
use serde_json::{Value, json};
use setpoint_api::json;
use setpoint_api::reflect::{Reflect, Room, Slot, View};
use setpoint_api::table::{self, Type};

use super::generate::{self, damaged, pick};
use crate::protobuf::{self, Envelope};
use crate::{Schema, patch, yaml};

const TYPES: &[&str] = &[
    "core/v1.Container",
    "core/v1.Secret",
    "core/v1.PodSecurityContext",
    "events/v1.Event",
    "apps/v1.ControllerRevision",
    "authentication/v1.UserInfo",
    "apiextensions/v1.JSONSchemaProps",
];

/// Feeds `accepts` damaged copies of what `encode` makes of random values, and some noise.
fn feed(encode: fn(&dyn Reflect) -> Vec<u8>, accepts: fn(&'static Type, &[u8]) -> bool) {
    let mut outcomes = Vec::new();
    for facts in TYPES.iter().map(|name| table::type_named(name).unwrap()) {
        for seed in 0..20 {
            let (sample, rng) = (encode(&*generate::value(facts, seed * 2 + 1)), &mut Rng::with_seed(seed));
            let noise: Vec<u8> = (0..rng.usize(..40)).map(|_| rng.u8(..)).collect();
            let inputs = (0..15).map(|_| damaged(&sample, rng)).chain([noise]);
            outcomes.extend(inputs.map(|input| accepts(facts, &input)));
        }
    }
    assert_mixed(&outcomes);
}

/// Inputs that nearly all pass, or nearly all fail, would exercise little.
fn assert_mixed(outcomes: &[bool]) {
    let percent = outcomes.iter().filter(|accepted| **accepted).count() * 100 / outcomes.len();
    assert!((3..97).contains(&percent), "{percent}% were accepted");
}

fn assert_storable(facts: &Type, value: &dyn Reflect) {
    let text = json::to_vec(value);
    json::decode(&text, &mut *facts.blank()).unwrap_or_else(|error| panic!("{error}: {}", text.escape_ascii()));
}

#[test]
fn damaged_protobuf() {
    feed(
        |value| {
            let (View::Struct(value), mut message, mut out) = (value.view(), Vec::new(), Vec::new()) else { panic!() };
            protobuf::encode(value, &mut message);
            Envelope { api_version: "v1", kind: "K", message: &message }.write(&mut out);
            out
        },
        |facts, input| {
            let mut value = facts.blank();
            let Slot::Struct(target) = value.slot() else { panic!() };
            // Most damage breaks the envelope, and the message should see that too.
            let message = Envelope::parse(input).map_or(input.get(16..).unwrap_or(input), |envelope| envelope.message);
            protobuf::decode(message, target).map(|()| assert_storable(facts, target)).is_ok()
        },
    );
}

#[test]
fn damaged_json() {
    feed(json::to_vec, |facts, input| {
        let mut value = facts.blank();
        let (full, mut again) = (json::decode(input, &mut *value), facts.blank());
        let quick = json::decode_into_blank(input, &mut *again, Room::UNLIMITED);
        let [ours, theirs] =
            [(&quick, &again), (&full, &value)].map(|(said, it)| (format!("{said:?}"), json::to_vec(&**it)));
        assert_eq!(ours, theirs, "{}", input.escape_ascii());
        full.map(|_| assert_storable(facts, &*value)).is_ok()
    });
}

fn yaml_accepts(input: &[u8]) -> bool {
    let (first, all) = (yaml::to_json(input), yaml::documents(input));
    if let Ok(json) = &first {
        assert!(serde_json::from_slice::<Value>(json).is_ok(), "{} from {}", json.escape_ascii(), input.escape_ascii());
    }
    first.is_ok() && all.is_ok()
}

#[test]
fn damaged_yaml() {
    feed(|value| yaml::from_json(&json::to_vec(value)).unwrap(), |_, input| yaml_accepts(input));
}

#[test]
fn damaged_yaml_with_anchors_tags_and_flow() {
    let sample = "%YAML 1.1\n---\na: &a {x: [1, -], 'y': \"é\\'\"}# c\nb:\n  <<: [*a, {z: !!binary aGk=}]\n  \
                  ? &k k\n  : >+\n    t\n\n  *k : !!int 0x1f\n...\n---\n- |2-\n    u\n";
    assert!(yaml_accepts(sample.as_bytes()));
    let outcomes = (0..3000).map(|seed| yaml_accepts(&damaged(sample.as_bytes(), &mut Rng::with_seed(seed))));
    assert_mixed(&outcomes.collect::<Vec<_>>());
}

#[test]
fn damaged_merge_patches() {
    feed(json::to_vec, |facts, input| {
        let target = json::to_value(&*generate::value(facts, 1));
        let strategic = patch::strategic(&mut target.clone(), input, Schema::of(facts));
        patch::merge(&mut target.clone(), input).is_ok() && strategic.is_ok()
    });
}

fn pod_word(rng: &mut Rng) -> String {
    let words = "containers env name name args $patch delete replace $retainKeys $setElementOrder/containers \
                 $setElementOrder/env $setElementOrder/args $deleteFromPrimitiveList/args $setElementOrder";
    pick(rng, &words.split_whitespace().collect::<Vec<_>>()).into()
}

#[test]
fn strategic_directives_in_any_place() {
    let schema = Schema::of(table::type_named("core/v1.PodSpec").unwrap());
    let accepts = |seed| {
        let rng = &mut Rng::with_seed(seed);
        let mut spec = || {
            let items: Vec<_> = (0..3).map(|_| (pod_word(rng), generate::tree(rng, 2, pod_word))).collect();
            let item = |(key, value): &(String, Value)| json!({"name": "env", key: value});
            json!({"containers": items[1..].iter().map(item).collect::<Value>(), &items[0].0: items[0].1})
        };
        patch::strategic(&mut spec(), spec().to_string().as_bytes(), schema).is_ok()
    };
    assert_mixed(&(0..5000).map(accepts).collect::<Vec<_>>());
}

#[test]
fn json_patch_operations_at_any_path() {
    const TOKENS: &[&str] =
        &["/a", "/a", "/b", "/0", "/1", "/-", "/-1", "/", "/~", "/~1", "/-9223372036854775808", "é"];
    let accepts = |seed| {
        let rng = &mut Rng::with_seed(seed);
        let [path, from] = [(); 2].map(|()| (0..rng.usize(..4)).map(|_| pick(rng, TOKENS)).collect::<String>());
        let op = pick(rng, &["add", "remove", "replace", "move", "copy", "test"]);
        let patch = json!([{"op": op, "path": path, "from": from, "value": generate::tree(rng, 1, generate::text)}]);
        patch::json(&mut json!({"a": [[], {"a": 1}], "b": {"/": null}}), patch.to_string().as_bytes()).is_ok()
    };
    assert_mixed(&(0..5000).map(accepts).collect::<Vec<_>>());
}

#[test]
fn damaged_json_patches() {
    let sample = br#"[{"op":"add","path":"/a/-","value":{"b":1}},{"op":"move","from":"/a/0/b","path":"/c"}]"#;
    let accepts = |seed| patch::json(&mut json!({"a": []}), &damaged(sample, &mut Rng::with_seed(seed))).is_ok();
    assert_mixed(&(0..5000).map(accepts).collect::<Vec<_>>());
}
