//! How strategic merge tells list items apart, and in what order it leaves them.

use std::collections::{HashMap, HashSet};
use std::mem;

use serde_json::Value;

use super::PatchError;
use super::strategic::PATCH;
use crate::Schema;

/// Where each key first appears in a list.
pub(super) type Positions = HashMap<Value, usize>;

/// The field that identifies an item. Without one, the item is its own key.
#[derive(Clone, Copy)]
pub(super) struct Identity<'a>(pub(super) Option<&'a str>);

impl<'a> Identity<'a> {
    pub(super) fn of(list: &'a Schema) -> Self {
        Self(list.strategy.merge_key.as_deref())
    }

    pub(super) fn key(self, item: &Value) -> Result<&Value, PatchError> {
        let key = self.0.map_or(Some(item), |name| item.get(name));
        key.filter(|key| !key.is_object() && !key.is_array()).ok_or_else(|| {
            PatchError::Unmergeable(match self.0 {
                // kubectl users search for this wording.
                Some(name) => format!("an item does not contain declared merge key: {name}"),
                None => "the list has no merge key, so its items must be strings, numbers or booleans".into(),
            })
        })
    }

    pub(super) fn positions<'v>(self, items: impl IntoIterator<Item = &'v Value>) -> Result<Positions, PatchError> {
        let mut positions = Positions::new();
        for (position, item) in items.into_iter().enumerate() {
            positions.entry(self.key(item)?.clone()).or_insert(position);
        }
        Ok(positions)
    }

    /// Puts the items that the patch names in the `wanted` order, and weaves the others in among them. Such an item
    /// goes before a named one only if it came before it on the `server`.
    pub(super) fn arrange(
        self,
        items: Vec<Value>,
        wanted: &Positions,
        server: &Positions,
    ) -> Result<Vec<Value>, PatchError> {
        let (mut arranged, mut named, mut others) = (Vec::with_capacity(items.len()), Vec::new(), Vec::new());
        for item in items {
            let key = self.key(&item)?;
            let was_at = server.get(key);
            match wanted.get(key) {
                Some(wanted_at) => named.push((wanted_at, was_at, item)),
                None => others.push((was_at, item)),
            }
        }
        named.sort_by_key(|(wanted_at, ..)| *wanted_at);
        others.sort_by_key(|(was_at, _)| *was_at);
        let mut others = others.into_iter().peekable();
        for (_, was_at, item) in named {
            while let Some((_, other)) = others.next_if(|(other_at, _)| other_at.is_some() && *other_at < was_at) {
                arranged.push(other);
            }
            arranged.push(item);
        }
        arranged.extend(others.map(|(_, other)| other));
        Ok(arranged)
    }

    /// Checks that the items of `patch` all appear in `order`, and in that order.
    pub(super) fn check_follows(self, patch: &[Value], order: &[Value]) -> Result<(), PatchError> {
        let mut remaining = order.iter();
        for item in patch.iter().filter(|item| !order.is_empty() && item.get(PATCH).is_none()) {
            let key = self.key(item)?;
            if !remaining.any(|listed| self.key(listed) == Ok(key)) {
                return Err(PatchError::Unmergeable(format!("the item {key} is not where $setElementOrder puts it")));
            }
        }
        Ok(())
    }
}

/// Checks that `items` are of one JSON type, and not lists.
pub(super) fn check_alike<'v>(mut items: impl Iterator<Item = &'v Value>) -> Result<(), PatchError> {
    match items.next() {
        Some(Value::Array(_)) => Err(PatchError::Inapplicable("lists of lists cannot be merged".into())),
        Some(first) if items.any(|item| mem::discriminant(item) != mem::discriminant(first)) => {
            Err(PatchError::Unmergeable("the items of a merged list must all have one type".into()))
        }
        _ => Ok(()),
    }
}

pub(super) fn delete_values(items: &mut Vec<Value>, unwanted: &[Value]) -> Result<(), PatchError> {
    check_alike(items.iter().chain(unwanted))?;
    let unwanted = unwanted.iter().map(|value| Identity(None).key(value)).collect::<Result<HashSet<_>, _>>()?;
    if !unwanted.is_empty() {
        items.retain(|item| !unwanted.contains(item));
    }
    Ok(())
}
