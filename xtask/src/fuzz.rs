//! Builds the targets in `fuzz/` for libFuzzer, and runs them in turn. That takes a C++ compiler, but no nightly Rust.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::{Result, in_workspace, output};

const COVERAGE: &str = "-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=3 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares";
/// An input that takes longer or more than this is a fault too.
const LIMITS: [&str; 2] = ["-timeout=10", "-rss_limit_mb=1024"];
/// Inputs may be long from the start, or a short run would never get past the first few fields of a message.
const LENGTHS: [&str; 2] = ["-max_len=4096", "-len_control=0"];

/// Runs each of `targets`, or all if none is named.
pub(crate) fn run(mut targets: Vec<String>, seconds: u32) -> Result {
    let package = in_workspace("fuzz");
    let folder = env::var_os("CARGO_TARGET_DIR").map_or_else(|| in_workspace("target"), PathBuf::from).join("fuzz");
    if targets.is_empty() {
        for entry in fs::read_dir(package.join("examples"))? {
            targets.extend(entry?.path().file_stem().map(|name| name.display().to_string()));
        }
        targets.sort();
    }
    // Naming the platform keeps the flags away from build scripts, which are not linked with libFuzzer.
    let platform = output(Command::new("rustc").args(["--print", "host-tuple"]))?;
    let mut build = Command::new("cargo");
    build.args(["build", "--target", platform.trim(), "--target-dir"]).arg(&folder);
    build.arg("--manifest-path").arg(package.join("Cargo.toml")).env("RUSTFLAGS", COVERAGE);
    output(build.args(targets.iter().flat_map(|target| ["--example", target])))?;

    let mut failed = Vec::new();
    for target in &targets {
        let corpus = folder.join("corpus").join(target);
        sow(&package.join(format!("seeds/{target}.txt")), &corpus)?;
        let mut fuzzer = Command::new(folder.join(platform.trim()).join("debug/examples").join(target));
        fuzzer.arg(corpus).args(LIMITS).args(LENGTHS).arg(format!("-max_total_time={seconds}"));
        if !fuzzer.arg(format!("-artifact_prefix={}/{target}-", folder.display())).status()?.success() {
            failed.push(target.as_str());
        }
    }
    match failed[..] {
        [] => Ok(()),
        _ => Err(format!("faults in {}; the inputs are in {}", failed.join(", "), folder.display()).into()),
    }
}

/// A target may have a file of seeds: one to a line, with `↵` for a line break within one.
fn sow(seeds: &Path, corpus: &Path) -> Result {
    fs::create_dir_all(corpus)?;
    if seeds.exists() {
        for (number, seed) in fs::read_to_string(seeds)?.lines().enumerate() {
            fs::write(corpus.join(format!("seed-{number}")), seed.replace('↵', "\n"))?;
        }
    }
    Ok(())
}
