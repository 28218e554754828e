//! What keeps other sites out of the console, and the console's page to itself.

use http::header::{AUTHORIZATION, HOST, ORIGIN};
use http::uri::Authority;
use http::{HeaderMap, HeaderValue};

/// Trusted Types with no policy make `innerHTML` and its kin throw.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
    trusted-types 'none'";

/// Another site can point a name of its own at 127.0.0.1, but its requests then carry that name. The port may be any,
/// so that a tunnel works.
pub(super) fn is_from_here(headers: &HeaderMap) -> bool {
    let Some(host) = headers.get(HOST).and_then(|host| host.to_str().ok()) else { return false };
    let is_loopback =
        host.parse::<Authority>().is_ok_and(|it| ["127.0.0.1", "localhost", "[::1]"].contains(&it.host()));
    is_loopback && !host.contains('@') && headers.get_all(ORIGIN).iter().all(|it| *it == format!("http://{host}"))
}

/// Never a cookie, which a browser would also send to every other port of this host. Empty if there is none.
pub(super) fn credential(headers: &HeaderMap) -> &str {
    headers.get(AUTHORIZATION).and_then(|it| it.to_str().ok()?.strip_prefix("Bearer ")).unwrap_or_default()
}

/// For every response.
pub(super) fn protect(headers: &mut HeaderMap) {
    for (name, value) in [
        ("content-security-policy", POLICY),
        ("cache-control", "no-store"),
        ("cross-origin-opener-policy", "same-origin"),
        ("cross-origin-resource-policy", "same-origin"),
        ("referrer-policy", "same-origin"),
        ("x-content-type-options", "nosniff"),
    ] {
        headers.insert(name, HeaderValue::from_static(value));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_names_and_the_pages_own_origin_pass() {
        let cases = [
            ("127.0.0.1:80", None, true),
            ("localhost:9", Some("http://localhost:9"), true),
            ("[::1]:9", Some("http://[::1]:9"), true),
            ("127.0.0.1:9", Some("http://127.0.0.1:10"), false),
            ("127.0.0.1:9", Some("null"), false),
            ("127.0.0.1:9", Some("https://example.com"), false),
            ("example.com:9", Some("http://example.com:9"), false),
            ("localhost.example.com", None, false),
            ("example.com@localhost", None, false),
            ("", None, false),
        ];
        for (host, origin, passes) in cases {
            let pairs = [(HOST, host)].into_iter().chain(origin.map(|origin| (ORIGIN, origin)));
            let headers = HeaderMap::from_iter(pairs.map(|(name, value)| (name, HeaderValue::from_static(value))));
            assert_eq!(is_from_here(&headers), passes, "{host} {origin:?}");
        }
        assert!(!is_from_here(&HeaderMap::new()));
    }
}
