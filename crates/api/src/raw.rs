//! Values whose content the API does not interpret.

use std::fmt;

use serde_json::value::RawValue;

use crate::json::Scanner;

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
pub struct RawJson(Option<Box<str>>);

impl RawJson {
    /// Checks and compacts `json`.
    pub fn parse(json: &[u8]) -> Result<Self, serde_json::Error> {
        let whole = |text| Scanner::new(text).value().filter(|(value, is_compact)| *is_compact && *value == text);
        match str::from_utf8(json).ok().and_then(whole).and_then(Self::scanned) {
            Some(raw) => Ok(raw),
            None => Self::compacted(serde_json::from_slice(json)?),
        }
    }

    /// The JSON text.
    pub fn as_str(&self) -> &str {
        self.0.as_deref().unwrap_or("null")
    }

    /// Whether it is `null`, which is also its zero value.
    pub fn is_null(&self) -> bool {
        self.0.is_none()
    }

    /// Takes what [`Scanner::value`] has found.
    pub(crate) fn scanned((text, is_compact): (&str, bool)) -> Option<Self> {
        if is_compact { Some(Self::of(text.into())) } else { Self::compacted(serde_json::from_str(text).ok()?).ok() }
    }

    fn of(compact: Box<str>) -> Self {
        Self(Some(compact).filter(|text| &**text != "null"))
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
        Ok(Self::of(if copied == 0 { raw.into() } else { (compact + &text[copied..]).into() }))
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
