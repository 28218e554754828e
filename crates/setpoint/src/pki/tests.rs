use std::fs;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustls::RootCertStore;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::UnixTime;
use rustls::sign::CertifiedKey;
use setpoint_api::Time;
use tempfile::tempdir;

use super::*;

fn day(number: i64) -> Time {
    Time::from_unix(1_800_000_000 + number * DAY).unwrap()
}

/// Whether a client that trusts `authority` accepts `presented` from `host`.
fn accepts(authority: &Authority, presented: &CertifiedKey, host: &str, now: Time) -> bool {
    let mut roots = RootCertStore::empty();
    roots.add(authority.certificate.clone()).unwrap();
    #[allow(deprecated, reason = "ring is the provider that the server uses")]
    let provider = rustls::crypto::ring::default_provider().into();
    let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider).build().unwrap();
    let now = UnixTime::since_unix_epoch(Duration::from_secs(now.unix().unsigned_abs()));
    verifier.verify_server_cert(&presented.cert[0], &[], &host.try_into().unwrap(), &[], now).is_ok()
}

fn serving(authority: &Arc<Authority>, addresses: Option<HostAddresses>, now: Time) -> Serving {
    let names = usual_names(&["10.96.0.0/16".parse().unwrap(), "fd00::/108".parse().unwrap()]);
    Serving::new(authority.clone(), names, addresses, None, now).unwrap()
}

#[test]
fn the_certificate_follows_the_addresses_and_is_otherwise_kept() {
    let authority = Arc::new(Authority::open(tempdir().unwrap().path(), day(0)).unwrap());
    let host = Arc::new(Mutex::new(vec![IpAddr::from([127, 0, 0, 2])]));
    let listed = host.clone();
    let serving = serving(&authority, Some(Box::new(move || Ok(listed.lock().clone()))), day(0));
    let first = serving.own(day(0));
    for name in ["localhost", "::1", "127.0.0.2", "10.96.0.1", "fd00::1", "kubernetes.default.svc"] {
        assert!(accepts(&authority, &first, name, day(0)), "{name}");
    }
    assert!(Arc::ptr_eq(&first, &serving.own(day(1))));

    *host.lock() = vec![IpAddr::from([127, 0, 0, 3])];
    assert!(Arc::ptr_eq(&first, &serving.own(day(1))), "it looks once in a second");
    let second = serving.own(day(1).plus_seconds(1));
    assert!(accepts(&authority, &second, "127.0.0.3", day(1)));
    assert!(!accepts(&authority, &second, "127.0.0.2", day(1)));
}

#[test]
fn the_certificate_is_renewed_before_it_expires_and_when_the_clock_goes_back() {
    let authority = Arc::new(Authority::open(tempdir().unwrap().path(), day(0)).unwrap());
    let serving = serving(&authority, None, day(0));
    assert!(!accepts(&authority, &serving.own(day(200)), "localhost", day(400)));
    assert!(accepts(&authority, &serving.own(day(300)), "localhost", day(400)));
    assert!(accepts(&authority, &serving.own(day(5)), "localhost", day(5)));
}

#[test]
fn old_clients_trust_an_authority_whose_certificate_was_lost_or_grew_old() {
    let folder = tempdir().unwrap();
    let original = Authority::open(folder.path(), day(0)).unwrap();
    assert_eq!(Authority::open(folder.path(), day(1)).unwrap().pem, original.pem);
    for (content, now) in [(&b""[..], day(2)), (&[0; 512], day(3)), (&original.pem, day(3500))] {
        fs::write(folder.path().join("ca.crt"), content).unwrap();
        let reopened = Arc::new(Authority::open(folder.path(), now).unwrap());
        assert_ne!(reopened.pem, original.pem);
        assert_eq!(fs::read(folder.path().join("ca.crt")).unwrap(), reopened.pem);
        assert!(accepts(&original, &serving(&reopened, None, now).own(now), "localhost", now));
    }
}

#[test]
fn drafts_that_a_killed_process_left_are_replaced() {
    let folder = tempdir().unwrap();
    for draft in ["ca.key.new", "ca.crt.new"] {
        fs::write(folder.path().join(draft), "-----BEGIN").unwrap();
    }
    Authority::open(folder.path(), day(0)).unwrap();
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
}

#[test]
fn a_lost_or_foreign_key_is_never_replaced_in_silence() {
    let folder = tempdir().unwrap();
    Authority::open(folder.path(), day(0)).unwrap();
    let refusal = || Authority::open(folder.path(), day(0)).err().unwrap().to_string();
    let key = folder.path().join("ca.key");
    fs::write(&key, rcgen::KeyPair::generate().unwrap().serialize_pem()).unwrap();
    assert!(refusal().contains("ca.crt: it does not belong to ca.key"));
    fs::write(&key, "").unwrap();
    assert!(refusal().contains("ca.key: it holds no"));
    fs::remove_file(&key).unwrap();
    assert!(refusal().contains("ca.key: it is missing"));
}
