//! The protocols of exec, attach and port-forward, over SPDY and WebSocket.
//!
//! ```text
//! an upgraded HTTP connection ─┬─ spdy       numbered streams, each opened with headers
//!                              └─ channels   WebSocket messages, each led by a channel's number
//! ```
//!
//! Either carries several byte pipes. A command has one for each of its input, outputs, terminal size and final
//! status. A forwarded connection has one for its data and one for its error. The [`server`] turns those into the
//! runtime's [`Streams`](setpoint_runtime::Streams) and [`Connection`](setpoint_runtime::Connection), and the
//! [`client`] turns them back, so one after the other translates between protocols.
//!
//! Kubernetes uses no flow control within a connection. Every queue here is bounded, so a pipe that is not read holds
//! up the others on its connection, and in the end the sender.

mod channels;
pub mod client;
mod link;
mod pipe;
pub mod server;
mod spdy;
mod status;
#[cfg(test)]
mod tests;

use std::io;

use tokio::io::{AsyncRead, AsyncWrite};

const SPDY: &str = "SPDY/3.1";
/// The header that lists, and then names, what is spoken over SPDY.
const PROTOCOL_HEADER: &str = "x-stream-protocol-version";
const COMMAND_V4: &str = "v4.channel.k8s.io";
const COMMAND_V5: &str = "v5.channel.k8s.io";
const PORT_FORWARD: &str = "portforward.k8s.io";

/// A connection that HTTP is done with.
pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Socket for T {}

/// Why a stream did not run to its end.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No stream was set up.
    #[error("cannot open a stream: {0}")]
    Unopened(String),
    /// The connection broke, or the other side did not keep to the protocol.
    #[error("the stream broke: {0}")]
    Broken(#[from] io::Error),
    /// The other side's own account of why it could not run the command.
    #[error("{0}")]
    Remote(String),
}

fn invalid(why: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}
