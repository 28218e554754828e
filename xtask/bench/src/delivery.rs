//! Writes under many watchers: records what was written and what arrived, and then compares them.

use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::Result;
use crate::api::{Api, PODS};
use crate::cluster::{Cluster, Spent};
use crate::floor::Traffic;
use crate::load::{each, within};
use crate::population::{LIMIT, POD_TEXT};
use crate::watch::Watch;

const WRITES_AT_ONCE: usize = 8;
/// How long watchers that have all their events are given to get one too many.
const AFTERMATH: Duration = Duration::from_millis(300);
/// How long after the last write an event counts as lost.
const LOST_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone)]
struct Change {
    name: String,
    version: u64,
    /// When the write was sent, or when its event arrived.
    at: Instant,
}

pub(crate) struct Watcher {
    pub(crate) watch: Watch,
    /// The numbers of the writes that it must see.
    pub(crate) writes: Vec<usize>,
}

pub(crate) struct Delivered {
    /// One for each event.
    pub(crate) delays: Vec<Duration>,
    pub(crate) spent: Spent,
    pub(crate) traffic: Traffic,
}

/// Patches each of the named pods once.
pub(crate) async fn deliver(
    cluster: &Cluster,
    api: &Api,
    names: &[String],
    watchers: Vec<Watcher>,
) -> Result<Delivered> {
    let receivers = JoinSet::from_iter(watchers.into_iter().map(receive));
    // Lets each task reach its first wait.
    sleep(AFTERMATH).await;
    let work = async {
        let writes = each(0..names.len(), WRITES_AT_ONCE, async |number| {
            let (name, at) = (names[number].clone(), Instant::now());
            Ok((number, Change { version: api.mark(&format!("{PODS}/{name}"), number).await?, name, at }))
        });
        let sent = within(LIMIT, "the writes", writes).await?;
        Ok((sent, within(LOST_AFTER, "a watcher's events", gather(receivers)).await?))
    };
    let ((mut sent, received), spent) = cluster.spend(work).await?;
    sent.sort_by_key(|(number, _)| *number);

    sleep(AFTERMATH).await;
    let mut delivered = Delivered { delays: Vec::new(), spent, traffic: Traffic { bytes: 0, writes: 0 } };
    for (Watcher { mut watch, writes }, arrived) in received {
        delivered.traffic.bytes += watch.bytes;
        delivered.traffic.writes += watch.bursts;
        if let Some(event) = watch.next().now_or_never().transpose()?.flatten() {
            return Err(event.unexpected());
        }
        delivered.delays.extend(delays(writes.iter().map(|number| &sent[*number].1).collect(), &arrived)?);
    }
    Ok(delivered)
}

async fn gather<T: 'static>(mut tasks: JoinSet<Result<T>>) -> Result<Vec<T>> {
    let mut all = Vec::new();
    while let Some(outcome) = tasks.join_next().await {
        all.push(outcome??);
    }
    Ok(all)
}

async fn receive(mut watcher: Watcher) -> Result<(Watcher, Vec<Change>)> {
    let mut arrived = Vec::with_capacity(watcher.writes.len());
    while arrived.len() < watcher.writes.len() {
        let event = watcher.watch.next().await?.ok_or("the server ended a watch")?;
        if event.kind != "MODIFIED" {
            return Err(event.unexpected());
        }
        let (at, name) = (Instant::now(), event.item.name());
        arrived.push(Change { name: name.into(), version: event.item.verify(name, POD_TEXT)?, at });
    }
    Ok((watcher, arrived))
}

/// Fails unless just the writes arrived, each once, in the order of their versions.
fn delays(mut sent: Vec<&Change>, arrived: &[Change]) -> Result<Vec<Duration>> {
    if sent.len() != arrived.len() {
        return Err(format!("a watcher got {} events for {} writes", arrived.len(), sent.len()).into());
    }
    sent.sort_by_key(|write| write.version);
    let delay = |(write, event): (&Change, &Change)| {
        if (&write.name, write.version) == (&event.name, event.version) {
            return Ok(event.at.duration_since(write.at));
        }
        let [got, due] = [event, write].map(|change| format!("{} at version {}", change.name, change.version));
        Err(format!("a watcher got {got} in place of {due}").into())
    };
    sent.into_iter().zip(arrived).map(delay).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(arrived: &[(&str, u64)]) -> Result<Vec<Duration>> {
        let start = Instant::now();
        let change = |(name, version): (&str, u64), at| Change { name: name.into(), version, at };
        let sent = [("b", 2), ("a", 1)].map(|write| change(write, start));
        let arrived = Vec::from_iter(arrived.iter().map(|event| change(*event, start + Duration::from_secs(event.1))));
        delays(sent.iter().collect(), &arrived)
    }

    #[test]
    fn each_event_is_timed_from_its_write() {
        assert_eq!(judge(&[("a", 1), ("b", 2)]).unwrap(), [1, 2].map(Duration::from_secs));
    }

    #[test]
    fn a_wrong_delivery_is_caught() {
        for (fault, arrived) in [
            ("lost", &[("a", 1)][..]),
            ("repeated", &[("a", 1), ("a", 1)]),
            ("one too many", &[("a", 1), ("b", 2), ("b", 2)]),
            ("out of order", &[("b", 2), ("a", 1)]),
            ("of another pod", &[("a", 1), ("c", 2)]),
            ("of another version", &[("a", 1), ("b", 3)]),
        ] {
            assert!(judge(arrived).is_err(), "{fault}");
        }
    }
}
