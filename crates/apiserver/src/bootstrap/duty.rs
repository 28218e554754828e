//! What the server keeps up for as long as it runs. A duty sleeps until an object that concerns it changes.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::select_all;
use http::StatusCode;
use setpoint_api::apiextensions::v1::CustomResourceDefinition;
use setpoint_api::apiregistration::v1::APIService;
use setpoint_api::core::v1::{ConfigMap, Endpoints, Namespace, Service};
use setpoint_api::discovery::v1::EndpointSlice;
use setpoint_api::flowcontrol::v1::{FlowSchema, PriorityLevelConfiguration};
use setpoint_api::networking::v1::ServiceCIDR;
use setpoint_api::{Kind, Time};
use setpoint_store::{Collection, Ended, Revision, Scope};

use super::ensure::{Failed, ensure_all};
use super::network::{HOME, NAME};
use super::{LEASE_NAMESPACE, api_services, flow_control, namespace, network, trust};
use crate::authn::service_account::legacy;
use crate::server::Shared;

/// The pause after a write has failed for a reason that no change would announce the end of, such as a full disk.
const RETRY: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub(super) enum Duty {
    LeaseNamespace,
    OwnService,
    ServiceRange,
    FlowControl,
    ApiServices,
    Trust,
    TokenTracking,
}

/// When a duty is next due.
enum Due {
    Now,
    OnChangeAfter(Revision),
    AfterPause,
    Never,
}

impl Duty {
    /// Returns once it has been done for the first time. The cluster works without it, so a failure is only logged.
    pub(super) async fn take_up(self, server: &Arc<Shared>) {
        let due = self.round(server).await;
        tokio::spawn(self.keep(Arc::downgrade(server), due));
    }

    pub(super) fn take_up_later(self, server: &Arc<Shared>) {
        tokio::spawn(self.keep(Arc::downgrade(server), Due::Now));
    }

    /// Ends when the store closes.
    async fn keep(self, server: Weak<Shared>, mut due: Due) -> Option<()> {
        loop {
            match due {
                Due::Now => {}
                Due::OnChangeAfter(seen) => {
                    let concerns = self.concerns(&*server.upgrade()?);
                    any_change(concerns, seen).await?;
                }
                Due::AfterPause => tokio::time::sleep(RETRY).await,
                Due::Never => return None,
            }
            due = self.round(&server.upgrade()?).await;
        }
    }

    async fn round(self, server: &Arc<Shared>) -> Due {
        let seen = server.store.revision();
        let Err(failed) = Box::pin(self.perform(server)).await else { return Due::OnChangeAfter(seen) };
        match failed.cause.code() {
            _ if failed.cause.is_closing() => Due::Never,
            StatusCode::CONFLICT | StatusCode::NOT_FOUND => Due::OnChangeAfter(seen),
            _ => {
                tracing::warn!("{failed}; trying again in {RETRY:?}");
                Due::AfterPause
            }
        }
    }

    async fn perform(self, server: &Arc<Shared>) -> Result<(), Failed> {
        match self {
            Self::LeaseNamespace => ensure_all(server, [namespace(LEASE_NAMESPACE)], |_, _| {}).await,
            Self::OwnService => network::keep_service(server).await,
            Self::ServiceRange => network::keep_range(server).await,
            Self::FlowControl => flow_control::keep(server).await,
            Self::TokenTracking => ensure_all(server, [legacy::tracking(Time::now())], legacy::repair_tracking).await,
            Self::ApiServices => api_services::keep(server).await,
            Self::Trust => trust::keep(server).await,
        }
    }

    fn concerns(self, server: &Shared) -> Vec<(Collection, Scope)> {
        match self {
            Self::LeaseNamespace => vec![one::<Namespace>(server, "", LEASE_NAMESPACE)],
            Self::OwnService => {
                let objects =
                    [one::<Service>, one::<Endpoints>, one::<EndpointSlice>].map(|one| one(server, HOME, NAME));
                objects.into_iter().chain(server.presence.records.clone().map(|all| (all, Scope::default()))).collect()
            }
            Self::TokenTracking => vec![one::<ConfigMap>(server, legacy::TRACKING.0, legacy::TRACKING.1)],
            Self::ServiceRange => vec![one::<ServiceCIDR>(server, "", NAME)],
            Self::FlowControl => vec![all::<FlowSchema>(server), all::<PriorityLevelConfiguration>(server)],
            Self::ApiServices => vec![all::<APIService>(server), all::<CustomResourceDefinition>(server)],
            Self::Trust => vec![one::<ConfigMap>(server, trust::HOME, trust::NAME)],
        }
    }
}

pub(crate) fn all<K: Kind>(server: &Shared) -> (Collection, Scope) {
    (server.registry.of::<K>().collection().clone(), Scope::default())
}

pub(crate) fn one<K: Kind>(server: &Shared, namespace: &str, name: &str) -> (Collection, Scope) {
    (all::<K>(server).0, Scope { namespace: Some(namespace.into()), name: Some(name.into()), ..Scope::default() })
}

/// `None` if the store has closed. History that the store has forgotten counts as a change.
pub(crate) async fn any_change(concerns: Vec<(Collection, Scope)>, seen: Revision) -> Option<()> {
    let waits = concerns.into_iter().map(|(collection, scope)| {
        Box::pin(async move {
            let Ok(mut watch) = collection.watch(seen, scope) else { return Some(()) };
            (watch.next(&mut Vec::new(), 1).await != Err(Ended::Closed)).then_some(())
        })
    });
    select_all(waits).await.0
}
