//! Checking a value against OpenAPI's keywords.
//!
//! An update is ratcheted: a part that it leaves as it was is not checked, so a stricter schema strands no object.

use std::cell::Cell;
use std::cmp::Ordering;
use std::collections::HashMap;
use std::fmt::{self, Arguments};

use serde_json::{Map, Number, Value};

use super::{Bounds, Constraints, Keywords, Limit, ListType, Type, key_of};
use crate::{Findings, Problems};

/// Up to here a double holds every whole number.
const MAX_EXACT: f64 = ((1_u64 << 53) - 1) as f64;
/// The work of checking one value. Alternatives and enums multiply it, so the sizes of value and schema do not bound it.
const MAX_STEPS: usize = 10_000_000;
/// How many of an enum's values a message lists.
const MAX_LISTED: usize = 100;

impl Constraints {
    /// Reports what is wrong with `value`, which replaces `old`.
    pub(crate) fn check(&self, value: &Value, old: Option<&Value>, at: &Problems) {
        Checker::run(self, value, old, at, false);
    }

    /// [`Self::check`] for a schema's default, in which Kubernetes lets anything pass for an integer or a string.
    pub(crate) fn check_default(&self, value: &Value, at: &Problems) {
        Checker::run(self, value, None, at, true);
    }

    /// The order of a map list does not count. What the schema does not describe always counts as changed.
    pub(crate) fn is_unchanged(&self, value: &Value, old: &Value) -> bool {
        match (value, old, self.list(), self.item()) {
            (Value::Object(fields), Value::Object(old), ..) => {
                let is_same = |(name, value)| Some(self.child(name)?.is_unchanged(value, old.get(name)?));
                fields.len() == old.len()
                    && fields.iter().all(|(name, value)| is_same((name.as_str(), value)) == Some(true))
            }
            (Value::Array(items), Value::Array(old_items), ListType::Map(_), Some(node)) => {
                let earlier = self.earlier_items(Some(old));
                items.len() == old_items.len()
                    && items.iter().all(|item| earlier(item).is_some_and(|old| node.is_unchanged(item, old)))
            }
            _ => value == old,
        }
    }

    /// Finds what an item was before. Only in a map list can that be known.
    pub(crate) fn earlier_items<'a>(&'a self, old: Option<&'a Value>) -> impl Fn(&'a Value) -> Option<&'a Value> {
        let index = match (self.list(), old) {
            (ListType::Map(keys), Some(Value::Array(items))) => {
                Some((keys, items.iter().rev().map(|item| (key_of(keys, item), item)).collect::<HashMap<_, _>>()))
            }
            _ => None,
        };
        move |item| index.as_ref().and_then(|(keys, index)| index.get(&key_of(keys, item)).copied())
    }
}

/// Each of its checks gives a weight: how much of the schema applied to the value. Of several alternatives that
/// all fail, the heaviest is the one that the client most likely meant.
struct Checker<'a> {
    origin: &'a Problems<'a>,
    is_default: bool,
    /// `None` once they are spent.
    steps_left: &'a Cell<Option<usize>>,
}

impl Checker<'_> {
    fn run(node: &Constraints, value: &Value, old: Option<&Value>, at: &Problems, is_default: bool) {
        let steps_left = &Cell::new(Some(MAX_STEPS));
        let checker = Checker { origin: at, is_default, steps_left };
        checker.check(node, value, old, at);
        if steps_left.get().is_none() {
            let why = format_args!("checking it against its schema takes more than {MAX_STEPS} steps");
            checker.or_nowhere(at).unwrap_or(*at).forbidden(why);
        }
    }

    /// Pays for checking `value` against `node`, but not for their children.
    fn can_afford(&self, node: &Constraints, value: &Value) -> bool {
        let of_node = node.keywords.as_ref().map_or(0, |keywords| keywords.allowed.len() / 4 + keywords.required.len());
        let of_value = match value {
            Value::String(text) => text.len() / 16,
            Value::Object(fields) => fields.len(),
            Value::Array(items) => items.len(),
            _ => 0,
        };
        self.steps_left.set(self.steps_left.get().and_then(|left| left.checked_sub(1 + of_node + of_value)));
        self.steps_left.get().is_some()
    }

    /// Whether `value` fits `node`, and the weight of that check.
    fn trial(&self, node: &Constraints, value: &Value) -> (bool, usize) {
        let mut weight = 0;
        let findings = Findings::collect(|origin| {
            weight =
                Checker { origin, is_default: false, steps_left: self.steps_left }.check(node, value, None, origin);
        });
        (findings.causes.is_empty(), weight)
    }

    fn check(&self, node: &Constraints, value: &Value, old: Option<&Value>, at: &Problems) -> usize {
        if !self.can_afford(node, value) || old.is_some_and(|old| node.is_unchanged(value, old)) {
            return 0;
        }
        let mut weight =
            if self.is_default && node.type_ == Type::IntOrString { 0 } else { check_type(node, value, at) };
        if let Value::Object(fields) = value {
            weight += self.check_object(node, fields, old, at);
        }
        if let Some(keywords) = node.keywords.as_deref() {
            check_allowed(&keywords.allowed, value, at);
            weight += match value {
                Value::String(text) => check_string(keywords, text, at),
                Value::Number(number) => check_number(keywords, number, at),
                Value::Array(items) => self.check_list(node, keywords, items, old, at),
                Value::Null | Value::Bool(_) | Value::Object(_) => 0,
            };
            if !value.is_null() {
                weight += self.check_alternatives(keywords, value, at);
            }
        }
        weight
    }

    fn check_object(
        &self,
        node: &Constraints,
        fields: &Map<String, Value>,
        old: Option<&Value>,
        at: &Problems,
    ) -> usize {
        let keywords = node.keywords.as_deref();
        if let Some(keywords) = keywords {
            check_count(fields.len(), keywords.properties, "fields", self.or_nowhere(at).as_ref().unwrap_or(at));
            let has_default = |name| node.field(name).is_some_and(|field| field.has_default);
            for name in keywords.required.iter().filter(|name| !fields.contains_key(*name) && !has_default(name)) {
                at.at(name).required("");
            }
        }
        let mut weight = 0;
        for (name, value) in fields {
            if let Some(child) = node.child(name) {
                weight += 4 + self.check(child, value, old.and_then(|old| old.get(name)), &at.at(name));
            } else if keywords.is_some_and(|keywords| keywords.refuses_others) {
                at.invalid(name, "no such field is allowed");
            }
        }
        weight
    }

    fn check_list(
        &self,
        node: &Constraints,
        keywords: &Keywords,
        items: &[Value],
        old: Option<&Value>,
        at: &Problems,
    ) -> usize {
        check_count(items.len(), keywords.items, "items", at);
        let Some(item_node) = &keywords.item else { return 0 };
        let earlier = node.earlier_items(old);
        let check = |item, at: &Problems| 4 + self.check(item_node, item, earlier(item), at);
        if std::ptr::eq(at, self.origin) {
            // Kubernetes puts a dot before an index that opens a path, as in `default.[0]`.
            return items.iter().enumerate().map(|(index, item)| check(item, &at.at(&format!("[{index}]")))).sum();
        }
        at.each(items).map(|(item, at)| check(item, &at)).sum()
    }

    fn check_alternatives(&self, keywords: &Keywords, value: &Value, at: &Problems) -> usize {
        // Kubernetes reports these against the whole, so the message has the path.
        let refuse = |why: &str| {
            let origin = self.or_nowhere(self.origin).unwrap_or(*self.origin);
            origin.invalid("", format_args!("{:?} {why}", at.to_string()));
        };
        let mut weight = 0;
        if !at.passes(|| weight += keywords.all_of.iter().map(|node| self.check(node, value, None, at)).sum::<usize>())
        {
            refuse("must match every schema of its allOf");
        }
        for (nodes, most, why) in [
            (&keywords.any_of, usize::MAX, "must match at least one schema of its anyOf"),
            (&keywords.one_of, 1, "must match exactly one schema of its oneOf"),
        ] {
            let trials = Vec::from_iter(nodes.iter().map(|node| (node, self.trial(node, value))));
            let matches = trials.iter().filter(|(_, (fits, _))| *fits).count();
            let Some((closest, (_, its_weight))) = trials.iter().rev().max_by_key(|(_, outcome)| outcome) else {
                continue;
            };
            weight += its_weight;
            if matches == 0 || matches > most {
                refuse(why);
                self.check(closest, value, None, at);
            }
        }
        if keywords.not.as_ref().is_some_and(|node| self.trial(node, value).0) {
            refuse("must not match the schema of its `not`");
        }
        weight
    }

    /// Stands in for the object's root, which has no path.
    fn or_nowhere<'a>(&self, at: &'a Problems) -> Option<Problems<'a>> {
        at.is_root().then(|| at.at("<nil>"))
    }
}

fn check_type(node: &Constraints, value: &Value, at: &Problems) -> usize {
    let is_whole = value.is_i64() || value.as_f64().is_some_and(|it| it.fract() == 0.0 && it.abs() <= MAX_EXACT);
    let (fits, expected) = match node.type_ {
        Type::Any if node.keywords.as_ref().is_none_or(|keywords| keywords.format.is_none()) => return 0,
        Type::Any => (value.is_string() || value.is_array() || value.is_null(), "string"),
        Type::Object => (value.is_object(), "object"),
        Type::Array => (value.is_array(), "array"),
        Type::String => (value.is_string(), "string"),
        Type::Integer => (is_whole, "integer"),
        Type::Number => (value.is_number(), "number"),
        Type::Boolean => (value.is_boolean(), "boolean"),
        Type::IntOrString => (is_whole || value.is_string(), "integer or string"),
        Type::Unknown => (false, "one that OpenAPI has"),
    };
    if fits || (value.is_null() && node.is_nullable) {
        return 2;
    }
    let found = match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) if is_whole => "integer",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    };
    at.wrong_type(found, format_args!("{at} in body must be of type {expected}"));
    1
}

fn check_allowed(allowed: &[Value], value: &Value, at: &Problems) {
    if !allowed.is_empty() && (value.is_null() || !allowed.contains(value)) {
        // Written only if the problem is reported, and only as far as a message goes.
        let list = fmt::from_fn(|out| {
            for (position, choice) in allowed.iter().take(MAX_LISTED).enumerate() {
                let text: &dyn fmt::Display = if let Value::String(text) = choice { text } else { choice };
                write!(out, "{}\"{text}\"", if position == 0 { "" } else { ", " })?;
            }
            out.write_str(if allowed.len() > MAX_LISTED { ", …" } else { "" })
        });
        at.unsupported_among(format_args!("{value}"), list);
    }
}

fn check_count(count: usize, (least, most): Bounds, what: &str, at: &Problems) {
    if let Some(least) = least.filter(|least| (count as i64) < *least) {
        at.invalid(count, format_args!("{at} in body should have at least {least} {what}"));
    }
    if let Some(most) = most.filter(|most| count as i64 > *most) {
        at.too_many(count, most.try_into().unwrap_or_default());
    }
}

fn check_string(keywords: &Keywords, text: &str, at: &Problems) -> usize {
    let (length, (least, most)) = (|| text.chars().count() as i64, keywords.length);
    if let Some(most) = most.filter(|most| length() > *most) {
        at.report("FieldValueTooLong", format_args!("Too long"), &format_args!("the limit is {most} characters"));
    } else if let Some(least) = least.filter(|least| length() < *least) {
        at.invalid(text, format_args!("{at} in body should be at least {least} chars long"));
    } else if let Some(pattern) = &keywords.pattern {
        match pattern.is_found_in(text) {
            Ok(true) => {}
            Ok(false) => at.invalid(text, format_args!("{at} in body should match '{pattern}'")),
            Err(why) => at.invalid(text, format_args!("the pattern '{pattern}' cannot be used: {why}")),
        }
    }
    if let Some(format) = keywords.format.filter(|format| !format.allows(text)) {
        at.wrong_type(text, format_args!("{at} in body must be of type {format}"));
    }
    keywords.format.is_some().into()
}

fn check_number(keywords: &Keywords, number: &Number, at: &Problems) -> usize {
    // For a whole number, Kubernetes drops a bound's fraction. What either reading allows is allowed.
    let holds = |bound: f64, test: &dyn Fn(f64) -> bool| test(bound) || (number.is_i64() && test(bound.trunc()));
    let refuse =
        |should: Arguments| at.invalid(format_args!("{number}"), format_args!("{at} in body should be {should}"));
    for (limit, within, side) in
        [(keywords.minimum, Ordering::Greater, "greater"), (keywords.maximum, Ordering::Less, "less")]
    {
        let Some(Limit { value, is_exclusive }) = limit else { continue };
        let is_within = |order: Ordering| order == within || (order.is_eq() && !is_exclusive);
        if !holds(value, &|bound| is_within(compare(number, bound))) {
            refuse(format_args!("{side} than {}{value}", if is_exclusive { "" } else { "or equal to " }));
        }
    }
    if let Some(factor) = keywords.multiple_of.filter(|factor| !holds(*factor, &|factor| is_multiple(number, factor))) {
        refuse(format_args!("a multiple of {factor}"));
    }
    0
}

/// Exact for whole numbers, which may have more digits than a double.
fn compare(number: &Number, limit: f64) -> Ordering {
    match number.as_i128() {
        Some(whole) if limit.fract() == 0.0 => whole.cmp(&(limit as i128)),
        _ => number.as_f64().and_then(|number| number.partial_cmp(&limit)).unwrap_or(Ordering::Equal),
    }
}

fn is_multiple(number: &Number, factor: f64) -> bool {
    match number.as_i128() {
        _ if factor <= 0.0 => false,
        Some(whole) if factor.fract() == 0.0 => whole % (factor as i128) == 0,
        // Neither 0.3 nor 0.1 is exact in binary.
        _ => number
            .as_f64()
            .map(|number| number / factor)
            .is_some_and(|times| times.abs() <= MAX_EXACT && (times - times.round()).abs() <= 1e-9 * times.abs()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use setpoint_api::json;

    use super::*;

    #[test]
    fn alternatives_cannot_multiply_the_work_without_end() {
        let schema =
            json!({"type": "array", "items": {"type": "integer", "anyOf": vec![json!({"enum": vec![1; 4000]}); 10]}});
        let node = Constraints::new(&json::from_value(schema).unwrap());
        let causes = |count| Findings::collect(|at| node.check(&json!(vec![1; count]), None, at)).causes;
        assert!(causes(100).is_empty());
        assert!(causes(1100).iter().any(|cause| cause.message.contains("steps")));
    }
}
