//! From the bytes of a file to its characters.

use std::borrow::Cow;

use super::{Cause, Error};

/// The text without its byte order mark.
pub(super) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Error> {
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes).map(Cow::Owned),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes).map(Cow::Owned),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => str::from_utf8(rest)
            .map(Cow::Borrowed)
            .map_err(|error| error_after(&rest[..error.valid_up_to()], Cause::Encoding)),
    }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, Error> {
    let (pairs, odd) = bytes.as_chunks();
    let mut text = String::with_capacity(pairs.len());
    for letter in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(letter.map_err(|_| error_after(text.as_bytes(), Cause::Encoding))?);
    }
    if odd.is_empty() { Ok(text) } else { Err(error_after(text.as_bytes(), Cause::Encoding)) }
}

/// Whether YAML allows the character to appear as itself.
pub(super) fn is_printable(letter: char) -> bool {
    matches!(letter, '\t' | '\n' | '\r' | '\u{85}')
        || !(letter.is_control() || matches!(letter, '\u{fffe}' | '\u{ffff}'))
}

pub(super) fn check_printable(text: &str) -> Result<(), Error> {
    match text.char_indices().find(|(_, letter)| !is_printable(*letter)) {
        Some((at, letter)) => Err(error_after(&text.as_bytes()[..at], Cause::ControlCharacter(letter))),
        None => Ok(()),
    }
}

/// Text copied from a web page can have no-break spaces, which break the syntax on their line or the next, unseen.
pub(super) fn no_break_space_hint(text: &str, error_line: usize) -> Option<String> {
    let mut nearby = (1..=error_line).zip(text.lines()).skip(error_line.saturating_sub(2));
    let (line, _) = nearby.find(|(_, text)| text.contains('\u{a0}'))?;
    Some(format!("; line {line} has a no-break space (U+00A0), which YAML does not count as a space"))
}

fn error_after(before: &[u8], cause: Cause) -> Error {
    Error { line: before.split(|byte| *byte == b'\n').count(), cause }
}
