//! Spellings that Kubernetes accepts and the parser, which follows YAML 1.2, refuses.
//!
//! Only the parser knows whether such text is syntax or part of a string, so each is mended where it reports an error.

use std::ops::Range;

use serde_saphyr::granit_parser::{ErrorKind, ScanError};

/// A change to the text that keeps its meaning and its line numbers.
pub(super) struct Respelling {
    range: Range<usize>,
    replacement: String,
}

impl Respelling {
    /// The change that removes the cause of `error`, if there is one.
    pub(super) fn after(error: &ScanError, text: &str) -> Option<Self> {
        let start = error.marker().byte_offset()?;
        let rest = text.get(start..)?;
        let (length, replacement) = match (error.kind(), rest.chars().next()?) {
            // `[cat, -]`
            (ErrorKind::PlainScalarStartsWithDashFlowIndicator, '-') => (1, "'-'".into()),
            // `"a"# note`
            (ErrorKind::CommentNotSeparated, '#') => (1, " #".into()),
            // `"it\'s"`
            (ErrorKind::UnknownQuotedScalarEscape, '"') => unescape_apostrophes(rest)?,
            _ => return None,
        };
        Some(Self { range: start..start + length, replacement })
    }

    pub(super) fn apply(self, text: &mut String) {
        text.replace_range(self.range, &self.replacement);
    }
}

/// The length of the double-quoted string that opens `text`, and that string with `'` for each `\'`, if it has any.
fn unescape_apostrophes(text: &str) -> Option<(usize, String)> {
    let (mut mended, mut escaped) = (String::new(), false);
    for (at, letter) in text.char_indices() {
        match letter {
            '\'' if escaped => _ = mended.pop(),
            '"' if !escaped && at > 0 => return (mended.len() < at).then_some((at, mended)),
            _ => {}
        }
        mended.push(letter);
        escaped = letter == '\\' && !escaped;
    }
    None
}
