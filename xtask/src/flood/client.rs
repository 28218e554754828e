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
use rcgen::{BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::{ClientConfig, RootCertStore};
use serde_json::Value;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::Result;

const HOST: &str = "localhost";
/// What an HTTP/2 stream takes before it stalls.
const STREAM_WINDOW: u32 = 64 << 10;

pub(super) struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    /// Also gives the flags that make a server trust it, and show a certificate from it.
    pub(super) fn new(folder: &Path) -> Result<(Self, Vec<String>)> {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = Self(CertifiedIssuer::self_signed(params, KeyPair::generate()?)?);
        let ((certificate, key), mut flags) = (authority.issue("server", "servers")?, Vec::new());
        for (flag, pem) in [
            ("client-ca-file", authority.0.pem()),
            ("tls-cert-file", certificate.pem()),
            ("tls-private-key-file", key.serialize_pem()),
        ] {
            fs::write(folder.join(flag), pem)?;
            flags.push(format!("--{flag}={}", folder.join(flag).display()));
        }
        Ok((authority, flags))
    }

    fn issue(&self, name: &str, group: &str) -> Result<(Certificate, KeyPair)> {
        let (mut params, key) = (CertificateParams::new([HOST.into()])?, KeyPair::generate()?);
        params.distinguished_name.push(DnType::CommonName, name);
        params.distinguished_name.push(DnType::OrganizationName, group);
        Ok((params.signed_by(&key, &self.0)?, key))
    }

    pub(super) fn caller(&self, name: &str, group: &str, port: u16) -> Result<Caller> {
        let ((certificate, key), mut roots) = (self.issue(name, group)?, RootCertStore::empty());
        roots.add(self.0.der().clone())?;
        #[allow(deprecated, reason = "ring is the only provider in the build")]
        let builder = ClientConfig::builder().with_root_certificates(roots);
        let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        Ok(Caller { config: builder.with_client_auth_cert(vec![certificate.der().clone()], key)?, port })
    }
}

#[derive(Clone)]
pub(super) struct Caller {
    config: ClientConfig,
    port: u16,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Protocol {
    Http1,
    Http2,
}

pub(super) enum Connection {
    Http1(http1::SendRequest<Full<Bytes>>),
    Http2(http2::SendRequest<Full<Bytes>>),
}

impl Caller {
    async fn dial(&self, protocol: &str) -> Result<TlsStream<TcpStream>> {
        let (mut config, socket) = (self.config.clone(), TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).await?);
        config.alpn_protocols = vec![protocol.into()];
        socket.set_nodelay(true)?;
        Ok(TlsConnector::from(Arc::new(config)).connect(HOST.try_into()?, socket).await?)
    }

    pub(super) async fn connect(&self, protocol: Protocol) -> Result<Connection> {
        if protocol == Protocol::Http1 {
            let (sender, connection) = http1::handshake(TokioIo::new(self.dial("http/1.1").await?)).await?;
            tokio::spawn(connection.with_upgrades());
            return Ok(Connection::Http1(sender));
        }
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.initial_stream_window_size(STREAM_WINDOW).initial_connection_window_size(1 << 30);
        let (sender, connection) = builder.handshake(TokioIo::new(self.dial("h2").await?)).await?;
        tokio::spawn(connection);
        Ok(Connection::Http2(sender))
    }
}

impl Connection {
    /// Another handle for streams on the same connection.
    pub(super) fn share(&self) -> Option<Self> {
        match self {
            Self::Http1(_) => None,
            Self::Http2(sender) => Some(Self::Http2(sender.clone())),
        }
    }

    pub(super) async fn send(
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
    pub(super) async fn expect(&mut self, method: Method, path: &str, object: &Value) -> Result<Value> {
        let (head, body) = self.send(method, path, &[], object.to_string().into()).await?.into_parts();
        let reply: Value = serde_json::from_slice(&body.collect().await?.to_bytes())?;
        if head.status.is_success() { Ok(reply) } else { Err(format!("{path}: {}", reply["message"]).into()) }
    }
}
