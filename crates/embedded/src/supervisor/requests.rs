//! What a supervisor does for each of the agent's requests.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::thread::UnshareFlags;
use setpoint_runtime::cgroup::Cgroup;
use setpoint_runtime::{Namespaces, Share};

use super::container::Container;
use super::spawn::{self, Processes};
use super::{Awaits, Copy, Supervisor};
use crate::error::Context;
use crate::process::{self, Stdio};
use crate::protocol::{self, Launch, Reply, Report, Request, VERSION, Versioned};
use crate::records::SandboxFiles;
use crate::sys;

enum Outcome {
    Done,
    Absent,
    Handing(OwnedFd),
    /// The client is told that it is done, and hears more later.
    Following(Awaits),
    /// The client is answered later.
    Pending(Awaits),
}

impl Supervisor<'_> {
    pub(super) fn serve(&mut self, index: usize) {
        let client = &mut self.clients[index];
        if client.awaits != Awaits::Turn {
            return client.hang_up();
        }
        let outcome = match protocol::receive(&client.socket) {
            Ok(Some((Versioned { version: VERSION, request }, carried))) => self.carry_out(request, carried),
            Ok(None) => return client.hang_up(),
            Ok(Some(_)) | Err(_) => Err(io::Error::other(format!(
                "the pod's supervisor speaks version {VERSION}, and does not know this request: recreate the pod"
            ))),
        };
        let client = &mut self.clients[index];
        let (reply, handed, awaits) = match outcome {
            Ok(Outcome::Done) => (Reply::Done, None, Awaits::Nothing),
            Ok(Outcome::Absent) => (Reply::Absent, None, Awaits::Nothing),
            Ok(Outcome::Handing(handed)) => (Reply::Done, Some(handed), Awaits::Nothing),
            Ok(Outcome::Following(awaits)) => (Reply::Done, None, awaits),
            Ok(Outcome::Pending(awaits)) => return client.awaits = awaits,
            Err(error) => (Reply::Failed(error.to_string()), None, Awaits::Nothing),
        };
        _ = protocol::send(&client.socket, &reply, handed.as_ref().map(AsFd::as_fd).as_slice());
        client.awaits = awaits;
    }

    fn carry_out(&mut self, request: Request, carried: Vec<OwnedFd>) -> io::Result<Outcome> {
        match request {
            Request::Prepare { files, namespaces, hostname, cgroup } => {
                self.prepare(&files, &namespaces, &hostname, &cgroup)?;
            }
            Request::Tune(settings) => {
                for (name, value) in settings {
                    let step = format_args!("set the sysctl {} to {value}", name.display());
                    fs::write(Path::new("/proc/sys").join(&name), &value).cannot(step)?;
                }
            }
            Request::NetworkNamespace => return Ok(Outcome::Handing(File::open("/proc/self/ns/net")?.into())),
            Request::Socket { ipv6 } => {
                let family = if ipv6 { AddressFamily::INET6 } else { AddressFamily::INET };
                let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
                return Ok(Outcome::Handing(rustix::net::socket_with(family, SocketType::STREAM, flags, None)?));
            }
            Request::Watch => return Ok(Outcome::Following(Awaits::Changes)),
            Request::Start(launch) => return self.start(launch),
            Request::Signal { container, signal } => match self.container(&container) {
                Some(container) if container.is_alive() => sys::signal(container.pid, signal),
                Some(_) => {}
                None => return Ok(Outcome::Absent),
            },
            Request::ReopenLog { container } => match self.container(&container) {
                Some(container) => container.reopen_log()?,
                None => return Ok(Outcome::Absent),
            },
            Request::Exec { container } => return self.exec(&container, &carried),
            Request::Attach { container } => return self.attach(&container, carried),
            Request::CloseInput { container } => {
                self.container(&container).into_iter().for_each(|container| container.input = None);
            }
            Request::Quit => self.quitting = true,
        }
        Ok(Outcome::Done)
    }

    fn container(&mut self, id: &str) -> Option<&mut Container> {
        self.containers.iter_mut().find(|container| container.id() == id)
    }

    fn running(&self, id: &str) -> Option<&Container> {
        self.containers.iter().find(|it| it.id() == id && it.is_alive() && it.reports.is_none())
    }

    /// The supervisor enters the namespaces itself, so its children are born in them and nothing else need hold them.
    fn prepare(
        &mut self,
        files: &SandboxFiles,
        wanted: &Namespaces,
        hostname: &str,
        cgroup: &Cgroup,
    ) -> io::Result<()> {
        let mut new = UnshareFlags::empty();
        new.set(UnshareFlags::NEWNET | UnshareFlags::NEWUTS, !wanted.host_network);
        new.set(UnshareFlags::NEWIPC, !wanted.host_ipc);
        self.spawner.0.unshare(new).cannot("make the pod's namespaces")?;
        if !wanted.host_network && !hostname.is_empty() {
            rustix::system::sethostname(hostname.as_bytes()).cannot(format_args!("set the host name {hostname}"))?;
        }
        if wanted.processes == Share::Pod {
            let (reports, reporter) = protocol::pair()?;
            let hold = |child: process::Child<'_>| process::hold_namespace(child, &files.root());
            self.init = Some(self.spawner.spawn(cgroup, Processes::New, reporter.as_fd(), &[], hold)?);
            drop(reporter);
            // No container may join it before it has given up its rights. None runs yet, so waiting stalls nothing.
            if let Some((Report::Failed(text) | Report::Refused(text), _)) = protocol::receive(reports)? {
                return Err(io::Error::other(text));
            }
        }
        Ok(())
    }

    fn start(&mut self, launch: Launch) -> io::Result<Outcome> {
        let processes = match &launch.processes {
            Share::Own => Some(Processes::New),
            Share::Host => Some(Processes::Host),
            Share::Pod => self.init.map(Processes::Of),
            Share::Container(id) => self.running(id).map(|target| Processes::Of(target.pid)),
        };
        let processes =
            processes.ok_or_else(|| io::Error::other("the processes that it is to share are not running"))?;
        let container = Container::start(&self.spawner, launch, processes)?;
        let awaits = Awaits::Start(container.pid);
        self.containers.push(container);
        Ok(Outcome::Pending(awaits))
    }

    fn exec(&self, id: &str, carried: &[OwnedFd]) -> io::Result<Outcome> {
        let Some(container) = self.running(id) else { return Ok(Outcome::Absent) };
        let [reporter, command, stdout, stderr, stdin @ ..] = carried else {
            return Err(io::Error::other("the request lacks its descriptors"));
        };
        let stdio = Stdio { input: stdin.first().map(AsFd::as_fd), outputs: [stdout.as_fd(), stderr.as_fd()] };
        let (target, launch) = (spawn::handle(container.pid)?, &container.launch);
        let kept = [stdio.descriptors(), vec![command.as_fd(), target.as_fd()]].concat();
        let membership = fs::read_to_string(format!("/proc/{}/cgroup", container.pid.as_raw_nonzero()))?;
        let cgroup = launch.cgroup.beside_member(&membership);
        let pid = self.spawner.spawn(&cgroup, Processes::Of(container.pid), reporter.as_fd(), &kept, |child| {
            process::join(child, &launch.files, target.as_fd(), command.as_fd(), &stdio)
        })?;
        Ok(Outcome::Following(Awaits::End(pid)))
    }

    fn attach(&mut self, id: &str, pipes: Vec<OwnedFd>) -> io::Result<Outcome> {
        let Some(container) = self.running(id) else { return Ok(Outcome::Absent) };
        let (container, input) = (container.pid, container.input.as_ref().map(OwnedFd::try_clone).transpose()?);
        for (stream, pipe) in pipes.into_iter().enumerate() {
            rustix::io::ioctl_fionbio(&pipe, true)?;
            self.copies.push(Copy { container, stream, pipe: Some(pipe), unsent: Vec::new() });
        }
        Ok(input.map_or(Outcome::Done, Outcome::Handing))
    }
}
