use std::io::Write;

use setpoint_api::reflect::{Struct, View};
use setpoint_api::table::Container;
use setpoint_api::{IntOrString, MicroTime, Quantity};

use super::wire::{self, DELIMITED, FIXED64, VARINT};

/// Appends `value` to `out` as a bare message. Its `apiVersion` and `kind` are left to the envelope.
pub fn encode(value: &dyn Struct, out: &mut Vec<u8>) {
    let mut writer = Writer { out, long: Vec::new(), missing: 0 };
    writer.fields(value);
    writer.fill_in_lengths();
}

/// Writes in one pass. A message's length comes before it, so one byte is left for that; the lengths that need more
/// are put in at the end, which moves each byte once however deep it is nested.
struct Writer<'a> {
    out: &'a mut Vec<u8>,
    /// Where each such length goes, and its value.
    long: Vec<(usize, u64)>,
    /// How many more bytes they need in all.
    missing: usize,
}

impl Writer<'_> {
    fn fields(&mut self, value: &dyn Struct) {
        let fields = value.facts().fields;
        // The table is in JSON's order. Every number is below 64, so a bit set sorts them.
        let (mut numbers, mut index_of) = (0_u64, [0_u8; 64]);
        for (index, field) in (0..).zip(fields) {
            if let Some(number) = field.number {
                numbers |= 1 << number;
                index_of[number as usize] = index;
            }
        }
        while numbers != 0 {
            let number = numbers.trailing_zeros();
            numbers &= numbers - 1;
            let index = usize::from(index_of[number as usize]);
            match value.field(index).view() {
                // Such a field has no nil of its own; empty stands for it.
                View::Bytes([]) if fields[index].omit_empty && fields[index].container == Container::Plain => {}
                view => self.field(number, view),
            }
        }
    }

    fn field(&mut self, number: u32, view: View<'_>) {
        match view {
            View::Nil | View::Any(_) => {}
            View::Bool(value) => self.integer(number, value.into()),
            View::Int32(value) => self.integer(number, value.into()),
            View::Int64(value) => self.integer(number, value),
            View::Double(value) => {
                wire::put_tag(number, FIXED64, self.out);
                self.out.extend(value.to_le_bytes());
            }
            View::String(text) => self.text(number, text),
            View::Bytes(bytes) => wire::put_bytes(number, bytes, self.out),
            View::Time(time) => self.time(number, time.into()),
            View::MicroTime(time) => self.time(number, time),
            View::Quantity(quantity) => self.quantity(number, quantity),
            View::IntOrString(value) => self.int_or_string(number, value),
            View::Raw(raw) if raw.is_null() => self.message(number, |_| {}),
            View::Raw(raw) => self.message(number, |writer| writer.text(1, raw.as_str())),
            View::Struct(value) => self.message(number, |writer| writer.fields(value)),
            View::List(list) => (0..list.len()).for_each(|index| self.field(number, list.item(index).view())),
            View::Map(map) if map.is_empty() => {}
            View::Map(map) => map.entries().for_each(|(key, value)| {
                self.message(number, |writer| {
                    writer.text(1, key);
                    writer.field(2, value.view());
                });
            }),
        }
    }

    fn integer(&mut self, number: u32, value: i64) {
        wire::put_tag(number, VARINT, self.out);
        wire::put_varint(value.cast_unsigned(), self.out);
    }

    fn text(&mut self, number: u32, text: &str) {
        wire::put_bytes(number, text.as_bytes(), self.out);
    }

    fn time(&mut self, number: u32, time: MicroTime) {
        self.message(number, |writer| {
            if !time.is_unset() {
                writer.integer(1, time.unix_micros().div_euclid(1_000_000));
                writer.integer(2, time.unix_micros().rem_euclid(1_000_000) * 1000);
            }
        });
    }

    fn quantity(&mut self, number: u32, quantity: &Quantity) {
        // A string is framed like a message, so it can be formatted in place. Memory takes any write.
        self.message(number, |writer| writer.message(1, |writer| _ = write!(writer.out, "{quantity}")));
    }

    fn int_or_string(&mut self, number: u32, value: &IntOrString) {
        let (is_text, integer, text) = match value {
            IntOrString::Int(integer) => (false, *integer, ""),
            IntOrString::String(text) => (true, 0, text.as_str()),
        };
        self.message(number, |writer| {
            writer.integer(1, is_text.into());
            writer.integer(2, integer.into());
            writer.text(3, text);
        });
    }

    fn message(&mut self, number: u32, body: impl FnOnce(&mut Self)) {
        wire::put_tag(number, DELIMITED, self.out);
        let (at, missing_before) = (self.out.len(), self.missing);
        self.out.push(0);
        body(self);
        let length = (self.out.len() - at - 1 + self.missing - missing_before) as u64;
        if length < 0x80 {
            self.out[at] = length as u8;
        } else {
            self.long.push((at, length));
            self.missing += wire::varint_size(length) - 1;
        }
    }

    fn fill_in_lengths(self) {
        let Self { out, mut long, mut missing } = self;
        let mut end = out.len();
        out.resize(end + missing, 0);
        long.sort_unstable();
        for (at, length) in long.into_iter().rev() {
            out.copy_within(at + 1..end, at + 1 + missing);
            missing -= wire::varint_size(length) - 1;
            out[at + missing..].iter_mut().zip(wire::varint(length)).for_each(|(place, byte)| *place = byte);
            end = at;
        }
    }
}
