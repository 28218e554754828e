//! From text to tokens.

use super::Literal;
use crate::error::Flaw;

const SYMBOLS: [&str; 24] = [
    "==", "!=", "<=", ">=", "&&", "||", "<", ">", "(", ")", "[", "]", "{", "}", ".", ",", "-", "!", "?", ":", "+", "*",
    "/", "%",
];

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token<'s> {
    Literal(Literal),
    /// The digits of an `int`, whose range depends on the sign before it.
    Magnitude(u64),
    Word(&'s str),
    Symbol(&'static str),
    End,
}

/// The tokens of `source`, each with its offset.
pub(super) fn tokens(source: &str) -> Result<Vec<(usize, Token<'_>)>, Flaw> {
    let (mut tokens, mut rest) = (Vec::new(), source);
    loop {
        rest = rest.trim_start_matches([' ', '\t', '\n', '\r', '\x0c']);
        if rest.starts_with("//") {
            rest = rest.split_once('\n').map_or("", |(_, after)| after);
        } else if rest.is_empty() {
            return Ok(tokens);
        } else {
            let at = source.len() - rest.len();
            tokens.push((at, token(&mut rest).map_err(|message| Flaw::new(at, message))?));
        }
    }
}

fn take_while<'s>(rest: &mut &'s str, wanted: impl Fn(char) -> bool) -> &'s str {
    let (taken, after) = rest.split_at(rest.find(|letter| !wanted(letter)).unwrap_or(rest.len()));
    *rest = after;
    taken
}

fn starts_with_digit(text: &str) -> bool {
    text.starts_with(|letter: char| letter.is_ascii_digit())
}

fn token<'s>(rest: &mut &'s str) -> Result<Token<'s>, &'static str> {
    if starts_with_digit(rest.strip_prefix('.').unwrap_or(rest)) {
        return number(rest).ok_or("the number is out of range");
    }
    if let Some((symbol, after)) = SYMBOLS.iter().find_map(|symbol| Some((symbol, rest.strip_prefix(symbol)?))) {
        *rest = after;
        return Ok(Token::Symbol(symbol));
    }
    let word = take_while(rest, |letter| letter.is_ascii_alphanumeric() || letter == '_');
    if rest.starts_with(['"', '\'']) {
        match word.to_ascii_lowercase().as_str() {
            prefix @ ("" | "r") => {
                let text = String::from_utf8(quoted(rest, prefix == "r", false)?);
                return Ok(Token::Literal(Literal::String(text.map_err(|_| "the string is not UTF-8")?)));
            }
            prefix @ ("b" | "br") => return Ok(Token::Literal(Literal::Bytes(quoted(rest, prefix == "br", true)?))),
            _ => {}
        }
    }
    Ok(match word {
        "" => return Err("this character has no meaning outside a string"),
        "true" | "false" => Token::Literal(Literal::Bool(word == "true")),
        "null" => Token::Literal(Literal::Null),
        "in" => Token::Symbol("in"),
        _ => Token::Word(word),
    })
}

fn number<'s>(rest: &mut &'s str) -> Option<Token<'s>> {
    let start = *rest;
    let hexadecimal = |letter: char| letter.is_ascii_hexdigit();
    let magnitude = if let Some(digits) = start.strip_prefix("0x").filter(|digits| digits.starts_with(hexadecimal)) {
        *rest = digits;
        u64::from_str_radix(take_while(rest, hexadecimal), 16).ok()?
    } else {
        let whole = take_while(rest, |letter| letter.is_ascii_digit());
        for marks in [&["."][..], &["e", "E", "e+", "E+", "e-", "E-"]] {
            let after = marks.iter().filter_map(|mark| rest.strip_prefix(mark)).find(|after| starts_with_digit(after));
            *rest = after.map_or(*rest, |after| after.trim_start_matches(|letter: char| letter.is_ascii_digit()));
        }
        let text = start.strip_suffix(*rest)?;
        if text != whole {
            let value = text.parse().ok().filter(|value: &f64| value.is_finite())?;
            return Some(Token::Literal(Literal::Double(value)));
        }
        whole.parse().ok()?
    };
    let Some(after) = rest.strip_prefix(['u', 'U']) else { return Some(Token::Magnitude(magnitude)) };
    *rest = after;
    Some(Token::Literal(Literal::Uint(magnitude)))
}

fn quoted(rest: &mut &str, raw: bool, bytes: bool) -> Result<Vec<u8>, &'static str> {
    const UNCLOSED: &str = "the string has no closing quote";
    let quotes = ["'''", "\"\"\"", "'", "\""];
    let (quote, inside) = quotes.iter().find_map(|quote| Some((quote, rest.strip_prefix(quote)?))).ok_or(UNCLOSED)?;
    let (mut letters, mut content) = (inside.chars(), Vec::new());
    loop {
        if let Some(after) = letters.as_str().strip_prefix(quote) {
            *rest = after;
            return Ok(content);
        }
        let letter = match letters.next().ok_or(UNCLOSED)? {
            '\n' | '\r' if quote.len() == 1 => return Err(UNCLOSED),
            '\r' if letters.as_str().starts_with('\n') => continue,
            '\r' => '\n',
            '\\' if !raw => {
                let letter = escaped(&mut letters, bytes).ok_or("the string has an unknown escape sequence")?;
                if bytes {
                    content.extend(u8::try_from(letter));
                    continue;
                }
                letter
            }
            letter => letter,
        };
        content.extend(letter.encode_utf8(&mut [0; 4]).bytes());
    }
}

/// What follows a backslash.
fn escaped(letters: &mut std::str::Chars<'_>, bytes: bool) -> Option<char> {
    let first = letters.next()?;
    let mut code = |start: u32, count: usize, radix: u32| {
        char::from_u32((0..count).try_fold(start, |code, _| Some(code * radix + letters.next()?.to_digit(radix)?))?)
    };
    match first {
        '\\' | '?' | '"' | '\'' | '`' => Some(first),
        '0'..='3' => code(first.to_digit(8)?, 2, 8),
        'x' | 'X' => code(0, 2, 16),
        'u' if !bytes => code(0, 4, 16),
        'U' if !bytes => code(0, 8, 16),
        _ => "abfnrtv".chars().zip("\x07\x08\x0c\n\r\t\x0b".chars()).find(|pair| pair.0 == first).map(|pair| pair.1),
    }
}
