//! Makes room when the machine runs short: first by deleting what nobody uses, then by ending one pod at a time.

mod limits;
mod rank;
mod strain;

use std::collections::HashSet;
use std::time::Duration;

use setpoint_api::core::v1::Pod;
use setpoint_runtime::{PodState, State};
use tokio::time::{Instant, sleep, timeout};

use self::rank::Candidate;
pub(super) use self::strain::Strain;
use self::strain::{Gauges, Shortage};
use super::host::{Disk, Host, Level, Memory};
use super::settings::Signal;
use super::{Machine, blocking};
use crate::agent::pods::Pods;

/// The time that an evicted pod gets to end in, unless a soft threshold allows more.
const LEAST_GRACE: Duration = Duration::from_secs(1);
/// How long an evicted pod may take to go, beyond its grace, before the next is chosen.
const CLEAN_UP: Duration = Duration::from_secs(30);
/// The kernel's counters take a moment to show what was freed.
const SETTLING: Duration = Duration::from_secs(1);
/// Runtimes and file systems free an evicted pod's blocks in the background, and no other pod should go meanwhile.
const DISK_SETTLING: Duration = Duration::from_secs(5);
/// The wait after a shortage that nothing could be done about.
const HELPLESS: Duration = Duration::from_secs(10);

impl Machine {
    pub(super) async fn keep_room(&self, pods: &Pods, mut strain: Strain) {
        // Until the pods are known a clean-up can remove nothing, and an eviction would follow for no good reason.
        self.0.context.pods.synced().await;
        loop {
            let (gauges, mut shortage) = self.gauge(&mut strain).await;
            if shortage.is_some_and(|shortage| is_eased_by_clean_up(shortage.threshold.signal, &gauges)) {
                pods.remove_dead_containers().await;
                if let Err(error) = self.remove_finished_pods().await {
                    tracing::warn!(%error, "cannot remove the containers of finished pods");
                }
                self.remove_unused_images(u64::MAX).await;
                sleep(SETTLING).await;
                (_, shortage) = self.gauge(&mut strain).await;
            }
            let pause = match shortage {
                None => gauges.pause(self.settings()),
                Some(shortage) if self.evict_one(pods, &shortage, &gauges).await => match shortage.threshold.signal {
                    Signal::Memory | Signal::Processes => SETTLING,
                    _ => DISK_SETTLING,
                },
                Some(_) => HELPLESS,
            };
            sleep(pause).await;
        }
    }

    /// Frees their writable layers, and their hold on images. Their logs stay, and the API server has their statuses.
    async fn remove_finished_pods(&self) -> Result<(), setpoint_runtime::Error> {
        let context = &self.0.context;
        let pods = context.pods.all();
        let finished: HashSet<_> = pods.iter().filter(|pod| pod.is_finished()).map(|pod| &pod.metadata.uid).collect();
        for state in context.runtime.pods().await? {
            if finished.contains(&state.pod.uid) && has_stopped(&state) {
                for sandbox in &state.sandboxes {
                    context.runtime.remove_sandbox(&sandbox.id).await?;
                }
            }
        }
        Ok(())
    }

    /// Looks at the machine, and sets its capacity and conditions.
    pub(super) async fn gauge(&self, strain: &mut Strain) -> (Gauges, Option<Shortage>) {
        let (folder, storage) = (self.0.context.config.folder.clone(), self.0.storage.lock().clone());
        let mut gauges = blocking(move || {
            let host = Host::this();
            let Memory { capacity, available, .. } = host.memory();
            Gauges {
                memory: Level { capacity, available },
                node_disk: Disk::of(&folder),
                image_disk: Disk::of(&storage),
                processes: host.processes(),
            }
        })
        .await;
        gauges.memory.available = self.left_for_pods(gauges.memory).await;

        let (pressure, shortage) = strain.observe(self.settings(), &gauges, Instant::now());
        if let Some(Shortage { threshold, level }) = shortage.filter(|_| pressure != self.pressure()) {
            let signal = threshold.signal;
            let [available, least] =
                [level.available, threshold.least.of(level.capacity)].map(|amount| rank::shown(signal, amount));
            tracing::warn!(signal = signal.name(), available, least, "the node is short of room; see --eviction-hard");
        }
        self.learn(|facts| {
            facts.pressure = pressure;
            facts.memory_bytes = gauges.memory.capacity;
            if let Some(disk) = gauges.node_disk {
                facts.disk_bytes = steady(facts.disk_bytes, disk.bytes.capacity);
            }
        });
        (gauges, shortage)
    }

    /// Memory that is reserved is not available to pods, even while it is free.
    async fn left_for_pods(&self, memory: Level) -> u64 {
        let Some(reserved) = self.settings().reserved.get("memory") else {
            return memory.available;
        };
        let Ok(Ok(usage)) = timeout(HELPLESS, self.0.context.runtime.usage()).await else {
            return memory.available;
        };
        let taken = usage.iter().map(|container| container.working_set_bytes).chain([reserved.units().unsigned_abs()]);
        taken.fold(memory.capacity, u64::saturating_sub).min(memory.available)
    }

    /// Says whether there was a pod to evict.
    async fn evict_one(&self, pods: &Pods, shortage: &Shortage, gauges: &Gauges) -> bool {
        let signal = shortage.threshold.signal;
        let what = format!("is short of {}, and tries to reclaim some", signal.resource());
        self.tell("Warning", "EvictionThresholdMet", &what);
        let candidates = self.candidates(pods, signal, gauges).await.unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot tell which pod to evict");
            Vec::new()
        });
        let Some(victim) = rank::victim(candidates, signal) else {
            return false;
        };
        let allowed = shortage.threshold.patience.map(|_| self.settings().longest_eviction_grace);
        let grace = grace(&victim.pod, allowed.unwrap_or_default());
        let eviction = pods.evict(&victim.pod.metadata.uid, rank::message(shortage, &victim), grace);
        if timeout(grace + CLEAN_UP, eviction).await.is_err() {
            tracing::warn!(pod = victim.pod.metadata.name, "an evicted pod has not ended yet");
        }
        true
    }

    async fn candidates(
        &self,
        pods: &Pods,
        signal: Signal,
        gauges: &Gauges,
    ) -> Result<Vec<Candidate>, setpoint_runtime::Error> {
        let usage = if signal == Signal::Memory { self.0.context.runtime.usage().await? } else { Vec::new() };
        let mut candidates = Vec::new();
        for pod in pods.active().into_iter().filter(|pod| !rank::is_critical(pod)) {
            let used = match signal {
                Signal::Memory => {
                    let own = usage.iter().filter(|container| container.pod == pod.metadata.uid);
                    own.map(|container| container.working_set_bytes).fold(0, u64::saturating_add)
                }
                Signal::Processes => {
                    let uid = pod.metadata.uid.clone();
                    blocking(move || Host::this().processes_of(&uid)).await.unwrap_or_default()
                }
                _ => {
                    let storage = self.storage_of(&pod).await;
                    match signal {
                        Signal::NodeInodes | Signal::ImageInodes => storage.total().inodes,
                        _ if gauges.has_one_disk() => storage.total().bytes,
                        Signal::NodeBytes => storage.on_node_disk().bytes,
                        _ => storage.on_image_disk().bytes,
                    }
                }
            };
            candidates.push(Candidate { pod, used });
        }
        Ok(candidates)
    }
}

/// A ZFS dataset's size moves with each write to its pool, and the Node is not to be written at each look.
fn steady(reported: u64, measured: u64) -> u64 {
    if reported.abs_diff(measured) < reported / 100 { reported } else { measured }
}

/// Others may write a final phase while a pod still runs.
fn has_stopped(state: &PodState) -> bool {
    state.sandboxes.iter().all(|sandbox| !sandbox.ready)
        && state.containers.iter().all(|container| !matches!(container.state, State::Running { .. }))
}

/// Whether ended containers and unused images take what is short.
fn is_eased_by_clean_up(signal: Signal, gauges: &Gauges) -> bool {
    match signal {
        Signal::Memory | Signal::Processes => false,
        Signal::NodeBytes | Signal::NodeInodes => gauges.has_one_disk(),
        Signal::ImageBytes | Signal::ImageInodes => true,
    }
}

fn grace(pod: &Pod, allowed: Duration) -> Duration {
    let wanted = pod.spec.termination_grace_period_seconds.map(|seconds| Duration::from_secs(seconds.unsigned_abs()));
    wanted.unwrap_or(allowed).min(allowed).max(LEAST_GRACE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_has_a_new_size_once_that_is_a_hundredth_off() {
        assert_eq!([991, 1009, 990, 2000].map(|measured| steady(1000, measured)), [1000, 1000, 990, 2000]);
        assert_eq!(steady(0, 7), 7);
    }

    #[test]
    fn a_pod_gets_the_grace_that_it_wants_and_is_allowed() {
        for (wanted, allowed, given) in [(30, 0, 1), (30, 10, 10), (5, 10, 5), (0, 10, 1)] {
            let mut pod = Pod::default();
            pod.spec.termination_grace_period_seconds = Some(wanted);
            assert_eq!(grace(&pod, Duration::from_secs(allowed)).as_secs(), given);
        }
    }
}
