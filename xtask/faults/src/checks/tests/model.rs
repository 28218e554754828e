//! Long seeded histories from a small store, with concurrent clients, lost answers, late writes and one planted bug.

use fastrand::Rng;

use super::{Promise, broken};
use crate::history::{Answer, Change, Event, History, Listing, Operation, Request, Step, Time, Version, Watcher};
use crate::tally::Tally;

const TURNS: Time = 6000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Plant {
    ForgetsAWrite,
    ReadsFromBehind,
    IgnoresTheBase,
    RefusesAndWrites,
    ListsUnderAnOldRevision,
    SwapsEvents,
    SkipsAnEvent,
    RepeatsAnEvent,
    BookmarksTheNewest,
}

enum Client {
    Idle,
    Waiting(Time, Request),
    Answered(Time, Request, Answer),
}

struct Model {
    chance: Rng,
    plant: Option<Plant>,
    now: Time,
    state: Listing,
    /// The state before the last write.
    behind: Listing,
    log: Vec<Event>,
    /// What the clients last heard.
    known: Listing,
    /// Writes whose clients have given up.
    late: Vec<Request>,
    /// The watcher's place in the log.
    cursor: usize,
    history: History,
}

impl Model {
    fn run(seed: u64, plant: Option<Plant>) -> History {
        let (state, behind, known, log, late) = Default::default();
        let watchers = vec![Watcher { only: None, steps: vec![(0, Step::Listed(Listing::default()))] }];
        let (chance, history) = (Rng::with_seed(seed), History { watchers, ..History::default() });
        let mut model = Self { chance, plant, now: 0, state, behind, log, known, late, cursor: 0, history };
        let mut clients = [Client::Idle, Client::Idle, Client::Idle, Client::Idle];
        while model.now < TURNS || !clients.iter().all(|client| matches!(client, Client::Idle)) {
            model.now += 1;
            match model.chance.usize(..7) {
                number @ 0..4 => clients[number] = model.advance(std::mem::replace(&mut clients[number], Client::Idle)),
                4 if !model.late.is_empty() && model.chance.u8(..4) == 0 => {
                    let request = model.late.swap_remove(model.chance.usize(..model.late.len()));
                    model.apply(request);
                }
                _ => model.watch(),
            }
        }
        model.now += 2;
        model.record(model.now - 1, Request::List, Answer::Listed(model.state.clone()));
        model.history
    }

    fn strikes(&mut self, plant: Plant) -> bool {
        self.plant == Some(plant) && self.chance.u8(..5) == 0
    }

    fn advance(&mut self, client: Client) -> Client {
        let lost = Answer::Unknown("timed out".into());
        match client {
            Client::Idle if self.now >= TURNS => Client::Idle,
            Client::Idle => Client::Waiting(self.now, self.choose()),
            Client::Waiting(began, request) => {
                let answer = match self.chance.u8(..12) {
                    0 => {
                        self.late.push(request);
                        lost
                    }
                    1 => {
                        self.apply(request);
                        lost
                    }
                    2 => {
                        if self.strikes(Plant::RefusesAndWrites) {
                            self.apply(request);
                        }
                        Answer::Refused("503".into())
                    }
                    _ => self.apply(request),
                };
                Client::Answered(began, request, answer)
            }
            Client::Answered(began, request, answer) => {
                self.record(began, request, answer);
                Client::Idle
            }
        }
    }

    fn choose(&mut self) -> Request {
        let (key, stamp) = (self.chance.u8(..2), self.now as u64);
        match (self.chance.u8(..8), self.known.items.get(&key).copied()) {
            (0, _) => Request::List,
            (1 | 2, _) => Request::Get { key },
            (_, None) => Request::Create { key, stamp },
            (3 | 4, Some(base)) => Request::Delete { key, base },
            (_, Some(base)) => Request::Update { key, base, stamp },
        }
    }

    fn record(&mut self, began: Time, request: Request, answer: Answer) {
        match (request.key(), &answer) {
            (Some(key), Answer::Object(version)) => drop(self.known.items.insert(key, *version)),
            (Some(key), Answer::Deleted | Answer::Missing) => drop(self.known.items.remove(&key)),
            _ => {}
        }
        self.history.operations.push(Operation { server: 0, began, ended: self.now, request, answer });
    }

    fn apply(&mut self, request: Request) -> Answer {
        let Some(key) = request.key() else {
            let lag = u64::from(self.strikes(Plant::ListsUnderAnOldRevision));
            return Answer::Listed(Listing { revision: self.state.revision.saturating_sub(lag), ..self.state.clone() });
        };
        let current = self.state.items.get(&key).copied();
        if !request.is_write() {
            let read =
                if self.strikes(Plant::ReadsFromBehind) { self.behind.items.get(&key).copied() } else { current };
            return read.map_or(Answer::Missing, Answer::Object);
        }
        let (change, stamp) = match (request, current) {
            (Request::Create { stamp, .. }, None) => (Change::Added, stamp),
            (_, None) => return Answer::Missing,
            (Request::Update { base, stamp, .. }, Some(it)) if it == base || self.strikes(Plant::IgnoresTheBase) => {
                (Change::Modified, stamp)
            }
            (Request::Delete { base, .. }, Some(it)) if it == base => (Change::Deleted, base.stamp),
            _ => return Answer::Conflict,
        };
        self.behind = self.state.clone();
        // Other resources take revisions too.
        self.state.revision += self.chance.u64(1..3);
        let version = Version { revision: self.state.revision, stamp };
        if !self.strikes(Plant::ForgetsAWrite) {
            self.log.push(Event { change, key, version });
            self.state.items.remove(&key);
            self.state.items.extend((change != Change::Deleted).then_some((key, version)));
        }
        if change == Change::Deleted { Answer::Deleted } else { Answer::Object(version) }
    }

    fn watch(&mut self) {
        let next = self.log.get(self.cursor).copied();
        let steps = match (self.chance.u8(..100), next) {
            (0, _) => {
                self.cursor = self.log.len();
                self.record(self.now - 1, Request::List, Answer::Listed(self.state.clone()));
                vec![Step::Expired, Step::Listed(self.state.clone())]
            }
            (1..5, _) => vec![Step::Opened { server: self.chance.usize(..3) }],
            (5..15, _) => {
                let unread = next.filter(|_| !self.strikes(Plant::BookmarksTheNewest));
                vec![Step::Bookmark(unread.map_or(self.state.revision, |next| next.version.revision - 1))]
            }
            (15..45, Some(next)) => {
                self.cursor += 1;
                let events = match self.log.get(self.cursor).copied() {
                    Some(after) if self.strikes(Plant::SwapsEvents) => {
                        self.cursor += 1;
                        vec![after, next]
                    }
                    _ if self.strikes(Plant::SkipsAnEvent) => vec![],
                    _ if self.strikes(Plant::RepeatsAnEvent) => vec![next, next],
                    _ => vec![next],
                };
                events.into_iter().map(Step::Event).collect()
            }
            _ => vec![],
        };
        self.history.watchers[0].steps.extend(steps.into_iter().map(|step| (self.now, step)));
    }
}

#[test]
fn a_sound_store_breaks_no_promise() {
    for seed in 0..50 {
        let history = Model::run(seed, None);
        assert_eq!(broken(&history), [], "seed {seed}");
        Tally::of(&history).suffices(10, 3).unwrap();
    }
}

#[test]
fn each_plant_breaks_its_promise() {
    let plants = [
        (Plant::ForgetsAWrite, Promise::Durability),
        (Plant::ReadsFromBehind, Promise::Linearizability),
        (Plant::IgnoresTheBase, Promise::Linearizability),
        (Plant::RefusesAndWrites, Promise::Linearizability),
        (Plant::ListsUnderAnOldRevision, Promise::Revisions),
        (Plant::SwapsEvents, Promise::Order),
        (Plant::SkipsAnEvent, Promise::NoGap),
        (Plant::RepeatsAnEvent, Promise::NoRepeat),
        (Plant::BookmarksTheNewest, Promise::Bookmarks),
    ];
    for (plant, promise) in plants {
        for seed in 0..5 {
            assert!(broken(&Model::run(seed, Some(plant))).contains(&promise), "{plant:?} passed with seed {seed}");
        }
    }
}

#[test]
fn a_saved_history_gets_the_same_verdict() {
    let (history, file) = (Model::run(1, Some(Plant::SkipsAnEvent)), tempfile::NamedTempFile::new().unwrap());
    history.save(file.path()).unwrap();
    assert!(!broken(&history).is_empty());
    assert_eq!(broken(&History::open(file.path()).unwrap()), broken(&history));
}
