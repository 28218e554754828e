use futures_util::{StreamExt, stream};
use http_body_util::StreamBody;
use hyper::body::Frame;

use super::*;

fn challenge(line: &[u8]) -> Option<Challenge> {
    Challenge::find(&HeaderMap::from_iter([(http::header::WWW_AUTHENTICATE, HeaderValue::from_bytes(line).ok()?)]))
}

#[test]
fn a_token_is_preferred_to_a_password() {
    let found =
        challenge(br#"Negotiate abc==, Basic realm="x", BEARER Realm = "https://a/t?b=c",scope="r:a:pull,push""#);
    let bearer =
        Challenge::Bearer { realm: "https://a/t?b=c".into(), service: None, scope: Some("r:a:pull,push".into()) };
    assert_eq!(found, Some(bearer));
    assert_eq!([challenge(b"Bearer service=x"), challenge(b"basic")], [None, Some(Challenge::Basic)]);
}

#[test]
fn any_quoted_value_is_read_back() {
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..2000 {
        let text: String =
            (0..random.usize(..12)).map(|_| char::from(*random.choice(br#"ab ,="\"#).unwrap())).collect();
        let found = challenge(format!("Bearer realm={text:?}, {text}").as_bytes());
        assert_eq!(found, Some(Challenge::Bearer { realm: text.trim().into(), service: None, scope: None }));
    }
}

#[test]
fn a_location_is_read_from_where_it_was_given() {
    let from = Uri::from_static("https://a:443/v2/x?q");
    let cases =
        [("//b/y", "https://b/y"), ("/y?z=http://c", "https://a/y?z=http://c"), ("sha256:1", "https://a/v2/sha256:1")];
    for (location, url) in cases {
        assert_eq!(onward(&from, location).unwrap(), url);
    }
    assert!(onward(&from, "ftp://b/y").is_err() && onward(&from, "http://a/y").is_err());
}

#[tokio::test]
async fn plain_http_is_for_loopback_and_listed_registries_alone() {
    let settings = Settings { insecure_registries: vec!["lab.test:5000".into()], ..Settings::default() };
    let plain = ["localhost", "localhost:5000", "127.0.0.2:5000", "[::1]:5000", "lab.test:5000"];
    for registry in plain.iter().chain(&["lab.test", "localhost.test", "127.0.0.1.test"]) {
        let repository = Repository::new(&format!("{registry}/app").parse().unwrap(), None, &settings).await;
        assert_eq!(repository.base.starts_with("http://"), plain.contains(registry), "{registry}");
    }
}

#[test]
fn a_proxy_is_not_used_for_its_exceptions() {
    let proxy =
        Proxy::new("proxy.test:3128", " Corp.test,.sub.test, port.test:5000,192.0.2.0/24,2001:db8::1,").unwrap();
    let direct =
        ["corp.test", "a.corp.test", "a.sub.test", "port.test:5000", "192.0.2.7", "[2001:db8::1]", "localhost"];
    for host in direct.iter().chain(&["notcorp.test", "sub.test", "port.test", "198.51.100.1"]) {
        assert_eq!(proxy.carries(&format!("https://{host}/").parse().unwrap()), !direct.contains(host), "{host}");
    }
    assert!(!Proxy::new("socks5://me:secret@proxy.test", "").unwrap_err().to_string().contains("secret"));
}

#[tokio::test(start_paused = true)]
async fn a_trickle_is_a_stall_but_a_slow_link_is_not() {
    for (bytes, is_stalled) in [(1, true), (32 << 10, false)] {
        let pieces = stream::iter(0..20).then(|_| async move {
            tokio::time::sleep(Duration::from_secs(20)).await;
            std::io::Result::Ok(Frame::data(vec![0; bytes].into()))
        });
        let mut body = Paced::new(StreamBody::new(Box::pin(pieces)));
        let end = loop {
            match body.piece().await {
                Ok(Some(_)) => {}
                end => break end,
            }
        };
        assert_eq!(end.is_err_and(|failure| failure.to_string().contains("stalled")), is_stalled);
    }
}
