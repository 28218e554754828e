//! Setpoint's node agent.

pub mod simulated;
