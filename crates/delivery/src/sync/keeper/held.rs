//! The objects of one release in one cluster.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use setpoint_manifest::Stage;
use setpoint_reconcile::{Discovery, Key, News, Resource};
use tokio::time::Instant;

use super::super::release::Release;
use super::link::{Link, Lost, answered};
use super::tracked::Tracked;
use super::watches::{Heard, POLL, Watches};
use super::{Current, Order, Standing, Swept, prune, together, vet};
use crate::address::metadata;
use crate::spec::DriftPolicy;
use crate::task::Backoff;

const AFTER_SWEEP: Backoff = Backoff { first: Duration::from_millis(500), longest: Duration::from_secs(60) };
/// While pruning waits for an object to go.
const AWAITING: Backoff = Backoff { longest: Duration::from_secs(5), ..AFTER_SWEEP };
/// How often a kind that is not served is looked for.
const REDISCOVERY: Duration = Duration::from_secs(30);

pub(super) struct Held {
    release: Arc<Release>,
    /// In the order of applying.
    objects: Vec<Tracked>,
    /// The objects that have no place, and when to look for one again.
    unplaced: Option<(Vec<String>, Instant)>,
    /// Whose objects are left alone for now.
    spared: Option<Stage>,
    was_complete: bool,
    has_told_of_refusal: bool,
    drift: DriftPolicy,
    /// For each watch: what it follows, and the places of its objects.
    scopes: Vec<((Resource, String), HashMap<Key, usize>)>,
    watches: Option<Watches>,
    /// Why each watch that has failed did so.
    blind: BTreeMap<usize, String>,
    swept: Option<Swept>,
    sweep_tries: u32,
    sweep_retry: Option<Instant>,
}

impl Held {
    /// What is not complete will be applied, and otherwise only compared.
    pub(super) fn new(Current { release, is_complete }: &Current, link: &Link, discovery: &Discovery) -> Self {
        let (placed, unplaced) = vet::place(release, discovery);
        let mut scopes = BTreeMap::<_, HashMap<_, _>>::new();
        for (place, vet::Placed { address, .. }) in placed.iter().enumerate() {
            let scope = (address.resource.clone(), address.key.namespace().to_owned());
            scopes.entry(scope).or_default().insert(address.key.clone(), place);
        }
        Self {
            objects: placed.into_iter().map(|placed| Tracked::new(placed, link, release, *is_complete)).collect(),
            release: Arc::clone(release),
            unplaced: (!unplaced.is_empty()).then(|| (unplaced, Instant::now() + REDISCOVERY)),
            spared: None,
            was_complete: *is_complete,
            has_told_of_refusal: false,
            drift: DriftPolicy::default(),
            scopes: scopes.into_iter().collect(),
            watches: None,
            blind: BTreeMap::new(),
            swept: None,
            sweep_tries: 0,
            sweep_retry: None,
        }
    }

    pub(super) fn needs_discovery(&self) -> bool {
        self.unplaced.as_ref().is_some_and(|(_, due)| *due <= Instant::now())
    }

    pub(super) fn is_complete(&self) -> bool {
        self.was_complete || (self.unplaced.is_none() && self.objects.iter().all(Tracked::is_applied))
    }

    pub(super) fn due(&self) -> Option<Instant> {
        let rediscovery = self.unplaced.as_ref().map(|(_, due)| *due);
        self.objects
            .iter()
            .filter(|it| Some(it.placed.stage) != self.spared)
            .filter_map(Tracked::due)
            .chain(rediscovery)
            .chain(self.sweep_retry)
            .min()
    }

    pub(super) fn doubt_the_unhealthy(&mut self) {
        self.objects.iter_mut().filter(|it| it.lack().is_some()).for_each(Tracked::doubt);
    }

    /// Does all that is due. While `is_laying`, a definition may be the next release's, which is no drift.
    pub(super) async fn tend(&mut self, link: &Link, order: &Order, is_laying: bool) -> Result<(), Lost> {
        self.spared = is_laying.then_some(Stage::Definition);
        if std::mem::replace(&mut self.drift, order.drift) != order.drift {
            self.objects.iter_mut().filter(|it| !it.drift().is_empty()).for_each(Tracked::doubt);
        }
        for stage in self.objects.chunk_by_mut(|one, other| one.placed.stage == other.placed.stage) {
            let (now, mut chores) = (Instant::now(), Vec::new());
            for object in stage
                .iter_mut()
                .filter(|it| Some(it.placed.stage) != self.spared && it.due().is_some_and(|due| due <= now))
            {
                chores.push(object.tend(link, &self.release, order.drift));
            }
            together(chores).await?;
        }
        if !self.is_complete() && !std::mem::replace(&mut self.has_told_of_refusal, true) {
            link.meter.partial_applies.inc();
        }
        // Only now, since a kind may have come with the release.
        self.watches.get_or_insert_with(|| Watches::start(link, self.scopes.iter().map(|(scope, _)| scope)));
        self.sweep(link, order).await
    }

    async fn sweep(&mut self, link: &Link, order: &Order) -> Result<(), Lost> {
        let Some((_, scopes)) = order.sweep.as_ref().filter(|(id, _)| *id == self.release.id && self.is_complete())
        else {
            (self.swept, self.sweep_retry) = (None, None);
            return Ok(());
        };
        if self.swept.is_none() || self.sweep_retry.take_if(|due| *due <= Instant::now()).is_some() {
            let swept = prune::sweep(link, &self.release, scopes).await;
            let swept = swept.or_else(|setback| setback.into_refusal().map(Swept::Failed))?;
            if !matches!(swept, Swept::Done(_)) {
                self.sweep_tries += 1;
                let backoff = if matches!(swept, Swept::Awaits(_)) { AWAITING } else { AFTER_SWEEP };
                self.sweep_retry = Some(backoff.due(self.sweep_tries));
            }
            self.swept = Some(swept);
        }
        Ok(())
    }

    /// Waits for news from the watches, and takes in all that has come. Safe to cancel.
    pub(super) async fn hear(&mut self) -> Result<(), Lost> {
        let mut batch = Vec::new();
        let Some(watches) = self.watches.as_mut().filter(|_| !self.scopes.is_empty()) else {
            return std::future::pending().await;
        };
        if watches.news.recv_many(&mut batch, usize::MAX).await == 0 {
            return Err(Lost("its watches have ended".into()));
        }
        batch.into_iter().try_for_each(|heard| self.take_in(heard))
    }

    fn take_in(&mut self, (watch, heard): Heard) -> Result<(), Lost> {
        let ((resource, _), places) = &self.scopes[watch];
        let read = |json: &[u8]| {
            let object: Value = serde_json::from_slice(json).ok()?;
            Some((*places.get(&Key::new(metadata(&object, "namespace"), metadata(&object, "name")))?, object))
        };
        match heard {
            Ok(News::Stored(json)) => read(&json).into_iter().for_each(|(place, it)| _ = self.objects[place].hear(&it)),
            Ok(News::Deleted(key)) => places.get(&key).into_iter().for_each(|place| self.objects[*place].doubt()),
            Ok(News::Listed(all)) => {
                self.blind.remove(&watch);
                let mut doubted = BTreeSet::from_iter(places.values().copied());
                for (place, object) in all.iter().filter_map(|json| read(json)) {
                    if self.objects[place].hear(&object) {
                        doubted.remove(&place);
                    }
                }
                doubted.into_iter().for_each(|place| self.objects[place].doubt());
            }
            Err(error) => {
                let (error, seconds) = (answered(error)?, POLL.as_secs());
                self.blind
                    .insert(watch, format!("{resource} are read every {seconds} s, for lack of a watch: {error}"));
                places.values().for_each(|place| self.objects[*place].doubt());
            }
        }
        Ok(())
    }

    pub(super) fn standing(&self) -> Standing {
        let errors = self.objects.iter().filter_map(|it| Some(it.placed.fault(&self.release, it.error()?)));
        Standing {
            errors: self.unplaced.iter().flat_map(|(faults, _)| faults.clone()).chain(errors).collect(),
            unhealthy: self
                .objects
                .iter()
                .filter_map(|it| it.lack().map(|lack| (it.placed.address.clone(), lack.into())))
                .collect(),
            drift: self.objects.iter().flat_map(Tracked::drift).cloned().collect(),
            drifted_objects: self.objects.iter().filter(|it| !it.drift().is_empty()).count(),
            blindness: self.blind.values().next().cloned(),
            swept: self.swept.clone(),
        }
    }
}
