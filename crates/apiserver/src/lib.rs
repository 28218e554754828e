//! Setpoint's Kubernetes API server.
