//! The I/O of one node: its two watches, its driver and its heartbeat.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use setpoint_api::core::v1::{Node, Pod};
use setpoint_reconcile::{Cache, Caches, CancellationToken, Client, Driver, Key, Query, Recorder};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout};

use super::addresses::Pool;
use super::pod::Network;
use super::registration::Registration;
use super::{pod, script};
use crate::lease;

/// A node that cannot register must not keep others from starting.
const LONGEST_TURN: Duration = Duration::from_secs(1);
/// A crowd writes this many statuses at once, since the server would turn most of thousands away. The pods that wait
/// take no memory.
const WORKING_TOGETHER: usize = 256;

/// What a node looks after.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Subject {
    Node,
    Pod(Key),
}

/// What the nodes of one process have in common.
#[derive(Clone)]
pub(super) struct Crowd {
    size: usize,
    /// The process's own, whose memory each node's share.
    caches: Option<Caches>,
    /// Limits the work of all of them together.
    crew: Arc<Semaphore>,
}

impl Crowd {
    pub(super) fn new(size: u16, caches: Option<Caches>) -> Self {
        Self { size: size.into(), caches, crew: Arc::new(Semaphore::new(WORKING_TOGETHER)) }
    }
}

pub(super) struct Agent {
    pub name: String,
    pub pool: Pool,
    pub client: Client,
    pub crowd: Crowd,
    /// When it first renews its Lease.
    pub first_beat: Instant,
    /// The time between renewals.
    pub period: Duration,
}

impl Agent {
    /// Works until this future is dropped. The watches end with `stop`. `turn` is held until it has registered.
    pub(super) async fn run(self, turn: Option<OwnedSemaphorePermit>, stop: CancellationToken) {
        let registered = CancellationToken::new();
        let give_way = async {
            let _ = timeout(LONGEST_TURN, registered.cancelled()).await;
            drop(turn);
        };
        tokio::join!(self.work(registered.clone(), stop), give_way);
    }

    async fn work(self, registered: CancellationToken, stop: CancellationToken) {
        let Self { name, mut pool, client, crowd, first_beat, period } = self;
        let nodes = Cache::<Node>::start(client.clone(), Query::field("metadata.name", &name), stop.clone());
        let pods = Cache::<Pod>::start(client.clone(), Query::field("spec.nodeName", &name), stop.clone());
        if let Some(shared) = crowd.caches {
            nodes.share_memory_with(&shared.of());
            pods.share_memory_with(&shared.of());
        }
        let recorder = Recorder::core_among(crowd.size, client.clone(), "kubelet", &name);
        // The driver has no shared cache to wait for. Each write names the version or uid that it rests on instead.
        let driver =
            Driver::with_recorder("node", client.clone(), &Caches::new(client.clone(), stop), recorder.clone())
                .with_crew(crowd.crew);

        let queue = driver.queue().clone();
        queue.add(Subject::Node);
        let registration = Arc::new(Mutex::new(Registration::default()));
        nodes.on_change({
            let (registration, recorder) = (Arc::clone(&registration), recorder.clone());
            move |_, after| {
                registered.cancel();
                registration.lock().observe(after.cloned()).into_iter().for_each(|note| recorder.record(note));
                queue.add(Subject::Node);
            }
        });
        let queue = driver.queue().clone();
        pods.on_change(move |before, after| {
            let warnings = after.map(|pod| script::warnings(before.map(Arc::as_ref), pod));
            warnings.into_iter().flatten().for_each(|note| recorder.record(note));
            if let Some(pod) = after.or(before) {
                queue.add(Subject::Pod(Key::of(&**pod)));
            }
        });
        tokio::join!(nodes.synced(), pods.synced());

        let (key, queue) = (Key::cluster(&name), driver.queue().clone());
        pool.follow(nodes.get(&key).as_deref(), || pods.all());
        let (address, pool, own) = (pool.node(), Mutex::new(pool), nodes.clone());
        let work = driver.run(move |subject, turn| {
            let Subject::Pod(key) = subject else {
                let moved = pool.lock().follow(own.get(&Key::cluster(&name)).as_deref(), || pods.all());
                moved.into_iter().for_each(|pod| queue.add(Subject::Pod(pod)));
                return registration.lock().decide(&name, address, turn.now.into());
            };
            match pods.get(key) {
                Some(live) if !live.is_finished() => {
                    let network = Network { node: address, pod: pool.lock().assign(key, &live) };
                    pod::run(&live, network, turn)
                }
                over => {
                    pool.lock().release(key).into_iter().for_each(|waiting| queue.add(Subject::Pod(waiting)));
                    over.as_deref().map(pod::clear_away).unwrap_or_default()
                }
            }
        });
        tokio::join!(work, lease::keep(&client, &nodes, &key, first_beat, period));
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use http_body_util::Empty;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_node_whose_lists_never_come_lets_the_next_one_start() {
        let silent = tower::service_fn(|_| std::future::pending::<Result<http::Response<Empty<_>>, Infallible>>());
        let agent = Agent {
            name: "one".into(),
            pool: Pool::new(1, false),
            client: Client::in_process(silent, "tester"),
            crowd: Crowd::new(2, None),
            first_beat: Instant::now(),
            period: Duration::from_secs(10),
        };
        let turns = Arc::new(Semaphore::new(1));
        tokio::spawn(agent.run(Arc::clone(&turns).try_acquire_owned().ok(), CancellationToken::new()));
        assert!(timeout(LONGEST_TURN / 2, turns.acquire()).await.is_err());
        assert!(timeout(LONGEST_TURN, turns.acquire()).await.is_ok());
    }
}
