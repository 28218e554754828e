//! Kubernetes' built-in controllers.
