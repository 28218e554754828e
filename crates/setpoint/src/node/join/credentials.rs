//! A joined node's key and certificate. They are kept in one kubeconfig, so that they change together.

use std::io::ErrorKind;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};
use setpoint_api::Time;
use setpoint_reconcile::Connection;

use super::pin::Trusted;
use super::{BootstrapToken, JoinError};
use crate::files::{self, Outlives};
use crate::pki::OWN_NAME;

pub(super) const USER_PREFIX: &str = "system:node:";

#[derive(Clone)]
pub(super) struct Credentials {
    pub(super) trusted: Trusted,
    /// The node's name.
    pub(super) name: String,
    pub(super) expires: Time,
    certificate: String,
    key: String,
}

impl Credentials {
    /// `None` unless the PEM `certificate` is a node's.
    pub(super) fn new(trusted: Trusted, certificate: String, key: String) -> Option<Self> {
        let der = CertificateDer::from_pem_slice(certificate.as_bytes()).ok()?;
        let (_, parsed) = x509_parser::parse_x509_certificate(&der).ok()?;
        let name = parsed.subject().iter_common_name().next()?.as_str().ok()?.strip_prefix(USER_PREFIX)?.to_owned();
        let expires = Time::from_unix(parsed.validity().not_after.timestamp())?;
        Some(Self { trusted, name, expires, certificate, key })
    }

    /// `None` if the node has not joined.
    pub(super) fn read(path: &Path) -> Result<Option<Self>, JoinError> {
        let damaged = |cause: String| JoinError::Damaged(path.into(), cause);
        let content = match files::read(path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
            content => content.map_err(|cause| damaged(cause.to_string()))?,
        };
        let parse = || {
            let file = setpoint_schema::yaml::documents(&content).ok()?.pop()?;
            let (cluster, user) = (&file["clusters"][0]["cluster"], &file["users"][0]["user"]);
            let text = |value: &Value| String::from_utf8(BASE64_STANDARD.decode(value.as_str()?).ok()?).ok();
            let server = cluster["server"].as_str()?.parse().ok()?;
            let trusted = Trusted { server, authority: text(&cluster["certificate-authority-data"])? };
            Self::new(trusted, text(&user["client-certificate-data"])?, text(&user["client-key-data"])?)
        };
        parse().map(Some).ok_or_else(|| damaged("it holds no node's certificate".into()))
    }

    pub(super) async fn write(&self, path: &Path) -> Result<(), JoinError> {
        let (path, content) = (path.to_owned(), format!("{:#}\n", self.kubeconfig()));
        Ok(files::blocking(move || files::replace(&path, content.as_bytes(), Outlives::PowerCut)).await?)
    }

    pub(super) async fn connect(&self) -> Result<Connection, JoinError> {
        connect(self.kubeconfig()).await
    }

    /// To any of the cluster's servers, which are remembered beside the file at `path`.
    pub(super) async fn connect_from(&self, path: &Path) -> Result<Connection, JoinError> {
        Ok(self.connect().await?.following(path.parent().map(Into::into)))
    }

    fn kubeconfig(&self) -> Value {
        let [certificate, key] = [&self.certificate, &self.key].map(|pem| BASE64_STANDARD.encode(pem));
        kubeconfig(&self.trusted, json!({"client-certificate-data": certificate, "client-key-data": key}))
    }
}

pub(super) async fn connect_with_token(trusted: &Trusted, token: &BootstrapToken) -> Result<Connection, JoinError> {
    connect(kubeconfig(trusted, json!({"token": token.reveal()}))).await
}

async fn connect(kubeconfig: Value) -> Result<Connection, JoinError> {
    let file = serde_json::from_value(kubeconfig).map_err(|cause| JoinError::Unusable(cause.to_string()))?;
    Connection::from_parsed(file, None).await.map_err(|cause| JoinError::Unusable(cause.to_string()))
}

/// It asks for the cluster's own name, so it works at any address that leads to the server.
fn kubeconfig(trusted: &Trusted, user: Value) -> Value {
    let cluster = json!({
        "server": trusted.server.to_string(),
        "tls-server-name": OWN_NAME,
        "certificate-authority-data": BASE64_STANDARD.encode(&trusted.authority),
    });
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "setpoint", "cluster": cluster}],
        "users": [{"name": "node", "user": user}],
        "contexts": [{"name": "node", "context": {"cluster": "setpoint", "user": "node"}}],
        "current-context": "node",
    })
}
