//! Which pods a Job starts, and which it sends away.

use std::collections::HashSet;
use std::time::Duration;

use setpoint_api::batch::v1::Job;
use setpoint_api::core::v1::{EnvVar, EnvVarSource, ObjectFieldSelector, Pod};
use setpoint_reconcile::{Turn, Write};

use super::back_off::{self, Attempts, Streak};
use super::books::{Books, Entries};
use super::member::{Fate, INDEX, Member, Tracking, number};
use super::{finalizer, is_indexed, is_suspended};
use crate::pods::{self, BURST, MinReady};
use crate::replica_set::order::least_valuable_first;

const INDEX_VARIABLE: &str = "JOB_COMPLETION_INDEX";
/// How much of a `generateName` servers keep.
const MAX_PREFIX: usize = 58;

#[derive(Default)]
pub(super) struct Staffing<'a> {
    pub(super) writes: Vec<Write>,
    /// To be deleted after the writes. They have lost their finalizers by then, so that this counts as no failure.
    pub(super) doomed: Vec<&'a Pod>,
    /// How long until a back-off is over.
    pub(super) wait: Option<Duration>,
}

impl<'a> Staffing<'a> {
    /// For a Job that has its verdict.
    pub(super) fn disband(members: &[Member<'a>], entries: &Entries<'a>) -> Self {
        let closed = members.iter().filter(|member| member.tracking == Tracking::Closed).map(|member| member.pod);
        let doomed = entries.settled.iter().copied().chain(closed).filter(|pod| pods::is_live(pod));
        Self { doomed: doomed.take(BURST).collect(), ..Self::default() }
    }

    /// For a Job that goes on. A turn that deletes pods creates none.
    pub(super) fn of(books: &Books<'a>, streak: &Streak, turn: &Turn) -> Self {
        let live = Vec::from_iter(books.members.iter().filter(|member| member.is_live()));
        let wanted = wanted(books, live.len());
        let doomed = surplus(books, &live, wanted, turn);
        if !doomed.is_empty() {
            let writes =
                doomed.iter().filter(|pod| finalizer::is_on(pod)).map(|pod| finalizer::lift_unless_changed(pod));
            return Self { writes: writes.collect(), doomed, wait: None };
        }
        // These were about to be sent away, and are needed after all.
        let spared = live.iter().filter(|member| member.tracking == Tracking::Closed).take(BURST);
        let mut staffing = Self { writes: spared.map(|it| finalizer::put_back(it.pod)).collect(), ..Self::default() };
        let present = books.members.iter().filter(|member| matches!(member.fate, Fate::Live | Fate::Stopping));
        let missing = wanted.saturating_sub(present.clone().count());
        let pause = turn.until(streak.over_at());
        if missing > 0 && !pause.is_zero() && books.job.spec.backoff_limit_per_index.is_none() {
            staffing.wait = Some(pause);
        } else if missing > 0 && is_indexed(books.job) {
            let taken = books.completed.union(&books.abandoned).with(present.filter_map(|member| member.index));
            let vacant = taken.gaps(books.job.spec.completions.unwrap_or(0)).take(missing);
            staffing.fill(books, vacant, turn);
        } else if missing > 0 {
            staffing.writes.extend(vec![pods::create(books.job, tracked_pod(books.job)); missing.min(BURST)]);
        }
        staffing
    }

    /// An index that sits out its own back-off keeps its place among those that run.
    fn fill(&mut self, books: &Books, vacant: impl Iterator<Item = i32>, turn: &Turn) {
        let job = books.job;
        for index in vacant {
            let forerunner = books.forerunners.get(&index);
            let attempts = forerunner.map(|member| Attempts::through(member, job)).unwrap_or_default();
            let pause = forerunner.map(|member| turn.until(back_off::over_at(member.ended_at(), attempts.all())));
            match pause.filter(|pause| !pause.is_zero()) {
                Some(pause) => self.wait = Some(self.wait.map_or(pause, |wait| wait.min(pause))),
                None if self.writes.len() >= BURST => break,
                None => self.writes.push(pods::create(job, indexed_pod(job, index, attempts))),
            }
        }
    }
}

/// How many pods should be running.
fn wanted(books: &Books, live: usize) -> usize {
    let spec = &books.job.spec;
    let left = match spec.completions {
        _ if is_suspended(books.job) => 0,
        Some(completions) => completions.saturating_sub(books.successes()),
        // The queue of work is empty, and those that are busy may finish.
        None if books.successes() > 0 => return live,
        None => i32::MAX,
    };
    usize::try_from(left.min(spec.parallelism.unwrap_or(1))).unwrap_or(0)
}

/// The pods that have no index of their own to work on, and then the least valuable, until at most `wanted` are left.
fn surplus<'a>(books: &Books, live: &[&Member<'a>], wanted: usize, turn: &Turn) -> Vec<&'a Pod> {
    let is_decided = |index: &i32| books.completed.contains(*index) || books.abandoned.contains(*index);
    let index_of = |member: &Member| member.index.filter(|index| !is_decided(index));
    let indexes = HashSet::<_>::from_iter(live.iter().filter_map(|member| index_of(member)));
    if live.len() <= wanted && (!is_indexed(books.job) || indexes.len() == live.len()) {
        return Vec::new();
    }
    let mut ranked = Vec::from_iter(live.iter().map(|member| member.pod));
    least_valuable_first(&mut ranked, MinReady(0), &[], turn.now);
    // An earlier turn chose those without a finalizer, and did not get as far as deleting them.
    ranked.sort_by_key(|pod| finalizer::is_on(pod));
    let (mut vacant, mut places) = (indexes, wanted);
    let mut doomed = Vec::new();
    for pod in ranked.into_iter().rev() {
        let has_work = !is_indexed(books.job) || number(pod, INDEX).is_some_and(|it| vacant.remove(&it));
        match places.checked_sub(1).filter(|_| has_work) {
            Some(left) => places = left,
            None => doomed.push(pod),
        }
    }
    doomed.into_iter().rev().take(BURST).collect()
}

fn tracked_pod(job: &Job) -> Pod {
    let mut pod = pods::from_template(job, &job.spec.template);
    if !finalizer::is_on(&pod) {
        pod.metadata.finalizers.push(finalizer::NAME.into());
    }
    pod
}

fn indexed_pod(job: &Job, index: i32, attempts: Attempts) -> Pod {
    let (mut pod, name, suffix) = (tracked_pod(job), &job.metadata.name, format!("-{index}-"));
    pod.metadata.generate_name = name.chars().take(MAX_PREFIX - suffix.len()).chain(suffix.chars()).collect();
    pod.metadata.labels.insert(INDEX.into(), index.to_string());
    pod.metadata.annotations.insert(INDEX.into(), index.to_string());
    if job.spec.backoff_limit_per_index.is_some() {
        attempts.annotate(&mut pod.metadata.annotations);
    }
    pod.spec.hostname = format!("{name}-{index}");

    let label = ObjectFieldSelector { field_path: format!("metadata.labels['{INDEX}']"), ..Default::default() };
    let source = EnvVarSource { field_ref: Some(Box::new(label)), ..EnvVarSource::default() };
    let variable = EnvVar { name: INDEX_VARIABLE.into(), value_from: Some(Box::new(source)), ..EnvVar::default() };
    for container in pod.spec.containers.iter_mut().flatten().chain(&mut pod.spec.init_containers) {
        if container.env.iter().all(|own| own.name != INDEX_VARIABLE) {
            container.env.push(variable.clone());
        }
    }
    pod
}
