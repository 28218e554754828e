//! Setpoint's nodes: the [`agent`], which runs real containers, and [`simulated`] ones, which run none.

#[cfg(target_os = "linux")]
pub mod agent;
mod lease;
pub mod simulated;
mod telling;
