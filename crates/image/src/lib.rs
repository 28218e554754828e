//! Pulls, verifies and unpacks OCI images.

#![cfg(target_os = "linux")]
