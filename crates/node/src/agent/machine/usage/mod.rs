//! What the machine and its pods use. Nothing is measured until somebody asks.

mod prometheus;
mod samples;
mod summary;

use std::collections::HashMap;
use std::sync::Arc;

use setpoint_api::core::v1::Pod;
use setpoint_api::{MicroTime, Time};
use setpoint_runtime::{ContainerUsage, Error};
use tokio::time::{Instant, sleep};

pub(super) use self::samples::Samples;
use self::samples::{NODE, Rate, SHORTEST, Sample};
use self::summary::Disks;
use super::host::{Disk, Host, Memory};
use super::{Machine, blocking, runs};

/// One measurement of everything.
#[derive(Default)]
struct Reading {
    at: MicroTime,
    cpu_nanos: Option<u64>,
    memory: Memory,
    pods: Vec<PodReading>,
}

struct PodReading {
    pod: Arc<Pod>,
    /// Those that run. There is at least one.
    containers: Vec<ContainerUsage>,
}

impl PodReading {
    fn sum(&self, part: impl Fn(&ContainerUsage) -> u64) -> u64 {
        self.containers.iter().map(part).fold(0, u64::saturating_add)
    }

    /// `None` until the pod's status shows this run.
    fn started(&self, container: &ContainerUsage) -> Option<Time> {
        let (_, status) = runs(&self.pod).find(|(id, _)| *id == container.id)?;
        Some(status.state.running.as_ref()?.started_at)
    }
}

impl Machine {
    /// The body of `/stats/summary`. It takes a second if something has not been measured lately.
    pub(in crate::agent) async fn summary(&self, only_cpu_and_memory: bool) -> Result<Vec<u8>, Error> {
        let (mut reading, mut rates, is_whole) = self.read_with_rates().await?;
        if !is_whole {
            sleep(SHORTEST).await;
            (reading, rates, _) = self.read_with_rates().await?;
        }
        let disks = if only_cpu_and_memory { None } else { Some(self.read_disks(&reading).await) };
        let booted = Time::from_unix(blocking(|| Host::this().booted()).await).unwrap_or_default();
        let summary = summary::of(&self.0.context.config.name, booted, &reading, &rates, disks.as_ref());
        Ok(summary.to_string().into_bytes())
    }

    /// The body of `/metrics/resource`.
    pub(in crate::agent) async fn resource_metrics(&self) -> Result<String, Error> {
        Ok(prometheus::of(&self.read().await?))
    }

    async fn read(&self) -> Result<Reading, Error> {
        let context = &self.0.context;
        let mut by_pod = HashMap::<_, Vec<_>>::new();
        for container in context.runtime.usage().await? {
            by_pod.entry(container.pod.clone()).or_default().push(container);
        }
        let (cpu_nanos, memory) = blocking(|| (Host::this().cpu_nanos(), Host::this().memory())).await;
        let with_usage = |pod: Arc<Pod>| {
            let mut containers = by_pod.remove(&pod.metadata.uid)?;
            containers.sort_by(|one, other| one.name.cmp(&other.name));
            Some(PodReading { pod, containers })
        };
        let pods = context.pods.all().into_iter().filter_map(with_usage).collect();
        Ok(Reading { at: MicroTime::now(), cpu_nanos, memory, pods })
    }

    /// Also says whether everything has a rate.
    async fn read_with_rates(&self) -> Result<(Reading, HashMap<String, Rate>, bool), Error> {
        // Held while reading, so that samples are added in the order in which they were taken.
        let mut samples = self.0.samples.lock().await;
        let reading = self.read().await?;
        let containers = reading.pods.iter().flat_map(|pod| &pod.containers);
        let counters = containers.map(|container| (container.id.clone(), container.cpu_nanos));
        let nanos: HashMap<_, _> = counters.chain(reading.cpu_nanos.map(|nanos| (NODE.into(), nanos))).collect();
        let count = nanos.len();
        let rates = samples.add(Sample { at: Instant::now(), nanos });
        let is_whole = rates.len() == count;
        Ok((reading, rates, is_whole))
    }

    async fn read_disks(&self, reading: &Reading) -> Disks {
        let (folder, storage) = (self.0.context.config.folder.clone(), self.0.storage.lock().clone());
        let (node, image, processes) =
            blocking(move || (Disk::of(&folder), Disk::of(&storage), Host::this().processes())).await;
        let images = self.0.context.images.list().await.unwrap_or_default();
        let image_bytes = images.iter().map(|image| image.bytes).fold(0, u64::saturating_add);
        let mut pods = HashMap::new();
        for PodReading { pod, .. } in &reading.pods {
            pods.insert(pod.metadata.uid.clone(), self.storage_of(pod).await);
        }
        Disks { node: node.unwrap_or_default(), image: image.unwrap_or_default(), image_bytes, processes, pods }
    }
}

#[cfg(test)]
fn example() -> Reading {
    let running = serde_json::json!({"running": {"startedAt": "1970-01-01T00:00:05Z"}});
    let pod = serde_json::json!({
        "metadata": {"name": "web", "namespace": "shop", "uid": "u"},
        "spec": {"containers": [{"name": "main", "resources": {"limits": {"memory": "1000"}}}]},
        "status": {"containerStatuses": [{"name": "main", "containerID": "some://1", "state": running}]},
    });
    let container = |id: &str, name: &str| ContainerUsage {
        id: id.into(),
        pod: "u".into(),
        name: name.into(),
        cpu_nanos: 1_500_000_000,
        working_set_bytes: 100,
    };
    let pod = Arc::new(setpoint_api::json::from_value(pod).unwrap());
    Reading {
        at: MicroTime::from_unix_micros(9_000_000).unwrap(),
        cpu_nanos: Some(4_000_000_001),
        memory: Memory { capacity: 5000, used: 900, working_set: 700, available: 4300 },
        pods: vec![PodReading { pod, containers: vec![container("1", "main"), container("2", "side")] }],
    }
}
