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
use setpoint_telemetry::trace::{self, Context, Kind, Span};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::meter::{Ending, Meter, count_panic};
use crate::{Caches, Client, Decision, Error, Failure, Key, Queue, Recorder, Turn};

/// How many keys of one controller are worked on at once.
const WORKERS: usize = 16;

/// Does the I/O for one controller.
///
/// - A key is never worked on twice at once.
/// - A key is not decided again until the shared [`Caches`] show what was written for it, or a minute has passed.
/// - After a conflict it waits for the newer object, and after a write with no clear answer, for whatever that
///   stored. So it neither repeats a write that must fail, nor makes an object twice.
/// - Each turn is counted, and is a span under the writes that woke its key.
/// - A failed write or step, or a panic, costs that key a back-off, and a 429 as long as the server asks.
pub struct Driver<K = Key> {
    queue: Queue<K>,
    executor: Executor,
    meter: Arc<Meter>,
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
        let meter = Meter::of(name);
        Self {
            queue: Queue::metered(meter.clone()),
            executor,
            meter,
            failures: Mutex::default(),
            workers: WORKERS,
            crew: None,
        }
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
            let (key, causes) = loop {
                tokio::select! {
                    biased;
                    Some(_) = turns.join_next() => {}
                    next = shared.0.queue.next_with_causes() => break next,
                }
            };
            let hand = OptionFuture::from(shared.0.crew.clone().map(Semaphore::acquire_owned)).await;
            let (shared, worker) = (Arc::clone(&shared), (worker, hand.and_then(Result::ok)));
            turns.spawn(async move { shared.0.take_turn(key, causes, &shared.1, worker).await });
        }
    }

    async fn take_turn<F>(&self, key: K, causes: Box<[Context]>, step: &impl Fn(K, Turn) -> F, worker: impl Send)
    where
        F: Future<Output = Result<Decision, Error>>,
    {
        let mut span = Span::begin(Kind::Internal, format_args!("reconcile {}", self.meter.name), &causes);
        let context = span.context();
        let report = trace::within(context, self.work(&key, step, &mut span)).await;
        drop((span, worker));
        if !report.written.shown(self.executor.caches.client()).await {
            let controller = self.executor.name;
            tracing::warn!(controller, ?key, "the caches do not show the last writes yet; going on without them");
        }
        if let Some(failure) = report.failure {
            self.failures.lock().insert(key.clone(), failure);
        }
        if let Some(pause) = report.pause {
            tokio::time::sleep(pause).await;
        }
        match report.ending {
            Ending::Success => self.queue.done(&key),
            _ => trace::enter(context, || self.queue.failed(&key)),
        }
    }

    async fn work<F>(&self, key: &K, step: &impl Fn(K, Turn) -> F, span: &mut Span) -> Report
    where
        F: Future<Output = Result<Decision, Error>>,
    {
        let (controller, running) = (self.executor.name, self.meter.begin());
        let turn = Turn { now: MicroTime::now(), failure: self.failures.lock().remove(key) };
        let work = async {
            let decision = step(key.clone(), turn).await?;
            if let Some(delay) = decision.wake {
                // Or a timer that sets the next would make one trace for ever.
                trace::enter(None, || self.queue.add_after(key.clone(), delay.saturating_sub(running.began.elapsed())));
            }
            self.executor.carry_out(decision).await
        };
        let report = match AssertUnwindSafe(work).catch_unwind().await {
            Ok(Ok(report)) => report,
            Ok(Err(error)) => {
                execute::log_failure(controller, format_args!("reconcile {key:?}"), &error);
                let mut report = Report::default();
                report.ended_by(&error);
                report
            }
            Err(_) => {
                tracing::error!(controller, ?key, "a decision panicked; trying again");
                count_panic(controller);
                Report { ending: Ending::Failure, ..Report::default() }
            }
        };
        let result = report.ending.as_str();
        tracing::debug!(controller, ?key, result, "reconciled");
        span.set("setpoint.key", format_args!("{key:?}"));
        span.set("setpoint.result", result);
        if report.ending == Ending::Failure {
            span.fail(report.failure.as_ref().map_or("the log has the cause", |failure| &failure.message));
        }
        running.end(report.ending);
        report
    }
}
