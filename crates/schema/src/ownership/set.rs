//! Sets of paths.

use std::fmt::Write;

use super::step::Step;

/// A set of paths, as a tree. It borrows its names from the objects and the text that it was made from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct FieldSet<'a> {
    /// Whether the path that leads here is itself in the set.
    pub(super) is_member: bool,
    /// Sorted, without repeats, and none empty. [`Self::tidy`] restores that after [`Self::push`].
    pub(super) children: Vec<(Step<'a>, FieldSet<'a>)>,
}

pub(super) static EMPTY: FieldSet<'static> = FieldSet { is_member: false, children: Vec::new() };

impl<'a> FieldSet<'a> {
    pub(super) const MEMBER: Self = Self { is_member: true, children: Vec::new() };

    /// The set of one path of field names.
    pub(super) fn of_path(path: impl DoubleEndedIterator<Item = &'a str>) -> Self {
        path.rfold(Self::MEMBER, |child, name| Self { is_member: false, children: vec![(Step::field(name), child)] })
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.is_member && self.children.is_empty()
    }

    /// What lies at and under `step`.
    pub(super) fn child(&self, step: &Step) -> &Self {
        self.children.binary_search_by(|(other, _)| other.cmp(step)).map_or(&EMPTY, |index| &self.children[index].1)
    }

    pub(super) fn push(&mut self, step: Step<'a>, child: Self) {
        if !child.is_empty() {
            self.children.push((step, child));
        }
    }

    /// Sorts the children, and unites those under the same step.
    pub(super) fn tidy(&mut self) {
        if self.children.is_sorted_by(|first, second| first.0 < second.0) {
            return;
        }
        self.children.sort_by(|first, second| first.0.cmp(&second.0));
        let count = self.children.len();
        self.children.dedup_by(|(step, repeat), (kept_step, kept)| {
            let is_repeat = step == kept_step;
            if is_repeat {
                kept.is_member |= repeat.is_member;
                kept.children.append(&mut repeat.children);
            }
            is_repeat
        });
        if self.children.len() < count {
            self.children.iter_mut().for_each(|(_, child)| child.tidy());
        }
    }

    pub(super) fn union(sets: impl IntoIterator<Item = Self>) -> Self {
        let mut all = Self::default();
        for mut set in sets {
            all.is_member |= set.is_member;
            all.children.append(&mut set.children);
        }
        all.tidy();
        all
    }

    /// Takes out the paths of `other`, and says whether there were any. The cost follows the size of `self`.
    pub(super) fn subtract(&mut self, other: &FieldSet) -> bool {
        let mut has_shrunk = self.is_member && other.is_member;
        self.is_member &= !other.is_member;
        if !other.children.is_empty() {
            self.retain(|step, child| has_shrunk |= child.subtract(other.child(step)));
        }
        has_shrunk
    }

    pub(super) fn intersection(&self, other: &FieldSet) -> Self {
        let mut both = Self { is_member: self.is_member && other.is_member, children: Vec::new() };
        for (step, child) in self.children.iter().filter(|_| !other.children.is_empty()) {
            let shared = child.intersection(other.child(step));
            if !shared.is_empty() {
                both.children.push((step.clone(), shared));
            }
        }
        both
    }

    pub(super) fn is_subset(&self, other: &FieldSet) -> bool {
        (other.is_member || !self.is_member) && self.children.iter().all(|(step, it)| it.is_subset(other.child(step)))
    }

    /// Lets `change` shrink each child, and drops those that it empties.
    pub(super) fn retain(&mut self, mut change: impl FnMut(&Step<'a>, &mut Self)) {
        self.children.retain_mut(|(step, child)| {
            change(step, child);
            !child.is_empty()
        });
    }

    pub(super) fn into_owned(self) -> FieldSet<'static> {
        let children = self.children.into_iter().map(|(step, child)| (step.into_owned(), child.into_owned()));
        FieldSet { is_member: self.is_member, children: children.collect() }
    }

    /// How many paths it has.
    pub(super) fn len(&self) -> usize {
        usize::from(self.is_member) + self.children.iter().map(|(_, child)| child.len()).sum::<usize>()
    }

    /// Calls `visit` with each path, as a conflict names it, until that returns false. At each level the paths that
    /// end there come first.
    pub(super) fn each_path(&self, prefix: &mut String, visit: &mut dyn FnMut(&str) -> bool) -> bool {
        let ends = self.children.iter().filter(|(_, child)| child.is_member).map(|(step, _)| (step, None));
        ends.chain(self.children.iter().map(|(step, child)| (step, Some(child)))).all(|(step, deeper)| {
            let length = prefix.len();
            _ = write!(prefix, "{step}");
            let goes_on = match deeper {
                Some(child) => child.each_path(prefix, visit),
                None => visit(prefix),
            };
            prefix.truncate(length);
            goes_on
        })
    }
}
