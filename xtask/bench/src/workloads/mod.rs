//! The workloads, each in a module of its own.

mod churn;
mod converge;
mod crds;
mod footprint;
mod growth;
mod requests;
mod scale;
mod scheduling;
mod watchers;

use std::path::PathBuf;

use clap::ValueEnum;

use crate::Result;
use crate::cluster::Stack;
use crate::report::{Figure, Report};
use crate::size::Size;

pub(crate) struct Plan {
    pub(crate) binary: PathBuf,
    pub(crate) size: Size,
    /// Whether Kubernetes runs too.
    pub(crate) upstream: bool,
    pub(crate) minutes: u32,
}

impl Plan {
    fn setpoint(&self) -> Stack<'_> {
        Stack::Setpoint(&self.binary)
    }

    /// Does the same work on each stack, one after the other.
    async fn side_by_side(&self, report: &mut Report, measure: impl AsyncFn(Stack) -> Result<Vec<Figure>>) -> Result {
        self.beside(self.setpoint(), report, measure).await
    }

    async fn beside(
        &self,
        ours: Stack<'_>,
        report: &mut Report,
        measure: impl AsyncFn(Stack) -> Result<Vec<Figure>>,
    ) -> Result {
        let upstream = if self.upstream { measure(Stack::Upstream).await } else { Ok(Vec::new()) };
        let upstream = upstream.map_err(|error| format!("on Kubernetes: {error}"))?;
        report.add_beside(&upstream, measure(ours).await?);
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Workload {
    /// Create, get, list, apply and watch, in JSON and protobuf, beside Kubernetes
    Requests,
    /// The same requests in protobuf, with Setpoint on etcd too
    Etcd,
    /// The first start, beside Kubernetes
    Start,
    /// Memory, CPU and disk writes with nothing to do, beside Kubernetes
    Idle,
    /// From Deployments to 2,000 bound pods, beside Kubernetes
    Converge,
    /// 5,000 simulated nodes and 150,000 pods: convergence, latency under churn, and a restart
    Scale,
    /// The scheduler's rate at 5,000 nodes
    Scheduling,
    /// 2,000 CustomResourceDefinitions
    Crds,
    /// 5,000 watchers, each of its own node's pods
    Watchers,
    /// The cost of each object with ten times as many, and whether memory comes back
    Growth,
    /// Memory and the data folder over an hour of replacing pods
    Churn,
}

impl Workload {
    pub(crate) fn usual() -> Vec<Self> {
        Self::value_variants().iter().copied().filter(|workload| *workload != Self::Churn).collect()
    }

    pub(crate) fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
    }

    pub(crate) fn is_side_by_side(self) -> bool {
        matches!(self, Self::Requests | Self::Etcd | Self::Start | Self::Idle | Self::Converge)
    }

    /// Whether it does all the work that its targets speak of.
    pub(crate) fn is_judged(self, plan: &Plan) -> bool {
        match self {
            Self::Start | Self::Idle => true,
            Self::Churn => plan.size.is_full() && plan.minutes >= 60,
            _ => plan.size.is_full(),
        }
    }

    pub(crate) async fn run(self, plan: &Plan, report: &mut Report) -> Result {
        match self {
            Self::Requests => requests::run(plan, report).await,
            Self::Etcd => requests::run_on_etcd(plan, report).await,
            Self::Start => plan.side_by_side(report, footprint::start).await,
            Self::Idle => plan.side_by_side(report, footprint::idle).await,
            Self::Converge => plan.side_by_side(report, async |stack| converge::measure(stack, plan.size).await).await,
            Self::Scale => scale::run(plan, report).await,
            Self::Scheduling => scheduling::run(plan, report).await,
            Self::Crds => crds::run(plan, report).await,
            Self::Watchers => watchers::run(plan, report).await,
            Self::Growth => growth::run(plan, report).await,
            Self::Churn => churn::run(plan, report).await,
        }
    }
}
