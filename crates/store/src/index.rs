//! What selectors need to know of an object, so that nobody parses it to filter it.

/// The place where a piece ends is this many digits of seven bits, which are valid in a string. They reach 256 MiB, and
/// commits are far smaller, so an index that goes past that is never stored.
const DIGITS: usize = 4;

/// An object's labels and selectable field values, packed into one allocation.
///
/// Fields have no names here: whoever builds the indexes of a collection gives each field a position.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Index {
    /// The field values, and then each label's key and value, end to end. After them, where each of those pieces ends.
    text: Box<str>,
    pieces: u32,
    fields: u16,
    node: Option<u8>,
}

impl Index {
    /// Packs `labels`, and `fields` in the order of their positions.
    pub fn new(
        labels: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
        fields: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Self {
        let (mut text, mut ends) = (String::with_capacity(256), String::with_capacity(32 * DIGITS));
        let mut push = |piece: &str| {
            text.push_str(piece);
            ends.extend((0..DIGITS).rev().map(|digit| char::from((text.len() >> (7 * digit)) as u8 & 0x7f)));
        };
        let mut count = 0;
        for field in fields.into_iter().take(u16::MAX.into()) {
            push(field.as_ref());
            count += 1;
        }
        for (key, value) in labels {
            push(key.as_ref());
            push(value.as_ref());
        }
        // A copy of the exact length, because an allocator may keep the whole block when it is shrunk in place.
        let text = setpoint_heap::apart(|| [text.as_str(), &ends].concat().into());
        Self { text, pieces: u32::try_from(ends.len() / DIGITS).unwrap_or(u32::MAX), fields: count, node: None }
    }

    /// Marks the field at `position` as the name of the object's node, which [`Scope::node`](crate::Scope) matches.
    #[must_use]
    pub fn with_node(self, position: u8) -> Self {
        Self { node: Some(position), ..self }
    }

    /// The value of the label `key`.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels().find_map(|(candidate, value)| (candidate == key).then_some(value))
    }

    /// Every label, in the order given.
    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        (self.fields as usize..self.pieces as usize).step_by(2).filter_map(|at| self.piece(at).zip(self.piece(at + 1)))
    }

    /// The value of the field at `position`.
    pub fn field(&self, position: usize) -> Option<&str> {
        if position < self.fields as usize { self.piece(position) } else { None }
    }

    /// The value of the field that [`Index::with_node`] marked. It may be empty.
    pub fn node(&self) -> Option<&str> {
        self.field(self.node?.into())
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        self.text.len()
    }

    fn piece(&self, at: usize) -> Option<&str> {
        let (ends, _) = self.text.as_bytes()[self.text.len() - self.pieces as usize * DIGITS..].as_chunks::<DIGITS>();
        let end_of = |at: usize| Some(ends.get(at)?.iter().fold(0, |end, digit| end << 7 | usize::from(*digit)));
        self.text.get(at.checked_sub(1).map_or(Some(0), end_of)?..end_of(at)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_and_fields_do_not_mix() {
        let index = Index::new([("app", "tier"), ("tier", ""), ("é", "ü")], ["", "app", "n1"]);
        let labels = ["app", "tier", "é", "n1", ""].map(|key| index.label(key));
        assert_eq!(labels, [Some("tier"), Some(""), Some("ü"), None, None]);
        assert_eq!([0, 1, 2, 3].map(|at| index.field(at)), [Some(""), Some("app"), Some("n1"), None]);
    }

    #[test]
    fn pieces_of_any_length_come_back_whole() {
        let fields = [0, 127, 1, 128, 16_384, 3 << 20, 0, 5].map(|length| "é".repeat(length / 2) + &"x"[..length % 2]);
        let index = Index::new([("a", "b")], &fields);
        assert!(fields.iter().enumerate().all(|(at, field)| index.field(at) == Some(field)));
        assert_eq!(Vec::from_iter(index.labels()), [("a", "b")]);
        assert_eq!((Index::default().field(0), Index::default().labels().count()), (None, 0));
    }

    #[test]
    fn the_node_is_the_marked_field() {
        let index = Index::new([("a", "b")], ["Running", "n1"]);
        assert_eq!(index.node(), None);
        assert_eq!(index.clone().with_node(1).node(), Some("n1"));
        assert_eq!(index.with_node(2).node(), None);
    }
}
