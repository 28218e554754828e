//! The ends of an exec, an attach and a forwarded port.

use std::pin::Pin;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;

pub type Input = Pin<Box<dyn AsyncRead + Send>>;
pub type Output = Pin<Box<dyn AsyncWrite + Send>>;

/// A caller's side of a process. What is `None` was not asked for.
#[derive(Default)]
pub struct Streams {
    pub stdin: Option<Input>,
    pub stdout: Option<Output>,
    /// `None` with a terminal, which has one output.
    pub stderr: Option<Output>,
    pub tty: bool,
    /// The terminal's size, as columns and rows, whenever it changes.
    pub sizes: Option<mpsc::Receiver<TerminalSize>>,
}

/// Columns and rows.
pub type TerminalSize = (u16, u16);

/// A connection to a port in a pod. Shutting `output` down ends that direction alone.
pub struct Connection {
    pub input: Input,
    pub output: Output,
}
