//! How a machine becomes a node of a cluster, and stays one.
//!
//! ```text
//! hash ─▶ the authority ─▶ token ─▶ the node's own certificate ─▶ renewed with itself
//! ```

mod credentials;
mod pin;
mod renewal;
mod request;
mod words;

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub(super) use pin::recognise;
use setpoint_api::Time;
use setpoint_api::core::v1::Node;
use setpoint_reconcile::{Client, Key, Method};
use setpoint_tls::Pin;
pub(crate) use words::{BootstrapToken, ServerUrl, pin_of_pem};

use self::credentials::Credentials;
use self::pin::Trusted;
use self::renewal::Renewal;
use super::Member;
use crate::files::WriteError;
use crate::roles::NODE;
use crate::tasks::Tasks;
use crate::{Error, flags, kubeconfig};

const NEW_COMMAND: &str = "Run `setpoint token` on the cluster's machine, and here the command that it prints.";

#[derive(Debug, thiserror::Error)]
pub(crate) enum JoinError {
    #[error("this machine has joined no cluster, and there is no --kubeconfig\n  {NEW_COMMAND}")]
    NotJoined,
    #[error("cannot reach {0}: {1}\n  Check the address, that the cluster runs, and that no firewall is between.")]
    Unreachable(ServerUrl, String),
    #[error(
        "the server at {0} does not show the authority that is pinned, so it was sent nothing\n  \
         Check that the address leads to the API server of that Setpoint cluster, and to no proxy that ends TLS."
    )]
    Stranger(ServerUrl),
    #[error("the cluster refuses the token, which has expired or was deleted\n  {NEW_COMMAND}")]
    TokenRefused,
    #[error("the node's certificate expired at {0}\n  {NEW_COMMAND}")]
    Expired(Time),
    #[error("this machine is a node of another cluster\n  Run `setpoint reset` first, or give another --data-dir.")]
    OtherCluster,
    #[error("this machine joined as {0}\n  Remove --hostname-override, or run `setpoint reset` and join again.")]
    OtherName(String),
    #[error(
        "the cluster has a ready node named {0}\n  \
         Pick another name with --hostname-override. If that node is this machine, run `kubectl delete node {0}`."
    )]
    NameTaken(String),
    #[error("the request {0} for the node's certificate failed: {1}\n  See `kubectl describe csr {0}`.")]
    NotSigned(String, String),
    #[error("cannot read the node's credentials in {0}: {1}\n  Restore the file, or remove it and join again.")]
    Damaged(PathBuf, String),
    #[error("cannot use the node's credentials: {0}\n  Run `setpoint reset`, and join again.")]
    Unusable(String),
    #[error("cannot ask for the node's certificate: {0}\n  Check that the cluster runs, and that the clocks agree.")]
    Api(#[from] setpoint_reconcile::Error),
    #[error("cannot make the folder {0}: {1}\n  Check its owner, or name another with --data-dir.")]
    Folder(PathBuf, std::io::Error),
    #[error(transparent)]
    Write(#[from] WriteError),
}

/// Joins, unless the node has. So the command that joined can stay in a service's definition after its token ends.
pub(super) async fn member(flags: &flags::Node, folder: &Path, tasks: &mut Tasks) -> Result<Member, Error> {
    let path = folder.join(kubeconfig::FILE);
    let mut stored = Credentials::read(&path)?;
    if let Some(stored) = &stored {
        if flags.ca_hash.is_some_and(|pin| pin_of_pem(stored.trusted.authority.as_bytes()) != Some(pin)) {
            return Err(JoinError::OtherCluster.into());
        }
        if flags.hostname_override.as_ref().is_some_and(|name| *name != stored.name) {
            return Err(JoinError::OtherName(stored.name.clone()).into());
        }
    }
    let invitation = flags.server.clone().zip(flags.ca_hash).zip(flags.token.as_ref());
    if let Some((stored, server)) = stored.as_mut().zip(flags.server.clone())
        && server != stored.trusted.server
    {
        stored.trusted.server = server;
        stored.write(&path).await?;
    }
    if let Some(expired) = stored.as_mut().filter(|stored| stored.expires <= Time::now()) {
        match Renewal::revive(&path, expired.clone()).await {
            Err(JoinError::Expired(_)) => {}
            revived => *expired = revived?,
        }
    }
    let credentials = match (stored, invitation) {
        (Some(stored), _) if Time::now() < stored.expires => stored,
        (Some(expired), None) => return Err(JoinError::Expired(expired.expires).into()),
        (None, None) => return Err(JoinError::NotJoined.into()),
        (expired, Some(((server, pin), token))) => {
            let known = expired.map(|expired| expired.name);
            let name = super::name_or_hosts(known.as_deref().or(flags.hostname_override.as_deref()))?;
            let credentials = join(&recognise(server, pin).await?, token, &name).await?;
            if known.is_none() {
                refuse_twin(&credentials).await?;
            }
            let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
            made.map_err(|cause| JoinError::Folder(folder.into(), cause))?;
            credentials.write(&path).await?;
            credentials
        }
    };
    let (name, authorities) = (credentials.name.clone(), credentials.trusted.authority.clone().into_bytes());
    let renewal = Renewal::new(path, credentials).await?;
    let client = renewal.client();
    let renewing = tasks.token().run_until_cancelled_owned(renewal.run());
    tasks.try_spawn("the renewal of the node's certificate", async {
        renewing.await.map_or(Ok(()), |error| Err(error.into()))
    });
    Ok(Member { name, client, authorities })
}

async fn join(trusted: &Trusted, token: &BootstrapToken, name: &str) -> Result<Credentials, JoinError> {
    let client = credentials::connect_with_token(trusted, token).await?.client(NODE);
    request::certify(&client, trusted, name).await.map_err(|error| match error {
        JoinError::Api(error) if error.code() == Some(401) => JoinError::TokenRefused,
        other => other,
    })
}

/// Two machines under one name, as clones of one disk image are, would each run all of that node's pods.
async fn refuse_twin(credentials: &Credentials) -> Result<(), JoinError> {
    let node = credentials.connect().await?.client(NODE).get::<Node>(&Key::cluster(&credentials.name)).await?;
    let mut conditions = node.iter().flat_map(|node| &node.status.conditions);
    if conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True") {
        return Err(JoinError::NameTaken(credentials.name.clone()));
    }
    Ok(())
}

#[cfg(target_os = "linux")]
pub(super) fn has_joined(folder: &Path) -> bool {
    matches!(Credentials::read(&folder.join(kubeconfig::FILE)), Ok(Some(_)))
}

/// A client that shows `token`, to a server that has shown the pinned authority.
pub(crate) async fn as_bearer(server: ServerUrl, pin: Pin, token: &BootstrapToken) -> Result<Client, JoinError> {
    Ok(credentials::connect_with_token(&recognise(server, pin).await?, token).await?.client("setpoint"))
}

/// Whether the server knows who holds `token`.
pub(super) async fn accepts(trusted: &Trusted, token: &BootstrapToken) -> Result<bool, JoinError> {
    let client = credentials::connect_with_token(trusted, token).await?.client("setpoint");
    match client.send(Method::GET, "/api", None).await {
        Err(error) if error.code() == Some(401) => Ok(false),
        other => Ok(other.map(|_| true)?),
    }
}

/// How long to wait after a failure that followed `earlier` others.
pub(super) fn pause_after(earlier: u32) -> Duration {
    Duration::from_secs(1 << earlier.min(8))
}
