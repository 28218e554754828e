//! The same work in two clusters, one with ten times the nodes and pods of the other.

mod fan_out;

use std::time::Duration;

use tokio::time::sleep;

use super::Plan;
use crate::api::{ALL_PODS, Api, NAMESPACES, deployments, pods_on};
use crate::census::{Census, Pod};
use crate::cluster::{Cluster, Spent};
use crate::load::{each, micros_each, poll, sampling};
use crate::population::{
    App, LIMIT, POD_TEXT, add_namespaces, apps, await_nodes, by_node, connect_as_user, namespaces, run_pods, settle,
};
use crate::report::{Figure, Report, Target};
use crate::roll::Roll;
use crate::size::Size;
use crate::wire::Encoding;
use crate::{Result, objects};

/// Of the smaller cluster.
const NODES: usize = 300;
const PODS_ON_A_NODE: usize = 20;
const FACTOR: usize = 10;
const GROWTH: Target = Target::GrowsAtMost(1.5);
const SMALL_NAMESPACE: &str = "small";
const SMALL_PODS: usize = 10;
/// Of each kind, in both clusters.
const CALLS: usize = 5000;
const AT_ONCE: usize = 16;
const FULL_LISTS: usize = 20;
/// In MiB: the server's cache of protobuf, and buffers for each list. Their replies add up to gigabytes.
const FOR_FULL_LISTS: Target = Target::AtMost(64.0);
/// From the end of the deletion until memory is read.
const RETURN_SECONDS: usize = 20;

pub(super) async fn run(plan: &Plan, report: &mut Report) -> Result {
    let nodes = plan.size.of(NODES);
    let smaller = {
        let (small, converging) = Loaded::new(plan, nodes).await?;
        let calls = small.calls(FACTOR).await?;
        let fanning_out = vec![small.services().await?, small.daemon_set(nodes).await?];
        [converging, calls, fanning_out, small.delete_all().await?].concat()
    };
    let (large, converging) = Loaded::new(plan, nodes * FACTOR).await?;
    report.add_grown(&smaller, converging);
    // Before the calls, which would leave memory behind for the lists to use.
    let lists = [large.full_lists(Encoding::Json).await?, large.full_lists(Encoding::Protobuf).await?];
    report.add_grown(&smaller, large.calls(1).await?);
    report.add_grown(&smaller, vec![large.services().await?, large.daemon_set(nodes * FACTOR).await?]);
    report.add_grown(&smaller, large.delete_all().await?);
    lists.into_iter().chain(large.memory_returns().await?).for_each(|figure| report.add(figure));
    Ok(())
}

struct Loaded {
    cluster: Cluster,
    api: Api,
    size: Size,
    pods: Vec<Pod>,
    /// Resident MiB with the nodes and no pods, and when all pods were Running.
    empty: f64,
    loaded: f64,
}

impl Loaded {
    async fn new(plan: &Plan, nodes: usize) -> Result<(Self, Vec<Figure>)> {
        let (cluster, count) = (Cluster::simulated(&plan.binary, nodes, &[]).await?, nodes * PODS_ON_A_NODE);
        let api = connect_as_user(&cluster).await?;
        await_nodes(&api, nodes).await?;
        let empty = cluster.resident()?;
        let (_, spent) = run_pods(&cluster, count).await?;
        let loaded = cluster.resident()?;
        let mut figures = per_pod("Until Running", spent, count);
        figures.push(Figure::new("Memory per pod", "KiB", (loaded - empty) * 1024.0 / count as f64).target(GROWTH));

        add_namespaces(&api, &[SMALL_NAMESPACE.into()]).await?;
        api.create(&deployments(SMALL_NAMESPACE), &objects::deployment("small", SMALL_PODS)).await?;
        let pods = settle(&cluster, count + SMALL_PODS).await?;
        Ok((Self { cluster, api, size: plan.size, pods, empty, loaded }, figures))
    }

    fn roll(&self, belongs: impl Fn(&Pod) -> bool) -> Roll<'_> {
        self.pods.iter().filter(|pod| belongs(pod)).map(|pod| pod.name.as_str()).collect()
    }

    /// The CPU of each of `units` that the `work` is made of.
    async fn cpu<T>(&self, name: &str, units: usize, work: impl Future<Output = Result<T>>) -> Result<Figure> {
        let (_, spent) = self.cluster.spend(work).await?;
        Ok(Figure::new(name, "µs", micros_each(spent.cpu, units)).target(GROWTH))
    }

    /// The smaller cluster does more `walks` through its pages, so that both read as many pods.
    async fn calls(&self, walks: usize) -> Result<Vec<Figure>> {
        let (api, calls) = (&self.api, self.size.of(CALLS));
        let pod = |number: usize| self.pods[number * self.pods.len() / calls].path();
        let nodes = Vec::from_iter(
            by_node(&self.pods).into_iter().map(|(node, names)| (pods_on(node), Roll::from_iter(names))),
        );
        let (all, small) = (self.roll(|_| true), self.roll(|pod| pod.namespace == SMALL_NAMESPACE));
        let (paged, namespace) = (format!("{ALL_PODS}?limit=500"), format!("{NAMESPACES}/{SMALL_NAMESPACE}/pods"));

        let gets = each(0..calls, AT_ONCE, async |number| api.get(&pod(number), POD_TEXT).await);
        let pages = each(0..walks, 1, async |_| all.call(api, &paged).await);
        let of_nodes = each(0..calls, AT_ONCE, async |number| {
            let (path, roll) = &nodes[number % nodes.len()];
            roll.call(api, path).await
        });
        let of_namespace = each(0..calls, AT_ONCE, async |_| small.call(api, &namespace).await);
        let App { name, .. } = &apps(self.pods.len() - SMALL_PODS)[0];
        let (selected, prefix) = (format!("{ALL_PODS}?labelSelector=app%3D{name}"), format!("{name}-"));
        let replicas = self.roll(|pod| pod.name.starts_with(&prefix));
        let by_label = each(0..calls, AT_ONCE, async |_| replicas.call(api, &selected).await);
        let patches = each(0..calls, AT_ONCE, async |number| api.mark(&pod(number), number).await);
        Ok(vec![
            self.cpu("Get, CPU", calls, gets).await?,
            self.cpu("List in pages of 500, CPU per pod", walks * self.pods.len(), pages).await?,
            self.cpu("List of one node's pods, CPU", calls, of_nodes).await?,
            self.cpu("List of a small namespace, CPU", calls, of_namespace).await?,
            self.cpu("List of 100 pods by label in all namespaces, CPU", calls, by_label).await?,
            // Last, because controllers go on reacting to them.
            self.cpu("Patch, CPU", calls, patches).await?,
        ])
    }

    async fn full_lists(&self, encoding: Encoding) -> Result<Figure> {
        let (api, all) = (Api::connect(&self.cluster.admin()?, FULL_LISTS, encoding).await?, self.roll(|_| true));
        let before = self.cluster.resident()?;
        let mut most = before;
        let sample = || self.cluster.resident().map(|resident| most = most.max(resident));
        let lists = each(0..FULL_LISTS, FULL_LISTS, async |_| all.call(&api, ALL_PODS).await);
        sampling(Duration::from_millis(10), sample, lists).await?;
        let added = most.max(self.cluster.resident()?) - before;
        let name = format!("Memory added by {FULL_LISTS} full lists at once, {}", encoding.name());
        Ok(Figure::new(name, "MiB", added).target(FOR_FULL_LISTS))
    }

    /// Deletes the namespaces, because the pods' Events would stay for an hour otherwise.
    async fn delete_all(&self) -> Result<Vec<Figure>> {
        let names = namespaces(self.pods.len() - SMALL_PODS).into_iter().chain([SMALL_NAMESPACE.into()]);
        let paths = Vec::from_iter(names.map(|name| format!("{NAMESPACES}/{name}")));
        let deletion = async {
            each(0..paths.len(), AT_ONCE, async |number| self.api.delete(&paths[number]).await).await?;
            for path in &paths {
                poll(LIMIT, &format!("the end of {path}"), async || {
                    Ok((self.api.status(path).await? == 404).then_some(()))
                })
                .await?;
            }
            Ok(())
        };
        let ((), spent) = self.cluster.spend(deletion).await?;
        match Census::take(&self.api, ALL_PODS).await?.counts.created {
            0 => Ok(per_pod("Mass deletion", spent, self.pods.len())),
            left => Err(format!("{left} pods have outlived their namespaces").into()),
        }
    }

    async fn memory_returns(&self) -> Result<Vec<Figure>> {
        let seconds = self.size.of(RETURN_SECONDS);
        sleep(Duration::from_secs(seconds as u64)).await;
        let after = self.cluster.resident()?;
        let returned = (self.loaded - after) / (self.loaded - self.empty) * 100.0;
        Ok(vec![
            Figure::new("Memory before the pods", "MiB", self.empty),
            Figure::new("Memory with the pods", "MiB", self.loaded),
            Figure::new(format!("Memory {seconds} s after their deletion"), "MiB", after),
            Figure::new("Share of the growth that came back", "%", returned).target(Target::AtLeast(75.0)),
        ])
    }
}

fn per_pod(what: &str, spent: Spent, pods: usize) -> Vec<Figure> {
    let figure =
        |(kind, time)| Figure::new(format!("{what}, {kind} per pod"), "µs", micros_each(time, pods)).target(GROWTH);
    [("time", spent.wall), ("CPU", spent.cpu)].map(figure).into()
}
