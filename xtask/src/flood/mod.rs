//! One ordinary user floods a real cluster and stalls its watches, while three others renew their Leases.

mod load;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, thread};

use caller::{Authority, Caller, Protocol};
use http::Method;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;

use crate::Result;
use crate::cluster::{Cluster, build};

const LEASE_P99: Duration = Duration::from_millis(100);
const GROWTH_MIB: u64 = 100;
const RENEW_EVERY: Duration = Duration::from_millis(20);
const FLOODER: &str = "flooder";
/// Each one's name and group, and the namespace of its Lease. The last shares the flooder's priority level.
const HOLDERS: [(&str, &str, &str); 3] = [
    ("system:node:steady", "system:nodes", "kube-node-lease"),
    ("system:kube-controller-manager", "controllers", "kube-system"),
    ("colleague", "users", "default"),
];

pub(crate) fn run(binary: Option<PathBuf>, seconds: u32) -> Result {
    let binary = binary.map_or_else(|| build(&["--release"]), Ok)?;
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    let folder = tempfile::tempdir()?;
    let (authority, flags) = Authority::new(folder.path())?;
    let cluster = Cluster::start(&binary, folder.path(), &flags)?;
    let caller = |name: &str, group: &str| authority.caller(name, group, cluster.port);

    let runtime = runtime()?;
    runtime.block_on(prepare(&caller("admin", "system:masters")?))?;
    let before = kib(&cluster, "VmRSS")?;
    let flooder = caller(FLOODER, "users")?;
    let _stalled = runtime.block_on(load::stall(&flooder))?;
    let stalled = kib(&cluster, "VmRSS")?;

    let end = Instant::now() + Duration::from_secs(seconds.into());
    let mut holders = Vec::new();
    for (name, group, namespace) in HOLDERS {
        let holder = caller(name, group)?;
        // On a thread of its own, so that it does not wait for the flood's client.
        holders.push(thread::spawn(move || renew(&holder, namespace, end).map_err(|error| format!("{name}: {error}"))));
    }
    let answers = runtime.block_on(load::flood(&flooder, end));
    let peak = kib(&cluster, "VmHWM")?;

    let mut misses = Vec::new();
    println!("{:<32}{:>10}{:>12}{:>12}{:>12}", "Lease of", "renewals", "p50", "p99", "longest");
    for ((name, ..), holder) in HOLDERS.iter().zip(holders) {
        let mut times = holder.join().map_err(|_| "a Lease's holder panicked")??;
        times.sort();
        let [p50, p99, most] = [50, 99, 100].map(|percent| times[(times.len() * percent).div_ceil(100) - 1]);
        println!("{name:<32}{:>10}{p50:>12.1?}{p99:>12.1?}{most:>12.1?}", times.len());
        misses.extend((p99 >= LEASE_P99).then(|| format!("the p99 of {name} is not under {LEASE_P99:?}")));
    }
    misses.extend(report(&answers));
    let [before, stalled, growth] = [before, stalled.saturating_sub(before), peak - before].map(|kib| kib >> 10);
    println!("\nMemory grew from {before} MiB by {stalled} MiB with the watchers, and by {growth} MiB at its peak");
    misses.extend((growth >= GROWTH_MIB).then(|| format!("memory did not grow by under {GROWTH_MIB} MiB")));
    if misses.is_empty() { Ok(()) } else { Err(misses.join("; ").into()) }
}

/// Prints the flood's answers. A flood that was not served proves nothing, so that is a miss too.
fn report(answers: &BTreeMap<&str, load::Answers>) -> Vec<String> {
    println!("\n{:<32}{:>10}{:>12}{:>12}", "Flood of", "200", "429", "other");
    let mut misses = Vec::new();
    for (what, load::Answers { served, refused, failed, last_failure }) in answers {
        println!("{what:<32}{served:>10}{refused:>12}{failed:>12}  {last_failure}");
        misses.extend((*served == 0).then(|| format!("no {what} were served")));
    }
    misses
}

fn runtime() -> Result<tokio::runtime::Runtime> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?)
}

/// One of Linux's figures for the server's memory.
fn kib(cluster: &Cluster, name: &str) -> Result<u64> {
    let path = format!("/proc/{}/status", cluster.id());
    let status = fs::read_to_string(&path).map_err(|cause| format!("cannot read {path}: {cause}"))?;
    let figure = status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().nth(1));
    Ok(figure.ok_or_else(|| format!("{path} has no {name}"))?.parse()?)
}

async fn prepare(admin: &Caller) -> Result {
    let mut admin = admin.connect(Protocol::Http2).await?;
    let users = HOLDERS.iter().map(|(name, _, namespace)| (*name, *namespace)).chain([(FLOODER, "default")]);
    for (name, namespace) in users {
        let binding = json!({
            "metadata": {"generateName": "flood-"},
            "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "User", "name": name}],
        });
        let path = format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{namespace}/rolebindings");
        admin.expect(Method::POST, &path, &binding).await?;
    }
    load::seed(&mut admin).await
}

/// How long each renewal took. It makes at least one.
fn renew(holder: &Caller, namespace: &str, end: Instant) -> Result<Vec<Duration>> {
    let leases = format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases");
    let lease = |count: usize| json!({"metadata": {"name": "steady"}, "spec": {"leaseTransitions": count}});
    runtime()?.block_on(async {
        let mut connection = holder.connect(Protocol::Http2).await?;
        let mut held = connection.expect(Method::POST, &leases, &lease(0)).await?;
        let mut times = Vec::new();
        while times.is_empty() || Instant::now() < end {
            held["spec"] = lease(times.len() + 1)["spec"].take();
            let start = Instant::now();
            held = connection.expect(Method::PUT, &format!("{leases}/steady"), &held).await?;
            times.push(start.elapsed());
            tokio::time::sleep(RENEW_EVERY).await;
        }
        Ok(times)
    })
}
