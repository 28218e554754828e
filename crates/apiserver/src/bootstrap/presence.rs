//! Which API servers there are. On etcd each keeps a record alive, under the keys that Kubernetes' own servers use.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use setpoint_api::core::v1::{EndpointAddress, EndpointPort, EndpointSubset, Endpoints};
use setpoint_api::json;
use setpoint_api::meta::v1::{ObjectMeta, TypeMeta};
use setpoint_store::{Collection, Commit, Expect, Failure, LoadError, Object, Outcome, SERVERS, Store};
use tokio::sync::Mutex;

use super::network::{is_reachable, target_port};
use crate::registry::{Form, JsonCodec, NO_UID};
use crate::server::Shared;

const LIFETIME: Duration = Duration::from_secs(15);
const RENEWAL: Duration = Duration::from_secs(5);

pub(crate) struct Presence {
    /// `None` if this is the only server that its store can have.
    pub(super) records: Option<Collection>,
    own: SocketAddr,
    /// Held during a renewal, so that none follows the farewell.
    has_left: Mutex<bool>,
}

impl Presence {
    pub(crate) fn load(store: &Store, own: SocketAddr) -> Result<Self, LoadError> {
        let codec = || Arc::new(JsonCodec::of_type::<Endpoints>().persisted_as(Form::Protobuf));
        let records = store.is_shared().then(|| store.collection(SERVERS, codec())).transpose()?;
        Ok(Self { records, own, has_left: Mutex::new(false) })
    }

    /// The addresses of the servers that are alive. Every server of a store gives the same answer.
    pub(crate) fn servers(&self, server: &Shared) -> BTreeSet<SocketAddr> {
        let Some(records) = &self.records else { return [self.own].into() };
        let mut found = Vec::from_iter(records.snapshot().iter().filter_map(|record| address_in(&record)));
        // Kubernetes records no port, and puts its own in the Service.
        for address in found.iter_mut().filter(|address| address.port() == 0) {
            address.set_port(target_port(server).unwrap_or(self.own.port()));
        }
        found.into_iter().collect()
    }

    /// Returns once this server has been announced, or could not be.
    pub(super) async fn take_up(server: &Arc<Shared>) {
        if server.presence.records.is_some() {
            let first = server.presence.renew(&server.store).await;
            tokio::spawn(Self::keep(Arc::downgrade(server), first));
        }
    }

    async fn keep(server: Weak<Shared>, mut last: Result<(), Failure>) -> Option<()> {
        while last != Err(Failure::Closed) {
            last.unwrap_or_else(|failure| tracing::warn!("cannot record that this server is alive: {failure}"));
            tokio::time::sleep(RENEWAL).await;
            let server = server.upgrade()?;
            last = server.presence.renew(&server.store).await;
        }
        None
    }

    async fn renew(&self, store: &Store) -> Result<(), Failure> {
        let has_left = self.has_left.lock().await;
        let Some(records) = self.records.as_ref().filter(|_| !*has_left) else { return Err(Failure::Closed) };
        let draft = JsonCodec::of_type::<Endpoints>().draft(&record_of(self.own));
        let draft = draft.map_err(|cause| Failure::Invalid(cause.to_string()))?;
        loop {
            store.barrier().await?;
            // Kubernetes' key is the address alone, which does for only one server on a machine.
            let mut name = self.own.ip().to_string();
            let holder = records.get("", &name).and_then(|record| address_in(&record));
            if holder.is_some_and(|holder| ![0, self.own.port()].contains(&holder.port())) {
                name = self.own.to_string();
            }
            let expect = Expect::unchanged(records.get("", &name).as_deref());
            match store.commit(Commit::new().put(records, "", &name, expect, draft.clone(), Some(LIFETIME))).await {
                Outcome::Committed { .. } => return Ok(()),
                Outcome::Conflict { .. } => {}
                Outcome::Failed(failure) | Outcome::Unknown(failure) => return Err(failure),
            }
        }
    }

    /// Takes this server's records away. If that fails, they run out.
    pub(crate) async fn leave(&self, store: &Store) {
        *self.has_left.lock().await = true;
        let Some(records) = &self.records else { return };
        let own = records.snapshot().iter().filter(|record| address_in(record) == Some(self.own));
        let commit = own.fold(Commit::new(), |all, it| all.delete(records, "", it.name(), Expect::At(it.revision())));
        let _ = store.commit(commit).await;
    }
}

fn record_of(server: SocketAddr) -> Endpoints {
    let address = vec![EndpointAddress { ip: server.ip().to_string(), ..EndpointAddress::default() }];
    let ports = vec![EndpointPort { port: server.port().into(), ..EndpointPort::default() }];
    // Kubernetes would put any address that is ready into the Service.
    let (addresses, not_ready_addresses) =
        if is_reachable(server.ip()) { (address, Vec::new()) } else { (Vec::new(), address) };
    Endpoints {
        type_meta: TypeMeta::new("v1", "Endpoints"),
        metadata: ObjectMeta { uid: NO_UID.into(), ..ObjectMeta::default() },
        subsets: vec![EndpointSubset { addresses, not_ready_addresses, ports }],
    }
}

/// With the port zero, if it has none.
fn address_in(record: &Object) -> Option<SocketAddr> {
    let subset = json::from_slice::<Endpoints>(record.json()).ok()?.subsets.into_iter().next()?;
    let address = subset.addresses.iter().chain(&subset.not_ready_addresses).next()?.ip.parse().ok()?;
    Some(SocketAddr::new(address, subset.ports.first().map_or(Ok(0), |port| port.port.try_into()).ok()?))
}
