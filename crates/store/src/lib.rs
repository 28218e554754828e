//! Setpoint's durable store: revisions, snapshots and watches. It knows nothing of kinds.
//!
//! # Data model
//!
//! A [`Store`] holds [`Collection`]s, one for each key prefix such as `/registry/pods/`. A collection maps
//! `namespace/name` to an [`Object`]: immutable JSON that all readers share, with an [`Index`] for selectors. A
//! [`Codec`] stands between that and the bytes on disk.
//!
//! The only way to write is a [`Commit`], a compare-and-swap over keys in any collections. It turns [`Draft`]s into
//! objects under the next [`Revision`], a number that orders all writes, and records a [`Change`] for each key.
//!
//! Every read is served from memory. A [`Snapshot`] is a collection at one revision, and a [`Watch`] follows the
//! changes after one. Recent changes sit in a ring for each collection, under one budget in bytes; what needs an older
//! change gets [`TooOld`].
//!
//! # Invariants
//!
//! - Nothing is shown or acknowledged before it is on disk, and nothing is answered before it is shown.
//! - A commit becomes visible in all its collections at once.
//! - The revision never goes back, across restarts too.
//! - A write wakes only the watches that it concerns, and a watch ends only by missing a change that concerns it.
//! - An idle store in a folder does no work: its one thread sleeps until a commit comes or a lifetime ends.
//! - On etcd, reads show other servers' writes a moment late, unless they begin with [`Store::barrier`].
//!
//! # Example
//!
//! ```
//! use std::sync::Arc;
//!
//! use bytes::Bytes;
//! use setpoint_store::{Codec, CodecError, Commit, Draft, Expect, Index, Outcome, Scope, Store};
//!
//! /// For objects that end with their metadata.
//! struct Plain;
//!
//! impl Codec for Plain {
//!     fn decode(&self, _key: &str, json: Bytes) -> Result<Draft, CodecError> {
//!         let version_at = json.strip_suffix(b"}}").ok_or("no metadata")?.len();
//!         Ok(Draft { json, version_at, index: Index::default(), stamp: 0 })
//!     }
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), CodecError> {
//! let store = Store::in_memory();
//! let pods = store.collection("/registry/pods/", Arc::new(Plain))?;
//! let mut watch = pods.watch(pods.snapshot().revision(), Scope::default())?;
//!
//! let draft = Plain.decode("", Bytes::from(r#"{"metadata":{"name":"web"}}"#))?;
//! let outcome = store.commit(Commit::new().put(&pods, "shop", "web", Expect::Absent, draft, None)).await;
//! assert!(matches!(outcome, Outcome::Committed { .. }));
//!
//! let mut changes = Vec::new();
//! watch.next(&mut changes, 100).await?;
//! let created = changes[0].after.as_ref().ok_or("not a creation")?;
//! assert_eq!(created.json(), r#"{"metadata":{"name":"web","resourceVersion":"2"}}"#);
//! # Ok(())
//! # }
//! ```

#![warn(missing_docs)]

mod clock;
mod collection;
mod commit;
mod contents;
mod embedded;
mod error;
mod etcd;
mod folder;
mod index;
mod journal;
mod kept;
mod key;
mod labels;
mod mirror;
mod object;
mod records;
mod revision;
mod ring;
mod snapshot;
mod store;
#[cfg(test)]
mod tests;
mod unread;
mod watch;
mod watchers;

pub use collection::{Collection, Difference};
pub use commit::{Commit, Expect, Outcome};
pub use embedded::FolderRecords;
pub use error::{Ended, Failure, LoadError, OpenError, SnapshotError, TooOld};
pub use etcd::EtcdSettings;
pub use etcd::records::EtcdRecords;
pub use folder::Folder;
pub use index::Index;
pub use journal::Entry;
pub use object::{Codec, CodecError, Draft, Object};
pub use records::{Record, RecordsError, SERVERS};
pub use revision::Revision;
pub use ring::Change;
pub use setpoint_etcd::{Endpoint, Health};
pub use snapshot::{Objects, Snapshot};
pub use store::{Options, Store};
pub use watch::{Scope, Watch};
