//! Callers with certificates of their own, and their connections on loopback.

use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use serde_json::Value;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const HOST: &str = "localhost";
/// What an HTTP/2 stream takes before it stalls, unless the caller says otherwise.
const STREAM_WINDOW: u32 = 64 << 10;

/// A certificate and its key, in PEM.
pub struct Identity {
    pub certificate: String,
    pub key: String,
}

/// On P-256, as Setpoint's own are. rcgen's default is P-384, which makes a handshake many times dearer.
fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

/// A new private key and its public key, in PEM.
pub fn new_keys() -> Result<[String; 2]> {
    let key = new_key()?;
    Ok([key.serialize_pem(), key.public_key_pem()])
}

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    pem: String,
}

impl Authority {
    /// Also gives the flags that make a server trust it, and show a certificate from it.
    pub fn new(folder: &Path) -> Result<(Self, Vec<String>)> {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let key = new_key()?;
        let authority = Self { pem: params.self_signed(&key)?.pem(), issuer: Issuer::new(params, key) };
        let (Identity { certificate, key }, mut flags) = (authority.issue("server", "servers")?, Vec::new());
        for (flag, pem) in
            [("client-ca-file", authority.pem()), ("tls-cert-file", certificate), ("tls-private-key-file", key)]
        {
            fs::write(folder.join(flag), pem)?;
            flags.push(format!("--{flag}={}", folder.join(flag).display()));
        }
        Ok((authority, flags))
    }

    /// The one that `setpoint up` has made in its data folder.
    pub fn open(data: &Path) -> Result<Self> {
        let (pem, key) = (fs::read_to_string(data.join("ca.crt"))?, fs::read_to_string(data.join("ca.key"))?);
        Ok(Self { issuer: Issuer::from_ca_cert_pem(&pem, KeyPair::from_pem(&key)?)?, pem })
    }

    pub fn pem(&self) -> String {
        self.pem.clone()
    }

    /// Good for a client, and for a server on `localhost`.
    pub fn issue(&self, name: &str, group: &str) -> Result<Identity> {
        let (mut params, key) = (CertificateParams::new([HOST.into()])?, new_key()?);
        params.distinguished_name.push(DnType::CommonName, name);
        params.distinguished_name.push(DnType::OrganizationName, group);
        Ok(Identity { certificate: params.signed_by(&key, &self.issuer)?.pem(), key: key.serialize_pem() })
    }

    pub fn caller(&self, name: &str, group: &str, port: u16) -> Result<Caller> {
        Caller::new(&self.pem(), &self.issue(name, group)?, port)
    }
}

#[derive(Clone)]
pub struct Caller {
    config: ClientConfig,
    port: u16,
    stream_window: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Http1,
    Http2,
}

pub enum Connection {
    Http1(http1::SendRequest<Full<Bytes>>),
    Http2(http2::SendRequest<Full<Bytes>>),
}

impl Caller {
    /// Trusts the authorities in the PEM text `roots`.
    pub fn new(roots: &str, identity: &Identity, port: u16) -> Result<Self> {
        let certificates =
            |pem: &str| CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<std::result::Result<Vec<_>, _>>();
        let mut store = RootCertStore::empty();
        certificates(roots)?.into_iter().try_for_each(|root| store.add(root))?;
        // In the order of Go's clients. rustls would offer P-384 first, which is many times dearer.
        let kx_groups = vec![ring::kx_group::X25519, ring::kx_group::SECP256R1, ring::kx_group::SECP384R1];
        #[allow(deprecated, reason = "ring is the only provider in the build")]
        let provider = CryptoProvider { kx_groups, ..ring::default_provider() };
        let builder = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
        let builder = builder.with_root_certificates(store);
        let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes())?;
        let config = builder.with_client_auth_cert(certificates(&identity.certificate)?, key)?;
        Ok(Self { config, port, stream_window: STREAM_WINDOW })
    }

    pub fn with_stream_window(self, stream_window: u32) -> Self {
        Self { stream_window, ..self }
    }

    /// A bare TLS connection that offers `protocol`.
    pub async fn dial(&self, protocol: &str) -> Result<TlsStream<TcpStream>> {
        let (mut config, socket) = (self.config.clone(), TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).await?);
        config.alpn_protocols = vec![protocol.into()];
        socket.set_nodelay(true)?;
        Ok(TlsConnector::from(Arc::new(config)).connect(HOST.try_into()?, socket).await?)
    }

    pub async fn connect(&self, protocol: Protocol) -> Result<Connection> {
        if protocol == Protocol::Http1 {
            let (sender, connection) = http1::handshake(TokioIo::new(self.dial("http/1.1").await?)).await?;
            tokio::spawn(connection.with_upgrades());
            return Ok(Connection::Http1(sender));
        }
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.initial_stream_window_size(self.stream_window).initial_connection_window_size(1 << 30);
        let (sender, connection) = builder.handshake(TokioIo::new(self.dial("h2").await?)).await?;
        tokio::spawn(connection);
        Ok(Connection::Http2(sender))
    }
}

impl Connection {
    /// Another handle for streams on the same connection.
    pub fn share(&self) -> Option<Self> {
        match self {
            Self::Http1(_) => None,
            Self::Http2(sender) => Some(Self::Http2(sender.clone())),
        }
    }

    pub async fn send(
        &mut self,
        method: Method,
        path: &str,
        headers: &[(&str, &str)],
        body: Bytes,
    ) -> Result<Response<Incoming>> {
        let request = Request::builder().method(method);
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        Ok(match self {
            Self::Http1(sender) => {
                sender.ready().await?;
                sender.send_request(request.uri(path).header("host", HOST).body(body.into())?).await?
            }
            Self::Http2(sender) => {
                sender.ready().await?;
                sender.send_request(request.uri(format!("https://{HOST}{path}")).body(body.into())?).await?
            }
        })
    }

    /// Gives the object that a successful write answers with.
    pub async fn expect(&mut self, method: Method, path: &str, object: &Value) -> Result<Value> {
        let (head, body) = self.send(method, path, &[], object.to_string().into()).await?.into_parts();
        let reply: Value = serde_json::from_slice(&body.collect().await?.to_bytes())?;
        if head.status.is_success() { Ok(reply) } else { Err(format!("{path}: {}", reply["message"]).into()) }
    }
}
