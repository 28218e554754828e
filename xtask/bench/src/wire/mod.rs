//! Just enough of JSON and protobuf to check a reply without decoding it.
//!
//! The client shares the cores with the servers, so it finds the few fields that it needs and skips the rest. None of
//! this uses the product's decoders, which could hide their own faults.

mod json;
mod protobuf;
mod stream;
#[cfg(test)]
pub(crate) mod tests;

pub(crate) use stream::{Event, Events, List, Listed};

use crate::Result;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Encoding {
    Json,
    Protobuf,
}

impl Encoding {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Json => "JSON",
            Self::Protobuf => "protobuf",
        }
    }

    pub(crate) fn media_type(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Protobuf => "application/vnd.kubernetes.protobuf",
        }
    }
}

/// One object, still encoded.
#[derive(Clone, Copy)]
pub(crate) struct Item<'a> {
    encoding: Encoding,
    bytes: &'a [u8],
}

impl<'a> Item<'a> {
    /// The object that is the whole of `body`.
    pub(crate) fn of(encoding: Encoding, body: &'a [u8]) -> Result<Self> {
        let bytes = match encoding {
            Encoding::Json => json::object(body),
            Encoding::Protobuf => protobuf::open(body),
        };
        Ok(Self {
            encoding,
            bytes: bytes.ok_or_else(|| format!("not an object in {}: {}", encoding.name(), excerpt(body)))?,
        })
    }

    /// A string, by its key in JSON and its field numbers in protobuf. It is empty if it is absent.
    fn text(self, key: &str, numbers: &[u64]) -> &'a str {
        let bytes = match self.encoding {
            Encoding::Json => json::text(self.bytes, key),
            Encoding::Protobuf => protobuf::find(self.bytes, numbers),
        };
        bytes.and_then(|bytes| str::from_utf8(bytes).ok()).unwrap_or_default()
    }

    pub(crate) fn name(self) -> &'a str {
        self.text(json::NAME, &[1, 1])
    }

    pub(crate) fn namespace(self) -> &'a str {
        self.text(r#""namespace":""#, &[1, 3])
    }

    pub(crate) fn version(self) -> Result<u64> {
        let version = self.text(json::VERSION, &[1, 6]).parse();
        version.map_err(|_| format!("no resourceVersion in {}", excerpt(self.bytes)).into())
    }

    /// Of a pod.
    pub(crate) fn node(self) -> &'a str {
        self.text(r#""nodeName":""#, &[2, 10])
    }

    /// Of a pod.
    pub(crate) fn phase(self) -> &'a str {
        self.text(r#""phase":""#, &[3, 1])
    }

    pub(crate) fn is_terminating(self) -> bool {
        match self.encoding {
            Encoding::Json => self.contains(r#""deletionTimestamp":""#),
            Encoding::Protobuf => protobuf::find(self.bytes, &[1, 9]).is_some(),
        }
    }

    /// Both encodings keep plain strings as they are.
    pub(crate) fn contains(self, text: &str) -> bool {
        memchr::memmem::find(self.bytes, text.as_bytes()).is_some()
    }

    /// Fails unless this is the stored object `name`, with `text` in it. Gives its version.
    pub(crate) fn verify(self, name: &str, text: &str) -> Result<u64> {
        if self.name() != name {
            return Err(format!("expected {name}, and got {:?}", self.name()).into());
        }
        if !self.contains(text) {
            return Err(format!("{name} lacks {text:?}").into());
        }
        self.version()
    }
}

/// The start of a reply, for a message.
pub(crate) fn excerpt(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(400)]).replace(char::is_control, " ")
}
