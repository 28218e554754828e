//! Planted bugs. Each rewrites what a role sends or sees, so the product needs no switch for it.

use bytes::Bytes;
use http::{Method, Request};
use serde_json::{Value, json};

use crate::cluster::{MANAGER, SCHEDULER};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Plant {
    /// The Deployment controller reads maxSurge as 100%
    WideSurge,
    /// The Deployment controller takes an old ReplicaSet to zero in one step
    HastyShrink,
    /// The ReplicaSet controller does not look for pods whose creation got no answer
    ForgottenCreate,
    /// The StatefulSet controller deletes pods by force
    ForcedDelete,
    /// The StatefulSet controller reads OrderedReady as Parallel
    NoOrder,
    /// The scheduler sees more CPUs on each node than there are
    LargeNodes,
    /// The scheduler does not see host ports
    NoPorts,
    /// The garbage collector takes an owner that its caches do not show yet for gone
    TrustedCache,
    /// The binder gives every claim the same volume
    OneVolume,
    /// The Job controller counts a pod that failed as one that succeeded
    WrongCount,
    /// The endpoint controllers' updates have no effect
    FrozenEndpoints,
    /// The Deployment controller stores another status than it computed
    UnstableStatus,
}

impl Plant {
    /// Changes a request of `author`'s.
    pub(super) fn tamper(self, author: &str, request: &mut Request<Bytes>) {
        let (method, path) = (request.method().clone(), request.uri().path().to_owned());
        match (self, author, method) {
            (Self::HastyShrink, "deployment-controller", Method::PUT) if path.contains("/replicasets/") => {
                edit(request, |set| {
                    if set["spec"]["replicas"].as_i64() < set["status"]["replicas"].as_i64() {
                        set["spec"]["replicas"] = json!(0);
                    }
                });
            }
            // The driver looks with the caches' client, whose own lists name no namespace.
            (Self::ForgottenCreate, crate::cluster::MANAGER, Method::GET)
                if path.contains("/namespaces/") && path.ends_with("/pods") =>
            {
                redirect(request, &format!("{path}?labelSelector=nothing"));
            }
            (Self::ForcedDelete, "statefulset-controller", Method::DELETE) if path.contains("/pods/") => {
                edit(request, |options| options["gracePeriodSeconds"] = json!(0));
            }
            (Self::OneVolume, "persistent-volume-binder", Method::PUT) if path.contains("/persistentvolumeclaims/") => {
                edit(request, |claim| claim["spec"]["volumeName"] = json!("volume10"));
            }
            (Self::WrongCount, "job-controller", Method::PUT) => edit(request, |job| {
                if let Some(uncounted) = job["status"]["uncountedTerminatedPods"].as_object_mut()
                    && let Some(failed) = uncounted.remove("failed")
                {
                    uncounted.insert("succeeded".into(), failed);
                }
            }),
            (Self::FrozenEndpoints, "endpoint-controller" | "endpointslice-controller", Method::PUT) => {
                redirect(request, &format!("{path}?dryRun=All"));
            }
            (Self::UnstableStatus, "deployment-controller", Method::PUT) if path.ends_with("/status") => {
                edit(request, |deployment| deployment["status"]["unavailableReplicas"] = json!(99));
            }
            _ => {}
        }
    }

    /// What `reader` gets in place of `reply`, if that is something else.
    pub(super) fn distort(self, reader: &str, reply: &[u8]) -> Option<Bytes> {
        let text = str::from_utf8(reply).ok()?;
        let (real, seen) = match (self, reader) {
            (Self::WideSurge, MANAGER) => (r#""maxSurge":1"#, r#""maxSurge":"100%""#),
            (Self::NoOrder, MANAGER) => ("OrderedReady", "Parallel"),
            (Self::TrustedCache, "generic-garbage-collector") if !text.contains(r#""items""#) => {
                (r#""uid":""#, r#""uid":"another-"#)
            }
            (Self::LargeNodes, SCHEDULER) => (r#""cpu":"2""#, r#""cpu":"3""#),
            (Self::NoPorts, SCHEDULER) => (r#""hostPort":"#, r#""unseen":"#),
            _ => return None,
        };
        Some(text.replace(real, seen).into())
    }
}

fn edit(request: &mut Request<Bytes>, change: impl FnOnce(&mut Value)) {
    if let Ok(mut body) = serde_json::from_slice::<Value>(request.body()) {
        change(&mut body);
        *request.body_mut() = body.to_string().into();
    }
}

fn redirect(request: &mut Request<Bytes>, to: &str) {
    *request.uri_mut() = to.parse().expect("a valid path with more letters is valid");
}
