//! Setpoint's node agent.
