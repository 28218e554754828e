//! Chores for Setpoint's developers: whatever needs more than Rust, and so is not part of `cargo test`.

mod cluster;
mod flood;
mod fuzz;
mod kubectl;
#[cfg(target_os = "linux")]
mod node_bench;
mod schema;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use clap::Parser;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Chores for Setpoint's developers.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Chore {
    /// Regenerate crates/api/schema from the upstream programs on PATH
    Schema {
        /// Change nothing, and fail if a table would change
        #[arg(long)]
        check: bool,
    },
    /// Feed the parsers with libFuzzer, one target after another
    Fuzz {
        /// Names from fuzz/examples [default: all]
        targets: Vec<String>,
        /// How long each one runs
        #[arg(long, default_value_t = 180, value_parser = clap::value_parser!(u32).range(1..))]
        seconds: u32,
    },
    /// Flood a real cluster as one user, and fail if Leases are slow or memory grows by too much (Linux)
    Flood {
        /// The setpoint to run [default: a new release build]
        #[arg(long, value_name = "FILE")]
        binary: Option<PathBuf>,
        /// How long the flood lasts
        #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=600))]
        seconds: u32,
    },
    /// Measure Setpoint beside Kubernetes, and fail if a target is missed
    #[cfg(target_os = "linux")]
    #[command(disable_help_flag = true, disable_help_subcommand = true, args_conflicts_with_subcommands = true)]
    Bench {
        #[command(subcommand)]
        node: Option<NodeBench>,
        /// See `cargo xtask bench --help`
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        options: Vec<String>,
    },
    /// Run the control plane under seeded faults, and check its invariants
    #[command(disable_help_flag = true)]
    Simulate {
        /// Build with optimizations, which pays for many seeds
        #[arg(long)]
        release: bool,
        /// See `cargo xtask simulate --help`
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        options: Vec<String>,
    },
    /// Kill, starve and partition real servers under load, and check what their clients saw. Needs root
    #[cfg(target_os = "linux")]
    #[command(disable_help_flag = true)]
    Faults {
        /// See `cargo xtask faults --help`
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        options: Vec<String>,
    },
    /// Drive a real cluster with the kubectl on PATH: apply, roll out, undo, kill -9, delete
    Kubectl {
        /// The setpoint to run [default: a new debug build]
        #[arg(long, value_name = "FILE")]
        binary: Option<PathBuf>,
    },
}

#[cfg(target_os = "linux")]
#[derive(clap::Subcommand)]
enum NodeBench {
    /// How fast a pod starts, and a node's memory. Needs root, and on PATH kubelet, kube-proxy, coredns and containerd
    #[command(disable_help_flag = true)]
    Pods {
        /// The setpoint to run [default: a new release build]
        #[arg(long, value_name = "FILE")]
        binary: Option<PathBuf>,
        /// Where the CNI plugins for containerd are
        #[arg(long, value_name = "FOLDER", default_value = "/opt/cni/bin")]
        cni_bin_dir: PathBuf,
        /// Print help
        #[arg(short, long, action = clap::ArgAction::Help)]
        help: Option<bool>,
    },
}

fn main() -> ExitCode {
    let outcome = match Chore::parse() {
        Chore::Schema { check } => schema::run(check),
        Chore::Fuzz { targets, seconds } => fuzz::run(targets, seconds),
        Chore::Flood { binary, seconds } => flood::run(binary, seconds),
        #[cfg(target_os = "linux")]
        Chore::Bench { node: Some(NodeBench::Pods { binary, cni_bin_dir, .. }), .. } => {
            node_bench::pods(binary, &cni_bin_dir)
        }
        #[cfg(target_os = "linux")]
        Chore::Bench { node: None, options } => bench(&options),
        Chore::Simulate { release, options } => simulate(release, &options),
        #[cfg(target_os = "linux")]
        Chore::Faults { options } => faults(&options),
        Chore::Kubectl { binary } => kubectl::run(binary),
    };
    if let Err(error) = outcome {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

/// The benchmark is a program of its own, because its client shares the cores with the servers and must be optimized.
#[cfg(target_os = "linux")]
fn bench(options: &[String]) -> Result {
    hand_over(&["--package=bench", "--example=bench", "--release"], &["--release"], options)
}

/// The fault tests are a program of their own, so that the other chores need not build their checker.
#[cfg(target_os = "linux")]
fn faults(options: &[String]) -> Result {
    hand_over(&["--package=faults", "--example=faults"], &[], options)
}

/// Becomes the tool that `tool_flags` build. Unless `options` need none, it gets a setpoint built with `setpoint_flags`.
#[cfg(target_os = "linux")]
fn hand_over(tool_flags: &[&str], setpoint_flags: &[&str], options: &[String]) -> Result {
    use std::os::unix::process::CommandExt;

    let mut tool = Command::new(cluster::build_program(tool_flags)?);
    let run = |tool: &mut Command| Err(tool.args(options).exec().into());
    let given = |flag: &str| options.iter().any(|option| option.split('=').next() == Some(flag));
    if ["--binary", "--judge", "--help", "-h"].into_iter().any(given) {
        return run(&mut tool);
    }
    // A mistake should not wait for the build.
    if !Command::new(tool.get_program()).args(options).arg("--check").status()?.success() {
        return Err("it cannot run, so setpoint was not built".into());
    }
    run(tool.arg("--binary").arg(cluster::build(setpoint_flags)?))
}

/// The run is a program of its own, so that the other chores need not build the whole control plane.
fn simulate(release: bool, options: &[String]) -> Result {
    // With the workspace's features, it shares what `cargo test --workspace` has built.
    let profile = if release { "--profile=release" } else { "--profile=dev" };
    let program = cluster::build_program(&["--workspace", "--example=simulate", profile])?;
    if Command::new(program).args(options).status()?.success() { Ok(()) } else { Err("the fault run failed".into()) }
}

/// A path from the root of the workspace.
fn in_workspace(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}

/// Runs `command` to a successful end, and returns its standard output.
fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let done = command.stderr(Stdio::inherit()).output().map_err(|cause| format!("cannot run {program}: {cause}"))?;
    let text = String::from_utf8(done.stdout)?;
    if !done.status.success() {
        return Err(format!("{program} failed ({})\n{text}", done.status).trim_end().into());
    }
    Ok(text)
}
