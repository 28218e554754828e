//! Asks the host's own DNS servers.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use hickory_proto::op::{Header, Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::{Name, RecordType};
use hickory_proto::serialize::binary::BinDecodable;
use ring::rand::SystemRandom;
use tokio::net::{TcpStream, UdpSocket};
use tokio::sync::{Mutex, Notify};
use tokio::time::{Instant, timeout};

use super::answer::{MOST_BYTES, edns};
use super::framing;

/// As in the C library.
const MOST_SERVERS: usize = 3;
/// For all servers together. A client gives up after five seconds.
const PATIENCE: Duration = Duration::from_secs(4);
/// The same, while no server answers anything, as on a host with no way out.
const LITTLE_PATIENCE: Duration = Duration::from_millis(300);
/// How old the list of servers may be when it is used.
const FRESH: Duration = Duration::from_secs(1);
/// A reply of this size crosses any link in one piece.
const UNFRAGMENTED: u16 = 1232;

/// All that a reply depends on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Question {
    pub(super) name: Name,
    pub(super) type_: RecordType,
    pub(super) dnssec_ok: bool,
    pub(super) checking_disabled: bool,
}

pub(super) struct Upstream {
    resolv_conf: PathBuf,
    /// Where we listen. The other servers have the same port.
    own: SocketAddr,
    servers: Mutex<Option<(Instant, Vec<SocketAddr>)>>,
    /// The position of the server that answered last.
    preferred: AtomicUsize,
    silent: AtomicBool,
    doubt: Notify,
}

impl Upstream {
    pub(super) fn new(resolv_conf: PathBuf, own: SocketAddr) -> Self {
        let (servers, preferred, silent, doubt) = Default::default();
        Self { resolv_conf, own, servers, preferred, silent, doubt }
    }

    /// The first reply that says what a name has, or that it does not exist.
    pub(super) async fn ask(&self, question: &Question) -> Option<Vec<u8>> {
        let patience = if self.silent.load(Relaxed) { LITTLE_PATIENCE } else { PATIENCE };
        self.ask_each(question, patience).await.inspect_err(|_| self.doubt.notify_one()).ok().flatten()
    }

    /// After a question got no reply, finds out whether that name is slow or the servers are gone.
    pub(super) async fn watch(&self) {
        let root = Question { name: Name::root(), type_: RecordType::NS, dnssec_ok: false, checking_disabled: false };
        loop {
            self.doubt.notified().await;
            if let Err(error) = self.ask_each(&root, PATIENCE).await
                && !self.silent.swap(true, Relaxed)
            {
                let file = self.resolv_conf.display();
                tracing::warn!(%error, "no DNS server in {file} answers, so pods find no names outside the cluster");
            }
            tokio::time::sleep(FRESH).await;
        }
    }

    /// `None` if servers replied, but only with failures.
    async fn ask_each(&self, question: &Question, patience: Duration) -> io::Result<Option<Vec<u8>>> {
        let servers = self.servers().await;
        let mut outcome = Err(io::Error::other("it names no server but this one"));
        for (position, server) in
            servers.iter().enumerate().cycle().skip(self.preferred.load(Relaxed)).take(servers.len())
        {
            match timeout(patience / servers.len() as u32, ask_one(*server, question))
                .await
                .unwrap_or_else(|late| Err(late.into()))
            {
                Ok((code, reply)) => {
                    self.silent.store(false, Relaxed);
                    if matches!(code, ResponseCode::NoError | ResponseCode::NXDomain) {
                        self.preferred.store(position, Relaxed);
                        return Ok(Some(reply));
                    }
                    outcome = Ok(None);
                }
                Err(error) => outcome = outcome.or(Err(error)),
            }
        }
        outcome
    }

    async fn servers(&self) -> Vec<SocketAddr> {
        let mut known = self.servers.lock().await;
        if let Some((_, servers)) = known.as_ref().filter(|(read, _)| read.elapsed() < FRESH) {
            return servers.clone();
        }
        let (path, own) = (self.resolv_conf.clone(), self.own);
        let read = move || std::fs::read(path).map(|bytes| servers_in(&String::from_utf8_lossy(&bytes), own));
        let read = tokio::task::spawn_blocking(read).await.ok().and_then(Result::ok);
        // The file is missing for a moment while some programs replace it.
        let servers = read.or_else(|| known.take().map(|(_, servers)| servers)).unwrap_or_default();
        known.insert((Instant::now(), servers)).1.clone()
    }
}

pub(super) fn servers_in(resolv_conf: &str, own: SocketAddr) -> Vec<SocketAddr> {
    let server = |line: &str| {
        let mut words = line.split(['#', ';']).next()?.split_whitespace();
        let address = words.next().filter(|word| *word == "nameserver").and(words.next())?;
        Some(match address.split_once('%') {
            None => SocketAddr::new(address.parse().ok()?, own.port()),
            Some((address, link)) => SocketAddrV6::new(address.parse().ok()?, own.port(), 0, link_index(link)?).into(),
        })
    };
    let lines = resolv_conf.trim_start_matches('\u{feff}').lines();
    lines.filter_map(server).filter(|server| *server != own).take(MOST_SERVERS).collect()
}

fn link_index(link: &str) -> Option<u32> {
    let by_name =
        || rustix::net::netdevice::name_to_index(std::os::unix::net::UnixDatagram::unbound().ok()?, link).ok();
    link.parse().ok().or_else(by_name)
}

async fn ask_one(server: SocketAddr, question: &Question) -> io::Result<(ResponseCode, Vec<u8>)> {
    // A forger must guess both this and the port, which is new for each question.
    let id = ring::rand::generate(&SystemRandom::new()).map_err(|_| io::Error::other("no random numbers"))?;
    let mut request = Message::new(u16::from_ne_bytes(id.expose()), MessageType::Query, OpCode::Query);
    (request.metadata.recursion_desired, request.metadata.checking_disabled) = (true, question.checking_disabled);
    request.add_query(Query::query(question.name.clone(), question.type_));
    request.set_edns(edns(UNFRAGMENTED, question.dnssec_ok));

    let (mut header, mut reply) = over_udp(server, &request).await?;
    if header.response_code == ResponseCode::FormErr {
        // It is older than EDNS.
        request.edns = None;
        (header, reply) = over_udp(server, &request).await?;
    }
    if header.truncation {
        let mut stream = TcpStream::connect(server).await?;
        framing::write(&mut stream, &request.to_vec().map_err(io::Error::other)?).await?;
        reply = framing::read(&mut stream, u16::MAX).await?;
        header = header_if_reply(&reply, &request).ok_or(io::ErrorKind::InvalidData)?;
    }
    Ok((header.response_code, reply))
}

async fn over_udp(server: SocketAddr, request: &Message) -> io::Result<(Header, Vec<u8>)> {
    let any = if server.is_ipv4() { IpAddr::from(Ipv4Addr::UNSPECIFIED) } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(server).await?;
    socket.send(&request.to_vec().map_err(io::Error::other)?).await?;
    let mut buffer = vec![0; MOST_BYTES.into()];
    loop {
        let length = socket.recv(&mut buffer).await?;
        let reply = buffer.get(..length).unwrap_or_default();
        if let Some(header) = header_if_reply(reply, request) {
            return Ok((header, reply.to_vec()));
        }
    }
}

fn header_if_reply(bytes: &[u8], request: &Message) -> Option<Header> {
    let header = Header::from_bytes(bytes).ok()?;
    let is_about_it = match header.response_code {
        // These carry no records that we use, and may lack the question or be cut anywhere.
        _ if header.truncation => true,
        ResponseCode::NoError | ResponseCode::NXDomain => Message::from_vec(bytes).ok()?.queries == request.queries,
        _ => true,
    };
    (header.id == request.id && header.message_type == MessageType::Response && is_about_it).then_some(header)
}
