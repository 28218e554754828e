//! The objects of one kind that are behind, and since when.

use std::collections::HashMap;
use std::sync::Arc;

use crate::{Reading, State};

/// In seconds. An object with an undated status that falls behind so soon after a change is answering that.
const ANSWER_TIME: f64 = 60.0;
/// Of a kind that has never had a status, and may never have one.
const MOST_WITHOUT_STATUS: usize = 1000;

/// What put an object behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// It was created, or its spec changed.
    Change,
    /// It had converged, and fell behind with the same spec.
    Drift,
    /// It was deleted, and has yet to go.
    Deletion,
}

impl Cause {
    /// As a label's value.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Change => "change",
            Self::Drift => "drift",
            Self::Deletion => "deletion",
        }
    }
}

/// One object's time behind. Moments are in seconds, on the caller's steady clock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Episode {
    /// How it stands now.
    pub state: State,
    /// A change takes the place of a drift, and a deletion that of either.
    pub cause: Cause,
    /// When it fell behind.
    pub since: f64,
    /// When it came into its state.
    pub entered: f64,
    /// When its cause came, if that was seen. Of several changes it is the first, which has waited longest.
    caused: Option<f64>,
    generation: i64,
    has_status: bool,
}

/// What one write has done to an object's episode.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Outcome {
    /// It has fallen behind by itself.
    pub drifted: bool,
    /// Its status has come to name a problem.
    pub failed: bool,
    /// It has converged, or after a deletion it has gone. With the seconds since the cause, if that was seen.
    pub ended: Option<(Cause, Option<f64>)>,
}

/// Holds nothing for long of an object that has converged.
#[derive(Debug, Default)]
pub struct Ledger {
    episodes: HashMap<Arc<str>, Episode>,
    /// When objects with an undated status were changed, and still looked converged.
    changes: HashMap<Arc<str>, f64>,
    has_seen_status: bool,
    has_omitted: bool,
}

impl Ledger {
    /// Takes the version `after` of the object at `key`, or `None` once that is gone. `before` gives the version before,
    /// or `None` for a new object. It is called only if the object has no episode.
    pub fn note(
        &mut self,
        key: &str,
        before: impl FnOnce() -> Option<Reading>,
        after: Option<Reading>,
        now: f64,
    ) -> Outcome {
        self.has_seen_status |= after.is_some_and(|after| after.has_status);
        let Some(after) = after.filter(|after| after.state != State::Converged) else {
            // An object that is removed on its way has not arrived.
            let ended = self.remove(key).filter(|it| after.is_some() || it.cause == Cause::Deletion);
            if let Some(after) = after.filter(|after| after.is_undated && ended.is_none())
                && before().is_some_and(|before| before.generation != after.generation)
            {
                self.remember_change(key, now);
            }
            return Outcome { ended: ended.map(|it| (it.cause, it.caused.map(|at| now - at))), ..Outcome::default() };
        };
        let is_failure = matches!(after.state, State::Failing | State::Failed);
        if let Some(episode) = self.episodes.get_mut(key) {
            let failed = is_failure && !matches!(episode.state, State::Failing | State::Failed);
            episode.go_on(after, now);
            return Outcome { failed, ..Outcome::default() };
        }
        let before = before();
        let is_changed = before.is_none_or(|before| before.generation != after.generation);
        let was_converged = before.is_some_and(|before| before.state == State::Converged);
        let is_new_state = before.is_none_or(|before| before.state != after.state);
        let answered = self.changes.remove(key).filter(|at| now - at <= ANSWER_TIME);
        let (cause, caused) = match after.state {
            State::Deleting => (Cause::Deletion, is_new_state.then_some(now)),
            _ if answered.is_some() => (Cause::Change, answered),
            _ if was_converged && !is_changed => (Cause::Drift, Some(now)),
            _ => (Cause::Change, is_changed.then_some(now)),
        };
        self.insert(key, Episode::new(after, cause, now, caused));
        Outcome { drifted: cause == Cause::Drift, failed: is_failure && is_new_state, ended: None }
    }

    /// Takes an object that was there before the notes began, and has stood as it does `since` then. Nothing is known
    /// of its cause, so it counts as a change, and its end has no time.
    pub fn adopt(&mut self, key: &str, reading: Reading, since: f64) {
        self.has_seen_status |= reading.has_status;
        if reading.state != State::Converged && !self.episodes.contains_key(key) {
            let cause = if reading.state == State::Deleting { Cause::Deletion } else { Cause::Change };
            self.insert(key, Episode::new(reading, cause, since, None));
        }
    }

    /// Whether any object has had a status. Until then, one without is not behind.
    pub fn has_seen_status(&self) -> bool {
        self.has_seen_status
    }

    /// True once if objects without a status were left out, and now count. They should then all be adopted.
    pub fn take_omissions(&mut self) -> bool {
        self.has_seen_status && std::mem::take(&mut self.has_omitted)
    }

    /// The episode of the object at `key`, if it is behind.
    pub fn get(&self, key: &str) -> Option<&Episode> {
        self.episodes.get(key).filter(|episode| self.counts(episode))
    }

    /// The objects that are behind, in no order.
    pub fn episodes(&self) -> impl Iterator<Item = (&str, &Episode)> {
        self.episodes.iter().filter(|(_, episode)| self.counts(episode)).map(|(key, episode)| (&**key, episode))
    }

    fn counts(&self, episode: &Episode) -> bool {
        self.has_seen_status || episode.has_status || episode.state == State::Deleting
    }

    fn insert(&mut self, key: &str, episode: Episode) {
        if self.counts(&episode) || self.episodes.len() < MOST_WITHOUT_STATUS {
            self.episodes.insert(key.into(), episode);
        } else {
            self.has_omitted = true;
        }
    }

    fn remember_change(&mut self, key: &str, now: f64) {
        if self.changes.len() == self.changes.capacity() {
            self.changes.retain(|_, at| now - *at <= ANSWER_TIME);
            self.changes.shrink_to(self.changes.len() * 2);
            self.changes.reserve(self.changes.len());
        }
        self.changes.insert(key.into(), now);
    }

    fn remove(&mut self, key: &str) -> Option<Episode> {
        let episode = self.episodes.remove(key)?;
        // A burst would otherwise keep its memory for good.
        if self.episodes.capacity() > 64.max(self.episodes.len() * 8) {
            self.episodes.shrink_to_fit();
        }
        Some(episode)
    }
}

impl Episode {
    fn new(
        Reading { state, generation, has_status, .. }: Reading,
        cause: Cause,
        since: f64,
        caused: Option<f64>,
    ) -> Self {
        Self { state, cause, since, entered: since, caused, generation, has_status }
    }

    fn go_on(&mut self, reading: Reading, now: f64) {
        let is_changed = reading.generation != self.generation;
        match self.cause {
            Cause::Deletion => {}
            _ if reading.state == State::Deleting => {
                // What had ended, or had nothing to wait for, begins to wait only now.
                if self.state == State::Failed || !self.has_status {
                    self.since = now;
                }
                (self.cause, self.caused) = (Cause::Deletion, Some(now));
            }
            _ if is_changed && (self.cause == Cause::Drift || self.caused.is_none()) => {
                (self.cause, self.caused) = (Cause::Change, Some(now));
            }
            _ => {}
        }
        if reading.state != self.state {
            self.entered = now;
        }
        (self.state, self.generation, self.has_status) = (reading.state, reading.generation, reading.has_status);
    }
}

#[cfg(test)]
mod tests {
    use super::State::*;
    use super::*;

    const PLAIN: Reading = Reading { state: Converged, generation: 1, is_undated: false, has_status: true };

    /// Plays the versions of one object, a second apart, and tells what came of each. `None` is its removal.
    fn play(ledger: &mut Ledger, mut before: Option<Reading>, versions: &[Option<(i64, State)>]) -> String {
        let told = versions.iter().zip(0_u8..).map(|(version, second)| {
            let after = version.map(|(generation, state)| Reading { state, generation, ..PLAIN });
            let outcome = ledger.note("a", || before, after, second.into());
            before = after;
            match outcome {
                Outcome { ended: Some((cause, Some(took))), .. } => format!("{}:{took}", cause.as_str()),
                Outcome { ended: Some((_, None)), .. } => "untimed".into(),
                Outcome { drifted: true, failed: true, .. } => "drifted+failed".into(),
                Outcome { drifted: true, .. } => "drifted".into(),
                Outcome { failed: true, .. } => "failed".into(),
                _ => "-".into(),
            }
        });
        Vec::from_iter(told).join(" ")
    }

    #[test]
    fn each_episode_is_timed_from_its_cause() {
        let cases: [(&[_], _); 8] = [
            (&[(1, Unseen), (1, Progressing), (1, Converged), (1, Converged)], "- - change:2 -"),
            (&[(1, Converged), (2, Unseen), (3, Unseen), (3, Converged)], "- - - change:2"),
            (&[(1, Converged), (1, Progressing), (1, Converged)], "- drifted drift:1"),
            (
                &[(1, Converged), (1, Failing), (1, Failing), (2, Unseen), (2, Converged)],
                "- drifted+failed - - change:1",
            ),
            (&[(1, Unseen), (1, Failing), (1, Failed), (2, Unseen), (2, Failing)], "- failed - - failed"),
            (&[(1, Converged), (2, Deleting), (2, Deleting), (0, Converged)], "- - - deletion:2"),
            (&[(1, Unseen), (2, Deleting), (0, Converged)], "- - deletion:1"),
            (&[(1, Unseen), (0, Converged)], "- -"),
        ];
        for (versions, expected) in cases {
            let versions =
                Vec::from_iter(versions.iter().map(|it| Some(*it).filter(|(generation, _)| *generation > 0)));
            assert_eq!(play(&mut Ledger::default(), None, &versions), expected, "{versions:?}");
        }
    }

    #[test]
    fn what_began_unseen_has_no_time_unless_it_changes_again() {
        let behind = Reading { state: Progressing, ..PLAIN };
        for is_adopted in [false, true] {
            for (generation, expected) in [(1, "- untimed"), (2, "- change:1")] {
                let mut ledger = Ledger::default();
                if is_adopted {
                    ledger.adopt("a", behind, -100.0);
                }
                let versions = [Some((generation, Progressing)), Some((generation, Converged))];
                assert_eq!(play(&mut ledger, Some(behind), &versions), expected);
            }
        }
    }

    #[test]
    fn an_undated_status_that_falls_behind_soon_after_a_change_answers_it() {
        for (behind_at, expected) in [(3.0, (Cause::Change, Some(99.0))), (90.0, (Cause::Drift, Some(10.0)))] {
            let (mut ledger, old) = (Ledger::default(), Reading { is_undated: true, ..PLAIN });
            let new = Reading { generation: 2, ..old };
            ledger.note("a", || Some(old), Some(new), 1.0);
            ledger.note("a", || Some(new), Some(Reading { state: Progressing, ..new }), behind_at);
            assert_eq!(ledger.note("a", || None, Some(new), 100.0).ended, Some(expected));
        }
    }

    #[test]
    fn what_may_never_count_takes_bounded_memory() {
        let (mut ledger, silent) = (Ledger::default(), Reading { state: Unseen, has_status: false, ..PLAIN });
        (0..5000).for_each(|number| _ = ledger.note(&number.to_string(), || None, Some(silent), 0.0));
        assert_eq!((ledger.episodes.len(), ledger.take_omissions()), (MOST_WITHOUT_STATUS, false));
        let changed = Reading { generation: 2, is_undated: true, ..PLAIN };
        (5000..9000)
            .for_each(|second| _ = ledger.note(&second.to_string(), || Some(PLAIN), Some(changed), second.into()));
        assert!(ledger.changes.len() < 500 && ledger.take_omissions() && !ledger.take_omissions());
    }

    #[test]
    fn a_new_state_restarts_its_own_clock_but_not_the_episodes() {
        let mut ledger = Ledger::default();
        play(&mut ledger, None, &[(1, Unseen), (1, Failing), (2, Unseen), (3, Unseen)].map(Some));
        assert_eq!(ledger.get("a").map(|it| (it.since, it.entered)), Some((0.0, 2.0)));
    }

    #[test]
    fn an_object_without_a_status_is_behind_once_another_has_one() {
        let (mut ledger, silent) = (Ledger::default(), Reading { state: Unseen, has_status: false, ..PLAIN });
        ledger.adopt("a", silent, 0.0);
        assert_eq!(ledger.episodes().count(), 0);
        ledger.adopt("b", Reading { state: Converged, has_status: true, ..silent }, 0.0);
        assert_eq!(Vec::from_iter(ledger.episodes().map(|(key, _)| key)), ["a"]);
    }
}
