//! What the agent knows of its sandboxes and containers. It is a copy of the records.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use setpoint_runtime::cgroup::{Cgroup, Cgroups};
use setpoint_runtime::{self as runtime, Error, PodState, State};
use tokio::sync::watch;

use crate::records::{self, ContainerFiles, ContainerRecord, SandboxFiles, SandboxRecord};
use crate::{Config, teardown};

#[derive(Default)]
pub(super) struct Ledger {
    pub(super) sandboxes: BTreeMap<String, Arc<Sandbox>>,
    pub(super) containers: BTreeMap<String, Arc<Container>>,
}

pub(super) struct Sandbox {
    pub(super) files: SandboxFiles,
    pub(super) record: SandboxRecord,
    pub(super) standing: Mutex<Standing>,
}

#[derive(Default)]
pub(super) struct Standing {
    pub(super) ready: bool,
    pub(super) stopped: bool,
    pub(super) addresses: Vec<IpAddr>,
}

pub(super) struct Container {
    pub(super) sandbox: Arc<Sandbox>,
    pub(super) files: ContainerFiles,
    pub(super) record: ContainerRecord,
    pub(super) cgroup: Cgroup,
    state: watch::Sender<State>,
}

impl Ledger {
    /// Reads the records, and deletes whatever has none. This blocks.
    pub(super) fn load(config: &Config, cgroups: &Cgroups) -> io::Result<Self> {
        for (files, record) in teardown::abandoned(config)? {
            teardown::destroy(&files, record.as_ref())?;
        }
        let mut ledger = Self::default();
        for files in records::ids_in(&config.kept())?.iter().map(|id| config.sandbox(id)) {
            let Some(record) = records::read_if_whole(&files.record())? else {
                teardown::destroy(&files, None)?;
                continue;
            };
            let addresses = records::read::<Vec<IpAddr>>(&files.addresses());
            let (ready, stopped) = (addresses.is_some(), files.stopped().exists());
            let standing = Mutex::new(Standing { ready, stopped, addresses: addresses.unwrap_or_default() });
            let sandbox = Arc::new(Sandbox { files, record, standing });
            for id in records::ids_in(&sandbox.files.kept)? {
                let files = sandbox.files.container(&id);
                let Some(record) = records::read_if_whole(&files.record())? else {
                    teardown::remove_folder(&files.kept)?;
                    continue;
                };
                let container = Container::new(sandbox.clone(), &id, record, cgroups);
                container.catch_up();
                ledger.containers.insert(id, Arc::new(container));
            }
            ledger.sandboxes.insert(sandbox.files.id.clone(), sandbox);
        }
        Ok(ledger)
    }

    pub(super) fn sandbox(&self, id: &str) -> Result<Arc<Sandbox>, Error> {
        self.sandboxes.get(id).cloned().ok_or_else(|| Error::NotFound(format!("the sandbox {id}")))
    }

    pub(super) fn container(&self, id: &str) -> Result<Arc<Container>, Error> {
        self.containers.get(id).cloned().ok_or_else(|| Error::NotFound(format!("the container {id}")))
    }

    pub(super) fn containers_of(&self, sandbox: &Sandbox) -> Vec<Arc<Container>> {
        self.containers.values().filter(|it| it.sandbox.files.id == sandbox.files.id).cloned().collect()
    }

    /// The pods whose UIDs are `wanted`.
    pub(super) fn pods(&self, wanted: impl Fn(&str) -> bool) -> Vec<PodState> {
        let mut pods = BTreeMap::<&str, PodState>::new();
        for sandbox in self.sandboxes.values().filter(|sandbox| wanted(&sandbox.record.pod.uid)) {
            let state = pods.entry(&sandbox.record.pod.uid).or_default();
            state.pod.clone_from(&sandbox.record.pod);
            state.sandboxes.push(sandbox.view());
        }
        for container in self.containers.values() {
            if let Some(state) = pods.get_mut(container.sandbox.record.pod.uid.as_str()) {
                state.containers.push(container.view());
            }
        }
        for state in pods.values_mut() {
            state.sandboxes.sort_by_key(|sandbox| Reverse((sandbox.attempt, sandbox.created)));
            state.containers.sort_by_key(|container| Reverse((container.created, container.attempt)));
        }
        pods.into_values().collect()
    }
}

impl Sandbox {
    pub(super) fn view(&self) -> runtime::Sandbox {
        let (standing, record) = (self.standing.lock(), &self.record);
        let (ready, addresses) = (standing.ready, standing.addresses.clone());
        runtime::Sandbox {
            id: self.files.id.clone(),
            attempt: record.attempt,
            created: record.created,
            ready,
            addresses,
        }
    }
}

impl Container {
    pub(super) fn new(sandbox: Arc<Sandbox>, id: &str, record: ContainerRecord, cgroups: &Cgroups) -> Self {
        let (files, cgroup) = (sandbox.files.container(id), sandbox.record.cgroup(cgroups, id));
        Self { sandbox, files, record, cgroup, state: watch::Sender::new(State::Created) }
    }

    pub(super) fn state(&self) -> State {
        self.state.borrow().clone()
    }

    /// News comes by more than one road, so what is older than the state is ignored. Returns whether it was news.
    pub(super) fn advance(&self, next: State) -> bool {
        let rank = |state: &State| match state {
            State::Created => 0,
            State::Running { .. } => 1,
            State::Exited(_) => 2,
        };
        self.state.send_if_modified(|state| {
            let is_news = rank(&next) > rank(state);
            if is_news {
                *state = next;
            }
            is_news
        })
    }

    /// Reads what the supervisor has noted. This blocks.
    pub(super) fn catch_up(&self) -> bool {
        self.files.progress().is_some_and(|progress| self.advance(progress.into()))
    }

    pub(super) async fn ended(&self) {
        _ = self.state.subscribe().wait_for(|state| matches!(state, State::Exited(_))).await;
    }

    fn view(&self) -> runtime::Container {
        let record = self.record.clone();
        runtime::Container {
            id: self.files.id.clone(),
            sandbox: self.sandbox.files.id.clone(),
            name: record.name,
            attempt: record.attempt,
            created: record.created,
            image: record.image,
            image_digest: record.image_digest,
            state: self.state(),
            notes: record.notes,
        }
    }
}
