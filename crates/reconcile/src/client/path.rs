//! Where objects are served, and how to ask for some of them.

use std::borrow::Cow;
use std::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use setpoint_api::{FieldSelector, Kind, Selector, table};

use super::Error;
use crate::Key;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b':');

/// One version of a resource, built-in or found through discovery.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Resource {
    /// Empty for the core group.
    pub group: Cow<'static, str>,
    /// Such as `v1`.
    pub version: Cow<'static, str>,
    /// Its name in paths, such as `pods`.
    pub plural: Cow<'static, str>,
    /// Whether its objects live in namespaces.
    pub namespaced: bool,
}

impl Resource {
    /// The resource of a built-in kind.
    pub fn of<K: Kind>() -> Self {
        K::RESOURCE.into()
    }

    /// What is known of it, unless it is a custom one: in its own version, or else in another.
    pub fn built_in(&self) -> Option<&'static table::Resource> {
        let versions = table::resources().filter(|it| it.group == self.group && it.plural == self.plural);
        versions.min_by_key(|it| it.version != self.version)
    }

    /// The `apiVersion` of its objects.
    pub fn api_version(&self) -> String {
        if self.group.is_empty() { self.version.to_string() } else { format!("{}/{}", self.group, self.version) }
    }

    /// The path of its objects in `namespace`, or in all namespaces if that is empty.
    pub fn collection_path(&self, namespace: &str) -> Result<String, Error> {
        let mut path = String::with_capacity(128);
        if self.group.is_empty() {
            path.push_str("/api");
        } else {
            path.push_str("/apis");
            push_segment(&mut path, &self.group)?;
        }
        push_segment(&mut path, &self.version)?;
        if self.namespaced && !namespace.is_empty() {
            path.push_str("/namespaces");
            push_segment(&mut path, namespace)?;
        }
        push_segment(&mut path, &self.plural)?;
        Ok(path)
    }

    /// The path of one object. The key's namespace counts only if the resource is namespaced.
    pub fn object_path(&self, key: &Key) -> Result<String, Error> {
        if self.namespaced && key.namespace().is_empty() {
            return Err(Error::Request(format!("{self} {:?} needs a namespace", key.name())));
        }
        let mut path = self.collection_path(key.namespace())?;
        push_segment(&mut path, key.name())?;
        Ok(path)
    }

    /// The path of what lies `below` its objects in `namespace`, with those of `parameters` that are not empty.
    pub fn url(&self, namespace: &str, below: &[&str], parameters: &[(&str, &str)]) -> Result<String, Error> {
        let mut path = self.collection_path(namespace)?;
        below.iter().try_for_each(|segment| push_segment(&mut path, segment))?;
        let pairs = parameters.iter().filter(|(_, value)| !value.is_empty());
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        Ok(if query.is_empty() { path } else { format!("{path}?{query}") })
    }
}

/// Servers decode and tidy a path before they route it, so escaping alone would let these address something else.
pub(super) fn push_segment(path: &mut String, segment: &str) -> Result<(), Error> {
    if matches!(segment, "" | "." | "..") || segment.contains('/') {
        return Err(Error::Request(format!("{segment:?} cannot be a name in a path")));
    }
    path.push('/');
    path.extend(utf8_percent_encode(segment, ESCAPED));
    Ok(())
}

impl From<&'static table::Resource> for Resource {
    fn from(facts: &'static table::Resource) -> Self {
        Self {
            group: facts.group.into(),
            version: facts.version.into(),
            plural: facts.plural.into(),
            namespaced: facts.namespaced,
        }
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dot = if self.group.is_empty() { "" } else { "." };
        write!(formatter, "{}{dot}{}", self.plural, self.group)
    }
}

/// Which objects of a resource to list, watch or delete. The default is all of them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Query {
    /// Empty for all namespaces.
    pub namespace: String,
    /// What their labels must be.
    pub labels: Selector,
    /// What their fields must be.
    pub fields: FieldSelector,
}

impl Query {
    /// All objects in one namespace.
    pub fn in_namespace(namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..Self::default() }
    }

    /// The objects whose `field` is `value`, in all namespaces.
    pub fn field(field: &str, value: &str) -> Self {
        Self { fields: FieldSelector::equal(field, value), ..Self::default() }
    }

    /// The one object at `key`.
    pub fn named(key: &Key) -> Self {
        Self { namespace: key.namespace().into(), ..Self::field("metadata.name", key.name()) }
    }

    /// The path and query string, with those of `parameters` that are not empty.
    pub(super) fn url(&self, resource: &Resource, parameters: &[(&str, &str)]) -> Result<String, Error> {
        let (labels, fields) = (self.labels.to_string(), self.fields.to_string());
        let selectors = [("labelSelector", labels.as_str()), ("fieldSelector", fields.as_str())];
        resource.url(&self.namespace, &[], &[&selectors, parameters].concat())
    }
}
