//! Runs a controller: takes keys from its queue, asks it to decide, and carries the decisions out.

mod execute;
mod written;

use std::collections::HashMap;
use std::fmt::Debug;
use std::hash::Hash;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use execute::{Executor, Report};
use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use setpoint_api::MicroTime;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::{Caches, Client, Decision, Error, Failure, Key, Queue, Recorder, Turn};

/// How many keys of one controller are worked on at once.
const WORKERS: usize = 16;

/// Does the I/O for one controller.
///
/// - A key is never worked on twice at once.
/// - A key is not decided again until the shared [`Caches`] show what was written for it, or a minute has passed.
/// - After a conflict it waits for the newer object, and after a write with no clear answer, for whatever that
///   stored. So it neither repeats a write that must fail, nor makes an object twice.
/// - A failed write or step, or a panic, costs that key a back-off, and a 429 as long as the server asks.
pub struct Driver<K = Key> {
    queue: Queue<K>,
    executor: Executor,
    failures: Mutex<HashMap<K, Failure>>,
    workers: usize,
    crew: Option<Arc<Semaphore>>,
}

impl<K: Clone + Eq + Hash + Debug + Send + Sync + 'static> Driver<K> {
    /// A driver that writes through `client`, and signs its logs and core Events with `name`. Needs a Tokio runtime.
    pub fn new(name: &'static str, client: Client, caches: &Caches) -> Self {
        let recorder = Recorder::core(client.clone(), name, "");
        Self::with_recorder(name, client, caches, recorder)
    }

    /// The same, with Events recorded in another way.
    pub fn with_recorder(name: &'static str, client: Client, caches: &Caches, recorder: Recorder) -> Self {
        let executor = Executor::new(name, client, caches.clone(), recorder);
        Self { queue: Queue::default(), executor, failures: Mutex::default(), workers: WORKERS, crew: None }
    }

    /// Works on up to `workers` keys at once, for a controller whose steps wait on others.
    #[must_use]
    pub fn with_workers(self, workers: usize) -> Self {
        Self { workers, ..self }
    }

    /// Also takes one of `crew` for each key that it works on, so that thousands of drivers can share one limit.
    #[must_use]
    pub fn with_crew(self, crew: Arc<Semaphore>) -> Self {
        Self { crew: Some(crew), ..self }
    }

    /// Where handlers of cache changes put keys.
    pub fn queue(&self) -> &Queue<K> {
        &self.queue
    }

    /// The client that it writes through.
    pub fn client(&self) -> &Client {
        &self.executor.client
    }

    /// Works until this future is dropped. Wait for the caches that `decide` reads to be synced first.
    pub async fn run(self, decide: impl Fn(&K, &Turn) -> Decision + Send + Sync + 'static) {
        self.run_async(move |key, turn| std::future::ready(Ok(decide(&key, &turn)))).await;
    }

    /// The same, for a controller that needs live reads to decide. Writes that the step sends itself are not waited for
    /// in the caches; those in its decision are.
    pub async fn run_async<F>(self, step: impl Fn(K, Turn) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<Decision, Error>> + Send + 'static,
    {
        let shared = Arc::new((self, step));
        let workers = Arc::new(Semaphore::new(shared.0.workers));
        let mut turns = JoinSet::new();
        while let Ok(worker) = Arc::clone(&workers).acquire_owned().await {
            let key = loop {
                tokio::select! {
                    biased;
                    Some(_) = turns.join_next() => {}
                    key = shared.0.queue.next() => break key,
                }
            };
            let hand = OptionFuture::from(shared.0.crew.clone().map(Semaphore::acquire_owned)).await;
            let (shared, worker) = (Arc::clone(&shared), (worker, hand.and_then(Result::ok)));
            turns.spawn(async move { shared.0.take_turn(key, &shared.1, worker).await });
        }
    }

    async fn take_turn<F>(&self, key: K, step: &impl Fn(K, Turn) -> F, worker: impl Send)
    where
        F: Future<Output = Result<Decision, Error>>,
    {
        let controller = self.executor.name;
        let turn = Turn { now: MicroTime::now(), failure: self.failures.lock().remove(&key) };
        let began = Instant::now();
        let work = async {
            let decision = step(key.clone(), turn).await?;
            if let Some(delay) = decision.wake {
                self.queue.add_after(key.clone(), delay.saturating_sub(began.elapsed()));
            }
            self.executor.carry_out(decision).await
        };
        let report = match AssertUnwindSafe(work).catch_unwind().await {
            Ok(Ok(report)) => report,
            Ok(Err(error)) => {
                execute::log_failure(controller, format_args!("reconcile {key:?}"), &error);
                Report::failed(error.retry_after())
            }
            Err(_) => {
                tracing::error!(controller, ?key, "a decision panicked; trying again");
                Report::failed(None)
            }
        };
        drop(worker);
        if !report.written.shown(self.executor.caches.client()).await {
            tracing::warn!(controller, ?key, "the caches do not show the last writes yet; going on without them");
        }
        if let Some(failure) = report.failure {
            self.failures.lock().insert(key.clone(), failure);
        }
        if let Some(pause) = report.pause {
            tokio::time::sleep(pause).await;
        }
        if report.retry { self.queue.failed(&key) } else { self.queue.done(&key) }
    }
}
