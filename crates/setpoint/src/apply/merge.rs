//! The three-way merge of `kubectl apply`: set what the manifest says, remove what it no longer says, keep the rest.

use std::collections::HashMap;
use std::mem;

use serde_json::{Map, Value};
use setpoint_api::table::{Container, Element, Field, Type};

/// Changes `live` so that it says what `wanted` does. `last` is what was applied before, or null.
///
/// Without the object's type, each list is replaced whole.
pub(super) fn merge(live: &mut Value, last: &Value, wanted: &Value, facts: Option<&'static Type>) {
    let Value::Object(wanted) = wanted else { return *live = wanted.clone() };
    let mut fields = match live.take() {
        Value::Object(fields) => fields,
        _ => Map::new(),
    };
    fields.retain(|name, _| wanted.get(name).map_or_else(|| last.get(name).is_none(), |value| !value.is_null()));
    for (name, wanted) in wanted.iter().filter(|(_, value)| !value.is_null()) {
        let live = fields.entry(name).or_insert(Value::Null);
        match (facts.and_then(|facts| field(facts, name)), wanted) {
            (Some(field), _) if has_strategy(field, "replace") => *live = wanted.clone(),
            (Some(field), Value::Array(wanted)) if has_strategy(field, "merge") => {
                *live = merge_list(live.take(), &last[name], wanted, field).into();
            }
            (Some(field), _) if field.container != Container::Map => merge_element(live, &last[name], wanted, field),
            _ => merge(live, &last[name], wanted, None),
        }
    }
    *live = fields.into();
}

/// Merges a field's one value, or one item of its list.
fn merge_element(live: &mut Value, last: &Value, wanted: &Value, field: &Field) {
    // Such a value is a choice, like a volume's source, and the fields of another choice must go.
    if let (Some(live), Some(wanted)) = (live.as_object_mut(), wanted.as_object())
        && has_strategy(field, "retainKeys")
        && !wanted.is_empty()
    {
        live.retain(|name, _| wanted.contains_key(name));
    }
    merge(live, last, wanted, type_of(field));
}

/// The manifest's items in its order. An item that someone else added stays ahead of those that it preceded.
fn merge_list(live: Value, last: &Value, wanted: &[Value], field: &Field) -> Vec<Value> {
    let mut live: Vec<Value> = serde_json::from_value(live).unwrap_or_default();
    let last = last.as_array().map_or(&[][..], Vec::as_slice);
    let (in_live, in_last) = (places(&live, field), places(last, field));
    let in_wanted = places(wanted, field);
    let is_foreign = |identity| !in_wanted.contains_key(identity) && !in_last.contains_key(identity);
    let mut foreign: Vec<usize> =
        in_live.iter().filter(|(identity, _)| is_foreign(*identity)).map(|(_, at)| *at).collect();
    foreign.sort_unstable();
    let mut foreign = foreign.into_iter().peekable();
    let mut merged = Vec::new();
    for (identity, item) in identities(wanted, field).zip(wanted) {
        let mut value = Value::Null;
        if let Some(&place) = in_live.get(&identity) {
            while let Some(ahead) = foreign.next_if(|other| *other < place) {
                merged.push(mem::take(&mut live[ahead]));
            }
            value = mem::take(&mut live[place]);
        }
        merge_element(&mut value, in_last.get(&identity).map_or(&Value::Null, |at| &last[*at]), item, field);
        merged.push(value);
    }
    merged.extend(foreign.map(|behind| mem::take(&mut live[behind])));
    merged
}

/// An item's key, and how many items before it have the same: port 53 can be there for both TCP and UDP.
type Identity = (Value, usize);

fn identities(items: &[Value], field: &Field) -> impl Iterator<Item = Identity> {
    let mut seen = HashMap::new();
    items.iter().map(move |item| {
        let key = field.merge_key.map_or(item, |key| &item[key]);
        (key.clone(), *seen.entry(key).and_modify(|before| *before += 1).or_insert(0))
    })
}

fn places(items: &[Value], field: &Field) -> HashMap<Identity, usize> {
    identities(items, field).zip(0..).collect()
}

fn field(facts: &'static Type, name: &str) -> Option<&'static Field> {
    facts.fields.iter().find_map(|candidate| match candidate.container {
        Container::Inline => field(type_of(candidate)?, name),
        _ => (candidate.name == name).then_some(candidate),
    })
}

fn type_of(field: &Field) -> Option<&'static Type> {
    match field.element {
        Element::Named(facts) => Some(facts),
        _ => None,
    }
}

fn has_strategy(field: &Field, wanted: &str) -> bool {
    field.patch_strategy.is_some_and(|names| names.split(',').any(|name| name == wanted))
}

#[cfg(test)]
mod tests {
    use setpoint_api::table::type_named;
    use setpoint_schema::yaml;

    use super::*;

    /// The rule, the type, and then the last manifest, the live object, the new manifest and the result.
    #[rustfmt::skip]
    const CASES: &[(&str, &str, [&str; 4])] = &[
        ("a dropped field goes, and one that others set stays", "meta/v1.ObjectMeta",
            ["labels: {a: x, b: x}", "labels: {a: x, b: x, c: x}", "labels: {a: z}", "labels: {a: z, c: x}"]),
        ("drift is undone", "apps/v1.DeploymentSpec",
            ["replicas: 2", "{replicas: 5, paused: true}", "replicas: 2", "{replicas: 2, paused: true}"]),
        ("null removes what others set", "apps/v1.DeploymentSpec", ["{}", "paused: true", "paused: null", "{}"]),
        ("a plain list is replaced", "core/v1.Container", ["args: [a]", "args: [a, b]", "args: [c]", "args: [c]"]),
        ("a set keeps the values of others", "meta/v1.ObjectMeta",
            ["finalizers: [a, b]", "finalizers: [x, a, b]", "finalizers: [a, c]", "finalizers: [x, a, c]"]),
        ("items merge by key, in the manifest's order", "core/v1.PodSpec", [
            "containers: [{name: a, image: a1}, {name: b}, {name: c}]",
            "containers: [{name: a, image: a1, tty: true}, {name: b}, {name: c}, {name: sidecar}]",
            "containers: [{name: c}, {name: a, image: a2}]",
            "containers: [{name: c}, {name: a, image: a2, tty: true}, {name: sidecar}]"]),
        ("items that share a key stay apart", "core/v1.ServiceSpec", [
            "ports: [{port: 53, name: udp}, {port: 53, name: tcp}]",
            "ports: [{port: 53, name: udp, nodePort: 1}, {port: 53, name: tcp, nodePort: 2}]",
            "ports: [{port: 53, name: udp}, {port: 53, name: tcp}]",
            "ports: [{port: 53, name: udp, nodePort: 1}, {port: 53, name: tcp, nodePort: 2}]"]),
        ("a new choice drops the defaults of the old", "apps/v1.DeploymentSpec", [
            "{}", "strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1}}",
            "strategy: {type: Recreate}", "strategy: {type: Recreate}"]),
        ("so does a choice in a list", "core/v1.PodSpec", [
            "volumes: [{name: v}]", "volumes: [{name: v, emptyDir: {}}]",
            "volumes: [{name: v, secret: {}}]", "volumes: [{name: v, secret: {}}]"]),
        ("a wrong type is passed on for the server to name", "core/v1.PodSpec",
            ["containers: 1", "containers: [{name: a}]", "containers: {name: a}", "containers: {name: a}"]),
    ];

    #[test]
    fn it_merges_as_kubectl_does_and_a_second_time_changes_nothing() {
        for (rule, type_name, texts) in CASES {
            let [last, mut live, wanted, expected] =
                texts.map(|text| yaml::documents(text.as_bytes()).unwrap().remove(0));
            for last in [&last, &wanted] {
                merge(&mut live, last, &wanted, Some(type_named(type_name).unwrap()));
                assert_eq!(live, expected, "{rule}");
            }
        }
    }
}
