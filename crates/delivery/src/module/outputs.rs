//! A module's outputs, read from its state so that no sensitive one passes through a pod's status or log.

use std::collections::BTreeMap;
use std::io::Read;

use flate2::read::GzDecoder;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::condition::brief;
use crate::secret::Data;

const LARGEST_STATE: u64 = 32 << 20;
const LARGEST_PLAIN: usize = 64 << 10;
const LARGEST_SENSITIVE: usize = 1 << 20;

/// What the status says of them.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Published {
    pub(super) plain: Map<String, Value>,
    /// Empty if no output is sensitive.
    pub(super) secret: String,
}

#[derive(Default)]
pub(super) struct Outputs {
    pub(super) plain: Map<String, Value>,
    /// A string as it is, and anything else as JSON.
    pub(super) sensitive: Data,
}

/// None quotes the state.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum OutputError {
    #[error("the state is encrypted or damaged")]
    Unreadable,
    #[error("the state is over the limit of 32 MiB")]
    StateTooLarge,
    #[error("the outputs are over the limit of 64 KiB, or the sensitive ones over 1 MiB")]
    TooLarge,
    #[error("the name of the sensitive output {0} cannot be a Secret's key")]
    Name(String),
}

#[derive(Deserialize)]
struct State<'a> {
    #[serde(borrow)]
    outputs: BTreeMap<String, Output<'a>>,
}

#[derive(Deserialize)]
struct Output<'a> {
    #[serde(borrow)]
    value: &'a RawValue,
    #[serde(default)]
    sensitive: bool,
}

impl Outputs {
    /// `packed` is the state as the back end stores it.
    pub(super) fn of(packed: &[u8]) -> Result<Self, OutputError> {
        let mut state = Vec::new();
        let unpacked = GzDecoder::new(packed).take(LARGEST_STATE + 1).read_to_end(&mut state);
        if unpacked.map_err(|_| OutputError::Unreadable)? as u64 > LARGEST_STATE {
            return Err(OutputError::StateTooLarge);
        }
        let state: State = serde_json::from_slice(&state).map_err(|_| OutputError::Unreadable)?;
        let size = |sensitive: bool| -> usize {
            let chosen = state.outputs.iter().filter(|(_, output)| output.sensitive == sensitive);
            chosen.map(|(name, output)| name.len() + output.value.get().len()).sum()
        };
        if size(false) > LARGEST_PLAIN || size(true) > LARGEST_SENSITIVE {
            return Err(OutputError::TooLarge);
        }
        let mut outputs = Self::default();
        for (name, output) in state.outputs {
            let is_key = name.len() <= 253 && name.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it));
            match serde_json::from_str(output.value.get()).map_err(|_| OutputError::Unreadable)? {
                value if !output.sensitive => drop(outputs.plain.insert(name, value)),
                _ if !is_key => return Err(OutputError::Name(brief(&name, 80))),
                Value::String(text) => drop(outputs.sensitive.insert(name, text.into())),
                value => drop(outputs.sensitive.insert(name, value.to_string().into())),
            }
        }
        Ok(outputs)
    }
}

#[cfg(test)]
mod tests {
    use flate2::read::GzEncoder;
    use serde_json::json;

    use super::*;

    fn read(state: impl ToString) -> Result<Outputs, OutputError> {
        let mut packed = Vec::new();
        GzEncoder::new(state.to_string().as_bytes(), flate2::Compression::fast()).read_to_end(&mut packed).unwrap();
        Outputs::of(&packed)
    }

    #[test]
    fn sensitive_outputs_are_kept_apart() {
        let outputs = read(json!({"outputs": {
            "ports": {"value": [1, null]},
            "password": {"value": "a\"b", "sensitive": true},
            "login": {"value": {"user": "c"}, "sensitive": true},
        }}));
        let Outputs { plain, sensitive } = outputs.unwrap();
        assert_eq!(Value::from(plain), json!({"ports": [1, null]}));
        assert_eq!(sensitive, [("password".into(), "a\"b".into()), ("login".into(), r#"{"user":"c"}"#.into())].into());
    }

    #[test]
    fn what_cannot_be_published_is_refused() {
        let large = json!({"outputs": {"a": {"value": "x".repeat(LARGEST_PLAIN)}}});
        let misnamed = json!({"outputs": {"é": {"value": 1, "sensitive": true}}});
        assert_eq!(read(large).err(), Some(OutputError::TooLarge));
        assert_eq!(read(misnamed).err(), Some(OutputError::Name("é".into())));
        assert_eq!(read(json!({"encrypted_data": ""})).err(), Some(OutputError::Unreadable));
        assert_eq!(read(" ".repeat(LARGEST_STATE as usize + 1)).err(), Some(OutputError::StateTooLarge));
        assert_eq!(Outputs::of(b"plain").err(), Some(OutputError::Unreadable));
    }
}
