//! Compares two objects as the text that they are stored as, so that what is the same is never decoded.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use ring::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use setpoint_api::json;

/// Below this, values are compared whole. Each level reads its text again.
const DEEPEST: usize = 16;
/// What changes without anyone meaning it to.
const LEFT_OUT: &[&[&str]] = &[
    &["status"],
    &["metadata", "generation"],
    &["metadata", "managedFields"],
    &["metadata", "resourceVersion"],
    &["metadata", "annotations", "control-plane.alpha.kubernetes.io/leader"],
    &["metadata", "annotations", "deployment.kubernetes.io/revision"],
];

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub(super) struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

pub(super) type Members<'a> = BTreeMap<Name<'a>, &'a str>;

/// A value that is left out was not there.
#[derive(Debug, Serialize)]
pub(super) struct Change<'a> {
    /// Names and positions.
    pub(super) path: Vec<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) before: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) after: Option<&'a RawValue>,
}

/// Serde reads each value twice, so it gets only what is too deep for the scanner.
pub(super) fn members(json: &[u8]) -> Option<Members<'_>> {
    match json::split_object(json) {
        Some(members) => Some(members.into_iter().map(|(name, value)| (Name(name), value)).collect()),
        None => members_by_serde(json),
    }
}

fn members_by_serde(json: &[u8]) -> Option<Members<'_>> {
    let members: BTreeMap<Name, &RawValue> = serde_json::from_slice(json).ok()?;
    Some(members.into_iter().map(|(name, value)| (name, value.get())).collect())
}

fn raw(value: &str) -> Option<&RawValue> {
    serde_json::from_str(value).ok()
}

pub(super) fn api_version<'a>(object: &Members<'a>) -> Option<&'a RawValue> {
    object.get(&Name("apiVersion".into())).copied().and_then(raw)
}

/// With `names_keys`, a map that comes or goes is given key by key.
pub(super) fn between<'a>(before: &Members<'a>, after: &Members<'a>, names_keys: bool) -> Vec<Change<'a>> {
    let mut walk = Walk { path: Vec::new(), changes: Vec::new(), names_keys };
    walk.objects(before, after);
    walk.changes
}

struct Walk<'a> {
    path: Vec<Value>,
    changes: Vec<Change<'a>>,
    names_keys: bool,
}

impl<'a> Walk<'a> {
    fn objects(&mut self, before: &Members<'a>, after: &Members<'a>) {
        for name in BTreeSet::from_iter(before.keys().chain(after.keys())) {
            self.step(|| name.0.as_ref().into(), before.get(name).copied(), after.get(name).copied());
        }
    }

    fn step(&mut self, step: impl FnOnce() -> Value, before: Option<&'a str>, after: Option<&'a str>) {
        if before != after {
            self.path.push(step());
            if !LEFT_OUT.iter().any(|path| self.path == **path) && self.descend(before, after).is_none() {
                let [before, after] = [before, after].map(|side| side.and_then(raw));
                self.changes.push(Change { path: self.path.clone(), before, after });
            }
            self.path.pop();
        }
    }

    /// `None` if they must be compared whole.
    fn descend(&mut self, before: Option<&'a str>, after: Option<&'a str>) -> Option<()> {
        let is_map = matches!(&self.path[..], [first, _] if first == "metadata") || self.path == ["data"];
        let absent = (self.names_keys || is_map).then_some("{}");
        let [before, after] = [before, after].map(|side| side.or(absent));
        match before.zip(after).filter(|_| self.path.len() < DEEPEST)? {
            (before, after) if before.starts_with('{') => {
                self.objects(&members(before.as_bytes())?, &members(after.as_bytes())?);
            }
            (before, after) if before.starts_with('[') => {
                let [before, after] = [before, after].map(|list| serde_json::from_str::<Vec<&RawValue>>(list).ok());
                let (before, after) = before.zip(after).filter(|(before, after)| before.len() == after.len())?;
                for (position, (before, after)) in before.into_iter().zip(after).enumerate() {
                    self.step(|| position.into(), Some(before.get()), Some(after.get()));
                }
            }
            _ => return None,
        }
        Some(())
    }
}

/// Of all but the metadata and the status, which also change with no note.
pub(super) fn fingerprint(object: &Members) -> String {
    let content = object.iter().filter(|(name, _)| !["metadata", "status"].contains(&&*name.0));
    digest(content.flat_map(|(name, value)| [name.0.as_bytes(), value.as_bytes()]))
}

pub(super) fn digest<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> String {
    let mut sum = Context::new(&SHA256);
    parts.into_iter().for_each(|part| sum.update(part));
    BASE64_STANDARD_NO_PAD.encode(&sum.finish().as_ref()[..6])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn value() -> impl Strategy<Value = Value> {
        prop_oneof![Just(Value::Null), (0..3).prop_map(Value::from)].prop_recursive(4, 24, 3, |inner| {
            let object = prop::collection::btree_map("[a\"é]", inner.clone(), 0..3).prop_map(|it| json!(it));
            prop_oneof![prop::collection::vec(inner, 0..3).prop_map(Value::from), object]
        })
    }

    #[test]
    fn an_object_too_deep_for_the_scanner_still_has_members() {
        let deep = "[".repeat(100) + &"]".repeat(100);
        let text = format!(r#"{{"spec":{deep}}}"#);
        assert_eq!(json::split_object(text.as_bytes()), None);
        assert_eq!(members(text.as_bytes()), Some([(Name("spec".into()), &*deep)].into()));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        // Stored notes hold fingerprints of the members, so both readers must give the same text.
        #[test]
        fn the_scanner_finds_the_members_that_serde_finds(value in value(), cut in 0..3_usize, tail in "[ ,}]?") {
            for text in [format!("{value}{tail}"), format!("{value:#}{tail}")] {
                let text = &text.as_bytes()[..text.len().saturating_sub(cut)];
                let scanned = json::split_object(text).and_then(|_| members(text));
                prop_assert_eq!(scanned, members_by_serde(text));
            }
        }

        #[test]
        fn the_earlier_values_lead_back_to_the_earlier_object(old in value(), new in value()) {
            let (old, mut new) = (json!({"spec": old}), json!({"spec": new}));
            let texts = [old.to_string(), new.to_string()];
            let [before, after] = texts.each_ref().map(|text| members(text.as_bytes()).unwrap());
            for Change { path, before, .. } in between(&before, &after, false) {
                let step = |step: &Value| format!("/{}", step.as_str().map_or(step.to_string(), Into::into));
                let (last, parents) = path.split_last().unwrap();
                let pointer = String::from_iter(parents.iter().map(step));
                let parent = new.pointer_mut(&pointer).unwrap();
                match (before.map(|it| serde_json::from_str(it.get()).unwrap()), last.as_str()) {
                    (Some(value), Some(name)) => parent[name] = value,
                    (Some(value), None) => parent[last.as_u64().unwrap() as usize] = value,
                    (None, name) => drop(parent.as_object_mut().unwrap().remove(name.unwrap())),
                }
            }
            prop_assert_eq!(new, old);
        }
    }
}
