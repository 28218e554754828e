//! Tries a change on a copy of a cluster.
//!
//! The caller takes a [`Replica`], starts a sandbox that holds it and runs [`CONTROLLERS`] and a scheduler, and applies
//! its manifests there between [`Trial::begin`] and [`Trial::finish`].

mod difference;
mod forecast;
mod replica;
mod stand_ins;
mod tally;
mod trial;

pub use forecast::Forecast;
pub use replica::{Replica, Subject};
pub use trial::Trial;

/// Those that a sandbox runs. The rest need heartbeats, metrics or time, or would delete what a partial copy lacks the
/// owners of.
pub const CONTROLLERS: [&str; 13] = [
    "daemonset",
    "deployment",
    "disruption",
    "endpointslice",
    "ephemeral-volume",
    "job",
    "persistentvolume-binder",
    "replicaset",
    "replicationcontroller",
    "resourcequota",
    "serviceaccount",
    "statefulset",
    "taint-eviction-controller",
];
