//! Commits an object together with the quotas that it is charged to.

use setpoint_api::core::v1::ResourceQuota;
use setpoint_api::{Map, Quantity};
use setpoint_store::{Commit, Draft, Expect, Outcome};

use super::WriteOptions;
use super::ownership::Ownership;
use super::versions::Conversions;
use crate::admission::quota::{Demand, Quota};
use crate::error::ApiError;
use crate::server::Call;

/// A race that is lost on a quota alone is run again here, so neither admission nor the client learns of it.
pub(super) async fn commit(call: &Call, demand: &Demand, commit: Commit) -> Result<Outcome, ApiError> {
    let (server, namespace) = (&call.server, &call.namespace);
    let quotas = server.registry.of::<ResourceQuota>().collection();
    // The line only saves lost races. What keeps usage exact, among several servers too, is the commit's expectation.
    let _turn = server.turns.take(format!("charging {namespace}")).await;
    loop {
        let mut charged = commit.clone();
        for (quota, used) in demand.charge(&Quota::all_in(server, namespace)?)? {
            let (name, draft) = (&quota.object.metadata.name, with_usage(call, &quota.object, used)?);
            charged = charged.put(quotas, namespace, name, Expect::At(quota.revision), draft, None);
        }
        match server.store.commit(charged).await {
            Outcome::Conflict { operation } if operation >= commit.operations() => {}
            outcome => return Ok(outcome),
        }
    }
}

/// `quota` as the server's own update of its status leaves it.
fn with_usage(call: &Call, quota: &ResourceQuota, used: Map<Quantity>) -> Result<Draft, ApiError> {
    let status = call.server.registry.part_of::<ResourceQuota>("status");
    let call = &Call::internal(&call.server, status, &call.namespace, &quota.metadata.name);
    let mut new = quota.clone();
    new.status.used = used;
    let (options, conversions) = (&WriteOptions::internal(), &mut Conversions::default());
    Ownership { call, options, conversions }.update(&mut new, Some(quota))?;
    new.metadata.resource_version.clear();
    status.storage.codec.draft(&new).map_err(ApiError::internal)
}
