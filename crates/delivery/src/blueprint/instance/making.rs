//! Brings the objects of one resource in line. One that fails does not hold back the others.

use std::collections::{HashMap, HashSet};

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::super::parts::{self, Part, identity};
use super::super::report::{Hitch, Reason};
use super::super::watches::Interest;
use super::{Step, Subject, Visit};
use crate::address::{Address, metadata, withhold_values};

/// Of one instance, so that its status can list them.
const MOST_PARTS: usize = 4000;
/// How many objects of a collection are worked on at once.
const AT_ONCE: usize = 8;

/// An object that is wanted.
struct Item {
    address: Address,
    body: Value,
    live: Option<Value>,
}

impl Visit<'_> {
    /// Gives the objects as they are stored.
    pub(super) async fn make(
        &mut self,
        subject: &mut Subject<'_>,
        step: Step<'_>,
        bodies: Vec<Value>,
        wanted: &mut HashSet<String>,
    ) -> Result<Vec<Value>, Hitch> {
        let mut hitches = Vec::new();
        let invalid = |words| Hitch::new(Reason::EvaluationFailed, format!("{}: {words}", step.node.id));
        let items = self.look_up(self.stamp(subject, step, bodies, wanted).map_err(invalid)?, &mut hitches).await;
        let mut work = self.enlist(subject, &step.node.id, items, &mut hitches).await?.into_iter().peekable();
        let mut stored = Vec::new();
        while work.peek().is_some() {
            let mut writes = Vec::new();
            for (Item { address, body, live }, place) in work.by_ref().take(AT_ONCE) {
                let (client, last) = (self.client, self.memory.applied.remove(&address));
                writes.push(async move { (parts::keep(client, &address, body, live, last).await, address, place) });
            }
            for (kept, address, place) in join_all(writes).await {
                let kept = match kept {
                    Ok(kept) => kept,
                    Err(error) => {
                        hitches
                            .push(Hitch::of(&address, &if step.is_sensitive { withhold_values(error) } else { error }));
                        continue;
                    }
                };
                if kept.had_drifted {
                    self.memory.corrections.count();
                }
                subject.parts[place].uid = metadata(&kept.live, "uid").into();
                if metadata(&kept.live, "deletionTimestamp").is_empty() {
                    self.memory.applied.insert(address, kept.applied);
                    stored.push(kept.live);
                } else {
                    hitches.push(Hitch::leaving(address));
                }
            }
        }
        hitches.into_iter().min_by_key(|hitch| hitch.reason).map_or(Ok(stored), Err)
    }

    fn stamp(
        &self,
        subject: &Subject<'_>,
        Step { node, resource, .. }: Step<'_>,
        bodies: Vec<Value>,
        wanted: &mut HashSet<String>,
    ) -> Result<Vec<(Address, Value)>, String> {
        if subject.whole.depth >= parts::DEEPEST {
            return Err(format!("instances are nested more than {} deep", parts::DEEPEST));
        }
        let stamp = |body| {
            let address = Address::new(resource, &node.kind, metadata(&body, "namespace"), metadata(&body, "name"));
            if !wanted.insert(identity(&address)) {
                return Err(format!("another resource makes {address} too"));
            }
            (self.watch)(Interest::part(&address));
            let body = subject.whole.stamp(&address, body);
            let body = body.ok_or_else(|| format!("the metadata of {address} is malformed"))?;
            Ok((address, body))
        };
        bodies.into_iter().map(stamp).collect()
    }

    /// Leaves out what cannot be read.
    async fn look_up(&self, objects: Vec<(Address, Value)>, hitches: &mut Vec<Hitch>) -> Vec<Item> {
        let mut lives = Vec::new();
        for some in objects.chunks(AT_ONCE) {
            lives.extend(join_all(Vec::from_iter(some.iter().map(|(address, _)| address.get(self.client)))).await);
        }
        let mut items = Vec::new();
        for ((address, body), live) in objects.into_iter().zip(lives) {
            match live {
                Ok(live) => items.push(Item { address, body, live }),
                Err(error) => hitches.push(Hitch::of(&address, &error)),
            }
        }
        items
    }

    /// Lists the items as parts, and stores that list if any is new. Gives each with its place in it, but leaves out
    /// what is another's.
    async fn enlist(
        &self,
        subject: &mut Subject<'_>,
        id: &str,
        items: Vec<Item>,
        hitches: &mut Vec<Hitch>,
    ) -> Result<Vec<(Item, usize)>, Hitch> {
        let known = HashMap::<_, _>::from_iter(subject.parts.iter().map(|part| identity(&part.address())).zip(0..));
        let (mut parts, mut placed) = (subject.parts.clone(), Vec::new());
        for item in items {
            let address = &item.address;
            let place: usize = known.get(&identity(address)).copied().unwrap_or(parts.len());
            let uid = parts.get(place).map(|part| part.uid.clone());
            if item.live.as_ref().is_some_and(|live| !subject.whole.has_made(live, uid.as_deref())) {
                let words = format!("{address} exists, and this instance did not make it");
                hitches.push(Hitch::new(Reason::NameTaken, words));
                continue;
            }
            parts.splice(place..parts.len().min(place + 1), [Part::new(id, address, &uid.unwrap_or_default())]);
            placed.push((item, place));
        }
        if parts.len() > MOST_PARTS {
            let words = format!("{id}: it would have more than {MOST_PARTS} parts");
            return Err(Hitch::new(Reason::EvaluationFailed, words));
        }
        if parts.len() > subject.parts.len() {
            let mut status = subject.instance["status"].as_object().cloned().unwrap_or_default();
            status.insert(parts::FIELD.into(), json!(parts));
            let stored = subject.whole.address.set_status(self.client, subject.whole.uid, &status.into()).await;
            stored.map_err(|error| Hitch::of(subject.whole.address, &error))?;
        }
        subject.parts = parts;
        Ok(placed)
    }
}
