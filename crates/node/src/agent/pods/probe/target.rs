//! The container that a probe or a hook is aimed at, and the ways to reach it.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use setpoint_api::IntOrString;
use setpoint_api::core::v1::{HTTPGetAction, Probe, ProbeHandler};
use setpoint_runtime::Runtime;
use tokio::net::TcpStream;

use super::{grpc, http};
use crate::agent::launch::expand::expand;
use crate::agent::pods::member::Member;
use crate::agent::pods::memory::seconds;

/// The most of a command's output that is kept for an Event.
const MOST_OUTPUT: usize = 10 * 1024;

/// The result of one probe, with the words for an Event.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Finding {
    Passed,
    /// It passed, but perhaps not for the reason that its author meant.
    Doubtful(String),
    Failed(String),
    /// It could not be run, which says nothing of the container.
    Unknown(String),
}

pub(in crate::agent::pods) struct Target {
    pub(in crate::agent::pods) runtime: Arc<dyn Runtime>,
    pub(in crate::agent::pods) member: Arc<Member>,
    pub(in crate::agent::pods) id: String,
    /// The pod's first address.
    pub(in crate::agent::pods) address: Option<IpAddr>,
}

/// A host's name or address, and a port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Place {
    pub(super) host: String,
    pub(super) port: u16,
}

impl Place {
    pub(super) async fn connect(&self) -> Result<TcpStream, String> {
        let stream = TcpStream::connect((self.host.as_str(), self.port)).await;
        let stream = stream.map_err(|error| format!("cannot connect to {self}: {}", error.kind()))?;
        // Without it, a probe is only slower.
        let _ = stream.set_nodelay(true);
        Ok(stream)
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(formatter, "[{host}]:{port}") } else { write!(formatter, "{host}:{port}") }
    }
}

impl Target {
    pub(super) async fn probe(&self, probe: &Probe) -> Finding {
        let (handler, timeout) = (&probe.probe_handler, seconds(probe.timeout_seconds.max(1)));
        if let Some(exec) = &handler.exec {
            return self.exec(&exec.command, timeout).await;
        }
        match tokio::time::timeout(timeout, self.dial(handler)).await {
            Ok(finding) => finding.unwrap_or_else(Finding::Unknown),
            Err(_) => Finding::Failed(format!("no answer within {timeout:?}")),
        }
    }

    /// An error is a fault of the probe, and not of the container.
    async fn dial(&self, handler: &ProbeHandler) -> Result<Finding, String> {
        let finding = if let Some(get) = &handler.http_get {
            http::get(self.place(&get.host, &get.port)?, get, "kube-probe").await.map(http::Answer::finding)
        } else if let Some(tcp) = &handler.tcp_socket {
            self.place(&tcp.host, &tcp.port)?.connect().await.map(|_| Finding::Passed)
        } else if let Some(call) = &handler.grpc {
            grpc::check(&self.place("", &call.port.into())?, call.service.as_deref().unwrap_or_default()).await
        } else {
            return Err("it has no handler".into());
        };
        Ok(finding.unwrap_or_else(Finding::Failed))
    }

    async fn exec(&self, command: &[String], timeout: Duration) -> Finding {
        // As in Kubernetes, only what the spec spells out is filled in, so that no secret lands in a command line.
        let env = &self.member.spec.env;
        let value_of = |name: &str| env.iter().rfind(|variable| variable.name == name).map(|it| it.value.as_str());
        let command = match command.iter().map(|word| expand(word, value_of)).collect::<Result<Vec<_>, _>>() {
            Ok(command) => command,
            Err(error) => return Finding::Unknown(format!("a word of its command {error}")),
        };
        match self.runtime.run(&self.id, &command, timeout, MOST_OUTPUT).await {
            Ok(Some((0, _))) => Finding::Passed,
            Ok(Some((code, output))) if output.is_empty() => Finding::Failed(format!("the command exited with {code}")),
            Ok(Some((_, output))) => Finding::Failed(String::from_utf8_lossy(&output).into_owned()),
            Ok(None) => Finding::Failed(format!("command timed out after {timeout:?}")),
            Err(error) => Finding::Unknown(error.to_string()),
        }
    }

    /// Sends a hook's request, and waits for an answer of any sort.
    pub(in crate::agent::pods) async fn notify(&self, get: &HTTPGetAction) -> Result<(), String> {
        http::get(self.place(&get.host, &get.port)?, get, "kube-lifecycle").await.map(drop)
    }

    fn place(&self, host: &str, port: &IntOrString) -> Result<Place, String> {
        let number = match port {
            IntOrString::Int(number) => Some(*number),
            IntOrString::String(name) => {
                let named = self.member.spec.ports.iter().find(|port| port.name == *name);
                named.map(|port| port.container_port).or_else(|| name.parse().ok())
            }
        };
        let number = number.and_then(|number| u16::try_from(number).ok()).filter(|number| *number != 0);
        let port = number.ok_or_else(|| format!("the container has no port {port}"))?;
        let host =
            if host.is_empty() { self.address.ok_or("the pod has no address")?.to_string() } else { host.into() };
        Ok(Place { host, port })
    }
}
