//! What a write leaves behind: the earlier values of the fields that it changes.

use bytes::Bytes;
use serde::Serialize;
use serde_json::value::RawValue;
use setpoint_api::Time;

use super::difference::{self, Change, Members};
use super::{is_secret, namespace_mark};
use crate::server::Call;

/// A larger note keeps only the names of its first fields.
const MOST_BYTES: usize = 256 << 10;
const MOST_NAMES: usize = 200;
/// A new value is only for the eye, since the object or the next note has it too.
const LONGEST_NEW_VALUE: usize = 1 << 10;
const LONGEST_NAME: usize = 256;

pub(crate) struct Author<'a> {
    /// Empty for a deletion.
    pub(crate) manager: &'a str,
    /// Whether the object has a controller, which would make another if it were gone.
    pub(crate) is_replaceable: bool,
    /// Whether it is known to change nothing but the status, which spares most writes the comparison.
    pub(crate) keeps_to_status: bool,
}

/// A part of the stored format.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Note<'a> {
    time: String,
    user: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    manager: &'a str,
    action: &'static str,
    /// The version that the fields are of.
    #[serde(skip_serializing_if = "Option::is_none")]
    api_version: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<String>,
    /// Before and after, by which a change that left no note shows.
    marks: [String; 2],
    #[serde(skip_serializing_if = "Vec::is_empty")]
    changes: Vec<Change<'a>>,
    /// All that a deletion has taken.
    #[serde(skip_serializing_if = "Option::is_none")]
    object: Option<&'a RawValue>,
    /// Why it has no values.
    #[serde(skip_serializing_if = "Option::is_none")]
    withheld: Option<&'static str>,
}

/// From the object as it was stored, and as it will be. `None` if nothing changes that is kept.
pub(crate) fn of_write(call: &Call, author: &Author, before: Option<&[u8]>, after: Option<&[u8]>) -> Option<Bytes> {
    let served = &call.served;
    if !call.server.store.keeps_journal() || author.keeps_to_status || served.stored().habits().expires {
        return None;
    }
    let credited = if call.user.is_server() { Some(call.notes.author()?) } else { None };
    let user = credited.as_deref().unwrap_or(call.user.name());
    let (is_secret, [old, new]) = (is_secret(call), [before, after].map(|side| side.and_then(difference::members)));
    let mut changes = old.as_ref().zip(new.as_ref()).map(|(old, new)| difference::between(old, new, is_secret));
    if let Some(changes) = &mut changes {
        changes.retain(|change| !(is_lease(call) && change.path == ["spec", "renewTime"]));
        changes.first()?;
    }
    let mut note = Note {
        time: Time::now().to_string(),
        user: &user[..user.floor_char_boundary(LONGEST_NAME)],
        manager: author.manager,
        action: if before.is_none() {
            "created"
        } else if after.is_none() {
            "deleted"
        } else {
            "changed"
        },
        api_version: changes.as_ref().and(old.as_ref()).and_then(difference::api_version),
        namespace: namespace_mark(call),
        marks: [&old, &new].map(|side| mark(call, side.as_ref())),
        changes: changes.unwrap_or_default(),
        object: before.filter(|_| after.is_none()).and_then(|json| serde_json::from_slice(json).ok()),
        withheld: None,
    };
    for change in &mut note.changes {
        change.after = change.after.map(|after| if after.get().len() > LONGEST_NEW_VALUE { too_long() } else { after });
    }
    match () {
        () if before.is_none() => {}
        () if is_secret => note.withhold("secret"),
        () if after.is_none() && author.is_replaceable => note.withhold("controlled"),
        () => {}
    }
    let text = serde_json::to_vec(&note).ok()?;
    if text.len() <= MOST_BYTES {
        return Some(text.into());
    }
    note.withhold(note.withheld.unwrap_or("size"));
    note.changes.truncate(MOST_NAMES);
    serde_json::to_vec(&note).ok().filter(|text| text.len() <= MOST_BYTES).map(Into::into)
}

impl Note<'_> {
    fn withhold(&mut self, why: &'static str) {
        (self.withheld, self.object) = (Some(why), None);
        self.changes.iter_mut().for_each(|change| (change.before, change.after) = (None, None));
    }
}

fn too_long() -> &'static RawValue {
    serde_json::from_str("\"…\"").unwrap_or(RawValue::NULL)
}

fn is_lease(call: &Call) -> bool {
    call.served.storage.resource.group == "coordination.k8s.io"
}

/// Empty for no object. A Secret's values could be guessed from their fingerprint, and a Lease's changes with each beat.
pub(super) fn mark(call: &Call, object: Option<&Members>) -> String {
    match object {
        None => String::new(),
        Some(_) if is_secret(call) || is_lease(call) => "-".into(),
        Some(object) => difference::fingerprint(object),
    }
}
