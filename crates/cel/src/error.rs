//! Why an expression does not compile, or has no value.

/// An expression that cannot be parsed, or whose types do not fit.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {column}: {message}")]
pub struct CompileError {
    /// Counted from 1.
    pub line: usize,
    /// Counted from 1, in characters.
    pub column: usize,
    /// What is wrong there.
    pub message: String,
}

/// A [`CompileError`] whose place is still a byte offset.
#[derive(Debug)]
pub(crate) struct Flaw {
    at: usize,
    message: String,
}

impl Flaw {
    pub(crate) fn new(at: usize, message: impl Into<String>) -> Self {
        Self { at, message: message.into() }
    }

    pub(crate) fn locate(self, source: &str) -> CompileError {
        let before = source.get(..self.at).unwrap_or(source);
        let column = before.chars().rev().take_while(|letter| *letter != '\n').count() + 1;
        CompileError { line: before.matches('\n').count() + 1, column, message: self.message }
    }
}
