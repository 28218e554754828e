//! One connection to one server. No request is ever sent twice.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::Result;

#[derive(Clone)]
pub(crate) struct Endpoint {
    address: SocketAddr,
    tls: TlsConnector,
}

impl Endpoint {
    /// Takes only the credentials from the kubeconfig, so that no request can leave the test's own addresses.
    pub(crate) fn new(address: SocketAddr, kubeconfig: &Path) -> Result<Self> {
        let text = fs::read_to_string(kubeconfig).map_err(|cause| format!("{}: {cause}", kubeconfig.display()))?;
        let pem = |key: &str| -> Result<Vec<u8>> {
            let value = text.lines().find_map(|line| line.trim().strip_prefix(key)?.strip_prefix(": "));
            Ok(BASE64_STANDARD.decode(value.ok_or_else(|| format!("the kubeconfig has no {key}"))?)?)
        };
        let certificates = |key| -> Result<Vec<_>> {
            Ok(CertificateDer::pem_slice_iter(&pem(key)?).collect::<std::result::Result<_, _>>()?)
        };
        let mut roots = RootCertStore::empty();
        certificates("certificate-authority-data")?.into_iter().try_for_each(|root| roots.add(root))?;
        let key = PrivateKeyDer::from_pem_slice(&pem("client-key-data")?)?;
        #[allow(deprecated, reason = "ring is the only provider in the build")]
        let builder = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let builder = builder.with_safe_default_protocol_versions()?.with_root_certificates(roots);
        let config = builder.with_client_auth_cert(certificates("client-certificate-data")?, key)?;
        Ok(Self { address, tls: Arc::new(config).into() })
    }

    async fn connect(&self) -> Result<SendRequest<Full<Bytes>>> {
        let socket = TcpStream::connect(self.address).await?;
        socket.set_nodelay(true)?;
        let stream = self.tls.connect(self.address.ip().into(), socket).await?;
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(sender)
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum Reply {
    Status(u16, Bytes),
    /// There was no connection to send the request on.
    Unsent(String),
    /// The server may have got it.
    Broken(String),
}

pub(crate) struct Connection {
    endpoint: Endpoint,
    /// For connecting, and again for the reply.
    patience: Duration,
    sender: Option<SendRequest<Full<Bytes>>>,
}

impl Connection {
    pub(crate) fn new(endpoint: &Endpoint, patience: Duration) -> Self {
        Self { endpoint: endpoint.clone(), patience, sender: None }
    }

    pub(crate) async fn call(&mut self, method: Method, path: &str, body: String) -> Reply {
        let (head, body) = match self.open(method, path, body).await {
            Ok(response) => response.into_parts(),
            Err(reply) => return reply,
        };
        match within(self.patience, async { Ok(body.collect().await?) }).await {
            Ok(body) => Reply::Status(head.status.as_u16(), body.to_bytes()),
            Err(cause) => {
                self.sender = None;
                Reply::Broken(cause)
            }
        }
    }

    /// Returns as soon as the reply begins.
    pub(crate) async fn open(
        &mut self,
        method: Method,
        path: &str,
        body: String,
    ) -> std::result::Result<Response<Incoming>, Reply> {
        let (kept, endpoint) = (self.sender.take(), &self.endpoint);
        let ready = async {
            if let Some(mut sender) = kept
                && sender.ready().await.is_ok()
            {
                return Ok(sender);
            }
            endpoint.connect().await
        };
        let mut sender = within(self.patience, ready).await.map_err(Reply::Unsent)?;
        let request = Request::builder().method(method).uri(path).header("host", endpoint.address.to_string());
        let request = request.header("content-type", "application/json");
        let send = async { Ok(sender.send_request(request.body(body.into())?).await?) };
        let response = within(self.patience, send).await.map_err(Reply::Broken)?;
        self.sender = Some(sender);
        Ok(response)
    }
}

async fn within<T>(patience: Duration, work: impl Future<Output = Result<T>>) -> std::result::Result<T, String> {
    timeout(patience, work).await.map_err(|_| "timed out")?.map_err(|cause| cause.to_string())
}
