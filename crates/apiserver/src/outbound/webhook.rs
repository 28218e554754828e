//! Calling a webhook that an object names, at a URL or behind a Service.

use std::time::Duration;

use bytes::Bytes;
use http::Request;
use setpoint_api::{admissionregistration, apiextensions};

use super::client::{Client, Trusted};
use super::service::ServicePort;
use super::{CallError, Credentials, Keyring, remote};
use crate::server::Shared;

/// It keeps its connections open between calls, and makes none before the first.
#[derive(Debug)]
pub(crate) struct Webhook {
    service: Option<ServicePort>,
    /// A URL, or a path at the Service.
    target: String,
    client: Client,
}

/// The two groups have the same fields in types of their own.
macro_rules! from_client_config {
    ($($group:ident),*) => {$(
        impl From<&$group::v1::WebhookClientConfig> for Webhook {
            fn from(config: &$group::v1::WebhookClientConfig) -> Self {
                let service = config.service.as_ref().filter(|_| config.url.is_none());
                let target = service.map_or(&config.url, |it| &it.path).clone().unwrap_or_default();
                let service = service.map(|it| ServicePort::new(&it.namespace, &it.name, it.port));
                Self::new(service, target, &config.ca_bundle.0)
            }
        }
    )*};
}

from_client_config!(admissionregistration, apiextensions);

impl Webhook {
    fn new(service: Option<ServicePort>, target: String, ca_bundle: &[u8]) -> Self {
        let server_name = service.as_ref().map(ServicePort::dns_name);
        Self { service, target, client: Client::new(Trusted::bundle(ca_bundle), server_name, Credentials::default()) }
    }

    /// The same webhook, called with the credentials that `keyring` has for its host, if any.
    pub(crate) fn with_credentials(mut self, keyring: &Keyring) -> Self {
        let found = match (&self.service, self.target.parse::<http::Uri>()) {
            (Some(service), _) => keyring.find(&service.dns_name(), service.port),
            (None, Ok(url)) => keyring.find(url.host().unwrap_or_default(), url.port_u16().unwrap_or(443)),
            (None, Err(_)) => None,
        };
        self.client.credentials = found.cloned().unwrap_or_default();
        self
    }

    /// Sends JSON, and gives the body of a successful reply. The query tells the webhook how long it has.
    pub(crate) async fn post(
        &self,
        server: &Shared,
        json: impl Into<Bytes>,
        timeout: Duration,
    ) -> Result<Bytes, CallError> {
        let target = format!("{}?timeout={}s", self.target, timeout.as_millis().div_ceil(1000));
        let request = match &self.service {
            Some(service) => service.request(server, &target)?,
            None => Request::builder().uri(remote::parse(&target, &["https"])?),
        };
        self.client.call(request, Some(json.into()), timeout).await
    }
}
