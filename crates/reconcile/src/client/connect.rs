//! Clients for the server that a kubeconfig names.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::ConfigExt;
use kube::config::{AuthInfo, KubeConfigOptions, Kubeconfig};
use setpoint_api::authentication::v1::{TokenRequest, TokenRequestSpec};
use setpoint_api::core::v1::ServiceAccount;
use setpoint_api::meta::v1::{ObjectMeta, TypeMeta};
use setpoint_api::{Time, json};
use tokio::sync::Mutex;
use tokio::time::Instant;
use tower::{BoxError, ServiceBuilder};

use super::doors::{self, Door, Doors, Readiness};
use super::{Client, Error, RateLimit, Resource, Shared, Transport, through};
use crate::{Fence, Key, Write};

const SYSTEM_NAMESPACE: &str = "kube-system";
const TOKEN_LIFETIME: Duration = Duration::from_secs(3600);
/// How long a connection is silent before the kernel asks whether the server still has it, and asks again.
const KEEPALIVE: Duration = Duration::from_secs(10);
const KEEPALIVE_TRIES: u32 = 3;
/// Longer than between a Lease's renewals, so that one connection stays, and those of a burst go.
const IDLE: Duration = Duration::from_secs(15);

/// A kubeconfig cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("cannot use the kubeconfig {}: {cause}", path.display())]
pub struct ConnectError {
    path: PathBuf,
    cause: Box<dyn std::error::Error + Send + Sync>,
}

/// The way to an API server over TLS. Its clients share connections, and each has the rate limit to itself.
#[derive(Clone)]
pub struct Connection {
    config: Arc<kube::Config>,
    transports: Transports,
    doors: Option<Arc<Doors>>,
    limit: Option<RateLimit>,
    fence: Option<Fence>,
}

#[derive(Clone)]
pub(super) struct Transports {
    pub(super) user: kube::Client,
    /// Without the user's certificate, which the server would prefer to a token.
    anonymous: kube::Client,
}

impl Transports {
    pub(super) fn to(mut config: kube::Config) -> Result<Self, kube::Error> {
        let user = transport(&config)?;
        config.auth_info = AuthInfo::default();
        Ok(Self { user, anonymous: transport(&config)? })
    }
}

impl Connection {
    /// Reads the current context of a kubeconfig. Nothing is sent yet.
    pub async fn from_kubeconfig(path: &Path, limit: Option<RateLimit>) -> Result<Self, ConnectError> {
        let connect = async { Self::from_parsed(Kubeconfig::read_from(path)?, limit).await };
        connect.await.map_err(|cause| ConnectError { path: path.into(), cause })
    }

    /// The same, for a kubeconfig that is in no file.
    pub async fn from_parsed(
        file: Kubeconfig,
        limit: Option<RateLimit>,
    ) -> Result<Self, Box<dyn std::error::Error + Send + Sync>> {
        let mut contexts = file.contexts.iter().filter(|it| Some(&it.name) == file.current_context.as_ref());
        let current = contexts.find_map(|it| Some(&it.context.as_ref()?.cluster));
        let clusters = file.clusters.iter().filter(|it| Some(&it.name) == current).flat_map(|it| &it.cluster);
        if clusters.flat_map(|cluster| &cluster.proxy_url).any(|url| !url.is_empty()) {
            return Err("proxy-url is not supported".into());
        }
        let config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
        Ok(Self { transports: Transports::to(config.clone())?, config: config.into(), doors: None, limit, fence: None })
    }

    /// The same way, but it learns the cluster's other servers, and moves to one of them when its own fails. With a
    /// `folder`, it remembers them there for the next start.
    #[must_use]
    pub fn following(self, folder: Option<PathBuf>) -> Self {
        let doors = Doors::start(kube::Config::clone(&self.config), self.transports, folder);
        let through = |pick| through::client(&doors, pick, &self.config.default_namespace);
        let transports = Transports { user: through(|it| it.user), anonymous: through(|it| it.anonymous) };
        Self { transports, doors: Some(doors), ..self }
    }

    /// The server that is in use, if this is [following](Self::following).
    pub fn door(&self) -> Option<Door> {
        self.doors.as_ref().map(|doors| doors.current())
    }

    /// Says that the server in use may have failed, so that it is checked at once.
    pub fn doubt(&self) {
        self.doors.iter().for_each(|doors| doors.doubt());
    }

    /// Asks the kubeconfig's server whether it is ready, and then the others that it names. If it names none, those
    /// are asked that are remembered in `folder`.
    pub async fn survey(&self, folder: Option<&Path>) -> Vec<(String, Readiness)> {
        doors::survey(kube::Config::clone(&self.config), self.transports.clone(), folder).await
    }

    /// What carries the requests of the kubeconfig's user.
    pub fn transport(&self) -> kube::Client {
        self.transports.user.clone()
    }

    /// The same way, for clients whose writes wait at `fence`.
    #[must_use]
    pub fn fenced(&self, fence: Fence) -> Self {
        Self { fence: Some(fence), ..self.clone() }
    }

    /// A client that acts as the kubeconfig's user, and names itself `component`.
    pub fn client(&self, component: &str) -> Client {
        Client(Arc::new(Shared {
            fence: self.fence.clone(),
            ..Shared::new(Transport::over(self.transport()), component, self.limit)
        }))
    }

    /// A client that acts as the ServiceAccount `account` in `kube-system`. On first use the kubeconfig's user creates
    /// the account if it is missing and asks for a token, which is renewed before it expires.
    pub fn service_account(&self, component: &str, account: &str) -> Client {
        Client::with_token(self.transports.anonymous.clone(), component, self.limit, self.client(component), account)
    }
}

/// Goes straight to the server, since a node's `HTTPS_PROXY` is for registries, and never repeats a request.
///
/// A watch may be silent for long, and a server that loses power closes nothing. kube's own connections would leave a
/// node deaf until its watches ran out, so these have keep-alives.
fn transport(config: &kube::Config) -> Result<kube::Client, kube::Error> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(config.connect_timeout);
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_keepalive_interval(Some(KEEPALIVE));
    tcp.set_keepalive_retries(Some(KEEPALIVE_TRIES));
    let mut pool = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
    pool.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(pool.build(config.rustls_https_connector_with_connector(tcp)?));
    Ok(kube::Client::new(service, &config.default_namespace))
}

impl Client {
    pub(super) fn with_token(
        transport: kube::Client,
        component: &str,
        limit: Option<RateLimit>,
        issuer: Self,
        account: &str,
    ) -> Self {
        let fence = issuer.0.fence.clone();
        let token = Token { issuer, account: Key::new(SYSTEM_NAMESPACE, account), current: Mutex::default() };
        Self(Arc::new(Shared {
            token: Some(token.into()),
            fence,
            ..Shared::new(Transport::over(transport), component, limit)
        }))
    }
}

/// A ServiceAccount's token.
pub(super) struct Token {
    issuer: Client,
    account: Key,
    /// The `Authorization` header, and when to renew it.
    current: Mutex<Option<(HeaderValue, Instant)>>,
}

impl Token {
    pub(super) fn fenced(&self, fence: &Fence) -> Self {
        Self { issuer: self.issuer.fenced(fence.clone()), account: self.account.clone(), current: Mutex::default() }
    }

    pub(super) async fn header(&self) -> Result<HeaderValue, Error> {
        let mut current = self.current.lock().await;
        match &*current {
            Some((header, renewal)) if Instant::now() < *renewal => Ok(header.clone()),
            _ => Ok(current.insert(self.issue().await?).0.clone()),
        }
    }

    /// Drops a token that the server no longer takes, as after its account was deleted.
    pub(super) async fn discard(&self) {
        *self.current.lock().await = None;
    }

    async fn issue(&self) -> Result<(HeaderValue, Instant), Error> {
        let request = TokenRequest {
            type_meta: TypeMeta::new("authentication.k8s.io/v1", "TokenRequest"),
            spec: TokenRequestSpec {
                expiration_seconds: TOKEN_LIFETIME.as_secs().try_into().ok(),
                ..TokenRequestSpec::default()
            },
            ..TokenRequest::default()
        };
        let request = Write::post(Resource::of::<ServiceAccount>(), self.account.clone(), "token", request);
        let reply = match self.issuer.write_boxed(&request).await {
            Err(error) if error.is_not_found() => {
                self.create_account().await?;
                self.issuer.write_boxed(&request).await?
            }
            other => other?,
        };
        let issued = json::from_slice::<TokenRequest>(reply.bytes()).map_err(Error::reply)?.status;
        let mut header = HeaderValue::try_from(format!("Bearer {}", issued.token)).map_err(Error::reply)?;
        header.set_sensitive(true);
        // The server may grant less than was asked. The floor is for a clock here that runs ahead of its clock.
        let lifetime = issued.expiration_timestamp.since(Time::now()).clamp(Duration::from_secs(60), TOKEN_LIFETIME);
        Ok((header, Instant::now() + lifetime.mul_f64(0.8)))
    }

    async fn create_account(&self) -> Result<(), Error> {
        let metadata = ObjectMeta::named(self.account.namespace(), self.account.name());
        match self.issuer.write_boxed(&Write::create(ServiceAccount { metadata, ..ServiceAccount::default() })).await {
            Err(error) if !error.is_conflict() => Err(error),
            _ => Ok(()),
        }
    }
}
