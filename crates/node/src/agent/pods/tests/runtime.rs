//! A runtime whose containers only take time. A container's `command` says what it does:
//!
//! | Command | The container |
//! | --- | --- |
//! | `exit CODE SECONDS` | ends by itself |
//! | `linger SECONDS` | ends that long after the stop signal; any other does so at once, with code 0 |
//! | `broken` | cannot be started |

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use setpoint_api::MicroTime;
use setpoint_runtime::{
    Changes, Connection, Container, ContainerSpec, ContainerUsage, Credential, Description, Error, Exit, HostPort,
    Image, Images, PodId, PodRules, PodState, Resources, Runtime, Sandbox, SandboxSpec, State, Streams, async_trait,
};
use tokio::time::sleep;

use super::elapsed;

#[derive(Clone, Default)]
pub(super) struct Fake {
    inner: Arc<Mutex<Inner>>,
    changes: Changes,
}

#[derive(Default)]
pub(super) struct Inner {
    pub(super) pods: BTreeMap<String, PodState>,
    pub(super) specs: BTreeMap<String, ContainerSpec>,
    pub(super) journal: Vec<String>,
    /// The commands that fail, such as a probe's.
    pub(super) failing: BTreeSet<String>,
    /// The images that must be pulled, and how many seconds that takes. With `None` it fails.
    pub(super) absent: BTreeMap<String, Option<u64>>,
    pub(super) network_trouble: Option<String>,
    pub(super) panics_once: bool,
    sandboxes: u8,
}

fn wall() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_micros(MicroTime::now().unix_micros().unsigned_abs())
}

impl Fake {
    pub(super) fn lock(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock()
    }

    fn note(&self, line: String) {
        self.lock().journal.push(format!("{}s {line}", elapsed().as_secs()));
    }

    fn holder(&self, id: &str) -> Option<MappedMutexGuard<'_, PodState>> {
        let holds = |pod: &&mut PodState| {
            pod.sandboxes.iter().any(|sandbox| sandbox.id == id) || pod.containers.iter().any(|it| it.id == id)
        };
        MutexGuard::try_map(self.lock(), |inner| inner.pods.values_mut().find(holds)).ok()
    }

    /// Ends a container if it runs.
    pub(super) fn end(&self, id: &str, code: i32) {
        let Some(mut pod) = self.holder(id) else { return };
        let container = pod.containers.iter_mut().find(|container| container.id == id).unwrap();
        if let State::Running { since } = container.state {
            let reason = if code == 0 { "Completed" } else { "Error" }.into();
            container.state =
                State::Exited(Exit { code, reason, message: String::new(), started: since, finished: wall() });
            self.changes.add(&pod.pod.uid);
        }
    }

    /// As if the sandbox's own process had been killed.
    pub(super) fn lose_sandbox(&self, uid: &str) {
        self.lock().pods.get_mut(uid).unwrap().sandboxes[0].ready = false;
        self.changes.add(uid);
    }

    /// Such as `main#2`.
    fn label(&self, id: &str) -> String {
        let spec = &self.lock().specs[id];
        format!("{}#{}", spec.name, spec.attempt)
    }
}

#[async_trait]
impl Runtime for Fake {
    async fn describe(&self) -> Result<Description, Error> {
        Ok(Description {
            name: "fake".into(),
            network_trouble: self.lock().network_trouble.clone(),
            lacks_recursive_read_only: true,
            ..Default::default()
        })
    }

    fn changes(&self) -> &Changes {
        &self.changes
    }

    async fn pods(&self) -> Result<Vec<PodState>, Error> {
        Ok(self.lock().pods.values().cloned().collect())
    }

    async fn pod(&self, uid: &str) -> Result<PodState, Error> {
        Ok(self.lock().pods.get(uid).cloned().unwrap_or_default())
    }

    async fn start_sandbox(&self, spec: &SandboxSpec) -> Result<Sandbox, Error> {
        assert!(!std::mem::take(&mut self.lock().panics_once), "a planted fault");
        self.note(format!("sandbox#{}", spec.attempt));
        let mut inner = self.lock();
        inner.sandboxes += 1;
        let (id, addresses) = (format!("sandbox-{}", inner.sandboxes), vec![IpAddr::from([10, 0, 0, inner.sandboxes])]);
        let sandbox = Sandbox { id, attempt: spec.attempt, created: wall(), ready: true, addresses };
        let pod = inner.pods.entry(spec.pod.uid.clone()).or_default();
        pod.pod = spec.pod.clone();
        pod.sandboxes.insert(0, sandbox.clone());
        Ok(sandbox)
    }

    async fn stop_sandbox(&self, id: &str) -> Result<(), Error> {
        self.note("stop sandbox".into());
        let mut pod = self.holder(id).unwrap();
        let is_running = |container: &Container| matches!(container.state, State::Running { .. });
        assert!(!pod.containers.iter().any(|container| container.sandbox == id && is_running(container)));
        let sandbox = pod.sandboxes.iter_mut().find(|sandbox| sandbox.id == id).unwrap();
        (sandbox.ready, sandbox.addresses) = (false, Vec::new());
        Ok(())
    }

    async fn remove_sandbox(&self, id: &str) -> Result<(), Error> {
        if let Some(mut pod) = self.holder(id) {
            pod.sandboxes.retain(|sandbox| sandbox.id != id);
            pod.containers.retain(|container| container.sandbox != id);
        }
        self.lock().pods.retain(|_, pod| !pod.sandboxes.is_empty());
        Ok(())
    }

    async fn start_container(&self, sandbox: &str, pod: &SandboxSpec, spec: &ContainerSpec) -> Result<String, Error> {
        let id = format!("{}-{}-{}", pod.pod.uid, spec.name, spec.attempt);
        self.lock().specs.insert(id.clone(), spec.clone());
        self.note(format!("start {}", self.label(&id)));
        std::fs::write(pod.log_folder.join(&spec.log_path), "2030-01-01T00:00:00Z stdout F last words\n").unwrap();
        let words = Vec::from_iter(spec.command.iter().map(String::as_str));
        let (reason, message, never) = ("StartError".into(), "no such program".to_owned(), SystemTime::UNIX_EPOCH);
        let stillborn = Exit { code: 128, reason, message: message.clone(), started: never, finished: wall() };
        let container = Container {
            id: id.clone(),
            sandbox: sandbox.into(),
            name: spec.name.clone(),
            attempt: spec.attempt,
            created: wall(),
            image: spec.image.clone(),
            image_digest: String::new(),
            state: if words == ["broken"] { State::Exited(stillborn) } else { State::Running { since: wall() } },
            notes: spec.notes.clone(),
        };
        let mut state = self.holder(sandbox).unwrap();
        assert!(state.containers.iter().all(|other| other.id != id), "{id} was started twice");
        state.containers.insert(0, container);
        if let ["exit", code, seconds] = words[..] {
            let (this, id, code, seconds) = (self.clone(), id.clone(), code.parse().unwrap(), seconds.parse().unwrap());
            tokio::spawn(async move {
                sleep(Duration::from_secs(seconds)).await;
                this.end(&id, code);
            });
        }
        if words == ["broken"] { Err(Error::Failed(message)) } else { Ok(id) }
    }

    async fn stop_container(&self, id: &str, grace: Duration) -> Result<(), Error> {
        self.note(format!("signal {} within {:.0?}", self.label(id), grace));
        let needs = match &self.lock().specs[id].command[..] {
            [word, seconds] if word == "linger" => Duration::from_secs(seconds.parse().unwrap()),
            _ => Duration::ZERO,
        };
        let is_running = |it: &Container| it.id == id && matches!(it.state, State::Running { .. });
        let ended = async {
            while self.holder(id).is_some_and(|pod| pod.containers.iter().any(is_running)) {
                sleep(Duration::from_millis(10)).await;
            }
        };
        let _ = tokio::time::timeout(needs.min(grace), ended).await;
        self.end(id, if needs <= grace { 0 } else { 137 });
        Ok(())
    }

    async fn remove_container(&self, id: &str) -> Result<(), Error> {
        if let Some(mut pod) = self.holder(id) {
            pod.containers.retain(|container| container.id != id);
        }
        Ok(())
    }

    async fn resize_container(&self, id: &str, resources: &Resources) -> Result<(), Error> {
        self.note(format!("limit {} to {:?}", self.label(id), resources.cpu_limit_millis));
        Ok(())
    }

    async fn resize_pod(&self, pod: &SandboxSpec) -> Result<(), Error> {
        self.note(format!("limit pod to {:?}", pod.resources.cpu_limit_millis));
        Ok(())
    }

    async fn run(&self, _: &str, command: &[String], _: Duration, _: usize) -> Result<Option<(i32, Vec<u8>)>, Error> {
        if command[0] == "hook" {
            self.note("hook".into());
        }
        Ok(Some((self.lock().failing.contains(&command[0]).into(), Vec::new())))
    }

    async fn usage(&self) -> Result<Vec<ContainerUsage>, Error> {
        let usage = |id: &String| ContainerUsage { id: id.clone(), working_set_bytes: 50 << 20, ..Default::default() };
        Ok(self.lock().specs.keys().map(usage).collect())
    }

    async fn reopen_log(&self, _: &str) -> Result<(), Error> {
        unreachable!()
    }

    async fn exec(&self, _: &str, _: &[String], _: Streams) -> Result<i32, Error> {
        unreachable!()
    }

    async fn attach(&self, _: &str, _: Streams) -> Result<(), Error> {
        unreachable!()
    }

    async fn connect(&self, _: &str, _: u16) -> Result<Connection, Error> {
        unreachable!()
    }

    async fn written_bytes(&self, _: &str) -> Result<u64, Error> {
        unreachable!()
    }
}

#[async_trait]
impl Images for Fake {
    async fn find(&self, name: &str) -> Result<Option<Image>, Error> {
        if name.contains(' ') {
            return Err(Error::Refused("not a name".into()));
        }
        Ok((!self.lock().absent.contains_key(name)).then(|| Image { id: format!("id-{name}"), ..Image::default() }))
    }

    async fn pull(&self, name: &str, _: Option<&Credential>) -> Result<Image, Error> {
        self.note(format!("pull {name}"));
        let takes = self.lock().absent.get(name).copied().unwrap_or(Some(0));
        sleep(Duration::from_secs(takes.ok_or_else(|| Error::Failed("no such image".into()))?)).await;
        self.lock().absent.remove(name);
        Ok(self.find(name).await?.unwrap())
    }

    async fn list(&self) -> Result<Vec<Image>, Error> {
        unreachable!()
    }

    async fn remove(&self, _: &str) -> Result<(), Error> {
        unreachable!()
    }
}

/// Lists the pods that have rules.
#[derive(Default)]
pub(super) struct Rules(pub(super) Mutex<BTreeSet<String>>);

#[async_trait]
impl PodRules for Rules {
    fn trouble(&self) -> Option<String> {
        None
    }

    async fn admit(&self, pod: &PodId, _: &[IpAddr], _: &[HostPort]) -> Result<(), Error> {
        self.0.lock().insert(pod.uid.clone());
        Ok(())
    }

    async fn release(&self, uid: &str) {
        self.0.lock().remove(uid);
    }
}
