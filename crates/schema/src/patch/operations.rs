//! JSON Patch. Each operation is restated in RFC 6902's strict terms, and then left to `json_patch`.

use json_patch::jsonptr::PointerBuf;
use json_patch::{AddOperation, PatchOperation, RemoveOperation, ReplaceOperation};
use serde_json::Value;
use setpoint_api::json::{Stray, StrayKind};

use super::parse::{MAX_STRAYS, parse};
use super::{Budget, PatchError};
use crate::MAX_DEPTH;

const MAX_OPERATIONS: usize = 10_000;
/// How many bytes `copy` may add in all: the size of the largest request.
const MAX_COPIED: usize = 3 << 20;
/// How many list items may be shifted, and bytes moved deeper, in all.
const MAX_MOVED: usize = 100_000_000;

/// Applies a JSON patch (RFC 6902) of at most 10,000 operations, whose copies add at most 3 MiB.
///
/// Kubernetes is more lenient than the RFC, and clients rely on it: a negative index counts from the end, `replace`
/// adds a missing key, and a missing `value`, or a missing key under `test` or `copy`, is null.
///
/// Unknown members of an operation are reported too. Paths start at the operation, as in `[0].value`.
pub fn json(target: &mut Value, patch: &[u8]) -> Result<Vec<Stray>, PatchError> {
    let (patch, mut strays) = parse(patch)?;
    let items = match patch {
        Value::Array(items) => items,
        Value::Null => Vec::new(),
        _ => return Err(PatchError::Malformed("a JSON patch must be a list of operations".into())),
    };
    if items.len() > MAX_OPERATIONS {
        let count = items.len();
        return Err(PatchError::TooLarge(format!("a JSON patch may have {MAX_OPERATIONS} operations, not {count}")));
    }
    let operations = (items.into_iter().enumerate())
        .map(|(index, item)| {
            Operation::read(item, index, &mut strays).map_err(|error| error.at(format_args!("operation {index}")))
        })
        .collect::<Result<Vec<_>, _>>()?;
    let mut patcher = Patcher { target, copied: Budget(MAX_COPIED), moved: Budget(MAX_MOVED) };
    for (index, Operation { op, path, from, value }) in operations.into_iter().enumerate() {
        let outcome = match &path {
            Some(path) => patcher
                .apply(&op, path, from.as_deref(), value)
                .map_err(|error| error.at(format_args!("{op} {path:?}"))),
            None => Err(inapplicable("`path` is missing")),
        };
        outcome.map_err(|error| error.at(format_args!("operation {index}")))?;
    }
    Ok(strays)
}

#[derive(Default)]
struct Operation {
    op: String,
    path: Option<String>,
    from: Option<String>,
    value: Value,
}

impl Operation {
    fn read(item: Value, index: usize, strays: &mut Vec<Stray>) -> Result<Self, PatchError> {
        let mut operation = Self::default();
        let members = match item {
            Value::Object(members) => members,
            Value::Null => return Ok(operation),
            _ => return Err(PatchError::Malformed("it must be an object".into())),
        };
        for (name, value) in members {
            match (name.as_str(), value) {
                ("value", value) => operation.value = value,
                ("op", Value::String(text)) => operation.op = text,
                ("path", Value::String(text)) => operation.path = Some(text),
                ("from", Value::String(text)) => operation.from = Some(text),
                ("op" | "path" | "from", Value::Null) => {}
                ("op" | "path" | "from", _) => return Err(PatchError::Malformed(format!("`{name}` must be a string"))),
                _ if strays.len() == MAX_STRAYS => {}
                _ => strays.push(Stray { kind: StrayKind::Unknown, path: format!("[{index}].{name}") }),
            }
        }
        Ok(operation)
    }
}

fn inapplicable(reason: impl ToString) -> PatchError {
    PatchError::Inapplicable(reason.to_string())
}

struct Patcher<'a> {
    target: &'a mut Value,
    copied: Budget,
    moved: Budget,
}

impl Patcher<'_> {
    fn apply(&mut self, op: &str, path: &str, from: Option<&str>, value: Value) -> Result<(), PatchError> {
        let from = || from.ok_or_else(|| inapplicable("`from` is missing"));
        match (op, path) {
            ("test", "") => test(self.target, &value),
            ("test", _) => test(locate(self.target, path, false)?.found.unwrap_or(&Value::Null), &value),
            ("replace", "") => {
                self.perform(PatchOperation::Replace(ReplaceOperation { path: PointerBuf::new(), value }))
            }
            ("replace", _) => match locate(self.target, path, false)? {
                Place { found: None, .. } => self.add(path, value),
                Place { pointer, .. } => {
                    check_depth(&pointer, &value)?;
                    self.perform(PatchOperation::Replace(ReplaceOperation { path: pointer, value }))
                }
            },
            ("add", _) => self.add(path, value),
            ("remove", _) => {
                let Place { pointer, items_after, .. } = locate(self.target, path, false)?;
                self.count_moved(items_after)?;
                self.perform(PatchOperation::Remove(RemoveOperation { path: pointer }))
            }
            ("move", _) => self.move_value(from()?, path),
            ("copy", _) => {
                let source = locate(self.target, from()?, false)?.found.unwrap_or(&Value::Null);
                let too_much = || inapplicable(format_args!("copies may add at most {MAX_COPIED} bytes"));
                self.copied.spend(size(source)).ok_or_else(too_much)?;
                self.add(path, source.clone())
            }
            _ => Err(inapplicable("`op` must be add, remove, replace, move, copy or test")),
        }
    }

    fn add(&mut self, path: &str, value: Value) -> Result<(), PatchError> {
        let Place { pointer, items_after, .. } = locate(self.target, path, true)?;
        check_depth(&pointer, &value)?;
        self.count_moved(items_after)?;
        self.perform(PatchOperation::Add(AddOperation { path: pointer, value }))
    }

    /// The destination is looked up after the source has gone.
    fn move_value(&mut self, from: &str, path: &str) -> Result<(), PatchError> {
        let Place { pointer, items_after, .. } = locate(self.target, from, false)?;
        let value =
            self.target.pointer_mut(pointer.as_str()).ok_or_else(|| inapplicable("`from` does not exist"))?.take();
        self.count_moved(items_after + size(&value))?;
        self.perform(PatchOperation::Remove(RemoveOperation { path: pointer }))?;
        self.add(path, value)
    }

    fn count_moved(&mut self, amount: usize) -> Result<(), PatchError> {
        self.moved.spend(amount).ok_or_else(|| PatchError::TooLarge("the patch moves too much data".into()))
    }

    fn perform(&mut self, operation: PatchOperation) -> Result<(), PatchError> {
        // "Unsafe" only in that it keeps no log for undoing.
        json_patch::patch_unsafe(self.target, &[operation]).map_err(|error| inapplicable(error.kind))
    }
}

fn test(found: &Value, expected: &Value) -> Result<(), PatchError> {
    if found == expected { Ok(()) } else { Err(inapplicable("the value is not the expected one")) }
}

/// A key of an object, or a position in a list.
struct Place<'a> {
    /// With every index in its plain form.
    pointer: PointerBuf,
    found: Option<&'a Value>,
    /// How many list items an insertion or removal here shifts.
    items_after: usize,
}

/// Follows `path`, of which only the last key may be missing. When `inserting`, it may end just past a list's end.
fn locate<'a>(root: &'a Value, path: &str, inserting: bool) -> Result<Place<'a>, PatchError> {
    let mut tokens =
        path.strip_prefix('/').ok_or_else(|| inapplicable("a path must start with `/`"))?.split('/').peekable();
    let mut place = Place { pointer: PointerBuf::new(), found: Some(root), items_after: 0 };
    while let Some(token) = tokens.next() {
        match place.found {
            Some(Value::Object(entries)) => {
                let key = token.replace("~1", "/").replace("~0", "~");
                (place.found, place.items_after) = (entries.get(&key), 0);
                place.pointer.push_back(key);
            }
            Some(Value::Array(items)) => {
                let index = position(token, items.len(), inserting && tokens.peek().is_none())
                    .ok_or_else(|| inapplicable(format_args!("a list of {} has no position {token:?}", items.len())))?;
                (place.found, place.items_after) = (items.get(index), items.len() - index);
                place.pointer.push_back(index);
            }
            _ => return Err(inapplicable(format_args!("there is no object or list at {:?}", place.pointer.as_str()))),
        }
    }
    Ok(place)
}

fn position(token: &str, length: usize, inserting: bool) -> Option<usize> {
    let count = length + usize::from(inserting);
    let index = match token.parse::<isize>() {
        Ok(index @ ..0) => count.checked_add_signed(index)?,
        Ok(index) => index.cast_unsigned(),
        Err(_) => (token == "-").then_some(length)?,
    };
    (index < count).then_some(index)
}

/// Each operation could otherwise hang a deep value below the last one.
fn check_depth(pointer: &PointerBuf, value: &Value) -> Result<(), PatchError> {
    if pointer.count() + height(value) > MAX_DEPTH {
        return Err(inapplicable(format_args!("the result would be nested more than {MAX_DEPTH} deep")));
    }
    Ok(())
}

fn height(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(height).max().unwrap_or(0),
        Value::Object(entries) => 1 + entries.values().map(height).max().unwrap_or(0),
        _ => 0,
    }
}

/// About how many bytes it takes as JSON.
fn size(value: &Value) -> usize {
    match value {
        Value::Array(items) => 2 + items.iter().map(|item| size(item) + 1).sum::<usize>(),
        Value::Object(entries) => 2 + entries.iter().map(|(key, value)| key.len() + size(value) + 4).sum::<usize>(),
        Value::String(text) => 2 + text.len(),
        _ => 4,
    }
}
