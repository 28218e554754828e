//! Regular expressions as Go reads them.
//!
//! Rust's syntax is close to RE2's, but its `\d`, `\w`, `\s` and `\b` reach beyond ASCII, its classes nest, and it
//! refuses a `{` that opens no count. So each pattern is rewritten first.

use std::fmt::{self, Write};
use std::sync::OnceLock;

use regex_automata::meta::Regex;

/// The largest count in `{n,m}`.
const MAX_REPEAT: u32 = 1000;
/// The most memory that one compiled pattern may take.
const MAX_COMPILED_BYTES: usize = 10 << 20;

/// It is compiled when a value first needs it.
pub(crate) struct Pattern {
    text: Box<str>,
    compiled: OnceLock<Result<Regex, String>>,
}

impl Pattern {
    pub(crate) fn new(text: &str) -> Self {
        Self { text: text.into(), compiled: OnceLock::new() }
    }

    /// Says what is wrong with `text`, without compiling it.
    pub(crate) fn check(text: &str) -> Result<(), String> {
        parse(text).map(drop)
    }

    pub(crate) fn is_found_in(&self, text: &str) -> Result<bool, &str> {
        let compiled = self.compiled.get_or_init(|| {
            let config = Regex::config().nfa_size_limit(Some(MAX_COMPILED_BYTES));
            Regex::builder().configure(config).build_from_hir(&parse(&self.text)?).map_err(|cause| cause.to_string())
        });
        compiled.as_ref().map(|regex| regex.is_match(text)).map_err(String::as_str)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

fn parse(text: &str) -> Result<regex_syntax::hir::Hir, String> {
    let rewritten = Rewriter { rest: text, out: String::new() }.run()?;
    regex_syntax::parse(&rewritten).map_err(|error| match error {
        regex_syntax::Error::Parse(error) => error.kind().to_string(),
        regex_syntax::Error::Translate(error) => error.kind().to_string(),
        other => other.to_string(),
    })
}

struct Rewriter<'a> {
    rest: &'a str,
    out: String,
}

impl<'a> Rewriter<'a> {
    fn run(mut self) -> Result<String, &'static str> {
        let mut was_repeat = false;
        while !self.rest.is_empty() {
            let is_repeat = self.repeat()?;
            if is_repeat && was_repeat {
                return Err("a repetition cannot itself be repeated");
            } else if !is_repeat {
                self.atom()?;
            }
            was_repeat = is_repeat;
        }
        Ok(self.out)
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn take(&mut self) -> Result<char, &'static str> {
        let mut letters = self.rest.chars();
        let letter = letters.next().ok_or("it ends too early")?;
        self.rest = letters.as_str();
        Ok(letter)
    }

    fn take_until(&mut self, end: &str) -> Result<&'a str, &'static str> {
        let (taken, rest) = self.rest.split_once(end).ok_or("it ends too early")?;
        self.rest = rest;
        Ok(taken)
    }

    fn literal(&mut self, letter: char) {
        let _ = write!(self.out, "\\x{{{:x}}}", u32::from(letter));
    }

    /// Copies a repetition, if one comes next.
    fn repeat(&mut self) -> Result<bool, &'static str> {
        let is_number = |text: &str| !text.is_empty() && (text == "0" || !text.starts_with('0')) && !text.contains(',');
        let inside = self.rest.strip_prefix('{').and_then(|rest| {
            let after = rest.trim_start_matches(|letter: char| letter.is_ascii_digit() || letter == ',');
            rest.strip_suffix(after).filter(|_| after.starts_with('}'))
        });
        let length = match inside.map(|inside| (inside, inside.split_once(',').unwrap_or((inside, "")))) {
            Some((inside, (least, most))) if is_number(least) && (most.is_empty() || is_number(most)) => {
                if [least, most]
                    .iter()
                    .any(|it| !it.is_empty() && it.parse().ok().is_none_or(|count: u32| count > MAX_REPEAT))
                {
                    return Err("a count may be 1000 at most");
                }
                inside.len() + 2
            }
            _ if self.rest.starts_with(['*', '+', '?']) => 1,
            _ => return Ok(false),
        };
        let (operator, rest) = self.rest.split_at(length);
        self.out.push_str(operator);
        // Whether it is greedy does not change whether there is a match.
        self.rest = rest.strip_prefix('?').unwrap_or(rest);
        Ok(true)
    }

    fn atom(&mut self) -> Result<(), &'static str> {
        let anchors = [(r"\A", r"\A"), (r"\z", r"\z"), (r"\b", r"(?-u:\b)"), (r"\B", r"(?-u:\B)")];
        if let Some((_, anchor)) = anchors.iter().find(|(written, _)| self.eat(written)) {
            self.out.push_str(anchor);
        } else if self.eat(r"\Q") {
            let quoted = self.take_until(r"\E").unwrap_or_else(|_| std::mem::take(&mut self.rest));
            quoted.chars().for_each(|letter| self.literal(letter));
        } else if self.eat("(?") {
            self.group()?;
        } else if self.eat("[") {
            self.class()?;
        } else if self.rest.starts_with(['(', ')', '|', '^', '$', '.']) {
            let operator = self.take()?;
            self.out.push(operator);
        } else if !self.named_class()? {
            let letter = self.letter()?;
            self.literal(letter);
        }
        Ok(())
    }

    /// After `(?`.
    fn group(&mut self) -> Result<(), &'static str> {
        if self.eat("P<") || self.eat("<") {
            let name = self.take_until(">")?;
            let is_word = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            self.out.push_str("(?:");
            return if is_word { Ok(()) } else { Err("a group's name must be a word") };
        }
        let after = self.rest.trim_start_matches(['i', 'm', 's', 'U', '-']);
        if !after.starts_with([':', ')']) {
            return Err("`(?` must open a named group or set flags; there is no look-around");
        }
        let (flags, rest) = self.rest.split_at(self.rest.len() - after.len() + 1);
        if flags != ")" {
            self.out.extend(["(?", flags]);
        }
        self.rest = rest;
        Ok(())
    }

    /// After `[`.
    fn class(&mut self) -> Result<(), &'static str> {
        let opening = if self.eat("^") { "[^" } else { "[" };
        self.out.push_str(opening);
        loop {
            let posix = self
                .rest
                .strip_prefix("[:")
                .and_then(|rest| rest.get(..rest.floor_char_boundary(16))?.split_once(":]"));
            if let Some((name, _)) = posix {
                regex_syntax::ast::ClassAsciiKind::from_name(name.strip_prefix('^').unwrap_or(name))
                    .ok_or("no such class")?;
                let class = self.take_until(":]")?;
                self.out.extend([class, ":]"]);
            } else if !self.named_class()? {
                let low = self.letter()?;
                self.literal(low);
                if !self.rest.starts_with("-]") && self.eat("-") {
                    let high = self.letter()?;
                    self.out.push('-');
                    self.literal(high);
                }
            }
            if self.eat("]") {
                self.out.push(']');
                return Ok(());
            }
        }
    }

    /// Rewrites `\d`, `\p{Greek}` or their like, if one comes next.
    fn named_class(&mut self) -> Result<bool, &'static str> {
        let perl = [
            (r"\d", "[0-9]"),
            (r"\D", "[^0-9]"),
            (r"\w", "[0-9A-Za-z_]"),
            (r"\W", "[^0-9A-Za-z_]"),
            (r"\s", r"[\t\n\f\r ]"),
            (r"\S", r"[^\t\n\f\r ]"),
        ];
        if let Some((_, class)) = perl.iter().find(|(written, _)| self.eat(written)) {
            self.out.push_str(class);
            return Ok(true);
        }
        let is_negated = self.rest.starts_with(r"\P");
        if !self.eat(r"\p") && !self.eat(r"\P") {
            return Ok(false);
        }
        let name = if self.eat("{") { self.take_until("}")?.into() } else { self.take()?.to_string() };
        let sign = if is_negated == name.starts_with('^') { r"\p{" } else { r"\P{" };
        self.out.extend([sign, name.strip_prefix('^').unwrap_or(&name), "}"]);
        Ok(true)
    }

    /// One character, plain or escaped.
    fn letter(&mut self) -> Result<char, &'static str> {
        if !self.eat("\\") {
            return self.take();
        }
        let code = |digits: &str, radix| {
            let code = u32::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'));
            code.and_then(char::from_u32).ok_or("an escape names no character")
        };
        let octal = self.rest.bytes().take(3).take_while(|byte| matches!(byte, b'0'..=b'7')).count();
        if octal > 1 || self.rest.starts_with('0') {
            let (digits, rest) = self.rest.split_at(octal);
            self.rest = rest;
            return code(digits, 8);
        }
        match self.take()? {
            'x' if self.eat("{") => code(self.take_until("}")?, 16),
            'x' => code(&String::from_iter([self.take()?, self.take()?]), 16),
            'a' => Ok('\x07'),
            'f' => Ok('\x0c'),
            'n' => Ok('\n'),
            'r' => Ok('\r'),
            't' => Ok('\t'),
            'v' => Ok('\x0b'),
            other if other.is_ascii() && !other.is_ascii_alphanumeric() => Ok(other),
            _ => Err("it has an unknown escape; there are no backreferences"),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn a_pattern_means_what_it_does_to_go() {
        for (pattern, good, bad) in [
            (r"^\d\w\s$", "1a ", "١é\u{a0}"),
            (r"\bé", "aé", " é"),
            (r"^[\w-.]+$", "a-.", "a/"),
            (r"^[[a&&~~]+$", "[&~", "b"),
            (r"^[]a-]$", "]", "b"),
            (r"^[^[:^alpha:]]$", "a", "1"),
            (r"^{a{,2}}$", "{a{,2}}", "{a}"),
            (r"^\Q.*\E\<\101\x41\x{e9}$", ".*<AAé", "ab<AAé"),
            (r"(?i)^(?P<x>a){2,}?$", "AA", "A"),
            (r"^\p{^Greek}\pL$", "aα", "αa"),
            (r"^a$", "a", "a\n"),
        ] {
            let compiled = Pattern::new(pattern);
            assert_eq!((compiled.is_found_in(good), compiled.is_found_in(bad)), (Ok(true), Ok(false)), "{pattern}");
        }
    }

    #[test]
    fn what_go_refuses_is_refused() {
        for pattern in [
            "(",
            "a**",
            "*a",
            "a{1001}",
            "a{2,1}",
            "(?=a)",
            "(?<!a)b",
            r"(a)\1",
            r"\u0041",
            "[z-a]",
            "[a",
            r"[a-\d]",
            "(?x)a",
            "[[:odd:]]",
            "\\",
        ] {
            assert!(Pattern::check(pattern).is_err(), "{pattern}");
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_pattern_that_passes_the_check_can_be_used(text in r"([\[\](){}\\?*^:,|1éQpx-]|\[:|:\]|\(\?){0,8}") {
            prop_assert_eq!(Pattern::check(&text).is_ok(), Pattern::new(&text).is_found_in("é1").is_ok());
        }
    }
}
