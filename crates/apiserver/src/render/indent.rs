//! Indents compact JSON that arrives in pieces.

#[derive(Default)]
pub(super) struct Indenter {
    depth: usize,
    in_string: bool,
    escaped: bool,
    /// A bracket was just opened. The line break waits, since an empty object or list stays on one line.
    opened: bool,
}

impl Indenter {
    pub(super) fn feed(&mut self, json: &[u8]) -> Vec<u8> {
        let mut out = Vec::with_capacity(json.len() * 2);
        for &byte in json {
            if self.in_string {
                self.in_string = self.escaped || byte != b'"';
                self.escaped = !self.escaped && byte == b'\\';
                out.push(byte);
                continue;
            }
            let closes = matches!(byte, b'}' | b']');
            self.depth = self.depth.saturating_sub(closes.into());
            if std::mem::take(&mut self.opened) != closes {
                self.break_line(&mut out);
            }
            out.push(byte);
            match byte {
                b'"' => self.in_string = true,
                b'{' | b'[' => (self.depth, self.opened) = (self.depth + 1, true),
                b',' => self.break_line(&mut out),
                b':' => out.push(b' '),
                _ if closes && self.depth == 0 => out.push(b'\n'),
                _ => {}
            }
        }
        out
    }

    fn break_line(&self, out: &mut Vec<u8>) {
        out.push(b'\n');
        out.resize(out.len() + 2 * self.depth, b' ');
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn it_agrees_with_serde_wherever_the_text_is_cut(text in r#"[\\"{}\[\],: a]{0,8}"#, size in 1usize..20) {
            let value = json!({"a": [1, {}, [], {"b": null}], text.clone(): {"c": text}});
            let mut indenter = Indenter::default();
            let out = Vec::from_iter(value.to_string().as_bytes().chunks(size).flat_map(|piece| indenter.feed(piece)));
            prop_assert_eq!(String::from_utf8(out).unwrap(), format!("{value:#}\n"));
        }
    }
}
