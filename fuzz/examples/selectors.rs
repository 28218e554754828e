//! Any text, as a label selector and as a field selector. What parses is written in a form that means the same.
#![no_main]

use setpoint_api::{FieldSelector, Selector};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(selector) = text.parse::<Selector>() {
        let again: Selector = selector.to_string().parse().unwrap();
        assert_eq!(again.to_string(), selector.to_string());
        for label in [None, Some(""), Some("a"), Some("7"), Some(text)] {
            assert_eq!(again.matches_with(|_| label), selector.matches_with(|_| label));
        }
    }
    if let Ok(selector) = text.parse::<FieldSelector>() {
        assert_eq!(selector.to_string().parse(), Ok(selector));
    }
});
