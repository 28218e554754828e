use http::Request;
use http_body_util::BodyExt;
use rustls::sign::CertifiedKey;
use serde_json::{Value, json};
use setpoint_apiserver::{Config, FrontProxy};

use crate::harness::config;
use crate::https::{Authority, Listening};

async fn trusting(authority: &Authority, allowed_names: &[&str]) -> Listening {
    let list = |items: &[&str]| Vec::from_iter(items.iter().map(|&item| item.to_owned()));
    let front_proxy = FrontProxy {
        authorities: authority.0.pem(),
        allowed_names: list(allowed_names),
        username_headers: list(&["X-Remote-User", "X-Login"]),
        uid_headers: list(&["X-Remote-Uid"]),
        group_headers: list(&["X-Remote-Group", "X-Team"]),
        extra_prefixes: list(&["X-Remote-Extra-"]),
    };
    Listening::start(Config { front_proxy, ..config() }).await
}

/// The user, or the status of the refusal.
async fn who(server: &Listening, key: Option<CertifiedKey>, headers: &[(&str, &[u8])]) -> Result<Value, u16> {
    let request = Request::post("https://localhost/apis/authentication.k8s.io/v1/selfsubjectreviews");
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let (head, body) = server.send_with("h2", key, request, "{}").await.unwrap().into_parts();
    let reply: Value = serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap();
    if head.status == 201 { Ok(reply["status"]["userInfo"].clone()) } else { Err(head.status.as_u16()) }
}

#[tokio::test]
async fn a_proxy_gives_every_part_of_an_identity() {
    let authority = Authority::new();
    let headers = [
        ("x-remote-user", &b""[..]),
        ("x-login", b"ann"),
        ("x-remote-uid", b"7"),
        ("x-team", b"c"),
        ("x-remote-group", b"a, b"),
        ("x-remote-group", b""),
        ("x-remote-extra-example.com%2fscope", b"view"),
        ("x-remote-extra-example.com%2fscope", b"edit"),
    ];
    let user = who(&trusting(&authority, &[]).await, Some(authority.issue("any", "system:masters")), &headers).await;
    let (groups, extra) = (["a, b", "c", "system:authenticated"], json!({"example.com/scope": ["view", "edit"]}));
    assert_eq!(user, Ok(json!({"username": "ann", "uid": "7", "groups": groups, "extra": extra})));
}

#[tokio::test]
async fn headers_count_only_from_an_allowed_proxy_which_is_no_user_itself() {
    let authority = Authority::new();
    let server = trusting(&authority, &["proxy", "admin"]).await;
    let (proxy, ann) = (authority.issue("proxy", "system:masters"), &[("x-remote-user", &b"ann"[..])][..]);
    for (key, headers, expected) in [
        (Some(proxy.clone()), ann, Ok("ann")),
        (Some(proxy.clone()), &[], Err(401)),
        (Some(proxy.clone()), &[("x-remote-group", b"system:masters")], Err(401)),
        (Some(proxy), &[("x-remote-user", b"ann\xff")], Err(401)),
        (Some(authority.issue("other", "none")), ann, Err(401)),
        (Some(Authority::new().issue("proxy", "none")), ann, Err(401)),
        (Some(server.admin()), ann, Ok("admin")),
        (None, ann, Err(403)),
    ] {
        assert_eq!(who(&server, key, headers).await.map(|user| user["username"].clone()), expected.map(Value::from));
    }
}
