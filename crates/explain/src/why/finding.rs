//! A cause, with the way that leads to it.

use std::collections::{BTreeSet, HashMap};
use std::fmt;

use serde::Serialize;
use setpoint_api::{Object, Time};
use setpoint_reconcile::Key;

use super::Cause;

/// Of an object. It shows as kubectl takes it, such as `deployment/web`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub(crate) struct Name {
    pub(crate) kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) namespace: String,
    pub(crate) name: String,
}

impl Name {
    pub(crate) fn new(kind: &str, key: &Key) -> Self {
        Self { kind: kind.into(), namespace: key.namespace().into(), name: key.name().into() }
    }

    pub(crate) fn of(object: &dyn Object) -> Self {
        Self::new(&object.type_meta().kind, &Key::of(object))
    }

    /// With its namespace, unless that is `home`.
    pub(crate) fn seen_from(&self, home: &str) -> String {
        if ["", home].contains(&&*self.namespace) { self.to_string() } else { format!("{self} in {}", self.namespace) }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.kind.to_lowercase(), self.name)
    }
}

/// One step of a chain: an object, or several of a kind that fare alike.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Link {
    pub(crate) first: Name,
    pub(crate) others: BTreeSet<Name>,
    /// How the first stands.
    pub(crate) state: String,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Finding {
    /// From what was asked about down to where the cause is.
    pub(crate) chain: Vec<Link>,
    pub(crate) cause: Cause,
    /// Unset if there is no telling.
    pub(crate) since: Time,
}

impl Cause {
    /// Its chain is filled on the way up.
    pub(super) fn since(self, since: Time) -> Vec<Finding> {
        vec![Finding { chain: Vec::new(), cause: self, since }]
    }
}

/// Puts `object` at the head of each chain.
pub(super) fn under(object: &dyn Object, state: &str, mut findings: Vec<Finding>) -> Vec<Finding> {
    let head = Link { first: Name::of(object), others: BTreeSet::new(), state: state.into() };
    findings.iter_mut().for_each(|finding| finding.chain.insert(0, head.clone()));
    merged(findings)
}

/// Makes one finding of those that differ only in names.
pub(super) fn merged(findings: Vec<Finding>) -> Vec<Finding> {
    let (mut merged, mut places) = (Vec::<Finding>::new(), HashMap::new());
    for finding in findings {
        let kinds = Vec::from_iter(finding.chain.iter().map(|link| link.first.kind.clone()));
        let place = *places.entry((finding.cause.essence(), kinds)).or_insert(merged.len());
        match merged.get_mut(place) {
            Some(earlier) => earlier.absorb(finding),
            None => merged.push(finding),
        }
    }
    merged
}

impl Finding {
    fn absorb(&mut self, other: Self) {
        self.since = [self.since, other.since].into_iter().filter(|it| !it.is_unset()).min().unwrap_or_default();
        for (link, more) in self.chain.iter_mut().zip(other.chain) {
            link.others.extend(more.others.into_iter().chain([more.first]).filter(|name| *name != link.first));
        }
    }
}
