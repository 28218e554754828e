//! One visit to one instance: its resources in order, then what it no longer needs, then its status.

mod making;

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use serde_json::{Map, Value, json};
use setpoint_api::Time;
use setpoint_blueprint::{Evaluation, Node, Readiness, Want};
use setpoint_reconcile::{Client, Error, Key, Query, Resource};
use tokio::time::Instant;

use super::cause::Inquiry;
use super::kind::{Design, Kind};
use super::parts::{self, Applied, Part, Whole, identity};
use super::report::{self, Hitch, Reason};
use super::watches::Interest;
use crate::address::{Address, metadata};
use crate::health::{self, Health};
use crate::task::{Backoff, Corrections, Pace};

const FINALIZER: &str = "setpoint.dev/parts";
const RETRY: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(30) };

/// What is kept of an instance from visit to visit. Losing it costs only requests.
#[derive(Default)]
pub(super) struct Memory {
    applied: HashMap<Address, Applied>,
    corrections: Corrections,
    pace: Pace,
    failures: u32,
    /// Without it, nobody asks why a part is not ready.
    pub(super) inquiry: Option<Inquiry>,
    /// The uid under which it was seen to be deleted without its dependents.
    pub(super) orphaning: Option<String>,
}

pub(super) struct Visit<'a> {
    pub(super) client: &'a Client,
    pub(super) kind: &'a Kind,
    pub(super) memory: &'a mut Memory,
    /// Unset in a sandbox, where nothing takes a finalizer away.
    pub(super) awaits_removals: bool,
    /// Is told of each object before that is read.
    pub(super) watch: &'a (dyn Fn(Interest) + Sync),
}

/// The instance as it was read, and its parts as they are known now.
struct Subject<'a> {
    whole: Whole<'a>,
    instance: &'a Value,
    parts: Vec<Part>,
}

/// One resource of the Blueprint.
#[derive(Clone, Copy)]
struct Step<'a> {
    node: &'a Node,
    resource: &'a Resource,
    is_sensitive: bool,
}

impl Visit<'_> {
    /// Returns when the next is due, if no news comes first.
    pub(super) async fn run(&mut self, key: &Key) -> Result<Option<Instant>, Error> {
        let address = self.kind.address(key);
        let Some(mut instance) = address.get(self.client).await? else { return Ok(None) };
        let is_deleting = !metadata(&instance, "deletionTimestamp").is_empty();
        let design = self.kind.design.as_deref().filter(|_| !is_deleting);
        if design.is_some() {
            instance = address.hold(self.client, instance, FINALIZER, true).await?;
        }
        // They change with each status, so whatever showed them would be written for ever.
        if let Some(metadata) = instance["metadata"].as_object_mut().filter(|_| !is_deleting) {
            metadata.retain(|field, _| field != "resourceVersion" && field != "managedFields");
        }
        let mut subject =
            Subject { whole: Whole::of(&address, &instance), instance: &instance, parts: parts::listed_in(&instance) };
        let mut evaluation = design.map(|design| design.graph.evaluate(&instance));
        let hitch = match design.zip(evaluation.as_mut()) {
            Some((design, evaluation)) => self.build(design, evaluation, &mut subject).await,
            None if is_deleting => self.tear_down(&mut subject).await,
            None => Some(Hitch::new(Reason::BlueprintInvalid, "its Blueprint is not ready, and says why".into())),
        };
        if hitch.is_none() && is_deleting {
            return address.hold(self.client, instance.clone(), FINALIZER, false).await.map(|_| None);
        }
        let has_failed =
            hitch.as_ref().is_some_and(|it| matches!(it.reason, Reason::NameTaken | Reason::RequestFailed));
        self.memory.failures = if has_failed { self.memory.failures.saturating_add(1) } else { 0 };
        self.report(&subject, hitch, evaluation.as_ref()).await?;
        let inquiry = self.memory.inquiry.as_ref().and_then(Inquiry::due);
        Ok(has_failed.then(|| RETRY.due(self.memory.failures)).into_iter().chain(inquiry).min())
    }

    /// The end of a pause: in a fight with another writer, or when each visit brings on the next.
    pub(super) fn pause(&mut self) -> Option<Instant> {
        self.memory.corrections.pause().or_else(|| self.memory.pace.take())
    }

    async fn build(
        &mut self,
        design: &Design,
        evaluation: &mut Evaluation<'_>,
        subject: &mut Subject<'_>,
    ) -> Option<Hitch> {
        let nodes = design.graph.nodes();
        let (mut hitches, mut suspects) = (Vec::new(), Vec::<Option<Address>>::new());
        let (mut wanted, mut is_whole) = (HashSet::new(), true);
        for (index, (node, resource)) in nodes.iter().zip(&design.resources).enumerate() {
            let behind = node.needs.iter().find_map(|need| suspects.get(*need)?.clone());
            let want = evaluation.want(index);
            let step = Step { node, resource, is_sensitive: design.is_sensitive.get(index) == Some(&true) };
            if matches!(want, Want::Blocked | Want::Pending(_) | Want::Unset(_) | Want::Invalid(_)) {
                self.hold_still(subject, step).await;
            }
            let found = match want {
                Want::Excluded => Ok(None),
                Want::Blocked => Err(None),
                Want::Pending(words) => Err(Some(Hitch { suspect: behind, ..Hitch::new(Reason::Progressing, words) })),
                Want::Unset(words) => Err(Some(Hitch::new(Reason::Stuck, words))),
                Want::Invalid(words) => Err(Some(Hitch::new(Reason::EvaluationFailed, words))),
                Want::Objects(bodies) => {
                    let made = self.make(subject, step, bodies, &mut wanted).await;
                    made.map(Some).map_err(|hitch| Some(with_predecessor(hitch, &node.id, &subject.parts, &wanted)))
                }
                Want::Named { namespace, name } => {
                    self.read(&Address::new(resource, &node.kind, &namespace, &name)).await.map(Some).map_err(Some)
                }
                Want::Selected { namespace, selector } => {
                    let query = Query { labels: selector, ..Query::in_namespace(&namespace) };
                    self.select(step, &query).await.map(Some).map_err(Some)
                }
            };
            is_whole &= found.is_ok();
            suspects.push(match found {
                Ok(Some(objects)) => observe(evaluation, index, step, objects, &mut hitches),
                Ok(None) => None,
                Err(hitch) => {
                    hitches.extend(hitch);
                    None
                }
            });
        }
        let place = |part: &Part| nodes.iter().position(|node| node.id == part.id).unwrap_or(usize::MAX);
        subject.parts.sort_by_cached_key(place);
        // Until every resource has what it wants, any part may still be needed: by its name alone, or as a namespace.
        if is_whole {
            self.memory.applied.retain(|address, _| wanted.contains(&identity(address)));
            hitches.extend(self.remove(subject, |part| !wanted.contains(&identity(&part.address()))).await);
        }
        hitches.into_iter().min_by_key(|hitch| hitch.reason)
    }

    /// Keeps the parts of a resource as they last were, while it cannot say what they are to be.
    async fn hold_still(&mut self, subject: &mut Subject<'_>, step: Step<'_>) {
        let own = subject.parts.iter().filter(|part| part.id == step.node.id);
        let bodies = Vec::from_iter(own.filter_map(|part| Some(self.memory.applied.get(&part.address())?.body())));
        // What holds the resource back is the thing to tell.
        if !bodies.is_empty() {
            _ = self.make(subject, step, bodies, &mut HashSet::new()).await;
        }
    }

    async fn read(&self, address: &Address) -> Result<Vec<Value>, Hitch> {
        (self.watch)(Interest::external(&address.resource, address.key.clone()));
        let found = address.get(self.client).await.map_err(|error| Hitch::of(address, &error))?;
        found.map(|it| vec![it]).ok_or_else(|| Hitch::new(Reason::Progressing, format!("{address} does not exist")))
    }

    async fn select(&self, Step { node, resource, .. }: Step<'_>, query: &Query) -> Result<Vec<Value>, Hitch> {
        (self.watch)(Interest::external(
            resource,
            Key::new(if resource.namespaced { &query.namespace } else { "" }, ""),
        ));
        let found = self.client.list_json(resource, query).await.map_err(|error| Hitch::of(&node.id, &error))?;
        let objects = found.iter().filter_map(|json| serde_json::from_slice::<Map<String, Value>>(json).ok());
        let kind =
            [("apiVersion", &node.api_version), ("kind", &node.kind)].map(|(field, it)| (field.into(), json!(it)));
        Ok(objects.map(|object| Value::Object(object.into_iter().chain(kind.clone()).collect())).collect())
    }

    async fn tear_down(&mut self, subject: &mut Subject<'_>) -> Option<Hitch> {
        let finalizers = subject.instance["metadata"]["finalizers"].as_array();
        let has = |name: &str| finalizers.is_some_and(|all| all.iter().any(|it| it == name));
        let orphans = has("orphan") || self.memory.orphaning.as_deref() == Some(subject.whole.uid);
        if orphans || !has(FINALIZER) {
            return None;
        }
        match parts::are_orphaned(self.client, &subject.whole, &subject.parts).await {
            Ok(true) => None,
            Ok(false) => self.remove(subject, |_| true).await,
            Err(error) => Some(Hitch::of(subject.whole.address, &error)),
        }
    }

    /// Deletes the `unwanted` parts from the last resource to the first, each once the later ones have gone.
    async fn remove(&mut self, subject: &mut Subject<'_>, unwanted: impl Fn(&Part) -> bool) -> Option<Hitch> {
        let mut awaited: Option<(String, Hitch)> = None;
        for place in (0..subject.parts.len()).rev() {
            let part = &subject.parts[place];
            if !unwanted(part) || awaited.as_ref().is_some_and(|(id, _)| *id != part.id) {
                continue;
            }
            (self.watch)(Interest::part(&part.address()));
            match parts::remove(self.client, &subject.whole, part).await {
                Ok(false) => _ = subject.parts.remove(place),
                Ok(true) if !self.awaits_removals => _ = subject.parts.remove(place),
                Ok(true) => _ = awaited.get_or_insert_with(|| (part.id.clone(), Hitch::leaving(part.address()))),
                Err(error) => return Some(Hitch::of(&part.address(), &error)),
            }
        }
        awaited.map(|(_, hitch)| hitch)
    }

    async fn report(
        &mut self,
        subject: &Subject<'_>,
        mut hitch: Option<Hitch>,
        evaluation: Option<&Evaluation<'_>>,
    ) -> Result<(), Error> {
        if let Some(inquiry) = &mut self.memory.inquiry
            && let Some(cause) = inquiry.cause(hitch.as_ref().and_then(|it| it.suspect.as_ref())).await
        {
            hitch.iter_mut().for_each(|hitch| hitch.add(&cause));
        }
        match self.store(subject, hitch.as_ref(), evaluation).await {
            // The parts must be listed all the same.
            Err(error) if error.code() == Some(422) => {
                let hitch = Hitch::new(Reason::EvaluationFailed, format!("its status is refused: {error}"));
                self.store(subject, Some(&hitch), None).await
            }
            outcome => outcome,
        }
    }

    async fn store(
        &self,
        subject: &Subject<'_>,
        hitch: Option<&Hitch>,
        evaluation: Option<&Evaluation<'_>>,
    ) -> Result<(), Error> {
        let status = report::status(subject.instance, &subject.parts, hitch, evaluation, Time::now());
        if subject.instance["status"].as_object() != Some(&status) {
            subject.whole.address.set_status(self.client, subject.whole.uid, &status.into()).await?;
        }
        Ok(())
    }
}

/// A part may hold what its successor needs, such as a port or its share of a quota.
fn with_predecessor(mut hitch: Hitch, id: &str, parts: &[Part], wanted: &HashSet<String>) -> Hitch {
    let mut own = parts.iter().filter(|part| part.id == id && hitch.reason == Reason::RequestFailed).map(Part::address);
    if let Some(old) = own.find(|address| !wanted.contains(&identity(address))) {
        hitch.message += &format!("; {old} stays until that succeeds");
    }
    hitch
}

/// Returns one of the objects that has not converged, if any has not.
fn observe(
    evaluation: &mut Evaluation,
    index: usize,
    Step { node, resource, .. }: Step<'_>,
    objects: Vec<Value>,
    hitches: &mut Vec<Hitch>,
) -> Option<Address> {
    let suspect = objects.iter().find_map(|object| {
        let address = Address::new(resource, &node.kind, metadata(object, "namespace"), metadata(object, "name"));
        matches!(health::of(&address, object), Health::Lacking(_)).then_some(address)
    });
    let (reason, words) = match evaluation.observe(index, objects) {
        Readiness::Ready => return suspect,
        Readiness::Waiting(words) => (Reason::Progressing, words),
        Readiness::Invalid(words) => (Reason::EvaluationFailed, words),
    };
    let behind = suspect.clone().filter(|_| reason == Reason::Progressing);
    hitches.push(Hitch { reason, message: words, suspect: behind });
    suspect
}
