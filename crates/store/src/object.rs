//! An object before it has a revision, and after.

use std::error::Error;
use std::num::{NonZeroU32, NonZeroU64};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;

use crate::{Index, Revision, key};

const VERSION_OPENS: &[u8] = br#","resourceVersion":""#;
const VERSION_CLOSES: &[u8] = b"\"";

/// Why a [`Codec`] refused a value.
pub type CodecError = Box<dyn Error + Send + Sync>;

/// Converts between a collection's objects and the bytes that are persisted for them.
///
/// `key` is the whole key, with the collection's prefix. Both methods run on the caller's thread, never the writer's.
pub trait Codec: Send + Sync {
    /// Reads persisted bytes, when the collection is loaded.
    fn decode(&self, key: &str, persisted: Bytes) -> Result<Draft, CodecError>;

    /// Makes the bytes to persist. By default they are the draft's JSON, shared and not copied.
    fn encode(&self, key: &str, draft: &Draft) -> Result<Bytes, CodecError> {
        let _ = key;
        Ok(draft.json.clone())
    }
}

/// An object that has no revision yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Draft {
    /// The object, without `resourceVersion`.
    pub json: Bytes,
    /// The offset in `json` at which `,"resourceVersion":"N"` belongs: just after a member of `metadata`.
    pub version_at: usize,
    /// What selectors see of it.
    pub index: Index,
    /// The codec's mark for how it is persisted, such as under which key. With another mark it counts as changed.
    pub stamp: u64,
}

/// One version of a stored object. It never changes, and all its readers share it.
#[derive(Debug, PartialEq, Eq)]
pub struct Object {
    key: Arc<str>,
    revision: Revision,
    json: Bytes,
    version_at: usize,
    index: Index,
    stamp: u64,
    expires_at: Option<NonZeroU64>,
    memo: Memo,
}

// With its two counts, it just fills one of the allocator's sizes. The next is a quarter larger.
const _: () = assert!(size_of::<Object>() + 2 * size_of::<usize>() <= 128);

/// A number that a reader has worked out about an object, under the reader's topic. It is no part of the object.
#[derive(Debug, Default)]
struct Memo(AtomicU64);

impl PartialEq for Memo {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Memo {}

/// A draft whose `version_at` is known to lie inside its JSON.
#[derive(Clone)]
pub(crate) struct CheckedDraft(Draft);

impl CheckedDraft {
    pub(crate) fn new(draft: Draft) -> Result<Self, CodecError> {
        let (at, length) = (draft.version_at, draft.json.len());
        if at > length {
            return Err(format!("the place for resourceVersion, byte {at}, is outside its {length} bytes").into());
        }
        Ok(Self(draft))
    }

    pub(crate) fn draft(&self) -> &Draft {
        &self.0
    }

    /// `expires_at` is in seconds since the Unix epoch.
    pub(crate) fn into_object(self, key: Arc<str>, revision: Revision, expires_at: Option<u64>) -> Arc<Object> {
        let Draft { json, version_at, index, stamp } = self.0;
        let expires_at = expires_at.map(|at| NonZeroU64::new(at).unwrap_or(NonZeroU64::MIN));
        setpoint_heap::apart(|| {
            let json = splice(json.split_at(version_at), revision);
            Arc::new(Object { key, revision, json, version_at, index, stamp, expires_at, memo: Memo::default() })
        })
    }
}

impl Object {
    /// The key inside the collection, `namespace/name` or `name`. Lists are in the order of these bytes.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// The namespace, which is empty for an object that has none.
    pub fn namespace(&self) -> &str {
        key::split(&self.key).0
    }

    /// The name.
    pub fn name(&self) -> &str {
        key::split(&self.key).1
    }

    /// The revision that wrote this version.
    pub fn revision(&self) -> Revision {
        self.revision
    }

    /// The object as clients see it, with its `resourceVersion`.
    pub fn json(&self) -> &Bytes {
        &self.json
    }

    /// A copy with another `resourceVersion`: a deletion shows the last state under its own revision.
    pub fn json_at(&self, revision: Revision) -> Bytes {
        splice(self.around_version(), revision)
    }

    /// What selectors see of it.
    pub fn index(&self) -> &Index {
        &self.index
    }

    /// Whether writing `draft` would change nothing but the revision.
    pub fn same_as(&self, draft: &Draft) -> bool {
        let (head, tail) = self.around_version();
        draft.stamp == self.stamp && draft.json.strip_prefix(head) == Some(tail)
    }

    /// Keeps a number with this version, such as its length in another encoding, in place of any earlier one.
    pub fn remember(&self, topic: u32, number: NonZeroU32) {
        self.memo.0.store(u64::from(topic) << 32 | u64::from(number.get()), Ordering::Relaxed);
    }

    /// The number that was last remembered, if that was under `topic`.
    pub fn recall(&self, topic: u32) -> Option<NonZeroU32> {
        let memo = self.memo.0.load(Ordering::Relaxed);
        NonZeroU32::new(memo as u32).filter(|_| memo >> 32 == u64::from(topic))
    }

    pub(crate) fn shared_key(&self) -> &Arc<str> {
        &self.key
    }

    pub(crate) fn expires_at(&self) -> Option<u64> {
        self.expires_at.map(NonZeroU64::get)
    }

    /// The memory that is freed with this version.
    pub(crate) fn footprint(&self) -> usize {
        size_of::<Self>() + self.key.len() + self.json.len() + self.index.heap_bytes()
    }

    fn around_version(&self) -> (&[u8], &[u8]) {
        let digits = itoa::Buffer::new().format(self.revision.get()).len();
        let (head, rest) = self.json.split_at(self.version_at);
        (head, &rest[VERSION_OPENS.len() + digits + VERSION_CLOSES.len()..])
    }
}

fn splice((head, tail): (&[u8], &[u8]), revision: Revision) -> Bytes {
    let mut digits = itoa::Buffer::new();
    // `concat` allocates the exact length.
    [head, VERSION_OPENS, digits.format(revision.get()).as_bytes(), VERSION_CLOSES, tail].concat().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn draft(json: &'static str) -> Draft {
        let version_at = r#"{"metadata":{"name":"a""#.len();
        Draft { json: json.into(), version_at, index: Index::default(), stamp: 0 }
    }

    fn object(revision: u64) -> Arc<Object> {
        let checked = CheckedDraft::new(draft(r#"{"metadata":{"name":"a"},"x":1}"#)).unwrap();
        checked.into_object("a".into(), Revision::new(revision), None)
    }

    #[test]
    fn the_version_is_spliced_whatever_its_length() {
        let expected = |version| format!(r#"{{"metadata":{{"name":"a","resourceVersion":"{version}"}},"x":1}}"#);
        for (written, shown) in [(9, 10), (10, 9), (u64::MAX, 0), (0, u64::MAX)] {
            assert_eq!(object(written).json(), &expected(written));
            assert_eq!(object(written).json_at(Revision::new(shown)), expected(shown));
        }
    }

    #[test]
    fn only_the_version_is_ignored_in_a_comparison() {
        for (json, same) in [
            (r#"{"metadata":{"name":"a"},"x":1}"#, true),
            (r#"{"metadata":{"name":"b"},"x":1}"#, false),
            (r#"{"metadata":{"name":"a"},"x":2}"#, false),
            (r#"{"metadata":{"name":"a","uid":"u"},"x":1}"#, false),
            ("{}", false),
        ] {
            assert_eq!(object(123).same_as(&draft(json)), same, "{json}");
            assert!(!object(123).same_as(&Draft { stamp: 1, ..draft(json) }));
        }
    }
}
