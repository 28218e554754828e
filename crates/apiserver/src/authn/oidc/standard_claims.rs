//! Whether a signed token is meant for this server, and for this moment.

use serde_json::Value;
use setpoint_api::Time;

use crate::authn::jwt::one_or_many;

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

pub(super) fn check(claims: &Value, audiences: &[String], now: Time) -> Result<(), Unfit> {
    let aud = one_or_many(&claims["aud"]).or(Err(Unfit::Types))?;
    let (exp, nbf) = (seconds(&claims["exp"])?, seconds(&claims["nbf"])?);
    if !aud.iter().any(|audience| audiences.contains(audience)) {
        return Err(Unfit::Audience);
    }
    if exp.ok_or(Unfit::Endless)? <= now.unix() {
        return Err(Unfit::Expired);
    }
    if nbf.is_some_and(|start| start > now.unix() + CLOCK_SKEW) { Err(Unfit::Early) } else { Ok(()) }
}

/// Kubernetes also takes a number that is written as a string.
fn seconds(claim: &Value) -> Result<Option<i64>, Unfit> {
    match claim.as_f64().or_else(|| claim.as_str()?.parse().ok()) {
        Some(seconds) if seconds.is_finite() => Ok(Some(seconds as i64)),
        None if claim.is_null() => Ok(None),
        _ => Err(Unfit::Types),
    }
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
            (json!({"aud": "k", "exp": "2000"}), Ok(())),
            (json!({"aud": "k", "exp": "inf"}), Err(Unfit::Types)),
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
