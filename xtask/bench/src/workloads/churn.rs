//! A steady population whose pods are replaced for an hour.

use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::value::RawValue;

use super::Plan;
use crate::api::Api;
use crate::census::Pod;
use crate::cluster::Cluster;
use crate::load::{mib, paced, sampling};
use crate::population::{await_nodes, connect_as_user, run_pods, settle};
use crate::report::{Figure, Report, Target};
use crate::{Result, discovery};

const NODES: usize = 100;
const POD_COUNT: usize = 3000;
const PER_SECOND: usize = 20;
/// Short, so that the number of Events is steady long before the second quarter.
const EVENT_TTL: &str = "--event-ttl=2m";
/// Another view of the Events in the core group.
const SAME_EVENTS: &str = "/apis/events.k8s.io/";

pub(super) async fn run(plan: &Plan, report: &mut Report) -> Result {
    let (nodes, seconds) = (plan.size.of(NODES), plan.size.of(plan.minutes as usize * 60).max(4));
    let cluster = Cluster::simulated(&plan.binary, nodes, &[EVENT_TTL]).await?;
    let api = connect_as_user(&cluster).await?;
    await_nodes(&api, nodes).await?;
    let (pods, _) = run_pods(&cluster, plan.size.of(POD_COUNT)).await?;

    let (mut memory, mut folder, start) = (Vec::new(), Vec::new(), Instant::now());
    let sample = || {
        let (resident, data) = (cluster.resident()?, mib(cluster.data_files()?.bytes()));
        if memory.len().is_multiple_of(60) {
            eprintln!(
                "  {} s: {resident:.0} MiB resident, {data:.0} MiB in the data folder",
                start.elapsed().as_secs()
            );
        }
        memory.push(resident);
        folder.push(data);
        Ok(())
    };
    let count = seconds * PER_SECOND;
    let work = sampling(Duration::from_secs(1), sample, replace(&cluster, &api, pods, count));
    let ((), spent) = cluster.spend(work).await?;

    report.add(Figure::rate("Pods replaced", count, spent.wall).target(Target::AtLeast(PER_SECOND as f64 * 0.95)));
    report.add(Figure::new("CPU", "% of a core", spent.cpu.div_duration_f64(spent.wall) * 100.0));
    let (second, last) = (mean(quarter(&memory, 1)), mean(quarter(&memory, 3)));
    report.add(Figure::new("Memory, mean of the second quarter", "MiB", second));
    report.add(Figure::new("Memory, mean of the last quarter", "MiB", last));
    report.add(
        Figure::new("Memory, change between them", "%", (last / second - 1.0).abs() * 100.0)
            .target(Target::AtMost(10.0)),
    );
    let (live, most) = (mib(live_bytes(&api).await?), quarter(&folder, 3).iter().copied().fold(f64::NAN, f64::max));
    report.add(Figure::new("Live data, as JSON", "MiB", live));
    report.add(Figure::new("Data folder, most in the last quarter", "MiB", most));
    report.add(Figure::new("Data folder over live data", "", most / live).target(Target::AtMost(3.0)));
    Ok(())
}

/// Deletes `count` pods, in rounds through the whole population. Each round ends when all are Running again.
async fn replace(cluster: &Cluster, api: &Api, mut pods: Vec<Pod>, mut count: usize) -> Result {
    while count > 0 {
        let round = count.min(pods.len());
        paced(round, PER_SECOND, async |number, _| api.delete(&pods[number].path()).await).await?;
        let next = settle(cluster, pods.len()).await?;
        if let Some(pod) = pods[..round].iter().find(|pod| next.contains(pod)) {
            return Err(format!("{} is still Running after its deletion", pod.path()).into());
        }
        (pods, count) = (next, count - round);
    }
    Ok(())
}

async fn live_bytes(api: &Api) -> Result<u64> {
    #[derive(Deserialize)]
    struct List {
        items: Vec<Box<RawValue>>,
    }

    let mut bytes = 0;
    for path in discovery::resources(api).await?.iter().filter(|path| !path.starts_with(SAME_EVENTS)) {
        bytes += api.parse::<List>(path).await?.items.iter().map(|item| item.get().len() as u64).sum::<u64>();
    }
    Ok(bytes)
}

/// The first is number 0.
fn quarter(samples: &[f64], number: usize) -> &[f64] {
    &samples[samples.len() * number / 4..samples.len() * (number + 1) / 4]
}

fn mean(samples: &[f64]) -> f64 {
    samples.iter().sum::<f64>() / samples.len() as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quarters_cover_all_samples() {
        let samples = Vec::from_iter((1..=9).map(f64::from));
        assert_eq!([0, 1, 2, 3].map(|number| mean(quarter(&samples, number))), [1.5, 3.5, 5.5, 8.0]);
    }
}
