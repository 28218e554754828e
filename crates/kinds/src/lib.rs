//! Defaults, validation, life cycle and columns of Kubernetes' built-in kinds.
