//! Clients and servers, against each other.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use http::HeaderMap;
use setpoint_runtime::{Connection, Streams};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::Role;

use crate::client;
use crate::pipe::PIECE_BYTES;
use crate::server::{Agreement, Outcome, Purpose, Wanted, agree};
use crate::spdy::{MAX_STREAMS, MAX_UNREAD_BYTES, Session};

const ALL: Wanted = Wanted { stdin: true, stdout: true, stderr: true, tty: false };
/// On a paused clock, it passes only if nothing can go on.
const LONG: Duration = Duration::from_secs(60);

fn headers(pairs: &[(&str, &str)]) -> HeaderMap {
    pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}

fn websocket_headers(protocols: &str) -> HeaderMap {
    headers(&[
        ("connection", "keep-alive, Upgrade"),
        ("upgrade", "WebSocket"),
        ("sec-websocket-version", "13"),
        ("sec-websocket-key", "dGhlIHNhbXBsZSBub25jZQ=="),
        ("sec-websocket-protocol", protocols),
    ])
}

/// Starts `serve` on one end of a connection, and gives the other.
fn start<F>(purpose: Purpose, request: &HeaderMap, serve: impl FnOnce(Agreement, DuplexStream) -> F) -> DuplexStream
where
    F: Future<Output = ()> + Send + 'static,
{
    let (near, far) = duplex(1000);
    tokio::spawn(serve(agree(purpose, request).unwrap().0, far));
    near
}

fn spdy_command<F>(wanted: Wanted, run: impl FnOnce(Streams) -> F + Send + 'static) -> DuplexStream
where
    F: Future<Output = Outcome> + Send + 'static,
{
    start(Purpose::Command, &client::command_headers(), |it, socket| it.serve_command(socket, wanted, run))
}

/// Sends `messages`, and gives all that arrive until the server closes.
async fn talk(socket: DuplexStream, messages: &[&[u8]]) -> Vec<Vec<u8>> {
    let mut socket = WebSocketStream::from_raw_socket(socket, Role::Client, None).await;
    for message in messages {
        socket.send(Message::binary(message.to_vec())).await.unwrap();
    }
    let arrived = socket.map(Result::unwrap).take_while(|message| std::future::ready(!message.is_close()));
    arrived.map(|message| message.into_data().into()).collect().await
}

async fn echo(streams: Streams) -> Outcome {
    tokio::io::copy(&mut streams.stdin.unwrap(), &mut streams.stdout.unwrap()).await.unwrap();
    streams.stderr.unwrap().write_all(b"aside").await.unwrap();
    Ok(7)
}

/// Port 80 answers once its input has ended. No other is open.
async fn pod(port: u16) -> Result<Connection, String> {
    let (near, mut far) = duplex(1000);
    tokio::spawn(async move {
        let mut heard = Vec::new();
        far.read_to_end(&mut heard).await.unwrap();
        far.write_all(&heard).await
    });
    let (input, output) = tokio::io::split(near);
    (port == 80).then(|| Connection { input: Box::pin(input), output: Box::pin(output) }).ok_or("refused".into())
}

#[test]
fn the_clients_first_known_protocol_is_chosen() {
    let reply = agree(Purpose::Command, &websocket_headers("v9, v4.channel.k8s.io,v5.channel.k8s.io")).unwrap().1;
    assert_eq!(reply["sec-websocket-protocol"], "v4.channel.k8s.io");
    assert_eq!(reply["sec-websocket-accept"], "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=");
    for (request, code) in [
        (HeaderMap::new(), 400),
        (headers(&[("connection", "Upgrade"), ("upgrade", "websocket")]), 400),
        (headers(&[("connection", "Upgrade"), ("upgrade", "SPDY/3.1")]), 400),
        (client::forward_headers(), 403),
        (websocket_headers("v9"), 403),
    ] {
        assert_eq!(agree(Purpose::Command, &request).unwrap_err().code, code, "{request:?}");
    }
}

#[tokio::test]
async fn a_command_passes_through_a_translator_with_all_its_bytes_and_its_code() {
    let mut random = fastrand::Rng::with_seed(1);
    let sent = Vec::from_iter((0..1_000_000).map(|_| random.u8(..)));
    let translate = async |streams| client::run(spdy_command(ALL, echo), streams).await.map_err(|it| it.to_string());
    let ((stdout, mut output), (stderr, mut errors)) = (duplex(100), duplex(100));
    let streams = Streams {
        stdin: Some(Box::pin(io::Cursor::new(sent.clone()))),
        stdout: Some(Box::pin(stdout)),
        stderr: Some(Box::pin(stderr)),
        ..Streams::default()
    };
    let (mut heard, mut aside) = (Vec::new(), String::new());
    let running = client::run(spdy_command(ALL, translate), streams);
    let (code, ..) = tokio::join!(running, output.read_to_end(&mut heard), errors.read_to_string(&mut aside));
    assert_eq!((code.unwrap(), aside.as_str()), (7, "aside"));
    assert!(heard == sent);
}

#[tokio::test]
async fn a_terminal_has_sizes_and_one_output() {
    let report =
        async |streams: Streams| Err(format!("{:?} {}", streams.sizes.unwrap().recv().await, streams.stderr.is_some()));
    let (sender, sizes) = mpsc::channel(1);
    sender.send((80, 24)).await.unwrap();
    let streams =
        Streams { stdout: Some(Box::pin(tokio::io::sink())), tty: true, sizes: Some(sizes), ..Streams::default() };
    let outcome = client::run(spdy_command(Wanted { stdin: false, tty: true, ..ALL }, report), streams).await;
    assert_eq!(outcome.unwrap_err().to_string(), "Some((80, 24)) false");
}

#[tokio::test]
async fn a_command_is_dropped_when_its_client_goes_away() {
    let ((started, start), (held, dropped)) = (oneshot::channel(), oneshot::channel::<()>());
    let socket = spdy_command(Wanted { stdout: true, ..Wanted::default() }, async move |_| {
        let _held = (held, started.send(()));
        std::future::pending().await
    });
    let streams = Streams { stdout: Some(Box::pin(tokio::io::sink())), ..Streams::default() };
    tokio::select! { end = client::run(socket, streams) => panic!("{end:?}"), _ = start => {} }
    assert!(dropped.await.is_err());
}

#[tokio::test(start_paused = true)]
async fn input_arrives_though_the_client_hangs_up_right_after_it() {
    let (told, heard) = oneshot::channel();
    let late = async move |streams: Streams| {
        sleep(Duration::from_secs(1)).await;
        let mut input = String::new();
        streams.stdout.unwrap().write_all(b"for nobody").await.unwrap();
        sleep(Duration::from_secs(1)).await;
        streams.stdin.unwrap().read_to_string(&mut input).await.unwrap();
        told.send(input).map(|()| 0)
    };
    let translate = async |streams| client::run(spdy_command(ALL, late), streams).await.map_err(|it| it.to_string());
    let request = websocket_headers("v4.channel.k8s.io");
    let socket = start(Purpose::Command, &request, |it, socket| it.serve_command(socket, ALL, translate));
    let mut socket = WebSocketStream::from_raw_socket(socket, Role::Client, None).await;
    socket.send(Message::binary(&b"\0last words"[..])).await.unwrap();
    socket.close(None).await.unwrap();
    assert_eq!(heard.await.unwrap(), "last words");
}

#[tokio::test(start_paused = true)]
async fn a_client_is_missed_even_behind_input_that_nobody_reads() {
    let (request, (held, dropped)) = (websocket_headers("v5.channel.k8s.io"), oneshot::channel::<()>());
    let deaf = async move |streams| {
        let _held = (held, streams);
        std::future::pending().await
    };
    let socket = start(Purpose::Command, &request, |it, socket| it.serve_command(socket, ALL, deaf));
    let mut socket = WebSocketStream::from_raw_socket(socket, Role::Client, None).await;
    socket.send(Message::binary(vec![0; 1 << 20])).await.unwrap();
    socket.next().await.unwrap().unwrap();
    drop(socket);
    assert!(timeout(LONG, dropped).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_logs_client_can_pile_up_neither_pongs_nor_a_large_message() {
    let open = async || {
        let (request, quiet) = (websocket_headers("binary.k8s.io"), futures_util::stream::pending());
        let socket = start(Purpose::Log, &request, |it, socket| it.send_log(socket, quiet));
        WebSocketStream::from_raw_socket(socket, Role::Client, None).await
    };
    let (mut socket, mut answers) = (open().await, 0);
    for _ in 0..10_000 {
        socket.send(Message::Ping(vec![0; 125].into())).await.unwrap();
    }
    while let Ok(Some(Ok(_))) = timeout(Duration::from_secs(1), socket.next()).await {
        answers += 1;
    }
    assert!((1..3000).contains(&answers), "{answers}");
    assert!(open().await.send(Message::binary(vec![0; 1 << 20])).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn unread_data_has_one_limit_for_all_streams() {
    let (near, far) = duplex(PIECE_BYTES);
    let (client, (_server, mut opened)) = (Session::client(near), Session::server(far));
    let (mut writers, mut unread, piece) = (Vec::new(), Vec::new(), vec![0; PIECE_BYTES]);
    for _ in 0..2 * MAX_UNREAD_BYTES / PIECE_BYTES {
        writers.push(client.open(&[]).await.unwrap().writer);
        unread.push(opened.recv().await.unwrap());
    }
    let mut sending = std::pin::pin!(async {
        for writer in &mut writers {
            writer.write_all(&piece).await.unwrap();
        }
    });
    assert!(timeout(LONG, &mut sending).await.is_err());
    let reading = async {
        for stream in &mut unread {
            stream.reader.read_exact(&mut piece.clone()).await.unwrap();
        }
    };
    timeout(LONG, async { tokio::join!(sending, reading) }).await.unwrap();
}

#[tokio::test]
async fn a_connection_that_breaks_is_no_success() {
    let (near, far) = duplex(1000);
    let (session, mut opened) = Session::server(far);
    let (outcome, ()) =
        tokio::join!(client::run(near, Streams::default()), async { drop((opened.recv().await, session)) });
    assert!(outcome.unwrap_err().to_string().contains("ended before the command did"));
}

#[tokio::test]
async fn version_5_ends_input_and_reports_a_status() {
    let request = websocket_headers("v5.channel.k8s.io");
    let socket = start(Purpose::Command, &request, |it, socket| it.serve_command(socket, ALL, echo));
    let arrived = talk(socket, &[b"", b"\x09stray", b"\0hello", b"\xff\0"]).await;
    assert_eq!(arrived[..3], [&b"\x01"[..], b"\x01hello", b"\x02aside"]);
    assert_eq!((arrived[3][0], crate::status::decode(&arrived[3][1..]).unwrap()), (3, 7));
}

#[tokio::test]
async fn the_oldest_protocol_reports_in_words() {
    let (request, wanted) = (websocket_headers("base64.channel.k8s.io"), Wanted { stderr: true, ..Wanted::default() });
    let socket =
        start(Purpose::Command, &request, |it, socket| it.serve_command(socket, wanted, async |_| Err("no".into())));
    assert_eq!(talk(socket, &[]).await, [&b"2"[..], b"3bm8="]);
}

#[tokio::test]
async fn a_websocket_is_closed_without_waiting_for_the_clients_farewell() {
    let (request, mut bytes) = (websocket_headers("binary.k8s.io"), Vec::new());
    let pieces = futures_util::stream::iter([Ok("a".into())]);
    start(Purpose::Log, &request, |it, socket| it.send_log(socket, pieces)).read_to_end(&mut bytes).await.unwrap();
    assert_eq!(bytes, b"\x82\0\x82\x01a\x88\x02\x03\xe8");
}

#[tokio::test]
async fn forwarded_connections_end_and_fail_one_by_one() {
    let socket = start(Purpose::Forward, &client::forward_headers(), |it, socket| it.serve_forward(socket, &[], pod));
    let session = Arc::new(Session::client(socket));
    // More than fit at once, so those that are over must make room.
    for request in 0..MAX_STREAMS as u32 {
        let (port, mut heard) = (80 + (request % 2) as u16, String::new());
        let mut connection = client::connect(session.clone(), port, request).await.unwrap();
        connection.output.write_all(b"hello").await.unwrap();
        connection.output.shutdown().await.unwrap();
        let heard = connection.input.read_to_string(&mut heard).await.map_or_else(|it| it.to_string(), |_| heard);
        assert_eq!(heard, if port == 80 { "hello" } else { "refused" });
    }
}

#[tokio::test]
async fn a_stream_past_the_limit_is_refused() {
    let socket = start(Purpose::Forward, &client::forward_headers(), |it, socket| it.serve_forward(socket, &[], pod));
    let session = Session::client(socket);
    for request in 0..=MAX_STREAMS {
        assert_eq!(session.open(&[("requestid", &request.to_string())]).await.is_ok(), request < MAX_STREAMS);
    }
}

#[tokio::test]
async fn channels_name_their_ports_first() {
    let request = websocket_headers("v4.channel.k8s.io");
    let agreement = agree(Purpose::Forward, &request).unwrap().0;
    assert!([&[][..], &[0], &[1; 33]].iter().all(|ports| agreement.check_ports(ports).is_err()));
    let socket = start(Purpose::Forward, &request, |it, socket| it.serve_forward(socket, &[258], pod));
    assert_eq!(talk(socket, &[]).await, [&b"\0\x02\x01"[..], b"\x01\x02\x01", b"\x01refused"]);
}

#[tokio::test]
async fn a_tunnel_carries_bare_bytes() {
    let (request, (bare, mut far)) = (websocket_headers("SPDY/3.1+portforward.k8s.io"), duplex(100));
    let socket = start(Purpose::Forward, &request, |it, socket| it.tunnel(socket, bare));
    let answering = async move {
        let byte = far.read_u8().await.unwrap();
        far.write_u8(byte + 1).await.unwrap();
    };
    assert_eq!(tokio::join!(talk(socket, &[b"a"]), answering).0, [b"b"]);
}

#[tokio::test]
async fn only_plain_http_is_dialled() {
    let refusal = client::command("https://127.0.0.1:1/exec/secret", Streams::default()).await.unwrap_err().to_string();
    assert!(refusal.contains("plain http") && !refusal.contains("secret"), "{refusal}");
}
