//! Kubernetes' largest supported cluster, in one process.

use std::time::{Duration, Instant};

use tokio::time::{sleep, sleep_until};

use super::Plan;
use crate::api::{Api, PODS, deployments};
use crate::census::{Census, Pod};
use crate::cluster::Cluster;
use crate::load::{mib, micros_each, paced, percentile, since};
use crate::population::{LIMIT, POD_TEXT, await_nodes, connect_as_user, run_pods, settle};
use crate::report::{Figure, Report, Target};
use crate::wire::Item;
use crate::{Result, objects};

const NODES: usize = 5000;
const POD_COUNT: usize = 150_000;
const MEMORY: Target = Target::AtMost(4096.0);
const CHURN_SECONDS: usize = 60;
const CHURN_PER_SECOND: usize = 20;
/// From a restart until a silent node would be marked: the controllers' start, and the grace period of 50 s.
const SECONDS_TO_NOTICE: usize = 85;
/// Long enough for a bare pod to be scheduled and to run.
const BARE_POD_LIFE: Duration = Duration::from_secs(2);

pub(super) async fn run(plan: &Plan, report: &mut Report) -> Result {
    let (nodes, count, launch) = (plan.size.of(NODES), plan.size.of(POD_COUNT), Instant::now());
    let mut cluster = Cluster::simulated(&plan.binary, nodes, &[]).await?;
    let took = since(launch, await_nodes(&cluster.connect().await?, nodes)).await?;
    report.add(Figure::new(format!("Until {nodes} nodes are ready"), "s", took.as_secs_f64()));
    report.add(Figure::new("Memory with those nodes", "MiB", cluster.resident()?));

    let (pods, spent) = run_pods(&cluster, count).await?;
    let name = format!("Until {count} pods are Running");
    report.add(Figure::new(name, "s", spent.wall.as_secs_f64()).target(Target::AtMost(300.0)));
    report.add(Figure::new("CPU per pod", "µs", micros_each(spent.cpu, count)));
    report.add(Figure::new("Peak memory until then", "MiB", cluster.peak_resident()?).target(MEMORY));

    churn(&cluster, &pods, plan.size.of(CHURN_SECONDS), report).await?;
    let pods = settle(&cluster, count).await?;
    report.add(Figure::new("Peak memory after the churn", "MiB", cluster.peak_resident()?).target(MEMORY));
    let events = count_of(&cluster, "/api/v1/events?fieldSelector=involvedObject.kind%3DPod,reason!%3DKilling").await?;
    // Scheduled, pulled, created and started.
    report.add(Figure::new("Events per pod", "", events / count as f64).target(Target::AtLeast(4.0)));
    report.add(Figure::new("Data folder", "MiB", mib(cluster.data_files()?.bytes())));

    let launch = restart(&mut cluster, &pods, report).await?;
    sleep_until((launch + Duration::from_secs(plan.size.of(SECONDS_TO_NOTICE) as u64)).into()).await;
    let lost = count_of(&cluster, "/api/v1/events?fieldSelector=reason%3DNodeNotReady").await?;
    report.add(Figure::new("Events for nodes that were taken for lost", "", lost).target(Target::AtMost(0.0)));
    report.add(renewals(&cluster, nodes).await?);
    report.add(Figure::new("Peak memory after the restart", "MiB", cluster.peak_resident()?).target(MEMORY));
    Ok(())
}

async fn count_of(cluster: &Cluster, path: &str) -> Result<f64> {
    let mut count = 0_u32;
    let add = |_: Item| {
        count += 1;
        Ok(())
    };
    cluster.connect().await?.list(path, add).await?;
    Ok(count.into())
}

/// Counts the Leases that change within one period and a second.
async fn renewals(cluster: &Cluster, nodes: usize) -> Result<Figure> {
    const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
    let (api, mut renewed) = (cluster.connect().await?, 0_u32);
    let before = api.list(LEASES, |_| Ok(())).await?.version;
    sleep(Duration::from_secs(11)).await;
    api.list(LEASES, |lease| lease.version().map(|version| renewed += u32::from(version > before))).await?;
    Ok(Figure::new("Leases renewed within 11 s", "", renewed.into()).target(Target::AtLeast(nodes as f64)))
}

/// Each tick gets a pod, patches one, and turns one over.
async fn churn(cluster: &Cluster, pods: &[Pod], seconds: usize, report: &mut Report) -> Result {
    let (api, ticks) = (connect_as_user(cluster).await?, (seconds * CHURN_PER_SECOND).min(pods.len() / 3));
    // Each tick has three pods to itself, so none reads what another has deleted.
    let stride = pods.len().checked_div(ticks).ok_or("there are too few pods for churn")?;
    let work = paced(ticks, CHURN_PER_SECOND, async |tick, due| {
        let [read, patched, deleted] = [0, 1, 2].map(|offset| pods[tick * stride + offset].path());
        let (get, patch) = (since(due, api.get(&read, POD_TEXT)), since(due, api.mark(&patched, tick)));
        let (get, patch, (create, delete)) = tokio::try_join!(get, patch, turn_over(&api, &deleted, tick, due))?;
        Ok([Some(get), create, Some(patch), Some(delete)])
    });
    let (times, spent) = cluster.spend(work).await?;
    for (column, verb) in ["get", "create", "patch", "delete"].into_iter().enumerate() {
        let times = Vec::from_iter(times.iter().filter_map(|row| row[column]));
        report.add(Figure::new(format!("Under churn, {verb}, p50"), "ms", percentile(&times, 50)));
        report.add(
            Figure::new(format!("Under churn, {verb}, p99"), "ms", percentile(&times, 99)).target(Target::Under(100.0)),
        );
    }
    report.add(Figure::new("Under churn, CPU", "% of a core", spent.cpu.div_duration_f64(spent.wall) * 100.0));
    Ok(())
}

/// By turns, deletes a pod that its ReplicaSet replaces, or creates a bare pod and deletes that. Gives the times of the
/// create and the delete.
async fn turn_over(api: &Api, owned: &str, tick: usize, due: Instant) -> Result<(Option<Duration>, Duration)> {
    if tick.is_multiple_of(2) {
        return Ok((None, since(due, api.delete(owned)).await?));
    }
    let name = format!("bare-{tick}");
    let create = since(due, api.create(PODS, &objects::pod(&name))).await?;
    let due = due + BARE_POD_LIFE.max(create);
    sleep_until(due.into()).await;
    Ok((Some(create), since(due, api.delete(&format!("{PODS}/{name}"))).await?))
}

/// Gives the time of the new launch.
async fn restart(cluster: &mut Cluster, pods: &[Pod], report: &mut Report) -> Result<Instant> {
    let (path, launch) = (pods.last().ok_or("there are no pods")?.path(), cluster.crash()?);
    cluster.await_ok(&path).await?;
    let (took, api) = (launch.elapsed(), cluster.connect().await?);
    api.get(&path, POD_TEXT).await?;
    report
        .add(Figure::new("After kill -9, until a pod is served", "s", took.as_secs_f64()).target(Target::AtMost(10.0)));

    let mut census = Census::take(&api, PODS).await?;
    api.create(&deployments("default"), &objects::deployment("late", 1)).await?;
    let took = since(launch, census.until(cluster, LIMIT, |counts| counts.bound == 1)).await?;
    report.add(
        Figure::new("After kill -9, until a new pod is bound", "s", took.as_secs_f64()).target(Target::AtMost(30.0)),
    );

    let mut after = settle(cluster, pods.len() + 1).await?;
    after.retain(|pod| pod.namespace != "default");
    if let Some((lost, _)) = pods.iter().zip(0..).find(|(pod, place)| after.get(*place) != Some(pod)) {
        return Err(format!("the pods differ after the restart, beginning at {}", lost.path()).into());
    }
    Ok(launch)
}
