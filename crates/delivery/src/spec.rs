//! The fields that several kinds have.

use std::fmt;
use std::time::Duration;

use serde::Deserialize;
use setpoint_source::Remote;

use crate::secret::{Account, SecretError};

/// An object in the same namespace.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub(crate) struct Named {
    pub(crate) name: String,
}

/// A folder in Git.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Folder {
    pub(crate) url: String,
    #[serde(default, rename = "ref")]
    pub(crate) reference: String,
    #[serde(default)]
    pub(crate) path: String,
    pub(crate) secret_ref: Option<Named>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub(crate) enum DriftPolicy {
    #[default]
    Correct,
    Report,
}

/// A duration as Go writes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Span(pub(crate) Duration);

impl Folder {
    pub(crate) async fn remote(&self, account: &Account) -> Result<Remote, SecretError> {
        Ok(Remote { url: self.url.clone(), secret: account.secret(self.secret_ref.as_ref()).await? })
    }
}

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let nanoseconds = setpoint_cel::parse_duration(&text).and_then(|it| u64::try_from(it).ok());
        let span = nanoseconds.map(Duration::from_nanos).filter(|span| span.as_millis() >= 100);
        span.map(Self).ok_or_else(|| format!("{text:?} is no duration of at least 100ms"))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_millis() {
            all if all % 3_600_000 == 0 => write!(formatter, "{}h", all / 3_600_000),
            all if all % 60_000 == 0 => write!(formatter, "{}m", all / 60_000),
            _ => write!(formatter, "{}s", self.0.as_secs_f64()),
        }
    }
}

/// The start of a commit's id, as people quote it.
pub(crate) fn short(commit: &str) -> &str {
    commit.get(..10).unwrap_or(commit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_reads_back_from_its_text() {
        let mut random = fastrand::Rng::with_seed(1);
        for unit in [100, 1000, 60_000, 3_600_000].repeat(50) {
            let span = Span(Duration::from_millis(unit * random.u64(1..5000)));
            assert_eq!(Span::try_from(span.to_string()), Ok(span));
        }
        for text in ["", "0", "-5s", "99ms", "1d", "9999999999h"] {
            assert!(Span::try_from(text.to_owned()).unwrap_err().contains(text));
        }
    }
}
