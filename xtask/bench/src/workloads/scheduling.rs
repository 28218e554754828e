//! The scheduler's rate, with each binding made through the API.

use super::Plan;
use crate::api::{BOUND_PODS, PODS};
use crate::census::Census;
use crate::cluster::Cluster;
use crate::load::{each, micros_each};
use crate::population::{LIMIT, REPLICAS, add_nodes, add_service_account, placed};
use crate::report::{Figure, Report, Target};
use crate::{Result, objects};

const NODES: usize = 5000;
const POD_COUNT: usize = 30_000;
const REPLICA_SETS: &str = "/apis/apps/v1/namespaces/default/replicasets";

pub(super) async fn run(plan: &Plan, report: &mut Report) -> Result {
    let (nodes, count) = (plan.size.of(NODES), plan.size.of(POD_COUNT));
    let mut cluster = Cluster::api_only(plan.setpoint()).await?;
    let api = cluster.connect().await?;
    add_service_account(&api).await?;
    add_nodes(&api, nodes).await?;
    // A ReplicaSet's pods are spread by default, which makes them dearer than bare ones.
    let mut owners = Vec::new();
    for number in 0..count.div_ceil(REPLICAS) {
        owners.push(api.post(REPLICA_SETS, &objects::replica_set(&format!("app-{number}"), REPLICAS)).await?);
    }
    let pod = |number: usize| objects::replica(&format!("pod-{number}"), &owners[number / REPLICAS]);
    each(0..count, 64, async |number| api.create(PODS, &pod(number)).await).await?;

    let mut census = Census::take(&api, BOUND_PODS).await?;
    cluster.spawn_scheduler(&plan.binary)?;
    let ((), spent) = cluster.spend(census.until(&cluster, LIMIT, |counts| counts.bound == count)).await?;
    let binding = census.first_event.ok_or("the watch showed no binding")?.elapsed();
    placed(census)?;
    // The first binding only starts the clock.
    let rate = Figure::rate(format!("Pods scheduled at {nodes} nodes"), count - 1, binding);
    report.add(rate.target(Target::AtLeast(1500.0)));
    report.add(Figure::new(
        "From the launch to the first binding",
        "s",
        spent.wall.saturating_sub(binding).as_secs_f64(),
    ));
    report.add(Figure::new("CPU per pod, with the API server's", "µs", micros_each(spent.cpu, count)));
    report.add(Figure::new("Peak memory of both", "MiB", cluster.peak_resident()?));
    Ok(())
}
