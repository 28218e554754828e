//! ResourceQuota: what a write asks of its namespace's quotas, and whether they have the room.
//!
//! Admission only refuses early. The verdict that counts is taken again for the commit, which carries the object and
//! each quota's new `status.used` together. So usage is exact, and a write that fails is charged nothing.

mod limited;

use std::sync::Arc;

pub(super) use limited::Limited;
use setpoint_api::core::v1::{PersistentVolumeClaim, Pod, ResourceQuota, Service};
use setpoint_api::{Map, Object, Quantity, Time, json};
use setpoint_quota::{Counted, Footprint};
use setpoint_store::Revision;

use super::{Plugin, Request};
use crate::error::{About, ApiError};
use crate::registry::Names;
use crate::server::Shared;

/// How many quotas one write can be charged to. Each takes one of a commit's operations.
const MAX_CHARGED: usize = 100;

/// What one write asks for.
pub(crate) struct Demand {
    resource: Arc<Names>,
    name: String,
    new: Footprint,
    old: Option<Footprint>,
    /// For each name that a quota makes containers state, those that do not.
    unspecified: Map<Vec<String>>,
    /// A status reports what has happened, so it is charged even where there is no room.
    is_report: bool,
}

/// A quota, as it is stored.
pub(crate) struct Quota {
    pub(crate) object: ResourceQuota,
    pub(crate) revision: Revision,
}

/// Refuses `new` if it does not fit. Gives what its commit must be charged, or `None` if nothing.
pub(crate) fn admit(request: &Request, new: &dyn Object) -> Result<Option<Arc<Demand>>, ApiError> {
    let (server, settings) = (request.server, &request.server.config.admission);
    let is_unlimited = settings.limited.is_empty();
    let has_none = server.registry.of::<ResourceQuota>().collection().changed_at().get() == 0;
    if (has_none && is_unlimited) || !is_counted(request, new) || !settings.runs(Plugin::ResourceQuota) {
        return Ok(None);
    }
    let quotas = Quota::all_in(server, request.namespace)?;
    if quotas.is_empty() && is_unlimited {
        return Ok(None);
    }
    let Some(demand) = Demand::of(request, new) else { return Ok(None) };
    let is_charged = !demand.charge(&quotas)?.is_empty();
    settings.limited.check(&demand, &quotas)?;
    Ok(is_charged.then(|| Arc::new(demand)))
}

/// Whether a write of this sort can add to what a namespace uses.
fn is_counted(request: &Request, new: &dyn Object) -> bool {
    let resource = &request.place.resource;
    let may_grow = match (request.old, request.place.subresource) {
        (None, "") => request.served.is_some_and(|served| !served.is_action) && !counted(resource).is_exempt(),
        (Some(old), "") if request.is::<Pod>() => {
            let has_deadline =
                |it: &dyn Object| it.downcast_ref::<Pod>().map(|it| it.spec.active_deadline_seconds.is_some());
            has_deadline(new) != has_deadline(old)
        }
        (Some(_), "") => request.is::<Service>() || request.is::<PersistentVolumeClaim>(),
        (Some(_), "resize") => true,
        (Some(_), "status") => request.is::<PersistentVolumeClaim>(),
        _ => false,
    };
    may_grow && resource.namespaced && !request.user.is_server()
}

fn counted(resource: &Names) -> Counted<'_> {
    Counted { group: &resource.group, plural: &resource.plural }
}

impl Quota {
    pub(crate) fn all_in(server: &Shared, namespace: &str) -> Result<Vec<Self>, ApiError> {
        let stored = server.registry.of::<ResourceQuota>().collection().snapshot().range(Some(namespace), None);
        let read = |stored: &setpoint_store::Object| {
            Ok(Self {
                object: json::from_slice(stored.json()).map_err(ApiError::internal)?,
                revision: stored.revision(),
            })
        };
        stored.map(|stored| read(&stored)).collect()
    }
}

impl Demand {
    /// `None` for a status that changes nothing that is counted.
    fn of(request: &Request, object: &dyn Object) -> Option<Self> {
        let (resource, now) = (request.place.resource.clone(), Time::now());
        let measure = |object| Footprint::of(counted(&resource), object, now);
        let (new, old, is_report) = (measure(object), request.old.map(measure), request.place.subresource == "status");
        if is_report && old.as_ref() == Some(&new) {
            return None;
        }
        let unspecified = object.downcast_ref().map(setpoint_quota::unspecified).unwrap_or_default();
        Some(Self { resource, name: object.metadata().name.clone(), new, old, unspecified, is_report })
    }

    /// The positions of those of `quotas` that it adds to, each with the new `status.used`.
    pub(crate) fn charge(&self, quotas: &[Quota]) -> Result<Vec<(usize, Map<Quantity>)>, ApiError> {
        // If a new quota's name has just been taken, its commit is about to find that out.
        let is_itself = |quota: &ResourceQuota| {
            counted(&self.resource) == Counted::of::<ResourceQuota>() && quota.metadata.name == self.name
        };
        let mut charges = Vec::new();
        for (position, quota) in quotas.iter().enumerate().filter(|(_, quota)| !is_itself(&quota.object)) {
            let used = self.used_after(&quota.object).map_err(|why| self.refuse(why))?;
            charges.extend(used.map(|used| (position, used)));
        }
        if charges.len() > MAX_CHARGED {
            return Err(self.refuse(format_args!("over {MAX_CHARGED} quotas count it; merge or delete some of them")));
        }
        Ok(charges)
    }

    /// The names by which `quota` limits the object. As in Kubernetes, a limit counts once the controller has copied
    /// it to the status, beside what is in use.
    fn limited_by<'a>(&self, quota: &'a ResourceQuota) -> Vec<&'a str> {
        let names = quota.status.hard.keys().filter(|name| Counted::by(name) == Some(counted(&self.resource)));
        if self.new.is_under(&quota.spec) { names.map(String::as_str).collect() } else { Vec::new() }
    }

    /// `None` if the quota's usage stays as it is. Clients match on the phrases in the refusals.
    fn used_after(&self, quota: &ResourceQuota) -> Result<Option<Map<Quantity>>, String> {
        let (title, status, names) = (&quota.metadata.name, &quota.status, self.limited_by(quota));
        let unstated =
            names.iter().filter_map(|name| Some(format!("{name} for: {}", self.unspecified.get(name)?.join(","))));
        if let unstated @ [_, ..] = &Vec::from_iter(unstated)[..] {
            return Err(format!("failed quota: {title}: must specify {}", unstated.join("; ")));
        }
        if names.iter().any(|name| !status.used.contains_key(name)) {
            return Err(format!("status unknown for quota: {title}, resources: {}", names.join(",")));
        }
        // What an update frees is left to the controller, as is what a deletion does.
        let old = self.old.as_ref().filter(|old| old.is_under(&quota.spec));
        let growth = names.iter().map(|&name| (name.into(), self.growth(name, old)));
        let growth: Map<Quantity> = growth.filter(|(_, amount)| *amount > Quantity::default()).collect();
        if growth.is_empty() {
            return Ok(None);
        }
        let mut used = status.used.clone();
        setpoint_quota::add(&mut used, &growth);
        let exceeded = Vec::from_iter(growth.keys().filter(|name| used.get(name) > status.hard.get(name)));
        if exceeded.is_empty() || self.is_report {
            return Ok(Some(used));
        }
        let [requested, used, limited] = [&growth, &status.used, &status.hard].map(|amounts| {
            let pairs = exceeded.iter().filter_map(|name| Some(format!("{name}={}", amounts.get(name)?)));
            Vec::from_iter(pairs).join(",")
        });
        Err(format!("exceeded quota: {title}, requested: {requested}, used: {used}, limited: {limited}"))
    }

    fn growth(&self, name: &str, old: Option<&Footprint>) -> Quantity {
        self.new.amount(name) + -old.map(|old| old.amount(name)).unwrap_or_default()
    }

    fn refuse(&self, why: impl std::fmt::Display) -> ApiError {
        ApiError::forbidden(About::object(&self.resource, &self.name), why)
    }
}
