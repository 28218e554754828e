//! The tables' line format, and the Rust names of what they describe.

use crate::Result;

/// One line of a table, with the indented lines below it.
pub(crate) struct Record<'a> {
    pub tag: &'a str,
    pub words: Vec<&'a str>,
    pub children: Vec<Record<'a>>,
}

impl<'a> Record<'a> {
    pub(crate) fn fact(&self, key: &str) -> Option<&'a str> {
        self.words.iter().find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
    }

    pub(crate) fn required(&self, key: &str) -> Result<&'a str> {
        self.fact(key).ok_or_else(|| format!("{} {:?} has no {key}", self.tag, self.words).into())
    }

    /// Flags follow the fixed words, of which the first is a name that could be spelled like one.
    pub(crate) fn flag(&self, name: &str) -> bool {
        self.words[1..].contains(&name)
    }

    pub(crate) fn list(&self, key: &str) -> Vec<&'a str> {
        self.fact(key).map(|items| items.split(',').collect()).unwrap_or_default()
    }

    /// The `field` and `inline` lines of a type.
    pub(crate) fn members(&self) -> impl Iterator<Item = &Record<'a>> {
        self.children.iter().filter(|child| child.tag != "union")
    }

    /// A member's type, as its container (`*`, `[]`, `map[string]` or none) and its element.
    pub(crate) fn member_type(&self) -> (&'static str, &'a str) {
        let written = self.words[usize::from(self.tag == "field")];
        let split = |container| Some((container, written.strip_prefix(container)?));
        ["*", "[]", "map[string]"].into_iter().find_map(split).unwrap_or(("", written))
    }
}

pub(crate) fn parse(text: &str) -> Result<Vec<Record<'_>>> {
    let mut records: Vec<Record> = Vec::new();
    for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let (tag, words) = line.trim_start().split_once('\t').ok_or_else(|| format!("no words in {line:?}"))?;
        let record = Record { tag, words: words.split('\t').collect(), children: Vec::new() };
        if line.starts_with('\t') {
            records.last_mut().ok_or("a table opens with an indented line")?.children.push(record);
        } else {
            records.push(record);
        }
    }
    Ok(records)
}

/// The hand-written type that stands for a table's type, if one does.
pub(crate) fn hand_written(name: &str) -> Option<&'static str> {
    Some(match name {
        "meta/v1.Time" => "Time",
        "meta/v1.MicroTime" => "MicroTime",
        "resource.Quantity" => "Quantity",
        "intstr.IntOrString" => "IntOrString",
        "runtime.RawExtension" | "runtime.Unknown" | "meta/v1.FieldsV1" | "apiextensions/v1.JSON" => "RawJson",
        _ => return None,
    })
}

/// `core/v1.Pod` as `core::v1` and `Pod`.
pub(crate) fn module_and_name(name: &str) -> (String, &str) {
    let (package, name) = name.rsplit_once('.').unwrap_or(("", name));
    (package.replace('/', "::"), name)
}

pub(crate) fn rust_path(name: &str) -> String {
    let (module, short) = module_and_name(name);
    hand_written(name).map_or_else(|| format!("crate::{module}::{short}"), |own| format!("crate::{own}"))
}

/// The name of the static that holds the facts about `name`.
pub(crate) fn static_name(name: &str) -> String {
    name.replace(['/', '.'], "_").to_uppercase()
}

/// `podCIDRs` as `pod_cidrs`, `openAPIV3Schema` as `open_api_v3_schema`, `type` as `type_`.
pub(crate) fn field_name(json: &str) -> String {
    let plain = json.trim_start_matches('$').replace("jSON", "json").replace("APIV3", "ApiV3").replace('-', "_");
    let letters: Vec<char> = plain.chars().collect();
    let mut name = String::new();
    for (at, letter) in letters.iter().enumerate() {
        let after_acronym = at > 0 && letters[at - 1].is_uppercase();
        let opens_word = letters.get(at + 1).is_some_and(|next| next.is_lowercase()) && letters[at + 1..] != ['s'];
        if at > 0 && letter.is_uppercase() && (!after_acronym || opens_word) {
            name.push('_');
        }
        name.push(letter.to_ascii_lowercase());
    }
    if ["continue", "enum", "ref", "type"].contains(&name.as_str()) {
        name.push('_');
    }
    name
}
