//! The server behind one APIService.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use bytes::Bytes;
use http::header::ACCEPT;
use http::{HeaderMap, Response};
use parking_lot::RwLock;
use setpoint_api::apiregistration::v1::APIServiceSpec;
use tokio::sync::{Notify, Semaphore};
use tokio_util::sync::CancellationToken;

use super::catalog::Catalog;
use super::{Aggregation, headers};
use crate::User;
use crate::outbound::{CallError, Client, ServicePort, Trusted};

/// How long each of the server's own questions may take.
const PATIENCE: Duration = Duration::from_secs(5);

/// It lasts for as long as its APIService's spec stays the same.
pub(crate) struct Backend {
    pub(super) spec: APIServiceSpec,
    pub(crate) group_version: String,
    pub(super) service: ServicePort,
    pub(super) client: Client,
    pub(super) room: Arc<Semaphore>,
    pub(super) catalog: RwLock<Arc<Catalog>>,
    pub(super) is_monitored: AtomicBool,
    /// A request could not reach it.
    pub(super) doubted: Notify,
    pub(super) retired: CancellationToken,
}

impl Backend {
    pub(super) fn new(spec: &APIServiceSpec, settings: &Aggregation) -> Option<Self> {
        let service = spec.service.as_ref().map(|it| ServicePort::new(&it.namespace, &it.name, it.port))?;
        let trusted = if spec.insecure_skip_tls_verify { Trusted::Anyone } else { Trusted::bundle(&spec.ca_bundle.0) };
        Some(Self {
            spec: spec.clone(),
            group_version: format!("{}/{}", spec.group, spec.version),
            client: Client::new(trusted, Some(service.dns_name()), settings.credentials.clone()),
            service,
            room: Semaphore::new(settings.max_requests.into()).into(),
            catalog: RwLock::default(),
            is_monitored: AtomicBool::default(),
            doubted: Notify::new(),
            retired: CancellationToken::new(),
        })
    }

    /// What it last said that it serves.
    pub(crate) fn catalog(&self) -> Arc<Catalog> {
        self.catalog.read().clone()
    }

    /// Gets `path` on the server's own behalf, whatever the status of the reply.
    pub(super) async fn ask(
        &self,
        address: &str,
        path: &str,
        accept: &'static str,
        mut more: HeaderMap,
    ) -> Result<Response<Bytes>, CallError> {
        // The name that back ends and their audit rules know.
        let own = User::exactly("system:kube-aggregator".into(), vec!["system:masters".into()]);
        headers::introduce(&own, &mut more).map_err(|cause| CallError::Unusable(cause.to_string()))?;
        let mut request = self.service.request_at(address, path).header(ACCEPT, accept).body(Bytes::new())?;
        request.headers_mut().extend(more);
        self.client.fetch(request, PATIENCE).await
    }
}
