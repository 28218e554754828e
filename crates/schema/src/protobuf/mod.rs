//! Kubernetes' protobuf encoding, straight between typed values and bytes.
//!
//! [`encode`] and [`decode`] deal in bare messages. A request or reply wraps one in an [`Envelope`], and a watch wraps
//! each envelope in a frame.

mod framing;
mod read;
pub(crate) mod wire;
mod write;

pub use framing::{
    Envelope, list_item_size, write_list_head, write_list_item_prefix, write_list_tail, write_watch_frame,
};
pub use read::{decode, decode_within};
pub use write::encode;

use crate::MAX_DEPTH;

/// Bytes that are not the expected message.
#[derive(Debug, thiserror::Error)]
#[error("{path}{}{cause}", if path.is_empty() { "" } else { ": " })]
pub struct Error {
    path: String,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Cause {
    #[error("the data does not start with the protobuf prefix \"k8s\\0\"")]
    NoPrefix,
    #[error("the message ends in the middle of a field")]
    Truncated,
    #[error("a number is longer than ten bytes")]
    LongNumber,
    #[error("a field has an invalid tag")]
    InvalidTag,
    #[error("the field has the wrong wire type")]
    WrongWireType,
    #[error("nested more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("{0}")]
    InvalidValue(String),
}

impl Error {
    fn invalid(reason: impl ToString) -> Self {
        Cause::InvalidValue(reason.to_string()).into()
    }

    /// The same error, as the message that holds the field `name` sees it.
    fn within(mut self, name: &str) -> Self {
        let dot = if name.is_empty() || self.path.is_empty() { "" } else { "." };
        self.path = format!("{name}{dot}{}", self.path);
        self
    }
}

impl From<Cause> for Error {
    fn from(cause: Cause) -> Self {
        Self { path: String::new(), cause }
    }
}

#[cfg(test)]
mod tests;
