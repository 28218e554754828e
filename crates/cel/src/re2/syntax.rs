//! Parses RE2's syntax.
//!
//! Rust's syntax is close to RE2's, but its `\d`, `\w`, `\s` and `\b` reach beyond ASCII, its classes nest, and it
//! refuses a `{` that opens no count. So each pattern is rewritten first.

use std::fmt::Write;

use regex_syntax::hir::Hir;

/// The largest count in `{n,m}`.
pub(super) const MAX_REPEAT: u32 = 1000;
/// The most classes beyond ASCII in a pattern that ignores case. Folding one can take milliseconds.
const MAX_FOLDED: usize = 16;

/// Gives a pattern's tree and the number of wide classes whose case was folded, or says what is wrong with it.
pub(super) fn parse(text: &str) -> Result<(Hir, usize), String> {
    let mut rewriter = Rewriter { rest: text, out: String::new(), ignores_case: false, folded: 0 };
    rewriter.run()?;
    if rewriter.folded > MAX_FOLDED {
        return Err(format!("it ignores case in more than {MAX_FOLDED} classes that reach beyond ASCII"));
    }
    let tree = regex_syntax::parse(&rewriter.out).map_err(|error| match error {
        regex_syntax::Error::Parse(error) => error.kind().to_string(),
        regex_syntax::Error::Translate(error) => error.kind().to_string(),
        other => other.to_string(),
    })?;
    Ok((tree, rewriter.folded))
}

struct Rewriter<'a> {
    rest: &'a str,
    out: String,
    ignores_case: bool,
    folded: usize,
}

impl<'a> Rewriter<'a> {
    fn run(&mut self) -> Result<(), &'static str> {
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
        Ok(())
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
        let is_lazy = self.rest[length..].starts_with('?');
        let (operator, rest) = self.rest.split_at(length + usize::from(is_lazy));
        self.out.push_str(operator);
        self.rest = rest;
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
        self.ignores_case |= flags.contains('i');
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
                self.folded += usize::from(self.ignores_case && class.contains('^'));
                self.out.extend([class, ":]"]);
            } else if !self.named_class()? {
                let low = self.letter()?;
                self.literal(low);
                if !self.rest.starts_with("-]") && self.eat("-") {
                    let high = self.letter()?;
                    self.folded += usize::from(self.ignores_case && !high.is_ascii());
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
            self.folded += usize::from(self.ignores_case && class.contains('^'));
            self.out.push_str(class);
            return Ok(true);
        }
        let is_negated = self.rest.starts_with(r"\P");
        if !self.eat(r"\p") && !self.eat(r"\P") {
            return Ok(false);
        }
        let name = if self.eat("{") { self.take_until("}")?.into() } else { self.take()?.to_string() };
        self.folded += usize::from(self.ignores_case);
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
