//! Paths that a user gives.

use std::path::{Path, PathBuf};

use crate::{Error, Text};

/// The longest path in a repository, and the longest target of a link.
pub(crate) const LONGEST: usize = 1024;

/// Where `text` leads from the folder `base`, as a path from the repository's root without `.` or `..`.
pub(crate) fn within_repository(base: &Path, text: &str) -> Result<PathBuf, Error> {
    let refuse = |reason| Err(Error::Path(Text::name(text), reason));
    if text.len() > LONGEST {
        return refuse("it is longer than 1024 bytes");
    }
    if text.contains(char::is_control) {
        return refuse("it has a control character");
    }
    if text.starts_with('/') {
        return refuse("it must be relative");
    }
    let mut path = base.to_owned();
    for part in text.split('/') {
        match part {
            "" | "." => {}
            ".." if path.pop() => {}
            ".." => return refuse("it leaves the repository"),
            name => path.push(name),
        }
    }
    Ok(path)
}

#[cfg(test)]
mod tests {
    use std::path::Component;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_path_stays_within_the_repository() {
        let from_chart = |text| within_repository("chart".as_ref(), text).ok();
        assert_eq!(from_chart("./a//b/"), Some("chart/a/b".into()));
        assert_eq!(from_chart("../values.yaml"), Some("values.yaml".into()));
        assert_eq!(from_chart(".."), Some("".into()));
        for text in ["../..", "../../chart", "/chart", "a\0"] {
            assert_eq!(from_chart(text), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(2048)
        })]

        #[test]
        fn what_is_accepted_has_only_names(text in r"(a|/|/|\.|\.\.|-|\PC){0,10}") {
            if let Ok(path) = within_repository("".as_ref(), &text) {
                prop_assert!(path.components().all(|part| matches!(part, Component::Normal(_))));
                prop_assert_eq!(within_repository("".as_ref(), path.to_str().unwrap()).unwrap(), path);
            }
        }
    }
}
