//! What a check finds, in words.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

/// A message names this many faults of one check, and this many places for each.
const MOST_NAMED: usize = 4;
/// A value from the pod is cut to this many characters.
const LONGEST_VALUE: usize = 80;

/// One check that a pod fails. It reads as `name (detail)`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// The check's short name, as in Kubernetes.
    pub name: &'static str,
    detail: String,
}

#[derive(Clone, Copy)]
pub(super) enum Place<'a> {
    Pod,
    Container(&'a str),
    Volume(&'a str),
}

/// For each fault, the places that have it.
#[derive(Default)]
pub(super) struct Faults<'a>(BTreeMap<String, Vec<Place<'a>>>);

impl<'a> Faults<'a> {
    pub(super) fn add(&mut self, place: Place<'a>, fault: impl Display) {
        self.0.entry(fault.to_string()).or_default().push(place);
    }

    /// A `field` has a value that is not allowed.
    pub(super) fn value(&mut self, place: Place<'a>, field: &str, value: &str) {
        self.add(place, format_args!("{field} {:?}", String::from_iter(value.chars().take(LONGEST_VALUE))));
    }

    pub(super) fn into_violation(self, name: &'static str) -> Option<Violation> {
        let faults = self.0.iter().map(|(fault, places)| format!("{fault} in {}", some_of(places.iter(), ", ")));
        (!self.0.is_empty()).then(|| Violation { name, detail: some_of(faults, "; ") })
    }
}

fn some_of(items: impl ExactSizeIterator<Item: Display>, separator: &str) -> String {
    let rest = items.len().saturating_sub(MOST_NAMED);
    let named = Vec::from_iter(items.take(MOST_NAMED).map(|item| item.to_string())).join(separator);
    if rest == 0 { named } else { format!("{named}{separator}and {rest} more") }
}

impl Display for Place<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pod => formatter.write_str("the pod"),
            Self::Container(name) => write!(formatter, "container {name:?}"),
            Self::Volume(name) => write!(formatter, "volume {name:?}"),
        }
    }
}

impl Display for Violation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} ({})", self.name, self.detail)
    }
}
