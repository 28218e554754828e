//! All that is known of one kind.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use setpoint_api::{Object, Time};
use setpoint_convergence::{Cause, Episode, Ledger, Reading, Rule, last_written};
use setpoint_explain::why::Followed;
use setpoint_reconcile::{Key, News};

use super::timeline::{Arrival, BEHIND, Counts, Timeline};

pub(crate) struct Shelf {
    pub(crate) followed: Followed,
    /// Such as `deployments.apps`.
    pub(crate) name: String,
    pub(crate) access: Access,
    pub(crate) timeline: Timeline,
    objects: BTreeMap<Key, Held>,
    /// By uid.
    by_owner: HashMap<String, BTreeSet<Key>>,
    ledger: Ledger,
    is_counted: bool,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Access {
    Loading,
    Live,
    /// The last objects that were seen stay, if any were.
    Stalled {
        message: String,
        was_listed: bool,
    },
    /// Nothing stays.
    Refused(String),
}

pub(super) struct Held {
    object: Arc<dyn Object>,
    /// `None` if the kind has no status.
    reading: Option<Reading>,
    /// Only for one that is behind.
    last_written: Option<Time>,
}

/// An object on its shelf.
#[derive(Clone, Copy)]
pub(crate) struct Item<'a> {
    pub(crate) shelf: &'a Shelf,
    pub(crate) key: &'a Key,
    pub(crate) object: &'a dyn Object,
    pub(crate) reading: Option<Reading>,
}

/// Decodes objects, which takes too long to be done under the lock.
pub(super) struct Reader<'a> {
    followed: &'a Followed,
    rule: Option<Rule>,
}

impl<'a> Reader<'a> {
    pub(super) fn new(followed: &'a Followed) -> Self {
        Self { followed, rule: Rule::of(&followed.resource.group, &followed.kind).filter(|_| followed.is_in_question) }
    }

    pub(super) fn needs_only_metadata(&self) -> bool {
        self.rule.is_none() && self.followed.needs_only_metadata()
    }

    pub(super) fn read(&self, json: &[u8]) -> Option<Held> {
        let reading = self.rule.and_then(|rule| rule.read(json));
        let last_written = reading.filter(|it| BEHIND.contains(&it.state)).and_then(|_| last_written(json));
        Some(Held { object: self.followed.read(json)?.into(), reading, last_written })
    }
}

impl Item<'_> {
    pub(crate) fn episode(&self) -> Option<&Episode> {
        self.shelf.ledger.get(text_of(self.key))
    }
}

impl Shelf {
    pub(super) fn new(followed: Followed) -> Self {
        let (name, (timeline, objects, by_owner, ledger)) = (followed.resource.to_string(), Default::default());
        Self { followed, name, access: Access::Loading, timeline, objects, by_owner, ledger, is_counted: true }
    }

    /// Whether its objects are known, if perhaps out of date.
    pub(crate) fn is_listed(&self) -> bool {
        matches!(self.access, Access::Live | Access::Stalled { was_listed: true, .. })
    }

    pub(crate) fn key(&self, namespace: &str, name: &str) -> Key {
        Key::new(if self.followed.resource.namespaced { namespace } else { "" }, name)
    }

    pub(crate) fn get(&self, key: &Key) -> Option<Item<'_>> {
        self.objects.get_key_value(key).map(|entry| self.item(entry))
    }

    pub(crate) fn items(&self) -> impl ExactSizeIterator<Item = Item<'_>> {
        self.objects.iter().map(|entry| self.item(entry))
    }

    pub(crate) fn owned_by<'a>(&'a self, uid: &str) -> impl Iterator<Item = Item<'a>> + use<'a> {
        self.by_owner.get(uid).into_iter().flatten().filter_map(|key| self.get(key))
    }

    /// Of the objects that are behind now.
    pub(crate) fn counts(&self) -> Counts {
        let mut counts = Counts::default();
        let places = self.ledger.episodes().filter_map(|(_, it)| BEHIND.iter().position(|state| *state == it.state));
        places.for_each(|place| counts[place] += 1);
        counts
    }

    /// An empty namespace or name stands for all.
    pub(super) fn objects(&self, key: &Key) -> Result<Vec<Arc<dyn Object>>, String> {
        let share = |held: &Held| Arc::clone(&held.object);
        match &self.access {
            Access::Loading => Err("it has yet to be listed".into()),
            Access::Refused(message) | Access::Stalled { message, was_listed: false } => Err(message.clone()),
            _ if !key.name().is_empty() => Ok(Vec::from_iter(self.objects.get(key).map(share))),
            _ if key.namespace().is_empty() => Ok(self.objects.values().map(share).collect()),
            _ => {
                let within = self.objects.range(key.clone()..).take_while(|(it, _)| it.namespace() == key.namespace());
                Ok(within.map(|(_, held)| share(held)).collect())
            }
        }
    }

    /// This and the next three say whether a view could now differ.
    pub(super) fn take(&mut self, news: News<Held>, now: f64) -> bool {
        self.is_counted = false;
        match news {
            News::Listed(all) => self.replace(all, now),
            News::Deleted(key) => drop(self.note(&key, None, now)),
            // A large cluster renews hundreds of Leases a second.
            News::Stored(held) => {
                return self.note(&Key::of(&*held.object), Some(held), now).is_none() || self.followed.kind != "Lease";
            }
        }
        true
    }

    pub(super) fn refuse(&mut self, message: String) -> bool {
        let empty = Self { access: Access::Refused(message), ..Self::new(self.followed.clone()) };
        std::mem::replace(self, empty).access != self.access
    }

    pub(super) fn stall(&mut self, message: String) -> bool {
        // A server that is away has granted nothing new.
        if matches!(self.access, Access::Refused(_)) {
            return false;
        }
        let access = Access::Stalled { message, was_listed: self.is_listed() };
        std::mem::replace(&mut self.access, access) != self.access
    }

    pub(super) fn count(&mut self, second: i64) -> bool {
        !std::mem::replace(&mut self.is_counted, true) && self.timeline.count(second, self.counts())
    }

    /// What began or ended between two lists did so at a time that is not known, so it is not timed.
    fn replace(&mut self, all: Vec<Held>, now: f64) {
        let earlier = std::mem::take(&mut self.ledger);
        (self.access, self.objects, self.by_owner) = (Access::Live, BTreeMap::new(), HashMap::new());
        for held in all {
            self.set(&Key::of(&*held.object), Some(held));
        }
        self.adopt(&earlier, now);
        if self.ledger.take_omissions() {
            self.adopt(&earlier, now);
        }
    }

    /// Enters all that are behind, and not in the ledger.
    fn adopt(&mut self, earlier: &Ledger, now: f64) {
        for (key, held) in &self.objects {
            let Some(reading) = held.reading else { continue };
            let written = held.last_written.map_or(now, |time| now.min(time.unix() as f64));
            self.ledger.adopt(text_of(key), reading, earlier.get(text_of(key)).map_or(written, |it| it.since));
        }
    }

    /// Gives the version before.
    fn note(&mut self, key: &Key, after: Option<Held>, now: f64) -> Option<Held> {
        let reading = after.as_ref().and_then(|held| held.reading);
        let before = self.set(key, after);
        let outcome = self.ledger.note(text_of(key), || before.as_ref()?.reading, reading, now);
        if let Some((Cause::Change, Some(seconds))) = outcome.ended {
            self.timeline.arrive(Arrival { key: key.clone(), at: now, seconds: seconds.max(0.0) });
        }
        if self.ledger.take_omissions() {
            self.adopt(&Ledger::default(), now);
        }
        before
    }

    fn set(&mut self, key: &Key, after: Option<Held>) -> Option<Held> {
        let before = self.objects.remove(key);
        for owner in before.iter().flat_map(|held| &held.object.metadata().owner_references) {
            if self.by_owner.get_mut(&owner.uid).is_some_and(|keys| keys.remove(key) && keys.is_empty()) {
                self.by_owner.remove(&owner.uid);
            }
        }
        if let Some(held) = after {
            for owner in &held.object.metadata().owner_references {
                self.by_owner.entry(owner.uid.clone()).or_default().insert(key.clone());
            }
            self.objects.insert(key.clone(), held);
        }
        before
    }

    fn item<'a>(&'a self, (key, held): (&'a Key, &'a Held)) -> Item<'a> {
        Item { shelf: self, key, object: &*held.object, reading: held.reading }
    }
}

fn text_of(key: &Key) -> &str {
    std::borrow::Borrow::borrow(key)
}
