//! The `admissionregistration.k8s.io` group.

mod binding;
mod matching;
mod policy;
mod webhooks;

use setpoint_cel::{Environment, Type};

use crate::{Habits, Problems};

const HABITS: Habits = Habits { update_needs_version: true, ..Habits::USUAL };
const FAILURE_POLICIES: [&str; 2] = ["Fail", "Ignore"];

/// Checks that `source` is there and compiles, to one of the `wanted` types if any are given. Gives its type.
fn compile(source: &str, environment: &Environment, wanted: &[Type], at: &Problems) -> Type {
    if !at.present(source.trim()) {
        return Type::Dyn;
    }
    let compiled = environment.compile(source.trim()).map_err(|error| at.invalid(source, error));
    let Ok(found) = compiled.map(|program| program.result_type().clone()) else { return Type::Dyn };
    if let Some(first) = wanted.first().filter(|_| !wanted.contains(&found)) {
        at.invalid(source, format_args!("must evaluate to {first}, not {found}"));
    }
    found
}
