//! One object of a release in one cluster: applying it, and seeing it drift.
//!
//! A watch only raises doubt. A fresh read and a dry run settle it, so no stale event is ever taken for drift.

use std::time::Duration;

use serde_json::Value;
use setpoint_api::{MicroTime, Time};
use setpoint_explain::history::History;
use tokio::time::Instant;

use super::super::release::Release;
use super::super::status::{Drift, MOST_LISTED};
use super::link::{Link, Lost, Setback};
use super::marks::{MANAGER, Marks};
use super::vet::{Placed, needs_replacing};
use crate::address::{Mode, metadata};
use crate::condition::{brief, listed};
use crate::fields::{Fields, Path};
use crate::health::{self, Health};
use crate::spec::DriftPolicy;
use crate::task::{Backoff, Corrections};

const RETRY: Backoff = Backoff { first: Duration::from_millis(200), longest: Duration::from_secs(60) };
/// How long a controller gets to object to a custom object whose status cannot vouch for it.
const GRACE: Duration = Duration::from_secs(2);

pub(super) struct Tracked {
    pub(super) placed: Placed,
    is_applied: bool,
    /// When it must be applied, or else read.
    due: Option<Instant>,
    failures: u32,
    error: Option<String>,
    seen: Option<Seen>,
    /// The fields that Git sets, and their fingerprint in the last version that was compared with Git.
    compared: Option<(Fields, u64)>,
    doubted_since: Option<Instant>,
    drift: Vec<Drift>,
    corrections: Corrections,
    grace: Option<Instant>,
    /// Set for a Job that is deleted some time after its end: whether it may have ended.
    may_have_expired: Option<bool>,
    /// A Sync cannot wait for itself.
    is_awaited: bool,
}

/// Who wrote, and when.
type Writer = (String, Time);

struct Seen {
    uid: String,
    version: u64,
    is_created: bool,
    health: Health,
}

impl Tracked {
    pub(super) fn new(placed: Placed, link: &Link, release: &Release, is_applied: bool) -> Self {
        let is_job = placed.address.kind == "Job" && placed.address.resource.group == "batch";
        let expires = is_job && placed.wanted(release).body()["spec"]["ttlSecondsAfterFinished"].is_number();
        Self {
            is_awaited: !link.is_own_sync(&placed.address),
            placed,
            is_applied,
            due: Some(Instant::now()),
            failures: 0,
            error: None,
            seen: None,
            compared: None,
            doubted_since: None,
            drift: Vec::new(),
            corrections: Corrections::default(),
            grace: None,
            may_have_expired: expires.then_some(is_applied),
        }
    }

    pub(super) fn is_applied(&self) -> bool {
        self.is_applied
    }

    pub(super) fn due(&self) -> Option<Instant> {
        self.due.into_iter().chain(self.grace).min()
    }

    pub(super) fn error(&self) -> Option<&str> {
        self.error.as_deref()
    }

    pub(super) fn drift(&self) -> &[Drift] {
        &self.drift
    }

    /// What it lacks to be healthy.
    pub(super) fn lack(&self) -> Option<&str> {
        let Some(seen) = &self.seen else { return self.drift.first().map(|_| "is missing") };
        match &seen.health {
            Health::Lacking(words) => Some(words),
            Health::Unconfirmed if self.grace.is_some() => Some("waits for its controller"),
            Health::Unconfirmed | Health::Good => None,
        }
    }

    /// Has it read, unless a pause is to be served first.
    pub(super) fn doubt(&mut self) {
        self.doubted_since.get_or_insert_with(Instant::now);
        self.due.get_or_insert_with(Instant::now);
    }

    /// Takes in a version from a watch. Returns false if a later one is known.
    pub(super) fn hear(&mut self, object: &Value) -> bool {
        let Some(seen) = &self.seen else {
            self.doubt();
            return false;
        };
        if version_of(object) < seen.version {
            return false;
        }
        match self.is_as_compared(object) {
            true => self.see(object, seen.is_created),
            false => self.doubt(),
        }
        true
    }

    pub(super) async fn tend(&mut self, link: &Link, release: &Release, policy: DriftPolicy) -> Result<(), Lost> {
        self.grace.take_if(|end| *end <= Instant::now());
        if self.due.take_if(|due| *due <= Instant::now()).is_none() {
            return Ok(());
        }
        match self.work(link, release, policy).await {
            Ok(()) => (self.failures, self.error, self.doubted_since) = (0, None, None),
            Err(setback) => {
                self.error = Some(setback.into_refusal()?);
                self.failures += 1;
                self.due = Some(RETRY.due(self.failures));
            }
        }
        Ok(())
    }

    async fn work(&mut self, link: &Link, release: &Release, policy: DriftPolicy) -> Result<(), Setback> {
        let live = link.get_unclaimed(&self.placed.address).await?;
        // A replacement takes the marks away, and leaves the uid.
        let is_created = live.as_ref().is_none_or(|live| {
            let was_created = |seen: &Seen| seen.is_created && seen.uid == metadata(live, "uid");
            link.marks.has_created(&self.placed.address, live) || self.seen.as_ref().is_some_and(was_created)
        });
        let body = link.marks.stamp(self.placed.wanted(release), &self.placed.address, is_created);
        if !self.is_applied {
            return self.apply(link, &body, live.as_ref(), is_created).await;
        }
        let known = self.drift.clone();
        match &live {
            Some(live) if self.is_as_compared(live) => self.see(live, is_created),
            Some(live) => self.compare(link, &body, live, is_created).await?,
            None => self.miss(link).await,
        }
        let words = listed(&self.drift, self.drift.len()) + &link.whereabouts();
        match policy {
            _ if self.drift.is_empty() => {}
            DriftPolicy::Report if self.drift != known => link.events.warning("Drifted", words),
            DriftPolicy::Report => {}
            DriftPolicy::Correct => {
                if let Some(end) = self.corrections.pause() {
                    self.due = Some(end);
                    return Ok(());
                }
                self.apply(link, &body, live.as_ref(), is_created).await?;
                self.corrections.count();
                link.meter.corrections.inc();
                link.events.normal("DriftCorrected", words);
            }
        }
        Ok(())
    }

    async fn apply(
        &mut self,
        link: &Link,
        body: &Value,
        live: Option<&Value>,
        is_created: bool,
    ) -> Result<(), Setback> {
        let address = &self.placed.address;
        let stored = match (address.apply(&link.client, MANAGER, body, Mode::Real).await, live) {
            (Err(error), Some(live)) if needs_replacing(address, body, is_created, &error) => {
                address.try_create(&link.client, address.key.namespace(), body).await?;
                address.delete(&link.client, metadata(live, "uid")).await?;
                address.apply(&link.client, MANAGER, body, Mode::Real).await?
            }
            (stored, _) => stored?,
        };
        let fields = Fields::applied_by(MANAGER, &stored);
        let print = fields.fingerprint(&stored);
        (self.is_applied, self.compared, self.drift) = (true, Some((fields, print)), Vec::new());
        self.see(&stored, is_created);
        let is_changed = live.is_none_or(|live| live["metadata"]["generation"] != stored["metadata"]["generation"]);
        if is_changed && self.seen.as_ref().is_some_and(|seen| seen.health == Health::Unconfirmed) {
            self.grace = Some(Instant::now() + GRACE);
        }
        Ok(())
    }

    async fn compare(&mut self, link: &Link, body: &Value, live: &Value, is_created: bool) -> Result<(), Setback> {
        let address = self.placed.address.clone();
        let wanted = match address.apply(&link.client, MANAGER, body, Mode::DryRun).await {
            Ok(wanted) => wanted,
            // Git's values do not go with the new ones. Whoever wrote those has taken the fields over.
            Err(error) if error.code() == Some(422) => {
                let now = Fields::applied_by(MANAGER, live);
                let lost = self.compared.iter().flat_map(|(fields, _)| fields.missing_from(&now));
                let lost = Vec::from_iter(lost.filter(|path| !Marks::is_mark(path)));
                if lost.is_empty() {
                    return Err(error.into());
                }
                self.blame(link, live, &lost).await;
                // So that the next version is compared again.
                self.compared.iter_mut().for_each(|(_, print)| *print = 0);
                self.see(live, is_created);
                return Ok(());
            }
            Err(error) => return Err(error.into()),
        };
        let fields = Fields::applied_by(MANAGER, &wanted);
        let (marks, paths): (Vec<_>, Vec<_>) = fields.differences(&wanted, live).into_iter().partition(Marks::is_mark);
        // Without its label it could not be watched.
        if !marks.is_empty() {
            let patch = link.marks.patch(&address, metadata(live, "uid"), is_created);
            address.merge(&link.client, MANAGER, &patch).await?;
        }
        self.blame(link, live, &paths).await;
        let print = fields.fingerprint(live);
        self.compared = Some((fields, print));
        self.see(live, is_created);
        Ok(())
    }

    async fn blame(&mut self, link: &Link, live: &Value, paths: &[Path]) {
        let paths = &paths[..paths.len().min(MOST_LISTED)];
        let owners = Vec::from_iter(paths.iter().map(|path| path.owner(live, MANAGER)));
        // Nobody owns a field that was removed.
        let history = if owners.contains(&None) { self.history(link).await } else { None };
        let writers = paths
            .iter()
            .zip(owners)
            .map(|(path, owner)| (Some(path), owner.or_else(|| history.as_ref()?.last_writer(&path.names(), MANAGER))));
        self.note(link, writers.collect());
    }

    async fn miss(&mut self, link: &Link) {
        if self.may_have_expired == Some(true) {
            // It stays as healthy as it was at its end.
            return self.drift.clear();
        }
        if self.drift.first().is_none_or(|drift| !drift.field.is_empty()) {
            let writer = self.history(link).await.and_then(|history| history.last_writer(&[], MANAGER));
            self.note(link, vec![(None, writer)]);
        }
        self.seen = None;
    }

    /// Only Setpoint's servers have one.
    async fn history(&self, link: &Link) -> Option<History> {
        let address = &self.placed.address;
        History::read(&link.client, &address.resource, &address.kind, &address.key).await.ok()
    }

    /// Takes each field, or the whole object, with who changed it and when.
    fn note(&mut self, link: &Link, changes: Vec<(Option<&Path>, Option<Writer>)>) {
        // A server gives whole seconds, so this is the least that the lag can have been.
        let times = changes.iter().filter_map(|(_, writer)| Some(writer.as_ref()?.1)).filter(|time| !time.is_unset());
        let by_clock = times.max().map_or(Duration::ZERO, |time| MicroTime::now().since(time.plus_seconds(1)));
        let address = &self.placed.address;
        let drift = Vec::from_iter(changes.into_iter().map(|(path, writer)| Drift {
            cluster: String::new(),
            kind: address.kind.clone(),
            namespace: address.key.namespace().into(),
            name: address.key.name().into(),
            field: path.map(|path| brief(&path.to_string(), 300)).unwrap_or_default(),
            writer: writer.map(|(name, _)| brief(&name, 200)).unwrap_or_default(),
        }));
        if let Some(since) = self.doubted_since.filter(|_| drift.iter().any(|it| !self.drift.contains(it))) {
            link.meter.lag.observe(since.elapsed().max(by_clock).as_secs_f64());
        }
        self.drift = drift;
    }

    fn is_as_compared(&self, object: &Value) -> bool {
        self.seen.as_ref().is_some_and(|seen| seen.uid == metadata(object, "uid"))
            && self.compared.as_ref().is_some_and(|(fields, print)| fields.fingerprint(object) == *print)
    }

    fn see(&mut self, object: &Value, is_created: bool) {
        if let Some(has_ended) = &mut self.may_have_expired {
            if *has_ended && !metadata(object, "deletionTimestamp").is_empty() {
                return;
            }
            let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
            *has_ended =
                conditions.any(|it| (it["type"] == "Complete" || it["type"] == "Failed") && it["status"] == "True");
        }
        let health = if self.is_awaited { health::of(&self.placed.address, object) } else { Health::Good };
        self.seen = Some(Seen { uid: metadata(object, "uid").into(), version: version_of(object), is_created, health });
    }
}

/// Zero for a server whose versions are not numbers, so that each counts as new.
fn version_of(object: &Value) -> u64 {
    metadata(object, "resourceVersion").parse().unwrap_or(0)
}
