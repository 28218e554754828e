//! The continue token: where the next page of a list starts.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use setpoint_store::Revision;

use crate::error::ApiError;

/// Clients treat it as opaque. It holds no rights: a page is authorized and filtered like any list.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Token {
    /// The revision of the first page; `None` once that has expired, to go on with what there is now.
    pub(super) revision: Option<Revision>,
    /// How many objects are left at that revision, if they were counted.
    pub(super) remaining: Option<usize>,
    /// The last key that was looked at.
    pub(super) after: String,
}

impl Token {
    pub(super) fn parse(text: &str) -> Result<Self, ApiError> {
        let read = || {
            let plain = String::from_utf8(URL_SAFE_NO_PAD.decode(text).ok()?).ok()?;
            let (head, after) = plain.split_once(' ')?;
            let (revision, remaining) = head.split_once('/').unwrap_or((head, ""));
            let revision = if revision == "now" { None } else { Some(revision.parse().ok()?) };
            Some(Self { revision, remaining: remaining.parse().ok(), after: after.into() })
        };
        read().ok_or_else(|| ApiError::bad_request("invalid continue token: it is not one that this server gave out"))
    }
}

impl fmt::Display for Token {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let revision = self.revision.map_or("now".into(), |revision| revision.to_string());
        let remaining = self.remaining.map(|count| format!("/{count}")).unwrap_or_default();
        formatter.write_str(&URL_SAFE_NO_PAD.encode(format!("{revision}{remaining} {}", self.after)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_token_comes_back_whole(revision: Option<u64>, remaining: Option<usize>, after: String) {
            let token = Token { revision: revision.map(Revision::new), remaining, after };
            prop_assert_eq!(Token::parse(&token.to_string()).unwrap(), token);
        }

        #[test]
        fn other_text_is_a_bad_request(text in "[a-z=é ]{0,12}") {
            prop_assert_eq!(Token::parse(&text).unwrap_err().code(), 400);
        }
    }
}
