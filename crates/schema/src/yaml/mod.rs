//! YAML to and from JSON text, by the rules of YAML 1.1 as Kubernetes applies them.
//!
//! So `yes` and `off` are booleans, `0644` is octal and `<<` merges; a timestamp stays a string, and every key becomes
//! one. Nesting is limited to 127 levels. Aliases may add 3 MiB, or the size of the input if that is more.

mod dialect;
mod read;
mod scalar;
mod text;
mod write;

use serde_json::Value;

use crate::MAX_DEPTH;

/// Text that cannot be translated.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct Error {
    line: usize,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("{0}")]
    Syntax(String),
    #[error("the text is neither UTF-8 nor UTF-16 with a byte order mark")]
    Encoding,
    #[error("the control character {0:?} must be written as an escape, in double quotes")]
    ControlCharacter(char),
    #[error("nested more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("anchors, aliases and merges repeat more than {0} bytes")]
    TooRepetitive(usize),
    #[error("an alias refers to a value that contains it")]
    Cycle,
    #[error("a key must be a string, a number or a boolean")]
    InvalidKey,
    #[error("`<<` takes a mapping or a list of mappings")]
    InvalidMerge,
    #[error("the value does not fit its tag !!{0}")]
    WrongTag(String),
    #[error("JSON has no infinity or NaN; put the value in quotes to make it a string")]
    NotFinite,
}

/// The first document of `yaml` as JSON, or `null` if there is none.
///
/// A key that is given twice appears twice, so that the JSON decoder reports it.
pub fn to_json(yaml: &[u8]) -> Result<Vec<u8>, Error> {
    let text = text::decode(yaml)?;
    Ok(read::documents(&text, 1)?.pop().unwrap_or_else(|| "null".into()).into_bytes())
}

/// The documents of a manifest file, without the empty ones. The file is YAML or a series of JSON objects, in UTF-8
/// or, with a byte order mark, UTF-16.
pub fn documents(file: &[u8]) -> Result<Vec<Value>, Error> {
    // Joining files leaves their byte order marks at the starts of lines.
    let text = text::decode(file)?.replace("\n\u{feff}", "\n");
    if !text.trim_start().starts_with('{') {
        return yaml_documents(&text);
    }
    // YAML may also start with a brace, but without a separator the file was more likely meant as JSON.
    let objects = serde_json::Deserializer::from_str(&text).into_iter().collect::<Result<_, _>>();
    objects.or_else(|as_json| {
        yaml_documents(&text).map_err(|as_yaml| if text.contains("\n---") { as_yaml } else { json_error(as_json) })
    })
}

fn yaml_documents(text: &str) -> Result<Vec<Value>, Error> {
    let documents = read::documents(text, usize::MAX)?;
    documents.iter().filter(|json| *json != "null").map(|json| parse_json(json.as_bytes())).collect()
}

/// `json` as one YAML document, with sorted keys.
pub fn from_json(json: &[u8]) -> Result<Vec<u8>, Error> {
    Ok(write::document(&parse_json(json)?).into_bytes())
}

fn parse_json(json: &[u8]) -> Result<Value, Error> {
    serde_json::from_slice(json).map_err(json_error)
}

fn json_error(error: serde_json::Error) -> Error {
    let (line, column) = (error.line(), error.column());
    let reason = error.to_string().replace(&format!(" at line {line} column {column}"), "");
    Error { line, cause: Cause::Syntax(format!("not valid JSON at column {column}: {reason}")) }
}

#[cfg(test)]
mod tests;
