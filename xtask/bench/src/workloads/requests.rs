//! What each kind of request costs the API server and its store.

use std::time::{Duration, Instant};

use http::Method;
use serde_json::json;

use super::Plan;
use crate::api::{Api, PODS, deployments, mark};
use crate::cluster::{Cluster, Spent, Stack};
use crate::delivery::{Watcher, deliver};
use crate::floor::{self, Traffic};
use crate::load::{each, micros_each, percentile};
use crate::population::{POD_TEXT, USER, add_service_account, sign_in};
use crate::report::{Figure, Report, Target};
use crate::roll::Roll;
use crate::size::Size;
use crate::wire::Encoding;
use crate::{Result, objects};

const POD_COUNT: usize = 5000;
const CONNECTIONS: usize = 4;
const AT_ONCE: usize = 64;
/// How many more calls are made one at a time, to show the latency with no queue.
const ALONE: usize = 200;
const LISTS: usize = 16;
const LISTS_AT_ONCE: usize = 8;
const LISTS_ALONE: usize = 3;
const DEPLOYMENTS: usize = 250;
const APPLY_ROUNDS: usize = 8;
const WATCHERS: usize = 200;
const WATCHED_WRITES: usize = 1000;

pub(super) async fn run(plan: &Plan, report: &mut Report) -> Result {
    for encoding in [Encoding::Json, Encoding::Protobuf] {
        // A new cluster for each, so that neither finds caches that the other has filled.
        plan.side_by_side(report, async |stack| measure(stack, encoding, plan.size).await).await?;
    }
    Ok(())
}

/// Both sides have the same etcd, whose cost is counted. The targets and the chart are for Setpoint's own store.
pub(super) async fn run_on_etcd(plan: &Plan, report: &mut Report) -> Result {
    let measure = async |stack: Stack<'_>| {
        let figures = measure(stack, Encoding::Protobuf, plan.size).await?;
        Ok(figures.into_iter().map(Figure::aside).collect())
    };
    plan.beside(Stack::SetpointOnEtcd(&plan.binary), report, measure).await
}

async fn measure(stack: Stack<'_>, encoding: Encoding, size: Size) -> Result<Vec<Figure>> {
    let cluster = Cluster::api_only(stack).await?;
    add_service_account(&cluster.connect().await?).await?;
    let api = Api::connect(&sign_in(&cluster).await?, CONNECTIONS, encoding).await?;
    let names = Vec::from_iter((0..size.of(POD_COUNT)).map(|number| format!("pod-{number}")));
    let run = Run { cluster, api, names, size };
    let figures = [run.create().await?, run.get().await?, run.list().await?, run.apply().await?, run.watch().await?];
    let peak = Figure::new(format!("Peak memory, {}", encoding.name()), "MiB", run.cluster.peak_resident()?);
    Ok(figures.into_iter().flatten().chain([peak]).collect())
}

struct Run {
    cluster: Cluster,
    api: Api,
    names: Vec<String>,
    size: Size,
}

/// What many calls or events took.
struct Measured {
    spent: Spent,
    /// How many things share that cost.
    units: usize,
    times: Vec<Duration>,
    /// The times of further calls, made one at a time.
    alone: Vec<Duration>,
    /// For a read, what the server sent while it spent that.
    traffic: Option<Traffic>,
}

impl Run {
    /// Makes `count` calls `width` at a time, and then `alone` more. A read gives the size of its reply.
    async fn calls(
        &self,
        (count, width): (usize, usize),
        alone: usize,
        call: impl AsyncFn(usize) -> Result<Option<usize>>,
    ) -> Result<Measured> {
        let timed = async |number| {
            let start = Instant::now();
            call(number).await.map(|bytes| (start.elapsed(), bytes))
        };
        let (outcomes, spent) = self.cluster.spend(each(0..count, width, &timed)).await?;
        let (times, sizes): (Vec<_>, Vec<_>) = outcomes.into_iter().unzip();
        let alone = each(count..count + alone, 1, &timed).await?.into_iter().map(|(time, _)| time).collect();
        let traffic = sizes.into_iter().sum::<Option<usize>>().map(|bytes| Traffic { bytes, writes: count });
        Ok(Measured { spent, units: count, times, alone, traffic })
    }

    async fn create(&self) -> Result<Vec<Figure>> {
        let (encoding, alone) = (self.api.encoding, self.size.of(ALONE).min(self.names.len() / 2));
        let bodies = self.names.iter().map(|name| objects::encode_pod(encoding, &objects::pod(name)));
        let bodies = bodies.collect::<Result<Vec<_>>>()?;
        let calls = self.calls((bodies.len() - alone, AT_ONCE), alone, async |number| {
            let body = (encoding.media_type(), bodies[number].clone());
            self.api.write(Method::POST, PODS, body, (&self.names[number], POD_TEXT)).await.map(|_| None)
        });
        self.figures("Create", "pod", calls.await?).await
    }

    async fn get_pod(&self, number: usize) -> Result<usize> {
        self.api.get(&format!("{PODS}/{}", self.names[number % self.names.len()]), POD_TEXT).await
    }

    async fn get(&self) -> Result<Vec<Figure>> {
        let get = async |number| self.get_pod(number).await.map(Some);
        self.figures("Get", "pod", self.calls((self.names.len(), AT_ONCE), self.size.of(ALONE), get).await?).await
    }

    async fn list(&self) -> Result<Vec<Figure>> {
        // As an informer asks, and the cheapest way for Kubernetes.
        let (roll, path) =
            (Roll::from_iter(self.names.iter().map(String::as_str)), format!("{PODS}?resourceVersion=0"));
        let list = async |_| Ok(Some(roll.call(&self.api, &path).await?.bytes));
        let lists = self.calls((LISTS, LISTS_AT_ONCE), LISTS_ALONE, list).await?;
        self.figures("List", "pod", Measured { units: LISTS * self.names.len(), ..lists }).await
    }

    /// The first round creates the Deployments, and each later one changes them.
    async fn apply(&self) -> Result<Vec<Figure>> {
        let (count, alone) = (self.size.of(DEPLOYMENTS), self.size.of(ALONE));
        let applies = Vec::from_iter((0..count * APPLY_ROUNDS + alone).map(|number| {
            let name = format!("app-{}", number % count);
            let mut deployment = objects::deployment(&name, number / count);
            deployment["metadata"]["annotations"] = json!({"mark": mark(number)});
            (name, bytes::Bytes::from(deployment.to_string()))
        }));
        let calls = self.calls((count * APPLY_ROUNDS, AT_ONCE.min(count / 2)), alone, async |number| {
            let (name, body) = &applies[number];
            let path = format!("{}/{name}?fieldManager={USER}", deployments("default"));
            let body = ("application/apply-patch+yaml", body.clone());
            self.api.write(Method::PATCH, &path, body, (name, &mark(number))).await.map(|_| None)
        });
        self.figures("Apply", "call", calls.await?).await
    }

    /// The same writes are first made with nobody watching, and their CPU is taken off.
    async fn watch(&self) -> Result<Vec<Figure>> {
        let (names, user) = (&self.names[..self.size.of(WATCHED_WRITES)], self.cluster.caller(USER, "users")?);
        let unwatched = &self.names[names.len()..][..names.len()];
        let writing = deliver(&self.cluster, &self.api, unwatched, Vec::new()).await?.spent.cpu;
        let version = self.api.list(&format!("{PODS}?limit=1"), |_| Ok(())).await?.version;
        let watchers = each(0..self.size.of(WATCHERS), 8, async |_| {
            let watch = Api::connect(&user, 1, self.api.encoding).await?.watch(PODS, version).await?;
            Ok(Watcher { watch, writes: (0..names.len()).collect() })
        });
        let done = deliver(&self.cluster, &self.api, names, watchers.await?).await?;
        let (units, traffic) = (done.delays.len(), Some(done.traffic));
        let spent = Spent { cpu: done.spent.cpu.saturating_sub(writing), ..done.spent };
        let events = Measured { spent, units, times: done.delays, alone: Vec::new(), traffic };
        let mut figures = self.figures("Watch", "event", events).await?;
        let name = format!("Watch, {}, CPU per event with the writes", self.api.encoding.name());
        figures.push(Figure::new(name, "µs", micros_each(done.spent.cpu, units)));
        Ok(figures)
    }

    /// A read has a floor for its CPU, and a write one for its latency.
    async fn figures(&self, verb: &str, unit: &str, measured: Measured) -> Result<Vec<Figure>> {
        let Measured { spent, units, times, alone, traffic } = measured;
        let (tls, sync) = match traffic {
            Some(traffic) => (Some(micros_each(floor::tls(self.cluster.authority()?, traffic).await?, units)), None),
            None => (None, Some(floor::sync(self.cluster.folder(), self.pod_size().await?)?)),
        };
        let is_protobuf = self.api.encoding == Encoding::Protobuf;
        let target = (is_protobuf && traffic.is_some()).then_some(Target::TimesBetter(5.0));
        let name = |what: &str| format!("{verb}, {}, {what}", self.api.encoding.name());
        let cpu = Figure::new(name(&format!("CPU per {unit}")), "µs", micros_each(spent.cpu, units));
        let mut figures = vec![
            cpu.floor(tls).target(target).charted(),
            Figure::rate(name(&format!("{unit}s")), units, spent.wall),
            Figure::new(name("p50"), "ms", percentile(&times, 50)).floor(sync),
            Figure::new(name("p99"), "ms", percentile(&times, 99)),
        ];
        if !alone.is_empty() {
            figures.push(Figure::new(name("p50 one at a time"), "ms", percentile(&alone, 50)).floor(sync));
        }
        Ok(figures)
    }

    /// The size of a stored pod.
    async fn pod_size(&self) -> Result<usize> {
        Ok(self.api.fetch(&format!("{PODS}/{}", self.names[0]), Encoding::Json.media_type()).await?.len())
    }
}
