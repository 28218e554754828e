//! Serving a port-forward.

use std::collections::HashMap;
use std::io;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use setpoint_runtime::Connection;
use tokio::io::{AsyncBufReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use super::{Agreement, Refusal, TUNNEL};
use crate::Socket;
use crate::channels::Channels;
use crate::pipe::{Lossy, PIECE_BYTES, Reader};
use crate::spdy::{STREAM_TYPE, Session, Stream};

/// Each takes two channels, and in base64 a channel's number must fit one ASCII character.
const MAX_PORTS: usize = 32;

impl Agreement {
    /// The older WebSocket protocol makes one connection to each of the `ports` in the query, so it needs some.
    pub fn check_ports(self, ports: &[u16]) -> Result<(), Refusal> {
        if self.has_channels() && (!(1..=MAX_PORTS).contains(&ports.len()) || ports.contains(&0)) {
            let why = format!("the query must name from 1 to {MAX_PORTS} ports, each above zero");
            return Err(Refusal { code: http::StatusCode::BAD_REQUEST, why });
        }
        Ok(())
    }

    fn has_channels(self) -> bool {
        self.is_websocket && self.protocol != TUNNEL
    }

    /// Forwards connections until the client goes away. `ports` have passed [`Self::check_ports`].
    pub async fn serve_forward<F>(self, socket: impl Socket, ports: &[u16], connect: impl Fn(u16) -> F)
    where
        F: Future<Output = Result<Connection, String>>,
    {
        if self.has_channels() {
            self.forward_over_channels(socket, ports, connect).await;
        } else if self.is_websocket {
            let (near, far) = tokio::io::duplex(PIECE_BYTES);
            tokio::join!(self.tunnel(socket, near), forward_over_spdy(far, connect));
        } else {
            forward_over_spdy(socket, connect).await;
        }
    }

    /// Joins the SPDY that a WebSocket carries to a connection that speaks it bare, until either ends.
    pub async fn tunnel(self, socket: impl Socket, bare: impl Socket) {
        let mut channels = Channels::start(socket, self.framing(false), [0].into_iter()).await;
        let Some(reader) = channels.reader(0) else { return };
        let (input, output) = tokio::io::split(bare);
        tokio::select! {
            _ = copy(reader, output) => {}
            _ = copy(input, Lossy(channels.writer(0))) => {}
            () = channels.link.long_lost() => {}
        }
        channels.close().await;
    }

    async fn forward_over_channels<F>(self, socket: impl Socket, ports: &[u16], connect: impl Fn(u16) -> F)
    where
        F: Future<Output = Result<Connection, String>>,
    {
        let numbered = Vec::from_iter((0..2 * MAX_PORTS as u8).step_by(2).zip(ports.iter().copied()));
        let readable = Vec::from_iter(numbered.iter().map(|(channel, _)| *channel));
        let mut channels = Channels::start(socket, self.framing(true), readable.into_iter()).await;
        let connections = FuturesUnordered::new();
        for (channel, port) in numbered {
            let Some(reader) = channels.reader(channel) else { continue };
            for channel in [channel, channel + 1] {
                channels.send(channel, port.to_le_bytes().to_vec()).await;
            }
            // A channel cannot be ended, so the client would never learn that it should stop sending.
            let [data, errors] = [channel, channel + 1].map(|channel| Lossy(channels.writer(channel)));
            connections.push(join(connect(port), reader, data, errors, false));
        }
        tokio::select! { () = connections.collect() => {}, () = channels.link.long_lost() => {} }
        channels.close().await;
    }
}

async fn forward_over_spdy<F>(socket: impl Socket, connect: impl Fn(u16) -> F)
where
    F: Future<Output = Result<Connection, String>>,
{
    let (session, mut opened) = Session::server(socket);
    // Streams whose twin has not come yet. The session's limit on streams bounds both of these.
    let (mut single, mut connections) = (HashMap::<String, Stream>::new(), FuturesUnordered::new());
    loop {
        let stream = tokio::select! {
            Some(stream) = opened.recv() => stream,
            Some(()) = connections.next() => continue,
            () = session.link.lost() => break,
        };
        let Some(twin) = single.remove(stream.header("requestid")) else {
            single.insert(stream.header("requestid").into(), stream);
            continue;
        };
        let (data, error) = if stream.header(STREAM_TYPE) == "data" { (stream, twin) } else { (twin, stream) };
        let port = data.header("port");
        let port = port.parse().ok().filter(|port| *port > 0).ok_or_else(|| format!("{port:?} is not a port"));
        let connecting = port.map(&connect);
        connections.push(join(async { connecting?.await }, data.reader, data.writer, error.writer, true));
    }
    tokio::select! { () = connections.collect() => {}, () = session.link.long_lost() => {} }
}

/// Carries one connection. With `half_closes`, the client may go on sending after the pod has finished.
async fn join<W: AsyncWrite + Unpin>(
    connecting: impl Future<Output = Result<Connection, String>>,
    from_client: Reader,
    mut to_client: W,
    mut errors: W,
    half_closes: bool,
) {
    let finish = async |to_client: &mut W, errors: &mut W, why: String| {
        let _ = errors.write_all(why.as_bytes()).await;
        let _ = tokio::join!(to_client.shutdown(), errors.shutdown());
    };
    let Connection { input, mut output } = match connecting.await {
        Ok(connection) => connection,
        Err(why) => return finish(&mut to_client, &mut errors, why).await,
    };
    let upward = async {
        let _ = copy(from_client, &mut output).await;
        let _ = output.shutdown().await;
    };
    let downward = async {
        let mut input = BufReader::with_capacity(PIECE_BYTES, input);
        // kubectl gives up all its connections at any error, so only a failure to connect is one.
        let why = match input.fill_buf().await {
            Err(error) if error.kind() != io::ErrorKind::ConnectionReset => error.to_string(),
            _ => {
                let _ = tokio::io::copy_buf(&mut input, &mut to_client).await;
                String::new()
            }
        };
        finish(&mut to_client, &mut errors, why).await;
    };
    let (mut upward, mut downward) = (std::pin::pin!(upward), std::pin::pin!(downward));
    tokio::select! {
        () = &mut upward => downward.await,
        () = &mut downward => if half_closes { upward.await },
    }
}

async fn copy(mut from: impl tokio::io::AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<u64> {
    tokio::io::copy(&mut from, &mut to).await
}
