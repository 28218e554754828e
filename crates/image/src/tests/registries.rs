use std::fs;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};
use rustls::pki_types::PrivatePkcs8KeyDer;
use setpoint_runtime::{Credential, Error, Images};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::mock::{Mock, reply};
use super::{layer, start};
use crate::digest::Digest;
use crate::{Proxy, Settings, Store};

const LOGIN: &str = "Basic bWU6c2VjcmV0";

fn login() -> Credential {
    Credential { username: "me".into(), password: "secret".into(), ..Credential::default() }
}

async fn failure(store: &Store, name: &str, credential: Option<&Credential>) -> String {
    match store.pull(name, credential).await {
        Err(Error::Failed(why)) => why,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn only_a_bad_name_is_refused() {
    let (_folder, store, mock) = start().await;
    assert!(matches!(store.pull("UPPER", None).await, Err(Error::Refused(_))));
    assert!(matches!(store.find("UPPER").await, Err(Error::Refused(_))));
    let why = failure(&store, &format!("{}/app", mock.address), None).await;
    assert_eq!(
        why,
        format!(
            "cannot pull {0}/app:latest: not found: http://{0} answered 404 Not Found (manifest unknown)",
            mock.address
        )
    );
}

#[tokio::test]
async fn a_password_is_needed_even_for_an_image_that_is_here() {
    let (_folder, store, mock) = start().await;
    let name = mock.publish("1", &[&layer("a")]);
    let challenge = [("www-authenticate", r#"Basic realm="a, b""#)];
    mock.rule(move |seen, _| reply(401, &challenge, b"").filter(|_| seen.header("authorization") != LOGIN));
    store.pull(&name, Some(&login())).await.unwrap();
    for credential in [None, Some(&Credential { password: "wrong".into(), ..login() })] {
        assert!(failure(&store, &name, credential).await.contains("access denied"));
    }
}

#[tokio::test]
async fn each_kind_of_credential_gets_a_token_in_its_own_way() {
    let query = "service=hub&scope=repository%3Aapp%3Apull";
    let form = format!("{query}&refresh_token=a%26b&grant_type=refresh_token&client_id=setpoint");
    let cases = [
        (Credential::default(), vec![format!("/token?{query}||")]),
        (login(), vec![format!("/token?{query}|{LOGIN}|")]),
        (Credential { identity_token: "a&b".into(), ..login() }, vec![format!("/token||{form}")]),
        (Credential { registry_token: "good".into(), ..Credential::default() }, vec![]),
    ];
    for (credential, expected) in cases {
        let ((_folder, store, mock), service) = (start().await, Mock::start(None).await);
        service.rule(|_, _| reply(200, &[], br#"{"token":"","access_token":"good"}"#));
        let challenge = format!(r#"Bearer realm="http://{}/token",service="hub""#, service.address);
        mock.rule(move |seen, _| {
            reply(401, &[("www-authenticate", &challenge)], b"")
                .filter(|_| seen.header("authorization") != "Bearer good")
        });
        store.pull(&mock.publish("1", &[&layer("a"), &layer("b")]), Some(&credential)).await.unwrap();
        let seen =
            service.seen("").into_iter().map(|it| format!("{}|{}|{}", it.path, it.header("authorization"), it.body));
        assert_eq!(seen.collect::<Vec<_>>(), expected);
    }
}

#[tokio::test]
async fn a_host_that_the_registry_redirects_to_gets_no_credential_even_if_it_asks() {
    let ((_folder, store, mock), storage) = (start().await, Mock::start(None).await);
    let elsewhere = storage.address.clone();
    mock.rule(move |seen, _| match seen.header("authorization") {
        LOGIN => reply(307, &[("location", &format!("http://{elsewhere}{}", seen.path))], b""),
        _ => reply(401, &[("www-authenticate", "Basic")], b""),
    });
    storage.publish("1", &[&layer("a")]);
    let name = format!("{}/app:1", mock.address);
    store.pull(&name, Some(&login())).await.unwrap();
    storage.rule(|_, _| reply(401, &[("www-authenticate", "Basic")], b""));
    assert!(failure(&store, &name, Some(&login())).await.contains("401"));
    assert!(storage.seen("").iter().all(|seen| seen.header("authorization").is_empty()));
}

#[tokio::test]
async fn a_name_that_only_redirects_to_a_registry_gets_an_anonymous_token_there() {
    let ((_folder, store, front), real) = (start().await, Mock::start(None).await);
    let elsewhere = real.address.clone();
    front.rule(move |seen, _| reply(302, &[("location", &format!("http://{elsewhere}{}", seen.path))], b""));
    let challenge = format!(r#"Bearer realm="http://{}/token",scope="repository:real/app:pull""#, real.address);
    real.rule(move |seen, _| match seen.header("authorization") {
        "Bearer good" => None,
        _ if seen.path.starts_with("/token?") => reply(200, &[], br#"{"token":"good"}"#),
        _ => reply(401, &[("www-authenticate", &challenge)], b""),
    });
    real.publish("1", &[&layer("a")]);
    let credential = Credential { identity_token: "secret".into(), ..login() };
    store.pull(&format!("{}/app:1", front.address), Some(&credential)).await.unwrap();
    let asked =
        real.seen("token").into_iter().map(|it| format!("{}|{}|{}", it.path, it.header("authorization"), it.body));
    assert_eq!(asked.collect::<Vec<_>>(), ["/token?scope=repository%3Areal%2Fapp%3Apull||"]);
    assert!(front.seen("").iter().all(|seen| seen.header("authorization").is_empty()));
}

#[tokio::test]
async fn a_manifest_is_fetched_again_only_once_its_tag_has_moved() {
    let (_folder, store, mock) = start().await;
    mock.rule(|_, content| reply(200, &[("docker-content-digest", Digest::of(content?).as_str())], content?));
    let mut ids = Vec::new();
    for (content, fetched) in [("a", 1), ("a", 1), ("b", 2), ("a", 3)] {
        let name = mock.publish("1", &[&layer(content)]);
        let image = store.pull(&name, None).await.unwrap();
        assert_eq!(mock.seen("manifests").iter().filter(|seen| seen.method == "GET").count(), fetched);
        assert_eq!(store.find(&name).await, Ok(Some(image.clone())));
        ids.push(image.id);
    }
    assert!(ids[0] == ids[1] && ids[1] != ids[2] && ids[0] == ids[3]);
}

#[tokio::test]
async fn content_that_is_not_what_was_asked_for_is_refused() {
    let (_folder, store, mock) = start().await;
    let manifest = mock.manifest(&[&layer("a")]);
    mock.tag("1", &manifest);
    let digest = Digest::of(manifest.to_string().as_bytes()).to_string();
    let name = format!("{}/app@{digest}", mock.address);
    let blobs = [&manifest["config"], &manifest["layers"][0]].map(|blob| blob["digest"].as_str().unwrap().to_owned());
    for forged in blobs.iter().chain([&digest]) {
        let target = forged.clone();
        mock.rule(move |seen, content| {
            reply(200, &[], &vec![b' '; content?.len()]).filter(|_| seen.path.ends_with(&target))
        });
        assert!(failure(&store, &name, None).await.ends_with(&format!("should be {forged}")));
    }
    mock.rule(|seen, content| reply(200, &[], &content?.repeat(2)).filter(|_| seen.path.contains("blobs")));
    assert!(failure(&store, &name, None).await.contains("longer than its stated"));
    assert_eq!(store.list().await, Ok(vec![]));
}

#[tokio::test]
async fn each_limit_is_named() {
    let (_folder, store, mock) = start().await;
    let mut manifest = mock.manifest(&[&layer("a")]);
    manifest["layers"][0]["size"] = u64::MAX.into();
    let name = mock.tag("1", &manifest);
    assert!(failure(&store, &name, None).await.contains("the limit is"));
    mock.rule(|_, _| reply(200, &[], &vec![b' '; 5 << 20]));
    assert!(failure(&store, &name, None).await.contains("more than 4194304 bytes"));
    mock.rule(|_, _| reply(302, &[("location", "again")], b""));
    assert!(failure(&store, &name, None).await.contains("redirected more than 10 times"));
}

#[tokio::test]
async fn a_download_that_breaks_off_goes_on_whether_or_not_the_server_knows_ranges() {
    for knows_ranges in [true, false] {
        let (_folder, store, mock) = start().await;
        let mut is_busy = true;
        mock.rule(move |seen, content| match seen.header("range") {
            _ if std::mem::take(&mut is_busy) => reply(429, &[], b""),
            "" if seen.path.contains("blobs") => reply(200, &[], &content?[..9]),
            "bytes=9-" if knows_ranges => reply(206, &[], &content?[9..]),
            _ => None,
        });
        store.pull(&mock.publish("1", &[&layer("a")]), None).await.unwrap();
        assert_eq!((mock.seen("manifests").len(), mock.seen("blobs").len()), (2, 4));
    }
}

/// A registry with a new self-signed certificate for `host`, and that certificate.
async fn secure(host: &str) -> (Mock, String) {
    showing(CertificateParams::new([host.to_owned()]).unwrap()).await
}

async fn showing(params: CertificateParams) -> (Mock, String) {
    let key = KeyPair::generate().unwrap();
    let certificate = params.self_signed(&key).unwrap();
    #[allow(deprecated, reason = "it is the only provider in the build")]
    let builder = rustls::ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = builder.with_single_cert(vec![certificate.der().clone()], key).unwrap();
    (Mock::start(Some(Arc::new(config).into())).await, certificate.pem())
}

fn trusting(folder: &std::path::Path, registry: &str, certificate: &str, proxy: Option<Proxy>) -> Store {
    fs::create_dir_all(folder.join(registry)).unwrap();
    fs::write(folder.join(registry).join("ca.crt"), format!("\u{feff}{}", certificate.replace('\n', "\r\n"))).unwrap();
    Store::open(folder, Settings { authorities: Some(folder.into()), proxy, ..Settings::default() }).unwrap()
}

#[tokio::test]
async fn https_needs_a_trusted_certificate_and_is_never_left() {
    let (folder, (mock, certificate), plain) =
        (tempfile::tempdir().unwrap(), secure("127.0.0.1").await, Mock::start(None).await);
    let name = mock.publish("1", &[&layer("a")]);
    let store = trusting(folder.path(), &mock.address, &secure("127.0.0.1").await.1, None);
    assert!(failure(&store, &name, None).await.contains("invalid peer certificate"));
    let store = trusting(folder.path(), &mock.address, "", None);
    assert!(failure(&store, &name, None).await.contains("ca.crt: it holds no certificate"));
    let store = trusting(folder.path(), &mock.address, &certificate, None);
    store.pull(&name, None).await.unwrap();

    let url = format!("http://{}/", plain.address);
    for (status, header, value) in
        [(302, "location", url.clone()), (401, "www-authenticate", format!("Bearer realm={url}"))]
    {
        mock.rule(move |_, _| reply(status, &[(header, &value)], b""));
        assert!(failure(&store, &name, Some(&login())).await.contains("not HTTPS"));
    }
    assert!(plain.seen("").is_empty());
}

#[tokio::test]
async fn a_listed_certificate_may_be_marked_as_an_authoritys_but_needs_its_name_and_dates() {
    let cases = [("127.0.0.1", 4000, ""), ("other", 4000, "not valid for name"), ("127.0.0.1", 1999, "expired")];
    for (host, end, refusal) in cases {
        let mut params = CertificateParams::new([host.to_owned()]).unwrap();
        (params.is_ca, params.not_after) = (IsCa::Ca(BasicConstraints::Unconstrained), date_time_ymd(end, 1, 1));
        let (folder, (mock, certificate)) = (tempfile::tempdir().unwrap(), showing(params).await);
        let name = mock.publish("1", &[&layer("a")]);
        let outcome = trusting(folder.path(), &mock.address, &certificate, None).pull(&name, None).await;
        assert_eq!(outcome.is_ok(), refusal.is_empty(), "{outcome:?}");
        assert!(format!("{outcome:?}").contains(refusal), "{outcome:?}");

        let store = trusting(folder.path(), &mock.address, &secure(host).await.1, None);
        assert!(failure(&store, &name, None).await.contains("invalid peer certificate"));
    }
}

#[tokio::test]
async fn a_proxy_carries_https() {
    let (folder, (mock, certificate)) = (tempfile::tempdir().unwrap(), secure("registry.test").await);
    mock.publish("1", &[&layer("a")]);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let proxy = Proxy::new(&format!("http://me:s%65cret@{}", listener.local_addr().unwrap()), "").unwrap();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let (mut socket, mut head) = (BufReader::new(socket), String::new());
            while socket.read_line(&mut head).await.unwrap() > 2 {}
            assert!(head.starts_with("CONNECT registry.test:443 ") && head.contains(LOGIN), "{head}");
            socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            let mut registry = TcpStream::connect(&mock.address).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut socket, &mut registry).await });
        }
    });
    let store = trusting(folder.path(), "registry.test", &certificate, Some(proxy));
    assert_eq!(store.pull("registry.test/app:1", None).await.unwrap().tags, ["registry.test/app:1"]);
}
