//! Values whose content the API does not interpret.

use std::fmt;

use serde_json::value::RawValue;

/// Bytes, which JSON shows as base64.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct ByteString(pub Vec<u8>);

// Secrets are byte strings, so their content stays out of logs.
impl fmt::Debug for ByteString {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "<{} bytes>", self.0.len())
    }
}

/// Any JSON value, compacted, with its key order and the spelling of its numbers kept.
#[derive(Clone, Default)]
pub struct RawJson(Option<Box<RawValue>>);

impl RawJson {
    /// Checks and compacts `json`.
    pub fn parse(json: &[u8]) -> Result<Self, serde_json::Error> {
        Self::compacted(serde_json::from_slice(json)?)
    }

    /// The JSON text.
    pub fn as_str(&self) -> &str {
        self.as_raw().get()
    }

    /// Whether it is `null`, which is also its zero value.
    pub fn is_null(&self) -> bool {
        self.0.is_none()
    }

    pub(crate) fn as_raw(&self) -> &RawValue {
        self.0.as_deref().unwrap_or(RawValue::NULL)
    }

    pub(crate) fn compacted(raw: Box<RawValue>) -> Result<Self, serde_json::Error> {
        let text = raw.get();
        let (mut compact, mut copied, mut quoted, mut escaped, mut depth) = (String::new(), 0, false, false, 0);
        for (at, byte) in text.bytes().enumerate() {
            match byte {
                _ if escaped => escaped = false,
                b'\\' => escaped = true,
                b'"' => quoted = !quoted,
                _ if quoted => {}
                b' ' | b'\t' | b'\r' | b'\n' => {
                    compact.push_str(&text[copied..at]);
                    copied = at + 1;
                }
                b'{' | b'[' if depth == MAX_DEPTH => {
                    return Err(serde::de::Error::custom(format_args!("nested more than {MAX_DEPTH} deep")));
                }
                b'{' | b'[' => depth += 1,
                b'}' | b']' => depth -= 1,
                _ => {}
            }
        }
        let raw = if copied == 0 { raw } else { RawValue::from_string(compact + &text[copied..])? };
        Ok(Self(Some(raw).filter(|raw| raw.get() != "null")))
    }
}

/// Leaves room, within the parser's own limit of 128, for the object that holds the value.
const MAX_DEPTH: usize = 100;

impl PartialEq for RawJson {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl fmt::Debug for RawJson {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_space_between_tokens_is_dropped() {
        let raw = RawJson::parse(b" { \"z\" : 1.50,\r\n \"a\\\" [\" : [ \"\\\\\" , 1e3 ] } ").unwrap();
        assert_eq!(raw.as_str(), r#"{"z":1.50,"a\" [":["\\",1e3]}"#);
        assert!(RawJson::parse(b" null ").unwrap().is_null());
    }

    #[test]
    fn broken_and_deep_values_are_refused() {
        assert!(RawJson::parse(b"{").is_err());
        let nested = |depth| RawJson::parse(("[".repeat(depth) + &"]".repeat(depth)).as_bytes());
        assert!(nested(MAX_DEPTH).is_ok());
        assert!(nested(MAX_DEPTH + 1).unwrap_err().to_string().contains("deep"));
    }
}
