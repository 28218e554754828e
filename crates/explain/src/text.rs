//! Words for a terminal.

use std::fmt::Display;
use std::time::Duration;

/// How an answer is written.
#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    /// Whether it has a terminal's colours.
    pub colour: bool,
}

/// The most characters that are shown of a message from the cluster.
const LONGEST: usize = 400;

impl Style {
    pub(crate) fn bad(self, text: impl Display) -> String {
        self.paint("31", text)
    }

    pub(crate) fn good(self, text: impl Display) -> String {
        self.paint("32", text)
    }

    pub(crate) fn strong(self, text: impl Display) -> String {
        self.paint("1", text)
    }

    fn paint(self, code: &str, text: impl Display) -> String {
        if self.colour { format!("\x1b[{code}m{}\x1b[0m", line(text)) } else { line(text) }
    }
}

/// With nothing in it that a terminal would obey.
pub(crate) fn line(text: impl Display) -> String {
    text.to_string().replace(char::is_control, " ")
}

pub(crate) fn brief(text: &str) -> String {
    let text = text.trim().trim_end_matches('.');
    text.char_indices().nth(LONGEST).map_or_else(|| text.into(), |(end, _)| format!("{}…", &text[..end]))
}

/// Those of `parts` that are not empty, as in `it failed: Evicted: no memory`.
pub(crate) fn joined(parts: &[&str]) -> String {
    Vec::from_iter(parts.iter().copied().filter(|part| !part.is_empty())).join(": ")
}

pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// In its largest unit.
pub(crate) fn age(time: Duration) -> String {
    match time.as_secs() {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_from_a_cluster_cannot_steer_the_terminal_or_fill_it() {
        assert_eq!(Style { colour: true }.bad("a\x1b[2J\nb"), "\x1b[31ma [2J b\x1b[0m");
        assert_eq!(brief(&"é".repeat(9000)).chars().count(), LONGEST + 1);
    }
}
