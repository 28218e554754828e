//! Credentials and certificates.

use std::io::ErrorKind;
use std::net::TcpListener;

use gitserver::Https;

use super::{Fixture, assert_has};
use crate::Error;

fn with_login() -> Fixture {
    Fixture::served_by(|repository| {
        let served = repository.serve_https("deploy", "hunter2 \"#\\");
        let authority = served.ca_pem.replace('\n', "\r\n");
        (served, vec![("username", "deploy\n".into()), ("password", "hunter2 \"#\\\r\n".into()), ("ca.crt", authority)])
    })
}

fn with(settings: Https, secret: &[(&'static str, &str)]) -> Fixture {
    Fixture::served_by(|repository| {
        let served = repository.serve_https_with(settings);
        let secret = secret.iter().map(|&(key, value)| (key, value.to_owned()));
        let secret = secret.chain([("ca.crt", served.ca_pem.clone())]).collect();
        (served, secret)
    })
}

#[tokio::test]
async fn a_user_and_a_password_open_a_repository() {
    let fixture = with_login();
    let commit = fixture.commit(&[("a.yaml", "a")]);
    assert_eq!(fixture.resolve("main").await.unwrap(), commit);
    assert_eq!(fixture.names("").await, ["a.yaml"]);
    assert!(!format!("{:?}", fixture.remote).contains("password"));
}

#[tokio::test]
async fn a_token_opens_a_repository() {
    let settings = Https { authorization: Some("Bearer a\"; b\\".into()), ..Https::default() };
    let fixture = with(settings, &[("bearerToken", "a\"; b\\\n")]);
    fixture.commit(&[("a.yaml", "a")]);
    assert_eq!(fixture.names("").await, ["a.yaml"]);
}

#[tokio::test]
async fn wrong_or_missing_credentials_are_not_the_commits_fault() {
    let mut fixture = with_login();
    fixture.commit(&[]);
    fixture.remote.secret.insert("password".into(), "wrong".into());
    let error = fixture.render(&fixture.request("")).await.unwrap_err();
    assert!(matches!(error, Error::Denied(_)) && !error.is_lasting(), "{error}");
    fixture.remote.secret.retain(|key, _| key == "ca.crt");
    assert_has(fixture.resolve("main").await.unwrap_err(), "the server refused access");
}

#[tokio::test]
async fn a_certificate_of_an_unknown_authority_is_refused() {
    let mut fixture = with_login();
    fixture.remote.secret.remove("ca.crt");
    assert_has(fixture.resolve("main").await.unwrap_err(), "put its authority in the Secret's ca.crt");
}

#[tokio::test]
async fn a_redirect_is_followed_without_credentials() {
    let mut fixture = with(Https::default(), &[]);
    fixture.commit(&[("a.yaml", "a")]);
    let old =
        fixture.repository.serve_https_with(Https { moved_to: Some(fixture.remote.url.clone()), ..Https::default() });
    fixture.remote.url.clone_from(&old.url);
    fixture.remote.secret.get_mut("ca.crt").unwrap().extend(old.ca_pem.bytes());
    assert_eq!(fixture.names("").await, ["a.yaml"]);
}

#[tokio::test]
async fn no_redirect_takes_credentials_along_or_leaves_https() {
    let other = TcpListener::bind("127.0.0.1:0").unwrap();
    other.set_nonblocking(true).unwrap();
    let address = other.local_addr().unwrap();
    let moved_to = |url| Https { moved_to: Some(url), ..Https::default() };

    let fixture = with(moved_to(format!("https://{address}/repository")), &[("bearerToken", "hunter2")]);
    assert_has(fixture.resolve("main").await.unwrap_err(), "credentials never follow");
    let local = format!("file://{}", fixture.repository.git(&["rev-parse", "--absolute-git-dir"]));
    for (url, named) in [(format!("http://{address}/repository"), "\"http\""), (local, "\"file\"")] {
        assert_has(with(moved_to(url), &[]).resolve("main").await.unwrap_err(), named);
    }
    assert_eq!(other.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}
