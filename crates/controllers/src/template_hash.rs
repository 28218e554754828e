//! Names for the objects that stand for one pod template of a workload.

use setpoint_api::core::v1::PodTemplateSpec;
use setpoint_api::{json, names};

use crate::pods::MAX_NAME;

const LENGTH: usize = 10;

/// FNV-1a of the template and the count of collisions, in letters that spell no words.
pub(crate) fn of(template: &PodTemplateSpec, collisions: Option<i32>) -> String {
    let mut bytes = json::to_vec(template);
    bytes.extend(collisions.unwrap_or(0).to_le_bytes());
    let mix = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01b3);
    let hash = bytes.iter().fold(0xcbf2_9ce4_8422_2325, mix);
    let base = names::SAFE_ALPHABET.len() as u64;
    let digits = std::iter::successors(Some(hash), |rest| Some(rest / base));
    digits.take(LENGTH).map(|rest| char::from(names::SAFE_ALPHABET[(rest % base) as usize])).collect()
}

/// As much of the `workload`'s name as fits, and then `hash`.
pub(crate) fn name(workload: &str, hash: &str) -> String {
    let stem = &workload[..workload.floor_char_boundary(MAX_NAME - LENGTH - 1)];
    // A cut may end in a dot, and no part of a name can begin with a dash.
    format!("{}-{hash}", stem.trim_end_matches('.'))
}
