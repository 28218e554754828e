//! Strategic merge: a merge patch in which the schema says which lists merge, and `$` keys give further orders.

use std::collections::HashSet;
use std::mem;

use serde_json::{Map, Value};
use setpoint_api::json::Stray;

use super::lists::{self, Identity, Positions};
use super::parse::parse;
use super::{Budget, PatchError, drop_nulls};
use crate::Schema;

pub(super) const PATCH: &str = "$patch";
const RETAIN_KEYS: &str = "$retainKeys";
const SET_ORDER: &str = "$setElementOrder";
const DELETE_VALUES: &str = "$deleteFromPrimitiveList";

/// How many list items a patch may visit. That is more than a real object and its patch hold, so only a patch
/// that names the same item over and over gets there.
const MAX_VISITS: usize = 1_000_000;

type Object = Map<String, Value>;

/// Applies a strategic merge patch to an object of the type that `schema` describes.
///
/// Lists come out in Kubernetes' order, except where a set already holds a value twice, or a `$setElementOrder` is
/// empty beside new items. There its order follows no rule that a client could rely on.
pub fn strategic(target: &mut Value, patch: &[u8], schema: &Schema) -> Result<Vec<Stray>, PatchError> {
    let (patch, strays) = parse(patch)?;
    match (target, patch) {
        (_, Value::Null) => {}
        (Value::Object(target), Value::Object(patch)) => {
            Merger { visits: Budget(MAX_VISITS) }.object(target, patch, schema)?
        }
        (Value::Object(_), _) => {
            return Err(PatchError::Malformed("a strategic merge patch must be a JSON object".into()));
        }
        _ => return Err(PatchError::Inapplicable("only an object can take a strategic merge patch".into())),
    }
    Ok(strays)
}

struct Merger {
    visits: Budget,
}

impl Merger {
    fn object(&mut self, target: &mut Object, mut patch: Object, schema: &Schema) -> Result<(), PatchError> {
        if let Some(directive) = patch.remove(PATCH) {
            *target = match Directive::read(&directive)? {
                Directive::Replace => patch,
                Directive::Delete => Object::new(),
            };
            return Ok(());
        }
        if let Some(keys) = patch.remove(RETAIN_KEYS) {
            retain_keys(target, &patch, &keys)?;
        }
        for (name, order) in take_directives(&mut patch, SET_ORDER)? {
            let items = patch.remove(&name);
            self.ordered_list(target, &name, items, order, schema.field(&name)).map_err(|error| error.at(&name))?;
        }
        for (name, unwanted) in take_directives(&mut patch, DELETE_VALUES)? {
            match (target.get_mut(&name), unwanted) {
                (_, Value::Null) => _ = target.remove(&name),
                (Some(Value::Array(items)), Value::Array(unwanted)) => {
                    self.visit(items, Identity(None))
                        .and_then(|()| lists::delete_values(items, &unwanted))
                        .map_err(|error| error.at(&name))?;
                }
                _ => {}
            }
        }
        patch.into_iter().try_for_each(|(name, value)| {
            self.field(target, &name, value, schema.field(&name)).map_err(|error| error.at(&name))
        })
    }

    fn field(&mut self, target: &mut Object, name: &str, patch: Value, schema: &Schema) -> Result<(), PatchError> {
        match (target.get_mut(name), patch) {
            (_, Value::Null) => _ = target.remove(name),
            (Some(Value::Object(old)), Value::Object(new)) if schema.strategy.replaces => *old = new,
            (Some(Value::Object(old)), Value::Object(new)) => self.object(old, new, schema)?,
            (Some(Value::Array(old)), Value::Array(new)) if schema.strategy.merges => {
                _ = self.list(old, new, schema)?
            }
            (Some(Value::Array(old)), Value::Array(new)) => *old = new,
            (_, mut new) => {
                drop_nulls(&mut new);
                if drop_directed(&mut new) {
                    target.insert(name.into(), new)
                } else {
                    target.remove(name)
                };
            }
        }
        Ok(())
    }

    /// Merges `patch` into `items`. Returns the order that a `$setElementOrder` is to take as the server's.
    fn list(&mut self, items: &mut Vec<Value>, patch: Vec<Value>, schema: &Schema) -> Result<Positions, PatchError> {
        let (identity, length_before) = (Identity::of(schema), items.len());
        self.visit(items, identity)?;
        lists::check_alike(items.iter().chain(&patch))?;
        let patch = apply_item_directives(items, patch, identity)?;
        let (existing, wanted) = (identity.positions(&*items)?, identity.positions(&patch)?);
        if identity.0.is_none() {
            items.extend(patch);
            let mut seen = HashSet::new();
            items.retain(|item| seen.insert(item.clone()));
        } else {
            self.merge_items(items, patch, schema, existing.clone())?;
        }
        // Kubernetes counts a new item as the server's own where it takes up the room that a deleted one left.
        let server_order = identity.positions(items.iter().take(length_before))?;
        *items = identity.arrange(mem::take(items), &wanted, &existing)?;
        Ok(server_order)
    }

    fn merge_items(
        &mut self,
        items: &mut Vec<Value>,
        patch: Vec<Value>,
        schema: &Schema,
        mut positions: Positions,
    ) -> Result<(), PatchError> {
        for item in patch {
            let position = *positions.entry(Identity::of(schema).key(&item)?.clone()).or_insert(items.len());
            match (items.get_mut(position), item) {
                (Some(Value::Object(old)), Value::Object(new)) => self.object(old, new, schema.item())?,
                (_, new) => items.push(new),
            }
        }
        Ok(())
    }

    /// Patches the list `name`, if `patch` is given, and then puts it in `order`.
    fn ordered_list(
        &mut self,
        target: &mut Object,
        name: &str,
        patch: Option<Value>,
        order: Value,
        schema: &Schema,
    ) -> Result<(), PatchError> {
        let as_list = |value| match value {
            Value::Array(items) => Ok(items),
            _ => Err(PatchError::Unmergeable(format!("{SET_ORDER} needs a list, and applies only to one"))),
        };
        let (identity, order) = (Identity::of(schema), as_list(order)?);
        let (old, patch) = (target.remove(name).map(as_list).transpose()?, patch.map(as_list).transpose()?);
        identity.check_follows(patch.as_deref().unwrap_or_default(), &order)?;
        let (items, server_order) = match (old, patch) {
            (None, None) => return Ok(()),
            (None, Some(mut new)) => {
                new.retain_mut(drop_directed);
                (new, Positions::new())
            }
            (Some(mut old), Some(new)) if schema.strategy.merges => {
                let server_order = self.list(&mut old, new, schema)?;
                (old, server_order)
            }
            (Some(old), new) => {
                self.visit(&old, identity)?;
                let server_order = identity.positions(&old)?;
                (new.unwrap_or(old), server_order)
            }
        };
        target.insert(name.into(), identity.arrange(items, &identity.positions(&order)?, &server_order)?.into());
        Ok(())
    }

    fn visit(&mut self, items: &[Value], identity: Identity<'_>) -> Result<(), PatchError> {
        // A long key takes longer to look up.
        let cost = |item| 1 + identity.key(item).ok().and_then(Value::as_str).map_or(0, |key| key.len() / 64);
        (self.visits.spend(items.iter().map(cost).sum()))
            .ok_or_else(|| PatchError::TooLarge(format!("a patch may visit at most {MAX_VISITS} list items")))
    }
}

/// The value of `$patch`.
enum Directive {
    Replace,
    Delete,
}

impl Directive {
    /// Kubernetes documents `merge` as well, but refuses it.
    fn read(value: &Value) -> Result<Self, PatchError> {
        match value.as_str() {
            Some("replace") => Ok(Self::Replace),
            Some("delete") => Ok(Self::Delete),
            _ => Err(PatchError::Unmergeable(format!("{PATCH} must be \"replace\" or \"delete\", not {value}"))),
        }
    }
}

/// Carries out the items of `patch` that have a `$patch`, and returns those that are still to be merged.
fn apply_item_directives(
    items: &mut Vec<Value>,
    patch: Vec<Value>,
    identity: Identity<'_>,
) -> Result<Vec<Value>, PatchError> {
    let (mut plain, mut deleted, mut replaces) = (Vec::new(), HashSet::new(), false);
    for item in patch {
        match item.get(PATCH).map(Directive::read).transpose()? {
            None => plain.push(item),
            Some(Directive::Replace) => replaces = true,
            Some(Directive::Delete) => _ = deleted.insert(identity.key(&item)?.clone()),
        }
    }
    if replaces {
        *items = mem::take(&mut plain);
    } else if !deleted.is_empty() {
        items.retain(|item| !identity.key(item).is_ok_and(|key| deleted.contains(key)));
    }
    Ok(plain)
}

/// Removes each `DIRECTIVE/name` from `patch`, and returns the names with their values.
fn take_directives(patch: &mut Object, directive: &str) -> Result<Vec<(String, Value)>, PatchError> {
    let keys: Vec<String> = patch.keys().filter(|key| key.starts_with(directive)).cloned().collect();
    let take = |key: String| match key.split_once('/') {
        Some((prefix, name)) if prefix == directive => Ok((name.into(), patch.remove(&key).unwrap_or_default())),
        _ => Err(PatchError::Malformed(format!("{key:?} must have the form {directive}/FIELD"))),
    };
    keys.into_iter().map(take).collect()
}

fn retain_keys(target: &mut Object, patch: &Object, keys: &Value) -> Result<(), PatchError> {
    let keys = keys.as_array().ok_or_else(|| PatchError::Malformed(format!("{RETAIN_KEYS} must be a list")))?;
    let keys: HashSet<&str> = keys.iter().filter_map(Value::as_str).collect();
    let is_allowed = |key: &str| keys.contains(key) || key.starts_with(SET_ORDER) || key.starts_with(DELETE_VALUES);
    if let Some((key, _)) = patch.iter().find(|(key, value)| !value.is_null() && !is_allowed(key)) {
        return Err(PatchError::Malformed(format!("the patch sets {key:?}, which its {RETAIN_KEYS} leaves out")));
    }
    target.retain(|key, _| keys.contains(key.as_str()));
    Ok(())
}

/// In a value with nothing to merge into, drops each object that has a `$patch`. Returns whether the value itself stays.
fn drop_directed(value: &mut Value) -> bool {
    match value {
        Value::Object(entries) if entries.contains_key(PATCH) => return false,
        Value::Object(entries) => entries.retain(|_, value| drop_directed(value)),
        Value::Array(items) => items.retain_mut(drop_directed),
        _ => {}
    }
    true
}
