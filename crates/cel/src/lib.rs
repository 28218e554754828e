//! The Common Expression Language, as Kubernetes 1.34 has it.
//!
//! A [`Shape`] says what a variable holds and how large it can be. An [`Environment`] declares variables, and compiles
//! text into a type-checked [`Program`].

mod check;
mod environment;
mod error;
pub mod environments;
mod shape;
mod syntax;
mod types;

pub use environment::{Environment, Program};
pub use error::CompileError;
pub use shape::{Field, Form, ListKind, Shape};
pub use types::Type;
