//! Which pods a term, a constraint, a Service or a budget is about, and how to find all that are about one pod.

use std::collections::{BTreeSet, HashMap};
use std::fmt::{self, Write};
use std::sync::Arc;

use setpoint_api::core::v1::{Pod, PodAffinityTerm};
use setpoint_api::{Map, Selector};
use setpoint_reconcile::Key;

use super::hash;

/// The labels of each namespace.
pub(crate) type Namespaces = HashMap<String, Map<String>>;

/// No label can have these keys. Under the first, a pod has its controller's uid, and under the second nothing.
const CONTROLLER: &str = "^";
const ANY_POD: &str = "*";

/// A set of pods.
pub(crate) struct Query {
    /// The same for all queries that were written alike.
    pub id: Key,
    /// All must hold.
    clauses: Vec<Clause>,
    controller: Option<String>,
    /// Pods that are being deleted do not count.
    live: bool,
    /// Each pod of the set has one of these among its [`anchors`].
    pub anchors: Vec<Anchor>,
}

struct Clause {
    namespaces: Vec<String>,
    namespace_selector: Option<Selector>,
    labels: Selector,
}

/// A label, in one namespace or in any, as hashes. A collision only adds a candidate that is then turned down.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Anchor {
    /// Shared by all values of the label.
    pub facet: u64,
    value: u64,
}

impl Anchor {
    fn new(namespace: Option<&str>, key: &str, value: &str) -> Self {
        Self { facet: hash((namespace.is_some(), key)), value: hash((namespace, value)) }
    }
}

/// All that `pod` can be found by.
pub(crate) fn anchors(pod: &Pod) -> impl Iterator<Item = Anchor> {
    let labels = pod.metadata.labels.iter().map(|(key, value)| (key.as_str(), value.as_str()));
    let controller = pod.metadata.controller().map(|owner| (CONTROLLER, owner.uid.as_str()));
    (labels.chain(controller).chain([(ANY_POD, "")]))
        .flat_map(|(key, value)| [Some(pod.metadata.namespace.as_str()), None].map(|at| Anchor::new(at, key, value)))
}

impl Query {
    /// The pods that match all of `terms`, which a pod in the namespace `own` has. `None` if no pod can.
    pub(crate) fn of_terms(terms: &[PodAffinityTerm], own: &str) -> Option<Self> {
        let clause = |term: &PodAffinityTerm| {
            let namespace_selector = term.namespace_selector.as_deref().map(Selector::try_from).transpose().ok()?;
            let is_local = term.namespaces.is_empty() && namespace_selector.is_none();
            let namespaces = if is_local { vec![own.into()] } else { term.namespaces.clone() };
            Some(Clause { namespaces, namespace_selector, labels: term.label_selector.as_deref()?.try_into().ok()? })
        };
        Some(Self::new(terms.iter().map(clause).collect::<Option<_>>()?, None, false))
    }

    /// The pods of one namespace that `labels` selects and that are not being deleted.
    pub(crate) fn live(namespace: &str, labels: Selector) -> Self {
        Self::new(vec![Clause::within(namespace, labels)], None, true)
    }

    /// The pods of the controller with this uid that are not being deleted.
    pub(crate) fn siblings(namespace: &str, controller: &str) -> Self {
        Self::new(vec![Clause::within(namespace, Selector::default())], Some(controller.into()), true)
    }

    fn new(clauses: Vec<Clause>, controller: Option<String>, live: bool) -> Self {
        let mut id = format!("{live} {controller:?}");
        for Clause { namespaces, namespace_selector, labels } in &clauses {
            let _ = write!(id, " {namespaces:?} {:?} {labels};", namespace_selector.as_ref().map(Selector::to_string));
        }
        let anchors = match (&controller, clauses.first()) {
            (None, Some(clause)) => clause.anchors(),
            (Some(uid), _) => vec![Anchor::new(None, CONTROLLER, uid)],
            (None, None) => vec![Anchor::new(None, ANY_POD, "")],
        };
        Self { id: Key::cluster(&id), clauses, controller, live, anchors }
    }

    pub(crate) fn matches(&self, pod: &Pod, namespaces: &Namespaces) -> bool {
        let controller = || pod.metadata.controller().map(|owner| &owner.uid);
        !(self.live && pod.metadata.is_deleting())
            && self.controller.as_ref().is_none_or(|uid| controller() == Some(uid))
            && self.clauses.iter().all(|clause| clause.holds(pod, namespaces))
    }

    /// Whether a change to a namespace's labels can change the set.
    pub(crate) fn selects_namespaces(&self) -> bool {
        self.clauses.iter().any(|clause| clause.namespace_selector.as_ref().is_some_and(|by| !by.is_empty()))
    }
}

/// Its label selectors, for users to read.
impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = Selector::from_iter(self.clauses.iter().flat_map(|clause| clause.labels.requirements()).cloned());
        if all.is_empty() { f.write_str("any pod") } else { all.fmt(f) }
    }
}

impl Clause {
    fn within(namespace: &str, labels: Selector) -> Self {
        Self { namespaces: vec![namespace.into()], namespace_selector: None, labels }
    }

    fn holds(&self, pod: &Pod, namespaces: &Namespaces) -> bool {
        let namespace = &pod.metadata.namespace;
        let selected = |by: &Selector| by.matches_with(|key| Some(namespaces.get(namespace)?.get(key)?.as_str()));
        self.labels.matches(&pod.metadata.labels)
            && (self.namespaces.contains(namespace) || self.namespace_selector.as_ref().is_some_and(selected))
    }

    fn anchors(&self) -> Vec<Anchor> {
        let namespace = match (&self.namespaces[..], &self.namespace_selector) {
            ([only], None) => Some(only.as_str()),
            _ => None,
        };
        match self.labels.requirements().iter().rev().find_map(|each| Some((each.key(), each.allowed_values()?))) {
            Some((key, values)) => values.iter().map(|value| Anchor::new(namespace, key, value)).collect(),
            None => vec![Anchor::new(namespace, ANY_POD, "")],
        }
    }
}

/// Values that each have a [`Query`], indexed so that those about one pod are found without a look at the rest.
pub(crate) struct Catalog<V> {
    entries: HashMap<Key, (Arc<Query>, V)>,
    by_anchor: HashMap<Anchor, BTreeSet<Key>>,
}

impl<V> Default for Catalog<V> {
    fn default() -> Self {
        Self { entries: HashMap::new(), by_anchor: HashMap::new() }
    }
}

impl<V> Catalog<V> {
    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn get(&self, key: &Key) -> Option<&V> {
        self.entries.get(key).map(|(_, value)| value)
    }

    pub(crate) fn get_mut(&mut self, key: &Key) -> Option<&mut V> {
        self.entries.get_mut(key).map(|(_, value)| value)
    }

    /// The value at `key`, which is made and filed under `query` if there is none.
    pub(crate) fn entry(&mut self, key: &Key, query: &Arc<Query>, make: impl FnOnce() -> V) -> &mut V {
        let (_, value) = self.entries.entry(key.clone()).or_insert_with(|| {
            for &anchor in &query.anchors {
                self.by_anchor.entry(anchor).or_default().insert(key.clone());
            }
            (Arc::clone(query), make())
        });
        value
    }

    pub(crate) fn remove(&mut self, key: &Key) {
        let Some((query, _)) = self.entries.remove(key) else { return };
        for anchor in &query.anchors {
            if self.by_anchor.get_mut(anchor).is_some_and(|keys| keys.remove(key) && keys.is_empty()) {
                self.by_anchor.remove(anchor);
            }
        }
    }

    pub(crate) fn retain(&mut self, keep: impl Fn(&Query) -> bool) {
        let unwanted = self.entries.iter().filter(|(_, (query, _))| !keep(query)).map(|(key, _)| key.clone());
        Vec::from_iter(unwanted).iter().for_each(|key| self.remove(key));
    }

    /// The keys whose queries match `pod`, in order.
    pub(crate) fn matching(&self, pod: &Pod, namespaces: &Namespaces) -> BTreeSet<Key> {
        if self.entries.is_empty() {
            return BTreeSet::new();
        }
        let matches = |key: &&Key| self.entries.get(*key).is_some_and(|(query, _)| query.matches(pod, namespaces));
        anchors(pod).filter_map(|anchor| self.by_anchor.get(&anchor)).flatten().filter(matches).cloned().collect()
    }
}
