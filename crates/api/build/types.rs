//! The static facts about each type and its fields.

use std::collections::HashMap;
use std::fmt::Write;

use crate::Result;
use crate::records::{Record, hand_written, rust_path, static_name};
use crate::structs::is_object;

pub(crate) fn generate(records: &[Record]) -> Result<String> {
    let enums: HashMap<&str, Vec<&str>> =
        records.iter().filter(|r| r.tag == "enum").map(|r| (r.words[0], r.list("values"))).collect();
    let mut types: Vec<&Record> = records.iter().filter(|record| record.tag == "type").collect();
    types.sort_by_key(|record| record.words[0]);

    let mut out = String::new();
    for (position, record) in types.iter().enumerate() {
        one_type(record, position, &enums, &mut out)?;
    }
    let all: Vec<String> = types.iter().map(|record| format!("&{}", static_name(record.words[0]))).collect();
    writeln!(out, "pub(crate) static TYPES: &[&Type] = &[{}];", all.join(", "))?;
    Ok(out)
}

fn one_type(record: &Record, position: usize, enums: &HashMap<&str, Vec<&str>>, out: &mut String) -> Result<()> {
    let name = record.words[0];
    let form = match name {
        _ if hand_written(name).is_some() => "Scalar",
        _ if record.flag("wrapper") => "Wrapper",
        _ if name.ends_with("PropsOrBool") => "SchemaOrBool",
        _ if name.contains("PropsOr") => "SchemaOrList",
        _ => "Object",
    };
    let path = rust_path(name);
    let object = if is_object(record) { format!("Some(blank_object::<{path}>)") } else { "None".into() };
    writeln!(out, "pub(crate) static {}: Type = Type {{ name: {name:?}, form: Form::{form},", static_name(name))?;
    writeln!(out, "    api_version: {:?}, openapi_name: {:?},", record.fact("api-version"), record.fact("openapi"))?;
    writeln!(out, "    atomic: {}, json_only: {},", record.fact("map") == Some("atomic"), record.flag("json-only"))?;
    writeln!(out, "    json_types: &{:?}, format: {:?},", record.list("json"), record.fact("format"))?;
    writeln!(out, "    position: {position}, blank: blank::<{path}>, blank_object: {object},\n    unions: &[")?;
    for union in record.children.iter().filter(|child| child.tag == "union") {
        let members: Vec<_> = union.list("members").iter().filter_map(|member| member.split_once(':')).collect();
        writeln!(out, "        Union {{ discriminator: {:?}, members: &{members:?} }},", union.fact("discriminator"))?;
    }
    writeln!(out, "    ], fields: &[")?;
    for member in record.members().filter(|_| form != "Scalar") {
        writeln!(out, "        {},", one_field(member, enums)?)?;
    }
    Ok(writeln!(out, "] }};")?)
}

fn one_field(member: &Record, enums: &HashMap<&str, Vec<&str>>) -> Result<String> {
    let (container, element) = member.member_type();
    let container = match container {
        _ if member.tag == "inline" => "Inline",
        "*" => "Pointer",
        "[]" => "List",
        "map[string]" => "Map",
        _ => "Plain",
    };
    let element = match element {
        named if named.contains('.') => format!("Named(&{})", static_name(named)),
        scalar => scalar[..1].to_uppercase() + &scalar[1..],
    };
    let values = match member.fact("enum") {
        Some(name) => enums.get(name).ok_or_else(|| format!("no enum {name}"))?.clone(),
        None => Vec::new(),
    };
    let name = if member.tag == "inline" { "" } else { member.words[0] };
    let number = member.fact("proto").map(str::parse::<u32>).transpose()?;
    let (omit_empty, omit_zero, required) =
        (member.flag("omitempty"), member.flag("omitzero"), member.flag("required"));
    let [default, list, map, patch, merge_key] =
        ["default", "list", "map", "patch", "merge-key"].map(|key| member.fact(key));
    Ok(format!(
        "Field {{ name: {name:?}, container: Container::{container}, element: Element::{element}, number: {number:?}, \
         omit_empty: {omit_empty}, omit_zero: {omit_zero}, required: {required}, default: {default:?}, \
         values: &{values:?}, list_type: {list:?}, list_keys: &{:?}, map_type: {map:?}, patch_strategy: {patch:?}, \
         merge_key: {merge_key:?} }}",
        member.list("keys")
    ))
}
