//! A rule's `fieldPath`, such as `.limits['example.com/gpu']`.

use setpoint_api::apiextensions::v1::JSONSchemaProps;

/// The path as a cause's field has it, if it names a field or a map's entry below `node`.
pub(crate) fn resolve_field_path(mut path: &str, mut node: &JSONSchemaProps) -> Option<String> {
    let mut field = String::new();
    while !path.is_empty() {
        let name;
        (name, path) = step(path)?;
        if node.properties.is_empty() {
            node = node.additional_properties.as_ref()?.schema.as_deref()?;
            field.extend(["[", &name, "]"]);
        } else {
            node = node.properties.get(&name)?;
            field.extend([if field.is_empty() { "" } else { "." }, &name]);
        }
    }
    Some(field).filter(|field| !field.is_empty())
}

/// The first name in `path`, and what follows it.
fn step(path: &str) -> Option<(String, &str)> {
    if let Some(rest) = path.strip_prefix('.') {
        let (name, rest) = rest.split_at(rest.find(['.', '[', ']']).unwrap_or(rest.len()));
        return (!name.is_empty()).then(|| (name.to_owned(), rest));
    }
    let (mut letters, mut name) = (path.strip_prefix("['")?.chars(), String::new());
    loop {
        match letters.next()? {
            '\'' => return Some((name, letters.as_str().strip_prefix(']')?)),
            '\\' => name.push(letters.next().filter(|escaped| matches!(escaped, '\'' | '\\'))?),
            letter => name.push(letter),
        }
    }
}
