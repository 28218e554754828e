//! Walks over protobuf's fields.

pub(super) const MAGIC: &[u8] = b"k8s\0";
const DELIMITED: u64 = 2;

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let length = bytes.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
    let digits = bytes.split_off(..length)?;
    Some(digits.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
}

/// Takes what precedes a field's content, and gives its number and the content's length. A number has no content.
pub(super) fn head(bytes: &mut &[u8]) -> Option<(u64, usize)> {
    let (tag, value) = (varint(bytes)?, varint(bytes)?);
    match tag & 7 {
        0 => Some((tag >> 3, 0)),
        DELIMITED => Some((tag >> 3, value.try_into().ok()?)),
        _ => None,
    }
}

/// Takes a field, if all of it is there.
pub(super) fn field<'a>(bytes: &mut &'a [u8]) -> Option<(u64, &'a [u8])> {
    let (number, length) = head(bytes)?;
    Some((number, bytes.split_off(..length)?))
}

/// The content of a nested field.
pub(super) fn find<'a>(message: &'a [u8], numbers: &[u64]) -> Option<&'a [u8]> {
    numbers.iter().try_fold(message, |mut message, wanted| {
        std::iter::from_fn(|| field(&mut message)).find(|(number, _)| number == wanted).map(|(_, content)| content)
    })
}

/// The message in an envelope.
pub(super) fn open(envelope: &[u8]) -> Option<&[u8]> {
    find(envelope.strip_prefix(MAGIC)?, &[2])
}

/// The type and the enveloped object of a watch's frame.
pub(super) fn event(frame: &[u8]) -> Option<(&[u8], &[u8])> {
    Some((find(frame, &[1])?, find(frame, &[2, 1])?))
}
