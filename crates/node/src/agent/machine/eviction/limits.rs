//! A pod's own limits on disk, which no cgroup enforces.

use std::time::Duration;

use setpoint_api::Quantity;
use setpoint_api::core::v1::{Container, Pod, Volume};
use tokio::time::{Instant, sleep, timeout};

use super::rank::{is_critical, stated};
use super::{CLEAN_UP, LEAST_GRACE};
use crate::agent::machine::Machine;
use crate::agent::machine::storage::{Storage, is_ephemeral};
use crate::agent::pods::Pods;

/// The least time between two rounds of measuring.
const PERIOD: Duration = Duration::from_secs(10);
/// The pause is at least this many times as long as the round, so large trees cost a tenth of a core at most.
const REST: u32 = 9;

impl Machine {
    /// Measures only pods that have a limit, and sleeps while there are none.
    pub(in crate::agent::machine) async fn hold_storage_limits(&self, pods: &Pods) {
        let changed = self.container_changes();
        let mut pause = PERIOD;
        loop {
            while !self.0.context.pods.all().iter().any(|pod| is_limited(pod)) {
                changed.notified().await;
            }
            sleep(pause).await;
            let began = Instant::now();
            let mut evictions = Vec::new();
            for pod in pods.active().into_iter().filter(|pod| is_limited(pod)) {
                if let Some(message) = breach(&pod, &self.storage_of(&pod).await) {
                    let eviction = async move { pods.evict_over_limit(&pod.metadata.uid, message, LEAST_GRACE).await };
                    evictions.push(eviction);
                }
            }
            pause = PERIOD.max(began.elapsed() * REST);
            if timeout(CLEAN_UP, futures_util::future::join_all(evictions)).await.is_err() {
                tracing::warn!("a pod that is over its storage limit has not ended yet");
            }
        }
    }
}

fn containers(pod: &Pod) -> impl Iterator<Item = &Container> {
    pod.spec.containers().iter().chain(&pod.spec.init_containers)
}

fn container_limit(container: &Container) -> Option<Quantity> {
    container.resources.limits.get("ephemeral-storage").copied().filter(|limit| !limit.is_zero())
}

fn volume_limit(volume: &Volume) -> Option<Quantity> {
    volume.volume_source.empty_dir.as_ref()?.size_limit.filter(|limit| is_ephemeral(volume) && !limit.is_zero())
}

fn is_limited(pod: &Pod) -> bool {
    let mut limits =
        containers(pod).filter_map(container_limit).chain(pod.spec.volumes.iter().filter_map(volume_limit));
    !is_critical(pod) && !pod.is_finished() && limits.next().is_some()
}

/// The limit that the pod is over, in the words that clients match on.
fn breach(pod: &Pod, storage: &Storage) -> Option<String> {
    let exceeds = |used: u64, limit: Quantity| (used > limit.units().unsigned_abs()).then_some(limit);
    let of_volume = |volume: &Volume| {
        let (name, size) = storage.volumes.iter().find(|(name, _)| *name == volume.name)?;
        let limit = exceeds(size.bytes, volume_limit(volume)?)?;
        Some(format!("Usage of EmptyDir volume \"{name}\" exceeds the limit \"{limit}\"."))
    };
    let of_pod = || {
        let limit = Some(stated(pod, "limits.ephemeral-storage")).filter(|limit| !limit.is_zero())?;
        let limit = exceeds(storage.total().bytes, limit)?;
        Some(format!("Pod ephemeral local storage usage exceeds the total limit of containers {limit}."))
    };
    let of_container = |container: &Container| {
        let used = storage.containers.iter().find(|used| used.name == container.name)?;
        let limit = exceeds(used.written.saturating_add(used.logs.bytes), container_limit(container)?)?;
        Some(format!("Container {} exceeded its local ephemeral storage limit \"{limit}\".", container.name))
    };
    pod.spec.volumes.iter().find_map(of_volume).or_else(of_pod).or_else(|| containers(pod).find_map(of_container))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use setpoint_api::json::from_value;

    use super::*;
    use crate::agent::machine::storage::{ContainerStorage, Size};

    fn pod(spec: Value) -> Pod {
        from_value(json!({"spec": spec})).unwrap()
    }

    #[test]
    fn a_volume_the_pod_and_each_container_have_their_limit() {
        let limited = |name| json!({"name": name, "resources": {"limits": {"ephemeral-storage": "100"}}});
        let volumes = json!([{"name": "scratch", "emptyDir": {"sizeLimit": "150"}}]);
        let pod = pod(json!({"containers": [limited("main"), limited("other")], "volumes": volumes}));
        assert!(is_limited(&pod));
        for (written, logs, volume, start) in [
            (50, 50, 100, None),
            (0, 0, 151, Some("Usage of EmptyDir volume \"scratch\"")),
            (50, 1, 150, Some("Pod ephemeral local storage")),
            (50, 51, 0, Some("Container main exceeded")),
        ] {
            let size = |bytes| Size { bytes, inodes: 1 };
            let containers = vec![ContainerStorage { name: "main".into(), written, logs: size(logs) }];
            let found = breach(&pod, &Storage { containers, volumes: vec![("scratch".into(), size(volume))] });
            assert_eq!(found.is_some(), start.is_some(), "{found:?}");
            assert!(found.unwrap_or_default().starts_with(start.unwrap_or_default()));
        }
    }

    #[test]
    fn only_a_pod_that_could_be_evicted_for_it_is_measured() {
        let with =
            |folder: Value, priority| json!({"priority": priority, "volumes": [{"name": "v", "emptyDir": folder}]});
        assert!(is_limited(&pod(with(json!({"sizeLimit": "1"}), 0))));
        assert!(!is_limited(&pod(with(json!({"sizeLimit": "1"}), 2_000_000_000))));
        for folder in [json!({}), json!({"sizeLimit": "0"}), json!({"sizeLimit": "1", "medium": "Memory"})] {
            assert!(!is_limited(&pod(with(folder, 0))));
        }
    }
}
