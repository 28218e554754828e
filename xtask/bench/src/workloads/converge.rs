//! From Deployments to bound pods, through the controllers and the scheduler.

use crate::Result;
use crate::api::BOUND_PODS;
use crate::cluster::{Cluster, Stack};
use crate::load::micros_each;
use crate::population::{add_nodes, deploy, placed};
use crate::report::Figure;
use crate::size::Size;

const NODES: usize = 100;
const POD_COUNT: usize = 2000;

pub(super) async fn measure(stack: Stack<'_>, size: Size) -> Result<Vec<Figure>> {
    // Nothing renews the nodes' Leases.
    let (cluster, count) =
        (Cluster::control_plane(stack, &["--node-monitor-grace-period=1h"]).await?, size.of(POD_COUNT));
    add_nodes(&cluster.connect().await?, size.of(NODES)).await?;
    let (census, spent) = deploy(&cluster, count, BOUND_PODS, |counts| counts.bound == count).await?;
    placed(census)?;
    Ok(vec![
        Figure::new("Deployments to bound pods, time per pod", "µs", micros_each(spent.wall, count)).charted(),
        Figure::new("Deployments to bound pods, CPU per pod", "µs", micros_each(spent.cpu, count)).charted(),
        Figure::new("Memory with those pods", "MiB", cluster.resident()?).charted(),
    ])
}
