//! Setpoint's own container runtime.

#![cfg(target_os = "linux")]
