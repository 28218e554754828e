//! The fields in which two versions of an object differ.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::Value;

/// What the server, controllers and kubectl keep for themselves.
const BOOKKEEPING: [&str; 6] = [
    "status",
    "metadata.generation",
    "metadata.managedFields",
    "metadata.resourceVersion",
    "metadata.annotations[deployment.kubernetes.io/revision]",
    "metadata.annotations[kubectl.kubernetes.io/last-applied-configuration]",
];

/// Null stands for a field that is not there.
#[derive(Debug, PartialEq, Serialize)]
pub(super) struct Field {
    pub(super) path: String,
    pub(super) before: Value,
    pub(super) after: Value,
}

pub(super) fn of(before: &Value, after: &Value) -> Vec<Field> {
    let mut fields = Vec::new();
    compare("", before, after, &mut fields);
    fields
}

fn compare(path: &str, before: &Value, after: &Value, fields: &mut Vec<Field>) {
    if before == after || BOOKKEEPING.contains(&path) {
        return;
    }
    let sides = [before, after];
    let keys = BTreeSet::from_iter(sides.into_iter().filter_map(Value::as_object).flat_map(|object| object.keys()));
    if !keys.is_empty() && sides.iter().all(|side| side.is_object() || side.is_null()) {
        for key in keys {
            let path = match key.chars().all(|letter| letter.is_alphanumeric()) {
                true if path.is_empty() => key.clone(),
                true => format!("{path}.{key}"),
                false => format!("{path}[{key}]"),
            };
            compare(&path, &before[key], &after[key], fields);
        }
        return;
    }
    let count = fields.len();
    if let [Some(old), Some(new)] = sides.map(named_items) {
        for name in BTreeSet::from_iter(old.iter().chain(&new).map(|(name, _)| *name)) {
            let [old, new] = [&old, &new].map(|all| all.iter().find(|(its, _)| *its == name).map(|(_, item)| *item));
            match old.zip(new) {
                Some((old, new)) => compare(&format!("{path}[{name}]"), old, new, fields),
                None => fields.push(Field {
                    path: format!("{path}[{name}]"),
                    before: old.cloned().into(),
                    after: new.cloned().into(),
                }),
            }
        }
    }
    // Also for items that have only changed places.
    if fields.len() == count {
        fields.push(Field { path: path.into(), before: before.clone(), after: after.clone() });
    }
}

/// `None` unless it is a list whose items each have a name or an id of their own.
fn named_items(list: &Value) -> Option<Vec<(&str, &Value)>> {
    let items: Vec<_> = list
        .as_array()?
        .iter()
        .map(|item| Some((item["name"].as_str().or(item["id"].as_str())?, item)))
        .collect::<Option<_>>()?;
    (BTreeSet::from_iter(items.iter().map(|(name, _)| name)).len() == items.len()).then_some(items)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn fields_are_found_by_name_and_bookkeeping_is_left_out() {
        let record = json!({"kubectl.kubernetes.io/last-applied-configuration": "{}"});
        let (one, two) = (json!({"name": "one"}), json!({"name": "two"}));
        let before =
            json!({"status": 1, "spec": {"list": [{"name": "a", "image": "1"}], "order": [one, two], "args": ["x"]}});
        let after = json!({
            "metadata": {"annotations": record, "labels": {"a.b/c": "d"}},
            "spec": {"list": [{"name": "b"}, {"name": "a", "image": "2"}], "order": [two, one], "args": ["y"]},
        });
        let paths = Vec::from_iter(of(&before, &after).into_iter().map(|field| field.path));
        assert_eq!(paths, ["metadata.labels[a.b/c]", "spec.args", "spec.list[a].image", "spec.list[b]", "spec.order"]);
    }
}
