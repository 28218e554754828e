//! A live, read-only page that shows how a cluster converges. It is a client of the API, with its caller's rights.
//!
//! ```text
//!      list, watch                                     JSON, when it differs
//! API ────────────▶ cluster: a shelf for each kind ─▶ views ─────────────────▶ http ─▶ the page, in `page/`
//! ```
//!
//! - A shelf holds a kind's objects, the ledger of those that are behind, and an hour of counts and times. All of it
//!   goes when the right to watch the kind does.
//! - A view is a function of the shelves and of the findings of `why`. Its size has a limit, whatever the cluster's.
//! - The page asks for one view at a time, and is answered once that differs from what it shows.

mod cluster;
mod http;
mod launch;
mod views;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

pub use launch::Launch;
use serde::Serialize;
use setpoint_reconcile::{Client, Discovery};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::cluster::Cluster;
use crate::http::{Keys, Site};
use crate::views::Views;

/// What a console looks at.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Scope {
    /// The kubeconfig's name for the cluster and the user.
    pub context: String,
    /// Empty for the whole cluster.
    pub namespace: String,
    /// Whom the client impersonates.
    pub acting_as: Option<String>,
}

/// Why a console cannot start, or be opened.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// With the port.
    #[error("cannot listen on 127.0.0.1:{0}: {1}\n  Give another --port, or none for any that is free.")]
    Listen(u16, io::Error),
    /// The system has no source of randomness.
    #[error("cannot make a token, since the system gives no random numbers\n  Check that getrandom is allowed.")]
    Random,
    /// The console runs all the same.
    #[error("cannot open a browser: {0}\n  Open the link yourself.")]
    Launch(io::Error),
}

/// Follows a cluster and serves the page, until it is dropped.
pub struct Console {
    address: SocketAddr,
    site: Arc<Site>,
    _tasks: JoinSet<()>,
}

impl Console {
    /// Listens on loopback. The port 0 stands for any that is free.
    pub async fn start(client: Client, discovery: Discovery, scope: Scope, port: u16) -> Result<Self, Error> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(|it| Error::Listen(port, it))?;
        let address = listener.local_addr().map_err(|it| Error::Listen(port, it))?;
        let (cluster, mut tasks) = (Arc::new(Cluster::new(client, scope)), JoinSet::new());
        let site = Arc::new(Site { keys: Keys::new()?, views: Views::new(Arc::clone(&cluster)) });
        tasks.spawn(cluster::follow(cluster, discovery));
        tasks.spawn(http::serve(listener, Arc::clone(&site)));
        Ok(Self { address, site, _tasks: tasks })
    }

    /// It lets one browser in. The token is in the fragment, which is in no request line and no `Referer`.
    pub fn link(&self) -> String {
        format!("http://{}/#token={}", self.address, self.site.keys.token())
    }

    /// Waits until the link has been used, and gives the one that has taken its place.
    pub async fn next_link(&self) -> String {
        self.site.keys.redeemed().await;
        self.link()
    }
}
