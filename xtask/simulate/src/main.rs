//! Seeded fault runs: the whole control plane on one thread and a virtual clock, under random work and random faults.
//!
//! ```text
//! user ─────────────────────────────────────┐
//! controllers, scheduler, nodes ─▶ network ─┴▶ API server ─▶ store ─▶ history ─▶ checks
//! ```
//!
//! `run` has the phases of one seed. All chance comes from the thread's `fastrand`, which the seed sets.

mod checks;
mod clock;
mod cluster;
mod history;
mod network;
mod run;
#[cfg(test)]
mod tests;
mod user;
mod world;

use std::collections::BTreeMap;
use std::num::NonZero;
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use clap::{Parser, ValueEnum};
use parking_lot::Mutex;

use crate::network::Plant;
use crate::run::{Outcome, Plan};
use crate::user::Workload;

/// Run the control plane under random work and faults, and judge what it stored.
#[derive(Parser)]
#[command(bin_name = "cargo xtask simulate")]
struct Options {
    /// The first seed
    #[arg(long, default_value_t = 1)]
    seed: u32,
    /// How many seeds to run
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    seeds: u32,
    /// The kinds of workload [default: all]
    #[arg(long, value_delimiter = ',', value_name = "KINDS")]
    workloads: Vec<Workload>,
    /// Plant a bug, which the run should catch
    #[arg(long, value_name = "NAME")]
    plant: Option<Plant>,
    /// Run each seed twice, and fail if the two histories differ
    #[arg(long)]
    twice: bool,
    /// Print the whole history
    #[arg(long)]
    trace: bool,
    /// How many seeds run at once [default: one for each core]
    #[arg(long)]
    jobs: Option<NonZero<usize>>,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let workloads = if options.workloads.is_empty() { Workload::value_variants() } else { &options.workloads };
    let (next, end) = (AtomicU64::new(options.seed.into()), u64::from(options.seed) + u64::from(options.seeds));
    let (failed, exercised) = (Mutex::new(Vec::new()), Mutex::new(BTreeMap::<_, u64>::new()));
    let work = || {
        while let Some(seed) = Some(next.fetch_add(1, Ordering::Relaxed)).filter(|seed| *seed < end) {
            let plan = Plan { seed, workloads: workloads.to_vec(), plant: options.plant };
            let mut outcome = plan.run();
            if options.twice {
                outcome.compare(&plan.run());
            }
            print!("{}", report(seed, &outcome, options.trace));
            failed.lock().extend(outcome.violation.map(|_| seed));
            outcome.counts.into_iter().for_each(|(name, count)| *exercised.lock().entry(name).or_default() += count);
        }
    };
    let jobs = options.jobs.or(thread::available_parallelism().ok()).map_or(1, NonZero::get);
    thread::scope(|scope| (0..jobs).for_each(|_| drop(scope.spawn(work))));

    println!();
    exercised.into_inner().iter().for_each(|(name, count)| println!("{count:>9}  {name}"));
    let mut failed = failed.into_inner();
    failed.sort_unstable();
    if failed.is_empty() {
        println!("\n{0} of {0} passed", options.seeds);
        return ExitCode::SUCCESS;
    }
    println!(
        "\n{} of {} failed: {failed:?}\nAdd --trace to --seed N for a whole history.",
        failed.len(),
        options.seeds
    );
    ExitCode::FAILURE
}

fn report(seed: u64, outcome: &Outcome, trace: bool) -> String {
    /// How much of the history goes with a failure.
    const LINES: usize = 60;

    let Outcome { lines, digest, violation, .. } = outcome;
    let (shown, verdict) = match violation {
        None => (Vec::new(), format!("passed, {} writes, digest {digest:016x}", lines.len())),
        Some(violation) => {
            let relevant = lines.iter().rev().filter(|line| line.contains(&violation.subject));
            (relevant.take(LINES).collect(), format!("FAILED {}: {}", violation.invariant.name(), violation.message))
        }
    };
    let shown = if trace { lines.iter().collect() } else { Vec::from_iter(shown.into_iter().rev()) };
    shown.iter().map(|line| format!("{line}\n")).chain([format!("seed {seed}: {verdict}\n")]).collect()
}
