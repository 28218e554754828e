//! Chores for Setpoint's developers.

fn main() {}
