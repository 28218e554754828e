//! Values by name.

use std::cmp::Ordering;
use std::collections::{BTreeMap, btree_map};
use std::hash::{Hash, Hasher};
use std::{fmt, iter, mem, ops, slice, vec};

use either::Either;

/// Up to this many entries are kept in a list.
const FEW: usize = 16;

/// A Go `map[string]V`: labels, annotations, resource lists and the like. It is sorted by key, and its methods are
/// those of a [`BTreeMap`].
///
/// Nearly all have a few entries, for which a tree would take 600 bytes: a fifth of a cached pod.
#[derive(Clone)]
pub struct Map<V>(Entries<V>);

#[derive(Clone)]
enum Entries<V> {
    /// With no room to spare.
    Few(Vec<(String, V)>),
    #[allow(clippy::box_collection, reason = "so the enum is no larger than a `Vec`")]
    Many(Box<BTreeMap<String, V>>),
}

/// A key, which may have a value yet or not.
pub struct Entry<'a, V>(&'a mut Map<V>, String);

type Iter<'a, V> = Either<
    iter::Map<slice::Iter<'a, (String, V)>, fn(&'a (String, V)) -> (&'a String, &'a V)>,
    btree_map::Iter<'a, String, V>,
>;

#[allow(missing_docs, reason = "each does what the method of `BTreeMap` does")]
impl<V> Map<V> {
    pub const fn new() -> Self {
        Self(Entries::Few(Vec::new()))
    }

    pub fn len(&self) -> usize {
        match &self.0 {
            Entries::Few(list) => list.len(),
            Entries::Many(tree) => tree.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn clear(&mut self) {
        *self = Self::new();
    }

    pub fn get(&self, key: &str) -> Option<&V> {
        self.get_key_value(key).map(|(_, value)| value)
    }

    pub fn get_key_value(&self, key: &str) -> Option<(&String, &V)> {
        match &self.0 {
            Entries::Few(list) => list.iter().find(|(held, _)| held == key).map(|(key, value)| (key, value)),
            Entries::Many(tree) => tree.get_key_value(key),
        }
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut V> {
        match &mut self.0 {
            Entries::Few(list) => list.iter_mut().find(|(held, _)| held == key).map(|(_, value)| value),
            Entries::Many(tree) => tree.get_mut(key),
        }
    }

    pub fn contains_key(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    pub fn entry(&mut self, key: String) -> Entry<'_, V> {
        Entry(self, key)
    }

    pub fn insert(&mut self, key: String, value: V) -> Option<V> {
        let mut value = Some(value);
        let held = self.entry(key).or_insert_with(|| value.take().unwrap_or_else(|| unreachable!("it is called once")));
        value.map(|value| mem::replace(held, value))
    }

    pub fn remove(&mut self, key: &str) -> Option<V> {
        match &mut self.0 {
            Entries::Few(list) => Some(list.remove(list.iter().position(|(held, _)| held == key)?).1),
            Entries::Many(tree) => tree.remove(key),
        }
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&String, &mut V) -> bool) {
        match &mut self.0 {
            Entries::Few(list) => list.retain_mut(|(key, value)| keep(key, value)),
            Entries::Many(tree) => tree.retain(keep),
        }
    }

    pub fn iter(&self) -> Iter<'_, V> {
        match &self.0 {
            Entries::Few(list) => Either::Left(list.iter().map(|(key, value)| (key, value))),
            Entries::Many(tree) => Either::Right(tree.iter()),
        }
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&String, &mut V)> {
        match &mut self.0 {
            Entries::Few(list) => Either::Left(list.iter_mut().map(|(key, value)| (&*key, value))),
            Entries::Many(tree) => Either::Right(tree.iter_mut()),
        }
    }

    pub fn keys(&self) -> impl DoubleEndedIterator<Item = &String> + ExactSizeIterator + Clone {
        self.iter().map(|(key, _)| key)
    }

    pub fn values(&self) -> impl DoubleEndedIterator<Item = &V> + ExactSizeIterator + Clone {
        self.iter().map(|(_, value)| value)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.iter_mut().map(|(_, value)| value)
    }

    pub fn into_keys(self) -> impl Iterator<Item = String> {
        self.into_iter().map(|(key, _)| key)
    }

    pub fn into_values(self) -> impl Iterator<Item = V> {
        self.into_iter().map(|(_, value)| value)
    }
}

impl<'a, V> Entry<'a, V> {
    /// Changes its value, if it has one.
    #[must_use]
    pub fn and_modify(self, change: impl FnOnce(&mut V)) -> Self {
        if let Some(value) = self.0.get_mut(&self.1) {
            change(value);
        }
        self
    }

    /// Its value, which is what `make` gives if it had none.
    pub fn or_insert_with(self, make: impl FnOnce() -> V) -> &'a mut V {
        let Self(Map(entries), key) = self;
        if let Entries::Few(list) = entries
            && list.len() == FEW
        {
            *entries = Entries::Many(Box::new(BTreeMap::from_iter(mem::take(list))));
        }
        match entries {
            Entries::Few(list) => {
                let at = list.binary_search_by(|(held, _)| held.cmp(&key)).unwrap_or_else(|at| {
                    list.reserve_exact(1);
                    list.insert(at, (key, make()));
                    at
                });
                &mut list[at].1
            }
            Entries::Many(tree) => tree.entry(key).or_insert_with(make),
        }
    }

    /// Its value, which is `value` if it had none.
    pub fn or_insert(self, value: V) -> &'a mut V {
        self.or_insert_with(|| value)
    }

    /// Its value, which is zero if it had none.
    pub fn or_default(self) -> &'a mut V
    where
        V: Default,
    {
        self.or_insert_with(V::default)
    }
}

impl<V> Default for Map<V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<V> ops::Index<&str> for Map<V> {
    type Output = V;

    fn index(&self, key: &str) -> &V {
        self.get(key).expect("the map has the key")
    }
}

impl<V> Extend<(String, V)> for Map<V> {
    fn extend<I: IntoIterator<Item = (String, V)>>(&mut self, entries: I) {
        entries.into_iter().for_each(|(key, value)| drop(self.insert(key, value)));
    }
}

impl<V> FromIterator<(String, V)> for Map<V> {
    fn from_iter<I: IntoIterator<Item = (String, V)>>(entries: I) -> Self {
        let mut map = Self::new();
        map.extend(entries);
        map
    }
}

impl<V, const N: usize> From<[(String, V); N]> for Map<V> {
    fn from(entries: [(String, V); N]) -> Self {
        Self::from_iter(entries)
    }
}

impl<V> IntoIterator for Map<V> {
    type Item = (String, V);
    type IntoIter = Either<vec::IntoIter<(String, V)>, btree_map::IntoIter<String, V>>;

    fn into_iter(self) -> Self::IntoIter {
        match self.0 {
            Entries::Few(list) => Either::Left(list.into_iter()),
            Entries::Many(tree) => Either::Right(tree.into_iter()),
        }
    }
}

impl<'a, V> IntoIterator for &'a Map<V> {
    type Item = (&'a String, &'a V);
    type IntoIter = Iter<'a, V>;

    fn into_iter(self) -> Iter<'a, V> {
        self.iter()
    }
}

impl<V: PartialEq> PartialEq for Map<V> {
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len() && self.iter().eq(other)
    }
}

impl<V: Eq> Eq for Map<V> {}

impl<V: PartialOrd> PartialOrd for Map<V> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Iterator::partial_cmp(self.iter(), other)
    }
}

impl<V: Ord> Ord for Map<V> {
    fn cmp(&self, other: &Self) -> Ordering {
        Iterator::cmp(self.iter(), other)
    }
}

impl<V: Hash> Hash for Map<V> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.len().hash(state);
        self.iter().for_each(|entry| entry.hash(state));
    }
}

impl<V: fmt::Debug> fmt::Debug for Map<V> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_map().entries(self).finish()
    }
}

impl<V: serde::Serialize> serde::Serialize for Map<V> {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_map(self)
    }
}

impl<'de, V: serde::Deserialize<'de>> serde::Deserialize<'de> for Map<V> {
    fn deserialize<D: serde::Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        BTreeMap::deserialize(source).map(Self::from_iter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_behaves_as_a_tree_does_at_any_size() {
        for seed in 0..200 {
            let (mut rng, mut ours, mut tree) = (fastrand::Rng::with_seed(seed), Map::new(), BTreeMap::new());
            let keys = rng.u32(1..40);
            for value in 0..100 {
                let key = rng.u32(..keys).to_string();
                match rng.u8(..20) {
                    0 => {
                        ours.retain(|_, it| *it % 3 > 0);
                        tree.retain(|_, it| *it % 3 > 0);
                    }
                    1..4 => assert_eq!(ours.remove(&key), tree.remove(&key)),
                    4..8 => assert_eq!(ours.entry(key.clone()).or_insert(value), tree.entry(key).or_insert(value)),
                    8..10 => assert_eq!(ours.get_mut(&key), tree.get_mut(&key)),
                    _ => assert_eq!(ours.insert(key.clone(), value), tree.insert(key, value)),
                }
                assert_eq!(Vec::from_iter(&ours), Vec::from_iter(&tree), "seed {seed}");
                assert_eq!(ours, Map::from_iter(tree.clone()), "seed {seed}");
            }
        }
    }

    #[test]
    fn an_absent_map_takes_no_more_room_than_a_list() {
        assert_eq!(size_of::<Option<Map<String>>>(), size_of::<Vec<String>>());
    }
}
