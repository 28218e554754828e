//! Small checks that many parts of a pod share.

use std::collections::BTreeSet;

use setpoint_api::names::{self, NameRule};

use crate::Problems;

/// Finds repeats. Most lists are short, and need no allocation.
pub(crate) struct Seen<T> {
    few: [Option<T>; 8],
    rest: BTreeSet<T>,
}

impl<T: Ord + Copy> Seen<T> {
    pub(crate) fn new() -> Self {
        Self { few: [None; 8], rest: BTreeSet::new() }
    }

    pub(crate) fn contains(&self, item: T) -> bool {
        self.few.contains(&Some(item)) || self.rest.contains(&item)
    }

    /// Remembers `item`, and tells whether it was there before.
    pub(crate) fn repeats(&mut self, item: T) -> bool {
        match self.few.iter_mut().find(|slot| slot.is_none_or(|held| held == item)) {
            Some(slot) => slot.replace(item).is_some(),
            None => !self.rest.insert(item),
        }
    }
}

impl<T: Ord + Copy> FromIterator<T> for Seen<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let mut seen = Self::new();
        for item in items {
            seen.repeats(item);
        }
        seen
    }
}

pub(crate) fn climbs(path: &str) -> bool {
    path.split('/').any(|step| step == "..")
}

/// Whether `text` is letters, digits and `inner` characters, with a letter or digit at each end, in lower case.
pub(super) fn is_lower_word(text: &str, inner: &[char]) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.starts_with(is_plain) && text.ends_with(is_plain) && text.chars().all(|c| is_plain(c) || inner.contains(&c))
}

impl Problems<'_> {
    /// Checks that `name` is set, and has the form of `rule`.
    pub(crate) fn required_name(&self, name: &str, rule: NameRule) {
        if self.present(name) {
            self.name(name, rule);
        }
    }

    /// Checks that `name` is empty, or has the form of `rule`.
    pub(crate) fn optional_name(&self, name: &str, rule: NameRule) {
        if !name.is_empty() {
            self.name(name, rule);
        }
    }

    /// Checks that `value` is set, and is among the `supported` ones.
    pub(crate) fn required_choice(&self, value: &str, supported: &[&str]) {
        if self.present(value) {
            self.one_of(value, supported);
        }
    }

    /// Checks that `value` is absent, or among the `supported` ones.
    pub(crate) fn optional_choice(&self, value: Option<&str>, supported: &[&str]) {
        value.into_iter().for_each(|value| self.one_of(value, supported));
    }

    /// Checks that none of these fields of this place is empty.
    pub(crate) fn all_present(&self, fields: &[(&str, &str)]) {
        for (field, value) in fields {
            self.at(field).present(value);
        }
    }

    /// Forbids each of these fields of this place that is marked as set.
    pub(crate) fn none_set(&self, fields: &[(&str, bool)], why: &str) {
        fields.iter().filter(|(_, is_set)| *is_set).for_each(|(field, _)| self.at(field).forbidden(why));
    }

    /// Checks that `path` stays below the folder that it starts from.
    pub(super) fn descending_path(&self, path: &str) {
        if path.starts_with('/') || climbs(path) {
            self.invalid(path, "must be a relative path without '..'");
        }
    }

    /// Checks the number of a Unix user or group.
    pub(super) fn unix_id(&self, id: Option<i64>) {
        id.into_iter().for_each(|id| self.within(id, 0..=i32::MAX.into()));
    }

    /// Checks the key of a ConfigMap or Secret, and the name of that object.
    pub(super) fn key_in_object(&self, name: &str, key: &str) {
        self.at("name").name(name, names::dns_subdomain);
        self.at("key").required_name(key, names::config_key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_are_found_in_short_lists_and_long_ones() {
        let mut seen = Seen::new();
        assert!((0..20).all(|item| !seen.contains(item) && !seen.repeats(item)));
        assert!((0..20).all(|item| seen.contains(item) && seen.repeats(item)));
    }
}
