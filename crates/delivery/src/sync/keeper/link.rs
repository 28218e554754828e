//! A keeper's way to its cluster, and what it means when that fails.

use std::time::Duration;

use setpoint_reconcile::{Client, Connection, Discovery, Error};
use tokio::time::{Instant, timeout};

use super::super::kubeconfig;
use super::super::meter::Meter;
use super::{Marks, Setting};
use crate::address::Address;
use crate::own_kinds::{Events, SYNC};
use crate::secret::{Account, Data};
use crate::spec::Named;

/// For discovery, which a server that is there answers at once.
const PATIENCE: Duration = Duration::from_secs(10);
/// How often a kubeconfig's Secret is read again, and its cluster asked whether it is there.
const RECHECK: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(in super::super) struct Way {
    pub(in super::super) account: Account,
    /// A Cluster's name and Secret. Without them, the account applies in this cluster.
    pub(in super::super) remote: Option<(String, Named)>,
}

#[derive(Clone)]
pub(super) struct Link {
    pub(super) client: Client,
    pub(super) server: String,
    pub(super) marks: Marks,
    pub(super) events: Events,
    pub(super) meter: Meter,
    pub(super) recheck: Option<Instant>,
    way: Way,
    secret: Data,
}

/// The cluster cannot be reached, so nothing is known of it.
#[derive(Debug)]
pub(super) struct Lost(pub(super) String);

#[derive(Debug)]
pub(super) enum Setback {
    Lost(Lost),
    Refused(String),
}

impl Link {
    pub(super) async fn open(setting: &Setting) -> Result<Self, Lost> {
        let Setting { way, marks, events, meter, .. } = setting.clone();
        let secret = way.secret().await?;
        let (client, server) = way.connect(&secret).await?;
        let recheck = way.remote.as_ref().map(|_| Instant::now() + RECHECK);
        let link = Self { client, server, marks, events, meter, recheck, way, secret };
        link.discover().await?;
        Ok(link)
    }

    pub(super) async fn discover(&self) -> Result<Discovery, Lost> {
        let found = timeout(PATIENCE, self.client.discover()).await.unwrap_or(Err(Error::Timeout(PATIENCE)));
        found.map_err(|error| Lost(error.to_string()))
    }

    /// Fails if the cluster is silent, or the Secret has changed or may no longer be read.
    pub(super) async fn keep_current(&mut self) -> Result<(), Lost> {
        if self.recheck.is_none_or(|due| due > Instant::now()) {
            return Ok(());
        }
        self.recheck = Some(Instant::now() + RECHECK);
        self.discover().await?;
        if self.way.secret().await? == self.secret { Ok(()) } else { Err(Lost("its kubeconfig has changed".into())) }
    }

    /// Whether `address` is the Sync itself, as when it is in its own folder.
    pub(super) fn is_own_sync(&self, address: &Address) -> bool {
        self.way.remote.is_none() && *address == SYNC.address(&self.marks.name)
    }

    /// For the end of a sentence. Empty for this cluster.
    pub(super) fn whereabouts(&self) -> String {
        self.way.remote.as_ref().map_or_else(String::new, |(name, _)| format!(" in the cluster {name}"))
    }
}

impl Way {
    async fn secret(&self) -> Result<Data, Lost> {
        self.account.secret(self.remote.as_ref().map(|(_, named)| named)).await.map_err(|error| Lost(error.to_string()))
    }

    async fn connect(&self, secret: &Data) -> Result<(Client, String), Lost> {
        let Some((_, Named { name })) = &self.remote else { return Ok((self.account.client.clone(), String::new())) };
        let unusable = |cause: &dyn std::fmt::Display| Lost(format!("cannot use the Secret {name}: {cause}"));
        let (file, server) = kubeconfig::read(secret).map_err(|cause| unusable(&cause))?;
        let connection = Connection::from_parsed(file, None).await.map_err(|cause| unusable(&cause))?;
        Ok((connection.client(super::marks::MANAGER).fenced_like(&self.account.client), server))
    }
}

impl Setback {
    pub(super) fn into_refusal(self) -> Result<String, Lost> {
        match self {
            Self::Lost(lost) => Err(lost),
            Self::Refused(message) => Ok(message),
        }
    }
}

/// Lets an error through only if it is the cluster's own word about the request.
pub(super) fn answered(error: Error) -> Result<Error, Lost> {
    let is_lost = match &error {
        Error::Transport(_) | Error::Timeout(_) => true,
        // A gateway gives no reason.
        Error::Refused(status) => status.code == 401 || (status.code >= 502 && status.reason.is_empty()),
        Error::Request(_) | Error::Reply(_) => false,
    };
    if is_lost { Err(Lost(error.to_string())) } else { Ok(error) }
}

impl From<Lost> for Setback {
    fn from(lost: Lost) -> Self {
        Self::Lost(lost)
    }
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        answered(error).map_or_else(Self::Lost, |error| Self::Refused(error.to_string()))
    }
}
