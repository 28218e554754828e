use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair, SigningKey,
};
use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore};
use setpoint_apiserver::{Config, Tls};
use setpoint_store::Store;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::sync::CancellationToken;
use x509_parser::asn1_rs::{Any, FromDer};

use crate::harness::{Api, config};

pub(crate) struct Authority(pub(crate) CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub(crate) fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    fn roots(&self) -> RootCertStore {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        roots
    }

    pub(crate) fn issue(&self, name: &str, group: &str) -> CertifiedKey {
        self.issue_with(name, group, |_| {})
    }

    /// The same certificate without its version and extensions, as `openssl x509 -req` makes it.
    fn to_version_1(&self, issued: CertifiedKey) -> CertifiedKey {
        let wrap = |tag: u8, content: &[u8]| match u8::try_from(content.len()) {
            Ok(length @ ..128) => [&[tag, length], content].concat(),
            Ok(length) => [&[tag, 0x81, length], content].concat(),
            Err(_) => [&[tag, 0x82], &(content.len() as u16).to_be_bytes()[..], content].concat(),
        };
        let parts = |der: &[u8]| {
            let (mut rest, mut parts) = (Any::from_der(der).unwrap().1.data, Vec::new());
            while let Ok((after, _)) = Any::from_der(rest) {
                parts.push(rest[..rest.len() - after.len()].to_vec());
                rest = after;
            }
            parts
        };
        let whole = parts(&issued.cert[0]);
        let body = wrap(0x30, &parts(&whole[0])[1..7].concat());
        let signature = wrap(0x03, &[vec![0], self.0.key().sign(&body).unwrap()].concat());
        CertifiedKey::new(vec![wrap(0x30, &[body, whole[1].clone(), signature].concat()).into()], issued.key)
    }

    pub(crate) fn issue_with(&self, name: &str, group: &str, adjust: fn(&mut CertificateParams)) -> CertifiedKey {
        let (mut params, key) = (CertificateParams::new(["localhost".into()]).unwrap(), KeyPair::generate().unwrap());
        params.distinguished_name.push(DnType::CommonName, name);
        params.distinguished_name.push(DnType::OrganizationName, group);
        adjust(&mut params);
        let signer = any_supported_type(&PrivateKeyDer::Pkcs8(key.serialize_der().into())).unwrap();
        CertifiedKey::new(vec![params.signed_by(&key, &self.0).unwrap().der().clone()], signer)
    }
}

pub(crate) struct Listening {
    pub(crate) authority: Authority,
    pub(crate) address: SocketAddr,
    pub(crate) shutdown: CancellationToken,
    task: JoinHandle<()>,
}

impl Listening {
    pub(crate) async fn start(config: Config) -> Self {
        Self::on(Api::on(Store::in_memory(), config).await.server).await
    }

    pub(crate) async fn on(server: setpoint_apiserver::ApiServer) -> Self {
        let authority = Authority::new();
        let certificate = Arc::new(SingleCertAndKey::from(authority.issue("server", "none")));
        let tls = Tls { certificate, client_roots: vec![authority.0.der().clone()] };
        let (listener, shutdown) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), CancellationToken::new());
        let (address, stop) = (listener.local_addr().unwrap(), shutdown.clone());
        let task = tokio::spawn(async move { server.serve(listener, tls, stop).await.unwrap() });
        Self { authority, address, shutdown, task }
    }

    pub(crate) fn admin(&self) -> CertifiedKey {
        self.authority.issue("admin", "system:masters")
    }

    pub(crate) async fn dial(&self, protocol: &str, key: Option<CertifiedKey>) -> Option<TlsStream<TcpStream>> {
        // Both versions of TLS get their turn.
        let version = if protocol == "h2" { &rustls::version::TLS13 } else { &rustls::version::TLS12 };
        #[allow(deprecated, reason = "ring is the only provider in the build")]
        let builder =
            ClientConfig::builder_with_protocol_versions(&[version]).with_root_certificates(self.authority.roots());
        let mut config = match key {
            Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![protocol.into()];
        let socket = TcpStream::connect(self.address).await.unwrap();
        TlsConnector::from(Arc::new(config)).connect("localhost".try_into().unwrap(), socket).await.ok()
    }

    pub(crate) async fn send(
        &self,
        protocol: &str,
        key: Option<CertifiedKey>,
        request: http::request::Builder,
    ) -> Option<Response<Incoming>> {
        self.send_with(protocol, key, request, "").await
    }

    pub(crate) async fn send_with(
        &self,
        protocol: &str,
        key: Option<CertifiedKey>,
        request: http::request::Builder,
        body: &'static str,
    ) -> Option<Response<Incoming>> {
        let stream = self.dial(protocol, key).await?;
        let request = request.body(Full::<Bytes>::from(body)).unwrap();
        if protocol == "h2" {
            let (mut sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await.ok()?;
            tokio::spawn(connection);
            sender.send_request(request).await.ok()
        } else {
            let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await.ok()?;
            tokio::spawn(connection.with_upgrades());
            sender.send_request(request).await.ok()
        }
    }
}

fn get(path: &str) -> http::request::Builder {
    Request::get(format!("https://localhost{path}"))
}

#[tokio::test]
async fn only_a_certificate_from_the_authority_opens_the_door() {
    let server = Listening::start(config()).await;
    let admin = server.authority.issue("admin", "system:masters");
    let forged = Authority::new().issue("admin", "system:masters");
    let borrowed = CertifiedKey::new(admin.cert.clone(), forged.key.clone());
    for protocol in ["h2", "http/1.1"] {
        for (key, request, expected) in [
            (Some(admin.clone()), get("/api/v1/secrets"), Some(200)),
            (Some(server.authority.issue("ann", "dev")), get("/api/v1/secrets"), Some(403)),
            (Some(server.authority.issue("ann", "dev")), get("/api/v1"), Some(200)),
            (Some(forged.clone()), get("/version"), Some(401)),
            (Some(borrowed.clone()), get("/version"), None),
            (None, get("/version").header("authorization", "Bearer guess"), Some(401)),
            (None, get("/version").header("authorization", "Basic YTpi"), Some(200)),
            (None, get("/version"), Some(200)),
            (None, get("/readyz"), Some(200)),
            (None, get("/api/v1"), Some(403)),
            (None, get("/openapi/v3"), Some(403)),
        ] {
            let case = format!("{protocol} {:?}", request.uri_ref());
            let code = server.send(protocol, key, request).await.map(|reply| reply.status().as_u16());
            assert_eq!(code, expected, "{case}");
        }
    }
}

#[tokio::test]
async fn anonymous_callers_can_be_shut_out() {
    let mut config = config();
    config.authentication.anonymous = false;
    let server = Listening::start(config).await;
    assert_eq!(server.send("h2", None, get("/version")).await.unwrap().status(), 401);
}

#[tokio::test]
async fn plain_http_is_told_to_use_https() {
    let server = Listening::start(config()).await;
    let (mut socket, mut reply) = (TcpStream::connect(server.address).await.unwrap(), String::new());
    socket.write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
    socket.read_to_string(&mut reply).await.unwrap();
    assert!(reply.starts_with("HTTP/1.0 400") && reply.contains("https://"));
}

#[tokio::test]
async fn a_shutdown_ends_watches_in_good_order() {
    for protocol in ["h2", "http/1.1"] {
        let server = Listening::start(config()).await;
        let admin = server.authority.issue("admin", "system:masters");
        let watch = server.send(protocol, Some(admin), get("/api/v1/pods?watch=1")).await.unwrap();
        server.shutdown.cancel();
        assert!(watch.into_body().collect().await.unwrap().to_bytes().is_empty());
        server.task.await.unwrap();
    }
}

#[tokio::test]
async fn certificates_as_openssl_makes_them_pass_the_same_checks() {
    let (server, stranger) = (Listening::start(config()).await, Authority::new());
    let admin = |authority: &Authority, adjust| authority.issue_with("admin", "system:masters", adjust);
    let old = |authority: &Authority, adjust| authority.to_version_1(admin(authority, adjust));
    let ours = &server.authority;
    for protocol in ["h2", "http/1.1"] {
        let cases = [
            (old(ours, |_| {}), Some(200)),
            (old(&stranger, |_| {}), Some(401)),
            (old(ours, |params| params.not_after = rcgen::date_time_ymd(2001, 1, 1)), Some(401)),
            (old(ours, |params| params.not_before = rcgen::date_time_ymd(4000, 1, 1)), Some(401)),
            (CertifiedKey::new(old(ours, |_| {}).cert, old(ours, |_| {}).key), None),
            (admin(ours, |params| params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained)), Some(200)),
            (admin(&stranger, |params| params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained)), Some(401)),
            (
                admin(ours, |params| {
                    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
                    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
                }),
                Some(401),
            ),
        ];
        for (number, (key, expected)) in cases.into_iter().enumerate() {
            let reply = server.send(protocol, Some(key), get("/api/v1/secrets")).await;
            assert_eq!(reply.map(|reply| reply.status().as_u16()), expected, "{protocol}, case {number}");
        }
    }
}

#[tokio::test]
async fn a_large_reply_is_compressed_only_on_request() {
    let server = Listening::start(config()).await;
    for (path, accepted, is_compressed) in [
        ("/openapi/v3/api/v1", "gzip", true),
        ("/openapi/v3/api/v1", "identity", false),
        ("/api/v1/pods", "gzip", false),
    ] {
        let reply =
            server.send("h2", Some(server.admin()), get(path).header("accept-encoding", accepted)).await.unwrap();
        assert_eq!(reply.headers().contains_key("content-encoding"), is_compressed, "{path} {accepted}");
    }
}

#[tokio::test]
async fn an_event_that_ends_with_a_full_frame_does_not_wait_for_another() {
    let api = Api::start().await;
    let server = Listening::on(api.server.clone()).await;
    let maps = "/api/v1/namespaces/default/configmaps";
    let watch = server.send("h2", Some(server.admin()), get(&format!("{maps}?watch=1&labelSelector=padded"))).await;
    let mut events = watch.unwrap().into_body();
    let mut event_length = async |number: usize, padding: usize| {
        let metadata = serde_json::json!({"name": format!("n{number}"), "labels": {"padded": "yes"}});
        api.create(maps, serde_json::json!({"metadata": metadata, "data": {"a": "a".repeat(padding)}})).await;
        let mut event = Vec::new();
        while !event.ends_with(b"\n") {
            let frame = tokio::time::timeout(std::time::Duration::from_secs(30), events.frame()).await;
            event.extend_from_slice(&frame.expect("it is held back").unwrap().unwrap().into_data().unwrap());
        }
        event.len()
    };
    let unpadded = event_length(0, 0).await;
    for frames in 1..=4 {
        // With its header of nine bytes, a frame that is a little short counts as full too.
        let length = frames * (16 << 10) - 4;
        assert!(event_length(frames, length - unpadded).await.abs_diff(length) <= 4);
    }
}

#[tokio::test]
async fn keys_are_exchanged_on_the_curve_that_a_client_begins_with_unless_that_is_dear_and_it_has_another() {
    use rustls::crypto::ring::kx_group::{SECP256R1, SECP384R1, X25519};

    let server = Listening::start(config()).await;
    for (kx_groups, expected) in [
        (vec![X25519, SECP256R1, SECP384R1], X25519),
        (vec![SECP256R1, SECP384R1], SECP256R1),
        (vec![SECP384R1, X25519], X25519),
        (vec![SECP384R1], SECP384R1),
    ] {
        let provider = rustls::crypto::CryptoProvider { kx_groups, ..(*setpoint_tls::crypto()).clone() };
        let builder = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions();
        let config = builder.unwrap().with_root_certificates(server.authority.roots()).with_no_client_auth();
        let (name, socket) = ("localhost".try_into().unwrap(), TcpStream::connect(server.address).await.unwrap());
        let stream = TlsConnector::from(Arc::new(config)).connect(name, socket).await.unwrap();
        assert_eq!(stream.get_ref().1.negotiated_key_exchange_group().unwrap().name(), expected.name());
    }
}
