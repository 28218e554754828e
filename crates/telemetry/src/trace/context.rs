//! The ids of a span, and their form in the W3C's `traceparent` header.

use std::fmt;

/// Which span something happens in. It shows as a `traceparent`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Context {
    /// In bytes, since a number of this size would pad every future that holds one.
    pub(super) trace: [u8; 16],
    pub(super) span: [u8; 8],
    pub(super) is_sampled: bool,
}

impl Context {
    pub(super) fn root(is_sampled: bool) -> Self {
        Self { trace: fastrand::u128(1..).to_be_bytes(), span: [0; 8], is_sampled }.child()
    }

    pub(super) fn child(self) -> Self {
        Self { span: fastrand::u64(1..).to_be_bytes(), ..self }
    }

    /// `None` unless `header` is a sound `traceparent`.
    pub fn parse(header: &[u8]) -> Option<Self> {
        let mut parts = header.split(|byte| *byte == b'-');
        let mut number = |digits: usize| {
            let is_digit = |byte: &u8| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
            let part = parts.next().filter(|part| part.len() == digits && part.iter().all(is_digit))?;
            u128::from_str_radix(str::from_utf8(part).ok()?, 16).ok()
        };
        let (version, trace, span, flags) = (number(2)?, number(32)?, u64::try_from(number(16)?).ok()?, number(2)?);
        // A later version may add fields.
        let is_sound = version != 0xff && trace != 0 && span != 0 && (version > 0 || parts.next().is_none());
        is_sound.then(|| Self { trace: trace.to_be_bytes(), span: span.to_be_bytes(), is_sampled: flags & 1 == 1 })
    }

    /// Whether its trace is exported.
    pub fn is_sampled(self) -> bool {
        self.is_sampled
    }

    pub(crate) fn trace_id(self) -> String {
        format!("{:032x}", u128::from_be_bytes(self.trace))
    }

    pub(crate) fn span_id(self) -> String {
        format!("{:016x}", u64::from_be_bytes(self.span))
    }
}

impl fmt::Display for Context {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (trace, span) = (u128::from_be_bytes(self.trace), u64::from_be_bytes(self.span));
        write!(formatter, "00-{trace:032x}-{span:016x}-{:02x}", u8::from(self.is_sampled))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    const SOUND: &str = "00-000000000000000000000000000000ab-00000000000000cd-01";

    #[test]
    fn only_a_sound_header_is_read() {
        assert!(Context::parse(SOUND.as_bytes()).unwrap().is_sampled());
        assert!(Context::parse(format!("01{}-more", &SOUND[2..]).as_bytes()).is_some());
        for (from, to) in
            [("00-", "ff-"), ("ab", "00"), ("cd", "00"), ("ab", "AB"), ("-0", "-+"), ("-01", "-01-"), ("-01", "")]
        {
            assert_eq!(Context::parse(SOUND.replacen(from, to, 1).as_bytes()), None, "{from} {to}");
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_header_reads_as_it_was_written(header in "00-[0-9a-f]{31}[1-9]-[0-9a-f]{15}[1-9]-0[01]") {
            prop_assert_eq!(Context::parse(header.as_bytes()).unwrap().to_string(), header);
        }

        #[test]
        fn one_foreign_byte_spoils_a_header(at in 0..SOUND.len(), byte in b'g'..) {
            let mut header = SOUND.as_bytes().to_vec();
            header[at] = byte;
            prop_assert_eq!(Context::parse(&header), None);
        }
    }
}
