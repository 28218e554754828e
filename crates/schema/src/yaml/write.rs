//! Block-style YAML in the layout that kubectl prints, except that long lines are not folded.

use std::iter;

use serde_json::{Map, Number, Value};

use super::scalar::{Scalar, float_text};
use super::text::is_printable;

/// A longer key is marked with `?`, since parsers look only so far ahead for the colon.
const MAX_SIMPLE_KEY: usize = 128;

pub(super) fn document(value: &Value) -> String {
    let mut out = String::new();
    write_value(value, 0, &mut out);
    out
}

/// Writes `value` where the current line has got to, and ends the line. Further lines start at `indent`.
fn write_value(value: &Value, indent: usize, out: &mut String) {
    match value {
        Value::Array(items) if !items.is_empty() => write_items(items, indent, out),
        Value::Object(entries) if !entries.is_empty() => write_entries(entries, indent, out),
        Value::String(text) if fits_a_block(text) => write_block(text, indent.max(2), out),
        Value::String(text) => out.extend([&inline(text), "\n"]),
        Value::Number(number) => out.extend([&number_text(number), "\n"]),
        _ => out.extend([&value.to_string(), "\n"]),
    }
}

fn pad(indent: usize, out: &mut String) {
    if out.ends_with('\n') {
        out.extend(iter::repeat_n(' ', indent));
    }
}

fn write_items(items: &[Value], indent: usize, out: &mut String) {
    for item in items {
        pad(indent, out);
        out.push_str("- ");
        write_value(item, indent + 2, out);
    }
}

fn write_entries(entries: &Map<String, Value>, indent: usize, out: &mut String) {
    let mut entries: Vec<_> = entries.iter().collect();
    entries.sort_by(|(left, _), (right, _)| pieces(left).cmp(pieces(right)));
    for (key, value) in entries {
        pad(indent, out);
        if key.len() > MAX_SIMPLE_KEY {
            out.extend(["? ", &inline(key), "\n"]);
            pad(indent, out);
        } else {
            out.push_str(&inline(key));
        }
        let (separator, indent) = match value {
            Value::Array(items) if !items.is_empty() => (":\n", indent),
            Value::Object(entries) if !entries.is_empty() => (":\n", indent + 2),
            _ => (": ", indent + 2),
        };
        out.push_str(separator);
        write_value(value, indent, out);
    }
}

/// A part of a key, in the order that keys sort by: `a2` comes before `a10`.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Piece<'a> {
    Symbol(char),
    Number { magnitude: usize, digits: &'a str, width: usize },
    Letter(char),
}

fn pieces(mut key: &str) -> impl Iterator<Item = Piece<'_>> {
    iter::from_fn(move || {
        let first = key.chars().next()?;
        let width = key.bytes().take_while(u8::is_ascii_digit).count();
        let digits = key[..width].trim_start_matches('0');
        key = &key[width.max(first.len_utf8())..];
        Some(match first {
            '0'..='9' => Piece::Number { magnitude: digits.len(), digits, width },
            _ if first.is_alphabetic() => Piece::Letter(first),
            _ => Piece::Symbol(first),
        })
    })
}

fn number_text(number: &Number) -> String {
    match number.as_f64().filter(|_| number.is_f64()).map(float_text) {
        // A float needs its point in YAML 1.1.
        Some(text) if !text.contains('.') => text.replace('e', ".0e"),
        Some(text) => text,
        None => number.to_string(),
    }
}

/// YAML 1.1 takes U+0085, U+2028 and U+2029 for line breaks.
fn needs_escape(letter: char) -> bool {
    !is_printable(letter) || matches!(letter, '\t' | '\n' | '\r' | '\u{85}' | '\u{2028}' | '\u{2029}' | '\u{feff}')
}

fn fits_a_block(text: &str) -> bool {
    text.contains('\n')
        && !text.starts_with(char::is_whitespace)
        && text.split('\n').all(|line| !line.ends_with(' ') && !line.contains(|c| c != '\t' && needs_escape(c)))
}

fn write_block(text: &str, indent: usize, out: &mut String) {
    out.push_str(match text.as_bytes() {
        [.., b'\n', b'\n'] => "|+\n",
        [.., b'\n'] => "|\n",
        _ => "|-\n",
    });
    for line in text.lines() {
        pad(if line.is_empty() { 0 } else { indent }, out);
        out.extend([line, "\n"]);
    }
}

/// `text` on one line, in the lightest quotes that keep it what it is.
fn inline(text: &str) -> String {
    if text.contains(needs_escape) || could_be_another_type(text) {
        double_quoted(text)
    } else if could_be_syntax(text) {
        format!("'{}'", text.replace('\'', "''"))
    } else {
        text.into()
    }
}

/// Other YAML 1.1 readers know more types than Kubernetes does: dates, base 60, and numbers of any size.
fn could_be_another_type(text: &str) -> bool {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let is_numeric = unsigned.starts_with(|first: char| first.is_ascii_digit() || first == '.')
        && unsigned.matches('.').count() <= 1
        && (unsigned.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'_' | b':' | b'.'))
            || unsigned.replace('_', "").parse::<f64>().is_ok());
    let is_date = matches!(text.as_bytes().split_at_checked(4), Some((year, [b'-', b'0'..=b'9', ..])) if year.iter().all(u8::is_ascii_digit));
    is_numeric
        || is_date
        || matches!(unsigned.as_bytes(), [b'0', b'x' | b'b', digits @ ..] if digits.iter().all(|byte| byte.is_ascii_hexdigit() || *byte == b'_'))
        || matches!(text, "=" | "<<")
        || !matches!(Scalar::plain(text), Scalar::String(_))
}

fn could_be_syntax(text: &str) -> bool {
    text.starts_with(|first| " #,[]{}&*!|>'\"%@`".contains(first))
        || matches!(text.as_bytes(), [b'-' | b'?' | b':'] | [b'-' | b'?', b' ', ..] | [.., b' ' | b':'])
        || ["---", "..."].iter().any(|marker| text.starts_with(marker))
        || [": ", " #"].iter().any(|marker| text.contains(marker))
}

fn double_quoted(text: &str) -> String {
    let mut out = String::from('"');
    for letter in text.chars() {
        match letter {
            '"' | '\\' | '\n' | '\r' | '\t' => out.extend(letter.escape_default()),
            _ if needs_escape(letter) => out.push_str(&format!("\\u{:04X}", u32::from(letter))),
            _ => out.push(letter),
        }
    }
    out + "\""
}
