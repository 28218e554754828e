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

/// What a node looks after.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Subject {
    Node,
    Pod(Key),
}

pub(super) struct Agent {
    pub name: String,
    pub pool: Pool,
    pub client: Client,
    /// Those of this process, whose memory its own share.
    pub shared: Option<Caches>,
    /// How many nodes this process has.
    pub crowd: usize,
    /// Limits the work of all the nodes of this process together.
    pub crew: Arc<Semaphore>,
    /// When it first renews its Lease.
    pub first_beat: Instant,
    /// The time between renewals.
    pub period: Duration,
}

impl Agent {
    /// Works until this future is dropped. The watches end with `stop`. `turn` is held until it has registered.
    pub(super) async fn run(self, turn: Option<OwnedSemaphorePermit>, stop: CancellationToken) {
        let Self { name, mut pool, client, shared, crowd, crew, first_beat, period } = self;
        let nodes = Cache::<Node>::start(client.clone(), Query::field("metadata.name", &name), stop.clone());
        let pods = Cache::<Pod>::start(client.clone(), Query::field("spec.nodeName", &name), stop.clone());
        if let Some(shared) = shared {
            nodes.share_memory_with(&shared.of());
            pods.share_memory_with(&shared.of());
        }
        let recorder = Recorder::core_among(crowd, client.clone(), "kubelet", &name);
        // The driver has no shared cache to wait for. Each write names the version or uid that it rests on instead.
        let driver =
            Driver::with_recorder("node", client.clone(), &Caches::new(client.clone(), stop), recorder.clone())
                .with_crew(crew);

        let queue = driver.queue().clone();
        queue.add(Subject::Node);
        let registered = CancellationToken::new();
        let registration = Arc::new(Mutex::new(Registration::default()));
        nodes.on_change({
            let (registration, recorder, registered) =
                (Arc::clone(&registration), recorder.clone(), registered.clone());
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
        let give_way = async {
            let _ = timeout(LONGEST_TURN, registered.cancelled()).await;
            drop(turn);
        };
        tokio::join!(work, give_way, lease::keep(&client, &nodes, &key, first_beat, period));
    }
}
