//! Rollouts as transcripts. The keepers here obey at once, and each cluster may dislike one commit.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::super::keeper::{Current, Standing};
use super::super::release::Recipe;
use super::*;

struct World {
    record: Record,
    waves: Vec<WaveView>,
    head: Arc<Release>,
    now: MicroTime,
    /// By cluster: the commit that is never healthy there, and the one that fails its dry run.
    sickens: BTreeMap<&'static str, &'static str>,
    refuses: BTreeMap<&'static str, &'static str>,
    lost: Vec<&'static str>,
    check: Verdict,
    /// Whether a keeper's reads come back.
    looks: bool,
}

const PATIENCE: Option<Span> = Some(Span(Duration::from_secs(60)));

fn release(commit: &str) -> Arc<Release> {
    Release::read(ReleaseId(commit.into()), Recipe::default(), &[]).unwrap().into()
}

impl World {
    /// Each wave is a string of its clusters' names. All have the commit `1`.
    fn new(waves: &[&str]) -> Self {
        let member = |name: char| Member { name: name.into(), ..Member::default() };
        let wave = |names: &&str| WaveView { members: names.chars().map(member).collect(), ..WaveView::default() };
        let mut world = Self {
            record: Record::default(),
            waves: waves.iter().map(wave).collect(),
            head: release("1"),
            now: MicroTime::from_unix_micros(1).unwrap(),
            sickens: BTreeMap::new(),
            refuses: BTreeMap::new(),
            lost: Vec::new(),
            check: Verdict::Held,
            looks: true,
        };
        world.after(0);
        world
    }

    fn push(&mut self, commit: &str) -> String {
        self.head = release(commit);
        self.after(0)
    }

    /// Each cluster's commit, once nothing moves any more.
    fn after(&mut self, seconds: u64) -> String {
        self.now = self.now + Duration::from_secs(seconds);
        for _ in 0..20 {
            self.obey();
            let situation = Situation {
                head: Some(&self.head),
                waves: &self.waves,
                patience: PATIENCE,
                prunes: true,
                now: self.now,
            };
            let checks = decide(&mut self.record, &situation).checks;
            self.waves
                .iter_mut()
                .zip(checks)
                .for_each(|(wave, id)| wave.verdict = id.map(|id| (id, self.check.clone())));
        }
        self.record.places.values().map(|place| place.current.as_ref().map_or("-", ReleaseId::commit)).collect()
    }

    fn obey(&mut self) {
        for Member { name, report } in self.waves.iter_mut().flat_map(|wave| &mut wave.members) {
            if self.lost.contains(&name.as_str()) {
                *report = Report {
                    contact: Contact::Lost(String::new()),
                    current: report.current.take(),
                    ..Report::default()
                };
                continue;
            }
            let place = self.record.places.get(name).cloned().unwrap_or_default();
            let current = place.next.as_ref().or(place.current.as_ref()).map(|id| release(id.commit()));
            let is_sick = current.as_ref().is_some_and(|it| self.sickens.get(&**name) == Some(&it.id.commit()));
            let errors = is_sick.then(|| "sick".to_owned()).into_iter().collect();
            let vetted =
                if self.refuses.get(&**name) == Some(&self.head.id.commit()) { Err("no".into()) } else { Ok(()) };
            *report = Report {
                contact: Contact::Made,
                server: None,
                vetted: (current.as_ref() != Some(&self.head)).then(|| (self.head.id.clone(), vetted)),
                standing: current.as_ref().map(|_| Standing { errors, ..Standing::default() }),
                current: current.map(|release| Current { release, is_complete: true }),
                looked: place.deadline(PATIENCE).filter(|deadline| self.looks && *deadline <= self.now),
            };
        }
    }
}

#[test]
fn a_bad_commit_stops_at_the_canary_and_is_not_tried_again() {
    let mut world = World::new(&["a", "bc"]);
    world.sickens.insert("a", "2");
    assert_eq!([world.push("2"), world.after(59), world.after(1), world.after(999)], ["211", "211", "111", "111"]);
    assert_eq!([world.push("3"), world.push("2")], ["333", "333"]);
    assert_eq!(Vec::from_iter(world.record.recipes.keys().map(ReleaseId::commit)), ["3"]);
}

#[test]
fn a_failed_wave_goes_back_whole_and_an_earlier_one_stays() {
    let mut world = World::new(&["a", "bc", "d"]);
    world.sickens.insert("c", "2");
    assert_eq!([world.push("2"), world.after(60)], ["2221", "2111"]);
    world.sickens.insert("a", "3");
    assert_eq!([world.push("3"), world.after(60)], ["3111", "2111"]);
}

#[test]
fn a_refusal_in_the_last_wave_keeps_a_commit_from_the_first() {
    let mut world = World::new(&["a", "b"]);
    world.refuses.insert("b", "2");
    assert_eq!([world.push("2"), world.after(999)], ["11", "11"]);
    world.refuses.clear();
    assert_eq!(world.after(0), "22");
}

#[test]
fn an_unreachable_cluster_holds_its_wave_and_fails_nothing() {
    let mut world = World::new(&["ab", "c"]);
    world.lost = vec!["b"];
    assert_eq!([world.push("2"), world.after(999)], ["211", "211"]);
    world.lost.clear();
    world.sickens.insert("a", "2");
    assert_eq!([world.after(0), world.after(59)], ["221", "221"]);
    world.lost = vec!["a"];
    assert_eq!(world.after(999), "221");
    world.lost.clear();
    assert_eq!([world.after(0), world.after(59), world.after(1)], ["221", "221", "111"]);
}

#[test]
fn old_news_from_a_silent_cluster_fails_nothing() {
    let mut world = World::new(&["a"]);
    (world.looks, _) = (false, world.sickens.insert("a", "2"));
    assert_eq!([world.push("2"), world.after(999)], ["2", "2"]);
}

#[test]
fn a_check_must_hold_and_one_without_an_answer_only_waits() {
    let mut world = World::new(&["a", "b"]);
    world.waves[0].has_check = true;
    world.check = Verdict::Unknown(String::new());
    assert_eq!([world.push("2"), world.after(999)], ["21", "21"]);
    world.check = Verdict::Holding;
    assert_eq!([world.after(0), world.after(999)], ["21", "21"]);
    world.check = Verdict::Held;
    assert_eq!(world.after(0), "22");
    world.check = Verdict::Broken(String::new());
    assert_eq!([world.push("3"), world.after(59), world.after(1)], ["32", "32", "22"]);
}

#[test]
fn a_commit_that_has_passed_is_never_rolled_back() {
    let mut world = World::new(&["a"]);
    world.push("2");
    world.sickens.extend([("a", "2"), ("b", "2")]);
    world.waves[0].members.push(Member { name: "b".into(), ..Member::default() });
    assert_eq!([world.after(0), world.after(999)], ["22", "22"]);
    assert_eq!(world.record.failures, []);
}

#[test]
fn a_wave_without_clusters_stops_the_rest() {
    assert_eq!(World::new(&["", "b"]).after(999), "-");
}

#[test]
fn a_new_cluster_gets_the_last_good_commit_while_the_latest_is_on_trial() {
    let mut world = World::new(&["a", "b"]);
    world.sickens.insert("a", "2");
    world.push("2");
    world.waves[1].members.push(Member { name: "c".into(), ..Member::default() });
    assert_eq!(world.after(0), "211");
}

#[test]
fn whatever_happens_no_wave_is_skipped_and_a_good_commit_reaches_all() {
    for seed in 0..200 {
        let (mut random, mut world) = (fastrand::Rng::with_seed(seed), World::new(&["a", "bc", "d"]));
        world.sickens.extend([("a", "2"), ("c", "3")]);
        world.refuses.insert("b", "4");
        for _ in 0..12 {
            world.lost = Vec::from_iter(["a", "b", "c", "d"].into_iter().filter(|_| random.u8(..5) == 0));
            let state = match random.choice(["1", "2", "3", "4", "5", "", "", ""]).unwrap() {
                "" => world.after(random.u64(..100)),
                commit => world.push(commit),
            };
            assert!(!state[1..].contains('2') && !state[3..].contains(['3', '4']), "{seed}: {state}");
        }
        world.lost.clear();
        assert_eq!(world.push("6"), "6666", "{seed}");
    }
}
