//! The price of each call. Estimates pass the largest sizes that are possible, and evaluations the real ones.

use crate::Value;
use crate::syntax::LoopKind;

/// The price of a list literal, apart from its items.
pub(crate) const LIST: u64 = 10;
/// The price of a map literal, apart from its entries.
pub(crate) const MAP: u64 = 30;
/// Lets an expression make two authorization checks, but not three.
const ACCESS_CHECK: u64 = 350_000;

/// What a price depends on in one argument.
#[derive(Clone, Copy)]
pub(super) struct Operand {
    pub(super) sort: Sort,
    pub(super) size: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sort {
    String,
    Bytes,
    /// With the size of an item, if the items are strings or bytes.
    List(u64),
    /// Could be any sort, so the dearest counts.
    Dyn,
    /// A library's type that is compared in one step.
    Opaque,
    Other,
}

/// A pass over text costs a unit for every ten characters.
pub(super) fn pass(size: u64) -> u64 {
    // Upstream rounds through floating point, which makes some multiples of ten a unit dearer.
    (size as f64 * 0.1).ceil() as u64
}

fn search(text: u64, pattern: u64) -> u64 {
    pass(text.saturating_add(1)).saturating_mul(pattern.div_ceil(4))
}

pub(super) fn price(name: &str, operands: &[Operand]) -> u64 {
    let operand = |index| operands.get(index).copied().unwrap_or(Operand { sort: Sort::Other, size: 0 });
    let (first, second) = (operand(0), operand(1));
    let both = |sort| [first, second].iter().all(|operand| operand.sort == sort || operand.sort == Sort::Dyn);
    // A dyn operand may also turn out to be a number, whose price is 1.
    let floor = u64::from(both(Sort::Dyn));
    let texts = both(Sort::String) || both(Sort::Bytes);
    let pairs = first.size.saturating_mul(second.size);
    match name {
        "==" if first.sort == Sort::Opaque && second.sort == Sort::Opaque => 1,
        "==" | "!=" => pass(first.size.min(second.size)),
        "<" | "<=" | ">" | ">=" if texts => pass(first.size.min(second.size)).max(floor),
        "+" if texts => pass(first.size.saturating_add(second.size)).max(floor),
        "in" if matches!(second.sort, Sort::List(_) | Sort::Dyn) => second.size,
        "bytes" if matches!(first.sort, Sort::String | Sort::Dyn) => pass(first.size),
        "string" if matches!(first.sort, Sort::Bytes | Sort::Dyn) => pass(first.size),
        "startsWith" | "endsWith" => pass(second.size),
        "contains" => pass(first.size).saturating_mul(pass(second.size)),
        "matches" | "find" | "findAll" => search(first.size, second.size),
        "isSorted" | "sum" | "min" | "max" | "indexOf" | "lastIndexOf" => match first.sort {
            Sort::List(item) => first.size.saturating_mul(pass(item).saturating_add(1)),
            _ => pass(first.size),
        },
        "lowerAscii" | "upperAscii" | "substring" | "trim" | "format" | "strings.quote" | "url" | "cidr" | "isIP"
        | "isCIDR" | "quantity" | "isQuantity" | "semver" | "isSemver" => pass(first.size),
        "ip" if first.sort != Sort::Opaque => pass(first.size),
        "replace" | "split" | "ip.isCanonical" => pass(first.size.saturating_mul(2)),
        "join" => pass(joined_size(first, second.size)),
        "containsIP" | "containsCIDR" => {
            let parsing = if second.sort == Sort::Opaque { 0 } else { pass(second.size) };
            parsing.saturating_add(if name == "containsIP" { 4 } else { 7 })
        }
        "validate" => pass(second.size).saturating_mul(32),
        "sets.contains" | "sets.intersects" => pairs.saturating_add(1),
        "sets.equivalent" => pairs.saturating_mul(2).saturating_add(1),
        "check" => ACCESS_CHECK,
        _ => 1,
    }
}

pub(super) fn joined_size(list: Operand, separator: u64) -> u64 {
    let item = if let Sort::List(item) = list.sort { item } else { 0 };
    list.size.saturating_mul(item).saturating_add(list.size.saturating_sub(1).saturating_mul(separator))
}

/// The price of a call that is about to run. The sizes of items count as work instead, as they are reached.
pub(crate) fn price_of_call(name: &str, arguments: &[Value<'_>]) -> u64 {
    let operands = [arguments.first(), arguments.get(1)].map(|argument| {
        let (sort, size) = match argument {
            Some(Value::String(text)) => (Sort::String, text.len()),
            Some(Value::Bytes(bytes)) => (Sort::Bytes, bytes.len()),
            Some(Value::List(list)) => (Sort::List(0), list.len()),
            Some(Value::Map(map)) => (Sort::Other, map.len()),
            Some(Value::Opaque(_)) => (Sort::Opaque, 1),
            Some(_) => (Sort::Other, 1),
            None => (Sort::Other, 0),
        };
        Operand { sort, size: size as u64 }
    });
    price(name, &operands)
}

impl LoopKind {
    /// What a comprehension costs once, and for each item, apart from its own expressions.
    pub(crate) fn prices(self) -> (u64, u64) {
        match self {
            Self::All => (1, 3),
            Self::Exists => (1, 4),
            Self::ExistsOne => (2, 2),
            Self::ToList | Self::SortBy => (LIST + 1, LIST + 2),
            Self::ToMap => (MAP + 1, 3),
            Self::ToEntries => (MAP + 1, 2),
        }
    }
}
