//! Finding the `${expressions}` in a string.

#[derive(Debug, PartialEq)]
pub(crate) enum Piece<'t> {
    Plain(&'t str),
    Expression(&'t str),
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum TextError {
    #[error("an expression is not closed: check its braces and quotes")]
    Unclosed,
    #[error(r#"an expression cannot hold another; for a literal ${{NAME}}, write ${{"${{NAME}}"}}"#)]
    Nested,
}

/// As in kro, a `${` that no `}` follows is plain text.
pub(crate) fn split(mut text: &str) -> Result<Vec<Piece<'_>>, TextError> {
    let mut pieces = Vec::new();
    while let Some((before, after)) = text.split_once("${").filter(|(_, after)| after.contains('}')) {
        pieces.extend((!before.is_empty()).then_some(Piece::Plain(before)));
        let end = closing_brace(after.as_bytes())?;
        pieces.push(Piece::Expression(&after[..end]));
        text = &after[end + 1..];
    }
    pieces.extend((!text.is_empty()).then_some(Piece::Plain(text)));
    Ok(pieces)
}

fn closing_brace(source: &[u8]) -> Result<usize, TextError> {
    let (mut at, mut open) = (0, 0_usize);
    loop {
        match &source[at..] {
            [] => return Err(TextError::Unclosed),
            [b'$', b'{', ..] => return Err(TextError::Nested),
            [b'}', ..] if open == 0 => return Ok(at),
            [b'}', ..] => open -= 1,
            [b'{', ..] => open += 1,
            [b'"' | b'\'', ..] => at = last_of_string(source, at).ok_or(TextError::Unclosed)?,
            // A comment may have an apostrophe.
            rest @ [b'/', b'/', ..] => at += rest.iter().position(|byte| *byte == b'\n').ok_or(TextError::Unclosed)?,
            _ => {}
        }
        at += 1;
    }
}

/// Where the string literal that opens at `start` has its last quote.
fn last_of_string(source: &[u8], start: usize) -> Option<usize> {
    let is_raw = matches!(source[..start], [.., b'r' | b'R'] | [.., b'r' | b'R', b'b' | b'B']);
    let triple = [source[start]; 3];
    let quote = if source[start..].starts_with(&triple) { &triple[..] } else { &triple[..1] };
    let mut at = start + quote.len();
    while !source.get(at..)?.starts_with(quote) {
        at += if *source.get(at)? == b'\\' && !is_raw { 2 } else { 1 };
    }
    Some(at + quote.len() - 1)
}

#[cfg(test)]
mod tests {
    use super::Piece::{Expression, Plain};
    use super::*;

    #[test]
    fn an_expression_ends_at_its_own_brace() {
        for source in ["a", "{'a': {}}", "'}'", r#""\"}""#, r#""${HOME}""#, r"r'\'", "'''it's}'''", "a // it's }\n"] {
            let text = format!("é ${{{source}}} }}");
            assert_eq!(split(&text), Ok(vec![Plain("é "), Expression(source), Plain(" }")]));
        }
    }

    #[test]
    fn a_dollar_alone_is_text() {
        for text in ["$HOME $(date) {}", "} ${open"] {
            assert_eq!(split(text), Ok(vec![Plain(text)]));
        }
    }

    #[test]
    fn a_broken_expression_is_refused() {
        assert_eq!(split("${a + ${b}}"), Err(TextError::Nested));
        assert_eq!(split("${'a}"), Err(TextError::Unclosed));
        assert_eq!(split("${{'a': 1}"), Err(TextError::Unclosed));
    }

    #[test]
    fn the_pieces_of_any_text_make_it_up_again() {
        let (mut random, mut expressions) = (fastrand::Rng::with_seed(1), 0);
        let words = ["${", "}", "}", "{", "'", "\"", "\\", "r", "é", "$", "//", "\n", "'''"];
        for _ in 0..20_000 {
            let text: String = (0..random.usize(..12)).map(|_| words[random.usize(..words.len())]).collect();
            let Ok(pieces) = split(&text) else { continue };
            expressions += pieces.iter().filter(|piece| matches!(piece, Expression(_))).count();
            let written = pieces.iter().map(|piece| match piece {
                Plain(plain) => (*plain).to_owned(),
                Expression(source) => format!("${{{source}}}"),
            });
            assert_eq!(written.collect::<String>(), text);
        }
        assert!(expressions > 1000, "{expressions}");
    }
}
