//! Cluster DNS. Each node serves its own pods from its own caches, so a query never leaves the host for a name in the
//! cluster.

mod answer;
mod clients;
mod directory;
mod forward;
mod framing;
#[cfg(test)]
pub(crate) mod tests;
mod upstream;
mod zone;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use answer::{Exchange, MOST_BYTES, Unanswerable, encode};
use clients::Clients;
use directory::Cluster;
use forward::Forwarder;
use hickory_proto::op::ResponseCode;
use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};
use setpoint_reconcile::Caches;
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::task::JoinSet;
use tokio::time::timeout;
use upstream::{Question, Upstream};
use zone::Zone;

use crate::{Config, dns_address};

const PORT: u16 = 53;
/// How many datagrams are worked on at once. More wait in the socket's buffer.
const MOST_QUERIES: usize = 1024;
const MOST_CONNECTIONS: usize = 256;
/// How long a connection may take to send a query, or to take a reply.
const IDLE: Duration = Duration::from_secs(10);
/// How long a query waits for the first list of Services, so that a restart fails none.
const SYNC: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("the cluster domain {0:?} is not a DNS name")]
    Domain(String),
    #[error(
        "cannot serve DNS on {0}: {1}\n  Have other DNS servers listen only on their own addresses, or pass \
         --disable-network=dns."
    )]
    Listen(SocketAddr, io::Error),
}

pub(crate) struct Server {
    datagrams: Arc<UdpSocket>,
    connections: TcpListener,
    resolver: Arc<Resolver>,
}

struct Resolver {
    zone: Zone,
    cluster: Cluster,
    clients: Clients,
    forwarder: Forwarder,
}

impl Server {
    pub(crate) async fn new(config: &Config, caches: &Caches) -> Result<Self, Error> {
        let address = SocketAddr::new(dns_address(&config.addresses), PORT);
        let domain =
            zone::absolute(&config.cluster_domain).ok_or_else(|| Error::Domain(config.cluster_domain.clone()))?;
        let (datagrams, connections) = listen(address).map_err(|error| Error::Listen(address, error))?;
        let resolver = Resolver {
            zone: Zone::new(domain, address.ip()),
            cluster: Cluster::new(caches),
            clients: Clients::new(config, caches),
            forwarder: Forwarder::new(Upstream::new(config.resolv_conf.clone(), address)),
        };
        Ok(Self { datagrams: Arc::new(datagrams), connections, resolver: Arc::new(resolver) })
    }

    pub(crate) async fn run(&self) {
        tokio::join!(self.serve_datagrams(), self.serve_connections(), self.resolver.forwarder.upstream.watch());
    }

    async fn serve_datagrams(&self) {
        let (mut queries, mut buffer) = (JoinSet::new(), vec![0; MOST_BYTES.into()]);
        loop {
            let (length, client) = tokio::select! {
                biased;
                Some(_) = queries.join_next() => continue,
                received = self.datagrams.recv_from(&mut buffer), if queries.len() < MOST_QUERIES => match received {
                    Ok(received) => received,
                    Err(error) => { recover(error).await; continue }
                },
            };
            let query = buffer.get(..length).unwrap_or_default().to_vec();
            let (resolver, socket) = (Arc::clone(&self.resolver), Arc::clone(&self.datagrams));
            queries.spawn(async move {
                let reply = resolver.reply(&query, client.ip(), false).await?;
                socket.send_to(&reply, client).await.ok()
            });
        }
    }

    async fn serve_connections(&self) {
        let mut open = JoinSet::new();
        loop {
            tokio::select! {
                biased;
                Some(_) = open.join_next() => {}
                accepted = self.connections.accept() => match accepted {
                    Ok((stream, client)) if open.len() < MOST_CONNECTIONS => {
                        open.spawn(Arc::clone(&self.resolver).converse(stream, client.ip()));
                    }
                    Ok((_, client)) => tracing::debug!(%client, "closed a DNS connection: {MOST_CONNECTIONS} are open"),
                    Err(error) => recover(error).await,
                },
            }
        }
    }
}

impl Resolver {
    async fn converse(self: Arc<Self>, mut stream: TcpStream, client: IpAddr) -> io::Result<()> {
        stream.set_nodelay(true)?;
        loop {
            let query = timeout(IDLE, framing::read(&mut stream, MOST_BYTES)).await??;
            let Some(reply) = self.reply(&query, client, true).await else { return Ok(()) };
            timeout(IDLE, framing::write(&mut stream, &reply)).await??;
        }
    }

    async fn reply(&self, query: &[u8], client: IpAddr, over_tcp: bool) -> Option<Vec<u8>> {
        let mut exchange = match Exchange::begin(query) {
            Ok(exchange) => exchange,
            Err(Unanswerable::Ignored) => return None,
            Err(Unanswerable::Refused(reply)) => return encode(*reply, MOST_BYTES),
        };
        if let Err(code) = self.answer(&mut exchange, client).await {
            exchange.fail(code);
        }
        encode(exchange.reply, if over_tcp { u16::MAX } else { exchange.room })
    }

    async fn answer(&self, exchange: &mut Exchange, client: IpAddr) -> Result<(), ResponseCode> {
        if !self.clients.include(client).await {
            return Err(ResponseCode::Refused);
        }
        if self.zone.may_have(&exchange.question.name) {
            // Until then, absence means nothing, and a client would remember it.
            timeout(SYNC, self.cluster.synced()).await.map_err(|_| ResponseCode::ServFail)?;
        }
        if let Some(name) = exchange.consult(&self.zone, &self.cluster) {
            let (dnssec_ok, checking_disabled) = (exchange.dnssec_ok(), exchange.reply.checking_disabled);
            let question = Question { name, type_: exchange.question.query_type, dnssec_ok, checking_disabled };
            // Boxed, so that the task for a name in the cluster stays small.
            exchange.complete(Box::pin(self.forwarder.ask(question)).await);
        }
        Ok(())
    }
}

fn listen(address: SocketAddr) -> io::Result<(UdpSocket, TcpListener)> {
    let bind = |type_| {
        let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let socket = rustix::net::socket_with(family, type_, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)?;
        // For a restart while old connections linger, and to share the port with a server that takes every address.
        sockopt::set_socket_reuseaddr(&socket, true)?;
        // A new IPv6 address is not ready at once.
        sockopt::set_ip_freebind(&socket, true)?;
        rustix::net::bind(&socket, &address).map(|()| socket)
    };
    let (datagrams, connections) = (bind(SocketType::DGRAM)?, bind(SocketType::STREAM)?);
    rustix::net::listen(&connections, MOST_CONNECTIONS as i32)?;
    Ok((UdpSocket::from_std(datagrams.into())?, TcpListener::from_std(connections.into())?))
}

/// Pauses after a socket's error, such as a lack of descriptors, which would otherwise come again at once.
async fn recover(error: io::Error) {
    tracing::warn!(%error, "cannot take a DNS query");
    tokio::time::sleep(Duration::from_millis(100)).await;
}
