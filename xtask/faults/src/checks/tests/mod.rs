//! Each check catches its kind of bug, and none objects to a legal history.

mod model;
mod transcripts;

use super::{Promise, judge};
use crate::history::History;

fn broken(history: &History) -> Vec<Promise> {
    judge(history).unwrap().iter().map(|broken| broken.promise).collect()
}
