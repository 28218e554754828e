//! The dry run of a release, which changes nothing.

use std::collections::HashSet;

use serde_json::Value;
use setpoint_manifest::{Stage, resource_of};
use setpoint_reconcile::{Discovery, Error, Method};

use super::super::release::{Release, Wanted};
use super::link::{Link, Lost, Setback, answered};
use super::marks::MANAGER;
use super::together;
use crate::address::{Address, Mode};
use crate::condition::listed;

/// An object of a release, and where in the cluster it goes.
#[derive(Clone)]
pub(super) struct Placed {
    /// Its place among the release's objects.
    pub(super) index: usize,
    pub(super) address: Address,
    pub(super) stage: Stage,
}

/// What is left of a dry run that found no fault.
pub(super) struct Plan {
    /// New objects that others may need, and definitions that change, each with what it replaces.
    pub(super) foundations: Vec<(Placed, Option<Value>)>,
    /// What the server cannot judge until those are there.
    pub(super) deferred: Vec<Placed>,
}

/// The dry run of one object.
struct Tried {
    placed: Placed,
    is_foundation: bool,
    replaces: Option<Value>,
    error: Option<Error>,
}

/// In the order of applying. Also says which objects have no place.
pub(super) fn place(release: &Release, discovery: &Discovery) -> (Vec<Placed>, Vec<String>) {
    let mut discovery = discovery.clone();
    discovery.resources.extend_from_slice(&release.defined);
    let (mut placed, mut faults, mut taken) = (Vec::new(), Vec::new(), HashSet::new());
    for (index, Wanted { origin, api_version, scope, name, .. }) in release.objects.iter().enumerate() {
        match resource_of(api_version, &scope.kind, &discovery) {
            Ok(resource) => {
                let address = Address::new(resource, &scope.kind, &scope.namespace, name);
                match taken.insert((&scope.group, &scope.kind, address.key.clone())) {
                    true => placed.push(Placed { index, address, stage: Stage::of(resource) }),
                    false => faults.push(format!("{origin}: {address} is given twice")),
                }
            }
            Err(error) => faults.push(format!("{origin}: {error}")),
        }
    }
    placed.sort_by_key(|placed| placed.stage);
    (placed, faults)
}

impl Placed {
    pub(super) fn wanted<'a>(&self, release: &'a Release) -> &'a Wanted {
        &release.objects[self.index]
    }

    /// Such as `ConfigMap shop/flags (flags.yaml, document 1): it is invalid`.
    pub(super) fn fault(&self, release: &Release, cause: impl std::fmt::Display) -> String {
        format!("{} ({}): {cause}", self.address, self.wanted(release).origin)
    }

    /// Applies it over `live`.
    pub(super) async fn apply(
        &self,
        link: &Link,
        release: &Release,
        live: Option<&Value>,
        mode: Mode,
    ) -> Result<Value, Error> {
        let is_created = live.is_none_or(|live| link.marks.has_created(&self.address, live));
        let body = link.marks.stamp(self.wanted(release), &self.address, is_created);
        self.address.apply(&link.client, MANAGER, &body, mode).await
    }
}

impl Plan {
    pub(super) async fn vet(link: &Link, release: &Release) -> Result<Self, Setback> {
        let (placed, mut faults) = place(release, &link.discover().await?);
        let mut tried = Vec::new();
        for outcome in together(Vec::from_iter(placed.into_iter().map(|it| try_one(link, release, it)))).await? {
            outcome.map_or_else(|fault| faults.push(fault), |one| tried.push(one));
        }
        let foundations =
            tried.iter_mut().filter(|it| it.is_foundation).map(|it| (it.placed.clone(), it.replaces.take()));
        let mut plan = Self { foundations: foundations.collect(), deferred: Vec::new() };
        for Tried { placed, error, .. } in tried {
            match error {
                None => {}
                Some(error) if plan.excuses(&placed, &error) => plan.deferred.push(placed),
                Some(error) => faults.push(placed.fault(release, error)),
            }
        }
        let homeless = plan.deferred.iter().filter(|it| plan.makes_namespace_of(it) && !plan.defines_kind_of(it));
        faults.extend(
            together(Vec::from_iter(homeless.map(|it| try_elsewhere(link, release, it)))).await?.into_iter().flatten(),
        );
        if faults.is_empty() { Ok(plan) } else { Err(Setback::Refused(listed(&faults, faults.len()))) }
    }

    /// Whether `error` may come from the lack of something that the same release brings.
    fn excuses(&self, placed: &Placed, error: &Error) -> bool {
        let (code, message) = (error.code().unwrap_or_default(), error.to_string());
        let mut settings = self.at(Stage::Setting).filter(|it| **it != placed.address);
        (code == 404 && self.makes_namespace_of(placed))
            || (matches!(code, 400 | 404 | 422 | 500) && self.defines_kind_of(placed))
            || (matches!(code, 403 | 404) && settings.any(|it| is_said_to_lack(&message, it.key.name())))
    }

    fn makes_namespace_of(&self, placed: &Placed) -> bool {
        self.at(Stage::Namespace).any(|it| it.key.name() == placed.address.key.namespace())
    }

    fn defines_kind_of(&self, placed: &Placed) -> bool {
        let name = placed.address.resource.to_string();
        self.at(Stage::Definition).any(|it| it.key.name() == name)
    }

    fn at(&self, stage: Stage) -> impl Iterator<Item = &Address> {
        self.foundations.iter().filter(move |(it, _)| it.stage == stage).map(|(it, _)| &it.address)
    }
}

/// As servers put it for a ServiceAccount, a role or a class.
fn is_said_to_lack(message: &str, name: &str) -> bool {
    message.contains(name) && message.contains(" found")
}

/// The inner error is a fault that nothing excuses.
async fn try_one(link: &Link, release: &Release, placed: Placed) -> Result<Result<Tried, String>, Lost> {
    let live = match link.get_unclaimed(&placed.address).await {
        Ok(live) => live,
        Err(setback) => return Ok(Err(placed.fault(release, setback.into_refusal()?))),
    };
    let (after, error) = match placed.apply(link, release, live.as_ref(), Mode::DryRun).await {
        Ok(after) => (Some(after), None),
        Err(error) => (None, Some(answered(error)?)),
    };
    let is_new = live.is_none() && placed.stage < Stage::Ordinary;
    let changes =
        |live: &Value| placed.stage == Stage::Definition && after.is_some_and(|it| it["spec"] != live["spec"]);
    let replaces = live.filter(changes);
    Ok(Ok(Tried { is_foundation: is_new || replaces.is_some(), placed, replaces, error }))
}

/// An object whose namespace is not there yet is tried in the Sync's, for the faults that it would have anywhere.
async fn try_elsewhere(link: &Link, release: &Release, placed: &Placed) -> Result<Option<String>, Lost> {
    let options = [("dryRun", "All"), ("fieldValidation", "Strict")];
    let content = ("application/json", placed.wanted(release).body().to_string().into_bytes());
    let tried = async {
        let url = placed.address.resource.url(link.marks.name.namespace(), &[], &options)?;
        link.client.send(Method::POST, &url, Some(content)).await
    };
    let Err(error) = tried.await else { return Ok(None) };
    let error = answered(error)?;
    let is_own = error.status().is_some_and(|status| match status.code {
        400 => !status.message.contains("webhook"),
        422 => status.details.iter().flat_map(|details| &details.causes).any(|cause| !cause.field.is_empty()),
        _ => false,
    });
    Ok(is_own.then(|| placed.fault(release, error)))
}
