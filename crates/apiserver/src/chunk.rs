//! The buffer for one part of a long reply.

use bytes::{Buf, Bytes};
use parking_lot::Mutex;

/// Room for a full chunk and the item that ends it.
const USUAL: usize = 80 << 10;
/// A buffer for less than this has just the room that it needs. So what is counted as unsent is at least half of what
/// it holds on to.
const SMALL: usize = USUAL / 2;
const PAGE: usize = 4 << 10;
/// Large buffers start on a page, and TLS copies their bytes to just behind its own header. With glibc before 2.40,
/// AMD's Zen 3 copies twenty times slower when the target lies 1 to 31 bytes further into its page than the source.
const SKEW: usize = 128;
const MOST_SPARE: usize = 16;

/// Usual buffers that have been sent. The allocator would give their pages back, and fetch them again a moment later.
static SPARE: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

pub(crate) struct Chunk {
    buffer: Vec<u8>,
    start: usize,
}

impl Chunk {
    /// It grows if more is written.
    pub(crate) fn with_room(bytes: usize) -> Self {
        let mut buffer = match bytes {
            ..PAGE => return Vec::with_capacity(bytes).into(),
            PAGE..SMALL => Vec::with_capacity(SKEW + bytes),
            _ => SPARE.lock().pop().unwrap_or_else(|| Vec::with_capacity(USUAL)),
        };
        // This also cuts off what a spare one held.
        buffer.resize(SKEW, 0);
        Self { buffer, start: SKEW }
    }

    pub(crate) fn len(&self) -> usize {
        self.buffer.len() - self.start
    }

    /// Only to append to.
    pub(crate) fn end(&mut self) -> &mut Vec<u8> {
        &mut self.buffer
    }

    pub(crate) fn push(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }
}

impl From<Vec<u8>> for Chunk {
    fn from(buffer: Vec<u8>) -> Self {
        Self { buffer, start: 0 }
    }
}

impl From<Chunk> for Bytes {
    fn from(Chunk { buffer, start }: Chunk) -> Self {
        let mut bytes = if buffer.capacity() == USUAL { Self::from_owner(Lent(buffer)) } else { buffer.into() };
        bytes.advance(start);
        bytes
    }
}

struct Lent(Vec<u8>);

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        let mut spare = SPARE.lock();
        if spare.len() < MOST_SPARE {
            spare.push(std::mem::take(&mut self.0));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chunk_gives_just_what_was_written_whatever_its_room() {
        for room in [0, PAGE, SMALL - 1, SMALL, 2 * USUAL] {
            for text in [String::new(), "abc".into(), "abc".repeat(USUAL)] {
                let mut chunk = Chunk::with_room(room);
                chunk.push(text.as_bytes());
                assert_eq!(chunk.len(), text.len());
                assert!(Bytes::from(chunk) == text);
            }
        }
    }
}
