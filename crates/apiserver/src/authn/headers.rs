//! Reading an identity's parts from headers, which impersonation and front proxies write alike.

use http::{HeaderMap, HeaderValue};
use percent_encoding::percent_decode_str;

/// To repair such a value could make two names into one.
#[derive(Debug, thiserror::Error)]
#[error("the header {0} is not UTF-8")]
pub(super) struct NotText(String);

fn text<'a>(name: &str, value: &'a HeaderValue) -> Result<&'a str, NotText> {
    str::from_utf8(value.as_bytes()).map_err(|_| NotText(name.into()))
}

/// Empty if there is no such header.
pub(super) fn first<'a>(headers: &'a HeaderMap, name: &str) -> Result<&'a str, NotText> {
    headers.get(name).map_or(Ok(""), |value| text(name, value))
}

pub(super) fn every<'a>(headers: &'a HeaderMap, name: &str) -> Result<Vec<&'a str>, NotText> {
    headers.get_all(name).iter().map(|value| text(name, value)).collect()
}

/// What follows `prefix`, in any case, in a header's name.
pub(super) fn after<'a>(prefix: &str, name: &'a str) -> Option<&'a str> {
    name.split_at_checked(prefix.len()).filter(|(start, _)| start.eq_ignore_ascii_case(prefix)).map(|(_, rest)| rest)
}

/// The key and value of each header whose name is `prefix` and then a percent-encoded key.
pub(super) fn extra<'a>(headers: &'a HeaderMap, prefix: &str) -> Result<Vec<(String, &'a str)>, NotText> {
    let found = headers.iter().filter_map(|(name, value)| Some((name, after(prefix, name.as_str())?, value)));
    found.map(|(name, key, value)| Ok((decode_key(key), text(name.as_str(), value)?))).collect()
}

/// A key that is not well encoded is taken as it stands.
fn decode_key(key: &str) -> String {
    let starts_with_byte = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    let decoded = percent_decode_str(key).decode_utf8().ok();
    decoded.filter(|_| key.split('%').skip(1).all(starts_with_byte)).map_or_else(|| key.into(), String::from)
}

#[cfg(test)]
mod tests {
    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_key_that_is_badly_encoded_is_left_alone() {
        for key in ["a%2fb%", "a%2fb%zz", "%ff", "%2"] {
            assert_eq!(decode_key(key), key);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_key_survives_a_header(key in "[^A-Z]{0,20}") {
            let name = format!("X-Extra-{}", utf8_percent_encode(&key, NON_ALPHANUMERIC));
            let headers = HeaderMap::from_iter([(name.parse().unwrap(), HeaderValue::from_static("v"))]);
            prop_assert_eq!(extra(&headers, "X-Extra-").unwrap(), [(key, "v")]);
        }
    }
}
