//! The client's side, over SPDY, which every kubelet and container runtime speaks.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::OptionFuture;
use futures_util::stream;
use http::header::{CONNECTION, HOST, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue, Request, StatusCode, Uri};
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::rt::TokioIo;
use setpoint_runtime::{Connection, Output, Streams};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_util::io::StreamReader;

use crate::pipe::{PIECE_BYTES, Reader};
use crate::spdy::{STREAM_TYPE, Session, Stream};
use crate::{COMMAND_V4, Error, PORT_FORWARD, PROTOCOL_HEADER, SPDY, Socket, status};

/// For a connection to be upgraded, and again for its streams to be accepted.
const SETUP_TIMEOUT: Duration = Duration::from_secs(30);
/// How much of a refusal, a status or an error is read.
const MAX_MESSAGE_BYTES: usize = 64 << 10;

/// The headers that ask for a connection for [`run`].
pub fn command_headers() -> HeaderMap {
    upgrade_headers(COMMAND_V4)
}

/// The headers that ask for a connection that forwards ports.
pub fn forward_headers() -> HeaderMap {
    upgrade_headers(PORT_FORWARD)
}

fn upgrade_headers(protocol: &'static str) -> HeaderMap {
    let all = [(CONNECTION, "Upgrade"), (UPGRADE, SPDY), (HeaderName::from_static(PROTOCOL_HEADER), protocol)];
    all.into_iter().map(|(name, value)| (name, HeaderValue::from_static(value))).collect()
}

/// Joins `streams` to the exec or attach that a runtime has prepared at an `http` URL, and gives the exit code.
pub async fn command(url: &str, streams: Streams) -> Result<i32, Error> {
    run(in_time(upgrade(url, command_headers())).await?, streams).await
}

/// The same, on a connection that is upgraded already. The server must expect exactly the streams that are given.
pub async fn run(socket: impl Socket, streams: Streams) -> Result<i32, Error> {
    let (session, Streams { stdin, stdout, stderr, tty, sizes }) = (Session::client(socket), streams);
    let open = async |kind, is_wanted: bool| match is_wanted {
        true => session.open(&[(STREAM_TYPE, kind)]).await.map(Some),
        false => Ok(None),
    };
    let (has_stdin, has_stdout, has_stderr) = (stdin.is_some(), stdout.is_some(), stderr.is_some() && !tty);
    let (status, to_stdin, from_stdout, from_stderr, to_sizes) = in_time(async {
        Ok(tokio::try_join!(
            biased;
            session.open(&[(STREAM_TYPE, "error")]),
            open("stdin", has_stdin),
            open("stdout", has_stdout),
            open("stderr", has_stderr),
            open("resize", tty),
        )?)
    })
    .await?;
    let input = OptionFuture::from(stdin.zip(to_stdin).map(async |(mut stdin, mut stream)| {
        let _ = tokio::io::copy(&mut stdin, &mut stream.writer).await;
        stream.writer.shutdown().await
    }));
    let sizes = OptionFuture::from(sizes.zip(to_sizes).map(async |(mut sizes, mut stream)| {
        while let Some(size) = sizes.recv().await {
            let _ = stream.writer.write_all(status::encode_size(size).as_bytes()).await;
        }
    }));
    let sending = async {
        tokio::join!(input, sizes);
        std::future::pending().await
    };
    let receiving =
        async { tokio::try_join!(message(status.reader), deliver(from_stdout, stdout), deliver(from_stderr, stderr)) };
    let (status, (), ()) = tokio::select! { end = receiving => end, end = sending => end }?;
    status::decode(&status)
}

/// Connects to a pod's port through the port-forward that a runtime has prepared at an `http` URL.
///
/// The protocol does not say when the connection is made, so a refusal arrives as an error of the first read.
pub async fn forward(url: &str, port: u16) -> Result<Connection, Error> {
    let session = Arc::new(Session::client(in_time(upgrade(url, forward_headers())).await?));
    connect(session, port, 0).await
}

pub(crate) async fn connect(session: Arc<Session>, port: u16, request: u32) -> Result<Connection, Error> {
    let (port, request) = (port.to_string(), request.to_string());
    let open = async |kind| session.open(&[(STREAM_TYPE, kind), ("port", &port), ("requestid", &request)]).await;
    let (mut error, data) = in_time(async { Ok((open("error").await?, open("data").await?)) }).await?;
    error.writer.shutdown().await?;
    let pieces = stream::try_unfold((data.reader, error.reader, session), |(mut data, error, session)| async move {
        let mut piece = Vec::with_capacity(PIECE_BYTES);
        if data.read_buf(&mut piece).await? > 0 {
            return Ok(Some((Bytes::from(piece), (data, error, session))));
        }
        match &message(error).await?[..] {
            [] => Ok(None),
            why => Err(io::Error::other(String::from_utf8_lossy(why))),
        }
    });
    Ok(Connection {
        input: Box::pin(StreamReader::new(futures_util::StreamExt::fuse(pieces))),
        output: Box::pin(data.writer),
    })
}

async fn message(reader: Reader) -> io::Result<Vec<u8>> {
    let mut message = Vec::new();
    reader.take(MAX_MESSAGE_BYTES as u64).read_to_end(&mut message).await.map(|_| message)
}

async fn deliver(from: Option<Stream>, to: Option<Output>) -> io::Result<()> {
    let Some((from, mut to)) = from.zip(to) else { return Ok(()) };
    tokio::io::copy_buf(&mut tokio::io::BufReader::with_capacity(PIECE_BYTES, from.reader), &mut to).await.map(drop)
}

async fn in_time<T>(step: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let late = |_| Error::Unopened(format!("the server did not answer within {SETUP_TIMEOUT:?}"));
    tokio::time::timeout(SETUP_TIMEOUT, step).await.map_err(late)?
}

/// No error repeats the URL's path, which holds a token.
async fn upgrade(url: &str, headers: HeaderMap) -> Result<impl Socket, Error> {
    fn unopened(cause: impl ToString) -> Error {
        Error::Unopened(cause.to_string())
    }
    let url = url.parse::<Uri>().map_err(unopened)?;
    let Some((authority, target)) =
        url.authority().zip(url.path_and_query()).filter(|_| url.scheme_str() == Some("http"))
    else {
        return Err(unopened("the runtime's streaming server must have a plain http:// address"));
    };
    let address = (authority.host().trim_matches(['[', ']']), authority.port_u16().unwrap_or(80));
    let socket = TcpStream::connect(address).await.map_err(|cause| unopened(format_args!("{authority}: {cause}")))?;
    socket.set_nodelay(true)?;
    let request = Request::post(target.as_str()).header(HOST, authority.as_str()).body(Empty::<Bytes>::new());
    let mut request = request.map_err(unopened)?;
    request.headers_mut().extend(headers);
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(socket)).await.map_err(unopened)?;
    tokio::spawn(connection.with_upgrades());
    let reply = sender.send_request(request).await.map_err(unopened)?;
    if reply.status() != StatusCode::SWITCHING_PROTOCOLS {
        let (code, body) = (reply.status(), Limited::new(reply.into_body(), MAX_MESSAGE_BYTES).collect().await);
        let body = body.map(|body| body.to_bytes()).unwrap_or_default();
        return Err(unopened(format_args!("the server answered {code}: {}", String::from_utf8_lossy(&body).trim())));
    }
    hyper::upgrade::on(reply).await.map(TokioIo::new).map_err(unopened)
}
