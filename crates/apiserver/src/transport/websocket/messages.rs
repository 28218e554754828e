//! From a watch's bytes to messages of one event each: a line of JSON, or protobuf that follows its length.

use bytes::{Buf, Bytes};

use super::frames;
use crate::error::ApiError;

/// Above any stored object. Only an aggregated server could send more.
const MAX_EVENT: usize = 16 << 20;

pub(super) struct Messages {
    opcode: u8,
    /// The start of an event, as it came. A large object is shared with other watchers, and is never copied.
    parts: Vec<Bytes>,
    gathered: usize,
    /// As much of a protobuf event's length as has come.
    prefix: Vec<u8>,
}

impl Messages {
    pub(super) fn new(opcode: u8) -> Self {
        Self { opcode, parts: Vec::new(), gathered: 0, prefix: Vec::new() }
    }

    /// The frames of the events that `chunk` completes.
    pub(super) fn feed(&mut self, mut chunk: Bytes) -> Result<Vec<Bytes>, ApiError> {
        let (mut done, mut out) = (Vec::new(), Vec::with_capacity(chunk.len().min(1 << 16) + 64));
        while let Some(end) = self.end_in(&mut chunk) {
            frames::write_head(self.opcode, self.gathered + end, &mut out);
            if !self.parts.is_empty() {
                done.push(Bytes::copy_from_slice(&out));
                done.append(&mut self.parts);
                out.clear();
            }
            out.extend_from_slice(&chunk.split_to(end));
            self.gathered = 0;
            self.prefix.clear();
        }
        self.gathered += chunk.len();
        if self.gathered > MAX_EVENT {
            return Err(ApiError::too_large(format_args!("an event is over {MAX_EVENT} bytes")));
        }
        self.parts.extend(Some(chunk).filter(|rest| !rest.is_empty()));
        done.extend((!out.is_empty()).then(|| out.into()));
        Ok(done)
    }

    /// Where the present event ends, if it does in `chunk`. Takes its length off the front.
    fn end_in(&mut self, chunk: &mut Bytes) -> Option<usize> {
        if self.opcode == frames::TEXT {
            return Some(memchr::memchr(b'\n', chunk)? + 1);
        }
        while self.prefix.len() < size_of::<u32>() {
            self.prefix.push(chunk.try_get_u8().ok()?);
        }
        let length = u32::from_be_bytes(*self.prefix.first_chunk()?) as usize;
        Some(length - self.gathered).filter(|end| *end <= chunk.len())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn each_event_is_one_message_wherever_the_chunks_end(
            events in prop::collection::vec("[a-z]{0,200}", 0..6),
            step in 1..300_usize,
            opcode in frames::TEXT..=frames::BINARY,
        ) {
            let (mut sent, mut expected) = (Vec::new(), Vec::new());
            for mut event in events {
                match opcode {
                    frames::TEXT => event.push('\n'),
                    _ => sent.extend((event.len() as u32).to_be_bytes()),
                }
                sent.extend(event.bytes());
                frames::write(opcode, event.as_bytes(), &mut expected);
            }
            let mut messages = Messages::new(opcode);
            let found = sent.chunks(step).flat_map(|chunk| messages.feed(Bytes::copy_from_slice(chunk)).unwrap());
            prop_assert_eq!(Vec::from_iter(found).concat(), expected);
        }
    }
}
