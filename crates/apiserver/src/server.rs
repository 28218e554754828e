//! The state that all requests share.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use setpoint_api::apiextensions::v1::CustomResourceDefinition;
use setpoint_api::apiregistration::v1::APIService;
use setpoint_kinds::Settings;
use setpoint_store::{LoadError, Store};

use crate::admission::{Admission, Decoded, Policies, Webhooks};
use crate::aggregation::{Aggregation, Aggregator};
use crate::audit::{Audit, Auditor};
use crate::authn::service_account::Issuer;
use crate::authz::{Authorization, Nodes, Rbac};
use crate::bootstrap::Presence;
use crate::definitions::{self, Definitions};
use crate::encryption::Encryption;
use crate::error::ApiError;
use crate::flow::{Flow, Overload};
use crate::metrics::Metrics;
use crate::nodes::{Callers, NodeAccess};
use crate::notes::Notes;
use crate::offload::Offload;
use crate::registry::{Handler, Registry, Served};
use crate::render::RenderCache;
use crate::system::OpenApi;
use crate::telemetry::Telemetry;
use crate::write::{BulkDeletions, Charges, Claims, Turns};
use crate::{Authentication, BoxError, User, bootstrap};

/// The server's settings.
#[derive(Clone, Debug)]
pub struct Config {
    /// What shapes objects.
    pub settings: Settings,
    /// Who decides what a caller may do.
    pub authorization: Authorization,
    /// What may change or refuse a write.
    pub admission: Admission,
    /// How much is done at once, and for how long.
    pub overload: Overload,
    /// How long an Event outlives its last write.
    pub event_ttl: Duration,
    /// Where discovery and the `kubernetes` Service say that the server is.
    pub advertised: SocketAddr,
    /// The keys that objects are stored under.
    pub encryption: Encryption,
    /// What is recorded of requests.
    pub audit: Audit,
    /// How aggregated APIs and Services are reached.
    pub aggregation: Aggregation,
    /// How nodes are called.
    pub nodes: NodeAccess,
    /// Which credentials are accepted.
    pub authentication: Authentication,
    /// Which proxies may name a request's user.
    pub front_proxy: crate::FrontProxy,
    /// Makes the `uid` of an object that a client creates. Only a simulation needs any but the random default.
    pub new_uid: fn() -> String,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            settings: Settings::default(),
            authorization: Authorization::default(),
            admission: Admission::default(),
            overload: Overload::default(),
            event_ttl: Duration::from_secs(3600),
            advertised: (Ipv4Addr::LOCALHOST, 6443).into(),
            encryption: Encryption::default(),
            audit: Audit::default(),
            aggregation: Aggregation::default(),
            nodes: NodeAccess::default(),
            authentication: Authentication::default(),
            front_proxy: crate::FrontProxy::default(),
            new_uid: || uuid::Uuid::new_v4().to_string(),
        }
    }
}

/// Why the server cannot start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// The stored objects cannot be read.
    #[error(transparent)]
    Load(#[from] LoadError),
    /// The database is not whole.
    #[error(transparent)]
    Damaged(#[from] setpoint_store::OpenError),
    /// An object that every cluster has cannot be written.
    #[error("cannot set up {what}: {cause}")]
    Bootstrap {
        /// The object.
        what: String,
        /// What went wrong.
        cause: BoxError,
    },
}

/// An API server over one store. Clones share it.
#[derive(Clone)]
pub struct ApiServer(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) store: Store,
    pub(crate) config: Config,
    pub(crate) registry: Registry,
    pub(crate) presence: Presence,
    pub(crate) definitions: Definitions,
    pub(crate) aggregator: Aggregator,
    pub(crate) rbac: Rbac,
    pub(crate) nodes: Nodes,
    pub(crate) callers: Callers,
    pub(crate) auditor: Option<Arc<Auditor>>,
    pub(crate) issuer: Issuer,
    pub(crate) claims: Claims,
    pub(crate) decoded: Decoded,
    pub(crate) policies: Policies,
    pub(crate) webhooks: Webhooks,
    pub(crate) flow: Flow,
    pub(crate) turns: Turns,
    pub(crate) charges: Charges,
    /// Held by an eviction that has lost a race, while it tries again.
    pub(crate) evictions: tokio::sync::Mutex<()>,
    pub(crate) bulk_deletions: BulkDeletions,
    pub(crate) offload: Offload,
    pub(crate) rendered: RenderCache,
    pub(crate) openapi: OpenApi,
    pub(crate) metrics: Metrics,
    pub(crate) telemetry: Telemetry,
}

impl ApiServer {
    /// Loads `store`, and writes the objects that every cluster has where they are missing.
    pub async fn start(store: Store, config: Config) -> Result<Self, StartError> {
        let loading = tokio::task::spawn_blocking(|| Shared::load(store, config));
        let shared = loading
            .await
            .map_err(|cause| StartError::Bootstrap { what: "the store".into(), cause: cause.into() })??;
        let shared = Arc::new(shared);
        bootstrap::run(&shared).await?;
        definitions::keeper::start(&shared).await?;
        Ok(Self(shared))
    }

    /// Tells the other servers of its store that this one is about to stop. It gives up after two seconds.
    pub async fn leave(&self) {
        let _ = tokio::time::timeout(Duration::from_secs(2), bootstrap::leave(&self.0)).await;
    }
}

impl Shared {
    /// What serves the objects of a built-in or custom kind. A built-in kind may also be given in lower case.
    pub(crate) async fn find_kind(&self, api_version: &str, kind: &str) -> Option<Handler> {
        let mut built_in = setpoint_api::table::resources();
        match built_in.find(|it| it.api_version == api_version && [it.kind, it.singular].contains(&kind)) {
            Some(found) => self.registry.find([found.group, found.version, found.plural, ""]),
            None => self.definitions.find_kind(api_version, kind).await.map(Handler::Stored),
        }
    }

    fn load(store: Store, config: Config) -> Result<Self, StartError> {
        let issuer = Issuer::new(&config.authentication.service_accounts)
            .map_err(|cause| StartError::Bootstrap { what: "the issuer of tokens".into(), cause })?;
        let registry = Registry::load(&store, &config.encryption);
        // First, since damage would explain a failure to load.
        store.verify()?;
        let registry = registry?;
        Ok(Self {
            aggregator: Aggregator::new(registry.of::<APIService>().collection().clone(), &config.aggregation),
            definitions: Definitions::new(registry.of::<CustomResourceDefinition>().collection().clone()),
            presence: Presence::load(&store, config.advertised)?,
            rbac: Rbac::new(&registry),
            nodes: Nodes::new(&registry),
            callers: Callers::new(&config.nodes),
            auditor: Auditor::start(&config.audit),
            claims: Claims::load(&store, &registry, config.settings.node_ports.clone())?,
            decoded: Decoded::default(),
            policies: Policies::new(&registry),
            webhooks: Webhooks::new(&registry, &config.admission),
            flow: Flow::new(&config.overload, &registry),
            turns: Turns::default(),
            charges: Charges::default(),
            evictions: tokio::sync::Mutex::default(),
            bulk_deletions: BulkDeletions::default(),
            offload: Offload::default(),
            rendered: RenderCache::default(),
            openapi: OpenApi::default(),
            metrics: Metrics::default(),
            telemetry: Telemetry::new(&registry),
            issuer,
            registry,
            store,
            config,
        })
    }
}

/// An authorized request for a resource: who asks, and about what.
#[derive(Clone)]
pub(crate) struct Call {
    pub(crate) server: Arc<Shared>,
    pub(crate) user: User,
    pub(crate) notes: Notes,
    pub(crate) served: Arc<Served>,
    /// Empty for a cluster-wide resource, and across namespaces.
    pub(crate) namespace: String,
    /// Empty for a collection.
    pub(crate) name: String,
}

impl Call {
    /// A request that the server makes of itself.
    pub(crate) fn internal(server: &Arc<Shared>, served: &Arc<Served>, namespace: &str, name: &str) -> Self {
        let (server, served) = (server.clone(), served.clone());
        Self {
            server,
            user: User::server(),
            notes: Notes::default(),
            served,
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    /// The same request, under its custom kind's definition as that is now.
    pub(crate) async fn redefined(&self) -> Result<Self, ApiError> {
        let names = self.served.resource();
        let address = [&names.group, &names.version, &names.plural, self.served.place.subresource];
        let found = self.server.definitions.find(address, true).await;
        let served = found.filter(|served| served.resource().namespaced == names.namespaced);
        Ok(Self { served: served.ok_or_else(ApiError::no_such_resource)?, ..self.clone() })
    }
}
