//! Finds the cluster's authority from its hash, before anything secret is sent.
//!
//! The server presents the authority's certificate after its own. So this needs no request, and works where anonymous
//! ones are turned off.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::{CertificateDer, ServerName};
use setpoint_tls::Pin;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::words::pin_of;
use super::{JoinError, ServerUrl};
use crate::pki::OWN_NAME;

const PATIENCE: Duration = Duration::from_secs(15);

/// A server, and the authority that must have signed its certificate.
#[derive(Clone, Debug)]
pub(crate) struct Trusted {
    pub(super) server: ServerUrl,
    /// As PEM.
    pub(super) authority: String,
}

/// This only learns the authority's certificate. Every later connection verifies the server against it.
pub(crate) async fn recognise(server: ServerUrl, pin: Pin) -> Result<Trusted, JoinError> {
    let chain = tokio::time::timeout(PATIENCE, chain_of(&server)).await;
    let chain = chain.unwrap_or_else(|_| Err(format!("no answer within {PATIENCE:?}").into()));
    let chain = chain.map_err(|cause| JoinError::Unreachable(server.clone(), cause.to_string()))?;
    match chain.iter().skip(1).find(|certificate| pin_of(certificate) == Some(pin)) {
        Some(authority) => Ok(Trusted { server, authority: pem(authority) }),
        None => Err(JoinError::Stranger(server)),
    }
}

async fn chain_of(
    server: &ServerUrl,
) -> Result<Vec<CertificateDer<'static>>, Box<dyn std::error::Error + Send + Sync>> {
    let config = setpoint_tls::client(setpoint_tls::anyone())?;
    let socket = TcpStream::connect((server.host.as_str(), server.port)).await?;
    let stream = TlsConnector::from(Arc::new(config)).connect(ServerName::try_from(OWN_NAME)?, socket).await?;
    Ok(stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec())
}

fn pem(certificate: &[u8]) -> String {
    let lines = String::from_iter(certificate.chunks(48).map(|chunk| BASE64_STANDARD.encode(chunk) + "\n"));
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}
