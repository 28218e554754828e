//! The `pattern` of a schema.

use std::fmt;
use std::sync::OnceLock;

use regex_automata::meta::Regex;
use setpoint_cel::re2::parse;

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
