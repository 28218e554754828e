//! The controllers of the kinds in `setpoint.dev`. They are clients of the API, and the kinds are ordinary custom ones.
//!
//! [`install`] gives a cluster the definitions and roles. Each controller waits until its definition is there, and has
//! no task, timer or file while there is no object of its kind.

#![warn(missing_docs)]

mod address;
mod blueprint;
mod body;
mod condition;
mod fields;
mod health;
mod install;
mod module;
mod own_kinds;
mod secret;
mod spec;
mod sync;
mod task;

use std::path::PathBuf;

pub use blueprint::Preview;
pub use install::{InstallError, Installed, install};
use setpoint_reconcile::{Caches, CancellationToken, Client, keep_running};
use setpoint_source::Sources;
use tokio::task::JoinSet;

/// The names of the controllers, which are also those of their ServiceAccounts in `kube-system`.
pub const CONTROLLERS: [&str; 3] = [sync::CONTROLLER, blueprint::CONTROLLER, module::CONTROLLER];

/// The controllers' settings.
#[derive(Clone, Debug, Default)]
pub struct Config {
    /// Those of [`CONTROLLERS`] that run.
    pub controllers: Vec<&'static str>,
    /// What the programs that fetch and render must not read, wherever it lies.
    pub hidden: Vec<PathBuf>,
}

/// Runs the chosen controllers until `shutdown`.
///
/// They read from `caches`. `clients` gives the client that a controller writes through, from its name.
pub async fn run(config: Config, caches: Caches, clients: impl Fn(&str) -> Client, shutdown: CancellationToken) {
    let (sources, mut running) = (Sources::new(config.hidden), JoinSet::new());
    for name in config.controllers {
        let context = Context { caches: caches.clone(), client: clients(name), sources: sources.clone() };
        match name {
            sync::CONTROLLER => running.spawn(keep_running(name, move || sync::run(context.clone()))),
            blueprint::CONTROLLER => running.spawn(keep_running(name, move || blueprint::run(context.clone()))),
            module::CONTROLLER => running.spawn(keep_running(name, move || module::run(context.clone()))),
            _ => continue,
        };
    }
    shutdown.cancelled().await;
    running.shutdown().await;
}

/// What each controller starts from.
#[derive(Clone)]
struct Context {
    caches: Caches,
    client: Client,
    sources: Sources,
}
