//! Setpoint's control plane, measured beside Kubernetes' and at its largest size.
//!
//! A workload starts real servers ([`cluster`]), calls them ([`api`], [`load`]), checks each reply ([`wire`]), and
//! hands its figures to the [`report`], which judges them. The client runs on one thread, so that it never takes more
//! than one core from the servers.

mod api;
mod census;
mod cluster;
mod delivery;
mod discovery;
mod floor;
mod load;
mod objects;
mod population;
mod report;
mod roll;
mod size;
mod watch;
mod wire;
mod workloads;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use report::Report;
use size::Size;
use workloads::{Plan, Workload};

type Error = Box<dyn std::error::Error + Send + Sync>;
type Result<T = ()> = std::result::Result<T, Error>;

/// Measure Setpoint's control plane, and fail if a target is missed (Linux).
///
/// For the node's benchmark, see `cargo xtask bench pods --help`.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Options {
    /// What to run [default: all but churn]
    #[arg(value_name = "WORKLOAD")]
    workloads: Vec<Workload>,
    /// The setpoint to run [default: a new release build]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Shrink the work for a quick try; targets that depend on its size are then shown but not judged
    #[arg(long, value_name = "N%", default_value = "100%")]
    size: Size,
    /// Leave Kubernetes out; targets that depend on it are then shown but not judged
    #[arg(long, conflicts_with = "chart")]
    no_upstream: bool,
    /// How long churn lasts; less than an hour is not judged
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    minutes: u32,
    /// Write all figures to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Draw the ratios to Kubernetes in this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Only check the options, and that the programs are there
    #[arg(long, hide = true)]
    check: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    if let Err(error) = run(Options::parse()).await {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

async fn run(options: Options) -> Result {
    let workloads = if options.workloads.is_empty() { Workload::usual() } else { options.workloads };
    let upstream = !options.no_upstream && workloads.iter().any(|workload| workload.is_side_by_side());
    if upstream {
        cluster::find_upstream()?;
    } else if options.chart.is_some() {
        return Err("--chart needs a workload that runs beside Kubernetes".into());
    }
    if options.check {
        return Ok(());
    }
    let binary = options.binary.ok_or("name a setpoint with --binary, or run `cargo xtask bench`, which builds one")?;
    let binary = binary.canonicalize().map_err(|cause| format!("cannot find {}: {cause}", binary.display()))?;
    // The servers inherit the limit.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;

    let plan = Plan { binary, size: options.size, upstream, minutes: options.minutes };
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut report = Report::default();
    for workload in workloads {
        report.begin(&workload.name(), workload.is_judged(&plan));
        // A workload that is dropped ends its servers and removes their data.
        let outcome = tokio::select! {
            outcome = workload.run(&plan, &mut report) => outcome,
            _ = interrupt.recv() => return Err("interrupted".into()),
            _ = terminate.recv() => return Err("terminated".into()),
        };
        if let Err(error) = outcome {
            report.fail(&error);
        }
    }
    let mut misses = report.misses();
    for (path, text) in [(options.json, report.json()), (options.chart, report.chart())] {
        misses.extend(path.and_then(|path| write(&path, text).err()));
    }
    if misses.is_empty() { Ok(()) } else { Err(format!("the benchmark failed\n  {}", misses.join("\n  ")).into()) }
}

fn write(path: &Path, text: Result<String>) -> std::result::Result<(), String> {
    text.and_then(|text| Ok(fs::write(path, text)?))
        .map_err(|cause| format!("cannot write {}: {cause}", path.display()))
}
