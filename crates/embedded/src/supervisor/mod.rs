//! The small process that holds one sandbox's namespaces, and is its containers' parent.
//!
//! It has one thread and one `poll` loop, and waits for nothing else, so that no container or client can stall another.

mod container;
mod log;
mod requests;
mod spawn;
pub(crate) mod zygote;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use container::Container;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::SocketFlags;
use rustix::process::{Pid, Signal, WaitOptions};
use spawn::Spawner;

use crate::protocol::{self, Reply, Report};
use crate::records::Progress;
use crate::sys::{self, Constants, OneThread};

/// How much of an output is read at once.
const CHUNK: usize = 16 * 1024;
/// How soon after a wake-up the code that it used is unmapped again.
const REST: Duration = Duration::from_millis(500);

struct Supervisor<'a> {
    spawner: Spawner,
    listener: BorrowedFd<'a>,
    signals: OwnedFd,
    clients: Vec<Client>,
    containers: Vec<Container>,
    copies: Vec<Copy>,
    /// The first process of the pod's PID namespace, if its containers share one.
    init: Option<Pid>,
    quitting: bool,
}

struct Client {
    socket: OwnedFd,
    awaits: Awaits,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Awaits {
    /// It has not sent its request yet.
    Turn,
    Changes,
    Start(Pid),
    End(Pid),
    Nothing,
}

/// One output of a container, on its way to an attached client.
struct Copy {
    container: Pid,
    stream: usize,
    /// `None` once the client has gone.
    pipe: Option<OwnedFd>,
    unsent: Vec<u8>,
}

/// What can wake the loop. Each list only grows while a round's events are handled, so the indexes hold.
#[derive(Clone, Copy)]
enum Source {
    Listener,
    Signals,
    Client(usize),
    Reports(usize),
    Output(usize, usize),
    Copy(usize),
}

impl<'a> Supervisor<'a> {
    fn new(thread: OneThread, listener: BorrowedFd<'a>) -> io::Result<Self> {
        rustix::process::setsid()?;
        rustix::thread::set_name(c"setpoint-pod")?;
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        sys::reset_signals(&[libc::SIGPIPE, libc::SIGHUP]);
        let signals = sys::signal_queue(&[libc::SIGCHLD, libc::SIGTERM])?;
        let (clients, containers, copies) = Default::default();
        Ok(Self {
            spawner: Spawner(thread),
            listener,
            signals,
            clients,
            containers,
            copies,
            init: None,
            quitting: false,
        })
    }

    fn run(mut self, constants: &Constants) -> io::Result<()> {
        let (mut buffer, mut rest) = ([0; CHUNK], None);
        loop {
            let is_resting = rest.take_if(|at| *at <= Instant::now()).is_some();
            let ready = self.wait(rest, is_resting.then_some(constants))?;
            rest.get_or_insert_with(|| Instant::now() + REST);
            for source in ready {
                match source {
                    Source::Listener => self.accept(),
                    Source::Signals => self.reap(),
                    Source::Client(index) => self.serve(index),
                    Source::Reports(index) => self.hear(index),
                    Source::Output(index, stream) => self.forward(index, stream, &mut buffer),
                    Source::Copy(index) => self.copies[index].flush(),
                }
            }
            self.sweep();
            if self.quitting && self.containers.is_empty() {
                match self.init {
                    Some(init) => sys::signal(init, libc::SIGKILL),
                    None => return Ok(()),
                }
            }
        }
    }

    fn wait(&self, until: Option<Instant>, unneeded: Option<&Constants>) -> io::Result<Vec<Source>> {
        let mut watched = vec![
            (Source::Listener, self.listener, PollFlags::IN),
            (Source::Signals, self.signals.as_fd(), PollFlags::IN),
        ];
        for (index, client) in self.clients.iter().enumerate() {
            watched.push((Source::Client(index), client.socket.as_fd(), PollFlags::IN));
        }
        for (index, copy) in self.copies.iter().enumerate() {
            let wanted = if copy.unsent.is_empty() { PollFlags::empty() } else { PollFlags::OUT };
            watched.extend(copy.pipe.as_ref().map(|pipe| (Source::Copy(index), pipe.as_fd(), wanted)));
        }
        for (index, container) in self.containers.iter().enumerate() {
            let reports = container.reports.as_ref();
            watched.extend(reports.map(|reports| (Source::Reports(index), reports.as_fd(), PollFlags::IN)));
            // A slow client slows a running container, as a slow terminal would.
            let behind = self.copies.iter().any(|copy| copy.container == container.pid && !copy.unsent.is_empty());
            for (stream, output) in container.outputs.iter().enumerate() {
                let output = output.as_ref().filter(|_| !(behind && container.is_alive()));
                watched
                    .extend(output.map(|output| (Source::Output(index, stream), output.source.as_fd(), PollFlags::IN)));
            }
        }
        let deadline = self.containers.iter().filter_map(Container::deadline).chain(until).min();
        let timeout = deadline.and_then(|at| Timespec::try_from(at.saturating_duration_since(Instant::now())).ok());
        let mut polled: Vec<_> = watched.iter().map(|(_, fd, wanted)| PollFd::from_borrowed_fd(*fd, *wanted)).collect();
        unneeded.inspect(|constants| constants.unmap());
        match poll(&mut polled, timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR | Errno::NOMEM) => {}
            Err(error) => return Err(error.into()),
        }
        let ready = watched.iter().zip(&polled).filter(|(_, polled)| !polled.revents().is_empty());
        Ok(ready.map(|((source, ..), _)| *source).collect())
    }

    fn accept(&mut self) {
        if let Ok(socket) = rustix::net::accept_with(self.listener, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK) {
            self.clients.push(Client { socket, awaits: Awaits::Turn });
        }
    }

    fn reap(&mut self) {
        let mut signal = [0; size_of::<libc::signalfd_siginfo>()];
        while rustix::io::read(&self.signals, &mut signal).is_ok() {
            // When the host shuts down, the containers' last words are still to be logged.
            self.quitting |= signal.starts_with(&libc::SIGTERM.to_ne_bytes());
        }
        while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
            let code = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal)).unwrap_or(255);
            if let Some(container) = self.containers.iter_mut().find(|it| it.pid == pid && it.is_alive()) {
                container.reaped(code);
            } else if self.init == Some(pid) {
                (self.init, self.quitting) = (None, true);
            } else {
                self.answer(Awaits::End(pid), &Reply::Ended(code));
            }
        }
    }

    fn hear(&mut self, index: usize) {
        if let Some(started) = self.containers[index].hear() {
            let reply = announce(&mut self.clients, &self.containers[index], started);
            self.answer(Awaits::Start(self.containers[index].pid), &reply);
        }
    }

    fn forward(&mut self, index: usize, stream: usize, buffer: &mut [u8]) {
        let container = &mut self.containers[index];
        let bytes = container.drain(stream, buffer);
        for copy in self.copies.iter_mut().filter(|copy| (copy.container, copy.stream) == (container.pid, stream)) {
            copy.unsent.extend_from_slice(bytes);
        }
    }

    /// Records the containers that have ended, and forgets whatever is finished.
    fn sweep(&mut self) {
        for mut container in std::mem::take(&mut self.containers) {
            let Some(exit) = container.exit() else {
                self.containers.push(container);
                continue;
            };
            let reply = match container.failure.take() {
                Some(Report::Refused(text)) => Reply::Refused(text),
                _ => announce(&mut self.clients, &container, Progress::Exited(exit)),
            };
            self.answer(Awaits::Start(container.pid), &reply);
        }
        let runs = |pid| self.containers.iter().any(|container| container.pid == pid);
        self.copies.retain(|copy| copy.pipe.is_some() && (runs(copy.container) || !copy.unsent.is_empty()));
        self.clients.retain(|client| client.awaits != Awaits::Nothing);
    }

    fn answer(&mut self, awaited: Awaits, reply: &Reply) {
        for client in self.clients.iter_mut().filter(|client| client.awaits == awaited) {
            _ = protocol::send(&client.socket, reply, &[]);
            client.awaits = Awaits::Nothing;
        }
    }
}

/// Notes a container's progress on disk, and then tells those who watch.
fn announce(clients: &mut [Client], container: &Container, progress: Progress) -> Reply {
    container.launch.files.note(&progress);
    let reply = Reply::Progress { container: container.id().to_owned(), progress };
    for client in clients.iter_mut().filter(|client| client.awaits == Awaits::Changes) {
        // One that has fallen behind is dropped. It comes back, and reads the disk.
        if protocol::send(&client.socket, &reply, &[]).is_err() {
            client.awaits = Awaits::Nothing;
        }
    }
    reply
}

impl Client {
    fn hang_up(&mut self) {
        if let Awaits::End(pid) = self.awaits {
            _ = rustix::process::kill_process(pid, Signal::KILL);
            _ = rustix::process::kill_process_group(pid, Signal::KILL);
        }
        self.awaits = Awaits::Nothing;
    }
}

impl Copy {
    /// With nothing to send, the pipe is ready only because its reader has gone.
    fn flush(&mut self) {
        match self.pipe.as_ref().map(|pipe| rustix::io::write(pipe, &self.unsent)) {
            Some(Ok(sent @ 1..)) => drop(self.unsent.drain(..sent)),
            Some(Err(Errno::AGAIN | Errno::INTR)) => {}
            _ => self.pipe = None,
        }
    }
}
