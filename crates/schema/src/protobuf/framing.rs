//! What surrounds a message in a request, a reply, a list or a watch.

use setpoint_api::meta::v1::ListMeta;

use super::wire::{Payload, field_size, put_bytes, put_prefix};
use super::{Cause, Error, encode};

const PREFIX: &[u8] = b"k8s\0";
/// The envelope's `contentEncoding` and `contentType`, both empty.
const TAIL: &[u8] = b"\x1a\x00\x22\x00";

/// A message and the name of its type: the body of a request or reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope<'a> {
    /// Such as `apps/v1`.
    pub api_version: &'a str,
    /// Such as `Deployment`.
    pub kind: &'a str,
    /// The bare message.
    pub message: &'a [u8],
}

impl<'a> Envelope<'a> {
    /// Opens an envelope, without reading the message in it.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        let bytes_of = |part: Option<Payload<'a>>| part.map_or(Ok(&[][..]), Payload::bytes);
        let name = |part| str::from_utf8(bytes_of(part)?).map_err(|_| Error::invalid("the type's name is not UTF-8"));
        let [type_meta, message] = Payload::Delimited(bytes.strip_prefix(PREFIX).ok_or(Cause::NoPrefix)?).parts()?;
        let [api_version, kind] = Payload::Delimited(bytes_of(type_meta)?).parts()?;
        Ok(Self { api_version: name(api_version)?, kind: name(kind)?, message: bytes_of(message)? })
    }

    /// Appends the envelope to `out`.
    pub fn write(&self, out: &mut Vec<u8>) {
        out.reserve(self.api_version.len() + self.kind.len() + self.message.len() + 24);
        write_head(self.api_version, self.kind, self.message.len(), out);
        out.extend_from_slice(self.message);
        out.extend_from_slice(TAIL);
    }

    /// Appends what precedes the message in an event of a watch, and returns what follows it. So all watchers can
    /// share one message.
    pub fn write_around_event(&self, event_type: &str, out: &mut Vec<u8>) -> &'static [u8] {
        let names = field_size(self.api_version.len()) + field_size(self.kind.len());
        let length = PREFIX.len() + field_size(names) + field_size(self.message.len()) + TAIL.len();
        write_event_head(event_type, length, out);
        write_head(self.api_version, self.kind, self.message.len(), out);
        TAIL
    }
}

fn write_head(api_version: &str, kind: &str, message_length: usize, out: &mut Vec<u8>) {
    out.extend_from_slice(PREFIX);
    put_prefix(1, field_size(api_version.len()) + field_size(kind.len()), out);
    put_bytes(1, api_version.as_bytes(), out);
    put_bytes(2, kind.as_bytes(), out);
    put_prefix(2, message_length, out);
}

/// Appends the start of the envelope of a list, whose `kind` is such as `PodList`. `items` is the sum of
/// [`list_item_size`] over them.
///
/// Follow it with [`write_list_item_prefix`] and the bare message for each item, then with [`write_list_tail`].
pub fn write_list_head(api_version: &str, kind: &str, metadata: &ListMeta, items: usize, out: &mut Vec<u8>) {
    let mut encoded = Vec::new();
    encode(metadata, &mut encoded);
    write_head(api_version, kind, field_size(encoded.len()) + items, out);
    put_bytes(1, &encoded, out);
}

/// What a message of `length` bytes takes in a list.
pub fn list_item_size(length: usize) -> usize {
    field_size(length)
}

/// Appends what comes before an item of `length` bytes in a list.
pub fn write_list_item_prefix(length: usize, out: &mut Vec<u8>) {
    put_prefix(2, length, out);
}

/// Appends what comes after the last item of a list.
pub fn write_list_tail(out: &mut Vec<u8>) {
    out.extend_from_slice(TAIL);
}

/// Appends one event of a watch, such as `ADDED`, around an object's whole `envelope`.
pub fn write_watch_frame(event_type: &str, envelope: &[u8], out: &mut Vec<u8>) {
    write_event_head(event_type, envelope.len(), out);
    out.extend_from_slice(envelope);
}

fn write_event_head(event_type: &str, envelope_length: usize, out: &mut Vec<u8>) {
    let object = field_size(envelope_length);
    let length = field_size(event_type.len()) + field_size(object);
    // An object is at most a few MiB.
    out.extend((length as u32).to_be_bytes());
    put_bytes(1, event_type.as_bytes(), out);
    put_prefix(2, object, out);
    put_prefix(1, envelope_length, out);
}
