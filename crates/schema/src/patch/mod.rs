//! The three patch formats that need no field ownership.
//!
//! Each function changes its target in place, and returns what field validation should report about the patch itself:
//! the first 100 repeated keys. After an error the target may be half changed, so discard it.

mod lists;
mod operations;
pub(crate) mod parse;
mod strategic;

use serde_json::Value;
use setpoint_api::json::Stray;

pub use operations::json;
pub use strategic::strategic;

/// Why a patch was refused. Each variant names the HTTP status that Kubernetes gives it.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PatchError {
    /// It is not a patch of its format: 400.
    #[error("{0}")]
    Malformed(String),
    /// It does not fit the object: 422.
    #[error("{0}")]
    Inapplicable(String),
    /// It asks for too much work: 413.
    #[error("{0}")]
    TooLarge(String),
    /// A strategic merge patch misuses a directive, or its list items cannot be matched: 500.
    #[error("{0}")]
    Unmergeable(String),
}

impl PatchError {
    /// The same error, saying `place` first.
    fn at(mut self, place: impl std::fmt::Display) -> Self {
        let (Self::Malformed(text) | Self::Inapplicable(text) | Self::TooLarge(text) | Self::Unmergeable(text)) =
            &mut self;
        *text = format!("{place}: {text}");
        self
    }
}

/// Applies a JSON merge patch (RFC 7386), which must be an object.
///
/// Unlike the RFC, Kubernetes also drops null entries from the objects in a list, unless the list replaces an object.
pub fn merge(target: &mut Value, patch: &[u8]) -> Result<Vec<Stray>, PatchError> {
    let (patch, strays) = parse::parse(patch)?;
    if !patch.is_object() {
        return Err(PatchError::Malformed("a merge patch must be a JSON object".into()));
    }
    merge_value(target, patch);
    Ok(strays)
}

fn merge_value(target: &mut Value, patch: Value) {
    match (target, patch) {
        (Value::Object(entries), Value::Object(patch)) => {
            for (key, value) in patch {
                match value {
                    Value::Null => _ = entries.remove(&key),
                    value => merge_value(entries.entry(key).or_insert(Value::Null), value),
                }
            }
        }
        (target, mut patch) => {
            if !target.is_object() {
                drop_nulls(&mut patch);
            }
            *target = patch;
        }
    }
}

/// Removes every entry whose value is null, at any depth.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(entries) => {
            entries.retain(|_, value| !value.is_null());
            entries.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// What is left of a limit, which keeps a small patch from costing much.
struct Budget(usize);

impl Budget {
    fn spend(&mut self, cost: usize) -> Option<()> {
        self.0 = self.0.checked_sub(cost)?;
        Some(())
    }
}

#[cfg(test)]
mod tests;
