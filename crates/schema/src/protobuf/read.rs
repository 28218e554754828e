use std::borrow::Cow;

use setpoint_api::reflect::{List, Map, Room, Slot, Struct};
use setpoint_api::table::{Element, Field, Form};
use setpoint_api::{IntOrString, MicroTime, RawJson};

use super::wire::{Payload, Reader};
use super::{Cause, Error};
use crate::MAX_DEPTH;

/// Reads a bare message into `target`, passing over fields that it does not have.
///
/// Nesting is limited to 127 levels, counted as in JSON.
pub fn decode(message: &[u8], target: &mut dyn Struct) -> Result<(), Error> {
    decode_within(message, target, Room::UNLIMITED)
}

/// [`decode`], for a message from a client.
pub fn decode_within(message: &[u8], target: &mut dyn Struct, mut room: Room) -> Result<(), Error> {
    read_struct(message, target, 0, &mut room)
}

fn read_struct(message: &[u8], target: &mut dyn Struct, depth: usize, room: &mut Room) -> Result<(), Error> {
    let facts = target.facts();
    let depth = if facts.form == Form::Object { deeper(depth)? } else { depth };
    let (mut reader, mut previous, mut grown) = (Reader(message), 0, 0_u64);
    while let Some((number, payload)) = reader.field()? {
        let Some(index) = find_field(facts.fields, number, previous) else { continue };
        let (field, slot) = (&facts.fields[index], target.field_mut(index).slot());
        // A list has spare room from its second item on. It gets here only once, however often its message repeats.
        if matches!(&slot, Slot::List(list) if list.len() == 1) {
            grown |= 1 << index;
        }
        read(payload, slot, field.element, depth, room).map_err(|error| error.within(field.name))?;
        previous = index;
    }
    while grown != 0 {
        if let Slot::List(list) = target.field_mut(grown.trailing_zeros() as usize).slot() {
            list.shrink();
        }
        grown &= grown - 1;
    }
    Ok(())
}

/// Fields mostly arrive in the table's order, so the search starts at the `previous` one.
fn find_field(fields: &[Field], number: u32, previous: usize) -> Option<usize> {
    (previous..fields.len()).chain(0..previous).find(|index| fields[*index].number == Some(number))
}

fn deeper(depth: usize) -> Result<usize, Cause> {
    if depth < MAX_DEPTH { Ok(depth + 1) } else { Err(Cause::TooDeep) }
}

fn read(payload: Payload<'_>, slot: Slot<'_>, element: Element, depth: usize, room: &mut Room) -> Result<(), Error> {
    match slot {
        Slot::Struct(value) => read_struct(payload.bytes()?, value, depth, room),
        Slot::List(list) => read_items(payload, list, element, deeper(depth)?, room),
        Slot::Map(map) => read_entry(payload, map, element, deeper(depth)?, room),
        scalar => read_scalar(payload, scalar),
    }
}

fn read_items(
    payload: Payload<'_>,
    list: &mut dyn List,
    element: Element,
    depth: usize,
    room: &mut Room,
) -> Result<(), Error> {
    let (Payload::Delimited(packed), Element::Bool | Element::Int32 | Element::Int64) = (payload, element) else {
        let item = room.take(list.push_blank()).map_err(Error::invalid)?;
        return read(payload, item.slot(), element, depth, room);
    };
    let mut reader = Reader(packed);
    while !reader.0.is_empty() {
        read_scalar(Payload::Varint(reader.varint()?), room.take(list.push_blank()).map_err(Error::invalid)?.slot())?;
    }
    Ok(())
}

fn read_entry(
    payload: Payload<'_>,
    map: &mut dyn Map,
    element: Element,
    depth: usize,
    room: &mut Room,
) -> Result<(), Error> {
    let [key, value] = payload.parts()?;
    let target = room.take(map.insert_blank(text_or_empty(key)?)).map_err(Error::invalid)?;
    value.map_or(Ok(()), |value| read(value, target.slot(), element, depth, room))
}

fn read_scalar(payload: Payload<'_>, slot: Slot<'_>) -> Result<(), Error> {
    match slot {
        Slot::Bool(slot) => *slot = payload.integer()? != 0,
        Slot::Int32(slot) => *slot = payload.integer()? as i32,
        Slot::Int64(slot) => *slot = payload.integer()?,
        Slot::Double(slot) if payload.double()?.is_finite() => *slot = payload.double()?,
        Slot::Double(_) => return Err(Error::invalid("the number is not finite")),
        Slot::String(slot) => *slot = text(payload)?.into_owned(),
        Slot::Bytes(slot) => slot.0 = payload.bytes()?.to_vec(),
        Slot::Time(slot) => *slot = time(payload)?.into(),
        Slot::MicroTime(slot) => *slot = time(payload)?,
        Slot::IntOrString(slot) => *slot = int_or_string(payload)?,
        Slot::Quantity(slot) => {
            if let [Some(quantity)] = payload.parts()? {
                *slot = text(quantity)?.parse().map_err(Error::invalid)?;
            }
        }
        Slot::Raw(slot) => {
            if let [Some(json)] = payload.parts()?
                && let json @ [_, ..] = json.bytes()?
            {
                *slot = RawJson::parse(json).map_err(|error| Error::invalid(format_args!("not JSON: {error}")))?;
            }
        }
        Slot::Any(_) | Slot::Struct(_) | Slot::List(_) | Slot::Map(_) => return Err(Cause::WrongWireType.into()),
    }
    Ok(())
}

/// Go clients cut long messages in the middle of a character, and expect them to be taken.
fn text(payload: Payload<'_>) -> Result<Cow<'_, str>, Cause> {
    let bytes = payload.bytes()?;
    // The strict check is the quicker one.
    Ok(str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed))
}

fn text_or_empty(part: Option<Payload<'_>>) -> Result<String, Cause> {
    Ok(part.map(text).transpose()?.unwrap_or_default().into_owned())
}

fn integer_or_zero(part: Option<Payload<'_>>) -> Result<i64, Cause> {
    part.map_or(Ok(0), Payload::integer)
}

fn time(payload: Payload<'_>) -> Result<MicroTime, Error> {
    if payload.bytes()?.is_empty() {
        return Ok(MicroTime::default());
    }
    let [seconds, nanos] = payload.parts()?;
    let (seconds, nanos) = (integer_or_zero(seconds)?, integer_or_zero(nanos)?);
    (seconds.checked_mul(1_000_000))
        .and_then(|micros| MicroTime::from_unix_micros(micros.checked_add(nanos / 1000)?))
        .ok_or_else(|| Error::invalid("the time is outside the years 0 to 9999"))
}

fn int_or_string(payload: Payload<'_>) -> Result<IntOrString, Error> {
    let [kind, integer, string] = payload.parts()?;
    match integer_or_zero(kind)? {
        0 => Ok(IntOrString::Int(integer_or_zero(integer)? as i32)),
        1 => Ok(IntOrString::String(text_or_empty(string)?)),
        _ => Err(Error::invalid("neither a number nor a string")),
    }
}
