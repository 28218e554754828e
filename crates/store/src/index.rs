//! What selectors need to know of an object, so that nobody parses it to filter it.

/// An object's labels and selectable field values, packed into two allocations.
///
/// Fields have no names here: whoever builds the indexes of a collection gives each field a position.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Index {
    /// The field values, and then each label's key and value, end to end.
    text: Box<str>,
    /// Where each piece of `text` ends.
    ends: Box<[u32]>,
    fields: u32,
    node: Option<u8>,
}

impl Index {
    /// Packs `labels`, and `fields` in the order of their positions.
    pub fn new(
        labels: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
        fields: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Self {
        // Commits are far smaller than 4 GiB, so an index that saturates is never stored.
        let narrow = |number: usize| u32::try_from(number).unwrap_or(u32::MAX);
        let (mut text, mut ends) = (String::with_capacity(256), Vec::with_capacity(32));
        let mut push = |piece: &str| {
            text.push_str(piece);
            ends.push(narrow(text.len()));
        };
        let mut count = 0;
        for field in fields {
            push(field.as_ref());
            count += 1;
        }
        for (key, value) in labels {
            push(key.as_ref());
            push(value.as_ref());
        }
        // Copied, because an allocator may keep the whole block when it is shrunk in place.
        Self { text: text.as_str().into(), ends: ends.as_slice().into(), fields: narrow(count), node: None }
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
        (self.fields as usize..self.ends.len()).step_by(2).filter_map(|at| self.piece(at).zip(self.piece(at + 1)))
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
        self.text.len() + size_of_val(&*self.ends)
    }

    fn piece(&self, at: usize) -> Option<&str> {
        let start = match at.checked_sub(1) {
            Some(previous) => *self.ends.get(previous)?,
            None => 0,
        };
        self.text.get(start as usize..*self.ends.get(at)? as usize)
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
    fn the_node_is_the_marked_field() {
        let index = Index::new([("a", "b")], ["Running", "n1"]);
        assert_eq!(index.node(), None);
        assert_eq!(index.clone().with_node(1).node(), Some("n1"));
        assert_eq!(index.with_node(2).node(), None);
    }
}
