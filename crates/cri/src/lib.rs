//! containerd and CRI-O as a container runtime.

#![cfg(target_os = "linux")]
