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

/// Why an expression has no value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EvalError {
    /// An overflow, text that does not parse, and the like. Whatever it quotes of a value follows a colon.
    #[error("{0}")]
    Failed(String),
    /// A field, whose name is written in the expression, is not there.
    #[error("no such key: {0}")]
    NoField(Box<str>),
    /// An index or a key finds nothing, or a variable has not been given a value.
    #[error("{0}")]
    NoItem(Box<str>),
    /// A `dyn` value turned out to have a type that the operation does not take.
    #[error("no such overload: an operand has the wrong type")]
    NoOverload,
    /// The expression passed [`MAX_COST`](crate::MAX_COST), or the limit on the memory and steps that go with it.
    #[error("operation cancelled: actual cost limit exceeded")]
    TooCostly,
    /// The expressions that share a [`Budget`](crate::Budget) have used it up.
    #[error("the cost budget has run out")]
    OutOfBudget,
}

impl EvalError {
    /// Whether evaluation must stop. Other errors can be overruled, as in `1 / 0 == 1 || true`.
    pub fn is_fatal(&self) -> bool {
        matches!(self, Self::TooCostly | Self::OutOfBudget)
    }

    /// The message without what it quotes of the values, for readers who may not see those.
    pub fn without_values(&self) -> String {
        let before_colon = |text: &str| text.split(':').next().unwrap_or_default().to_owned();
        match self {
            Self::Failed(text) => before_colon(text),
            Self::NoItem(text) => before_colon(text),
            _ => self.to_string(),
        }
    }

    pub(crate) fn new(message: &str) -> Self {
        Self::Failed(message.to_owned())
    }

    /// `problem`, followed by the start of the text that has it.
    pub(crate) fn about(problem: &str, text: &str) -> Self {
        Self::Failed(format!("{problem}: {text:.100}"))
    }
}

pub(crate) type Outcome<T> = Result<T, EvalError>;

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
