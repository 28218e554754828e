//! Serving an exec or an attach.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::OptionFuture;
use setpoint_runtime::{Input, Output, Streams};
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;

use super::{Agreement, Outcome, V1, V2};
use crate::channels::Channels;
use crate::link::Link;
use crate::pipe::{Lossy, QUEUE, Reader};
use crate::spdy::{STREAM_TYPE, Session};
use crate::{Socket, status};

/// How long a client has to open the streams that it asked for.
const SETUP_TIMEOUT: Duration = Duration::from_secs(30);
const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const STATUS: u8 = 3;
const SIZES: u8 = 4;

/// What a request asks for in its query.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Wanted {
    pub stdin: bool,
    pub stdout: bool,
    /// It does not count with a terminal.
    pub stderr: bool,
    pub tty: bool,
}

impl Wanted {
    pub fn is_nothing(self) -> bool {
        !(self.stdin || self.stdout || (self.stderr && !self.tty))
    }
}

impl Agreement {
    /// Hands the client's streams to `run`, and tells the client how that ended.
    ///
    /// If the client goes away, `run` is dropped: at once, or if it has input, after a few seconds to finish that.
    pub async fn serve_command<F>(self, socket: impl Socket, wanted: Wanted, run: impl FnOnce(Streams) -> F)
    where
        F: Future<Output = Outcome>,
    {
        let wanted = Wanted { stderr: wanted.stderr && !wanted.tty, ..wanted };
        match self.is_websocket {
            true => self.command_over_websocket(socket, wanted, run).await,
            false => self.command_over_spdy(socket, wanted, run).await,
        }
    }

    async fn command_over_websocket<F>(self, socket: impl Socket, wanted: Wanted, run: impl FnOnce(Streams) -> F)
    where
        F: Future<Output = Outcome>,
    {
        let readable = wanted.stdin.then_some(STDIN).into_iter().chain(wanted.tty.then_some(SIZES));
        let mut channels = Channels::start(socket, self.framing(true), readable).await;
        let outputs = [wanted.stdout.then_some(STDOUT), wanted.stderr.then_some(STDERR)];
        // Clients take an empty message as the sign that the command is connected.
        channels.send(outputs[0].or(outputs[1]).unwrap_or(STATUS), Bytes::new()).await;
        let outputs = outputs.map(|channel| Some(Box::pin(Lossy(channels.writer(channel?))) as Output));
        let running = supervise(channels.reader(STDIN), outputs, wanted.tty, channels.reader(SIZES), run);
        let outcome = tokio::select! { outcome = running => outcome, () = abandoned(&channels.link, wanted) => return };
        if let Some(status) = self.status(&outcome) {
            channels.send(STATUS, status).await;
        }
        channels.close().await;
    }

    async fn command_over_spdy<F>(self, socket: impl Socket, wanted: Wanted, run: impl FnOnce(Streams) -> F)
    where
        F: Future<Output = Outcome>,
    {
        let Wanted { stdin, stdout, stderr, tty } = wanted;
        let resizes = tty && !matches!(self.protocol, V1 | V2);
        let all = [("error", true), ("stdin", stdin), ("stdout", stdout), ("stderr", stderr), ("resize", resizes)];
        let expected = Vec::from_iter(all.into_iter().filter(|(_, is_wanted)| *is_wanted).map(|(kind, _)| kind));
        let (session, mut opened) = Session::server(socket);
        let (mut readers, mut writers) = (HashMap::new(), HashMap::new());
        let gathering = async {
            while writers.len() < expected.len() {
                let stream = opened.recv().await?;
                if let Some(&kind) = expected.iter().find(|&&kind| kind == stream.header(STREAM_TYPE)) {
                    readers.insert(kind, stream.reader);
                    writers.insert(kind, stream.writer);
                }
            }
            Some(())
        };
        let Ok(Some(())) = tokio::time::timeout(SETUP_TIMEOUT, gathering).await else { return };
        let (input, sizes) = (readers.remove("stdin"), readers.remove("resize"));
        drop((opened, readers));
        let outputs = ["stdout", "stderr"].map(|kind| Some(Box::pin(Lossy(writers.get(kind)?.clone())) as Output));
        let running = supervise(input, outputs, tty, sizes, run);
        let outcome = tokio::select! { outcome = running => outcome, () = abandoned(&session.link, wanted) => return };
        if let Some((status, writer)) = self.status(&outcome).zip(writers.get_mut("error")) {
            let _ = writer.write_all(&status).await;
        }
        for writer in writers.values_mut() {
            let _ = writer.shutdown().await;
        }
        session.link.linger().await;
    }

    fn status(self, outcome: &Outcome) -> Option<Vec<u8>> {
        let is_structured = self.protocol.starts_with("v4.") || self.protocol.starts_with("v5.");
        Some(status::encode(outcome, is_structured)).filter(|status| !status.is_empty())
    }
}

async fn abandoned<M: Send + 'static>(link: &Link<M>, wanted: Wanted) {
    if wanted.stdin { link.long_lost().await } else { link.lost().await }
}

/// Runs the command, and meanwhile passes on the terminal's sizes.
async fn supervise<F: Future<Output = Outcome>>(
    stdin: Option<Reader>,
    [stdout, stderr]: [Option<Output>; 2],
    tty: bool,
    sizes: Option<Reader>,
    run: impl FnOnce(Streams) -> F,
) -> Outcome {
    let (sender, receiver) = mpsc::channel(QUEUE);
    let stdin = stdin.map(|reader| Box::pin(reader) as Input);
    let running = run(Streams { stdin, stdout, stderr, tty, sizes: sizes.is_some().then_some(receiver) });
    let resizing = async {
        OptionFuture::from(sizes.map(|reader| status::read_sizes(reader, sender))).await;
        std::future::pending().await
    };
    tokio::select! { outcome = running => outcome, outcome = resizing => outcome }
}
