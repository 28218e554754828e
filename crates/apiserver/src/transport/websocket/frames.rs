//! WebSocket frames (RFC 6455), as far as a server that only talks needs them.

pub(super) const TEXT: u8 = 1;
pub(super) const BINARY: u8 = 2;
pub(super) const CLOSE: u8 = 8;
pub(super) const PING: u8 = 9;
pub(super) const PONG: u8 = 10;
const FINAL: u8 = 0x80;
const RESERVED: u8 = 0x70;
const MASKED: u8 = 0x80;
const MAX_CONTROL: usize = 125;

/// Why the server closes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Reason {
    Done = 1000,
    GoingAway = 1001,
    BadFrame = 1002,
    TooLarge = 1009,
    Failed = 1011,
}

pub(super) fn write(opcode: u8, payload: &[u8], out: &mut Vec<u8>) {
    write_head(opcode, payload.len(), out);
    out.extend_from_slice(payload);
}

pub(super) fn write_head(opcode: u8, length: usize, out: &mut Vec<u8>) {
    out.push(FINAL | opcode);
    match u16::try_from(length) {
        Ok(short @ ..126) => out.push(short as u8),
        Ok(medium) => out.extend([126].into_iter().chain(medium.to_be_bytes())),
        Err(_) => out.extend([127].into_iter().chain((length as u64).to_be_bytes())),
    }
}

/// Takes a client's frame from the start of `input`, if all of it is there, and gives its opcode and payload.
pub(super) fn take(input: &mut &[u8]) -> Result<Option<(u8, Vec<u8>)>, Reason> {
    let &[first, second, ref rest @ ..] = *input else { return Ok(None) };
    let (opcode, length) = (first & 0x0f, usize::from(second & !MASKED));
    let is_well_formed = match opcode {
        ..=BINARY => true,
        CLOSE..=PONG => first & FINAL != 0 && length <= MAX_CONTROL,
        _ => false,
    };
    if !is_well_formed || first & RESERVED != 0 || second & MASKED == 0 {
        return Err(Reason::BadFrame);
    }
    let (length, rest) = match (length, rest) {
        // A watcher has nothing to say, so it has no need of 64 KiB.
        (127, _) => return Err(Reason::TooLarge),
        (126, &[high, low, ref rest @ ..]) => (usize::from(u16::from_be_bytes([high, low])), rest),
        (126, _) => return Ok(None),
        short => short,
    };
    let Some((mask, rest)) = rest.split_first_chunk::<4>() else { return Ok(None) };
    let Some((masked, rest)) = rest.split_at_checked(length) else { return Ok(None) };
    *input = rest;
    Ok(Some((opcode, masked.iter().zip(mask.iter().cycle()).map(|(byte, key)| byte ^ key).collect())))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_length_takes_the_shortest_form() {
        for (length, head) in
            [(125, &[0x81, 125][..]), (126, &[0x81, 126, 0, 126]), (65536, &[0x81, 127, 0, 0, 0, 0, 0, 1, 0, 0])]
        {
            let mut out = Vec::new();
            write(TEXT, &vec![7; length], &mut out);
            assert_eq!((&out[..head.len()], out.len()), (head, head.len() + length));
        }
    }

    #[test]
    fn frames_that_break_the_rules_are_refused() {
        // Not masked; a reserved bit; an unknown opcode; a ping in pieces; a long ping.
        for head in [[0x81, 0], [0xc1, 0x80], [0x83, 0x80], [0x09, 0x80], [0x89, 0xfe]] {
            assert_eq!(take(&mut &head[..]), Err(Reason::BadFrame), "{head:x?}");
        }
        assert_eq!(take(&mut &[0x82, 0xff][..]), Err(Reason::TooLarge));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_frame_is_taken_once_it_is_whole(payload in prop::collection::vec(any::<u8>(), 0..300), mask: [u8; 4]) {
            let mut frame = Vec::new();
            write(BINARY, &payload, &mut frame);
            frame.truncate(frame.len() - payload.len());
            frame[1] |= MASKED;
            frame.extend(mask.into_iter().chain(payload.iter().zip(mask.iter().cycle()).map(|(byte, key)| byte ^ key)));
            for cut in 0..frame.len() {
                prop_assert_eq!(take(&mut &frame[..cut]), Ok(None));
            }
            let mut input = &frame[..];
            prop_assert_eq!(take(&mut input), Ok(Some((BINARY, payload))));
            prop_assert!(input.is_empty());
        }
    }
}
