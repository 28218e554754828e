//! Setpoint's node beside Kubernetes' own, on two hosts of one cluster.

mod api;
mod memory;
mod upstream;

use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use testbed::{Cluster, Host, Lab};

use self::api::Api;
use self::memory::Memory;
use crate::Result;
use crate::cluster::build;

const PODS: usize = 20;
const LEAST_SPEED_UP: f64 = 8.0;
const LEAST_SAVING: f64 = 5.0;
/// Lets start-up's garbage go before memory is read.
const SETTLE: Duration = Duration::from_secs(20);

struct Figures {
    /// From creation to Running, sorted.
    starts: Vec<Duration>,
    idle: Memory,
    busy: Memory,
}

pub(crate) fn pods(binary: Option<PathBuf>, cni_bin_dir: &Path) -> Result {
    upstream::check(cni_bin_dir)?;
    let binary = binary.map_or_else(|| build(&["--release"]), Ok)?;
    let lab = Lab::new()?;
    let (control, ours, theirs) = (lab.host("control")?, lab.host("setpoint")?, lab.host("upstream")?);
    let advertise = format!("--advertise-address={}", control.address);
    let ranges = format!("--cluster-cidr={}", upstream::POD_RANGE);
    let cluster = Cluster::start(&binary, &control, &["--runtime=none", &advertise, "--allocate-node-cidrs", &ranges])?;
    let api = Api::open(&cluster)?;

    // One node runs at a time, so that neither takes the processors from the other.
    let node = cluster.join(&ours, &["--runtime=embedded"])?;
    let ours = measure(&cluster, &api, &ours).map_err(|error| format!("{error}\n{}", node.log()))?;
    drop(node);
    let _programs = upstream::start(&cluster, &theirs, cni_bin_dir)?;
    report(&ours, &measure(&cluster, &api, &theirs)?)
}

fn measure(cluster: &Cluster<'_>, api: &Api<'_>, host: &Host) -> Result<Figures> {
    println!("Measuring {}'s node", host.name);
    thread::sleep(SETTLE);
    let idle = Memory::of(host)?;
    let start = |name: &str| api.time_to_running(&testbed::pod(name, &host.name, "trap exit TERM; sleep 1d & wait"));
    start("pulls-the-image")?;
    cluster.kubectl("delete pod pulls-the-image")?;

    let mut starts = Vec::new();
    for number in 0..PODS {
        // Uneven pauses, or each start would meet the same moment of the kubelet's one-second round.
        thread::sleep(Duration::from_secs(1).mul_f64(number as f64 / PODS as f64));
        starts.push(start(&format!("{}-{number}", host.name))?);
    }
    starts.sort();
    thread::sleep(SETTLE);
    let busy = Memory::of(host)?;
    cluster.kubectl("delete pods --all")?;
    Ok(Figures { starts, idle, busy })
}

fn report(ours: &Figures, theirs: &Figures) -> Result {
    type Row = (&'static str, fn(&Figures) -> f64, Option<f64>);
    let rows: [Row; 6] = [
        ("creation to Running, median, ms", |it| it.starts[PODS / 2].as_secs_f64() * 1000.0, Some(LEAST_SPEED_UP)),
        ("creation to Running, longest, ms", |it| it.starts[PODS - 1].as_secs_f64() * 1000.0, None),
        ("idle, resident MiB", |it| it.idle.resident, Some(LEAST_SAVING)),
        ("idle, proportional MiB", |it| it.idle.proportional, None),
        ("20 pods, resident MiB", |it| it.busy.resident, Some(LEAST_SAVING)),
        ("20 pods, proportional MiB", |it| it.busy.proportional, None),
    ];
    let mut misses = Vec::new();
    println!("\n{:<34}{:>10}{:>12}{:>8}{:>8}", "", "Setpoint", "Kubernetes", "times", "target");
    for (name, figure, target) in rows {
        let (ours, theirs) = (figure(ours), figure(theirs));
        let (times, shown) = (theirs / ours, target.map(|target| target.to_string()).unwrap_or_default());
        println!("{name:<34}{ours:>10.1}{theirs:>12.1}{times:>8.1}{shown:>8}");
        misses.extend(target.is_some_and(|target| times < target).then_some(name));
    }
    println!("\nCounted with {PODS} pods:\n  Setpoint    {}\n  Kubernetes  {}", ours.busy.counted, theirs.busy.counted);
    if misses.is_empty() { Ok(()) } else { Err(format!("targets were missed: {}", misses.join("; ")).into()) }
}
