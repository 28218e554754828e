//! What is wrong with a Blueprint, and where.

use crate::limits::MAX_PROBLEMS;

/// One mistake in a Blueprint's spec.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{path}: {message}")]
pub struct Problem {
    /// Such as `resources[web].template.spec.replicas`.
    pub path: String,
    /// What is wrong there.
    pub message: String,
}

#[derive(Default)]
pub(crate) struct Problems(Vec<Problem>);

impl Problems {
    pub(crate) fn add(&mut self, path: &str, message: impl ToString) {
        let problem = Problem { path: path.to_owned(), message: format!("{:.500}", message.to_string()) };
        if self.0.len() < MAX_PROBLEMS && !self.0.contains(&problem) {
            self.0.push(problem);
        }
    }

    /// `value`, unless there are problems.
    pub(crate) fn or<T>(self, value: T) -> Result<T, Vec<Problem>> {
        if self.0.is_empty() { Ok(value) } else { Err(self.0) }
    }
}

/// The path of a field. Every expression keeps its own, so a long key is cut short.
pub(crate) fn below(path: &str, key: &str) -> String {
    if path.is_empty() { format!("{key:.100}") } else { format!("{path}.{key:.100}") }
}
