//! What has been read of a cluster, and what the rules have asked for besides.

use std::any::TypeId;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use setpoint_api::core::v1::Event;
use setpoint_api::meta::v1::{ObjectMeta, PartialObjectMetadata, TypeMeta};
use setpoint_api::{Kind, Object, Time, Untyped, json};
use setpoint_reconcile::{Discovered, Discovery, Key, Resource};

use super::{Finding, Name, Question, rules};

/// A chain has at most this many objects.
const DEEPEST: usize = 12;

const HISTORY: &str = "History";

/// How the objects of a resource are read.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    id: TypeId,
    decode: fn(&[u8]) -> Decoded,
}

type Decoded = Result<Box<dyn Object>, String>;

impl Shape {
    pub(super) fn of<T: Object + Default>() -> Self {
        let decode = |text: &[u8]| match json::from_slice::<T>(text) {
            Ok(object) => Ok(Box::new(object) as Box<dyn Object>),
            Err(cause) => Err(cause.to_string()),
        };
        Self { id: TypeId::of::<T>(), decode }
    }

    pub(super) fn is<T: Object>(self) -> bool {
        self.id == TypeId::of::<T>()
    }

    /// The items of a list do not name their kind, and the rules need it.
    pub(super) fn read(self, text: &[u8], resource: &Resource, kind: &str) -> Decoded {
        let mut object = (self.decode)(text)?;
        *object.type_meta_mut() = TypeMeta::new(&resource.api_version(), kind);
        Ok(object)
    }
}

/// A request.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Want {
    pub(super) resource: Resource,
    pub(super) namespace: String,
    /// Empty for a list.
    pub(super) name: String,
    kind: String,
    shape: TypeId,
}

impl Want {
    pub(super) fn is_for_history(&self) -> bool {
        self.kind == HISTORY && self.is_for::<Untyped>() && !self.name.is_empty()
    }

    pub(super) fn is_for<T: Object>(&self) -> bool {
        self.shape == TypeId::of::<T>()
    }

    /// Whether objects that were read in `shape` have all that it asks for.
    pub(super) fn is_met_by(&self, shape: Shape) -> bool {
        !self.is_for_history() && (self.shape == shape.id || self.is_for::<PartialObjectMetadata>())
    }
}

/// The objects as JSON, or why the server has refused them.
pub(super) type Reply = Result<Vec<Bytes>, String>;

/// The same, decoded.
pub(super) type Objects = Result<Vec<Arc<dyn Object>>, String>;

pub(super) enum Found<T> {
    Is(T),
    Missing,
    /// It has yet to be read, or may not be.
    Unknown,
}

impl<T> Found<T> {
    pub(super) fn ok(self) -> Option<T> {
        if let Self::Is(found) = self { Some(found) } else { None }
    }
}

/// Sorted by namespace and name.
struct Listing {
    objects: Vec<Arc<dyn Object>>,
    by_owner: HashMap<String, Vec<usize>>,
}

pub(super) struct World<'a> {
    pub(super) now: Time,
    pub(super) discovery: &'a Discovery,
    /// Whether lists are of all namespaces at once.
    is_wide: bool,
    subject: Option<Name>,
    known: BTreeMap<Want, Result<Listing, String>>,
    wanted: RefCell<BTreeMap<Want, Shape>>,
    /// By uid. An object that is being explained has none yet, which ends a circle of owners.
    explained: RefCell<HashMap<String, Vec<Finding>>>,
    depth: RefCell<usize>,
}

impl<'a> World<'a> {
    pub(super) fn new(discovery: &'a Discovery, question: &Question, now: Time) -> Self {
        let is_wide = matches!(question, Question::All(namespace) if namespace.is_empty());
        let subject = if let Question::One(kind, key) = question { Some(Name::new(&kind.kind, key)) } else { None };
        let (known, wanted, explained, depth) = Default::default();
        Self { now, discovery, is_wide, subject, known, wanted, explained, depth }
    }

    /// Forgets the findings, and gives what they lacked.
    pub(super) fn next_round(&mut self) -> Vec<Want> {
        self.explained.get_mut().clear();
        self.wanted.get_mut().keys().cloned().collect()
    }

    pub(super) fn learn(&mut self, want: Want, reply: Reply) {
        let objects = self.decode(&want, reply);
        self.take(want, objects);
    }

    pub(super) fn decode(&self, want: &Want, reply: Reply) -> Objects {
        let shape = *self.wanted.borrow().get(want).ok_or("it was not asked for")?;
        reply?.iter().map(|text| shape.read(text, &want.resource, &want.kind).map(Arc::from)).collect()
    }

    pub(super) fn take(&mut self, want: Want, objects: Objects) {
        self.wanted.get_mut().remove(&want);
        let listing = objects.map(|mut objects| {
            objects.sort_by(|one, other| place(&**one).cmp(&place(&**other)));
            let mut by_owner = HashMap::<_, Vec<_>>::new();
            for (position, object) in objects.iter().enumerate() {
                for owner in &object.metadata().owner_references {
                    by_owner.entry(owner.uid.clone()).or_default().push(position);
                }
            }
            Listing { objects, by_owner }
        });
        self.known.insert(want, listing);
    }

    /// The resources that could not be read.
    pub(super) fn unseen(&self) -> Vec<String> {
        let refused = self.known.iter().filter(|(_, listing)| listing.is_err());
        // These are only checked on the side, and few users may read them.
        let refused = refused
            .filter(|(want, _)| want.name.is_empty() || !["leases", "namespaces"].contains(&&*want.resource.plural));
        BTreeSet::from_iter(refused.map(|(want, _)| want.resource.to_string())).into_iter().collect()
    }

    pub(super) fn first_refusal(&self) -> String {
        self.known.values().find_map(|listing| listing.as_ref().err().cloned()).unwrap_or_default()
    }

    /// Runs `explain` once for each object.
    pub(super) fn once(&self, object: &dyn Object, explain: impl FnOnce() -> Vec<Finding>) -> Vec<Finding> {
        let uid = &object.metadata().uid;
        if let Some(findings) = self.explained.borrow().get(uid) {
            return findings.clone();
        }
        if *self.depth.borrow() == DEEPEST {
            return Vec::new();
        }
        self.explained.borrow_mut().insert(uid.clone(), Vec::new());
        *self.depth.borrow_mut() += 1;
        let findings = explain();
        *self.depth.borrow_mut() -= 1;
        self.explained.borrow_mut().insert(uid.clone(), findings.clone());
        findings
    }

    pub(super) fn get<K: Kind>(&self, namespace: &str, name: &str) -> Found<&K> {
        match self.find(Source::of::<K>(), namespace, name) {
            Found::Is(object) => object.downcast_ref().map_or(Found::Unknown, Found::Is),
            Found::Missing => Found::Missing,
            Found::Unknown => Found::Unknown,
        }
    }

    pub(super) fn get_any(&self, kind: &Discovered, key: &Key) -> Found<&dyn Object> {
        self.find(Source::of_any(kind), key.namespace(), key.name())
    }

    pub(super) fn is_subject(&self, object: &dyn Object) -> bool {
        self.subject.as_ref().is_some_and(|subject| *subject == Name::of(object))
    }

    /// `None` if the server keeps none.
    pub(super) fn history(&self, object: &dyn Object) -> Option<&Untyped> {
        let resource = self.discovery.find(&object.type_meta().api_version, &object.type_meta().kind)?.resource.clone();
        let (source, (namespace, name)) =
            (Source { resource, kind: HISTORY.into(), shape: Shape::of::<Untyped>() }, place(object));
        self.find(source, namespace, name).ok()?.downcast_ref()
    }

    /// It reads nothing of the object but its metadata.
    pub(super) fn lacks<K: Kind>(&self, namespace: &str, name: &str) -> bool {
        matches!(self.find(Source::metadata_of::<K>(), namespace, name), Found::Missing)
    }

    pub(super) fn names<K: Kind>(&self, namespace: &str) -> Vec<&str> {
        let objects = self.all(&Source::metadata_of::<K>(), namespace).into_iter().flatten();
        objects.map(|object| object.metadata().name.as_str()).collect()
    }

    /// `None` if that is not known.
    pub(super) fn list<K: Kind>(&self, namespace: &str) -> Option<Vec<&K>> {
        Some(self.all(&Source::of::<K>(), namespace)?.filter_map(|object| object.downcast_ref()).collect())
    }

    pub(super) fn list_any(&self, kind: &Discovered, namespace: &str) -> Option<Vec<&dyn Object>> {
        self.all(&Source::of_any(kind), namespace).map(Vec::from_iter)
    }

    pub(super) fn owned<K: Kind>(&self, owner: &ObjectMeta) -> Vec<&K> {
        self.dependents(&Source::of::<K>(), owner).filter_map(|object| object.downcast_ref()).collect()
    }

    /// Of every kind.
    pub(super) fn all_owned(&self, owner: &ObjectMeta) -> Vec<&dyn Object> {
        let kinds = self.stored_kinds().filter(|kind| kind.resource.namespaced || owner.namespace.is_empty());
        kinds.flat_map(|kind| self.dependents(&Source::of_any(kind), owner)).collect()
    }

    pub(super) fn stored_kinds(&self) -> impl Iterator<Item = &'a Discovered> + use<'a> {
        stored_kinds(self.discovery)
    }

    /// The latest Warning about `object` that is `wanted`.
    pub(super) fn warning(&self, object: &ObjectMeta, wanted: impl Fn(&Event) -> bool) -> Option<&Event> {
        let events = self.list::<Event>(&object.namespace)?.into_iter();
        let about = events.filter(|it| it.involved_object.uid == object.uid && it.type_ == "Warning" && wanted(it));
        about.max_by_key(|it| {
            it.last_timestamp.max(it.series.as_ref().map_or(it.event_time, |it| it.last_observed_time).into())
        })
    }

    fn dependents<'w>(&'w self, source: &Source, owner: &ObjectMeta) -> impl Iterator<Item = &'w dyn Object> + use<'w> {
        let found = self.listing(source, &owner.namespace).and_then(|it| Some((it, it.by_owner.get(&owner.uid)?)));
        found.into_iter().flat_map(|(listing, positions)| positions.iter().map(|at| &*listing.objects[*at]))
    }

    fn all<'w>(&'w self, source: &Source, namespace: &str) -> Option<impl Iterator<Item = &'w dyn Object> + use<'w>> {
        let mut objects = &self.listing(source, namespace)?.objects[..];
        if source.resource.namespaced && !namespace.is_empty() {
            objects = &objects[objects.partition_point(|it| place(&**it).0 < namespace)..];
            objects = &objects[..objects.partition_point(|it| place(&**it).0 == namespace)];
        }
        Some(objects.iter().map(|object| &**object))
    }

    fn find(&self, source: Source, namespace: &str, name: &str) -> Found<&dyn Object> {
        if name.is_empty() {
            return Found::Unknown;
        }
        let namespace = if source.resource.namespaced { namespace } else { "" };
        let listed = self.known.get(&self.list_want(&source, namespace)).and_then(|it| it.as_ref().ok());
        let Some(Listing { objects, .. }) = listed.or_else(|| self.ask(source.want(namespace, name), source.shape))
        else {
            return Found::Unknown;
        };
        let position = objects.binary_search_by(|it| place(&**it).cmp(&(namespace, name)));
        position.map_or(Found::Missing, |at| Found::Is(&*objects[at]))
    }

    fn listing(&self, source: &Source, namespace: &str) -> Option<&Listing> {
        self.ask(self.list_want(source, namespace), source.shape)
    }

    fn list_want(&self, source: &Source, namespace: &str) -> Want {
        source.want(if self.is_wide || !source.resource.namespaced { "" } else { namespace }, "")
    }

    fn ask(&self, want: Want, shape: Shape) -> Option<&Listing> {
        let known = self.known.get(&want);
        if known.is_none() {
            self.wanted.borrow_mut().insert(want, shape);
        }
        known?.as_ref().ok()
    }
}

/// Without Events, which nothing waits for.
pub(super) fn stored_kinds(discovery: &Discovery) -> impl Iterator<Item = &Discovered> {
    let kinds = discovery.resources.iter().filter(|it| it.preferred && it.supports(&["list", "delete"]));
    kinds.filter(|it| it.kind != "Event")
}

fn place(object: &dyn Object) -> (&str, &str) {
    (&object.metadata().namespace, &object.metadata().name)
}

struct Source {
    resource: Resource,
    kind: String,
    shape: Shape,
}

impl Source {
    fn of<K: Kind>() -> Self {
        Self { resource: Resource::of::<K>(), kind: K::RESOURCE.kind.into(), shape: Shape::of::<K>() }
    }

    fn metadata_of<K: Kind>() -> Self {
        Self { shape: Shape::of::<PartialObjectMetadata>(), ..Self::of::<K>() }
    }

    fn of_any(kind: &Discovered) -> Self {
        let (resource, shape) = rules::reading_of(&kind.resource);
        Self { resource, kind: kind.kind.clone(), shape }
    }

    fn want(&self, namespace: &str, name: &str) -> Want {
        let (resource, kind) = (self.resource.clone(), self.kind.clone());
        Want { resource, namespace: namespace.into(), name: name.into(), kind, shape: self.shape.id }
    }
}
