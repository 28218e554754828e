//! Names of commits.

use std::fmt;

use crate::{Error, Text};

const LONGEST: usize = 1024;

/// A full SHA-1 or SHA-256, in lower case.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct CommitId(String);

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Reference {
    Head,
    /// A branch or a tag.
    Short(String),
    /// A name that begins with `refs/`.
    Full(String),
    Commit(CommitId),
}

impl CommitId {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let is_id = matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_id.then(|| Self(text.to_ascii_lowercase()))
    }

    pub(crate) fn is_sha256(&self) -> bool {
        self.0.len() == 64
    }
}

impl fmt::Display for CommitId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl Reference {
    pub(crate) fn parse(text: &str) -> Result<Self, Error> {
        match text {
            "" | "HEAD" => Ok(Self::Head),
            _ if !is_valid_name(text) => Err(Error::Reference(Text::name(text))),
            _ if text.starts_with("refs/") => Ok(Self::Full(text.to_owned())),
            _ => Ok(CommitId::parse(text).map_or_else(|| Self::Short(text.to_owned()), Self::Commit)),
        }
    }

    /// The refs that this can mean. A branch comes first, so that whoever may push tags cannot take its place.
    pub(crate) fn full_names(&self) -> Vec<String> {
        match self {
            Self::Head => vec!["HEAD".to_owned()],
            Self::Short(name) => vec![format!("refs/heads/{name}"), format!("refs/tags/{name}")],
            Self::Full(name) => vec![name.clone()],
            Self::Commit(_) => Vec::new(),
        }
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Head => formatter.write_str("HEAD"),
            Self::Short(name) | Self::Full(name) => formatter.write_str(name),
            Self::Commit(commit) => commit.fmt(formatter),
        }
    }
}

/// The rules of `git check-ref-format`, and no beginning that an option or a refspec has.
pub(crate) fn is_valid_name(name: &str) -> bool {
    name.len() <= LONGEST
        && name != "@"
        && !name.starts_with(['-', '+'])
        && !name.ends_with('.')
        && !name.contains("..")
        && !name.contains("@{")
        && !name.contains(|c: char| c.is_control() || " ~^:?*[\\".contains(c))
        && name.split('/').all(|part| !part.is_empty() && !part.starts_with('.') && !part.ends_with(".lock"))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn options_refspecs_and_expressions_are_refused() {
        for text in ["--upload-pack=true", "+main", "main:other", "main~1", "v1^{}", "a..b", "refs/*", "a\nb", "a/"] {
            assert!(matches!(Reference::parse(text), Err(Error::Reference(_))), "{text}");
        }
    }

    #[test]
    fn only_a_full_id_is_a_commit() {
        assert_eq!(Reference::parse(&"A".repeat(40)).unwrap(), Reference::Commit(CommitId("a".repeat(40))));
        assert_eq!(Reference::parse("abc1234").unwrap(), Reference::Short("abc1234".into()));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn a_name_is_valid_when_git_says_so(name in r"[aé.@](a|a|é|/|\.|-|@|\{|\.lock|[ ~^:?*\[\\\t]){0,4}") {
            let git = Command::new("git").args(["check-ref-format", "--allow-onelevel", &name]).status().unwrap();
            prop_assert_eq!(Reference::parse(&name).is_ok(), git.success());
        }
    }
}
