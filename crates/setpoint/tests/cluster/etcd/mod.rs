//! Servers on a real etcd. They run only when asked for: `cargo test --test cluster -- --ignored`.

mod several;
mod storage;

use testbed::Etcd;

use crate::api::Api;
use crate::process::{Home, Process};

/// The first server, on the folder `data`, and others that have joined it, on `server-1` and so on.
async fn servers<const COUNT: usize>(home: &Home, etcd: &Etcd, flags: &str) -> [(Process, Api); COUNT] {
    let mut all = vec![home.up(&format!("--etcd-servers={} {flags}", etcd.urls())).await];
    let command = home.spawn("token --server --data-dir=data").says("setpoint up ").await;
    for number in 1..COUNT {
        all.push(home.up(&format!("{command} {flags} --data-dir=server-{number}")).await);
    }
    all.try_into().ok().unwrap()
}
