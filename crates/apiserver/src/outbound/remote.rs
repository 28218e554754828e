//! A party at an address that the server's own configuration gives.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Uri};

use super::bundle::Bundle;
use super::client::{Client, Trusted};
use super::{CallError, Credentials, kubeconfig};
use crate::config_file::{ConfigError, ConfigFile};

/// Clones share their connections. None is made before the first call.
#[derive(Clone, Debug)]
pub(crate) struct Remote {
    url: Uri,
    client: Arc<Client>,
}

impl Remote {
    /// The server of the file's current context. It may be plain HTTP, which gets no credentials.
    pub(crate) fn from_kubeconfig(file: &ConfigFile) -> Result<Self, ConfigError> {
        let (server, client) = kubeconfig::read(file)?;
        let url = parse(&server, &["https", "http"]).map_err(|cause| file.error(cause))?;
        Ok(Self { url, client: client.into() })
    }

    /// With an empty `ca_pem`, the machine's own authorities are trusted.
    pub(crate) fn trusting(url: &str, ca_pem: &[u8]) -> Result<Self, CallError> {
        if !ca_pem.is_empty() && Bundle::new(ca_pem).is_err() {
            return Err(CallError::Unusable("its certificate authority holds no PEM certificate".into()));
        }
        let client = Client::new(Trusted::bundle(ca_pem), None, Credentials::default());
        Ok(Self { url: parse(url, &["https"])?, client: client.into() })
    }

    /// Sends JSON, and gives the body of a successful reply.
    pub(crate) async fn post(&self, json: impl Into<Bytes>, timeout: Duration) -> Result<Bytes, CallError> {
        self.client.call(Request::builder().uri(&self.url), Some(json.into()), timeout).await
    }

    /// Gets any HTTPS address, under the same trust, and gives the body of a successful reply.
    pub(crate) async fn get(&self, url: &str, timeout: Duration) -> Result<Bytes, CallError> {
        self.client.call(Request::builder().uri(parse(url, &["https"])?), None, timeout).await
    }
}

pub(super) fn parse(url: &str, schemes: &[&str]) -> Result<Uri, CallError> {
    if url.split('/').nth(2).is_some_and(|authority| authority.contains('@')) {
        return Err(CallError::Unusable("its address must not hold a user or a password".into()));
    }
    let parsed = url.parse::<Uri>().ok().filter(|url| url.scheme_str().is_some_and(|it| schemes.contains(&it)));
    parsed.ok_or_else(|| CallError::Unusable(format!("{url:?} is not an {} URL", schemes.join(" or "))))
}
