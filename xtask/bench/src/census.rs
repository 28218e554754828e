//! How far each pod has come, kept up to date by a list and a watch.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use tokio::time::{Instant as Deadline, timeout_at};

use crate::Result;
use crate::api::Api;
use crate::cluster::Cluster;
use crate::wire::{Event, Item};

const PROGRESS_EVERY: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pod {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) node: String,
    /// And not being deleted.
    running: bool,
}

impl Pod {
    pub(crate) fn path(&self) -> String {
        format!("/api/v1/namespaces/{}/pods/{}", self.namespace, self.name)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Counts {
    pub(crate) created: usize,
    pub(crate) bound: usize,
    pub(crate) running: usize,
}

impl Counts {
    pub(crate) fn all_running(count: usize) -> Self {
        Self { created: count, bound: count, running: count }
    }
}

/// The workloads give no two pods the same name, even in different namespaces.
#[derive(Default)]
pub(crate) struct Census {
    path: String,
    version: u64,
    pods: HashMap<String, Pod>,
    pub(crate) counts: Counts,
    pub(crate) first_event: Option<Instant>,
}

impl Census {
    pub(crate) async fn take(api: &Api, path: &str) -> Result<Self> {
        let mut census = Self { path: path.into(), ..Self::default() };
        let listed = api.list(path, |item| census.record("ADDED", item)).await?;
        Ok(Self { version: listed.version, ..census })
    }

    /// In the order of their names.
    pub(crate) fn into_pods(self) -> Vec<Pod> {
        let mut pods = Vec::from_iter(self.pods.into_values());
        pods.sort_unstable_by(|one, other| one.name.cmp(&other.name));
        pods
    }

    /// Watches until the counts are as wanted, and tells of its progress.
    pub(crate) async fn until(
        &mut self,
        cluster: &Cluster,
        limit: Duration,
        is_done: impl Fn(Counts) -> bool,
    ) -> Result {
        let (api, start) = (cluster.connect().await?, Deadline::now());
        let (mut watch, mut progress) = (api.watch(&self.path, self.version).await?, start + PROGRESS_EVERY);
        while !is_done(self.counts) {
            if Deadline::now() >= progress {
                let Counts { created, bound, running } = self.counts;
                let state = format!("{created} created, {bound} bound, {running} Running");
                let (resident, cpu) = (cluster.resident()?, cluster.cpu()?);
                eprintln!("  {:.0?}: {state}; {resident:.0} MiB resident, {cpu:.0?} of CPU", start.elapsed());
                if start.elapsed() > limit {
                    return Err(format!("gave up waiting for the pods after {limit:.0?}, with {state}").into());
                }
                progress = Deadline::now() + PROGRESS_EVERY;
            }
            let Ok(event) = timeout_at(progress, watch.next()).await else { continue };
            match event? {
                Some(event) if event.is_expiry() => {
                    eprintln!("  the watch of pods fell behind, and lists again");
                    *self = Self { first_event: self.first_event, ..Self::take(&api, &self.path).await? };
                }
                Some(event) => {
                    self.follow(&event)?;
                    continue;
                }
                None => {}
            }
            watch = api.watch(&self.path, self.version).await?;
        }
        Ok(())
    }

    fn follow(&mut self, event: &Event) -> Result {
        if !matches!(event.kind, "ADDED" | "MODIFIED" | "DELETED") {
            return Err(event.unexpected());
        }
        let version = event.item.version()?;
        if version <= self.version {
            return Err(format!("a watch sent version {version} after {}", self.version).into());
        }
        self.version = version;
        self.first_event.get_or_insert_with(Instant::now);
        self.record(event.kind, event.item)
    }

    fn record(&mut self, kind: &str, item: Item) -> Result {
        let name = item.name();
        let old = self.pods.remove(name);
        if old.is_some() == (kind == "ADDED") {
            return Err(format!(
                "the pod {name:?} was {kind}, but {}",
                if old.is_some() { "twice" } else { "never added" }
            )
            .into());
        }
        if let Some(old) = old {
            self.counts.created -= 1;
            self.counts.bound -= usize::from(!old.node.is_empty());
            self.counts.running -= usize::from(old.running);
        }
        if kind != "DELETED" {
            let running = item.phase() == "Running" && !item.is_terminating();
            let pod = Pod { namespace: item.namespace().into(), name: name.into(), node: item.node().into(), running };
            self.counts.created += 1;
            self.counts.bound += usize::from(!pod.node.is_empty());
            self.counts.running += usize::from(running);
            self.pods.insert(name.into(), pod);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::Encoding;
    use crate::wire::tests::{encoded, pod};

    /// Each event is a type, a version, a node and a phase, all of one pod.
    fn after(events: &[(&str, u64, &str, &str)]) -> Result<(usize, usize, usize)> {
        let mut census = Census::default();
        for (kind, version, node, phase) in events {
            let body = encoded(Encoding::Json, &pod("a", *version, node, phase));
            census.follow(&Event { kind, item: Item::of(Encoding::Json, &body)? })?;
        }
        Ok((census.counts.created, census.counts.bound, census.counts.running))
    }

    const LIFE: [(&str, u64, &str, &str); 4] = [
        ("ADDED", 1, "", "Pending"),
        ("MODIFIED", 2, "n", "Pending"),
        ("MODIFIED", 3, "n", "Running"),
        ("DELETED", 4, "n", "Running"),
    ];

    #[test]
    fn the_counts_follow_a_life() {
        assert_eq!(
            [1, 2, 3, 4].map(|steps| after(&LIFE[..steps]).unwrap()),
            [(1, 0, 0), (1, 1, 0), (1, 1, 1), (0, 0, 0)]
        );
    }

    #[test]
    fn a_wrong_history_is_caught() {
        let [added, bound, running, _] = LIFE;
        let (again, error) = (("ADDED", 9, "", ""), ("ERROR", 9, "", ""));
        for events in [&[bound][..], &[added, again], &[added, bound, bound], &[added, running, bound], &[added, error]]
        {
            assert!(after(events).is_err(), "{events:?}");
        }
    }
}
