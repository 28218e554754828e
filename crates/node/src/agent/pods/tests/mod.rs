//! The whole life cycle, between a fake API server and a fake runtime, on a paused clock.

mod admitting;
mod ending;
mod recovering;
mod running;
mod runtime;
mod server;

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use setpoint_api::MicroTime;
use setpoint_reconcile::{Caches, CancellationToken};
use tempfile::TempDir;
use tokio::time::{Instant, sleep_until};

use self::runtime::{Fake, Rules};
use self::server::Server;
use super::Pods;
use crate::agent::machine::Machine;
use crate::agent::server::Endpoint;
use crate::agent::{Config, Context, LaunchSettings};

thread_local! {
    static BEGINNING: Cell<Option<Instant>> = const { Cell::new(None) };
}

fn elapsed() -> Duration {
    BEGINNING.get().unwrap().elapsed()
}

struct World {
    server: Server,
    runtime: Fake,
    rules: Arc<Rules>,
    folder: TempDir,
    agent: Option<(Pods, CancellationToken)>,
}

impl World {
    fn new() -> Self {
        BEGINNING.set(Some(Instant::now()));
        MicroTime::set_thread_clock(|| MicroTime::from_unix_micros(1_900_000_000_000_000).unwrap() + elapsed());
        let (server, runtime, rules) = Default::default();
        let mut world = Self { server, runtime, rules, folder: TempDir::new().unwrap(), agent: None };
        std::fs::write(world.folder.path().join("resolv.conf"), "").unwrap();
        world.start_agent();
        world
    }

    /// A world with the pod `web`.
    fn with(spec: Value) -> Self {
        let world = Self::new();
        world.create("web", spec);
        world
    }

    fn start_agent(&mut self) {
        let (folder, stop) = (self.folder.path(), CancellationToken::new());
        let config = Config {
            name: "node".into(),
            addresses: vec![[192, 0, 2, 1].into()],
            folder: folder.into(),
            log_folder: folder.join("logs"),
            max_pods: 5,
            pods: Default::default(),
            launch: LaunchSettings { resolv_conf: folder.join("resolv.conf"), ..Default::default() },
            machine: Default::default(),
            server: Default::default(),
        };
        let (caches, runtime) = (Caches::new(self.server.client(), stop.clone()), Arc::new(self.runtime.clone()));
        let context =
            Arc::new(Context::new(config, caches, runtime.clone(), runtime, self.rules.clone(), stop.clone()));
        let pods = Pods::new(&context, &Machine::new(&context, Endpoint::default()));
        self.agent = Some((pods.clone(), stop.clone()));
        tokio::spawn(stop.run_until_cancelled_owned(async move { pods.run().await }));
    }

    async fn kill_agent(&mut self) {
        self.agent.take().unwrap().1.cancel();
        tokio::time::sleep(Duration::from_millis(1)).await;
        self.rules.0.lock().clear();
    }

    fn pods(&self) -> &Pods {
        &self.agent.as_ref().unwrap().0
    }

    /// Its UID is its name. It has one container, `main`, unless `spec` has others.
    fn create(&self, name: &str, mut spec: Value) {
        let defaults =
            json!({"containers": [container("main", "")], "restartPolicy": "Always", "dnsPolicy": "Default"});
        for (field, value) in defaults.as_object().unwrap() {
            spec.as_object_mut().unwrap().entry(field).or_insert(value.clone());
        }
        let metadata = json!({"namespace": "shop", "name": name, "uid": name, "generation": 1});
        self.server.store(json!({"metadata": metadata, "spec": spec, "status": {"phase": "Pending"}}));
    }

    fn edit(&self, name: &str, change: impl FnOnce(&mut Value)) {
        let mut pod = self.server.lock().pods[name].clone();
        change(&mut pod);
        self.server.store(pod);
    }

    fn delete(&self, name: &str, grace: u32) {
        self.edit(name, |pod| {
            pod["metadata"]["deletionTimestamp"] = "2040-01-01T00:00:00Z".into();
            pod["metadata"]["deletionGracePeriodSeconds"] = grace.into();
        });
    }

    /// Lets time pass until half way through this second, and returns what the runtime was asked meanwhile.
    async fn until(&self, second: u64) -> Vec<String> {
        sleep_until(BEGINNING.get().unwrap() + Duration::from_millis(second * 1000 + 500)).await;
        std::mem::take(&mut self.runtime.lock().journal)
    }

    fn status(&self, name: &str) -> Value {
        self.server.lock().pods[name]["status"].clone()
    }

    /// Such as `Running ready; main: running 1`, with each container's restart count.
    fn summary(&self, name: &str) -> String {
        summary(&self.status(name))
    }

    /// The last status that the node wrote, of a pod that may be gone.
    fn last_summary(&self) -> String {
        summary(self.server.lock().written.last().unwrap())
    }

    fn has_event(&self, reason: &str) -> bool {
        self.server.lock().events.iter().any(|told| told == reason)
    }

    /// Asserts that the node holds nothing of any pod.
    fn assert_clean(&self) {
        let left =
            ["pods", "logs"].map(|name| std::fs::read_dir(self.folder.path().join(name)).map_or(0, Iterator::count));
        assert_eq!((left, self.runtime.lock().pods.len(), self.rules.0.lock().len()), ([0, 0], 0, 0));
        assert!(self.pods().active().is_empty());
    }
}

fn condition(status: &Value, type_: &str) -> Value {
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == type_).cloned().unwrap_or_default()
}

fn summary(status: &Value) -> String {
    let mut words = Vec::from_iter(["phase", "reason"].iter().filter_map(|field| status[field].as_str()));
    words.extend((condition(status, "Ready")["status"] == "True").then_some("ready"));
    let lists = ["initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses"];
    let containers = lists.iter().filter_map(|list| status[list].as_array()).flatten().map(|container| {
        let (state, details) = container["state"].as_object().unwrap().iter().next().unwrap();
        let (name, state) = (container["name"].as_str().unwrap(), details["reason"].as_str().unwrap_or(state));
        format!("; {name}: {state} {}", container["restartCount"])
    });
    words.join(" ") + &containers.collect::<String>()
}

/// A container with a command for the fake runtime.
fn container(name: &str, command: &str) -> Value {
    let command = Vec::from_iter(command.split_whitespace());
    json!({"name": name, "image": "app:1", "imagePullPolicy": "IfNotPresent", "command": command})
}

/// `object`, with more fields.
fn and(mut object: Value, more: Value) -> Value {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object
}

/// A spec whose one container has these fields.
fn main_with(fields: Value) -> Value {
    json!({"containers": [and(container("main", ""), fields)]})
}

fn sidecar(name: &str, command: &str) -> Value {
    and(container(name, command), json!({"restartPolicy": "Always"}))
}

/// Runs each second, and fails while `name` is among the runtime's failing commands.
fn probe(name: &str, failures: u32) -> Value {
    json!({"exec": {"command": [name]}, "periodSeconds": 1, "successThreshold": 1, "failureThreshold": failures})
}

fn hook() -> Value {
    json!({"exec": {"command": ["hook"]}})
}

const NOTHING: [&str; 0] = [];
