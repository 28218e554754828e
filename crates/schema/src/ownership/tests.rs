use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::json;
use setpoint_api::meta::v1::ManagedFieldsEntry as Entry;
use setpoint_api::reflect::View;
use setpoint_api::{RawJson, Time, Untyped, json, table};

use super::changes::Changes;
use super::config::named_fields;
use super::guide::Guide;
use super::set::FieldSet;
use super::step::{Literal, Step};
use super::*;
use crate::tests::generate::{self, damaged, pick, text};

const VERSION: &str = "example.com/v1";

struct OneVersion;

impl Versions for OneVersion {
    fn schema(&self, _: &str) -> Option<&Schema> {
        None
    }

    fn convert(&self, _: Value, api_version: &str) -> Result<Value, Error> {
        Err(Error::Unfit(api_version.into()))
    }
}

/// An object with its managers, and a clock that ticks at each write.
#[derive(Clone, Default)]
struct World {
    object: Untyped,
    entries: Vec<Entry>,
    clock: i64,
}

static SCHEMA: std::sync::LazyLock<Schema> = std::sync::LazyLock::new(|| {
    let map = json!({"type": "object", "additionalProperties": {"type": "integer"}});
    let port = json!({"port": {"type": "integer"}, "protocol": {"type": "string", "default": "TCP"}, "map": map});
    let spec = json!({
        "map": map,
        "whole": {"type": "object", "x-kubernetes-map-type": "atomic"},
        "set": {"type": "array", "x-kubernetes-list-type": "set", "items": {"type": "string"}},
        "ports": {"type": "array", "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["protocol", "port"],
            "items": {"type": "object", "properties": port}},
        "free": {"x-kubernetes-preserve-unknown-fields": true},
    });
    let source = json!({"type": "object", "properties": {"spec": {"type": "object", "properties": spec}}});
    Schema::of_custom_resource(&json::from_value(source).unwrap())
});

impl World {
    fn writer<'a>(&mut self, manager: &'a str) -> Writer<'a> {
        self.clock += 1;
        let (now, schema) = (Time::from_unix(self.clock).unwrap(), &*SCHEMA);
        Writer { manager, subresource: "", api_version: VERSION, schema, reset_fields: &[], versions: &OneVersion, now }
    }

    fn apply(&mut self, manager: &str, spec: &Value, force: bool) -> Result<(), Error> {
        let (writer, mut entries) = (self.writer(manager), self.entries.clone());
        let request =
            Apply { config: &json!({"spec": spec}), force, live: Some(&self.object), blank: &Untyped::default() };
        self.object = json::from_value(writer.apply(request, &mut entries)?).unwrap();
        self.entries = entries;
        Ok(())
    }

    fn update(&mut self, manager: &str, spec: &Value) {
        let new: Untyped = json::from_value(json!({"spec": spec})).unwrap();
        self.writer(manager).update(&self.object, &new, &mut self.entries).unwrap();
        self.object = new;
    }

    fn spec(&self) -> &Value {
        self.object.content.get("spec").unwrap_or(&Value::Null)
    }

    fn managers(&self) -> Vec<&str> {
        self.entries.iter().map(|entry| entry.manager.as_str()).collect()
    }
}

fn paths(set: &FieldSet) -> BTreeSet<String> {
    let mut all = BTreeSet::new();
    set.each_path(&mut String::new(), &mut |path| all.insert(path.into()));
    all
}

fn random_set(rng: &mut Rng, height: u8, name: fn(&mut Rng) -> String) -> FieldSet<'static> {
    let literal = |rng: &mut Rng| {
        let choices = [json!(name(rng)), json!(rng.i8(-2..12)), json!(0.5), json!(1e300), json!(true), json!([null])];
        Literal::owning(pick(rng, &choices))
    };
    let mut set = FieldSet::default();
    for _ in 0..if height == 0 { 0 } else { rng.usize(..5) } {
        let step = match rng.u8(..8) {
            0 => Step::Index(rng.i64(0..3)),
            1 => Step::Value(literal(rng)),
            2 => Step::Key(vec![("a".into(), literal(rng)), (format!("b{}", name(rng)).into(), literal(rng))]),
            _ => Step::Field(name(rng).into()),
        };
        let child = random_set(rng, height - 1, name);
        set.push(step, FieldSet { is_member: child.is_empty() || rng.bool(), ..child });
    }
    set.tidy();
    set
}

/// Has no nulls and nothing empty, so that all of it must show after a merge.
fn random_spec(rng: &mut Rng) -> Value {
    fn some<T: Clone>(rng: &mut Rng, all: &[T]) -> Vec<T> {
        let mut all = all.to_vec();
        rng.shuffle(&mut all);
        all[..rng.usize(1..=all.len())].to_vec()
    }
    let map = |rng: &mut Rng| Value::from_iter(some(rng, &["a", "b", "c"]).into_iter().map(|key| (key, rng.u8(..2))));
    let ports =
        Value::from_iter(some(rng, &[9, 80, 443, 1000]).iter().map(|port| json!({"port": port, "map": map(rng)})));
    let set = json!(some(rng, &["a", "b", "c", "d"]));
    let parts = [("map", map(rng)), ("whole", map(rng)), ("set", set), ("ports", ports), ("free", map(rng))];
    Value::from_iter(some(rng, &parts))
}

#[test]
fn a_set_is_spelled_as_kubernetes_does() {
    let sent = r#"{"v:1.0":{},"f:b":{"f:<":null,".":{}},"k:{\"z\":\"<\",\"a\":10}":{},"k:{\"a\":9}":{},"x:":{},"f:a":{".":{}}}"#;
    let spelled =
        r#"{"f:a":{},"f:b":{".":{},"f:\u003c":{}},"k:{\"a\":9}":{},"k:{\"a\":10,\"z\":\"\\u003c\"}":{},"v:1":{}}"#;
    assert_eq!(FieldSet::parse(sent).unwrap().to_json(), spelled);
    for broken in
        [r#"{"a":{}}"#, r#"{"é:":{}}"#, r#"{"f:a":1}"#, r#"{"k:[]":{}}"#, r#"{"v:":{}}"#, r#"{"i:x":{}}"#, "[]"]
    {
        assert!(FieldSet::parse(broken).is_err(), "{broken}");
    }
}

#[test]
fn any_set_survives_being_stored_and_any_text_being_read() {
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let set = random_set(rng, 3, text);
        let spelled = set.to_json();
        assert_eq!(json::to_vec(&RawJson::parse(spelled.as_bytes()).unwrap()), spelled.as_bytes(), "seed {seed}");
        assert_eq!(FieldSet::parse(&spelled).unwrap(), set, "seed {seed}");
        let damaged = String::from_utf8_lossy(&damaged(spelled.as_bytes(), rng)).into_owned();
        if let Ok(read) = FieldSet::parse(&damaged) {
            assert_eq!(FieldSet::parse(&read.to_json()).unwrap(), read, "seed {seed}");
        }
    }
}

#[test]
fn sets_behave_as_sets_of_paths() {
    for seed in 0..500 {
        let rng = &mut Rng::with_seed(seed);
        let [ours, theirs] = [(); 2].map(|()| random_set(rng, 3, |rng| pick(rng, &["x", "y", "<", "é"]).into()));
        let (our_paths, their_paths) = (paths(&ours), paths(&theirs));
        let shared = &our_paths & &their_paths;
        assert_eq!(ours.len(), our_paths.len(), "seed {seed}");
        assert_eq!(paths(&FieldSet::union([ours.clone(), theirs.clone()])), &our_paths | &their_paths, "seed {seed}");
        assert_eq!(paths(&ours.intersection(&theirs)), shared, "seed {seed}");
        assert_eq!(ours.is_subset(&theirs), our_paths.is_subset(&their_paths), "seed {seed}");
        assert!(shared.is_empty() || ours.may_meet(&theirs.to_json()), "seed {seed}");
        let mut rest = ours;
        assert_eq!(rest.subtract(&theirs), !shared.is_empty(), "seed {seed}");
        assert_eq!(paths(&rest), &our_paths - &their_paths, "seed {seed}");
    }
}

#[test]
fn typed_objects_differ_where_their_json_does() {
    let mut compared = 0;
    for facts in table::resources().map(|resource| resource.object_type) {
        for seed in 0..6 {
            let typed = [generate::value(facts, seed), generate::value(facts, seed + 1)];
            let (trees, guide) = ([0, 1].map(|at| json::to_value(&*typed[at])), Guide::new(Schema::of(facts)));
            let of_typed = Changes::between(typed[0].view(), typed[1].view(), guide).ok();
            let of_trees = Changes::between(View::Any(&trees[0]), View::Any(&trees[1]), guide).ok();
            assert_eq!(of_typed, of_trees, "{facts:?}, seed {seed}");
            assert!(Changes::between(typed[0].view(), typed[0].view(), guide).unwrap().is_empty());
            compared += usize::from(of_typed.is_some_and(|changes| !changes.is_empty()));
        }
    }
    assert!(compared > 300, "{compared}");
}

#[test]
fn every_applier_finds_what_it_owns_whatever_the_others_do() {
    let guide = Guide::new(&SCHEMA);
    for seed in 0..60 {
        let (rng, mut world, mut configs) =
            (&mut Rng::with_seed(seed), World::default(), std::collections::BTreeMap::new());
        for _ in 0..12 {
            let (manager, spec) = (pick(rng, &["a", "b", "c"]), random_spec(rng));
            if rng.u8(..5) == 0 {
                world.update(manager, &spec);
            } else if world.apply(manager, &spec, rng.bool()).is_ok() {
                let before = world.clone();
                world.apply(manager, &spec, false).unwrap();
                assert!((world.spec(), &world.entries) == (before.spec(), &before.entries), "seed {seed}: not settled");
                let (wanted, set) = (spec["set"].as_array(), world.spec()["set"].as_array());
                let kept = set.into_iter().flatten().filter(|item| wanted.is_some_and(|all| all.contains(item)));
                assert!(kept.eq(wanted.into_iter().flatten()), "seed {seed}: out of order");
                configs.insert(manager, json!({"spec": spec}));
            }
            let live = json!({"spec": world.spec()});
            for entry in world.entries.iter().filter(|entry| entry.operation == ledger::APPLY) {
                let (config, owned) = (&configs[entry.manager.as_str()], ledger::fields(entry));
                let changes = Changes::between(View::Any(config), View::Any(&live), guide).unwrap();
                assert!(owned.is_subset(&named_fields(config, guide).unwrap()), "seed {seed}");
                assert!(
                    owned.intersection(&FieldSet::union([changes.written, changes.removed])).is_empty(),
                    "seed {seed}"
                );
            }
        }
    }
}

#[test]
fn nothing_is_left_once_every_applier_has_gone() {
    for seed in 0..100 {
        let (rng, mut world) = (&mut Rng::with_seed(seed), World::default());
        for _ in 0..8 {
            world.apply(pick(rng, &["a", "b", "c"]), &random_spec(rng), true).unwrap();
        }
        ["a", "b", "c"].iter().for_each(|manager| world.apply(manager, &json!({}), true).unwrap());
        assert!(world.spec().as_object().is_none_or(serde_json::Map::is_empty), "seed {seed}: {}", world.spec());
    }
}

#[test]
fn the_items_of_others_keep_their_places() {
    for (live, applied, expected) in
        [("abc", "d", "abcd"), ("abc", "ca", "bca"), ("axby", "ba", "xbya"), ("axb", "adb", "axdb")]
    {
        let (mut world, set) = (World::default(), |items: &str| json!({"set": Vec::from_iter(items.chars())}));
        world.update("other", &set(live));
        world.apply("applier", &set(applied), false).unwrap();
        assert_eq!(*world.spec(), set(expected), "{applied} over {live}");
    }
}

#[test]
fn items_that_share_a_key_are_owned_and_replaced_together() {
    let mut world = World::default();
    world.update("editor", &json!({"ports": [{"port": 1, "map": {"a": 1}}, {"port": 1, "protocol": "TCP"}]}));
    let owned = paths(&ledger::fields(&world.entries[0]));
    assert_eq!(Vec::from_iter(owned), [".spec", ".spec.ports", r#".spec.ports[port=1,protocol="TCP"]"#]);
    world.apply("applier", &json!({"ports": [{"port": 1}]}), true).unwrap();
    assert_eq!(*world.spec(), json!({"ports": [{"port": 1}]}));
}

#[test]
fn the_oldest_updaters_are_folded_into_one() {
    let (mut world, mut map) = (World::default(), json!({}));
    for name in 'a'..='m' {
        map[name.to_string()] = 1.into();
        world.update(&name.to_string(), &json!({"map": map}));
    }
    assert_eq!(world.managers().join(" "), "ancient-changes e f g h i j k l m");
    let folded = r#"{"f:spec":{".":{},"f:map":{".":{},"f:a":{},"f:b":{},"f:c":{},"f:d":{}}}}"#;
    assert_eq!((ledger::text(&world.entries[0]), world.entries[0].time), (folded, Time::from_unix(4)));
}

#[test]
fn a_write_that_changes_only_times_is_undone() {
    let mut world = World::default();
    world.update("editor", &json!({"map": {"a": 1}}));
    let mut old = world.object;
    old.metadata.managed_fields = world.entries;
    let mut later = old.clone();
    later.metadata.managed_fields[0].time = Time::from_unix(99);
    let mut changed = Untyped { content: Default::default(), ..later.clone() };
    ignore_mere_times(&mut later, &old);
    ignore_mere_times(&mut changed, &old);
    assert_eq!([later, changed].map(|it| it.metadata.managed_fields[0].time), [1, 99].map(Time::from_unix));
}

#[test]
fn a_part_of_something_that_has_become_atomic_counts_as_the_whole() {
    let mut set = FieldSet::parse(r#"{"f:spec":{"f:map":{"f:a":{}},"f:whole":{"f:a":{}}}}"#).unwrap();
    assert!(ledger::fit_to_schema(&mut set, Guide::new(&SCHEMA)));
    assert_eq!(set.to_json(), r#"{"f:spec":{"f:map":{"f:a":{}},"f:whole":{}}}"#);
}

#[test]
fn the_deepest_and_widest_objects_have_owners() {
    let deep = |leaf: u8| json!({"free": (0..120).fold(json!(leaf), |inner, _| json!({"a": inner}))});
    let mut world = World::default();
    world.update("editor", &deep(1));
    assert!(matches!(world.apply("applier", &deep(2), false), Err(Error::Conflicts(_))));

    let key = "k".repeat(10_000);
    let wide = |value| json!({"free": {&key: Value::from_iter((0..5000).map(|name| (name.to_string(), value)))}});
    world.update("editor", &wide(1));
    let Err(Error::Conflicts(conflicts)) = world.apply("applier", &wide(2), false) else { panic!("no conflict") };
    let message = conflicts.to_string();
    assert!(message.starts_with("Apply failed with 5000 conflicts") && message.len() < 2 << 20);
}
