//! The dry run of a release, which changes nothing.

use std::collections::{HashMap, HashSet};

use serde_json::Value;
use setpoint_api::apiextensions::v1::CustomResourceDefinition;
use setpoint_api::{Untyped, json};
use setpoint_manifest::{Stage, defined_by, resource_of};
use setpoint_reconcile::{Discovery, Error};
use setpoint_schema::Schema;

use super::super::release::{Release, Wanted};
use super::link::{Link, Lost, Setback, answered};
use super::marks::MANAGER;
use super::together;
use crate::address::{Address, Mode};
use crate::condition::listed;

const REPLACE: &str = "setpoint.dev/replace";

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
    /// The resources that the foundations define.
    defined: HashSet<String>,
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

    /// What is applied over `live`, and whether the Sync is then its creator.
    pub(super) fn body(&self, link: &Link, release: &Release, live: Option<&Value>) -> (Value, bool) {
        let is_created = live.is_none_or(|live| link.marks.has_created(&self.address, live));
        (link.marks.stamp(self.wanted(release), &self.address, is_created), is_created)
    }

    /// Gives the object as it would be, unless it would be replaced.
    pub(super) async fn dry_run(&self, link: &Link, release: &Release, live: Option<&Value>) -> Result<Value, Error> {
        let (address, (body, is_created)) = (&self.address, self.body(link, release, live));
        match address.apply(&link.client, MANAGER, &body, Mode::DryRun).await {
            Err(error) if live.is_some() && needs_replacing(address, &body, is_created, &error) => {
                address.try_create(&link.client, address.key.namespace(), &body).await.map(|()| body)
            }
            outcome => outcome,
        }
    }
}

/// Whether an object that the server will not change is deleted and made again. A changed Job is one to run anew.
pub(super) fn needs_replacing(address: &Address, body: &Value, is_created: bool, error: &Error) -> bool {
    let is_job = address.resource.group == "batch" && address.kind == "Job";
    let is_asked =
        body["metadata"]["annotations"][REPLACE] == "true" && Stage::of(&address.resource) > Stage::Definition;
    error.code() == Some(422) && (is_asked || (is_job && is_created))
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
        let foundations = Vec::from_iter(foundations);
        let defined = foundations.iter().flat_map(|(it, _)| defined_by(&it.wanted(release).body()));
        let mut plan =
            Self { defined: defined.map(|it| it.resource.to_string()).collect(), foundations, deferred: Vec::new() };
        let schemas = schemas_in(plan.foundations.iter().map(|(it, _)| it.wanted(release).body()));
        for Tried { placed, error, .. } in tried {
            // The server has judged it by the old definition, or by none.
            let schema =
                schemas.get(&(placed.address.resource.to_string(), placed.address.resource.version.to_string()));
            if let Some(stray) = schema.and_then(|schema| first_stray(schema, placed.wanted(release).body())) {
                faults
                    .push(placed.fault(release, format_args!("by the definition in this commit, it has the {stray}")));
                continue;
            }
            match error {
                None => {}
                Some(error) if plan.excuses(&placed, &error) => plan.deferred.push(placed),
                Some(error) if error.to_string().contains("immutable") => {
                    faults.push(placed.fault(
                        release,
                        format_args!("with the annotation {REPLACE}=true it would be made anew; {error}"),
                    ));
                }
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
        self.defined.contains(&placed.address.resource.to_string())
    }

    fn at(&self, stage: Stage) -> impl Iterator<Item = &Address> {
        self.foundations.iter().filter(move |(it, _)| it.stage == stage).map(|(it, _)| &it.address)
    }
}

/// Those of the definitions among `objects`, by resource and version.
fn schemas_in(objects: impl Iterator<Item = Value>) -> HashMap<(String, String), Schema> {
    let definitions = objects.filter(|object| object["kind"] == "CustomResourceDefinition");
    let mut schemas = HashMap::new();
    for definition in definitions.filter_map(|it| json::from_value::<CustomResourceDefinition>(it).ok()) {
        for version in definition.spec.versions() {
            let source = version.schema.as_ref().and_then(|it| it.open_api_v3_schema.as_deref());
            let place = (definition.metadata.name.clone(), version.name.clone());
            schemas.extend(source.map(|source| (place, Schema::of_custom_resource(source))));
        }
    }
    schemas
}

fn first_stray(schema: &Schema, object: Value) -> Option<String> {
    Some(schema.prune(&mut json::from_value::<Untyped>(object).ok()?).ok()?.first()?.to_string())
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
    let (after, error) = match placed.dry_run(link, release, live.as_ref()).await {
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
    let (home, body) = (link.marks.name.namespace(), placed.wanted(release).body());
    let Err(error) = placed.address.try_create(&link.client, home, &body).await else { return Ok(None) };
    let error = answered(error)?;
    let is_own = error.status().is_some_and(|status| match status.code {
        400 => !status.message.contains("webhook"),
        422 => status.details.iter().flat_map(|details| &details.causes).any(|cause| !cause.field.is_empty()),
        _ => false,
    });
    Ok(is_own.then(|| placed.fault(release, error)))
}
