//! Who is calling.
//!
//! A request's credentials are tried in Kubernetes' order: a front proxy's word, a client certificate, a bearer token,
//! a token in a WebSocket subprotocol. The first that is accepted decides, even if an earlier one was refused. Only a
//! request that shows none at all is anonymous.

pub(crate) mod bearer;
mod bootstrap;
mod certificate;
mod chain;
mod front_proxy;
mod headers;
pub(crate) mod impersonation;
pub(crate) mod jwt;
mod lapsed;
mod oidc;
pub(crate) mod service_account;
mod token_file;
mod trust;
mod webhook;

use std::any::Any;
use std::sync::Arc;

pub(crate) use certificate::Credentials;
pub(crate) use chain::{Bearer, Fingerprint, Shown, Verdict, bearer_of};
pub use front_proxy::FrontProxy;
pub(crate) use front_proxy::Proxy;
pub use oidc::{Oidc, OidcFlags};
pub use service_account::{ServiceAccountTokens, TokenKeys, TokenSigner};
use setpoint_api::{Kind, Time};
use setpoint_kinds::admission::Lookup;
pub use token_file::TokenFile;
pub(crate) use trust::Trust;
pub use webhook::TokenWebhook;

use crate::User;
use crate::dispatch::{Inquiry, Origin};
use crate::error::ApiError;
use crate::server::Shared;

/// Which credentials the server accepts, besides client certificates.
#[derive(Clone, Debug)]
pub struct Authentication {
    /// Whether a caller without credentials is `system:anonymous`, and not refused outright.
    pub anonymous: bool,
    /// If there are any, the only paths at which that holds.
    pub anonymous_paths: Vec<String>,
    /// A token must be meant for one of these. If there are none, for one of the ServiceAccounts' issuers.
    pub audiences: Vec<String>,
    /// Tokens that never change.
    pub token_file: TokenFile,
    /// The tokens that this server issues.
    pub service_accounts: ServiceAccountTokens,
    /// Whether the tokens that bootstrap Secrets describe are accepted.
    pub bootstrap_tokens: bool,
    /// Whether a node that was off when its certificate expired may still ask for a new one with it.
    pub lapsed_nodes: bool,
    /// Tokens from OpenID Connect issuers.
    pub oidc: Oidc,
    /// Who is asked about all other tokens.
    pub webhook: TokenWebhook,
}

impl Default for Authentication {
    fn default() -> Self {
        Self {
            anonymous: true,
            anonymous_paths: Vec::new(),
            audiences: Vec::new(),
            token_file: TokenFile::default(),
            service_accounts: ServiceAccountTokens::default(),
            bootstrap_tokens: false,
            lapsed_nodes: false,
            oidc: Oidc::default(),
            webhook: TokenWebhook::default(),
        }
    }
}

impl Authentication {
    fn admits_strangers_to(&self, path: &str) -> bool {
        self.anonymous && (self.anonymous_paths.is_empty() || self.anonymous_paths.iter().any(|open| open == path))
    }

    /// The names that this server has in tokens.
    pub(crate) fn audiences(&self) -> &[String] {
        if self.audiences.is_empty() { &self.service_accounts.issuers } else { &self.audiences }
    }
}

/// The user whose credentials a request carries.
pub(crate) async fn identify(server: &Arc<Shared>, inquiry: &Inquiry<'_>) -> Result<User, ApiError> {
    let (credentials, proxy) = match inquiry.origin {
        Origin::Inside(user) => return Ok(user.clone()),
        Origin::Network { credentials, proxy, .. } => (credentials, proxy),
    };
    let (headers, now, mut refusal) = (&inquiry.head.headers, Time::now(), None);
    // The last refusal is the one to report: whoever sends a token means to use it.
    let mut accepted =
        |outcome: Result<Option<User>, ApiError>| outcome.map_err(|error| refusal = Some(error)).unwrap_or_default();
    let proxied = proxy.and_then(|proxy| accepted(proxy.user(&server.config.front_proxy, headers, now)));
    if let Some(user) = proxied.or_else(|| accepted(credentials.user(now))) {
        return Ok(user);
    }
    if let Some(user) = accepted(by_token(server, inquiry, bearer::in_header(headers, &inquiry.notes)).await) {
        return Ok(user);
    }
    if let Some(user) = accepted(by_token(server, inquiry, bearer::in_subprotocol(headers)).await) {
        return Ok(user);
    }
    if let Some(node) = lapsed::node(server, inquiry, credentials) {
        return Ok(node);
    }
    match refusal {
        Some(refusal) => Err(refusal),
        None if server.config.authentication.admits_strangers_to(inquiry.path) => Ok(User::anonymous()),
        None => Err(ApiError::unauthorized("a client certificate or a bearer token is needed")),
    }
}

async fn by_token(
    server: &Arc<Shared>,
    inquiry: &Inquiry<'_>,
    found: Result<Option<impl AsRef<str>>, &str>,
) -> Result<Option<User>, ApiError> {
    let Some(token) = found.map_err(ApiError::unauthorized)? else { return Ok(None) };
    let audiences = server.config.authentication.audiences();
    let bearer = bearer_of(server, Shown { token: token.as_ref(), audiences, notes: &inquiry.notes }).await;
    bearer.map(|bearer| Some(bearer.user)).map_err(ApiError::unauthorized)
}

/// A stored object that a token depends on, unless it is being deleted.
fn living<K: Kind>(server: &Shared, namespace: &str, name: &str) -> Option<Arc<K>> {
    let found = server.get(K::RESOURCE, namespace, name).filter(|found| !found.metadata().is_deleting())?;
    (found as Arc<dyn Any + Send + Sync>).downcast().ok()
}
