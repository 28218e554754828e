use serde_json::{Value, json};
use setpoint_api::ByteString;
use setpoint_api::core::v1::Secret;

use super::assert_names;
use crate::agent::launch::credentials::Keyring;

fn secret(format: &str, text: &str) -> Secret {
    let data = [(format!(".{format}"), ByteString(text.into()))].into();
    Secret { type_: format!("kubernetes.io/{format}"), data, ..Secret::default() }
}

fn users(auths: Value, image: &str) -> Vec<String> {
    let mut keyring = Keyring::default();
    keyring.add(&secret("dockerconfigjson", &json!({"auths": auths}).to_string())).unwrap();
    keyring.fitting(image).into_iter().map(|credential| credential.username).collect()
}

#[test]
fn an_entry_fits_its_registry_and_no_other() {
    for (entry, image, fits) in [
        ("https://index.docker.io/v1/", "nginx:1", true),
        ("docker.io/library", "nginx@sha256:ab", true),
        ("docker.io", "index.docker.io/team/app", true),
        ("docker.io", "example.com/team/app", false),
        ("example.com", "example.com.evil.test/app", false),
        ("example.com", "example.com:5000/app", false),
        ("http://example.com:5000/v2/", "example.com:5000/app:1", true),
        ("[::1]:5000", "[::1]:5000/app", true),
        ("localhost", "localhost/app", true),
        ("*.example.com", "eu.example.com/app", true),
        ("*.example.com", "example.com/app", false),
        ("*.example.com", "a.eu.example.com/app", false),
        ("e*u*1.*.com", "east-us-1.example.com/app", true),
        ("ab*ba.com", "aba.com/app", false),
        ("example.com/team", "example.com/team/app", true),
        ("example.com/team", "example.com/other/app", false),
    ] {
        assert_eq!(users(json!({entry: {"username": "ann"}}), image).len(), usize::from(fits), "{entry} for {image}");
    }
}

#[test]
fn the_most_specific_entry_comes_first() {
    let auths = json!({"*.io": {"username": "any"}, "r.io": {"username": "host"}, "r.io/team": {"username": "team"}});
    assert_eq!(users(auths, "r.io/team/app"), ["team", "host", "any"]);
}

#[test]
fn both_formats_are_read_as_people_save_them() {
    let mut keyring = Keyring::default();
    keyring
        .add(&secret("dockercfg", "\u{feff}{\"r.io\": {\"auth\": \"YW5uOmE6Yg==\\n\", \"username\": \"x\"}}\r\n"))
        .unwrap();
    keyring
        .add(&secret("dockerconfigjson", r#"{"auths": {"r.io": {"identitytoken": "t"}, "https://r.io": {}}}"#))
        .unwrap();
    let found = keyring.fitting("r.io/app");
    let found = Vec::from_iter(found.iter().map(|it| [&it.username, &it.password, &it.identity_token]));
    assert_eq!(found, [["ann", "a:b", ""], ["", "", "t"]]);
}

#[test]
fn a_broken_secret_is_explained_without_its_content() {
    let add = |secret: Secret| Keyring::default().add(&secret);
    assert_names(add(Secret { type_: "Opaque".into(), ..Secret::default() }), "Opaque");
    assert_names(add(secret("dockercfg", r#"{"r.io": {"auth": "!"}}"#)), "r.io");
    assert!(!add(secret("dockercfg", r#"{"r.io": "sesame"}"#)).unwrap_err().contains("sesame"));
}

#[test]
fn an_entry_that_is_an_images_own_name_fits_it() {
    let mut random = fastrand::Rng::with_seed(4);
    let mut text = |signs: &[char]| String::from_iter((0..random.usize(1..8)).map(|_| *random.choice(signs).unwrap()));
    for _ in 0..1000 {
        let name = format!("{}.test/{}", text(&['a', 'b', '.', '-']), text(&['a', '/', '.']));
        let noise = text(&['*', ':', '/', '@', '.', '[', ']', 'é']);
        let auths = json!({&name: {"username": "own"}, &noise: {"username": "noise"}});
        assert!(users(auths.clone(), &format!("{name}:1")).contains(&"own".into()), "{name}");
        assert!(!users(auths, &noise).contains(&"own".into()), "{noise}");
    }
}
