//! The HTTPS port of a role other than the API server: a node, the controllers or the scheduler.
//!
//! ```text
//! connection ─▶ [Routes]: which [Right] does this take? ─▶ guard: who, and may they? ─▶ [Routes]: the answer
//! ```
//!
//! The port keeps no users and no roles. It asks the API server, with a TokenReview and a SubjectAccessReview.

#![warn(missing_docs)]

mod connection;
mod guard;
pub mod reply;
mod tls;

use std::convert::Infallible;
use std::sync::Arc;

use http::request::Parts;
use rcgen::KeyPair;
use rustls::sign::CertifiedKey;
use setpoint_reconcile::Client;
use setpoint_tls::Pin;
use tokio::net::TcpListener;

use crate::connection::Peer;
use crate::guard::Guard;
pub use crate::guard::Right;
use crate::reply::{Refusal, Response};
use crate::tls::Tls;

/// Whom a port trusts, and what it shows.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The authorities that sign callers' certificates, as PEM. Without any, only tokens are accepted.
    pub client_authorities: Vec<u8>,
    /// What the port shows, instead of a certificate that it signs itself.
    pub certificate: Option<Arc<CertifiedKey>>,
}

/// What a port signs its own certificate with, if it is given none.
#[derive(Debug, Default)]
pub struct SelfSigned {
    /// Without one, a key is made, and kept only in memory.
    pub key: Option<KeyPair>,
    /// The host names and addresses that the certificate is for.
    pub names: Vec<String>,
}

/// A certificate, key or authority cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct TlsError(String);

impl TlsError {
    fn new(cause: impl ToString) -> Self {
        Self(cause.to_string())
    }
}

/// What a role serves.
pub trait Routes: Send + Sync + 'static {
    /// What the caller of this request must have. `None` lets anybody in.
    fn right<'a>(&'a self, head: &'a Parts) -> Option<Right<'a>>;

    /// Is called only once the caller has been found to have that right.
    fn answer(self: &Arc<Self>, head: &Parts) -> impl Future<Output = Result<Response, Refusal>> + Send;
}

/// A port that is ready to serve.
pub struct Port {
    listener: TcpListener,
    tls: Tls,
}

impl Port {
    /// Callers wait in the listener's backlog until [`Port::serve`].
    pub fn new(listener: TcpListener, settings: &Settings, own: SelfSigned) -> Result<Self, TlsError> {
        Ok(Self { listener, tls: Tls::new(settings, own)? })
    }

    /// The hash of the key that it shows.
    pub fn pin(&self) -> Pin {
        self.tls.pin
    }

    /// `client` asks for the reviews. Dropping the future closes every connection that was not upgraded.
    pub async fn serve(self, client: &Client, routes: Arc<impl Routes>) -> Infallible {
        let door = Door { guard: Guard::new(client, self.tls.trust), routes };
        connection::listen(self.listener, self.tls.serving, Arc::new(door)).await
    }
}

/// What all connections share.
struct Door<R> {
    guard: Guard,
    routes: Arc<R>,
}

impl<R: Routes> Door<R> {
    async fn answer(&self, peer: &Peer, head: &Parts) -> Result<Response, Refusal> {
        if let Some(right) = self.routes.right(head) {
            let user = self.guard.identify(&peer.chain, &head.headers).await?;
            self.guard.require(&user, right).await?;
            peer.known.cancel();
        }
        self.routes.answer(head).await
    }
}
