//! Where a request carries a token.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http::header::{AUTHORIZATION, CONNECTION, SEC_WEBSOCKET_PROTOCOL, UPGRADE};
use http::{HeaderMap, HeaderName};

use crate::notes::Notes;

/// How a WebSocket subprotocol that carries a token begins. A browser can set no other header. It is never sent back.
pub(crate) const TOKEN_PROTOCOL: &str = "base64url.bearer.authorization.k8s.io.";

/// Any other `Authorization` header counts for nothing, as in Kubernetes.
pub(super) fn in_header<'a>(headers: &'a HeaderMap, notes: &Notes) -> Result<Option<&'a str>, &'static str> {
    let value = headers.get(AUTHORIZATION).map_or(&[][..], |value| value.as_bytes().trim_ascii());
    let Some((_, rest)) = value.split_at_checked(7).filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer "))
    else {
        return Ok(None);
    };
    let rest = str::from_utf8(rest).or(Err("the bearer token is not UTF-8"))?;
    let token = rest.split(' ').next().filter(|token| !token.is_empty());
    if token.is_none() {
        notes.warn("the Authorization header is ignored: it has more than one space before the bearer token");
    }
    Ok(token)
}

pub(super) fn in_subprotocol(headers: &HeaderMap) -> Result<Option<String>, &'static str> {
    let has = |name, word| words(headers, name).any(|given| given.eq_ignore_ascii_case(word));
    if !has(UPGRADE, "websocket") || !has(CONNECTION, "upgrade") {
        return Ok(None);
    }
    let offered = || words(headers, SEC_WEBSOCKET_PROTOCOL).map(|name| name.strip_prefix(TOKEN_PROTOCOL));
    let encoded = match Vec::from_iter(offered().flatten().take(2))[..] {
        [] | [""] => return Ok(None),
        [only] => only,
        _ => return Err("more than one subprotocol carries a token"),
    };
    // The server has to choose a subprotocol, and must not send the token back.
    if offered().all(|token| token.is_some()) {
        return Err("a subprotocol that carries a token needs another beside it");
    }
    let token = URL_SAFE_NO_PAD.decode(encoded).ok().and_then(|token| String::from_utf8(token).ok());
    token.map(Some).ok_or("the subprotocol's token is not text in base64url without padding")
}

/// The items of a header that is a list.
pub(crate) fn words(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let values = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).map(str::trim)
}

#[cfg(test)]
mod tests {
    use http::HeaderValue;

    use super::*;

    #[test]
    fn a_header_is_read_as_kubernetes_reads_it() {
        for (value, expected) in [
            (&b"Bearer abc"[..], Ok(Some("abc"))),
            (b" bEARER abc def ", Ok(Some("abc"))),
            (b"Bearer  abc", Ok(None)),
            (b"Bearer ", Ok(None)),
            (b"Basic YTpi", Ok(None)),
            (b"Bearer \xff", Err(())),
        ] {
            let headers = HeaderMap::from_iter([(AUTHORIZATION, HeaderValue::from_bytes(value).unwrap())]);
            assert_eq!(in_header(&headers, &Notes::default()).map_err(drop), expected, "{headers:?}");
        }
    }

    #[test]
    fn a_subprotocol_carries_one_token_and_needs_company() {
        for (upgrade, protocols, expected) in [
            ("WebSocket", "*YWJj, other", Ok(Some("abc".into()))),
            ("SPDY/3.1", "*YWJj, other", Ok(None)),
            ("websocket", "other", Ok(None)),
            ("websocket", "*YWJj", Err(())),
            ("websocket", "*YWJj, *YWJj, other", Err(())),
            ("websocket", "*YQ==, other", Err(())),
            ("websocket", "*_w, other", Err(())),
        ] {
            let protocols = protocols.replace('*', TOKEN_PROTOCOL);
            let fields =
                [(UPGRADE, upgrade), (CONNECTION, "keep-alive, Upgrade"), (SEC_WEBSOCKET_PROTOCOL, &protocols)];
            let headers = HeaderMap::from_iter(fields.map(|(name, value)| (name, value.parse().unwrap())));
            assert_eq!(in_subprotocol(&headers).map_err(drop), expected, "{protocols}");
        }
    }
}
