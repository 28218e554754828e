//! `setpoint connect`: a local address that leads to whichever server of a cluster is ready.
//!
//! It copies bytes. TLS runs from the client to the server, so it sees no request and lends no one its credentials.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use setpoint_reconcile::{Connection, SHARED_NAME};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::files::{self, Outlives};
use crate::{Error, console, flags, kubeconfig, listen, remote};

/// Further clients wait to be accepted.
const MAX_CLIENTS: usize = 4096;
/// How long a client is kept waiting for any server. kubectl gives its handshake ten seconds.
const PATIENCE: Duration = Duration::from_secs(8);
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
pub(crate) enum ConnectError {
    #[error("cannot listen on {0}: {1}\n  Pick another address with --listen (the port 0 finds a free one).")]
    Listen(SocketAddr, io::Error),
    #[error(
        "cannot write a kubeconfig for the new address: {0}\n  Set XDG_STATE_HOME to a folder that you can write to."
    )]
    Kubeconfig(String),
}

pub(crate) async fn run(flags: flags::Connect) -> Result<Infallible, Error> {
    let (given, folder) = (kubeconfig::named_by(&flags.reach)?, remote::state_folder());
    let connection = Connection::from_kubeconfig(&given, None).await?.following(folder.clone());
    let bind = || TcpListener::from_std(listen::bind(flags.listen.ip(), flags.listen.port())?);
    let listener = bind().map_err(|cause| ConnectError::Listen(flags.listen, cause))?;
    let local =
        SocketAddr::new(listen::local_address(flags.listen.ip()), listener.local_addr().map_err(Error::System)?.port());
    let written =
        write_kubeconfig(&given, local, folder).map_err(|cause| ConnectError::Kubeconfig(cause.to_string()))?;
    console::say(format_args!(
        "https://{local} leads to a server of the cluster that is ready.\n\nexport KUBECONFIG={}",
        console::shell_word(&written.to_string_lossy())
    ));
    let mut clients = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = clients.join_next() => {}
            accepted = listener.accept(), if clients.len() < MAX_CLIENTS => match accepted {
                Ok((client, _)) => drop(clients.spawn(relay(client, connection.clone()))),
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(PAUSE).await;
                }
            },
        }
    }
}

/// The connection ends when its server is left, so that the client makes a new one.
async fn relay(mut client: TcpStream, connection: Connection) -> Option<()> {
    let dial = async {
        loop {
            let door = connection.door()?;
            if let Some(Ok(server)) = door.left.run_until_cancelled(TcpStream::connect(&door.address)).await {
                return Some((server, door.left));
            }
            connection.doubt();
            sleep(PAUSE).await;
        }
    };
    let (mut server, left) =
        timeout(PATIENCE, dial).await.inspect_err(|_| tracing::warn!("no server answers")).ok()??;
    client.set_nodelay(true).and(server.set_nodelay(true)).ok()?;
    left.run_until_cancelled(tokio::io::copy_bidirectional(&mut client, &mut server)).await?.ok().map(drop)
}

/// The current context of `given`, at the address `local`.
fn write_kubeconfig(
    given: &Path,
    local: SocketAddr,
    folder: Option<PathBuf>,
) -> Result<PathBuf, Box<dyn std::error::Error>> {
    let mut file = kube::config::Kubeconfig::read_from(given)?;
    file.contexts.retain(|named| Some(&named.name) == file.current_context.as_ref());
    let context = file.contexts.first().and_then(|named| named.context.clone()).ok_or("there is no current context")?;
    file.clusters.retain(|named| named.name == context.cluster);
    file.auth_infos.retain(|named| Some(&named.name) == context.user.as_ref());
    for cluster in file.clusters.iter_mut().flat_map(|named| &mut named.cluster) {
        cluster.server = Some(format!("https://{local}"));
        cluster.tls_server_name.get_or_insert_with(|| SHARED_NAME.into());
    }
    let folder = folder.ok_or("there is no home folder")?;
    std::fs::create_dir_all(&folder)?;
    let (path, json) = (folder.join(format!("kubeconfig-{}", local.port())), serde_json::to_vec(&file)?);
    files::replace(&path, &setpoint_schema::yaml::from_json(&json).unwrap_or(json), Outlives::Process)?;
    Ok(path)
}
