//! Who changed what. Each write leaves a note in its own commit, and a get can ask for an object's notes.

mod difference;
mod note;
mod read;

pub(crate) use note::{Author, of_write};
pub(crate) use read::{answer, is_asked_for};
use setpoint_api::core::v1::Namespace;

use crate::registry::Storage;
use crate::server::Call;

/// Whether no value of the resource may be kept or shown.
fn is_secret(call: &Call) -> bool {
    let Storage { resource, codec, .. } = &call.served.storage;
    (resource.group.is_empty() && resource.plural == "secrets") || codec.is_sealed()
}

/// Tells the call's namespace from an earlier one of its name, whose past is not for this one's users.
fn namespace_mark(call: &Call) -> Option<String> {
    let namespace = call.server.registry.of::<Namespace>().collection().get("", &call.namespace)?;
    Some(difference::digest([crate::registry::uid_in(namespace.json())?]))
}
