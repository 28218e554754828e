//! Which headers pass between a caller and a back end, and those that say who the caller is.

use http::header::{
    AUTHORIZATION, CONNECTION, EXPECT, HOST, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, SEC_WEBSOCKET_PROTOCOL, TE,
    TRAILER, TRANSFER_ENCODING, UPGRADE,
};
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::authn::bearer::TOKEN_PROTOCOL;
use crate::{FrontProxy, User};

const HOP_BY_HOP: [HeaderName; 9] = [
    CONNECTION,
    PROXY_AUTHENTICATE,
    PROXY_AUTHORIZATION,
    TE,
    TRAILER,
    TRANSFER_ENCODING,
    UPGRADE,
    HeaderName::from_static("keep-alive"),
    HeaderName::from_static("proxy-connection"),
];
/// What is escaped in an extra value's key.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// A back end would read it as another, or not at all.
#[derive(Debug, thiserror::Error)]
#[error("the user's {0} cannot be put in a header as it is")]
pub(super) struct Unsendable(&'static str);

/// The items of a header that is a list.
pub(super) fn items(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let values = headers.get_all(name).into_iter();
    values.flat_map(|value| value.as_bytes().split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
}

/// Without the headers that are about one connection.
pub(super) fn end_to_end(headers: &HeaderMap) -> HeaderMap {
    let mut kept = headers.clone();
    let named = items(headers, CONNECTION).filter_map(|name| HeaderName::from_bytes(name).ok());
    named.chain(HOP_BY_HOP).for_each(|name| _ = kept.remove(name));
    kept
}

/// A caller's headers, without its credentials and without any claim to be someone.
pub(crate) fn of_caller(headers: &HeaderMap, front_proxy: &FrontProxy) -> HeaderMap {
    let mut kept = end_to_end(headers);
    let protocols =
        Vec::from_iter(items(&kept, SEC_WEBSOCKET_PROTOCOL).filter(|it| !it.starts_with(TOKEN_PROTOCOL.as_bytes())));
    let protocols = HeaderValue::from_bytes(&protocols.join(&b", "[..])).ok().filter(|value| !value.is_empty());
    let is_claim = |name: &&HeaderName| {
        // Some servers take an underscore for a dash.
        let spelled = name.as_str().replace('_', "-");
        spelled.starts_with("x-remote-") || spelled.starts_with("impersonate-") || front_proxy.reads(name)
    };
    let claims = headers.keys().filter(is_claim).cloned();
    claims.chain([AUTHORIZATION, EXPECT, HOST, SEC_WEBSOCKET_PROTOCOL]).for_each(|name| _ = kept.remove(name));
    kept.extend(protocols.map(|value| (SEC_WEBSOCKET_PROTOCOL, value)));
    kept
}

pub(super) fn introduce(user: &User, headers: &mut HeaderMap) -> Result<(), Unsendable> {
    let mut add = |part, name: &str, text: &str| {
        // Space around a value is dropped on arrival.
        let value = HeaderValue::from_bytes(text.as_bytes()).ok().filter(|_| text.trim_ascii() == text);
        let (name, value) = HeaderName::try_from(name).ok().zip(value).ok_or(Unsendable(part))?;
        headers.try_append(name, value).map(drop).map_err(|_| Unsendable(part))
    };
    add("name", "x-remote-user", user.name())?;
    if !user.uid().is_empty() {
        add("uid", "x-remote-uid", user.uid())?;
    }
    user.groups().iter().try_for_each(|group| add("group", "x-remote-group", group))?;
    user.extra().iter().try_for_each(|(key, values)| {
        let name = format!("x-remote-extra-{}", utf8_percent_encode(key, ESCAPED));
        values.iter().try_for_each(|value| add("extra value", &name, value))
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn nothing_that_names_the_caller_or_its_connection_passes() {
        let given = [
            ("accept", "*/*"),
            ("authorization", "Bearer secret"),
            ("connection", "close, X-Hop"),
            ("x-hop", "1"),
            ("impersonate-user", "root"),
            ("x-remote-extra-scope", "all"),
            ("x_remote_user", "root"),
            ("x-login", "root"),
            ("sec-websocket-protocol", "one, base64url.bearer.authorization.k8s.io.c2VjcmV0"),
            ("sec-websocket-protocol", "two"),
        ];
        let map = |pairs: &[(&str, &str)]| {
            HeaderMap::from_iter(pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())))
        };
        let front_proxy = FrontProxy { username_headers: vec!["X-Login".into()], ..FrontProxy::default() };
        let expected = map(&[("accept", "*/*"), ("sec-websocket-protocol", "one, two")]);
        assert_eq!(of_caller(&map(&given), &front_proxy), expected);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_name_arrives_as_it_is_or_not_at_all(name in "[ \t\r\na,é]{0,4}") {
            let mut headers = HeaderMap::new();
            let is_sent = introduce(&User::exactly(name.clone(), Vec::new()), &mut headers).is_ok();
            prop_assert_eq!(is_sent, !name.contains(['\r', '\n']) && name.trim() == name);
            let sent = headers.get("x-remote-user").map(HeaderValue::as_bytes);
            prop_assert_eq!(sent, is_sent.then_some(name.as_bytes()));
        }
    }
}
