//! Events: what controllers tell users about an object.

mod correlate;
mod publish;

use setpoint_api::core::v1::ObjectReference;
use setpoint_api::{Kind, MicroTime};
use tokio::sync::mpsc;

use crate::Client;
use correlate::REMEMBERED;
use publish::{Api, Publisher};

/// How many notes may wait. Past that they are dropped, since Events must never slow the work that they report.
const BACKLOG: usize = 16_384;
/// How many recent notes a crowd of recorders remembers together, and each at least. The second just fills a table.
const CROWD_REMEMBERS: usize = 16_384;
const LEAST_REMEMBERED: usize = 14;

/// Something to tell users about an object.
#[derive(Clone, Debug, PartialEq)]
pub struct Note {
    /// The object, or with a `field_path` a part of it.
    pub regarding: ObjectReference,
    /// A second object that had a part in it.
    pub related: Option<Box<ObjectReference>>,
    /// `Normal` or `Warning`.
    pub type_: &'static str,
    /// One word in upper camel case, which programs match on.
    pub reason: &'static str,
    /// For people to read.
    pub message: String,
    /// What was being done, such as `Binding`. Only `events.k8s.io` shows it, and it defaults to the reason.
    pub action: &'static str,
}

impl Note {
    /// Things are going as they should.
    pub fn normal(object: &impl Kind, reason: &'static str, message: impl Into<String>) -> Self {
        let (regarding, message) = (object.reference(), message.into());
        Self { regarding, related: None, type_: "Normal", reason, message, action: reason }
    }

    /// Something may need attention.
    pub fn warning(object: &impl Kind, reason: &'static str, message: impl Into<String>) -> Self {
        Self { type_: "Warning", ..Self::normal(object, reason, message) }
    }

    /// The same note with this `action`.
    #[must_use]
    pub fn action(self, action: &'static str) -> Self {
        Self { action, ..self }
    }
}

/// Writes notes as Events from a task of its own, which ends with the last clone. Cheap to clone.
///
/// A repeated note raises the count of one Event. From the tenth different message for one object and reason within
/// ten minutes, they share one Event. An object gets 25 notes of a type at once, and then one every five minutes.
#[derive(Clone)]
pub struct Recorder(mpsc::Sender<Box<(Note, MicroTime)>>);

impl Recorder {
    /// Records through the core group, as controllers and nodes do. `host` may be empty. Needs a Tokio runtime.
    pub fn core(client: Client, component: &str, host: &str) -> Self {
        Self::core_among(1, client, component, host)
    }

    /// The same for one of a `crowd` in this process. Each of many remembers fewer notes to count repeats of.
    pub fn core_among(crowd: usize, client: Client, component: &str, host: &str) -> Self {
        let remembered = (CROWD_REMEMBERS / crowd.max(1)).clamp(LEAST_REMEMBERED, REMEMBERED);
        Self::start(
            Publisher { client, api: Api::Core, component: component.into(), instance: host.into() },
            remembered,
        )
    }

    /// Records through `events.k8s.io`, as the scheduler does. Needs a Tokio runtime.
    pub fn events(client: Client, controller: &str, instance: &str) -> Self {
        Self::start(
            Publisher { client, api: Api::Events, component: controller.into(), instance: instance.into() },
            REMEMBERED,
        )
    }

    fn start(publisher: Publisher, remembered: usize) -> Self {
        let (sender, notes) = mpsc::channel(BACKLOG);
        tokio::spawn(publisher.run(notes, remembered));
        Self(sender)
    }

    /// Queues `note`, and never waits.
    pub fn record(&self, note: Note) {
        if let Err(error) = self.0.try_send(Box::new((note, MicroTime::now()))) {
            tracing::debug!(%error, "dropped an Event");
        }
    }
}
