//! The fields of an object that one manager has applied, as the server records them.
//!
//! The server knows each kind's lists and defaults, so its record says exactly which values a manifest stands for.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Map, Value};
use setpoint_api::Time;

/// A `fieldsV1` tree, as text.
#[derive(Debug, Default)]
pub(crate) struct Fields(Box<str>);

/// The steps of such a tree that lead to one field.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Path(Vec<String>);

impl Fields {
    pub(crate) fn applied_by(manager: &str, object: &Value) -> Self {
        let own = entries(object).find(|it| it["manager"] == manager && it["operation"] == "Apply");
        Self(own.map_or_else(String::new, |entry| entry["fieldsV1"].to_string()).into())
    }

    /// Changes when one of these fields does.
    pub(crate) fn fingerprint(&self, object: &Value) -> u64 {
        let mut hasher = DefaultHasher::new();
        hash(&self.tree(), Some(object), &mut hasher);
        hasher.finish()
    }

    /// Those in which two versions of an object differ. An item that a list has lost counts once.
    pub(crate) fn differences(&self, wanted: &Value, live: &Value) -> Vec<Path> {
        let mut found = Vec::new();
        differ(&self.tree(), [Some(wanted), Some(live)], &mut Vec::new(), &mut found);
        found
    }

    /// Those that `other` lacks.
    pub(crate) fn missing_from(&self, other: &Self) -> Vec<Path> {
        let mut found = Vec::new();
        subtract(&self.tree(), &other.tree(), &mut Vec::new(), &mut found);
        found
    }

    fn tree(&self) -> Value {
        serde_json::from_str(&self.0).unwrap_or_default()
    }
}

impl Path {
    /// Without the steps into lists.
    pub(crate) fn names(&self) -> Vec<&str> {
        self.0.iter().filter_map(|step| step.strip_prefix("f:")).collect()
    }

    /// The manager other than `except` that has set this field, and when it last wrote.
    pub(crate) fn owner(&self, object: &Value, except: &str) -> Option<(String, Time)> {
        let owns = |entry: &&Value| self.0.iter().try_fold(&entry["fieldsV1"], |tree, step| tree.get(step)).is_some();
        let owners = entries(object).filter(|entry| entry["manager"] != except).filter(owns).filter_map(|entry| {
            let time = entry["time"].as_str().and_then(|time| time.parse().ok()).unwrap_or_default();
            Some((entry["manager"].as_str()?.to_owned(), time))
        });
        owners.max_by_key(|(_, time): &(String, Time)| *time)
    }
}

/// Such as `spec.containers[name=app].image`.
impl fmt::Display for Path {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (depth, step) in self.0.iter().enumerate() {
            match step.split_once(':').unwrap_or_default() {
                ("f", name) if !name.contains(['.', '/', ' ']) => {
                    write!(formatter, "{}{name}", if depth == 0 { "" } else { "." })?;
                }
                ("k", keys) => write!(formatter, "[{}]", keys.replace("\":", "=").replace(['{', '}', '"'], ""))?,
                (_, name) => write!(formatter, "[{name}]")?,
            }
        }
        Ok(())
    }
}

fn entries(object: &Value) -> impl Iterator<Item = &Value> {
    object["metadata"]["managedFields"].as_array().into_iter().flatten()
}

fn children(tree: &Value) -> impl Iterator<Item = (&String, &Value)> {
    tree.as_object().into_iter().flatten().filter(|(step, _)| *step != ".")
}

fn is_leaf(tree: &Value) -> bool {
    tree.as_object().is_some_and(Map::is_empty)
}

fn follow<'a>(value: Option<&'a Value>, step: &str) -> Option<&'a Value> {
    let items = || value.and_then(Value::as_array).into_iter().flatten();
    match step.split_once(':')? {
        ("f", name) => value?.get(name),
        ("k", keys) => {
            let keys: Map<String, Value> = serde_json::from_str(keys).ok()?;
            items().find(|item| keys.iter().all(|(name, key)| item.get(name).is_none_or(|its| its == key)))
        }
        ("v", item) => serde_json::from_str(item).ok().and_then(|item: Value| items().find(|it| **it == item)),
        ("i", place) => items().nth(place.parse().ok()?),
        _ => None,
    }
}

fn hash(tree: &Value, value: Option<&Value>, hasher: &mut DefaultHasher) {
    value.is_some().hash(hasher);
    if is_leaf(tree) {
        value.hash(hasher);
    }
    children(tree).for_each(|(step, below)| hash(below, follow(value, step), hasher));
}

fn differ(tree: &Value, sides: [Option<&Value>; 2], path: &mut Vec<String>, found: &mut Vec<Path>) {
    let is_lost_item = sides[1].is_none() && path.last().is_some_and(|step| !step.starts_with("f:"));
    if is_leaf(tree) || is_lost_item {
        return found.extend((sides[0] != sides[1]).then(|| Path(path.clone())));
    }
    for (step, below) in children(tree) {
        path.push(step.clone());
        differ(below, sides.map(|side| follow(side, step)), path, found);
        path.pop();
    }
}

fn subtract(tree: &Value, other: &Value, path: &mut Vec<String>, found: &mut Vec<Path>) {
    for (step, below) in children(tree) {
        path.push(step.clone());
        match &other[step] {
            Value::Null if is_leaf(below) || !step.starts_with("f:") => found.push(Path(path.clone())),
            its => subtract(below, its, path, found),
        }
        path.pop();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn applied() -> Value {
        let tree = json!({
            "f:metadata": {"f:labels": {"f:shop.example/tier": {}}, "f:finalizers": {"v:\"a\"": {}}},
            "f:spec": {"f:containers": {"k:{\"name\":\"app\"}": {".": {}, "f:name": {}, "f:image": {}}}},
        });
        let entries = json!([
            {"manager": "git", "operation": "Apply", "fieldsV1": tree},
            {"manager": "hotfix", "fieldsV1": {"f:spec": {"f:containers": {"k:{\"name\":\"app\"}": {"f:image": {}}}}}},
        ]);
        json!({
            "metadata": {"labels": {"shop.example/tier": "web"}, "finalizers": ["a"], "managedFields": entries},
            "spec": {"containers": [{"name": "app", "image": "web:1", "tty": false}], "replicas": 1},
        })
    }

    #[test]
    fn only_a_change_to_an_applied_field_counts() {
        let (wanted, sidecar) = (applied(), json!({"name": "proxy", "image": "proxy"}));
        let fields = Fields::applied_by("git", &wanted);
        for (pointer, value, expected) in [
            ("/spec/replicas", json!(5), ""),
            ("/spec/containers/0/tty", json!(true), ""),
            ("/spec/containers", json!([sidecar, {"name": "app", "image": "web:1"}]), ""),
            ("/metadata/finalizers", json!(["b", "a"]), ""),
            ("/spec/containers/0/image", json!("web:2"), "spec.containers[name=app].image hotfix"),
            ("/spec/containers", json!([sidecar]), "spec.containers[name=app] hotfix"),
            ("/metadata/labels", json!(null), "metadata.labels[shop.example/tier] "),
            ("/metadata/finalizers", json!(["b"]), "metadata.finalizers[\"a\"] "),
        ] {
            let mut live = wanted.clone();
            *live.pointer_mut(pointer).unwrap() = value;
            let name = |path: &Path| format!("{path} {}", path.owner(&live, "git").unwrap_or_default().0);
            assert_eq!(String::from_iter(fields.differences(&wanted, &live).iter().map(name)), expected);
            assert_eq!(fields.fingerprint(&live) == fields.fingerprint(&wanted), expected.is_empty(), "{pointer}");
        }
    }

    #[test]
    fn the_fingerprint_changes_exactly_when_there_is_a_difference() {
        let (wanted, mut random) = (applied(), fastrand::Rng::with_seed(3));
        let fields = Fields::applied_by("git", &wanted);
        let places = ["/metadata/labels", "/metadata/finalizers/0", "/spec", "/spec/containers/0", "/spec/replicas"];
        let values = [json!(null), json!("a"), json!([]), json!({}), json!({"name": "app", "image": "web:1"})];
        for _ in 0..500 {
            let mut live = wanted.clone();
            for _ in 0..random.usize(..3) {
                if let Some(place) = live.pointer_mut(random.choice(places).unwrap()) {
                    place.clone_from(random.choice(&values).unwrap());
                }
            }
            let is_same = fields.fingerprint(&live) == fields.fingerprint(&wanted);
            assert_eq!(fields.differences(&wanted, &live).is_empty(), is_same, "{live}");
        }
    }
}
