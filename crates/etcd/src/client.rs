//! Chooses the member to call, and moves on when it fails.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::join_all;
use rustls::ClientConfig;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::member::Member;
use crate::messages::{Call, ResponseHeader, StatusRequest, StatusResponse};
use crate::{Endpoint, Error};

/// How long a call goes on looking for a member, which is enough for them to elect a leader.
const SEARCH: Duration = Duration::from_secs(5);
/// After each member has failed once.
const PAUSE: Duration = Duration::from_millis(100);
/// A little over the seven seconds that etcd gives a write, so that its own answer comes first.
const WRITE_PATIENCE: Duration = Duration::from_secs(8);
const STATUS_PATIENCE: Duration = Duration::from_secs(2);

/// Clones share their connections.
#[derive(Clone)]
pub struct Client(Arc<Inner>);

struct Inner {
    members: Vec<Member>,
    /// Counts the moves. The member in use is at this position, modulo their number.
    turn: watch::Sender<usize>,
    cluster: OnceLock<u64>,
}

/// What one member says of itself.
pub struct Health {
    /// Which one.
    pub endpoint: Endpoint,
    /// Its answer.
    pub status: Result<StatusResponse, Error>,
}

impl Client {
    /// Nothing is sent yet. `None` if there is no endpoint. `tls` is for those that are `https`, and the
    /// connections run on `runtime`.
    pub fn new(endpoints: &[Endpoint], tls: Option<ClientConfig>, runtime: Handle) -> Option<Self> {
        let tls = tls.map(|mut tls| {
            tls.alpn_protocols = vec![b"h2".into()];
            Arc::new(tls)
        });
        let members = Vec::from_iter(
            endpoints.iter().map(|endpoint| Member::new(endpoint.clone(), tls.clone(), runtime.clone())),
        );
        (!members.is_empty())
            .then(|| Self(Arc::new(Inner { members, turn: watch::Sender::new(0), cluster: OnceLock::new() })))
    }

    /// For a call that may be repeated. Each member has `patience` to answer.
    pub async fn read<C: Call>(&self, request: &C, patience: Duration) -> Result<C::Reply, Error> {
        self.search(|turn| async move {
            let outcome = tokio::select! {
                outcome = self.call(turn, request, patience) => outcome,
                () = self.moved_from(turn) => Err(Error::Unreachable(format!("{} is silent", self.member(turn).endpoint))),
            };
            outcome.map_err(|error| if error.is_the_members() { Error::Unreachable(error.to_string()) } else { error })
        })
        .await
    }

    /// For a call that must take effect at most once.
    pub async fn write<C: Call>(&self, request: &C) -> Result<C::Reply, Error> {
        self.search(|turn| self.call(turn, request, WRITE_PATIENCE)).await
    }

    /// Asks all members at once.
    pub async fn health(&self) -> Vec<Health> {
        join_all(self.0.members.iter().map(|member| async {
            let status = member.call(&StatusRequest {}, false, STATUS_PATIENCE).await;
            let status = status.and_then(|status| self.recognise(member, status.header.as_ref()).map(|()| status));
            Health { endpoint: member.endpoint.clone(), status }
        }))
        .await
    }

    /// Tries again for as long as `attempt` finds its member unreachable.
    async fn search<T, F: Future<Output = Result<T, Error>>>(&self, attempt: impl Fn(usize) -> F) -> Result<T, Error> {
        let (began, mut tries) = (Instant::now(), 0_usize);
        loop {
            match attempt(self.turn()).await {
                Err(Error::Unreachable(_)) if began.elapsed() < SEARCH => tries += 1,
                outcome => return outcome,
            }
            if tries.is_multiple_of(self.0.members.len()) {
                tokio::time::sleep(PAUSE).await;
            }
        }
    }

    async fn call<C: Call>(&self, turn: usize, request: &C, patience: Duration) -> Result<C::Reply, Error> {
        let member = self.member(turn);
        let reply = member.call(request, true, patience).await.inspect_err(|error| self.blame(turn, error))?;
        self.recognise(member, C::header(&reply)).map(|()| reply)
    }

    pub(crate) fn turn(&self) -> usize {
        *self.0.turn.borrow()
    }

    pub(crate) fn member(&self, turn: usize) -> &Member {
        &self.0.members[turn % self.0.members.len()]
    }

    /// Moves on, if the error is the member's and no other call has done so.
    pub(crate) fn blame(&self, turn: usize, error: &Error) {
        self.0.turn.send_if_modified(|current| {
            let moves = *current == turn && error.is_the_members();
            if moves {
                tracing::debug!("leaving a member of etcd: {error}");
                self.member(turn).hang_up();
                *current += 1;
            }
            moves
        });
    }

    pub(crate) async fn moved_from(&self, turn: usize) {
        let mut turns = self.0.turn.subscribe();
        let _sender_is_alive = turns.wait_for(|current| *current != turn).await.is_ok();
    }

    pub(crate) fn recognise(&self, member: &Member, header: Option<&ResponseHeader>) -> Result<(), Error> {
        match header.map(|header| header.cluster_id) {
            Some(id @ 1..) if id != *self.0.cluster.get_or_init(|| id) => {
                Err(Error::OtherCluster(member.endpoint.to_string()))
            }
            _ => Ok(()),
        }
    }
}
