//! An HTTPS server on loopback, to stand in for a webhook, an issuer or an aggregated API.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::{HeaderMap, Method, Request, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rcgen::{CertificateParams, DnType, KeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::task::{JoinHandle, JoinSet};
use tokio_rustls::TlsAcceptor;

/// What its kubeconfig file's user sends.
pub(crate) const TOKEN: &str = "the-remote's-token";

pub(crate) type Answer = Response<UnsyncBoxBody<Bytes, Infallible>>;

/// Its certificate names `127.0.0.1` and `hook.default.svc`. It stops when dropped.
pub(crate) struct Remote {
    pub(crate) port: u16,
    pub(crate) ca_pem: String,
    calls: Arc<Mutex<Vec<Called>>>,
    folder: TempDir,
    task: JoinHandle<()>,
}

#[derive(Clone, Debug)]
pub(crate) struct Called {
    pub(crate) method: Method,
    pub(crate) path: String,
    pub(crate) query: String,
    pub(crate) headers: HeaderMap,
    /// `null` unless it is JSON.
    pub(crate) body: Value,
    /// Whether the caller showed `client.crt`.
    pub(crate) has_certificate: bool,
    pub(crate) upgrade: OnUpgrade,
}

pub(crate) fn answer(code: u16, body: Value) -> Answer {
    let response = Response::builder().status(StatusCode::from_u16(code).unwrap());
    response.header("content-type", "application/json").body(Full::from(body.to_string()).boxed_unsync()).unwrap()
}

impl Remote {
    /// Answers every call with 200 and this JSON.
    pub(crate) async fn answering(reply: impl Fn(&Called) -> Value + Send + Sync + 'static) -> Self {
        Self::start(move |called| std::future::ready(answer(200, reply(&called)))).await
    }

    /// For any other status, and for an answer that comes late or never.
    pub(crate) async fn start<F>(reply: impl Fn(Called) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Answer> + Send + 'static,
    {
        let folder = tempfile::tempdir().unwrap();
        let (acceptor, ca_pem) = acceptor(&folder);
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (port, calls) = (listener.local_addr().unwrap().port(), Arc::<Mutex<Vec<Called>>>::default());
        let shared = Arc::new((reply, calls.clone()));
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                let (handshake, shared) = (acceptor.accept(socket), shared.clone());
                connections.spawn(async move {
                    let Ok(stream) = handshake.await else { return };
                    let has_certificate = stream.get_ref().1.peer_certificates().is_some();
                    let service = service_fn(|request| async {
                        let called = Called::read(request, has_certificate).await?;
                        shared.1.lock().push(called.clone());
                        Ok::<_, hyper::Error>(shared.0(called).await)
                    });
                    let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).with_upgrades().await;
                });
            }
        });
        Self { port, ca_pem, calls, folder, task }
    }

    pub(crate) fn url(&self, path: &str) -> String {
        format!("https://127.0.0.1:{}{path}", self.port)
    }

    /// As an object's `caBundle`.
    pub(crate) fn ca_bundle(&self) -> String {
        STANDARD.encode(&self.ca_pem)
    }

    /// `ca.crt`, `client.crt` or `client.key`; or a place for a file of the test's own.
    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A file that leads to `path` here, with [`TOKEN`] and `client.crt`.
    pub(crate) fn kubeconfig(&self, path: &str) -> PathBuf {
        let user = json!({"token": TOKEN, "client-certificate": "client.crt", "client-key": "client.key"});
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "it",
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "clusters": [{"name": "it", "cluster": {"server": self.url(path), "certificate-authority": "ca.crt"}}],
            "users": [{"name": "it", "user": user}],
        });
        let file = self.file(&format!("kubeconfig{}", path.replace('/', "-")));
        std::fs::write(&file, config.to_string()).unwrap();
        file
    }

    /// All calls so far, the oldest first.
    pub(crate) fn calls(&self) -> Vec<Called> {
        self.calls.lock().clone()
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Called {
    async fn read(mut request: Request<Incoming>, has_certificate: bool) -> Result<Self, hyper::Error> {
        let upgrade = hyper::upgrade::on(&mut request);
        let (head, body) = request.into_parts();
        let body = serde_json::from_slice(&body.collect().await?.to_bytes()).unwrap_or_default();
        let (path, query) = (head.uri.path().into(), head.uri.query().unwrap_or_default().into());
        Ok(Self { method: head.method, path, query, headers: head.headers, body, has_certificate, upgrade })
    }
}

fn acceptor(folder: &TempDir) -> (TlsAcceptor, String) {
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".into(), "hook.default.svc".into()]).unwrap();
    let (mut params, client_key) = (CertificateParams::default(), KeyPair::generate().unwrap());
    params.distinguished_name.push(DnType::CommonName, "caller");
    let client = params.self_signed(&client_key).unwrap();
    let files = [("ca.crt", own.cert.pem()), ("client.crt", client.pem()), ("client.key", client_key.serialize_pem())];
    for (name, pem) in files {
        std::fs::write(folder.path().join(name), pem).unwrap();
    }
    let mut roots = RootCertStore::empty();
    roots.add(client.der().clone()).unwrap();
    let key = PrivateKeyDer::Pkcs8(own.signing_key.serialize_der().into());
    #[allow(deprecated, reason = "ring is the only provider in the build")]
    let tls = ServerConfig::builder()
        .with_client_cert_verifier(WebPkiClientVerifier::builder(roots.into()).allow_unauthenticated().build().unwrap())
        .with_single_cert(vec![own.cert.der().clone()], key);
    (TlsAcceptor::from(Arc::new(tls.unwrap())), own.cert.pem())
}
