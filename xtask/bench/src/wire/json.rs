//! Byte scans of compact JSON.
//!
//! They rely on two habits of both servers: `name` comes first in `metadata`, and `metadata` before `spec`. A quote in
//! a string is escaped, so no pattern matches inside one.

use memchr::{memchr, memmem};

pub(super) const NAME: &str = r#""metadata":{"name":""#;
pub(super) const VERSION: &str = r#""resourceVersion":""#;

/// The string after the first `key`, which ends with the opening quote.
pub(super) fn text<'a>(bytes: &'a [u8], key: &str) -> Option<&'a [u8]> {
    let rest = &bytes[memmem::find(bytes, key.as_bytes())? + key.len()..];
    Some(&rest[..memchr(b'"', rest)?])
}

pub(super) fn object(body: &[u8]) -> Option<&[u8]> {
    Some(body.trim_ascii()).filter(|body| body.starts_with(b"{") && body.ends_with(b"}"))
}

/// The type and the object of a watch's line.
pub(super) fn event(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let rest = line.strip_prefix(br#"{"type":""#)?;
    let (kind, rest) = rest.split_at(memchr(b'"', rest)?);
    Some((kind, rest.strip_prefix(br#"","object":"#)?.trim_ascii_end().strip_suffix(b"}")?))
}

/// The length of the piece of a list that ends where the next item's name begins.
pub(super) fn piece(bytes: &[u8]) -> Option<usize> {
    Some(memmem::find(bytes.get(1..)?, NAME.as_bytes())? + 1)
}
