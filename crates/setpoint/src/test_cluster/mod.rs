//! A whole cluster inside a test's process.

mod bridge;

use std::fmt;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use setpoint_api::core::v1::ServiceAccount;
use setpoint_apiserver::{ApiServer, Config};
use setpoint_reconcile::{Caches, CancellationToken, Key};
use setpoint_store::Store;
use tokio::sync::{Notify, oneshot};

use crate::tasks::Tasks;
use crate::{Error, roles};

/// A private Kubernetes cluster in memory, which stops when this is dropped.
///
/// It has the API server, the controllers, the scheduler and one simulated node. So owners take their dependents
/// with them, a deleted namespace goes away, and pods are reported as running, though no container runs.
///
/// It opens no port and writes no file, so each test can have its own. It runs on threads of its own, so any Tokio
/// runtime can use it, and several can share it.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let cluster = setpoint::TestCluster::start().await?;
/// let client: kube::Client = cluster.client();
/// assert_eq!(client.apiserver_version().await?.minor, "34");
/// # Ok(())
/// # }
/// ```
#[must_use = "the cluster stops when this is dropped"]
pub struct TestCluster {
    client: kube::Client,
    _running: Running,
}

/// Why a [`TestCluster`] did not start.
#[derive(Debug, thiserror::Error)]
#[error("cannot start a test cluster: {0}")]
pub struct StartError(Box<Error>);

impl TestCluster {
    /// Starts a cluster, and returns once the namespace `default` can take pods.
    pub async fn start() -> Result<Self, StartError> {
        let failed = |cause| StartError(Box::new(cause));
        let (stop, (started, outcome)) = (CancellationToken::new(), oneshot::channel());
        let thread = thread::Builder::new().name("setpoint".into()).spawn({
            let stop = stop.clone();
            move || host(started, &stop)
        });
        let running = Running { stop, thread: Some(thread.map_err(Error::System).map_err(failed)?) };
        let client = outcome.await.unwrap_or(Err(Error::Stopped("its thread"))).map_err(failed)?;
        Ok(Self { client, _running: running })
    }

    /// An administrator's client, whose default namespace is `default`. Once the cluster has stopped, its watches end
    /// and its requests fail.
    pub fn client(&self) -> kube::Client {
        self.client.clone()
    }
}

impl fmt::Debug for TestCluster {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("TestCluster").finish_non_exhaustive()
    }
}

/// Stops the cluster's thread and waits for it, even if the start is abandoned.
struct Running {
    stop: CancellationToken,
    thread: Option<JoinHandle<()>>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop.cancel();
        // A panic there has been printed, and has failed the start or the client's requests.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

type Started = oneshot::Sender<Result<kube::Client, Error>>;

/// The life of the cluster's thread. Every task ends with the runtime.
fn host(started: Started, stop: &CancellationToken) {
    // The API server moves long work off a worker, which takes this kind of runtime.
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    match builder.worker_threads(2).thread_name("setpoint").enable_all().build() {
        Ok(runtime) => runtime.block_on(async {
            let (store, mut tasks) = (Store::in_memory(), Tasks::default());
            stop.run_until_cancelled(run(store.clone(), &mut tasks, started)).await;
            tasks.stop().await;
            store.close().await;
        }),
        Err(cause) => _ = started.send(Err(Error::System(cause))),
    }
}

/// Returns only if the cluster fails.
async fn run(store: Store, tasks: &mut Tasks, started: Started) {
    let outcome = boot(store, tasks).await;
    let is_running = outcome.is_ok();
    if started.send(outcome).is_ok() && is_running {
        let error = tasks.failure().await;
        tracing::error!("the test cluster has failed: {error}");
    }
}

async fn boot(store: Store, tasks: &mut Tasks) -> Result<kube::Client, Error> {
    let mut config = Config::default();
    config.aggregation.routes_to_endpoints = true;
    config.authentication.anonymous = false;
    let api = ApiServer::start(store, config).await?;
    let (controllers, access) = (setpoint_controllers::Config::default(), roles::Access::to(&api));
    let caches = roles::start_controllers(&access, controllers.clone(), tasks);
    roles::start_scheduler(&access, setpoint_scheduler::Config::default(), caches.clone(), tasks);
    roles::start_nodes(&access, 1, &controllers, &caches, tasks);
    tokio::select! {
        () = default_account(&caches) => Ok(bridge::client(roles::admin(&api))),
        error = tasks.failure() => Err(error),
    }
}

/// Waits for the ServiceAccount without which a pod is refused.
async fn default_account(caches: &Caches) {
    let (accounts, changed) = (caches.of::<ServiceAccount>(), Arc::new(Notify::new()));
    let notify = changed.clone();
    accounts.on_change(move |_, _| notify.notify_one());
    while accounts.get(&Key::new("default", "default")).is_none() {
        changed.notified().await;
    }
}
