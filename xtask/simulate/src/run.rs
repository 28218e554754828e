//! One seed: a storm, the healing, and the silence.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::mpsc;
use std::time::Duration;
use std::{io, thread};

use setpoint_apiserver::{ApiServer, Config};
use setpoint_store::Store;
use tokio::time::sleep;

use crate::checks::{self, Check, Invariant, Verdict, Violation};
use crate::history::Journal;
use crate::network::{Attempt, Network, Plant, Weather};
use crate::user::{User, Workload};
use crate::world::World;
use crate::{clock, cluster};

const MINUTE: Duration = Duration::from_secs(60);
const STORM: Duration = Duration::from_mins(8);
/// Longer than the longest back-off, so that no retry is still to come.
const SILENCE: Duration = Duration::from_mins(7);
/// How long after the storm the silence must have begun.
const PATIENCE: Duration = Duration::from_mins(30);
/// Several times what any sound run stores. It ends a run that feeds on its own writes.
const MOST_WRITES: usize = 30_000;
/// In real time. A task that never waits stops the virtual clock, and nothing inside the run can tell.
const HUNG: Duration = Duration::from_mins(5);

#[derive(Clone)]
pub(crate) struct Plan {
    pub(crate) seed: u64,
    pub(crate) workloads: Vec<Workload>,
    pub(crate) plant: Option<Plant>,
}

#[derive(Default)]
pub(crate) struct Outcome {
    pub(crate) violation: Option<Violation>,
    /// The history, a line for each write.
    pub(crate) lines: Vec<String>,
    /// Of those lines, and of all that was stored.
    pub(crate) digest: u64,
    /// How often each fault struck, and each invariant was at stake.
    pub(crate) counts: BTreeMap<&'static str, u64>,
}

impl Outcome {
    /// Fails unless `again` had the same history.
    pub(crate) fn compare(&mut self, again: &Self) {
        if self.violation.is_none() && self.digest != again.digest {
            let message = match self.lines.iter().zip(&again.lines).position(|(one, other)| one != other) {
                Some(at) => {
                    self.lines.truncate(at + 1);
                    format!("in place of the last line, a second run had\n{}", again.lines[at])
                }
                None => "a second run stored other content".into(),
            };
            self.violation = Some(Violation { invariant: Invariant::Replay, subject: String::new(), message });
        }
    }
}

impl Plan {
    /// Runs on a new thread, so that nothing is left over from another seed.
    pub(crate) fn run(&self) -> Outcome {
        let (plan, (done, outcome)) = (self.clone(), mpsc::channel());
        thread::spawn(move || done.send(plan.run_here()).is_ok());
        outcome.recv_timeout(HUNG).unwrap_or_else(|cause| {
            let message = format!("the run panicked, or a task never waits ({cause})");
            let violation = Violation { invariant: Invariant::Errors, subject: String::new(), message };
            Outcome { violation: Some(violation), ..Outcome::default() }
        })
    }

    fn run_here(self) -> Outcome {
        fastrand::seed(self.seed);
        let verdict = Verdict::default();
        let log = ErrorLog(verdict.clone());
        let log = tracing_subscriber::fmt()
            .with_max_level(tracing::Level::ERROR)
            .without_time()
            .with_writer(move || log.clone());
        let _logging = tracing::subscriber::set_default(log.finish());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.expect("a runtime without I/O can be built").block_on(async {
            clock::install();
            let mut judge = Judge::new(verdict);
            let store = judge.journal.store();
            self.phases(&store, &mut judge).await;
            let (violation, counts) = judge.verdict.close();
            store.close().await;
            Outcome { violation, lines: judge.lines, digest: judge.digest.finish(), counts }
        })
    }

    /// Ends early, with `None`, at the first violation.
    async fn phases(self, store: &Store, judge: &mut Judge) -> Option<()> {
        let config = Config { new_uid, ..Config::default() };
        let server = ApiServer::start(store.clone(), config).await.expect("a server can start on an empty store");
        let network = Network::new(server, judge.journal.clone(), judge.verdict.clone(), self.plant);
        let user = User::new(network.clone(), judge.verdict.clone(), &self.workloads);
        user.set_up().await;
        let [controllers, scheduler, nodes] =
            [cluster::start_controllers, cluster::start_scheduler, cluster::start_nodes]
                .map(|start| start(network.clone()));

        network.set_weather(Weather::stormy());
        while clock::elapsed() < STORM {
            // Edits come in bursts, so that they meet each other's effects in mid-flight.
            judge.wait(clock::up_to(Duration::from_secs(if fastrand::bool() { 1 } else { 15 }))).await?;
            match [&controllers, &scheduler, &nodes].get(fastrand::usize(..60)) {
                Some(process) => {
                    network.count("fault: restarts");
                    process.kill();
                }
                None => user.act(&judge.world).await,
            }
        }

        network.set_weather(Weather::default());
        judge.wait(Duration::ZERO).await?;
        user.heal(&judge.world).await;
        let is_silent = || clock::elapsed() >= network.last_write().at.max(STORM) + SILENCE;
        while !is_silent() && clock::elapsed() < STORM + PATIENCE + SILENCE {
            judge.wait(MINUTE / 4).await?;
        }
        if is_silent() {
            checks::converged(&judge.world, &judge.verdict);
        }
        judge.demand_silence(is_silent(), &network.last_write(), "long after the last fault")?;

        // New controllers look at everything, so they write whatever the old ones slept through.
        let restarted = clock::elapsed();
        controllers.kill();
        judge.wait(MINUTE).await?;
        let last = network.last_change();
        judge.demand_silence(last.at < restarted, &last, "after a restart with nothing to do")
    }
}

fn new_uid() -> String {
    let hex = format!("{:032x}", fastrand::u128(..));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

/// Holds each write against the checks.
struct Judge {
    journal: Journal,
    verdict: Verdict,
    world: World,
    checks: Vec<Box<dyn Check>>,
    lines: Vec<String>,
    digest: DefaultHasher,
}

impl Judge {
    fn new(verdict: Verdict) -> Self {
        let (journal, world, lines, digest) = Default::default();
        Self { journal, verdict, world, checks: checks::all(), lines, digest }
    }

    /// Lets `time` pass, and judges what was written.
    async fn wait(&mut self, time: Duration) -> Option<()> {
        let end = clock::elapsed() + time;
        loop {
            sleep(end.saturating_sub(clock::elapsed()).min(Duration::from_secs(2))).await;
            self.catch_up()?;
            if clock::elapsed() >= end {
                return Some(());
            }
        }
    }

    fn catch_up(&mut self) -> Option<()> {
        for record in self.journal.take() {
            record.content().hash(&mut self.digest);
            let Some(entry) = record.apply(&mut self.world) else { continue };
            self.lines.push(entry.to_string());
            self.lines.last().hash(&mut self.digest);
            let was_sound = self.verdict.is_sound();
            self.checks.iter_mut().for_each(|check| check.see(&entry, &self.world, &self.verdict));
            if was_sound && !self.verdict.is_sound() {
                break;
            }
        }
        if self.lines.len() > MOST_WRITES {
            self.verdict.fail(Invariant::Silence, "", format!("there were more than {MOST_WRITES} writes"));
        }
        self.verdict.is_sound().then_some(())
    }

    fn demand_silence(&self, is_silent: bool, last: &Attempt, when: &str) -> Option<()> {
        let name = last.path.trim_end_matches("/status").rsplit('/').next().unwrap_or_default();
        self.verdict.demand(Invariant::Silence, name, is_silent, || {
            format!("{} sent {} {} at {:.3}, {when}", last.author, last.method, last.path, last.at.as_secs_f64())
        });
        self.verdict.is_sound().then_some(())
    }
}

/// Turns each logged error, such as a decision's panic, into a violation.
#[derive(Clone)]
struct ErrorLog(Verdict);

impl io::Write for ErrorLog {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.fail(Invariant::Errors, "", String::from_utf8_lossy(line).trim().into());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
