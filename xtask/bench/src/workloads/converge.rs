//! From Deployments to bound pods, through the controllers and the scheduler.

use crate::api::{BOUND_PODS, deployments};
use crate::census::Census;
use crate::cluster::{Cluster, Stack};
use crate::load::micros_each;
use crate::population::{LIMIT, add_nodes, deploy, placed};
use crate::report::Figure;
use crate::size::Size;
use crate::{Result, objects};

const NODES: usize = 100;
const POD_COUNT: usize = 2000;

pub(super) async fn measure(stack: Stack<'_>, size: Size) -> Result<Vec<Figure>> {
    // Nothing renews the nodes' Leases.
    let (cluster, count) =
        (Cluster::control_plane(stack, &["--node-monitor-grace-period=1h"]).await?, size.of(POD_COUNT));
    let api = cluster.connect().await?;
    add_nodes(&api, size.of(NODES)).await?;
    // One pod first, so that the start of the scheduler and of each controller is not counted.
    let mut first = Census::take(&api, BOUND_PODS).await?;
    api.create(&deployments("default"), &objects::deployment("first", 1)).await?;
    first.until(&cluster, LIMIT, |counts| counts.bound == 1).await?;
    let (census, spent) = deploy(&cluster, count, BOUND_PODS, |counts| counts.bound == count + 1).await?;
    placed(census)?;
    Ok(vec![
        Figure::new("Deployments to bound pods, time per pod", "µs", micros_each(spent.wall, count)).charted(),
        Figure::new("Deployments to bound pods, CPU per pod", "µs", micros_each(spent.cpu, count)).charted(),
        Figure::new("Memory with those pods", "MiB", cluster.resident()?).charted(),
    ])
}
