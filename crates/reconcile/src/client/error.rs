//! Why a request failed.

use std::time::Duration;

use setpoint_api::json;
use setpoint_api::meta::v1::Status;

use crate::backoff::spread;

/// Why a request failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The server refused it.
    #[error("{}", .0.message)]
    Refused(Box<Status>),
    /// It, or its answer, was lost on the way. A write may still have happened.
    #[error("cannot reach the API server: {}", root_cause(.0.as_ref()))]
    Transport(Box<dyn std::error::Error + Send + Sync>),
    /// No answer came in time. A write may still have happened.
    #[error("the API server did not answer within {0:?}")]
    Timeout(Duration),
    /// It was not sent.
    #[error("cannot make the request: {0}")]
    Request(String),
    /// The answer was not what the API promises.
    #[error("cannot read the API server's answer: {0}")]
    Reply(String),
}

impl Error {
    /// What the server said, if it refused.
    pub fn status(&self) -> Option<&Status> {
        match self {
            Self::Refused(status) => Some(status),
            _ => None,
        }
    }

    /// The HTTP status code, if the server refused.
    pub fn code(&self) -> Option<i32> {
        self.status().map(|status| status.code)
    }

    /// Whether the object, its namespace or its resource does not exist.
    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// Whether the write was based on an old view: the object has changed, been replaced, or already exists.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// Whether a create was refused because its namespace is being deleted.
    pub fn is_namespace_terminating(&self) -> bool {
        self.has_cause("NamespaceTerminating")
    }

    /// How long a server that is too busy has asked to be left alone, up to a minute. Up to half as much again is
    /// added, so that those who were turned away together do not return together.
    pub fn retry_after(&self) -> Option<Duration> {
        let details = self.status().filter(|status| status.code == 429)?.details.as_deref()?;
        Some(spread(Duration::from_secs(u64::try_from(details.retry_after_seconds).ok()?.min(60))))
    }

    /// Whether a write that ended this way may have happened all the same.
    pub(crate) fn leaves_doubt(&self) -> bool {
        matches!(self, Self::Transport(_) | Self::Timeout(_)) || self.code().is_some_and(|code| code >= 500)
    }

    /// Whether a watch cannot go on from its version, which the server has forgotten or never had.
    pub(crate) fn needs_new_list(&self) -> bool {
        self.code() == Some(410) || self.has_cause("ResourceVersionTooLarge")
    }

    pub(crate) fn has_cause(&self, reason: &str) -> bool {
        let details = self.status().and_then(|status| status.details.as_deref());
        details.is_some_and(|details| details.causes.iter().any(|cause| cause.reason == reason))
    }

    /// Proxies and load balancers refuse too, and not with a `Status`.
    pub(super) fn refusal(code: http::StatusCode, body: &[u8]) -> Self {
        let mut status = json::from_slice::<Status>(body).unwrap_or_default();
        status.code = code.as_u16().into();
        if status.message.is_empty() {
            let text: String = String::from_utf8_lossy(body).trim().chars().take(200).collect();
            status.message = format!("the API server answered {code}: {text:?}");
        }
        Self::Refused(Box::new(status))
    }

    pub(crate) fn reply(error: impl std::fmt::Display) -> Self {
        Self::Reply(error.to_string())
    }
}

/// The outer layers of a transport's error say little more than "client error".
pub fn root_cause<'a>(mut error: &'a (dyn std::error::Error + 'static)) -> &'a dyn std::error::Error {
    while let Some(source) = error.source() {
        error = source;
    }
    error
}
