//! The real program with real containers, on hosts made of namespaces.
//!
//! These need root and a few programs, which `testbed` names. So they run only when asked for:
//! `cargo test --test nodes -- --ignored`.

#![cfg(test)]
#![cfg(target_os = "linux")]

mod changing;
mod cri;
mod doors;
mod embedded;
mod joining;
mod lasting;
mod names;
mod room;
mod streaming;
mod usage;
mod volumes;

use testbed::{Cluster, Host};

const SETPOINT: &str = env!("CARGO_BIN_EXE_setpoint");
const IDLE: &str = "trap exit TERM; sleep 1d & wait";
/// Answers on port 8080 with the pod's name.
const SERVE: &str = "cd /tmp; hostname >index.html; trap exit TERM; httpd -f -p 8080 & wait";

/// `setpoint up` as a user would start it, once its node is ready.
fn up<'a>(host: &'a Host, flags: &[&str]) -> Cluster<'a> {
    let cluster = Cluster::start(SETPOINT.as_ref(), host, flags).unwrap();
    cluster.node_is_ready(&host.name).unwrap();
    cluster
}
