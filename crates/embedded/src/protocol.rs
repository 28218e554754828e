//! What the agent and a supervisor say to each other: JSON, in packets that can carry descriptors.
//!
//! A connection has one request. A supervisor outlives upgrades of the agent, so a change here must either be one that
//! older supervisors can ignore, or raise [`VERSION`].

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;

use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, SocketFlags, SocketType,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use setpoint_runtime::cgroup::Cgroup;
use setpoint_runtime::{Namespaces, Share};

use crate::records::{ContainerFiles, Progress, SandboxFiles};

pub(crate) const VERSION: u32 = 1;
const MOST_DESCRIPTORS: usize = 5;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Versioned<T> {
    pub(crate) version: u32,
    pub(crate) request: T,
}

/// The first answer is [`Reply::Done`], unless it is [`Reply::Failed`] or the request says otherwise.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    /// Makes the sandbox's namespaces.
    Prepare {
        files: SandboxFiles,
        namespaces: Namespaces,
        hostname: String,
        cgroup: Cgroup,
    },
    /// Writes files below `/proc/sys`.
    Tune(Vec<(PathBuf, String)>),
    /// The answer carries the network namespace.
    NetworkNamespace,
    /// The answer carries a TCP socket of the sandbox's network.
    Socket {
        ipv6: bool,
    },
    /// A [`Reply::Progress`] follows for each container that starts or ends.
    Watch,
    /// Answered with [`Reply::Progress`] or [`Reply::Refused`].
    Start(Launch),
    /// Answered with [`Reply::Absent`] if the container has no process.
    Signal {
        container: String,
        signal: i32,
    },
    ReopenLog {
        container: String,
    },
    /// Carries a socket for the process's [`Report`]s, a file with its [`Command`], its two outputs, and perhaps its
    /// input. [`Reply::Ended`] follows. Closing the connection kills the process.
    Exec {
        container: String,
    },
    /// Carries two pipes, for copies of the outputs. The answer carries the terminal or the input, if there is one.
    Attach {
        container: String,
    },
    CloseInput {
        container: String,
    },
    /// Has the supervisor end once its containers have.
    Quit,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Reply {
    Done,
    Absent,
    Failed(String),
    Refused(String),
    Progress { container: String, progress: Progress },
    Ended(i32),
}

/// What a supervisor needs to know of a container. Only the container's own process reads the recipe.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Launch {
    pub(crate) files: ContainerFiles,
    pub(crate) cgroup: Cgroup,
    pub(crate) log: PathBuf,
    pub(crate) stdin: bool,
    pub(crate) tty: bool,
    pub(crate) processes: Share,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Command {
    pub(crate) arguments: Vec<String>,
    /// The terminal's columns and rows, if there is to be one.
    pub(crate) terminal: Option<(u16, u16)>,
}

/// What a new process says before its program starts. The socket closes when it does.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Report {
    /// Carries the terminal's master side.
    Terminal,
    Failed(String),
    Refused(String),
}

pub(crate) fn socket(flags: SocketFlags) -> io::Result<OwnedFd> {
    Ok(rustix::net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags | SocketFlags::CLOEXEC, None)?)
}

pub(crate) fn pair() -> io::Result<(OwnedFd, OwnedFd)> {
    Ok(rustix::net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?)
}

pub(crate) fn send(socket: impl AsFd, message: &impl Serialize, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
    let packet = serde_json::to_vec(message)?;
    let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
    let mut control = SendAncillaryBuffer::new(&mut room);
    if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
        return Err(io::Error::other("a message carries too many descriptors"));
    }
    rustix::net::sendmsg(socket, &[IoSlice::new(&packet)], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// `None` means that the other side has closed. The socket's buffer limits a message's size.
pub(crate) fn receive<T: DeserializeOwned>(socket: impl AsFd) -> io::Result<Option<(T, Vec<OwnedFd>)>> {
    let (_, length) = rustix::net::recv(&socket, &mut [0_u8; 0], RecvFlags::PEEK | RecvFlags::TRUNC)?;
    if length == 0 {
        return Ok(None);
    }
    let mut packet = vec![0; length];
    let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
    let mut control = RecvAncillaryBuffer::new(&mut room);
    rustix::net::recvmsg(&socket, &mut [IoSliceMut::new(&mut packet)], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    let mut descriptors = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            descriptors.extend(rights);
        }
    }
    Ok(Some((serde_json::from_slice(&packet)?, descriptors)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_keep_their_bounds_and_descriptors() {
        let (near, far) = pair().unwrap();
        let (reader, writer) = rustix::pipe::pipe().unwrap();
        send(&near, &"x".repeat(50_000), &[]).unwrap();
        send(&near, &"second", &[writer.as_fd()]).unwrap();
        drop((near, writer));
        let (text, none) = receive::<String>(&far).unwrap().unwrap();
        assert_eq!((text.len(), none.len()), (50_000, 0));
        let (_, carried) = receive::<String>(&far).unwrap().unwrap();
        rustix::io::write(&carried[0], b"through").unwrap();
        assert_eq!(rustix::io::read(&reader, &mut [0; 16]), Ok(7));
        assert!(receive::<String>(&far).unwrap().is_none());
    }

    /// Supervisors of earlier releases read these very bytes.
    #[test]
    fn version_1_keeps_its_form() {
        let request = Versioned { version: VERSION, request: Request::Signal { container: "c".into(), signal: 15 } };
        let text = r#"{"version":1,"request":{"Signal":{"container":"c","signal":15}}}"#;
        assert_eq!(serde_json::to_string(&request).unwrap(), text);
    }
}
