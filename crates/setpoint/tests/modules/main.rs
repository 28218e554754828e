//! Modules, on the real program, with the real tofu in real containers.
//!
//! These need root, what `testbed` names, `git`, and conda-forge's `opentofu` on `PATH` with its
//! `terraform-provider-kubernetes` in the same prefix. So they run only when asked for:
//! `cargo test --test modules -- --ignored`. No test depends on how long anything takes.

#![cfg(test)]
#![cfg(target_os = "linux")]

mod approval;
mod destroying;
mod faults;
mod life;
mod platform;
mod site;
