//! Reading the files that flags name.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde_json::Value;
use setpoint_schema::yaml;

/// So that a wrong path, such as a device, cannot fill the memory.
const MAX_MIB: u64 = 16;
const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

/// A flag, or the file that it names, cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("cannot use {setting}: {cause}")]
pub struct ConfigError {
    setting: String,
    cause: String,
}

impl ConfigError {
    /// `flag` starts with its dashes.
    pub(crate) fn of_flag(flag: &str, cause: impl Display) -> Self {
        Self { setting: flag.into(), cause: cause.to_string() }
    }
}

/// A file, and the flag that names it.
#[derive(Clone, Debug)]
pub(crate) struct ConfigFile {
    flag: &'static str,
    pub(crate) path: PathBuf,
}

impl ConfigFile {
    /// `flag` starts with its dashes.
    pub(crate) fn new(flag: &'static str, path: impl Into<PathBuf>) -> Self {
        Self { flag, path: path.into() }
    }

    /// A file that this one names. A relative path starts from this one's folder.
    pub(crate) fn beside(&self, path: impl AsRef<Path>) -> Self {
        Self::new(self.flag, self.path.parent().unwrap_or(Path::new("")).join(path))
    }

    pub(crate) fn error(&self, cause: impl Display) -> ConfigError {
        ConfigError::of_flag(&format!("{} for {}", self.path.display(), self.flag), cause)
    }

    /// Its bytes, without a byte order mark.
    pub(crate) fn read(&self) -> Result<Vec<u8>, ConfigError> {
        let mut content = Vec::new();
        let mut file = File::open(&self.path).map_err(|cause| self.error(cause))?.take((MAX_MIB << 20) + 1);
        file.read_to_end(&mut content).map_err(|cause| self.error(cause))?;
        if file.limit() == 0 {
            return Err(self.error(format_args!("it is larger than {MAX_MIB} MiB")));
        }
        Ok(content.strip_prefix(BYTE_ORDER_MARK).map(Vec::from).unwrap_or(content))
    }

    /// Its one YAML or JSON document.
    pub(crate) fn document(&self) -> Result<Value, ConfigError> {
        let documents = yaml::documents(&self.read()?).map_err(|cause| self.error(cause))?;
        match <[Value; 1]>::try_from(documents) {
            Ok([document]) => Ok(document),
            Err(all) => Err(self.error(format_args!("it must hold one document, and holds {}", all.len()))),
        }
    }

    /// Its one document, which must be a `kind` of one of `api_versions`. `T` gets the other fields, and should deny
    /// unknown ones.
    pub(crate) fn object<T: DeserializeOwned>(&self, kind: &str, api_versions: &[&str]) -> Result<T, ConfigError> {
        self.embedded(self.document()?, kind, api_versions)
    }

    /// The same for an object inside the document.
    pub(crate) fn embedded<T: DeserializeOwned>(
        &self,
        mut object: Value,
        kind: &str,
        api_versions: &[&str],
    ) -> Result<T, ConfigError> {
        let mut take = |field| object.as_object_mut().and_then(|fields| fields.remove(field)).unwrap_or_default();
        let (found_kind, found_version) = (take("kind"), take("apiVersion"));
        if found_kind != kind || !api_versions.iter().any(|version| found_version == *version) {
            let wanted = api_versions.join(" or ");
            let why = format_args!("the kind must be {kind} of {wanted}, and is {found_kind} of {found_version}");
            return Err(self.error(why));
        }
        serde_path_to_error::deserialize(without_nulls(object)).map_err(|cause| self.error(unquoted(cause.to_string())))
    }
}

/// A string in the wrong place may be a key or a password, and the field's path is enough to find it.
fn unquoted(complaint: String) -> String {
    match complaint.split_once("invalid type: string \"").zip(complaint.rsplit_once("\", expected ")) {
        Some(((path, _), (_, expected))) => format!("{path}invalid type: string, expected {expected}"),
        None => complaint,
    }
}

/// A field with nothing after its colon counts as absent, as in Go.
fn without_nulls(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        Value::Object(fields) => {
            fields.into_iter().filter(|(_, it)| !it.is_null()).map(|(key, it)| (key, without_nulls(it))).collect()
        }
        scalar => scalar,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Default, PartialEq, serde::Deserialize)]
    #[serde(default, deny_unknown_fields)]
    struct Sample {
        sizes: Vec<u8>,
    }

    fn read(text: &str) -> Result<Sample, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        ConfigFile::new("--sample", file.path()).object("Sample", &["v1"]).map_err(|error| error.cause)
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let saved = "\u{feff}---\r\n# none\r\n---\r\napiVersion: v1\r\nkind: Sample\r\nsizes: [1]\r\n---\r\n";
        assert_eq!(read(saved), Ok(Sample { sizes: vec![1] }));
        assert_eq!(read("apiVersion: v1\nkind: Sample\nsizes:\n"), Ok(Sample::default()));
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, expected) in [
            ("", "holds 0"),
            ("[1]", "must be Sample of v1"),
            ("{apiVersion: v2, kind: Sample}", r#"is "Sample" of "v2""#),
            ("{apiVersion: v1, kind: Sample, size: 1}", "unknown field `size`"),
            ("{apiVersion: v1, kind: Sample, sizes: [1, x]}", "sizes[1]: invalid type: string, expected u8"),
        ] {
            assert!(read(text).unwrap_err().contains(expected), "{text}: {:?}", read(text));
        }
    }
}
