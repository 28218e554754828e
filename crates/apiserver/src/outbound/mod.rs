//! The calls that the server makes: to webhooks, token issuers, aggregated APIs, nodes and pods.
//!
//! No call follows a redirect or goes through a proxy.

mod bundle;
mod client;
mod credentials;
mod kubeconfig;
mod pinned;
mod remote;
mod service;
mod webhook;

use std::time::Duration;

pub(crate) use client::{Client, Payload, Trusted, successful};
pub(crate) use credentials::{Credentials, Source};
use http::StatusCode;
pub(crate) use kubeconfig::Keyring;
pub(crate) use remote::Remote;
pub(crate) use service::{SIMULATED_LABEL, ServicePort, Unreachable, authority};
pub(crate) use webhook::Webhook;

/// Why a call gave no usable reply. It reads as what follows "cannot call NAME: ".
#[derive(Debug, thiserror::Error)]
pub(crate) enum CallError {
    /// The address or the authorities cannot be used, so nothing was sent.
    #[error("{0}")]
    Unusable(String),
    #[error(transparent)]
    Unreachable(#[from] Unreachable),
    /// The connection could not be made, or broke.
    #[error("{0}")]
    Connection(String),
    #[error("it did not answer within {0:?}")]
    Timeout(Duration),
    #[error("its reply is larger than {} MiB", client::MAX_REPLY_BYTES >> 20)]
    TooLarge,
    /// Any status but a success.
    #[error("it answered {code}: {quoted:?}")]
    Status {
        code: StatusCode,
        /// The start of the body. It may repeat what was sent, so do not log it after sending a secret.
        quoted: String,
    },
}

impl CallError {
    /// Whether the same call may well succeed a moment later.
    pub(crate) fn is_transient(&self) -> bool {
        match self {
            Self::Connection(_) | Self::Timeout(_) => true,
            Self::Status { code, .. } => code.is_server_error() || *code == StatusCode::TOO_MANY_REQUESTS,
            Self::Unusable(_) | Self::Unreachable(_) | Self::TooLarge => false,
        }
    }

    /// For a log, after a call that has sent a secret.
    pub(crate) fn without_body(self) -> String {
        match self {
            Self::Status { code, .. } => format!("it answered {code}"),
            other => other.to_string(),
        }
    }

    /// Names all the causes, since the outermost says only that a connection failed.
    fn broken(error: &(dyn std::error::Error + 'static)) -> Self {
        let causes = std::iter::successors(Some(error), |error| error.source());
        Self::Connection(Vec::from_iter(causes.map(ToString::to_string)).join(": "))
    }
}

impl From<http::Error> for CallError {
    fn from(cause: http::Error) -> Self {
        Self::Unusable(format!("no request can be made of its address: {cause}"))
    }
}
