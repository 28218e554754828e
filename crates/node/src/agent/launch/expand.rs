//! `$(NAME)` in variables, commands, arguments and subPathExpr.

use std::fmt;

/// The longest result. Variables that repeat each other would otherwise double with each step.
pub(super) const MOST_BYTES: usize = 1 << 20;

#[derive(Debug, PartialEq, Eq)]
pub(in crate::agent) struct TooLong;

impl fmt::Display for TooLong {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "is longer than {} MiB once expanded", MOST_BYTES >> 20)
    }
}

/// Replaces each `$(NAME)` for which there is a value, and each `$$` by `$`. Values are not expanded again.
pub(in crate::agent) fn expand<'a>(
    text: &str,
    mut value_of: impl FnMut(&str) -> Option<&'a str>,
) -> Result<String, TooLong> {
    let (mut done, mut rest) = (String::new(), text);
    // Once no bracket closes, none is looked for again.
    let mut may_close = true;
    while let Some((before, after)) = rest.split_once('$').filter(|_| done.len() <= MOST_BYTES) {
        done.push_str(before);
        let opened = after.strip_prefix('(').filter(|_| may_close);
        if let Some((name, after)) = opened.and_then(|inside| inside.split_once(')')) {
            match value_of(name) {
                Some(value) => done.push_str(value),
                None => done.extend(["$(", name, ")"]),
            }
            rest = after;
        } else {
            may_close &= opened.is_none();
            done.push('$');
            rest = after.strip_prefix('$').unwrap_or(after);
        }
    }
    done.push_str(rest);
    if done.len() > MOST_BYTES { Err(TooLong) } else { Ok(done) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn known(name: &str) -> Option<&'static str> {
        [("A", "one"), ("REF", "$(A)"), ("EMPTY", "")].into_iter().find(|it| it.0 == name).map(|it| it.1)
    }

    #[test]
    fn references_are_replaced_and_all_else_stays() {
        for (text, expanded) in [
            ("$(A)/$(A)$(EMPTY)", "one/one"),
            ("$(REF)", "$(A)"),
            ("$(B) $() ${A} $A $", "$(B) $() ${A} $A $"),
            ("$$(A) $$$(A) $$$$", "$(A) $one $$"),
            ("$(A $$ $(", "$(A $ $("),
            ("$(B$(A))", "$(B$(A))"),
            ("é$é$(A)", "é$éone"),
        ] {
            assert_eq!(expand(text, known).unwrap(), expanded, "{text}");
        }
    }

    #[test]
    fn doubling_the_dollars_keeps_any_text() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let text: String =
                (0..random.usize(..12)).map(|_| random.choice(['$', '(', ')', 'A', 'é']).unwrap()).collect();
            assert_eq!(expand(&text.replace('$', "$$"), known).unwrap(), text);
            assert!(expand(&text, known).is_ok());
        }
    }

    #[test]
    fn a_result_past_the_limit_is_refused() {
        let half = "x".repeat(MOST_BYTES / 2);
        assert_eq!(expand("$(A)$(A)", |_| Some(&half)).unwrap().len(), MOST_BYTES);
        assert_eq!(expand(&"$(A)".repeat(100_000), |_| Some(&half)), Err(TooLong));
    }
}
