//! The paths at which two states of an object differ.

use setpoint_api::reflect::View;

use super::guide::{Division, Guide, Nameless};
use super::set::FieldSet;
use super::step::Step;
use super::tree::{self, Pair};

#[derive(Debug, Default, PartialEq)]
pub(super) struct Changes<'a> {
    /// Added, or given another value.
    pub(super) written: FieldSet<'a>,
    pub(super) removed: FieldSet<'a>,
}

impl<'a> Changes<'a> {
    pub(super) fn between(old: View<'a>, new: View<'a>, guide: Guide<'a>) -> Result<Self, Nameless> {
        let mut changes = Self::default();
        changes.add_fields((Some(old), Some(new)), guide)?;
        Ok(changes.tidied())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.written.is_empty() && self.removed.is_empty()
    }

    /// `guide` is asked for only where there is something to divide, since most values are plain or unchanged.
    fn at(pair: Pair<'a>, guide: impl FnOnce() -> Guide<'a>) -> Result<Self, Nameless> {
        let mut changes = Self::default();
        // An untyped object can be deep, and looking ahead at each of its levels would multiply the work.
        let is_deep = matches!(pair.0, Some(old @ View::Any(_)) if tree::is_object(old));
        if !is_deep && tree::same_pair(pair) {
            return Ok(changes);
        }
        changes.written.is_member = pair.1.is_some();
        changes.removed.is_member = pair.1.is_none();
        if !pair.0.is_some_and(tree::is_container) && !pair.1.is_some_and(tree::is_container) {
            return Ok(changes);
        }
        let guide = guide();
        let divided = |side: Option<View<'a>>| side.filter(|view| guide.division_of(*view) != Division::Whole);
        let parts = (divided(pair.0), divided(pair.1));
        match guide.division() {
            _ if parts.0.is_none() && parts.1.is_none() => {}
            Division::Items => changes.add_items(parts, guide)?,
            _ => changes.add_fields(parts, guide)?,
        }
        if let (Some(old), Some(new)) = pair {
            changes.written.is_member = match parts {
                (Some(_), Some(_)) => false,
                (None, None) => !is_deep || !tree::same(old, new),
                // Null stands for no parts, unless there were none before either.
                _ => {
                    changes.written.children.len() + changes.removed.children.len() == 0
                        || !(tree::is_null(old) || tree::is_null(new))
                }
            };
        }
        Ok(changes.tidied())
    }

    fn add_fields(&mut self, objects: Pair<'a>, guide: Guide<'a>) -> Result<(), Nameless> {
        tree::each_field(objects, &mut |name, pair| {
            Self::at(pair, || guide.field(name)).map(|changes| self.push(Step::field(name), changes))
        })
    }

    fn add_items(&mut self, (old, new): Pair<'a>, guide: Guide<'a>) -> Result<(), Nameless> {
        let mut all = Vec::new();
        for (list, is_new) in [(old, false), (new, true)] {
            all.extend(guide.items(list.unwrap_or(View::Nil))?.into_iter().map(|(step, item)| (step, is_new, item)));
        }
        all.sort_by(|first, second| first.0.cmp(&second.0));
        let of_item = guide.item();
        for namesakes in all.chunk_by(|first, second| first.0 == second.0) {
            let (old, new) = namesakes.split_at(namesakes.partition_point(|(_, is_new, _)| !is_new));
            let only = |items: &[(_, _, View<'a>)]| if let [(_, _, item)] = items { Some(*item) } else { None };
            let mut changes = match (only(old), only(new)) {
                (None, None) => Self::default(),
                pair => Self::at(pair, || of_item)?,
            };
            // Items that share a key are owned together, as one value.
            let is_same = || old.len() == new.len() && old.iter().zip(new).all(|(old, new)| tree::same(old.2, new.2));
            changes.written.is_member |= new.len() > 1 && !is_same();
            changes.removed.is_member |= old.len() > 1 && new.len() < 2;
            if !changes.is_empty() {
                self.push(namesakes[0].0.clone(), changes);
            }
        }
        Ok(())
    }

    fn push(&mut self, step: Step<'a>, child: Self) {
        if !child.removed.is_empty() {
            self.removed.push(step.clone(), child.removed);
        }
        self.written.push(step, child.written);
    }

    fn tidied(mut self) -> Self {
        self.written.tidy();
        self.removed.tidy();
        self
    }
}
