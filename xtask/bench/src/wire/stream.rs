//! Cuts a watch into events and a list into items as their bytes arrive, so that neither is ever held whole.

use bytes::{Buf, BytesMut};

use super::{Encoding, Item, excerpt, json, protobuf};
use crate::Result;

pub(crate) struct Event<'a> {
    /// Such as `ADDED`.
    pub(crate) kind: &'a str,
    pub(crate) item: Item<'a>,
}

impl Event<'_> {
    /// Whether this is the error that tells a watcher to list again.
    pub(crate) fn is_expiry(&self) -> bool {
        self.kind == "ERROR" && self.item.contains("Expired")
    }

    pub(crate) fn unexpected(&self) -> crate::Error {
        format!("a watch sent an unexpected {}: {}", self.kind, excerpt(self.item.bytes)).into()
    }
}

pub(crate) struct Events {
    encoding: Encoding,
    unread: BytesMut,
    current: BytesMut,
}

impl Events {
    pub(crate) fn new(encoding: Encoding) -> Self {
        Self { encoding, unread: BytesMut::new(), current: BytesMut::new() }
    }

    pub(crate) fn push(&mut self, chunk: &[u8]) {
        // While it lives, the buffer cannot be used again.
        self.current = BytesMut::new();
        self.unread.extend_from_slice(chunk);
    }

    /// Moves to the next event, if all of it has arrived.
    pub(crate) fn advance(&mut self) -> bool {
        let length = match self.encoding {
            Encoding::Json => memchr::memchr(b'\n', &self.unread).map(|end| end + 1),
            Encoding::Protobuf => self.unread.first_chunk().map(|length| u32::from_be_bytes(*length) as usize + 4),
        };
        let Some(length) = length.filter(|length| *length <= self.unread.len()) else { return false };
        self.current = self.unread.split_to(length);
        true
    }

    pub(crate) fn current(&self) -> Result<Event<'_>> {
        let parts = match self.encoding {
            Encoding::Json => json::event(&self.current),
            Encoding::Protobuf => self.current.get(4..).and_then(protobuf::event),
        };
        let (kind, object) = parts.ok_or_else(|| format!("not an event: {}", excerpt(&self.current)))?;
        Ok(Event { kind: str::from_utf8(kind)?, item: Item::of(self.encoding, object)? })
    }
}

/// What a list says besides its items.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Listed {
    pub(crate) version: u64,
    /// The token for the next page, or nothing.
    pub(crate) next: String,
    pub(crate) bytes: usize,
}

pub(crate) struct List {
    encoding: Encoding,
    unread: BytesMut,
    bytes: usize,
    head: Option<Listed>,
    /// In protobuf, how much of the list's message is still to come.
    left: usize,
}

impl List {
    pub(crate) fn new(encoding: Encoding) -> Self {
        Self { encoding, unread: BytesMut::new(), bytes: 0, head: None, left: 0 }
    }

    pub(crate) fn push(&mut self, chunk: &[u8], visit: &mut impl FnMut(Item) -> Result) -> Result {
        self.bytes += chunk.len();
        self.unread.extend_from_slice(chunk);
        while let Some(length) = self.step(visit)? {
            self.unread.advance(length);
        }
        Ok(())
    }

    /// Reads the head or an item, if all of it has arrived, and gives its length.
    fn step(&mut self, visit: &mut impl FnMut(Item) -> Result) -> Result<Option<usize>> {
        let (encoding, mut rest) = (self.encoding, &self.unread[..]);
        match (encoding, &self.head) {
            (Encoding::Json, _) => {
                let Some(length) = json::piece(rest) else { return Ok(None) };
                self.json_piece(length, visit)?;
                return Ok(Some(length));
            }
            (Encoding::Protobuf, None) => {
                let Some((left, metadata)) = protobuf_head(&mut rest) else { return Ok(None) };
                self.left = left;
                self.head = Some(head(Item { encoding, bytes: metadata })?);
            }
            (Encoding::Protobuf, Some(_)) if self.left == 0 => return Ok(None),
            (Encoding::Protobuf, Some(_)) => {
                let Some((_, bytes)) = protobuf::field(&mut rest) else { return Ok(None) };
                self.left = self.left.checked_sub(self.unread.len() - rest.len()).ok_or("an item overruns its list")?;
                visit(Item { encoding, bytes })?;
            }
        }
        Ok(Some(self.unread.len() - rest.len()))
    }

    fn json_piece(&mut self, length: usize, visit: &mut impl FnMut(Item) -> Result) -> Result {
        let piece = Item { encoding: Encoding::Json, bytes: &self.unread[..length] };
        if self.head.is_some() {
            return visit(piece);
        }
        self.head = Some(head(piece)?);
        Ok(())
    }

    /// Fails if the list was cut short.
    pub(crate) fn finish(mut self, visit: &mut impl FnMut(Item) -> Result) -> Result<Listed> {
        let is_whole = match self.encoding {
            Encoding::Json => self.unread.trim_ascii_end().ends_with(b"]}"),
            Encoding::Protobuf => self.left == 0,
        };
        if is_whole && self.encoding == Encoding::Json {
            self.json_piece(self.unread.len(), visit)?;
        }
        let head = self.head.filter(|_| is_whole);
        Ok(Listed { bytes: self.bytes, ..head.ok_or_else(|| format!("a list ends in {}", excerpt(&self.unread)))? })
    }
}

/// Takes all that precedes the items, and gives their length and the list's metadata.
fn protobuf_head<'a>(bytes: &mut &'a [u8]) -> Option<(usize, &'a [u8])> {
    *bytes = bytes.strip_prefix(protobuf::MAGIC)?;
    let (_type, (_, length)) = (protobuf::field(bytes)?, protobuf::head(bytes)?);
    let (before, (_, metadata)) = (bytes.len(), protobuf::field(bytes)?);
    Some((length.checked_sub(before - bytes.len())?, metadata))
}

fn head(metadata: Item) -> Result<Listed> {
    let version = metadata.text(json::VERSION, &[2]).parse().map_err(|_| "a list has no resourceVersion")?;
    Ok(Listed { version, next: metadata.text(r#""continue":""#, &[3]).into(), bytes: 0 })
}
