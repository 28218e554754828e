//! The language of Blueprints, which is that of kro 0.9's ResourceGraphDefinitions.
//!
//! A Blueprint's `spec` is parsed into a [`Draft`], which tells the kinds that it uses. Given their schemas, it
//! compiles into a [`Graph`]: the definition of a new kind, and typed [`Node`]s in the order of their creation. An
//! [`Evaluation`] takes one instance through the nodes: it says what each [`Want`]s, is told what is there, and answers
//! with its [`Readiness`].
//!
//! **Invariant:** no I/O. Only a Blueprint's own text is parsed, so an instance and the observed objects are only data.
//!
//! **Invariant:** no message quotes a value from an instance or an observed object, except the name of an object.

mod conditions;
mod definition;
mod draft;
mod evaluation;
mod fit;
mod graph;
mod limits;
mod order;
mod plural;
mod problem;
mod render;
mod shapes;
mod simple;
mod status;
mod template;
mod text;

pub use conditions::Conditions;
pub use draft::Draft;
pub use evaluation::{Evaluation, Readiness, Status, Want};
pub use graph::{Graph, Node, Served};
pub use limits::MAX_COLLECTION;
pub use problem::Problem;
