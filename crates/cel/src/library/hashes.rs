//! Hashes, and "random" values that follow from a seed. Each gives what kro gives, so that names and ports stay.

use ring::digest::{SHA256, digest};

use crate::Value::{self, Int, String as Str};
use crate::cost::Meter;
use crate::error::{EvalError, Outcome};

pub(super) fn call<'a>(name: &str, arguments: &[Value<'a>], meter: &mut Meter) -> Outcome<Value<'a>> {
    let [numbers @ .., Str(text)] = arguments else { return Err(EvalError::NoOverload) };
    meter.work(256 + text.len())?;
    let sha256 = || digest(&SHA256, text.as_bytes()).as_ref().to_vec();
    match (name, numbers) {
        ("hash.sha256", []) => Ok(sha256().into()),
        ("hash.md5", []) => Ok(md5(text.as_bytes()).into()),
        ("hash.fnv64a", []) => {
            let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
            Ok(text.bytes().fold(0xcbf2_9ce4_8422_2325, step).to_be_bytes().to_vec().into())
        }
        ("random.seededInt", &[Int(least), Int(end)]) if least < end => {
            Ok(Int(least.wrapping_add_unsigned(big_endian(&sha256()[..8]) % end.abs_diff(least))))
        }
        ("random.seededInt", [Int(_), Int(_)]) => Err(EvalError::new("the minimum is not below the maximum")),
        ("random.seededString", &[Int(length @ 1..)]) => {
            let length = usize::try_from(length).unwrap_or(usize::MAX);
            meter.work(length)?;
            let hash = sha256();
            let letters = hash.chunks(4).filter_map(|word| char::from_digit((big_endian(word) % 36) as u32, 36));
            Value::copy(&letters.cycle().take(length).collect::<String>(), meter)
        }
        ("random.seededString", [Int(_)]) => Err(EvalError::new("the length is not positive")),
        _ => Err(EvalError::NoOverload),
    }
}

fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

/// RFC 1321.
fn md5(message: &[u8]) -> Vec<u8> {
    const SHIFTS: [[u32; 4]; 4] = [[7, 12, 17, 22], [5, 9, 14, 20], [4, 11, 16, 23], [6, 10, 15, 21]];
    let sines: [u32; 64] = std::array::from_fn(|step| ((step as f64 + 1.0).sin().abs() * 2_f64.powi(32)) as u32);
    let mut padded = [message, &[0x80]].concat();
    padded.resize((padded.len() + 8).next_multiple_of(64) - 8, 0);
    padded.extend((message.len() as u64 * 8).to_le_bytes());
    let mut state: [u32; 4] = [0x6745_2301, 0xefcd_ab89, 0x98ba_dcfe, 0x1032_5476];
    for block in padded.as_chunks::<4>().0.chunks(16) {
        let [mut a, mut b, mut c, mut d] = state;
        for (step, sine) in sines.into_iter().enumerate() {
            let (mixed, word) = match step / 16 {
                0 => (b & c | !b & d, step),
                1 => (d & b | !d & c, 5 * step + 1),
                2 => (b ^ c ^ d, 3 * step + 5),
                _ => (c ^ (b | !d), 7 * step),
            };
            let sum = [mixed, sine, u32::from_le_bytes(block[word % 16])].into_iter().fold(a, u32::wrapping_add);
            (a, b, c, d) = (d, b.wrapping_add(sum.rotate_left(SHIFTS[step / 16][step % 4])), b, c);
        }
        state = std::array::from_fn(|index| state[index].wrapping_add([a, b, c, d][index]));
    }
    state.into_iter().flat_map(u32::to_le_bytes).collect()
}
