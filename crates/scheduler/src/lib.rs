//! Setpoint's pod scheduler.
