//! The static facts about each group version, resource and subresource.

use std::fmt::Write;

use crate::Result;
use crate::records::{Record, rust_path, static_name};

pub(crate) fn generate(records: &[Record], keys: &[Record]) -> Result<String> {
    let (mut out, mut versions) = (String::new(), String::new());
    for version in records.iter().filter(|record| record.tag == "version") {
        let api_version = version.words[0];
        let mut members = Vec::new();
        for resource in records.iter().filter(|record| record.tag == "resource" && record.words[0] == api_version) {
            let name = static_name(&format!("resource/{api_version}/{}", resource.words[1]));
            let key = keys.iter().find(|key| key.tag == "resource" && key.words[..2] == resource.words[..2]);
            one_resource(&name, resource, key, &mut out)?;
            members.push(format!("&{name}"));
        }
        let (group, short) = split(api_version);
        let members = members.join(", ");
        writeln!(
            versions,
            "GroupVersion {{ api_version: {api_version:?}, group: {group:?}, version: {short:?}, resources: &[{members}] }},"
        )?;
    }
    writeln!(out, "pub(crate) static GROUP_VERSIONS: &[GroupVersion] = &[\n{versions}];")?;
    Ok(out)
}

fn split(api_version: &str) -> (&str, &str) {
    api_version.split_once('/').unwrap_or(("", api_version))
}

fn one_resource(name: &str, record: &Record, key: Option<&Record>, out: &mut String) -> Result<()> {
    let (api_version, plural, object) = (record.words[0], record.words[1], record.required("type")?);
    let (group, version) = split(api_version);
    let list = record.fact("list").map_or("None".into(), |list| format!("Some(&{})", static_name(list)));
    let prefix = key.and_then(|key| key.fact("prefix"));
    writeln!(out, "static {name}: Resource = Resource {{")?;
    writeln!(out, "    api_version: {api_version:?}, group: {group:?}, version: {version:?}, plural: {plural:?},")?;
    writeln!(out, "    singular: {:?}, kind: {:?},", record.required("singular")?, record.required("kind")?)?;
    writeln!(out, "    namespaced: {}, verbs: &{:?},", record.flag("namespaced"), record.list("verbs"))?;
    writeln!(out, "    short_names: &{:?}, categories: &{:?},", record.list("short"), record.list("categories"))?;
    writeln!(out, "    storage_hash: {:?}, key_prefix: {prefix:?},", record.fact("storage-hash"))?;
    writeln!(out, "    object_type: &{}, list_type: {list}, subresources: &[", static_name(object))?;
    for sub in &record.children {
        writeln!(
            out,
            "        Subresource {{ name: {:?}, api_version: {:?}, kind: {:?}, object_type: &{}, verbs: &{:?} }},",
            sub.words[0],
            sub.fact("api-version").unwrap_or(api_version),
            sub.required("kind")?,
            static_name(sub.required("type")?),
            sub.list("verbs")
        )?;
    }
    writeln!(out, "] }};")?;
    writeln!(out, "impl crate::Kind for {} {{ const RESOURCE: &'static Resource = &{name}; }}", rust_path(object))?;
    Ok(())
}
