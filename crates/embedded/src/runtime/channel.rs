//! The agent's end of a connection to a supervisor, or of a pipe or a terminal.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::SocketFlags;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::error::refusal;
use crate::protocol::{self, Reply, Request, VERSION, Versioned};
use crate::records::SandboxFiles;
use crate::sys;
use crate::teardown::dial;

/// How long a supervisor may take to answer. That includes mounting a container's volumes.
const PATIENCE: Duration = Duration::from_secs(120);

pub(super) struct Channel(AsyncFd<OwnedFd>);

pub(super) struct Answer {
    /// What follows the first reply comes here.
    pub(super) channel: Channel,
    pub(super) reply: Reply,
    pub(super) handed: Option<OwnedFd>,
}

/// Sends a request, and waits for the first reply. `None` means that the supervisor is gone.
pub(super) async fn ask(
    sandbox: &SandboxFiles,
    request: Request,
    carried: &[BorrowedFd<'_>],
) -> io::Result<Option<Answer>> {
    let Some(socket) = dial(sandbox, SocketFlags::NONBLOCK)? else { return Ok(None) };
    let channel = Channel::new(socket)?;
    Ok(match channel.exchange(&Versioned { version: VERSION, request }, carried).await? {
        None => None,
        Some((Reply::Failed(text), _)) => return Err(io::Error::other(text)),
        Some((Reply::Refused(text), _)) => return Err(refusal(text)),
        Some((reply, mut handed)) => Some(Answer { channel, reply, handed: handed.pop() }),
    })
}

/// As [`ask`], where the supervisor and the container that is named must be there.
pub(super) async fn demand(sandbox: &SandboxFiles, request: Request, carried: &[BorrowedFd<'_>]) -> io::Result<Answer> {
    match ask(sandbox, request, carried).await? {
        None => Err(io::Error::other("the pod's sandbox is not running")),
        Some(Answer { reply: Reply::Absent, .. }) => Err(io::Error::other("the container is not running")),
        Some(answer) => Ok(answer),
    }
}

fn is_hang_up(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset | io::ErrorKind::NotConnected)
}

impl Channel {
    pub(super) fn new(descriptor: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&descriptor, true)?;
        sys::register(descriptor).map(Self)
    }

    pub(super) fn descriptor(&self) -> &OwnedFd {
        self.0.get_ref()
    }

    pub(super) async fn exchange(
        &self,
        message: &(impl Serialize + Sync),
        carried: &[BorrowedFd<'_>],
    ) -> io::Result<Option<(Reply, Vec<OwnedFd>)>> {
        // Nothing else is in the socket, so there is room.
        match protocol::send(self.descriptor(), message, carried) {
            Err(error) if is_hang_up(&error) => return Ok(None),
            sent => sent?,
        }
        let answered = tokio::time::timeout(PATIENCE, self.receive()).await;
        answered.map_err(|_| io::Error::other("the pod's supervisor did not answer in 2 minutes"))?
    }

    /// `None` means that the other side has closed.
    pub(super) async fn receive<T: DeserializeOwned>(&self) -> io::Result<Option<(T, Vec<OwnedFd>)>> {
        match self.0.async_io(Interest::READABLE, |socket| protocol::receive(socket)).await {
            Err(error) if is_hang_up(&error) => Ok(None),
            received => received,
        }
    }

    pub(super) async fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = |source: &OwnedFd| match rustix::io::read(source, &mut *buffer) {
            // That is how a terminal ends.
            Err(Errno::IO) => Ok(0),
            read => Ok(read?),
        };
        self.0.async_io(Interest::READABLE, read).await
    }

    pub(super) async fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let mut ready = self.0.writable().await?;
            // A terminal that nobody holds stays ready for ever, and takes nothing.
            if ready.ready().is_write_closed() {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            if let Ok(written) = ready.try_io(|sink| Ok(rustix::io::write(sink, bytes)?)) {
                bytes = &bytes[written?..];
            }
        }
        Ok(())
    }
}
