//! Choosing objects by their labels or fields.

mod fields;
mod labels;

pub use fields::{FieldRequirement, FieldSelector};
pub use labels::{Operator, Requirement, Selector};

use crate::names::NameError;

/// What is wrong with a selector.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SelectorError {
    /// Its text does not follow the grammar.
    #[error("found {found:?}, expected {expected}")]
    Syntax {
        /// The word at fault; empty at the end of the text.
        found: String,
        /// What could stand there.
        expected: &'static str,
    },
    /// No label could have this key.
    #[error("the label key {0:?} {1}")]
    Key(String, NameError),
    /// No label could have this value.
    #[error("the label value {0:?} {1}")]
    Value(String, NameError),
    /// The values do not suit the operator.
    #[error("the operator for {0:?} takes {1}")]
    Values(String, &'static str),
    /// A `matchExpressions` entry has no such operator.
    #[error("{0:?} is not one of the operators In, NotIn, Exists and DoesNotExist")]
    Operator(String),
}
