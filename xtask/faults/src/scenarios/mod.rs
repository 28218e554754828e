//! What is done to the servers while the load runs, and the verdict on it.

mod cluster;
mod failed_sync;
mod full_disk;
mod kills;
mod machine;
mod no_sync;
mod schedule;

use std::fs;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use fastrand::Rng;

use crate::checks::{self, Promise};
use crate::history::History;
use crate::lab::disk::Syncs;
use crate::load::Load;
use crate::tally::Tally;
use crate::{Options, Result};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Scenario {
    /// The embedded store through SIGKILL and power cuts
    Kills,
    /// The embedded store on a disk that fills up
    FullDisk,
    /// The embedded store on a disk whose syncs fail
    FailedSync,
    /// A planted bug, syncs that do nothing, which the power cut and the failing disk must catch
    NoSync,
    /// Three servers and three members of etcd through kills, pauses, partitions and compactions
    Cluster,
}

impl Scenario {
    pub(crate) fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
    }

    pub(crate) fn programs(self) -> &'static [&'static str] {
        match self {
            Self::Cluster => &["ip", "nft", "nsenter", "etcd", "etcdctl"],
            _ => &["ip", "mkfs.ext4", "chattr"],
        }
    }

    pub(crate) fn run(self, options: &Options, binary: &Path, folder: &Path) -> Result {
        let mut setting = Setting::new(binary, folder.join(self.name()), Rng::with_seed(options.seed))?;
        match self {
            Self::Kills => kills::run(&mut setting, options.kills, Syncs::Work)?.passed(),
            Self::FullDisk => full_disk::run(&mut setting, options.rounds)?.passed(),
            Self::FailedSync => failed_sync::run(&mut setting, options.rounds, Syncs::Work)?.passed(),
            Self::NoSync => no_sync::run(&mut setting),
            Self::Cluster => cluster::run(&mut setting, options.faults)?.passed(),
        }
    }
}

struct Setting {
    binary: PathBuf,
    folder: PathBuf,
    chance: Rng,
    has_plant: bool,
}

impl Setting {
    fn new(binary: &Path, folder: PathBuf, chance: Rng) -> Result<Self> {
        fs::create_dir(&folder)?;
        Ok(Self { binary: binary.into(), folder, chance, has_plant: false })
    }

    /// Concludes the load and judges its history. `course` is how the scenario itself went.
    fn verdict(&self, mut load: Load, faults: u32, course: Result) -> Result<Verdict> {
        let (servers, mut verdict) = (load.servers(), Verdict::default());
        // After a scenario that broke off, no server may be there to end the history.
        let is_whole = course.is_ok();
        verdict.note(course.and_then(|()| load.conclude(!self.has_plant)));
        let (history, surprises) = load.into_history();
        if let Some(first) = surprises.first() {
            verdict.problems.push(format!("{} replies have no excuse. The first is from {first}", surprises.len()));
        }
        let tally = Tally::of(&history);
        println!("{tally}");
        if is_whole {
            verdict.note(tally.suffices(faults as usize, servers));
            verdict.judge(&history);
        }
        if !verdict.problems.is_empty() {
            history.save(&self.folder.join("history.json"))?;
        }
        Ok(verdict)
    }
}

#[derive(Default)]
pub(crate) struct Verdict {
    broken: Vec<Promise>,
    problems: Vec<String>,
}

impl Verdict {
    pub(crate) fn judge(&mut self, history: &History) {
        match checks::judge(history) {
            Ok(broken) => {
                self.broken.extend(broken.iter().map(|broken| broken.promise));
                self.problems.extend(broken.iter().map(|broken| broken.describe(history)));
            }
            Err(error) => self.note(Err(error)),
        }
    }

    fn note(&mut self, outcome: Result) {
        self.problems.extend(outcome.err().map(|error| error.to_string()));
    }

    pub(crate) fn passed(&self) -> Result {
        if self.problems.is_empty() { Ok(()) } else { Err(self.problems.join("\n  ").into()) }
    }
}
