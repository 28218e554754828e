//! Reads JSON that has nothing wrong with it, which nearly all has, in half the time that [`super::read`] takes.
//!
//! It reports nothing. At the first doubt it gives `None`, and the full reader starts over and finds the words.

use super::read;
use super::scan::Scanner;
use crate::reflect::{Reflect, Room, Slot, Struct};
use crate::table::{Container, Form};
use crate::{IntOrString, RawJson};

/// What to pass over.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Skip {
    Nothing,
    /// The fields that the type lacks.
    Unknown,
    UnknownAndLists,
}

/// `target` must be blank, and is left half filled on `None`.
pub(super) fn decode(json: &[u8], target: &mut dyn Reflect, room: Room, skip: Skip) -> Option<()> {
    let mut scanner = Scanner::new(str::from_utf8(json).ok()?);
    Reader { room, skip }.value(&mut scanner, target)?;
    scanner.peek().is_none().then_some(())
}

struct Reader {
    room: Room,
    skip: Skip,
}

impl Reader {
    fn value(&mut self, scanner: &mut Scanner, target: &mut dyn Reflect) -> Option<()> {
        let first = scanner.peek()?;
        if first == b'n' {
            target.reset();
            return scanner.word("null");
        }
        match target.slot() {
            Slot::String(slot) => *slot = scanner.string()?.into_owned(),
            Slot::Bool(slot) => {
                *slot = first == b't';
                scanner.word(if *slot { "true" } else { "false" })?;
            }
            Slot::Int32(slot) => *slot = scanner.integer()?,
            Slot::Int64(slot) => *slot = scanner.integer()?,
            Slot::IntOrString(slot) if first == b'"' => *slot = IntOrString::String(scanner.string()?.into_owned()),
            Slot::IntOrString(slot) => *slot = IntOrString::Int(scanner.integer()?),
            Slot::Quantity(slot) if first == b'"' => *slot = scanner.string()?.parse().ok()?,
            Slot::Time(slot) => *slot = scanner.string()?.parse().ok()?,
            Slot::MicroTime(slot) => *slot = scanner.string()?.parse().ok()?,
            Slot::Raw(slot) => *slot = RawJson::scanned(scanner.value()?)?,
            Slot::Struct(value) if value.facts().form == Form::Object => self.fields(scanner, value)?,
            Slot::List(_) if first == b'[' && self.skip == Skip::UnknownAndLists => drop(scanner.value()?),
            Slot::List(list) => {
                scanner.between(*b"[]", |scanner| {
                    let item = self.room.take(list.push_blank()).ok()?;
                    self.value(scanner, item)
                })?;
                list.shrink();
            }
            Slot::Map(map) => scanner.between(*b"{}", |scanner| {
                let before = map.len();
                let entry = self.room.take(map.insert_blank(scanner.key()?.into_owned())).ok()?;
                self.value(scanner, entry)?;
                (map.len() > before).then_some(())
            })?,
            _rare => {
                let strays = read::decode_part(scanner.value()?.0, target, &mut self.room).ok()?;
                return (strays.is_empty() || self.skip != Skip::Nothing).then_some(());
            }
        }
        Some(())
    }

    fn fields(&mut self, scanner: &mut Scanner, value: &mut dyn Struct) -> Option<()> {
        let fields = value.facts().fields;
        let (mut next, mut seen, mut seen_inline) = (0, 0_u128, 0_u128);
        let is_first = |seen: &mut u128, position: u32| std::mem::replace(seen, *seen | 1 << position) != *seen;
        scanner.between(*b"{}", |scanner| {
            let key = scanner.key()?;
            // Most JSON is in the table's order, so the search starts after the last find.
            let is_it = |index: &usize| fields[*index].name == key && fields[*index].container != Container::Inline;
            if let Some(index) = (next..fields.len()).find(is_it).or_else(|| (0..next).find(is_it)) {
                next = index + 1;
                is_first(&mut seen, index as u32).then_some(())?;
                return self.value(scanner, value.field_mut(index));
            }
            let mut position = 0;
            if let Some(target) = read::find_field(value, &key, &mut position) {
                is_first(&mut seen_inline, position).then_some(())?;
                return self.value(scanner, target);
            }
            let Some(others) = read::other_fields(value) else {
                return scanner.value().filter(|_| self.skip != Skip::Nothing).map(drop);
            };
            let before = others.len();
            let entry = self.room.take(others.insert_blank(key.into_owned())).ok()?;
            self.value(scanner, entry)?;
            (others.len() > before).then_some(())
        })
    }
}
