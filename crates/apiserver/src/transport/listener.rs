//! Accepting connections, and letting them drain.

use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::server::ResolvesServerCert;
use setpoint_tls::Serving;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::connection::{self, Door};
use super::wire::PLACES_FOR_LONG_HEADS;
use crate::authn::Trust;
use crate::flow::Deliveries;
use crate::{ApiServer, BoxError};

/// Further connections are closed at once.
const MAX_CONNECTIONS: usize = 32_768;
/// How long requests get to finish at shutdown.
const DRAIN: Duration = Duration::from_secs(2);
/// The pause after a failed accept, which mostly means that the process is out of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);

/// What the server shows and trusts in a TLS handshake.
pub struct Tls {
    /// Asked for each connection, so the certificate can change while the server runs.
    pub certificate: Arc<dyn ResolvesServerCert>,
    /// The authorities whose client certificates name a user.
    pub client_roots: Vec<CertificateDer<'static>>,
}

/// The TLS settings cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("cannot set up TLS: {0}")]
pub struct ServeError(BoxError);

impl ApiServer {
    /// Serves HTTPS until `shutdown`. Then it ends all watches, and gives other requests two seconds to finish.
    pub async fn serve(&self, listener: TcpListener, tls: Tls, shutdown: CancellationToken) -> Result<(), ServeError> {
        let door = Arc::new(self.door(tls).map_err(ServeError)?);
        let mut connections = JoinSet::new();
        let mut sweeper = JoinSet::new();
        let deliveries = door.deliveries.clone();
        sweeper.spawn(async move { deliveries.sweep().await });
        loop {
            tokio::select! {
                () = shutdown.cancelled() => break,
                Some(_) = connections.join_next() => {}
                accepted = listener.accept() => match accepted {
                    Ok((socket, peer)) if connections.len() < MAX_CONNECTIONS => {
                        connections.spawn(connection::serve(socket, peer.ip(), door.clone(), shutdown.child_token()));
                    }
                    Ok((_, peer)) => tracing::debug!(%peer, "over the limit of {MAX_CONNECTIONS} connections"),
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept a connection");
                        tokio::time::sleep(ACCEPT_PAUSE).await;
                    }
                },
            }
        }
        drop(listener);
        let _ = tokio::time::timeout(DRAIN, async { while connections.join_next().await.is_some() {} }).await;
        connections.shutdown().await;
        if let Some(auditor) = &self.0.auditor {
            auditor.flush().await;
        }
        Ok(())
    }

    fn door(&self, tls: Tls) -> Result<Door, BoxError> {
        let provider = super::crypto();
        let proxy_roots = self.0.config.front_proxy.roots()?;
        // A Go client shows its certificate only if the handshake names its authority.
        let handshake = Arc::new(Trust::new(&[&tls.client_roots[..], &proxy_roots].concat(), &provider)?);
        let trust = Trust::new(&tls.client_roots, &provider)?;
        let proxy_trust = (!proxy_roots.is_empty()).then(|| Trust::new(&proxy_roots, &provider)).transpose()?;
        let serving = Serving::new(|builder| {
            let mut config =
                builder.with_client_cert_verifier(handshake.clone()).with_cert_resolver(tls.certificate.clone());
            config.alpn_protocols = vec![connection::HTTP2.into(), b"http/1.1".into()];
            // Kubernetes' clients keep their connections and never resume one.
            config.send_tls13_tickets = 0;
            config
        })?;
        let deliveries = Deliveries::new(self.0.config.overload.request_timeout);
        let long_heads = Arc::new(Semaphore::new(PLACES_FOR_LONG_HEADS));
        Ok(Door { server: self.0.clone(), serving, trust, proxy_trust, deliveries, long_heads })
    }
}
