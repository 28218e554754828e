use std::time::Duration;

use serde_json::{Value, json};
use setpoint_api::core::v1::Pod;
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_reconcile::{CancellationToken, Deposed, Election, Key, Write};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use crate::server::{Server, Stream, idle, list_of};

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/shop/leases";
const CREATE_POD: &str = "POST /api/v1/namespaces/shop/pods";

/// A candidate called `me`, whose work is to create a pod on each order. The pods go to a server of their own.
struct Candidate {
    leases: Server,
    watch: Stream,
    pods: Server,
    orders: mpsc::Sender<()>,
    shutdown: CancellationToken,
    outcome: JoinHandle<Result<(), Deposed>>,
}

fn lease(holder: &str, version: u64) -> Value {
    let metadata = json!({"namespace": "shop", "name": "lock", "resourceVersion": version.to_string()});
    let renewed = format!("2001-01-01T00:00:{version:02}.000000Z");
    let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": 15, "renewTime": renewed});
    json!({"metadata": metadata, "spec": spec})
}

impl Candidate {
    async fn finding(first: &Value) -> Self {
        let ((mut leases, client), (pods, worker)) = (Server::start(), Server::start());
        let (shutdown, (orders, mut ordered)) = (CancellationToken::new(), mpsc::channel(8));
        let [lease_duration, renew_deadline, retry_period] = [15, 10, 2].map(Duration::from_secs);
        let lease = Key::new("shop", "lock");
        let election = Election { lease, identity: "me".into(), lease_duration, renew_deadline, retry_period };
        let work = async move |fence| {
            let worker = worker.fenced(fence);
            while ordered.recv().await.is_some() {
                let pod = Pod { metadata: ObjectMeta::named("shop", "web"), ..Pod::default() };
                let _ = worker.write(&Write::create(pod)).await;
            }
        };
        let stop = shutdown.clone();
        let outcome = tokio::spawn(async move { election.lead(client, stop, work).await });
        let (mut gets, mut lists): (Vec<_>, Vec<_>) =
            leases.pending().await.into_iter().partition(|call| call.line.ends_with("/lock"));
        assert_eq!(lists[0].parameter("fieldSelector"), "metadata.name=lock");
        lists.remove(0).reply(&list_of(1, &[]));
        let watch = leases.expect(&format!("GET {LEASES}")).await.stream(200);
        gets.remove(0).reply(first);
        Self { leases, watch, pods, orders, shutdown, outcome }
    }

    async fn leading() -> Self {
        let mut candidate = Self::finding(&lease("", 1)).await;
        candidate.accept_claim().await;
        let event = candidate.leases.expect("POST /api/v1/namespaces/shop/events").await;
        assert_eq!(event.body["message"], "me became leader");
        event.reply(&json!({}));
        candidate
    }

    async fn show(&mut self, lease: &Value) {
        self.leases.expect(&format!("GET {LEASES}/lock")).await.reply(lease);
    }

    async fn accept_claim(&mut self) -> Value {
        let update = self.leases.expect(&format!("PUT {LEASES}/lock")).await;
        let body = update.body.clone();
        update.reply(&body);
        body
    }

    /// Answers each read with `answer` until a write comes, and returns that write's line.
    async fn show_until_a_write(&mut self, answer: impl Fn() -> Option<Value>) -> String {
        loop {
            for call in self.leases.pending().await {
                match answer() {
                    _ if !call.line.starts_with("GET") => return call.line,
                    Some(lease) => call.reply(&lease),
                    None => call.refuse(404),
                }
            }
        }
    }

    async fn can_write(&mut self) -> bool {
        self.orders.send(()).await.unwrap();
        self.pods.pending().await.pop().is_some_and(|call| call.line == CREATE_POD)
    }
}

#[tokio::test(start_paused = true)]
async fn a_standby_waits_a_whole_lease_from_the_last_renewal_that_it_saw_whatever_the_holders_clock_says() {
    let (began, mut candidate) = (Instant::now(), Candidate::finding(&lease("other", 1)).await);
    let renewed_once = || Some(lease("other", if began.elapsed().as_secs() < 6 { 1 } else { 2 }));
    assert_eq!(candidate.show_until_a_write(renewed_once).await, format!("PUT {LEASES}/lock"));
    assert_eq!(began.elapsed().as_secs(), 6 + 15);
    assert!(!candidate.can_write().await, "its claim had no answer");
}

#[tokio::test(start_paused = true)]
async fn a_claim_outlives_its_deleted_lease() {
    let (began, mut candidate) = (Instant::now(), Candidate::finding(&lease("other", 1)).await);
    assert_eq!(candidate.show_until_a_write(|| None).await, format!("POST {LEASES}"));
    assert_eq!(began.elapsed().as_secs(), 15);
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_is_given_up_is_taken_without_a_wait() {
    let (began, mut candidate) = (Instant::now(), Candidate::finding(&lease("other", 1)).await);
    candidate.watch.event("ADDED", &lease("", 2)).await;
    candidate.show(&lease("", 2)).await;
    let claim = candidate.accept_claim().await;
    assert_eq!(began.elapsed().as_secs(), 0);
    assert_eq!(claim["metadata"]["resourceVersion"], "2");
    assert_eq!([&claim["spec"]["holderIdentity"], &claim["spec"]["leaseTransitions"]], [&json!("me"), &json!(1)]);
    assert!(candidate.can_write().await);
}

#[tokio::test(start_paused = true)]
async fn writes_wait_from_the_deadline_until_a_renewal_succeeds() {
    let mut candidate = Candidate::leading().await;
    sleep(Duration::from_secs(9)).await;
    assert!(candidate.can_write().await);
    sleep(Duration::from_secs(1)).await;
    assert!(!candidate.can_write().await);
    drop(candidate.leases.pending().await);
    candidate.show(&lease("me", 2)).await;
    candidate.accept_claim().await;
    candidate.pods.expect(CREATE_POD).await;
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_sees_another_holder_stops_at_once() {
    let (began, mut candidate) = (Instant::now(), Candidate::leading().await);
    candidate.watch.event("ADDED", &lease("thief", 3)).await;
    candidate.show(&lease("thief", 3)).await;
    assert!(candidate.outcome.await.unwrap().unwrap_err().to_string().contains("thief"));
    assert_eq!(began.elapsed().as_secs(), 0);
    assert!(candidate.orders.is_closed() && candidate.leases.pending().await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_leader_gives_the_lease_up_only_once_its_last_write_is_answered() {
    for is_answered in [true, false] {
        let mut candidate = Candidate::leading().await;
        candidate.orders.send(()).await.unwrap();
        let write = candidate.pods.expect(CREATE_POD).await;
        candidate.shutdown.cancel();
        candidate.orders.send(()).await.unwrap();
        assert!(candidate.leases.pending().await.is_empty());
        if is_answered {
            write.reply(&json!({}));
            candidate.show(&lease("me", 2)).await;
            assert_eq!(candidate.accept_claim().await["spec"]["holderIdentity"], "");
        }
        candidate.outcome.await.unwrap().unwrap();
        idle().await;
        assert!(candidate.leases.pending().await.is_empty() && candidate.pods.pending().await.is_empty());
    }
}
