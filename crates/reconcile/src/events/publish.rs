//! Writes Events to the server.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use serde_json::json;
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::{MicroTime, Time, core, events, names};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::Note;
use super::correlate::{Correlator, Occurrence};
use crate::backoff::Backoff;
use crate::{Action, Client, Error, Key, Patch, Resource, Write};

const BATCH: usize = 1024;
/// Few, to leave the server to the work that they report, until so many wait that some would soon be dropped.
const IN_FLIGHT: (usize, usize) = (32, 256);
const FAR_BEHIND: usize = super::BACKLOG / 4;
const ATTEMPTS: u32 = 5;
const RETRY: Backoff = Backoff { first: Duration::from_millis(500), longest: Duration::from_secs(10) };
/// The most bytes that `events.k8s.io` takes in a note.
const MAX_NOTE: usize = 1024;

#[derive(Clone, Copy)]
pub(super) enum Api {
    Core,
    Events,
}

pub(super) struct Publisher {
    pub(super) client: Client,
    pub(super) api: Api,
    pub(super) component: String,
    pub(super) instance: String,
}

impl Publisher {
    pub(super) async fn run(self, mut notes: mpsc::Receiver<Box<(Note, MicroTime)>>, remembered: usize) {
        let mut correlator = Correlator::remembering(remembered);
        loop {
            let mut batch = Vec::new();
            if notes.recv_many(&mut batch, BATCH).await == 0 {
                return;
            }
            // Occurrences of one Event that waited together cost one write.
            let mut latest = BTreeMap::<i64, Occurrence>::new();
            let now = Instant::now();
            for mut occurrence in batch.into_iter().filter_map(|noted| correlator.observe(noted.0, noted.1, now)) {
                occurrence.is_new |= latest.get(&occurrence.tally.id).is_some_and(|earlier| earlier.is_new);
                latest.insert(occurrence.tally.id, occurrence);
            }
            let in_flight = if notes.len() < FAR_BEHIND { IN_FLIGHT.0 } else { IN_FLIGHT.1 };
            stream::iter(latest.into_values()).for_each_concurrent(in_flight, |event| self.publish(event)).await;
        }
    }

    async fn publish(&self, occurrence: Occurrence) {
        for attempt in 1..=ATTEMPTS {
            let Err(error) = self.send(&occurrence).await else { return };
            // An earlier attempt arrived after all, or the namespace is going or gone.
            if error.is_conflict() || error.is_namespace_terminating() || error.is_not_found() {
                return;
            }
            if attempt == ATTEMPTS || error.code().is_some_and(|code| code < 500 && code != 429) {
                let Note { regarding, reason, .. } = &occurrence.note;
                tracing::warn!(component = self.component, object = regarding.name, reason, %error, "cannot record an Event");
                return;
            }
            tokio::time::sleep(RETRY.jittered(attempt - 1).max(error.retry_after().unwrap_or_default())).await;
        }
    }

    async fn send(&self, occurrence: &Occurrence) -> Result<(), Error> {
        if !occurrence.is_new {
            match self.client.write(&self.repeat(occurrence)).await {
                // It has expired, or was held back.
                Err(error) if error.is_not_found() => {}
                outcome => return outcome.map(drop),
            }
        }
        self.client.write(&self.create(occurrence)).await.map(drop)
    }

    fn create(&self, occurrence: &Occurrence) -> Write {
        let Occurrence { note, at, tally, .. } = occurrence;
        let key = key_of(occurrence);
        let metadata = ObjectMeta::named(key.namespace(), key.name());
        match self.api {
            Api::Core => Write::create(core::v1::Event {
                metadata,
                involved_object: note.regarding.clone(),
                related: note.related.clone(),
                type_: note.type_.into(),
                reason: note.reason.into(),
                message: note.message.clone(),
                source: core::v1::EventSource { component: self.component.clone(), host: self.instance.clone() },
                reporting_component: self.component.clone(),
                reporting_instance: self.instance.clone(),
                first_timestamp: tally.first.into(),
                last_timestamp: (*at).into(),
                count: tally.count,
                ..core::v1::Event::default()
            }),
            Api::Events => Write::create(events::v1::Event {
                metadata,
                regarding: note.regarding.clone(),
                related: note.related.clone(),
                type_: note.type_.into(),
                reason: note.reason.into(),
                action: note.action.into(),
                note: note.message[..note.message.floor_char_boundary(MAX_NOTE)].into(),
                reporting_controller: self.component.clone(),
                reporting_instance: self.instance.clone(),
                event_time: tally.first,
                series: (tally.count > 1)
                    .then(|| Box::new(events::v1::EventSeries { count: tally.count, last_observed_time: *at })),
                ..events::v1::Event::default()
            }),
        }
    }

    fn repeat(&self, occurrence: &Occurrence) -> Write {
        let Occurrence { note, at, tally, .. } = occurrence;
        let (resource, patch) = match self.api {
            Api::Core => (
                Resource::of::<core::v1::Event>(),
                json!({"count": tally.count, "lastTimestamp": Time::from(*at).to_string(), "message": note.message}),
            ),
            Api::Events => (
                Resource::of::<events::v1::Event>(),
                json!({"series": {"count": tally.count, "lastObservedTime": at.to_string()}}),
            ),
        };
        Write::new(resource, key_of(occurrence), Action::Patch(Patch::Merge(patch)))
    }
}

/// Events about cluster-wide objects go to `default`. Not every object's name can begin an Event's.
fn key_of(Occurrence { note, tally, .. }: &Occurrence) -> Key {
    let namespace = if note.regarding.namespace.is_empty() { "default" } else { &note.regarding.namespace };
    let name = format!("{}.{:x}", note.regarding.name, tally.id);
    match names::dns_subdomain(&name) {
        Ok(()) => Key::new(namespace, &name),
        Err(_) => Key::new(namespace, &format!("event.{:x}", tally.id)),
    }
}
