//! What a process tells of itself.
//!
//! - [`metrics`] are families of series, each with a limit on how many it has. An API server has a set of its own, and
//!   the client side shares the process's.
//! - A [`trace`] is a tree of spans. The current one travels with a task, in a request's `traceparent` header, and from
//!   a write to those who watch it in the watch's event. It is off until the program turns it on, and then costs a
//!   span's ids unless that is sampled.
//! - The JSON [`log`] gives each line the current span's ids.

#![warn(missing_docs)]

pub mod log;
pub mod metrics;
pub mod trace;
