//! The Common Expression Language, as Kubernetes 1.34 has it.
//!
//! A [`Shape`] says what a variable holds and how large it can be. An [`Environment`] declares variables, and compiles
//! text into a type-checked [`Program`], whose worst cost can be estimated. [`Bindings`] give the variables their
//! [`Value`]s, which borrow from JSON, and a program runs over them within a [`Budget`].
//!
//! ```
//! use setpoint_cel::{Bindings, Budget, Environment, Form, Shape, Value};
//!
//! let shape = Shape::object([("replicas", Shape::new(Form::Int))]);
//! let program = Environment::default().with("self", &shape).compile("self.replicas % 2 == 1")?;
//! let object = serde_json::json!({"replicas": 3});
//! let mut bindings = Bindings::default().with("self", Value::from_json(&object, &shape)?);
//! assert_eq!(program.evaluate(&mut bindings, &mut Budget::default())?.as_bool(), Some(true));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! **Invariant:** no I/O and no clock. Every expression ends, in bounded time, stack and memory.

mod check;
mod cost;
mod environment;
pub mod environments;
mod error;
mod evaluate;
mod library;
pub mod re2;
pub mod schema;
mod shape;
mod syntax;
mod types;
mod value;

pub use cost::{Budget, MAX_COST};
pub use environment::{Environment, Program};
pub use error::{CompileError, EvalError};
pub use evaluate::Bindings;
pub use library::authorizer::{AccessCheck, Decision};
pub use library::time::parse_duration;
pub use shape::{Field, Form, ListKind, Shape};
pub use types::Type;
pub use value::{Value, bulk};
