//! Kubernetes, rewritten in Rust as one small binary.

fn main() {}
