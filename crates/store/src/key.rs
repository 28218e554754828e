//! Keys inside a collection: `namespace/name`, or `name` alone.

use std::borrow::Cow;

/// The key for a name, or `None` if it would be empty or could be read as another object's.
pub(crate) fn join<'a>(namespace: &str, name: &'a str) -> Option<Cow<'a, str>> {
    if name.is_empty() || name.contains('/') || namespace.contains('/') {
        None
    } else if namespace.is_empty() {
        Some(Cow::Borrowed(name))
    } else {
        Some(Cow::Owned([namespace, "/", name].concat()))
    }
}

/// The namespace, which may be empty, and the name.
pub(crate) fn split(key: &str) -> (&str, &str) {
    key.split_once('/').unwrap_or(("", key))
}
