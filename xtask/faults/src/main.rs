//! Fault tests: a real `setpoint` is killed, starved of disk and partitioned, and judged by what its clients saw.
//!
//! ```text
//! scenarios ─▶ lab: servers, disks, network, etcd ◀─ HTTPS ─ load ─▶ history ─▶ checks
//! ```
//!
//! The load only records. The checks run afterwards, and know nothing but the history.

mod checks;
mod history;
mod lab;
mod load;
mod scenarios;
mod tally;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum, value_parser};

use crate::history::History;
use crate::lab::sandbox;
use crate::scenarios::{Scenario, Verdict};
use crate::tally::Tally;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Break real servers under load, and check what their clients saw. Needs Linux and root.
#[derive(Parser)]
#[command(bin_name = "cargo xtask faults")]
struct Options {
    /// What to run [default: all]
    scenarios: Vec<Scenario>,
    /// The setpoint to run [default: a new debug build]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Chooses the faults and the requests
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How often `kills` kills the server
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = value_parser!(u32).range(1..))]
    kills: u32,
    /// How often `full-disk` and `failed-sync` break the disk
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
    /// How many faults `cluster` has
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = value_parser!(u32).range(1..))]
    faults: u32,
    /// Run nothing, and judge the history that a failed run has left
    #[arg(long, value_name = "FILE", exclusive = true)]
    judge: Option<PathBuf>,
    /// Only check the options, and that the programs are there
    #[arg(long, hide = true)]
    check: bool,
}

fn main() -> ExitCode {
    run(&Options::parse()).unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::FAILURE
    })
}

fn run(options: &Options) -> Result<ExitCode> {
    if let Some(file) = &options.judge {
        return judge(file).map(|()| ExitCode::SUCCESS);
    }
    let is_chosen = |scenario: &&Scenario| options.scenarios.is_empty() || options.scenarios.contains(scenario);
    let scenarios = Vec::from_iter(Scenario::value_variants().iter().filter(is_chosen));
    scenarios.iter().try_for_each(|scenario| sandbox::require(scenario.programs()))?;
    if options.check {
        return Ok(ExitCode::SUCCESS);
    }
    let binary = options.binary.as_ref().ok_or("name the setpoint to run with --binary")?;
    let binary = binary.canonicalize().map_err(|cause| format!("cannot run {}: {cause}", binary.display()))?;
    let Some(folder) = sandbox::inside()? else { return sandbox::enter().map(|()| ExitCode::SUCCESS) };
    let mut code = ExitCode::SUCCESS;
    for scenario in scenarios {
        println!("{}, seed {}", scenario.name(), options.seed);
        let began = Instant::now();
        match scenario.run(options, &binary, &folder) {
            Ok(()) => println!("  passed in {:.0} s", began.elapsed().as_secs_f64()),
            Err(error) => {
                println!("  FAILED: {error}");
                code = ExitCode::FAILURE;
            }
        }
    }
    Ok(code)
}

fn judge(file: &Path) -> Result {
    let (history, mut verdict) = (History::open(file)?, Verdict::default());
    println!("{}", Tally::of(&history));
    verdict.judge(&history);
    verdict.passed()?;
    println!("  no promise is broken");
    Ok(())
}

/// Polls until `attempt` has a value. Its inner error says why there is none yet; its outer one ends the wait.
fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Result<std::result::Result<T, String>>) -> Result<T> {
    const PATIENCE: Duration = Duration::from_secs(60);

    let began = Instant::now();
    loop {
        match attempt()? {
            Ok(value) => return Ok(value),
            Err(reason) if began.elapsed() > PATIENCE => {
                return Err(format!("waited {PATIENCE:?} for {what}: {reason}").into());
            }
            // Less often as time passes, since a look may cost more by then.
            Err(_) => thread::sleep(Duration::from_millis(5) + began.elapsed() / 50),
        }
    }
}
