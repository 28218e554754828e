//! Clients and watchers, which run on a thread of their own while a scenario breaks things.

mod client;
mod https;
mod recorder;
mod watcher;
mod wire;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fastrand::Rng;
use http::Method;
use serde_json::{Value, json};
use tokio::runtime::{self, Runtime};
use tokio::task::JoinHandle;

use self::client::Client;
use self::https::Connection;
pub(crate) use self::https::{Endpoint, Reply};
use self::recorder::Recorder;
use self::watcher::Watcher;
pub(crate) use self::wire::message;
use crate::history::{self, Answer, History, Key, Listing, Operation, Request, Time};
use crate::{Result, eventually};

const KEYS: Key = 8;
const CLIENTS: usize = 9;
/// A hasty client leaves writes behind that may land later. A patient one hears what the server says of its own write.
const HASTY: Duration = Duration::from_secs(1);
const PATIENT: Duration = Duration::from_secs(20);
/// The rest after a failure.
const RETRY: Duration = Duration::from_millis(20);
/// Each watcher's key, its watches' seconds, and whether it is fickle.
const WATCHERS: [(Option<Key>, u64, bool); 4] =
    [(None, 1, false), (None, 3, false), (None, 1, true), (Some(0), 1, false)];

pub(crate) struct Load {
    runtime: Runtime,
    recorder: Arc<Recorder>,
    endpoints: Vec<Endpoint>,
    clients: Vec<JoinHandle<()>>,
    watchers: Vec<JoinHandle<()>>,
}

impl Load {
    /// Each client rests for up to `rest` between two requests.
    pub(crate) fn start(endpoints: Vec<Endpoint>, rest: Duration, chance: &mut Rng) -> Result<Self> {
        let runtime = runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let recorder = Arc::new(Recorder::new());
        let mut load = Self { runtime, recorder, endpoints, clients: Vec::new(), watchers: Vec::new() };
        load.create("/api/v1/namespaces", wire::NAMESPACE)?;
        load.create("/api/v1/namespaces/faults/secrets", "noise")?;
        for number in 0..CLIENTS {
            let (server, patience) = (number % load.endpoints.len(), if number < 6 { HASTY } else { PATIENT });
            let connection = Connection::new(&load.endpoints[server], patience);
            let client = Client { recorder: load.recorder.clone(), server, connection, rest, chance: chance.fork() };
            load.clients.push(load.runtime.spawn(client.run()));
        }
        for (number, (only, seconds, is_fickle)) in WATCHERS.into_iter().enumerate() {
            load.recorder.history.lock().watchers.push(history::Watcher { only, steps: Vec::new() });
            let (recorder, endpoints, chance) = (load.recorder.clone(), load.endpoints.clone(), chance.fork());
            let watcher = Watcher { recorder, endpoints, number, only, seconds, is_fickle, chance, position: None };
            load.watchers.push(load.runtime.spawn(watcher.run()));
        }
        Ok(load)
    }

    fn create(&self, path: &str, name: &str) -> Result {
        eventually(&format!("{path}/{name} to be created"), || {
            Ok(match self.call(Method::POST, path, &json!({"metadata": {"name": name}})) {
                Reply::Status(201 | 409, _) => Ok(()),
                other => Err(format!("{other:?}")),
            })
        })
    }

    /// A request to the first server that is no part of the history.
    pub(crate) fn call(&self, method: Method, path: &str, body: &Value) -> Reply {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        self.runtime.block_on(Connection::new(&self.endpoints[0], PATIENT).call(method, path, body))
    }

    pub(crate) fn servers(&self) -> usize {
        self.endpoints.len()
    }

    pub(crate) fn now(&self) -> Time {
        self.recorder.now()
    }

    pub(crate) fn note(&self, fault: impl ToString) {
        self.recorder.history.lock().faults.push((self.now(), fault.to_string()));
    }

    pub(crate) fn allow_writes(&self, allow: bool) {
        self.recorder.only_reads.store(!allow, Relaxed);
    }

    /// The operations that began after `time`, and have ended.
    pub(crate) fn since(&self, time: Time) -> Vec<Operation> {
        let operations = &self.recorder.history.lock().operations;
        let recent = operations.iter().rev().take_while(|operation| operation.ended > time);
        recent.filter(|operation| operation.began > time).cloned().collect()
    }

    /// Waits until each server has answered `count` new operations that are `wanted`. An error of `check` ends that.
    pub(crate) fn await_each(
        &self,
        (count, what): (usize, &str),
        wanted: fn(&Operation) -> bool,
        mut check: impl FnMut() -> Result,
    ) -> Result {
        let began = self.now();
        eventually(&format!("{count} {what} from each server"), || {
            check()?;
            let operations = self.since(began);
            let of = |server| operations.iter().filter(move |operation| operation.server == server);
            Ok(match (0..self.servers()).find(|server| of(*server).filter(|it| wanted(it)).count() < count) {
                Some(server) => {
                    Err(of(server).next().map_or(format!("server {server} is silent"), ToString::to_string))
                }
                None => Ok(()),
            })
        })
    }

    /// Ends the history: the clients stop, the watchers catch up, and one more list shows what is stored.
    /// A store that has lost writes may be behind its watchers for good, so they are waited for only if `is_sound`.
    pub(crate) fn conclude(&mut self, is_sound: bool) -> Result {
        // So that even after a last fault which ended all watches, some have been resumed.
        std::thread::sleep(Duration::from_millis(2500));
        self.recorder.clients_stop.store(true, Relaxed);
        self.clients.drain(..).try_for_each(|client| self.runtime.block_on(client))?;
        let mut last = 0;
        for server in 0..self.servers() {
            last = last.max(self.list(server)?.revision);
        }
        self.recorder.watchers_stop_at.store(last, Relaxed);
        let caught_up = eventually(&format!("each watcher to get a bookmark for revision {last}"), || {
            let behind = self.watchers.iter().position(|watcher| is_sound && !watcher.is_finished());
            Ok(behind.map_or(Ok(()), |number| Err(format!("watcher {number} has not"))))
        });
        for watcher in self.watchers.drain(..) {
            watcher.abort();
            let _cancelled_if_behind = self.runtime.block_on(watcher);
        }
        self.list(0)?;
        caught_up
    }

    fn list(&self, server: usize) -> Result<Listing> {
        let mut connection = Connection::new(&self.endpoints[server], PATIENT);
        eventually(&format!("a list from server {server}"), || {
            Ok(match self.runtime.block_on(self.recorder.perform(server, &mut connection, Request::List)) {
                Answer::Listed(listing) => Ok(listing),
                other => Err(format!("{other:?}")),
            })
        })
    }

    /// Also gives the replies that no fault excuses.
    pub(crate) fn into_history(self) -> (History, Vec<String>) {
        drop(self.runtime);
        (std::mem::take(&mut self.recorder.history.lock()), std::mem::take(&mut self.recorder.surprises.lock()))
    }
}
