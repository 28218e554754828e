//! The `pattern` of a schema.

use std::fmt;
use std::sync::OnceLock;

use setpoint_cel::re2::Regex;

/// Its compiled form lives in the cache that it shares with CEL.
pub(crate) struct Pattern {
    text: Box<str>,
    /// Why it does not compile. The cache keeps no failures, and each value would try again.
    fault: OnceLock<String>,
}

impl Pattern {
    pub(crate) fn new(text: &str) -> Self {
        Self { text: text.into(), fault: OnceLock::new() }
    }

    /// Says why `text` cannot be used.
    pub(crate) fn check(text: &str) -> Result<(), String> {
        Regex::get(text).map(drop)
    }

    pub(crate) fn is_found_in(&self, text: &str) -> Result<bool, &str> {
        if let Some(fault) = self.fault.get() {
            return Err(fault);
        }
        let regex = Regex::get(&self.text).map_err(|fault| self.fault.get_or_init(|| fault).as_str())?;
        Ok(regex.search(text).is_match())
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
            (r"^[\p{L}\p{Z}\p{N}_.:/=+\-@]{0,256}$", "hello", "hello!"),
            (r"^[\p{L}\p{Z}\p{N}_.:/=+\-@]{0,256}$", "é\u{a0}語@٣", "é€"),
            (r"^[\p{L}\p{N} ]{1,255}$", &"語".repeat(255), &"語".repeat(256)),
            (r"^[\p{L}\p{N} ]{1,1000}$", "hello", ""),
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

    #[test]
    fn a_pattern_over_a_limit_is_refused_with_the_cause() {
        for (pattern, cause) in [
            (r"\pL".repeat(30_000), "it is longer than 10000 bytes"),
            ("(a{1000}){1000}".into(), "a part repeats over 1000 times"),
            (r"\pL{1000}".repeat(100), "it compiles to over 2 MiB"),
        ] {
            assert_eq!(Pattern::check(&pattern), Err(cause.into()));
            assert_eq!(Pattern::new(&pattern).is_found_in("a"), Err(cause));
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
