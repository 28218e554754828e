//! Which nodes and volumes suit a pod, for the scheduler and the controllers alike. It does no I/O.
//!
//! A DaemonSet must pick the nodes that the scheduler will accept, so both ask a [`NodeChoice`].

mod node_choice;
pub mod volumes;

pub use node_choice::NodeChoice;
