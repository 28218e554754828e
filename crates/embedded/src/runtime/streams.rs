//! Exec, attach and forwarded ports. An exec's bytes pass between the agent and the process directly.

use std::fs::File;
use std::future::pending;
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::fs::MemfdFlags;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::termios::Winsize;
use setpoint_runtime::{Connection, Input, Streams, TerminalSize};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};

use super::channel::{Channel, ask, demand};
use super::ledger::{Container, Sandbox};
use crate::error::Context;
use crate::protocol::{self, Command, Reply, Report, Request};

const CHUNK: usize = 32 * 1024;
/// Once a command has ended, how long its outputs may be silent. Something that it left running can hold them open.
const LINGER: Duration = Duration::from_secs(1);
/// How long a client gets to say its terminal's size before the command starts.
const FIRST_SIZE: Duration = Duration::from_millis(100);
/// How long an attached client may hold up a container's output.
const STALL: Duration = Duration::from_secs(30);

/// A command that runs in a container. Dropping it kills the command.
struct Execution {
    supervisor: Channel,
    input: Option<Channel>,
    terminal: Option<Channel>,
    outputs: [Channel; 2],
}

impl Execution {
    async fn start(container: &Container, command: &Command, with_input: bool) -> io::Result<Self> {
        // A command may be longer than a message.
        let mut file = File::from(rustix::fs::memfd_create("command", MemfdFlags::CLOEXEC)?);
        file.write_all(&serde_json::to_vec(command)?)?;
        let (reports, reporter) = protocol::pair()?;
        let ((stdout, its_stdout), (stderr, its_stderr)) = (pipe()?, pipe()?);
        let (its_stdin, input) = (with_input && command.terminal.is_none()).then(pipe).transpose()?.unzip();
        let theirs: Vec<_> = [reporter, file.into(), its_stdout, its_stderr].into_iter().chain(its_stdin).collect();
        let request = Request::Exec { container: container.files.id.clone() };
        let carried: Vec<_> = theirs.iter().map(AsFd::as_fd).collect();
        let supervisor = demand(&container.sandbox.files, request, &carried).await?.channel;
        drop(theirs);

        let (reports, mut terminal) = (Channel::new(reports)?, None);
        while let Some((report, mut carried)) = reports.receive().await? {
            match report {
                Report::Terminal => terminal = carried.pop().map(Channel::new).transpose()?,
                Report::Failed(text) | Report::Refused(text) => return Err(io::Error::other(text)),
            }
        }
        let outputs = [Channel::new(stdout)?, Channel::new(stderr)?];
        Ok(Self { supervisor, input: input.map(Channel::new).transpose()?, terminal, outputs })
    }

    /// Copies both outputs, and returns the exit code.
    async fn finish(&self, stdout: impl Sink, stderr: impl Sink) -> io::Result<i32> {
        let (end, ended) = watch::channel(false);
        let code = async {
            let reply = self.supervisor.receive().await?;
            end.send_replace(true);
            match reply {
                Some((Reply::Ended(code), _)) => Ok(code),
                _ => Err(io::Error::other("the pod's supervisor ended before the command did")),
            }
        };
        let silence = || async {
            _ = ended.clone().wait_for(|ended| *ended).await;
            sleep(LINGER).await;
        };
        let first = self.terminal.as_ref().unwrap_or(&self.outputs[0]);
        let (code, (), ()) =
            tokio::try_join!(code, copy(first, stdout, silence), copy(&self.outputs[1], stderr, silence))?;
        Ok(code)
    }
}

/// Where an output goes.
trait Sink: Send {
    fn take(&mut self, bytes: &[u8]) -> impl Future<Output = io::Result<()>> + Send;
}

/// A client's stream, if it asked for it, and how long a write to it may take.
struct Client<W>(Option<W>, Duration);

impl<W: AsyncWrite + Send + Unpin> Sink for Client<W> {
    async fn take(&mut self, bytes: &[u8]) -> io::Result<()> {
        let Self(Some(stream), patience) = self else { return Ok(()) };
        let write = async {
            stream.write_all(bytes).await?;
            stream.flush().await
        };
        timeout(*patience, write).await.map_err(|_| io::Error::other("the client does not read the output"))?
    }
}

/// Keeps so many bytes of the start of both outputs.
#[derive(Clone, Copy)]
struct Start<'a>(&'a parking_lot::Mutex<Vec<u8>>, usize);

impl Sink for Start<'_> {
    async fn take(&mut self, bytes: &[u8]) -> io::Result<()> {
        let mut kept = self.0.lock();
        let room = self.1.saturating_sub(kept.len());
        kept.extend(bytes.iter().take(room));
        Ok(())
    }
}

fn pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    Ok(pipe_with(PipeFlags::CLOEXEC)?)
}

/// Copies until the source ends, or a wait for it outlasts `silence`.
async fn copy<F: Future<Output = ()>>(
    source: &Channel,
    mut sink: impl Sink,
    silence: impl Fn() -> F,
) -> io::Result<()> {
    let mut buffer = vec![0; CHUNK];
    loop {
        let length = tokio::select! {
            biased;
            length = source.read(&mut buffer) => length?,
            () = silence() => 0,
        };
        if length == 0 {
            return Ok(());
        }
        sink.take(&buffer[..length]).await?;
    }
}

/// Returns when the client's input ends. What the process no longer takes is dropped, so the client never blocks.
async fn feed(mut input: Input, sink: Option<&Channel>) {
    let mut buffer = vec![0; CHUNK];
    while let Ok(length @ 1..) = input.read(&mut buffer).await {
        if let Some(sink) = sink {
            _ = sink.write_all(&buffer[..length]).await;
        }
    }
}

/// Never returns.
async fn resize<T>(terminal: Option<&Channel>, mut sizes: Option<mpsc::Receiver<TerminalSize>>) -> T {
    while let Some(sizes) = &mut sizes
        && let Some((ws_col, ws_row)) = sizes.recv().await
    {
        if let Some(terminal) = terminal {
            _ = rustix::termios::tcsetwinsize(
                terminal.descriptor(),
                Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 },
            );
        }
    }
    pending().await
}

pub(super) async fn exec(container: &Container, arguments: &[String], streams: Streams) -> io::Result<i32> {
    let Streams { stdin, stdout, stderr, tty, mut sizes } = streams;
    let mut size = None;
    if let Some(sizes) = sizes.as_mut().filter(|_| tty) {
        size = timeout(FIRST_SIZE, sizes.recv()).await.ok().flatten();
    }
    let command = Command { arguments: arguments.to_vec(), terminal: tty.then_some(size.unwrap_or_default()) };
    let mut execution = Execution::start(container, &command, stdin.is_some()).await?;
    let (input, terminal) = (execution.input.take(), execution.terminal.as_ref());
    let feeding = async {
        if let Some(stdin) = stdin {
            feed(stdin, input.as_ref().or(terminal)).await;
        }
        drop(input);
        pending().await
    };
    tokio::select! {
        code = execution.finish(Client(stdout, Duration::MAX), Client(stderr, Duration::MAX)) => code,
        never = feeding => never,
        never = resize(terminal, sizes) => never,
    }
}

pub(super) async fn run(
    container: &Container,
    arguments: &[String],
    patience: Duration,
    most: usize,
) -> io::Result<Option<(i32, Vec<u8>)>> {
    let (command, output) = (Command { arguments: arguments.to_vec(), terminal: None }, Default::default());
    let running = async {
        let execution = Execution::start(container, &command, false).await?;
        execution.finish(Start(&output, most), Start(&output, most)).await
    };
    let code = timeout(patience, running).await.ok().transpose()?;
    Ok(code.map(|code| (code, output.into_inner())))
}

pub(super) async fn attach(container: &Container, streams: Streams) -> io::Result<()> {
    let (sandbox, id, record) = (&container.sandbox.files, &container.files.id, &container.record);
    let ((stdout, its_stdout), (stderr, its_stderr)) = (pipe()?, pipe()?);
    let carried = [its_stdout.as_fd(), its_stderr.as_fd()];
    let input = demand(sandbox, Request::Attach { container: id.clone() }, &carried).await?.handed;
    drop((its_stdout, its_stderr));
    let (stdout, stderr) = (Channel::new(stdout)?, Channel::new(stderr)?);
    let input = input.filter(|_| record.tty || streams.stdin.is_some()).map(Channel::new).transpose()?;
    let (terminal, input) = if record.tty { (input, None) } else { (None, input) };

    // With `stdinOnce` this client's copy becomes the only one, so the input ends however the client goes away.
    if record.stdin_once && input.is_some() {
        ask(sandbox, Request::CloseInput { container: id.clone() }, &[]).await?;
    }

    let feeding = async {
        let Some(stdin) = streams.stdin else { return pending().await };
        feed(stdin, input.as_ref().or(terminal.as_ref())).await;
        drop(input);
        // Otherwise the end of the client's input only detaches it.
        if record.stdin_once && !record.tty { pending().await } else { Ok(()) }
    };
    let copying = async {
        let (first, second) = (Client(streams.stdout, STALL), Client(streams.stderr, STALL));
        tokio::try_join!(copy(&stdout, first, pending), copy(&stderr, second, pending)).map(drop)
    };
    tokio::select! {
        outcome = copying => outcome,
        outcome = feeding => outcome,
        never = resize(terminal.as_ref(), streams.sizes) => never,
    }
}

pub(super) async fn connect(sandbox: &Sandbox, port: u16) -> io::Result<Connection> {
    let dial = async |address: IpAddr| {
        let socket = demand(&sandbox.files, Request::Socket { ipv6: address.is_ipv6() }, &[]).await?.handed;
        let socket = socket.ok_or_else(|| io::Error::other("the pod's supervisor gave no socket"))?;
        TcpSocket::from_std_stream(socket.into()).connect((address, port).into()).await
    };
    let stream: TcpStream = match dial(Ipv4Addr::LOCALHOST.into()).await {
        Ok(stream) => stream,
        Err(first) => {
            let second = dial(Ipv6Addr::LOCALHOST.into()).await;
            second.or(Err(first)).cannot(format_args!("connect to port {port} in the pod"))?
        }
    };
    stream.set_nodelay(true)?;
    let (input, output) = stream.into_split();
    Ok(Connection { input: Box::pin(input), output: Box::pin(output) })
}
