//! What a client of the API needs to close the gap between what is declared and what is.
//!
//! ```text
//!            list, watch           keys          one key at a time             requests
//! API server ──────────▶ [Cache] ──────▶ [Queue] ──────▶ decide ─▶ [Decision] ─▶ [Driver] ─▶ API server
//! ```
//!
//! - A [`Client`] sends requests under one identity. A request that changes something is a [`Write`], which is plain
//!   data, so a test can look at it.
//! - A [`Cache`] mirrors one resource. [`Caches`] holds the one that a process shares for each.
//! - A [`Queue`] holds the keys that need another look. It never says what changed, so start-up and the ordinary case
//!   are one path.
//! - A controller is a function from cached objects and the time to a [`Decision`]. The [`Driver`] carries decisions
//!   out, retries them, and holds a key back until the caches show what was written for it.
//! - An [`Election`] lets one of several copies work, and a [`Fence`] holds its writes back when that is in doubt.
//! - A [`Recorder`] turns each [`Note`] into an Event, within limits and off the critical path.
//!
//! A whole controller, which keeps a ConfigMap in every namespace:
//!
//! ```no_run
//! use setpoint_api::core::v1::{ConfigMap, Namespace};
//! use setpoint_api::meta::v1::ObjectMeta;
//! use setpoint_reconcile::{Caches, Client, Decision, Driver, Key, Write};
//!
//! async fn run(caches: Caches, client: Client) {
//!     let (namespaces, maps) = (caches.of::<Namespace>(), caches.of::<ConfigMap>());
//!     let driver = Driver::new("greeter", client, &caches);
//!     namespaces.wake(driver.queue());
//!     let queue = driver.queue().clone();
//!     maps.on_change(move |before, after| {
//!         if let (Some(gone), None) = (before, after) {
//!             queue.add(Key::cluster(&gone.metadata.namespace));
//!         }
//!     });
//!     tokio::join!(namespaces.synced(), maps.synced());
//!     driver
//!         .run(move |key, _turn| {
//!             if namespaces.get(key).is_none() || maps.get(&Key::new(key.name(), "hello")).is_some() {
//!                 return Decision::default();
//!             }
//!             let metadata = ObjectMeta::named(key.name(), "hello");
//!             Decision::new([Write::create(ConfigMap { metadata, ..ConfigMap::default() })])
//!         })
//!         .await;
//! }
//! ```

mod backoff;
mod cache;
mod client;
mod decision;
mod driver;
mod election;
mod events;
mod key;
mod meter;
mod queue;
mod supervise;
mod write;

pub use cache::{Cache, Cached, Caches, Index, Selectors, label_terms, selector_terms};
pub use client::{
    Bucket, Client, ConnectError, Connection, Discovered, Discovery, Door, Error, Follower, News, Query, RateLimit,
    Readiness, Reply, RequestBody, Resource, SHARED_NAME, root_cause,
};
pub use decision::{Decision, Failure, HasStatus, Turn};
pub use driver::Driver;
pub use election::{Deposed, Election, Fence};
pub use events::{Note, Recorder};
pub use http::Method;
pub use key::Key;
pub use queue::Queue;
pub use supervise::keep_running;
pub use tokio_util::sync::CancellationToken;
pub use write::{Action, Patch, Verb, Write};
