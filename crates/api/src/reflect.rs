//! Any value of the API, read and written without knowing its type.
//!
//! Code that walks a [`View`] or fills a [`Slot`] serves all types at the cost of one virtual call for each field.

use serde_json::Value;

use crate::table::{Container, Element, Form, Type};
use crate::{ByteString, IntOrString, MicroTime, Quantity, RawJson, Time};

/// A value of any type in the table.
pub trait Reflect: Send + Sync + 'static {
    /// What it holds.
    fn view(&self) -> View<'_>;
    /// Where to put what it should hold. An absent value becomes present, and zero.
    fn slot(&mut self) -> Slot<'_>;
    /// Makes it absent or, where it cannot be, zero.
    fn reset(&mut self);
}

/// A value to read.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "each is named after what it holds")]
pub enum View<'a> {
    /// An absent pointer, list, map or byte string.
    Nil,
    Bool(bool),
    Int32(i32),
    Int64(i64),
    Double(f64),
    String(&'a str),
    Bytes(&'a [u8]),
    Time(Time),
    MicroTime(MicroTime),
    Quantity(&'a Quantity),
    IntOrString(&'a IntOrString),
    Raw(&'a RawJson),
    Any(&'a Value),
    Struct(&'a dyn Struct),
    List(&'a dyn List),
    Map(&'a dyn Map),
}

/// A value to write.
#[allow(missing_docs, reason = "each is named after what it holds")]
pub enum Slot<'a> {
    Bool(&'a mut bool),
    Int32(&'a mut i32),
    Int64(&'a mut i64),
    Double(&'a mut f64),
    String(&'a mut String),
    Bytes(&'a mut ByteString),
    Time(&'a mut Time),
    MicroTime(&'a mut MicroTime),
    Quantity(&'a mut Quantity),
    IntOrString(&'a mut IntOrString),
    Raw(&'a mut RawJson),
    Any(&'a mut Value),
    Struct(&'a mut dyn Struct),
    List(&'a mut dyn List),
    Map(&'a mut dyn Map),
}

/// A generated struct.
pub trait Struct: Reflect {
    /// Its entry in the table.
    fn facts(&self) -> &'static Type;
    /// The fields that JSON may show. The others, which are most, are empty and have `omitempty`.
    fn filled(&self) -> Filled;
    /// The field that `facts().fields[index]` describes. Panics if there is none.
    fn field(&self, index: usize) -> &dyn Reflect;
    /// The same field, to change.
    fn field_mut(&mut self, index: usize) -> &mut dyn Reflect;
}

/// Positions of a struct's fields, in order.
#[derive(Clone, Copy, Default)]
pub struct Filled(pub(crate) u64);

impl std::ops::BitOr for Filled {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Iterator for Filled {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        let rest = self.0 & self.0.checked_sub(1)?;
        Some(std::mem::replace(&mut self.0, rest).trailing_zeros() as usize)
    }
}

/// A list of values of one type.
pub trait List {
    /// How many items it has.
    fn len(&self) -> usize;
    /// Whether it has none.
    fn is_empty(&self) -> bool {
        self.len() == 0
    }
    /// One item. Panics if there is none at `index`.
    fn item(&self, index: usize) -> &dyn Reflect;
    /// The same item, to change.
    fn item_mut(&mut self, index: usize) -> &mut dyn Reflect;
    /// Appends a zero item, and returns it.
    fn push_blank(&mut self) -> &mut dyn Reflect;
    /// Gives back spare capacity, since decoded objects live long in caches.
    fn shrink(&mut self);
}

/// Values of one type by name.
pub trait Map {
    /// How many entries it has.
    fn len(&self) -> usize;
    /// Whether it has none.
    fn is_empty(&self) -> bool {
        self.len() == 0
    }
    /// One entry's value.
    fn value(&self, key: &str) -> Option<&dyn Reflect>;
    /// The entries, sorted by key.
    fn entries(&self) -> Box<dyn Iterator<Item = (&str, &dyn Reflect)> + '_>;
    /// The values, to change.
    fn values_mut(&mut self) -> Box<dyn Iterator<Item = &mut dyn Reflect> + '_>;
    /// Sets `key` to a zero value, and returns that.
    fn insert_blank(&mut self, key: String) -> &mut dyn Reflect;
}

/// How much memory the lists and maps of one decoded value may take. An empty item is two bytes on the wire and can be
/// 500 in memory, so a limit on the input's size is not enough.
#[derive(Clone, Copy, Debug)]
pub struct Room(usize);

/// A decoder has used up its [`Room`].
#[derive(Debug, thiserror::Error)]
#[error("too many items: the object would take more than 64 MiB of memory")]
#[non_exhaustive]
pub struct NoRoom;

impl Room {
    /// For what a client sends.
    pub const REQUEST: Self = Self(64 << 20);
    /// For what is stored, which must always be readable.
    pub const UNLIMITED: Self = Self(usize::MAX);

    /// Accounts for one more item or entry.
    pub fn take<'a>(&mut self, item: &'a mut dyn Reflect) -> Result<&'a mut dyn Reflect, NoRoom> {
        self.0 = self.0.checked_sub(size_of_val(item)).ok_or(NoRoom)?;
        Ok(item)
    }
}

#[cold]
pub(crate) fn no_such_field() -> ! {
    unreachable!("a struct was asked for a field that its table entry does not list")
}

/// Leaves `value` as a trip through protobuf would, which cannot tell an empty list or map from an absent one.
pub fn normalize(value: &mut dyn Reflect) {
    match value.view() {
        View::List(list) if list.is_empty() => return value.reset(),
        View::Map(map) if map.is_empty() => return value.reset(),
        View::Struct(_) | View::List(_) | View::Map(_) => {}
        _ => return,
    }
    match value.slot() {
        Slot::Struct(fields) => {
            let all = fields.facts().fields;
            for (index, field) in fields.filled().map(|index| (index, &all[index])) {
                let holds_structs = matches!(field.element, Element::Named(inner) if inner.form != Form::Scalar);
                // With `omitempty` there is no absent one beside the empty one.
                if holds_structs || (matches!(field.container, Container::List | Container::Map) && !field.omit_empty) {
                    normalize(fields.field_mut(index));
                }
            }
        }
        Slot::List(list) => (0..list.len()).for_each(|index| normalize(list.item_mut(index))),
        Slot::Map(map) => map.values_mut().for_each(normalize),
        _ => {}
    }
}

reflect_as!(bool, Bool, |value| *value);
reflect_as!(i32, Int32, |value| *value);
reflect_as!(i64, Int64, |value| *value);
reflect_as!(f64, Double, |value| *value);
reflect_as!(String, String, |value| value);
reflect_as!(ByteString, Bytes, |value| &value.0);
reflect_as!(Time, Time, |value| *value);
reflect_as!(MicroTime, MicroTime, |value| *value);
reflect_as!(Quantity, Quantity, |value| value);
reflect_as!(IntOrString, IntOrString, |value| value);
reflect_as!(RawJson, Raw, |value| value);
reflect_as!(Value, Any, |value| value);

impl<T: Reflect + Default> Reflect for Option<T> {
    fn view(&self) -> View<'_> {
        self.as_ref().map_or(View::Nil, T::view)
    }

    fn slot(&mut self) -> Slot<'_> {
        self.get_or_insert_default().slot()
    }

    fn reset(&mut self) {
        *self = None;
    }
}

impl<T: Reflect> Reflect for Box<T> {
    fn view(&self) -> View<'_> {
        T::view(self)
    }

    fn slot(&mut self) -> Slot<'_> {
        T::slot(self)
    }

    fn reset(&mut self) {
        T::reset(self);
    }
}

impl<T: Reflect + Default> Reflect for Vec<T> {
    fn view(&self) -> View<'_> {
        View::List(self)
    }

    fn slot(&mut self) -> Slot<'_> {
        Slot::List(self)
    }

    fn reset(&mut self) {
        self.clear();
    }
}

impl<T: Reflect + Default> List for Vec<T> {
    fn len(&self) -> usize {
        Vec::len(self)
    }

    fn item(&self, index: usize) -> &dyn Reflect {
        &self[index]
    }

    fn item_mut(&mut self, index: usize) -> &mut dyn Reflect {
        &mut self[index]
    }

    fn push_blank(&mut self) -> &mut dyn Reflect {
        // Most lists have an item or two, and a `Vec` would start with room for four.
        if self.len() < 4 {
            self.reserve_exact(1);
        }
        self.push_mut(T::default())
    }

    fn shrink(&mut self) {
        // Moved, because an allocator may keep the whole block when it is shrunk in place.
        if self.capacity() > self.len() {
            let mut exact = Vec::with_capacity(self.len());
            exact.append(self);
            *self = exact;
        }
    }
}

impl<T: Reflect + Default> Reflect for crate::Map<T> {
    fn view(&self) -> View<'_> {
        View::Map(self)
    }

    fn slot(&mut self) -> Slot<'_> {
        Slot::Map(self)
    }

    fn reset(&mut self) {
        self.clear();
    }
}

impl<T: Reflect + Default> Map for crate::Map<T> {
    fn len(&self) -> usize {
        crate::Map::len(self)
    }

    fn value(&self, key: &str) -> Option<&dyn Reflect> {
        self.get(key).map(|value| value as &dyn Reflect)
    }

    fn entries(&self) -> Box<dyn Iterator<Item = (&str, &dyn Reflect)> + '_> {
        Box::new(self.iter().map(|(key, value)| (key.as_str(), value as &dyn Reflect)))
    }

    fn values_mut(&mut self) -> Box<dyn Iterator<Item = &mut dyn Reflect> + '_> {
        Box::new(crate::Map::values_mut(self).map(|value| value as &mut dyn Reflect))
    }

    fn insert_blank(&mut self, key: String) -> &mut dyn Reflect {
        let value = self.entry(key).or_default();
        value.reset();
        value
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::json;
    use crate::rbac::v1::Role;

    #[test]
    fn normalizing_makes_empty_lists_null_at_any_depth() {
        let mut role: Role = json::from_value(json!({"rules": [{"verbs": []}, {"verbs": ["get"]}]})).unwrap();
        assert_eq!(json::to_value(&role)["rules"], json!([{"verbs": []}, {"verbs": ["get"]}]));
        normalize(&mut role);
        assert_eq!(json::to_value(&role)["rules"], json!([{"verbs": null}, {"verbs": ["get"]}]));
    }
}
