//! Thousands of kubelets' watches, each with its own identity and connection.

use super::Plan;
use crate::api::{Api, PODS, pods_on};
use crate::cluster::Cluster;
use crate::delivery::{Watcher, deliver};
use crate::load::{each, micros_each, percentile};
use crate::population::{add_nodes, add_service_account, node_name};
use crate::report::{Figure, Report};
use crate::roll::Roll;
use crate::wire::Encoding;
use crate::{Result, objects};

const WATCHERS: usize = 5000;
const PODS_EACH: usize = 4;
const AT_ONCE: usize = 64;

pub(super) async fn run(plan: &Plan, report: &mut Report) -> Result {
    let (count, cluster) = (plan.size.of(WATCHERS), Cluster::api_only(plan.setpoint()).await?);
    let api = cluster.connect().await?;
    add_service_account(&api).await?;
    add_nodes(&api, count).await?;
    let names = Vec::from_iter((0..count * PODS_EACH).map(|number| format!("pod-{number}")));
    each(0..names.len(), AT_ONCE, async |number| {
        let mut pod = objects::pod(&names[number]);
        pod["spec"]["nodeName"] = node_name(number % count).into();
        api.create(PODS, &pod).await
    })
    .await?;
    let kubelets = (0..count).map(|node| cluster.caller(&format!("system:node:{}", node_name(node)), "system:nodes"));
    let (kubelets, before) = (kubelets.collect::<Result<Vec<_>>>()?, cluster.resident()?);

    let watchers = each(0..count, AT_ONCE, async |node| {
        let (api, path) = (Api::connect(&kubelets[node], 1, Encoding::Protobuf).await?, pods_on(&node_name(node)));
        let (writes, list) = (Vec::from_iter((node..names.len()).step_by(count)), format!("{path}&resourceVersion=0"));
        let listed = Roll::from_iter(writes.iter().map(|number| names[*number].as_str())).call(&api, &list).await?;
        Ok(Watcher { watch: api.watch(&path, listed.version).await?, writes })
    });
    let (watchers, spent) = cluster.spend(watchers).await?;
    report.add(Figure::new(format!("Until {count} have connected, listed and watch"), "s", spent.wall.as_secs_f64()));
    report.add(Figure::new("CPU for that, per watcher", "µs", micros_each(spent.cpu, count)));
    report.add(Figure::new("Memory per watcher", "KiB", (cluster.resident()? - before) * 1024.0 / count as f64));

    let done = deliver(&cluster, &api, &names, watchers).await?;
    report.add(Figure::new("CPU per write, with its delivery", "µs", micros_each(done.spent.cpu, names.len())));
    report.add(Figure::rate("Writes", names.len(), done.spent.wall));
    report.add(Figure::new("From a write to its event, p50", "ms", percentile(&done.delays, 50)));
    report.add(Figure::new("From a write to its event, p99", "ms", percentile(&done.delays, 99)));
    report.add(Figure::new("Peak memory", "MiB", cluster.peak_resident()?));
    Ok(())
}
