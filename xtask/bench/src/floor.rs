//! What this machine takes for the parts of the work that no server can avoid.

use std::fs::File;
use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use caller::Authority;
use rustix::time::{ClockId, clock_gettime};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use tokio::io::{BufReader, copy_buf, sink};

use crate::Result;
use crate::load::percentile;

const SYNCS: usize = 200;
/// A long reply is sent in pieces of this size, so that it need not be held whole.
const PIECE: usize = 1 << 20;

/// The median time to append `bytes` to a file in `folder` and sync it, in milliseconds.
pub(crate) fn sync(folder: &Path, bytes: usize) -> Result<f64> {
    let (mut file, record, mut times) = (File::create(folder.join("sync-floor"))?, vec![b'a'; bytes], Vec::new());
    for _ in 0..SYNCS {
        let start = Instant::now();
        file.write_all(&record)?;
        file.sync_all()?;
        times.push(start.elapsed());
    }
    Ok(percentile(&times, 50))
}

/// What a server sent.
#[derive(Clone, Copy)]
pub(crate) struct Traffic {
    pub(crate) bytes: usize,
    pub(crate) writes: usize,
}

/// The CPU that it takes to send the same over TLS on loopback, with no HTTP around it.
pub(crate) async fn tls(authority: &Authority, traffic: Traffic) -> Result<Duration> {
    let (listener, identity) = (TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?, authority.issue("floor", "servers")?);
    let chain = vec![CertificateDer::from_pem_slice(identity.certificate.as_bytes())?];
    #[allow(deprecated, reason = "ring is the only provider in the build")]
    let builder = ServerConfig::builder().with_no_client_auth();
    let config = builder.with_single_cert(chain, PrivateKeyDer::from_pem_slice(identity.key.as_bytes())?)?;
    let reader = authority.caller("floor", "readers", listener.local_addr()?.port())?;
    let sender = std::thread::spawn(move || send(&listener, config, traffic));
    let received = copy_buf(&mut BufReader::with_capacity(PIECE, reader.dial("h2").await?), &mut sink()).await?;
    if received != traffic.bytes as u64 {
        return Err(format!("the floor's reader got {received} bytes of {}", traffic.bytes).into());
    }
    sender.join().map_err(|_| "the floor's sender panicked")?
}

fn send(listener: &TcpListener, config: ServerConfig, Traffic { bytes, writes }: Traffic) -> Result<Duration> {
    let cpu = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime));
    let (mut socket, piece) = (listener.accept()?.0, vec![b'a'; PIECE]);
    socket.set_nodelay(true)?;
    let mut connection = ServerConnection::new(Arc::new(config))?;
    connection.complete_io(&mut socket)?;
    let (mut stream, mut left, start) = (StreamOwned::new(connection, socket), bytes, cpu()?);
    for writes_left in (1..=writes.max(bytes.div_ceil(PIECE))).rev() {
        let length = left.div_ceil(writes_left);
        stream.write_all(&piece[..length])?;
        stream.flush()?;
        left -= length;
    }
    let spent = cpu()?.saturating_sub(start);
    stream.conn.send_close_notify();
    stream.flush()?;
    Ok(spent)
}
