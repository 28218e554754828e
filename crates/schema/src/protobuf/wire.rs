//! Varints, tags and fields, with no knowledge of types.

use super::Cause;

pub(crate) const VARINT: u8 = 0;
pub(crate) const FIXED64: u8 = 1;
pub(super) const DELIMITED: u8 = 2;
const GROUP_START: u8 = 3;
const GROUP_END: u8 = 4;
const FIXED32: u8 = 5;

/// The bytes of `value` as a varint.
pub(super) fn varint(value: u64) -> impl Iterator<Item = u8> {
    let last = varint_size(value) - 1;
    (0..=last).map(move |index| (value >> (7 * index)) as u8 & 0x7f | u8::from(index < last) << 7)
}

pub(super) fn varint_size(value: u64) -> usize {
    (value | 1).ilog2() as usize / 7 + 1
}

pub(crate) fn put_varint(value: u64, out: &mut Vec<u8>) {
    if value < 0x80 { out.push(value as u8) } else { out.extend(varint(value)) }
}

pub(crate) fn put_tag(number: u32, wire_type: u8, out: &mut Vec<u8>) {
    put_varint(u64::from(number) << 3 | u64::from(wire_type), out);
}

/// What comes before the `length` bytes of a string or message.
pub(super) fn put_prefix(number: u32, length: usize, out: &mut Vec<u8>) {
    put_tag(number, DELIMITED, out);
    put_varint(length as u64, out);
}

pub(crate) fn put_bytes(number: u32, bytes: &[u8], out: &mut Vec<u8>) {
    put_prefix(number, bytes.len(), out);
    out.extend_from_slice(bytes);
}

/// The size of a field of `length` bytes whose number is below 16.
pub(super) fn field_size(length: usize) -> usize {
    1 + varint_size(length as u64) + length
}

/// A field's value, not yet interpreted.
#[derive(Clone, Copy)]
pub(crate) enum Payload<'a> {
    Varint(u64),
    Fixed64([u8; 8]),
    Delimited(&'a [u8]),
    /// Of a wire type that no Kubernetes field has.
    Foreign,
}

impl<'a> Payload<'a> {
    pub(super) fn integer(self) -> Result<i64, Cause> {
        if let Self::Varint(value) = self { Ok(value.cast_signed()) } else { Err(Cause::WrongWireType) }
    }

    pub(super) fn double(self) -> Result<f64, Cause> {
        if let Self::Fixed64(bytes) = self { Ok(f64::from_le_bytes(bytes)) } else { Err(Cause::WrongWireType) }
    }

    pub(crate) fn bytes(self) -> Result<&'a [u8], Cause> {
        if let Self::Delimited(bytes) = self { Ok(bytes) } else { Err(Cause::WrongWireType) }
    }

    /// The last value of each of the fields 1 to `N`, in a small message that repeats none.
    pub(super) fn parts<const N: usize>(self) -> Result<[Option<Payload<'a>>; N], Cause> {
        let (mut parts, mut reader) = ([None; N], Reader(self.bytes()?));
        while let Some((number, payload)) = reader.field()? {
            if let Some(part) = parts.get_mut(number as usize - 1) {
                *part = Some(payload);
            }
        }
        Ok(parts)
    }
}

/// The unread rest of a message.
pub(crate) struct Reader<'a>(pub(crate) &'a [u8]);

impl<'a> Reader<'a> {
    /// The next field's number, which is never zero, and its value.
    pub(crate) fn field(&mut self) -> Result<Option<(u32, Payload<'a>)>, Cause> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let (number, wire_type) = self.tag()?;
        let payload = if wire_type == GROUP_START { self.skip_group()? } else { self.payload(wire_type)? };
        Ok(Some((number, payload)))
    }

    pub(super) fn varint(&mut self) -> Result<u64, Cause> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let [byte] = self.take()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Cause::LongNumber)
    }

    fn tag(&mut self) -> Result<(u32, u8), Cause> {
        let tag = self.varint()?;
        let number = u32::try_from(tag >> 3).ok().filter(|number| *number > 0).ok_or(Cause::InvalidTag)?;
        Ok((number, tag as u8 & 7))
    }

    fn payload(&mut self, wire_type: u8) -> Result<Payload<'a>, Cause> {
        match wire_type {
            VARINT => self.varint().map(Payload::Varint),
            FIXED64 => self.take().map(Payload::Fixed64),
            FIXED32 => self.take::<4>().map(|_| Payload::Foreign),
            DELIMITED => {
                let length = usize::try_from(self.varint()?).unwrap_or(usize::MAX);
                self.0.split_off(..length).map(Payload::Delimited).ok_or(Cause::Truncated)
            }
            _ => Err(Cause::InvalidTag),
        }
    }

    fn skip_group(&mut self) -> Result<Payload<'a>, Cause> {
        let mut open = 1_usize;
        while open > 0 {
            match self.tag()?.1 {
                GROUP_START => open += 1,
                GROUP_END => open -= 1,
                wire_type => _ = self.payload(wire_type)?,
            }
        }
        Ok(Payload::Foreign)
    }

    fn take<const N: usize>(&mut self) -> Result<[u8; N], Cause> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(Cause::Truncated)?;
        self.0 = rest;
        Ok(*bytes)
    }
}
