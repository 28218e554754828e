//! What a control plane with nothing in it takes to start, and to stay.

use std::time::Duration;

use tokio::time::sleep;

use crate::Result;
use crate::cluster::{Cluster, Stack};
use crate::discovery;
use crate::load::{millis, percentile};
use crate::report::{Figure, Target};

/// Kubernetes starts once: it takes so long that the noise is small beside it.
const SETPOINT_STARTS: usize = 9;
const SETTLE: Duration = Duration::from_secs(8);
/// Long enough to see work that is done once a minute.
const IDLE: Duration = Duration::from_secs(65);
/// What `kubectl get all` lists.
const LISTS: [(&str, &[&str]); 4] = [
    ("/api/v1", &["pods", "replicationcontrollers", "services"]),
    ("/apis/apps/v1", &["daemonsets", "deployments", "replicasets", "statefulsets"]),
    ("/apis/autoscaling/v2", &["horizontalpodautoscalers"]),
    ("/apis/batch/v1", &["cronjobs", "jobs"]),
];

pub(super) async fn start(stack: Stack<'_>) -> Result<Vec<Figure>> {
    let (mut ready, mut acting) = (Vec::new(), Vec::new());
    for _ in 0..if matches!(stack, Stack::Upstream) { 1 } else { SETPOINT_STARTS } {
        let cluster = Cluster::control_plane(stack, &[]).await?;
        ready.push(cluster.ready_after);
        acting.push(cluster.acting_after);
    }
    Ok(vec![
        Figure::new("First start, until ready", "ms", percentile(&ready, 50)).target(Target::AtMost(100.0)),
        Figure::new("First start, until controllers act", "ms", percentile(&acting, 50)).charted(),
    ])
}

pub(super) async fn idle(stack: Stack<'_>) -> Result<Vec<Figure>> {
    let cluster = Cluster::control_plane(stack, &[]).await?;
    look_around(&cluster).await?;
    let busy = cluster.resident()?;
    sleep(SETTLE).await;
    let (written, files) = (cluster.written()?, cluster.data_files()?);
    let rest = async {
        sleep(IDLE).await;
        Ok(())
    };
    let ((), spent) = cluster.spend(rest).await?;
    let (written, changed) = (cluster.written()? - written, cluster.data_files()?.changed_since(&files));
    Ok(vec![
        Figure::new("Memory just after a first use", "MiB", busy).charted(),
        Figure::new("Idle memory", "MiB", cluster.resident()?).target(Target::AtMost(30.0)),
        Figure::new("Idle memory, without the pages of programs", "MiB", cluster.anonymous()?).charted(),
        Figure::new("Idle CPU", "ms per s", millis(spent.cpu) / spent.wall.as_secs_f64()),
        Figure::new("Written to disk while idle", "bytes", written as f64).target(Target::AtMost(0.0)),
        Figure::new("Data files changed while idle", "", changed as f64).target(Target::AtMost(0.0)),
    ])
}

/// As a user would, so that what is made on first use is counted too.
async fn look_around(cluster: &Cluster) -> Result {
    let api = cluster.connect().await?;
    let served = discovery::resources(&api).await?;
    for path in LISTS.iter().flat_map(|(prefix, plurals)| plurals.iter().map(move |name| format!("{prefix}/{name}"))) {
        if !served.contains(&path) {
            return Err(format!("{path} is not in discovery").into());
        }
        api.list(&path, |_| Ok(())).await?;
    }
    Ok(())
}
