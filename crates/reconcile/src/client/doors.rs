//! The servers of one cluster, and which of them is in use.
//!
//! A Setpoint server on etcd names all servers in its answer to `/readyz`. From then on that is asked each second. When
//! the server in use fails it and another passes, all requests under way are cut off, and the next go to the other.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{join_all, select_ok};
use http::Request;
use http_body_util::{BodyExt, Limited};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tower::BoxError;

use super::RequestBody;
use super::connect::Transports;
use super::error::root_cause;
use crate::CancellationToken;

const PERIOD: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(2);
/// Between probes, however many requests fail.
const PAUSE: Duration = Duration::from_millis(100);
/// Servers that have left the list are kept, since they may be back when the others are gone.
const MOST_KNOWN: usize = 16;
/// Every API server's certificate has this name, whatever its address.
pub const SHARED_NAME: &str = "kubernetes.default.svc";

/// One server.
#[derive(Clone)]
pub struct Door {
    /// Its host and port.
    pub address: String,
    /// Is cancelled when another is taken instead.
    pub left: CancellationToken,
    pub(super) transports: Transports,
}

pub(super) struct Doors {
    current: Mutex<Door>,
    doubt: Arc<Notify>,
}

struct Keeper {
    config: kube::Config,
    /// The kubeconfig's own.
    first: String,
    /// Most recently named first.
    known: Vec<SocketAddr>,
    transports: HashMap<String, Transports>,
    /// Where `known` outlives the process.
    file: Option<PathBuf>,
}

/// How a server has answered a probe.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Readiness {
    /// It serves.
    Ready,
    /// It refuses this user, with this status code.
    Refuses(u16),
    /// It says that it cannot serve.
    Unready,
    /// There was no answer, for this reason.
    Silent(String),
}

struct Answer {
    readiness: Readiness,
    servers: Vec<SocketAddr>,
}

impl Answer {
    /// A server that refuses this user would do so at any address.
    fn is_ready(&self) -> bool {
        matches!(self.readiness, Readiness::Ready | Readiness::Refuses(_))
    }
}

impl Doors {
    /// Its task ends with the last handle.
    pub(super) fn start(config: kube::Config, transports: Transports, folder: Option<PathBuf>) -> Arc<Self> {
        let keeper = Keeper::new(config, transports.clone(), folder.as_deref());
        let door = Door { address: keeper.first.clone(), left: CancellationToken::new(), transports };
        let doors = Arc::new(Self { current: Mutex::new(door), doubt: Arc::default() });
        tokio::spawn(keeper.run(Arc::downgrade(&doors), doors.doubt.clone()));
        doors
    }

    pub(super) fn current(&self) -> Door {
        self.current.lock().clone()
    }

    /// Brings the next probe forward.
    pub(super) fn doubt(&self) {
        self.doubt.notify_one();
    }
}

impl Drop for Doors {
    fn drop(&mut self) {
        self.doubt();
    }
}

pub(super) async fn survey(
    config: kube::Config,
    transports: Transports,
    folder: Option<&Path>,
) -> Vec<(String, Readiness)> {
    let mut keeper = Keeper::new(config, transports.clone(), folder);
    let Answer { readiness, servers } = probe(transports.user).await;
    let others = if servers.is_empty() { keeper.known.clone() } else { servers };
    let first = keeper.first.clone();
    let others = others.iter().filter(|it| keeper.can_reach(it)).map(SocketAddr::to_string).filter(|it| *it != first);
    let probes = Vec::from_iter(others).into_iter().filter_map(|address| {
        Some(probe(keeper.transports_to(&address)?.user).map(|answer| (address, answer.readiness)))
    });
    [vec![(first, readiness)], join_all(probes).await].concat()
}

impl Keeper {
    fn new(config: kube::Config, transports: Transports, folder: Option<&Path>) -> Self {
        let first = address_of(&config.cluster_url);
        let name = format!("servers-{}", first.replace(|letter: char| !letter.is_ascii_alphanumeric(), "-"));
        let file = folder.map(|folder| folder.join(name));
        let remembered = file.as_ref().and_then(|file| std::fs::read_to_string(file).ok()).unwrap_or_default();
        Self { config, known: addresses(&remembered), transports: [(first.clone(), transports)].into(), first, file }
    }

    /// Another machine's loopback is not this one's.
    fn can_reach(&self, server: &SocketAddr) -> bool {
        let host = self.config.cluster_url.host().unwrap_or_default().trim_matches(['[', ']']);
        !server.ip().is_loopback() || host == "localhost" || host.parse().is_ok_and(|host: IpAddr| host.is_loopback())
    }

    async fn run(mut self, doors: Weak<Doors>, doubt: Arc<Notify>) -> Option<()> {
        loop {
            let current = doors.upgrade()?.current();
            let answer = probe(current.transports.user.clone()).await;
            let mut is_settled = answer.is_ready();
            self.learn(answer.servers).await;
            if !is_settled && let Some(door) = self.find_other(&current.address).await {
                tracing::warn!("the API server at {} is not ready; moving to {}", current.address, door.address);
                *doors.upgrade()?.current.lock() = door;
                current.left.cancel();
                is_settled = true;
            }
            sleep(PAUSE).await;
            // A server that has named no others can get some only by a restart, and that makes requests fail.
            if is_settled && self.known.is_empty() {
                doubt.notified().await;
            } else {
                let _ = timeout(PERIOD - PAUSE, doubt.notified()).await;
            }
        }
    }

    async fn learn(&mut self, mut servers: Vec<SocketAddr>) {
        servers.retain(|server| self.can_reach(server));
        if servers.iter().all(|server| self.known.contains(server)) {
            return;
        }
        self.known.retain(|known| !servers.contains(known));
        self.known.splice(..0, servers);
        self.known.truncate(MOST_KNOWN);
        let text = String::from_iter(self.known.iter().map(|server| format!("{server}\n")));
        self.transports.retain(|address, _| *address == self.first || text.lines().any(|known| known == address));
        let Some(file) = self.file.clone() else { return };
        let saved = tokio::task::spawn_blocking(move || save(&file, &text).map_err(|cause| (file, cause))).await;
        if let Ok(Err((file, cause))) = saved {
            tracing::warn!("cannot remember the cluster's servers in {}: {cause}", file.display());
        }
    }

    /// The first of the others that says it is ready.
    async fn find_other(&mut self, than: &str) -> Option<Door> {
        let mut others = Vec::from_iter(self.known.iter().map(SocketAddr::to_string).filter(|it| *it != self.first));
        others.push(self.first.clone());
        others.retain(|address| address != than);
        // So that the clients of a server that has died spread over the rest.
        fastrand::shuffle(&mut others);
        let probes = Vec::from_iter(others.into_iter().filter_map(|address| {
            let door = Door { transports: self.transports_to(&address)?, address, left: CancellationToken::new() };
            Some(probe(door.transports.user.clone()).map(|answer| answer.is_ready().then_some(door).ok_or(())).boxed())
        }));
        if probes.is_empty() { None } else { select_ok(probes).await.ok().map(|(door, _)| door) }
    }

    fn transports_to(&mut self, address: &str) -> Option<Transports> {
        if !self.transports.contains_key(address) {
            let mut config = self.config.clone();
            config.cluster_url = format!("https://{address}").parse().ok()?;
            config.tls_server_name.get_or_insert_with(|| SHARED_NAME.into());
            self.transports.insert(address.into(), Transports::to(config).ok()?);
        }
        self.transports.get(address).cloned()
    }
}

async fn probe(transport: kube::Client) -> Answer {
    let asking = async {
        let (head, body) = transport.send(Request::get("/readyz").body(RequestBody::empty())?).await?.into_parts();
        // Read to its end, so that the connection is used again.
        Limited::new(body, 1 << 16).collect().boxed().await?;
        let readiness = match head.status.as_u16() {
            ..400 => Readiness::Ready,
            code @ 400..500 => Readiness::Refuses(code),
            _ => Readiness::Unready,
        };
        let servers = head.headers.get("setpoint-servers").and_then(|list| list.to_str().ok());
        Ok::<_, BoxError>(Answer { readiness, servers: addresses(servers.unwrap_or_default()) })
    };
    let outcome =
        timeout(PATIENCE, asking).await.unwrap_or_else(|_| Err(format!("no answer within {PATIENCE:?}").into()));
    outcome.unwrap_or_else(|cause| Answer {
        readiness: Readiness::Silent(root_cause(&*cause).to_string()),
        servers: Vec::new(),
    })
}

fn address_of(url: &http::Uri) -> String {
    format!("{}:{}", url.host().unwrap_or_default(), url.port_u16().unwrap_or(443))
}

/// From the header or the file. Whatever is no address is passed over.
fn addresses(list: &str) -> Vec<SocketAddr> {
    let items = list.split([',', '\n', '\u{feff}']);
    items.filter_map(|item| item.trim().parse().ok()).take(MOST_KNOWN).collect()
}

fn save(file: &Path, text: &str) -> std::io::Result<()> {
    file.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    // Several programs may share it.
    let draft = file.with_extension(format!("{:08x}", fastrand::u32(..)));
    let saved = std::fs::write(&draft, text).and_then(|()| std::fs::File::open(&draft)?.sync_all());
    saved.and_then(|()| std::fs::rename(&draft, file)).inspect_err(|_| drop(std::fs::remove_file(&draft)))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_list_is_read_as_a_header_or_as_a_file_that_was_edited() {
        let expected = ["192.0.2.1:6443", "[2001:db8::1]:1"].map(|address| address.parse().unwrap());
        for list in ["192.0.2.1:6443,[2001:db8::1]:1", "\u{feff}192.0.2.1:6443\r\n\r\nnonsense\r\n [2001:db8::1]:1"] {
            assert_eq!(super::addresses(list), expected);
        }
    }
}
