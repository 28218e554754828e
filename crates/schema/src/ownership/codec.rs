//! `FieldsV1`, the JSON form of a set of paths.
//!
//! Each step is a key: `f:name`, `k:{"port":80}`, `v:"a"` or `i:3`. An empty object ends a path, and the key `.` marks
//! one that ends where others go on.

use std::borrow::Cow;
use std::fmt::{self, Write};

use serde::de::{self, Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::{Map, Value};

use super::set::FieldSet;
use super::step::{Literal, Step};

/// Beyond this many searches, parsing a set is cheaper than looking through its text.
const MAX_SEARCHES: usize = 24;

impl<'a> FieldSet<'a> {
    pub(super) fn parse(json: &'a str) -> serde_json::Result<Self> {
        serde_json::from_str(json).map(|set| Self { is_member: false, ..set })
    }

    pub(super) fn to_json(&self) -> String {
        let mut json = String::with_capacity(512);
        self.write(&mut json, &mut String::new());
        json
    }

    fn write(&self, out: &mut String, scratch: &mut String) {
        out.push_str(if self.is_member && !self.children.is_empty() { r#"{".":{},"# } else { "{" });
        for (index, (step, child)) in self.children.iter().enumerate() {
            out.push_str(if index == 0 { "\"" } else { ",\"" });
            if let Step::Field(name) = step {
                out.push_str("f:");
                escape(name, out);
            } else {
                scratch.clear();
                spell(step, scratch);
                escape(scratch, out);
            }
            out.push_str("\":");
            child.write(out, scratch);
        }
        out.push('}');
    }

    /// False only if the set that `json` spells, as [`Self::to_json`] does, has none of these paths.
    pub(super) fn may_meet(&self, json: &str) -> bool {
        let mut searches = MAX_SEARCHES;
        self.search(json, &mut searches)
    }

    fn search(&self, json: &str, searches: &mut usize) -> bool {
        self.children.iter().any(|(step, child)| {
            let Some(left) = searches.checked_sub(1) else { return true };
            *searches = left;
            let is_absent = matches!(step, Step::Field(name) if is_plain(name) && !json.contains(&**name));
            !is_absent && (child.is_member || child.search(json, searches))
        })
    }
}

fn spell(step: &Step, out: &mut String) {
    match step {
        Step::Field(name) => _ = write!(out, "f:{name}"),
        Step::Key(keys) => {
            out.push_str("k:{");
            for (index, (name, value)) in keys.iter().enumerate() {
                out.push_str(if index == 0 { "" } else { "," });
                quote(name, out);
                out.push(':');
                spell_literal(value, out);
            }
            out.push('}');
        }
        Step::Value(value) => {
            out.push_str("v:");
            spell_literal(value, out);
        }
        Step::Index(index) => _ = write!(out, "i:{index}"),
    }
}

fn spell_literal(value: &Literal, out: &mut String) {
    match value {
        Literal::String(text) => quote(text, out),
        other => _ = write!(out, "{other}"),
    }
}

fn quote(text: &str, out: &mut String) {
    out.push('"');
    escape(text, out);
    out.push('"');
}

fn is_plain(text: &str) -> bool {
    text.bytes().all(|byte| matches!(byte, b' '..=b'~') && !matches!(byte, b'"' | b'\\' | b'<' | b'>' | b'&'))
}

/// As Go does, and so as a stored object has it.
fn escape(text: &str, out: &mut String) {
    if is_plain(text) {
        return out.push_str(text);
    }
    for letter in text.chars() {
        match letter {
            '"' | '\\' => out.extend(['\\', letter]),
            '\n' => out.push_str("\\n"),
            '\r' => out.push_str("\\r"),
            '\t' => out.push_str("\\t"),
            ..' ' | '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => _ = write!(out, "\\u{:04x}", u32::from(letter)),
            _ => out.push(letter),
        }
    }
}

/// `None` for a sort of step that a later version may have added.
fn read_step(key: Cow<'_, str>) -> Result<Option<Step<'_>>, String> {
    let unfit = || format!("{key:?} is not a step of a path");
    let Some((sort, rest)) = key.split_once(':').filter(|(sort, _)| sort.len() == 1) else { return Err(unfit()) };
    Ok(Some(match sort {
        "f" => Step::Field(match key {
            Cow::Borrowed(key) => key[2..].into(),
            Cow::Owned(_) => rest.to_owned().into(),
        }),
        "k" => {
            let keys: Map<String, Value> = serde_json::from_str(rest).map_err(|_| unfit())?;
            Step::Key(keys.into_iter().map(|(name, value)| (name.into(), Literal::owning(value))).collect())
        }
        "v" => Step::Value(Literal::owning(serde_json::from_str(rest).map_err(|_| unfit())?)),
        "i" => Step::Index(rest.parse().map_err(|_| unfit())?),
        _ => return Ok(None),
    }))
}

#[derive(serde::Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Deserialize<'de> for FieldSet<'de> {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_any(SetVisitor)
    }
}

struct SetVisitor;

impl<'de> Visitor<'de> for SetVisitor {
    type Value = FieldSet<'de>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a set of fields")
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(FieldSet::MEMBER)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<Self::Value, A::Error> {
        let mut set = FieldSet::default();
        while let Some((Key(key), child)) = source.next_entry::<Key, FieldSet>()? {
            if key == "." {
                set.is_member = true;
            } else if let Some(step) = read_step(key).map_err(de::Error::custom)? {
                set.push(step, child);
            }
        }
        set.is_member |= set.children.is_empty();
        set.tidy();
        Ok(set)
    }
}
