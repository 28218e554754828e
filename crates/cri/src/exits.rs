//! Learns that a container or a sandbox has ended, without polling where that can be done.
//!
//! containerd 1.6 has no stream of events, and later ones give each event to only one of their listeners. So a task
//! waits on a pidfd for each running process, and then asks the runtime until that shows the end too.

use std::collections::{HashMap, HashSet};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use setpoint_runtime::Changes;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep};

use crate::configs::selector;
use crate::grpc::{Client, Status, unless_gone};
use crate::messages::{self as cri, Map};
use crate::states::detail;

/// The first pause while the runtime catches up with an exit. It grows by half each time.
const QUICK_LOOK: Duration = Duration::from_millis(5);
/// The pause for a process that cannot be seen from here, as in a virtual machine.
const SLOW_LOOK: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Sandbox,
    Container,
}

pub(crate) struct Exits(Arc<Shared>);

struct Shared {
    client: Arc<Client>,
    changes: Changes,
    /// By the sandbox's or the container's ID.
    tasks: Mutex<HashMap<String, AbortHandle>>,
    /// The IDs of all that ran when the runtime was last asked, and when that was. Slow looks share it.
    census: tokio::sync::Mutex<Option<(Instant, HashSet<String>)>>,
}

enum Process {
    Open(OwnedFd),
    Gone,
    Unseen,
}

impl Exits {
    pub(crate) fn new(client: Arc<Client>) -> Self {
        Self(Arc::new(Shared { client, changes: Changes::default(), tasks: Mutex::default(), census: None.into() }))
    }

    pub(crate) fn changes(&self) -> &Changes {
        &self.0.changes
    }

    /// Has the pod `uid` named in the changes once `id`, which was seen running, no longer does.
    pub(crate) fn watch(&self, kind: Kind, id: &str, uid: &str) {
        self.0.tasks.lock().entry(id.to_owned()).or_insert_with(|| {
            let (shared, id, uid) = (self.0.clone(), id.to_owned(), uid.to_owned());
            let task = tokio::spawn(async move {
                shared.ended(kind, &id).await;
                shared.tasks.lock().remove(&id);
                shared.changes.add(&uid);
            });
            task.abort_handle()
        });
    }
}

impl Drop for Exits {
    fn drop(&mut self) {
        self.0.tasks.lock().values().for_each(AbortHandle::abort);
    }
}

impl Shared {
    async fn ended(&self, kind: Kind, id: &str) {
        let info = loop {
            match self.running(kind, id, true).await {
                Ok(Some(info)) => break info,
                Ok(None) => return,
                Err(_) => sleep(SLOW_LOOK).await,
            }
        };
        if process_ended(info, id).await {
            let mut pause = QUICK_LOOK;
            while pause < SLOW_LOOK {
                sleep(pause).await;
                if let Ok(None) = self.running(kind, id, false).await {
                    return;
                }
                pause += pause / 2;
            }
        }
        loop {
            let since = Instant::now();
            sleep(SLOW_LOOK).await;
            if let Ok(false) = self.is_in_census(id, since).await {
                return;
            }
        }
    }

    /// The status's details, if it runs.
    async fn running(&self, kind: Kind, id: &str, verbose: bool) -> Result<Option<Map>, Status> {
        Ok(match kind {
            Kind::Sandbox => {
                let reply = self.client.call(cri::PodSandboxStatusRequest { pod_sandbox_id: id.into(), verbose }).await;
                unless_gone(reply)?.and_then(|reply| (reply.status?.state == cri::SANDBOX_READY).then_some(reply.info))
            }
            Kind::Container => {
                let reply = self.client.call(cri::ContainerStatusRequest { container_id: id.into(), verbose }).await;
                unless_gone(reply)?
                    .and_then(|reply| (reply.status?.state == cri::CONTAINER_RUNNING).then_some(reply.info))
            }
        })
    }

    /// Whether `id` ran at some time after `since`.
    async fn is_in_census(&self, id: &str, since: Instant) -> Result<bool, Status> {
        let mut census = self.census.lock().await;
        if let Some((_, running)) = census.as_ref().filter(|(taken, _)| *taken > since) {
            return Ok(running.contains(id));
        }
        let taken = Instant::now();
        let (sandboxes, containers) = self.client.list(selector(None)).await?;
        let sandboxes = sandboxes.into_iter().filter(|it| it.state == cri::SANDBOX_READY).map(|it| it.id);
        let containers = containers.into_iter().filter(|it| it.state == cri::CONTAINER_RUNNING).map(|it| it.id);
        Ok(census.insert((taken, sandboxes.chain(containers).collect())).1.contains(id))
    }
}

/// Waits for the process that `info` names. False, at once, if it cannot be waited for.
async fn process_ended(info: Map, id: &str) -> bool {
    let id = id.to_owned();
    match tokio::task::spawn_blocking(move || open(&info, &id)).await {
        #[allow(deprecated, reason = "the doubt is whether the descriptor stays open, and an `OwnedFd` does")]
        Ok(Process::Open(process)) => match AsyncFd::with_interest(process, Interest::READABLE) {
            Ok(process) => process.readable().await.is_ok(),
            Err(_) => false,
        },
        Ok(Process::Gone) => true,
        Ok(Process::Unseen) | Err(_) => false,
    }
}

fn open(info: &Map, id: &str) -> Process {
    let number = detail(info, "info", "pid").and_then(|pid| i32::try_from(pid.as_u64()?).ok());
    let Some(pid) = number.and_then(Pid::from_raw) else { return Process::Unseen };
    // The number may be of another PID namespace, or in use again. The right process is in a cgroup named after the ID.
    let cgroups = || std::fs::read_to_string(format!("/proc/{}/cgroup", pid.as_raw_nonzero()));
    match pidfd_open(pid, PidfdFlags::empty()) {
        Ok(process) if cgroups().is_ok_and(|cgroups| cgroups.contains(id)) => Process::Open(process),
        // One that is just ending may have left its cgroups. Quick looks soon tell, and then turn into slow ones.
        Ok(_) | Err(Errno::SRCH) => Process::Gone,
        Err(_) => Process::Unseen,
    }
}
