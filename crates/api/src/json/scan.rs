//! The tokens of JSON text. Each method gives `None` for whatever it is not sure of, and leaves the verdict to serde.

use std::borrow::Cow;

/// Below every limit on nesting that the full reader has.
const MAX_DEPTH: usize = 90;

pub(crate) struct Scanner<'a> {
    text: &'a str,
    at: usize,
    depth: usize,
    /// Whether any space between tokens has been passed over.
    has_seen_space: bool,
}

impl<'a> Scanner<'a> {
    pub(crate) fn new(text: &'a str) -> Self {
        Self { text, at: 0, depth: 0, has_seen_space: false }
    }

    /// The first byte of the next token, or `None` at the end.
    #[inline]
    pub(crate) fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.as_bytes().get(self.at)? {
                b' ' | b'\t' | b'\r' | b'\n' => (self.at, self.has_seen_space) = (self.at + 1, true),
                byte => return Some(byte),
            }
        }
    }

    #[inline]
    fn eat(&mut self, byte: u8) -> Option<()> {
        (self.peek()? == byte).then(|| self.at += 1)
    }

    pub(super) fn word(&mut self, word: &str) -> Option<()> {
        self.text.as_bytes().get(self.at..)?.starts_with(word.as_bytes()).then(|| self.at += word.len())
    }

    /// Calls `each` to read each item or entry between a pair of brackets.
    #[inline]
    pub(super) fn between(
        &mut self,
        [open, close]: [u8; 2],
        mut each: impl FnMut(&mut Self) -> Option<()>,
    ) -> Option<()> {
        self.eat(open).filter(|()| self.depth < MAX_DEPTH)?;
        if self.eat(close).is_some() {
            return Some(());
        }
        self.depth += 1;
        loop {
            each(self)?;
            if self.eat(b',').is_none() {
                self.depth -= 1;
                return self.eat(close);
            }
        }
    }

    /// An entry's name, with its colon.
    #[inline]
    pub(super) fn key(&mut self) -> Option<Cow<'a, str>> {
        let key = self.string()?;
        self.eat(b':').map(|()| key)
    }

    #[inline]
    pub(super) fn string(&mut self) -> Option<Cow<'a, str>> {
        self.eat(b'"')?;
        let start = self.at;
        if self.skip_to_quote()? {
            serde_json::from_str(self.text.get(start - 1..self.at)?).ok().map(Cow::Owned)
        } else {
            self.text.get(start..self.at - 1).map(Cow::Borrowed)
        }
    }

    /// Moves past the closing quote, and says whether there were escapes.
    #[inline]
    fn skip_to_quote(&mut self) -> Option<bool> {
        let (bytes, mut has_escapes) = (self.text.as_bytes(), false);
        loop {
            self.at += plain_length(bytes.get(self.at..)?);
            self.at += match bytes.get(self.at..)? {
                [b'"', ..] => {
                    self.at += 1;
                    return Some(has_escapes);
                }
                [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
                [b'\\', b'u', rest @ ..] if rest.get(..4)?.iter().all(u8::is_ascii_hexdigit) => 6,
                _ => return None,
            };
            has_escapes = true;
        }
    }

    /// A number without a fraction or an exponent. If it has one, the next token is refused.
    pub(super) fn integer<T: std::str::FromStr>(&mut self) -> Option<T> {
        let start = self.at;
        self.skip_whole_part()?;
        self.text.get(start..self.at).filter(|digits| *digits != "-0")?.parse().ok()
    }

    fn skip_whole_part(&mut self) -> Option<()> {
        let _sign = self.word("-");
        self.word("0").or_else(|| self.skip_digits())
    }

    fn skip_digits(&mut self) -> Option<()> {
        let count = self.text.as_bytes().get(self.at..)?.iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then(|| self.at += count)
    }

    /// The text of any well-formed value, and whether it is free of space between its tokens.
    pub(crate) fn value(&mut self) -> Option<(&'a str, bool)> {
        self.peek()?;
        let start = self.at;
        self.has_seen_space = false;
        self.skip()?;
        Some((self.text.get(start..self.at)?, !self.has_seen_space))
    }

    fn skip(&mut self) -> Option<()> {
        match self.peek()? {
            b'{' => self.between(*b"{}", |scanner| {
                scanner.eat(b'"')?;
                scanner.skip_to_quote()?;
                scanner.eat(b':')?;
                scanner.skip()
            }),
            b'[' => self.between(*b"[]", Self::skip),
            b'"' => self.eat(b'"').and_then(|()| self.skip_to_quote()).map(drop),
            b't' => self.word("true"),
            b'f' => self.word("false"),
            b'n' => self.word("null"),
            _ => {
                self.skip_whole_part()?;
                if self.word(".").is_some() {
                    self.skip_digits()?;
                }
                if self.word("e").or_else(|| self.word("E")).is_some() {
                    let _sign = self.word("+").or_else(|| self.word("-"));
                    self.skip_digits()?;
                }
                Some(())
            }
        }
    }
}

/// How many bytes come before the first quote, backslash or control character. It looks at eight at a time.
#[inline]
fn plain_length(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 255;
    let (words, rest) = bytes.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        // The top bit of a byte below `limit` comes out set. Later bytes may be marked wrongly, but only after one such.
        let below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word;
        let is = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
        let found = (is(b'"') | is(b'\\') | below(word, 0x20)) & (ONES << 7);
        if found != 0 {
            return index * 8 + found.trailing_zeros() as usize / 8;
        }
    }
    words.len() * 8 + rest.iter().take_while(|byte| !matches!(byte, b'"' | b'\\' | ..0x20)).count()
}

#[cfg(test)]
mod tests {
    use serde::de::IgnoredAny;

    use super::*;

    #[test]
    fn every_special_byte_is_found_at_every_position() {
        for (byte, at) in (0..=u8::MAX).flat_map(|byte| (0..20).map(move |at| (byte, at))) {
            let mut bytes = [0xA2; 20];
            bytes[at] = byte;
            let is_special = matches!(byte, b'"' | b'\\' | ..0x20);
            assert_eq!(plain_length(&bytes), if is_special { at } else { 20 }, "{byte} at {at}");
        }
    }

    #[test]
    fn it_accepts_what_serde_accepts() {
        let tokens = Vec::from_iter(r#"{ } [ ] , : " "a" "a": \ \u 00e9 - 0 12 . e E + true null é"#.split(' '));
        let (mut rng, mut accepted) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..100_000 {
            let piece = |rng: &mut fastrand::Rng| rng.choice(tokens.iter().chain(&[" ", "\n"]).collect::<Vec<_>>());
            let text = String::from_iter((0..rng.usize(1..7)).filter_map(|_| piece(&mut rng).copied()));
            let mut scanner = Scanner::new(&text);
            let is_whole = scanner.value().is_some() && scanner.peek().is_none();
            assert_eq!(is_whole, serde_json::from_str::<IgnoredAny>(&text).is_ok(), "{text}");
            accepted += usize::from(is_whole);
        }
        assert!(accepted > 1000, "{accepted}");
    }
}
