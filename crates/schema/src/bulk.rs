//! Weighing JSON before it is parsed. Five bytes of text can make an object that takes 640 in a tree, so a limit on the
//! size of the text is not enough.

/// Below the parser's own limit, since a list, a table or a review wraps an object in further levels.
const MAX_DEPTH: usize = 100;
const MAX_TREE_BYTES: usize = 64 << 20;
/// What a tree sets aside for an object's first entries, a list's first items, and each one more.
const OBJECT_BYTES: usize = 640;
const LIST_BYTES: usize = 128;
const ITEM_BYTES: usize = 32;

/// JSON that would cost too much to work on.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TooBulky {
    /// It is nested too deeply.
    #[error("nested more than {MAX_DEPTH} deep")]
    Deep,
    /// It has too many parts.
    #[error("too many items: its lists and maps would take more than {} MiB of memory", MAX_TREE_BYTES >> 20)]
    Wide,
}

/// Checks what `json` would take as a [`serde_json::Value`], in one pass that allocates nothing. Whether it is well
/// formed is left to the parser.
pub fn check_bulk(json: &[u8]) -> Result<(), TooBulky> {
    if is_plainly_slight(json) {
        return Ok(());
    }
    let (mut rest, mut depth, mut weight) = (json, 0_usize, 0);
    while let Some(byte) = rest.split_off_first() {
        match byte {
            b'"' => skip_string(&mut rest),
            b'{' | b'[' => {
                depth += 1;
                if depth > MAX_DEPTH {
                    return Err(TooBulky::Deep);
                }
                if !matches!(rest.trim_ascii_start(), [b'}' | b']', ..]) {
                    weight += if *byte == b'{' { OBJECT_BYTES } else { LIST_BYTES };
                }
            }
            b'}' | b']' => depth = depth.saturating_sub(1),
            b',' => weight += ITEM_BYTES,
            _ => {}
        }
    }
    if weight > MAX_TREE_BYTES { Err(TooBulky::Wide) } else { Ok(()) }
}

/// Most objects have too few brackets to be deep, and too few bytes to be wide. Counting is vectorised.
fn is_plainly_slight(json: &[u8]) -> bool {
    let opens = |(byte, next): (&u8, &u8)| u32::from(matches!(byte, b'{' | b'[') & (*next != b'}'));
    json.len() * OBJECT_BYTES <= MAX_TREE_BYTES
        && json.iter().zip(json.get(1..).unwrap_or_default()).map(opens).sum::<u32>() < MAX_DEPTH as u32
}

fn skip_string(rest: &mut &[u8]) {
    while let Some(byte) = rest.split_off_first().filter(|byte| **byte != b'"') {
        if *byte == b'\\' {
            rest.split_off_first();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn depth_and_width_count_but_not_within_strings() {
        let list = |item: &str, count| format!("[{}]", vec![item; count].join(","));
        for (json, expected) in [
            ("[".repeat(100) + &"]".repeat(100), Ok(())),
            ("[".repeat(101) + &"]".repeat(101), Err(TooBulky::Deep)),
            (format!(r#"["\"{}"]"#, "[".repeat(200)), Ok(())),
            (format!(r#"["\\",{}"#, "[".repeat(200)), Err(TooBulky::Deep)),
            (list(r#"{"":0}"#, 90_000), Ok(())),
            (list(r#"{"":0}"#, 110_000), Err(TooBulky::Wide)),
            (list("{ }", 110_000), Ok(())),
            (list("[0]", 500_000), Err(TooBulky::Wide)),
        ] {
            assert_eq!(check_bulk(json.as_bytes()), expected, "{json:.20}");
        }
    }
}
