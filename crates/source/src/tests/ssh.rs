//! Keys, against OpenSSH's server.

use super::{Fixture, assert_has};
use crate::Error;

fn with_keys() -> Fixture {
    Fixture::served_by(|repository| {
        let (served, keys) = repository.serve_ssh();
        (served, vec![("identity", keys.identity), ("known_hosts", keys.known_hosts)])
    })
}

#[tokio::test]
#[ignore = "needs ssh and sshd"]
async fn a_key_opens_a_repository() {
    let mut fixture = with_keys();
    let commit = fixture.commit(&[("a.yaml", "a")]);
    assert_eq!(fixture.resolve("main").await.unwrap(), commit);

    let identity = String::from_utf8(fixture.remote.secret.remove("identity").unwrap()).unwrap();
    fixture.remote.secret.insert("ssh-privatekey".into(), identity.trim().replace('\n', "\r\n").into());
    assert_eq!(fixture.names("").await, ["a.yaml"]);
}

#[tokio::test]
#[ignore = "needs ssh and sshd"]
async fn both_sides_must_have_the_right_key() {
    let (mut fixture, other) = (with_keys(), with_keys());
    fixture.remote.secret.insert("identity".into(), other.remote.secret["identity"].clone());
    assert_has(fixture.resolve("main").await.unwrap_err(), "the server refused access");

    let known = |fixture: &Fixture| String::from_utf8(fixture.remote.secret["known_hosts"].clone()).unwrap();
    let (own, others) = (known(&fixture), known(&other));
    let changed = format!("{} {}", own.split_once(' ').unwrap().0, others.split_once(' ').unwrap().1);
    for known_hosts in [others, changed] {
        fixture.remote.secret.insert("known_hosts".into(), known_hosts.into());
        let error = fixture.resolve("main").await.unwrap_err();
        assert!(matches!(error, Error::HostKey) && !error.is_lasting(), "{error}");
    }
}
