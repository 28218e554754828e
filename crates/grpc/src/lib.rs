//! What gRPC adds to HTTP/2: messages in frames, and a status at the end. The connections are the caller's.

#![warn(missing_docs)]

use bytes::{Buf, BufMut, Bytes, BytesMut};
use http::header::{CONTENT_TYPE, TE};
use http::{HeaderMap, Request};
use percent_encoding::percent_decode;
use prost::Message;

/// A byte that says whether the message is compressed, and four that give its length.
const HEAD: usize = 5;

/// The head of a call to `url`, whose path is `/package.Service/Method`.
pub fn request(url: &str) -> http::request::Builder {
    Request::post(url).header(CONTENT_TYPE, "application/grpc").header(TE, "trailers")
}

/// A message as it is sent.
pub fn frame(message: &impl Message) -> Bytes {
    let length = message.encoded_len();
    let mut framed = BytesMut::with_capacity(HEAD + length);
    framed.put_u8(0);
    framed.put_u32(length as u32);
    message.encode_raw(&mut framed);
    framed.freeze()
}

/// The only message in `framed`.
pub fn unframe<M: Message + Default>(framed: &[u8]) -> Option<M> {
    let (length, message) = framed.strip_prefix(&[0])?.split_first_chunk()?;
    M::decode(message).ok().filter(|_| u32::from_be_bytes(*length) as usize == message.len())
}

/// The code, which is zero for success, and the message. A call that fails at once has them in its headers, and any
/// other in its trailers.
pub fn status(headers: &HeaderMap) -> Option<(u32, String)> {
    const UNKNOWN: u32 = 2;
    let code = headers.get("grpc-status")?.to_str().ok().and_then(|code| code.parse().ok()).unwrap_or(UNKNOWN);
    let text = headers.get("grpc-message").map_or(&[][..], |text| text.as_bytes());
    Some((code, percent_decode(text).decode_utf8_lossy().into_owned()))
}

/// Bytes that are not the expected messages.
#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    /// Compression is never asked for.
    #[error("a message is compressed")]
    Compressed,
    /// It is over the reader's limit.
    #[error("a message has {0} bytes, which is over the limit")]
    TooLong(usize),
    /// It is not of the expected type.
    #[error("a message is malformed: {0}")]
    Malformed(#[from] prost::DecodeError),
}

/// Cuts a body into messages, as its bytes arrive.
pub struct Frames {
    unread: BytesMut,
    limit: usize,
}

impl Frames {
    /// For messages of up to `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self { unread: BytesMut::new(), limit }
    }

    /// Adds the next bytes of the body.
    pub fn push(&mut self, bytes: &[u8]) {
        self.unread.extend_from_slice(bytes);
    }

    /// The next message, once all of it has come.
    pub fn take<M: Message + Default>(&mut self) -> Result<Option<M>, FrameError> {
        let Some(&[is_compressed, ref length @ ..]) = self.unread.first_chunk::<HEAD>() else { return Ok(None) };
        match u32::from_be_bytes(*length) as usize {
            _ if is_compressed != 0 => Err(FrameError::Compressed),
            length if length > self.limit => Err(FrameError::TooLong(length)),
            length if self.unread.len() < HEAD + length => Ok(None),
            length => {
                self.unread.advance(HEAD);
                let message = self.unread.split_to(length).freeze();
                if self.unread.is_empty() {
                    // Or a stream would keep the room of its largest message.
                    self.unread = BytesMut::new();
                }
                Ok(Some(M::decode(message)?))
            }
        }
    }
}

/// Declares messages. For tests, `FIELDS` lists each field with its message, type and number.
#[macro_export]
macro_rules! messages {
    ($visibility:vis, $($name:ident { $($field:ident: $type:ty = $tag:tt ($($form:tt)*)),* $(,)? })*) => {
        $(
            #[derive(Clone, PartialEq, prost::Message)]
            $visibility struct $name { $(#[prost($($form)*, tag = $tag)] $visibility $field: $type),* }
        )*
        #[cfg(test)]
        pub(crate) const FIELDS: &[(&str, &str, &str, u32)] =
            &[$($((stringify!($name), stringify!($field), stringify!($type), $tag),)*)*];
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_come_out_whole_however_their_bytes_are_cut() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let sent = Vec::from_iter((0..random.usize(..6)).map(|_| "x".repeat(random.usize(..40))));
            let body = Vec::from_iter(sent.iter().flat_map(frame));
            let (mut frames, mut received) = (Frames::new(64), Vec::<String>::new());
            for piece in body.chunks(random.usize(1..50)) {
                frames.push(piece);
                received.extend(std::iter::from_fn(|| frames.take().unwrap()));
            }
            assert_eq!(received, sent);
        }
    }

    #[test]
    fn a_frame_that_is_compressed_too_long_or_garbled_is_refused() {
        for (body, why) in
            [(&[1, 0, 0, 0, 0][..], "compressed"), (&[0, 1, 0, 0, 0], "limit"), (&[0, 0, 0, 0, 1, 255], "malformed")]
        {
            let mut frames = Frames::new(64);
            frames.push(body);
            assert!(frames.take::<String>().unwrap_err().to_string().contains(why));
            assert_eq!(unframe::<String>(body), None);
        }
    }
}
