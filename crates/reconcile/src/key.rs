//! The name of one object within its resource.

use std::borrow::Borrow;
use std::fmt;
use std::sync::Arc;

use setpoint_api::Object;

/// A namespace and a name. Cheap to clone; keys of one namespace sort together.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(Arc<str>);

impl Key {
    /// The key of an object in a namespace, or of a cluster-wide one if `namespace` is empty.
    pub fn new(namespace: &str, name: &str) -> Self {
        Self([namespace, "/", name].concat().into())
    }

    /// The key of a cluster-wide object.
    pub fn cluster(name: &str) -> Self {
        Self::new("", name)
    }

    /// The key of `object`.
    pub fn of(object: &(impl Object + ?Sized)) -> Self {
        Self::new(&object.metadata().namespace, &object.metadata().name)
    }

    /// Empty for a cluster-wide object.
    pub fn namespace(&self) -> &str {
        self.parts().0
    }

    /// The object's name.
    pub fn name(&self) -> &str {
        self.parts().1
    }

    fn parts(&self) -> (&str, &str) {
        self.0.split_once('/').unwrap_or_default()
    }
}

impl Borrow<str> for Key {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.0.strip_prefix('/').unwrap_or(&self.0))
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
