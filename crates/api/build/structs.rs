//! A plain struct for each type, in a module for its group and version.

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::Result;
use crate::records::{Record, field_name, hand_written, module_and_name, rust_path, static_name};

pub(crate) fn generate(records: &[Record]) -> Result<String> {
    let mut groups: BTreeMap<String, BTreeMap<String, String>> = BTreeMap::new();
    for record in records.iter().filter(|record| record.tag == "type" && hand_written(record.words[0]).is_none()) {
        let (module, _) = module_and_name(record.words[0]);
        let (group, version) = module.split_once("::").unwrap_or((&module, ""));
        one_struct(record, groups.entry(group.into()).or_default().entry(version.into()).or_default())?;
    }
    let mut out = String::new();
    for (group, versions) in groups {
        writeln!(out, "/// Kubernetes' `{group}` types.\npub mod {group} {{")?;
        for (version, code) in versions {
            match version.as_str() {
                "" => out += &code,
                _ => writeln!(out, "/// Version `{version}`.\npub mod {version} {{\n{code}}}")?,
            }
        }
        out += "}\n";
    }
    Ok(out)
}

/// Whether the type is a whole API object: it has a kind and an object's metadata.
pub(crate) fn is_object(record: &Record) -> bool {
    let has = |wanted| record.members().any(|member| member.member_type() == ("", wanted));
    has("meta/v1.TypeMeta") && has("meta/v1.ObjectMeta")
}

fn one_struct(record: &Record, out: &mut String) -> Result<()> {
    let (_, name) = module_and_name(record.words[0]);
    let (mut numbered, mut accessors) = (String::new(), String::new());
    writeln!(out, "/// `{}`.\n#[derive(Clone, Default, PartialEq)]\npub struct {name} {{", record.words[0])?;
    for (index, member) in record.members().enumerate() {
        let field = match member.tag {
            "inline" => field_name(module_and_name(member.words[0]).1),
            _ => field_name(member.words[0]),
        };
        let (container, element) = member.member_type();
        let item = element_type(element);
        // Only without `omitempty` can JSON tell a nil list, map or byte string from an empty one.
        let nullable = !member.flag("omitempty") && record.words.iter().all(|w| !["wrapper", "custom"].contains(w));
        let rust = match container {
            "*" if element.contains('.') && hand_written(element).is_none() => format!("Option<Box<{item}>>"),
            "*" => format!("Option<{item}>"),
            "[]" if nullable => {
                writeln!(accessors, "slices!({field}, {field}_mut, {item});")?;
                format!("Option<Vec<{item}>>")
            }
            "[]" => format!("Vec<{item}>"),
            "map[string]" if nullable => format!("Option<crate::Map<{item}>>"),
            "map[string]" => format!("crate::Map<{item}>"),
            _ if element == "bytes" && nullable => format!("Option<{item}>"),
            _ => item,
        };
        writeln!(out, "    /// `{}`.\n    pub {field}: {rust},", member.words[0])?;
        let is_shown = match rust.as_str() {
            _ if !member.flag("omitempty") || member.tag == "inline" => "true".into(),
            optional if optional.starts_with("Option<") => format!("it.{field}.is_some()"),
            "bool" => format!("it.{field}"),
            "i32" | "i64" => format!("it.{field} != 0"),
            _ if rust == "String" || !container.is_empty() => format!("!it.{field}.is_empty()"),
            _ => "true".into(),
        };
        write!(numbered, " {index} {field} ({is_shown})")?;
    }
    writeln!(out, "}}\nreflect_struct!({name}, {}, it;{numbered});", static_name(record.words[0]))?;
    if !accessors.is_empty() {
        writeln!(out, "impl {name} {{\n{accessors}}}")?;
    }
    if is_object(record) {
        writeln!(out, "object!({name});")?;
    }
    Ok(())
}

fn element_type(element: &str) -> String {
    match element {
        "string" => "String".into(),
        "bool" => "bool".into(),
        "int32" => "i32".into(),
        "int64" => "i64".into(),
        "double" => "f64".into(),
        "bytes" => "crate::ByteString".into(),
        "any" => "serde_json::Value".into(),
        named => rust_path(named),
    }
}
