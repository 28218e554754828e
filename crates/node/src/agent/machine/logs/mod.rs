//! Keeps containers' logs within their size, and where collectors find them.

mod links;
mod rotation;
mod writes;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use setpoint_api::MicroTime;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use self::writes::Writes;
use super::{Machine, blocking, runs};
use crate::agent::context::{id_of, log_path};
use crate::agent::pods::Pods;

const LINKS: &str = "/var/log/containers";
/// The least time between looks, which bounds both their cost and how far a log outgrows its size.
const PAUSE: Duration = Duration::from_millis(250);
/// The same after a rotation, which may mean a fast writer.
const SHORT_PAUSE: Duration = Duration::from_millis(25);
/// The time between looks at every log. They find the containers that start while the API server is away.
const PERIOD: Duration = Duration::from_secs(10);
/// How long a runtime may take to open a new log.
const PATIENCE: Duration = Duration::from_secs(10);

/// The log of a running container.
struct Log {
    path: PathBuf,
    /// `None` if it may have grown since it was last measured.
    watch: Option<i32>,
}

impl Machine {
    pub(super) async fn keep_logs(&self, pods: &Pods) {
        tokio::join!(self.rotate_logs(pods), self.link_logs());
    }

    async fn link_logs(&self) {
        let (context, changed) = (&self.0.context, self.container_changes());
        context.pods.synced().await;
        // A log is deleted some time after its pod, so one more round follows the last change.
        let mut is_settled = false;
        loop {
            let pods = context.pods.all();
            let wanted = pods.iter().flat_map(|pod| links::of(pod, &context.log_folder(&id_of(pod)))).collect();
            drop(pods);
            let logs = context.config.log_folder.clone();
            if let Err(error) = blocking(move || links::update(Path::new(LINKS), &logs, wanted)).await {
                tracing::warn!(%error, "cannot update the links in {LINKS}");
            }
            sleep(PAUSE).await;
            if is_settled {
                changed.notified().await;
                is_settled = false;
            } else {
                is_settled = timeout(PERIOD, changed.notified()).await.is_err();
            }
        }
    }

    async fn rotate_logs(&self, pods: &Pods) {
        let (changed, writes) = (self.container_changes(), Arc::new(Writes::new()));
        let mut logs = BTreeMap::<String, Log>::new();
        let mut next_round = Instant::now();
        loop {
            tokio::select! {
                fired = writes.next() => {
                    logs.values_mut().for_each(|log| log.watch = log.watch.filter(|watch| !fired.contains(watch)));
                }
                () = changed.notified() => logs = self.running_logs(pods),
                () = sleep_until(next_round) => (logs, next_round) = (self.running_logs(pods), Instant::now() + PERIOD),
            }
            let mut pause = PAUSE;
            for (id, size) in measure(&mut logs, &writes).await {
                let Some(log) = logs.get_mut(&id) else {
                    continue;
                };
                match self.renew_log(&id, &log.path, size).await {
                    Ok(false) => {}
                    Ok(true) => {
                        pause = SHORT_PAUSE;
                        let (writes, path) = (Arc::clone(&writes), log.path.clone());
                        log.watch = blocking(move || writes.watch(&path)).await;
                    }
                    Err(error) => {
                        tracing::warn!(log = %log.path.display(), %error, "cannot rotate a log");
                        // It is tried again in the next round, not after each line.
                        logs.remove(&id);
                    }
                }
            }
            sleep(pause).await;
        }
    }

    /// By the container's ID.
    fn running_logs(&self, pods: &Pods) -> BTreeMap<String, Log> {
        let mut logs = BTreeMap::new();
        for pod in pods.active() {
            for (id, status) in runs(&pod).filter(|(_, status)| status.state.running.is_some()) {
                let file = log_path(&status.name, status.restart_count.unsigned_abs());
                logs.insert(
                    id.to_owned(),
                    Log { path: self.0.context.log_folder(&id_of(&pod)).join(file), watch: None },
                );
            }
        }
        logs
    }

    /// Has the container start a new log if the one at `path` is full or gone, and says whether it did.
    async fn renew_log(&self, id: &str, path: &Path, size: Option<u64>) -> io::Result<bool> {
        let reopen =
            || async { timeout(PATIENCE, self.0.context.runtime.reopen_log(id)).await?.map_err(io::Error::other) };
        // The agent may have died between the two steps of a rotation. Or the container has just been removed.
        let Some(size) = size else {
            return Ok(reopen().await.is_ok());
        };
        if size < self.settings().log_bytes {
            return Ok(false);
        }
        let (log, most_files) = (path.to_owned(), self.settings().log_files);
        let part = blocking(move || rotation::set_aside(&log, most_files, MicroTime::now())).await?;
        if let Err(error) = reopen().await {
            let log = path.to_owned();
            blocking(move || rotation::put_back(&part, &log)).await?;
            return Err(error);
        }
        Ok(true)
    }
}

/// Watches each log that may have grown, and then takes its size; `None` if it is gone.
async fn measure(logs: &mut BTreeMap<String, Log>, writes: &Arc<Writes>) -> Vec<(String, Option<u64>)> {
    if logs.values().all(|log| log.watch.is_some()) {
        return Vec::new();
    }
    let (mut taken, writes) = (std::mem::take(logs), Arc::clone(writes));
    let work = move || {
        let mut sizes = Vec::new();
        for (id, log) in taken.iter_mut().filter(|(_, log)| log.watch.is_none()) {
            log.watch = writes.watch(&log.path);
            sizes.push((id.clone(), fs::metadata(&log.path).ok().map(|file| file.len())));
        }
        (taken, sizes)
    };
    let sizes;
    (*logs, sizes) = blocking(work).await;
    sizes
}
