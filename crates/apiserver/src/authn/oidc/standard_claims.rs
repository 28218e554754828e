//! Whether a signed token is meant for this server, and for this moment.

use serde::Deserialize;
use serde_json::Value;
use setpoint_api::Time;

use crate::authn::jwt::{one_or_many, whole_seconds};

/// How many seconds the issuer's clock may be ahead. Expiry has no such grace.
const CLOCK_SKEW: i64 = 60;

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum Unfit {
    #[error("its claim aud, exp or nbf has the wrong type")]
    Types,
    #[error("it is meant for another audience")]
    Audience,
    #[error("it has no expiry")]
    Endless,
    #[error("it has expired")]
    Expired,
    #[error("it is not valid yet")]
    Early,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Standard {
    #[serde(deserialize_with = "one_or_many")]
    aud: Vec<String>,
    #[serde(deserialize_with = "whole_seconds")]
    exp: Option<i64>,
    #[serde(deserialize_with = "whole_seconds")]
    nbf: Option<i64>,
}

pub(super) fn check(claims: &Value, audiences: &[String], now: Time) -> Result<(), Unfit> {
    let Standard { aud, exp, nbf } = Standard::deserialize(claims).or(Err(Unfit::Types))?;
    if !aud.iter().any(|audience| audiences.contains(audience)) {
        return Err(Unfit::Audience);
    }
    if exp.ok_or(Unfit::Endless)? <= now.unix() {
        return Err(Unfit::Expired);
    }
    if nbf.is_some_and(|start| start > now.unix() + CLOCK_SKEW) { Err(Unfit::Early) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_token_has_its_audience_and_its_time() {
        for (claims, expected) in [
            (json!({"aud": "k", "exp": 1001.5}), Ok(())),
            (json!({"aud": ["other", "k"], "exp": 1e300, "nbf": 1060}), Ok(())),
            (json!({"aud": "kk", "exp": 2000}), Err(Unfit::Audience)),
            (json!({"exp": 2000}), Err(Unfit::Audience)),
            (json!({"aud": "k"}), Err(Unfit::Endless)),
            (json!({"aud": "k", "exp": 1000}), Err(Unfit::Expired)),
            (json!({"aud": "k", "exp": 2000, "nbf": 1061}), Err(Unfit::Early)),
            (json!({"aud": "k", "exp": 2000, "nbf": "later"}), Err(Unfit::Types)),
        ] {
            assert_eq!(check(&claims, &["k".into()], Time::from_unix(1000).unwrap()), expected, "{claims}");
        }
    }
}
