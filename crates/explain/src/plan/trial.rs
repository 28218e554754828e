//! A change in a sandbox, from before it until all has settled.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use serde_json::Value;
use setpoint_api::core::v1::Namespace;
use setpoint_api::meta::v1::PartialObjectMetadata;
use setpoint_reconcile::{Caches, CancellationToken, Client, Method, Resource};
use tokio::time::{Instant, sleep};

use super::forecast::{Action, Change, Forecast};
use super::stand_ins::StandIns;
use super::tally::Tally;
use super::{Replica, Subject, difference};
use crate::Error;
use crate::why::{self, Cause, Finding, Name, Question};

const TICK: Duration = Duration::from_millis(5);
/// Longer than a controller gathers changes for.
const QUIET: Duration = Duration::from_millis(150);
/// For a sandbox in which something still seems to be under way.
const LONG_QUIET: Duration = Duration::from_secs(2);
const LONGEST: Duration = Duration::from_secs(120);

/// Its sandbox must hold a [`Replica`], and nobody else may write to it.
pub struct Trial {
    client: Client,
    stand_ins: StandIns,
    stop: CancellationToken,
    before: (Tally, HashMap<Mark, usize>),
    changes: Vec<Change>,
    unforeseen: BTreeSet<String>,
    /// The custom kinds whose controller the caller runs.
    played: BTreeSet<String>,
    home: String,
}

/// By which a finding is known again.
type Mark = (Option<Name>, Cause);

/// With how many objects it reaches.
fn mark(finding: &Finding) -> (Mark, usize) {
    let reach = finding.chain.iter().map(|link| link.others.len()).sum();
    ((finding.chain.first().map(|link| link.first.clone()), finding.cause.essence()), reach)
}

impl Trial {
    /// Lets the sandbox settle first, so that what was under way anyway is not put down to the change. The caller plays
    /// the controllers of the custom kinds in `played`, so what those report counts.
    pub async fn begin(client: Client, replica: Replica, home: &str, played: BTreeSet<String>) -> Result<Self, Error> {
        let stop = CancellationToken::new();
        let caches = Caches::new(client.clone(), stop.clone());
        let stand_ins = StandIns::new(client.clone(), caches, replica.namespaces.into_iter().collect()).await?;
        let (before, changes) = Default::default();
        let mut trial = Self {
            client,
            stand_ins,
            stop,
            before,
            changes,
            unforeseen: replica.unforeseen,
            played,
            home: home.into(),
        };
        trial.await_quiet(QUIET, Instant::now() + LONGEST).await?;
        trial.before = (trial.tally().await?, trial.findings().await?.iter().map(mark).collect());
        Ok(trial)
    }

    /// Notes that `subject` was `before`, if it was there, and is now stored as `after` or was refused.
    pub fn record(&mut self, subject: &Subject, before: Option<&Value>, after: Result<&Value, String>) {
        let is_secret = subject.resource.to_string() == "secrets";
        let (action, fields) = match (before, after) {
            (_, Err(message)) => (Action::Refused { message }, Vec::new()),
            _ if is_secret => (Action::Written, Vec::new()),
            (None, Ok(_)) => (Action::Created, Vec::new()),
            (Some(before), Ok(after)) => match difference::of(before, after) {
                fields if fields.is_empty() => (Action::Unchanged, fields),
                fields => (Action::Changed, fields),
            },
        };
        if is_secret {
            self.cannot_foresee("whether a Secret that exists is immutable, or of another type".into());
        }
        self.add(subject, None, action, fields);
    }

    /// Notes what has become of a part of `whole`. Returns whether that is anything.
    pub fn record_part(
        &mut self,
        whole: &Subject,
        part: &Subject,
        before: Option<&Value>,
        after: Option<&Value>,
    ) -> bool {
        let (action, fields) = match (before, after) {
            (None, None) => return false,
            (None, Some(_)) => (Action::Created, Vec::new()),
            (Some(_), None) => (Action::Deleted, Vec::new()),
            (Some(before), Some(after)) => match difference::of(before, after) {
                fields if fields.is_empty() => return false,
                _ if part.resource.to_string() == "secrets" => (Action::Written, Vec::new()),
                fields => (Action::Changed, fields),
            },
        };
        self.add(part, Some(Name::new(&whole.kind, &whole.key)), action, fields);
        true
    }

    fn add(&mut self, subject: &Subject, whole: Option<Name>, action: Action, fields: Vec<difference::Field>) {
        if subject.resource.built_in().is_none() && !self.played.contains(&subject.kind) {
            self.cannot_foresee(format!("what the operator of {} does", subject.resource));
        }
        self.changes.push(Change { object: Name::new(&subject.kind, &subject.key), whole, action, fields });
    }

    /// Lets the sandbox's own controllers answer what the caller has written.
    pub async fn settle(&mut self) -> Result<(), Error> {
        if self.await_quiet(QUIET, Instant::now() + LONGEST).await? { Ok(()) } else { Err(Error::Unsettled(LONGEST)) }
    }

    /// Adds to what the forecast says that it leaves out.
    pub fn cannot_foresee(&mut self, what: String) {
        self.unforeseen.insert(what);
    }

    /// Waits until the sandbox has settled.
    pub async fn finish(mut self) -> Result<Forecast, Error> {
        let (deadline, mut quiet) = (Instant::now() + LONGEST, QUIET);
        let findings = loop {
            let has_settled = self.await_quiet(quiet, deadline).await?;
            let findings = Vec::from_iter(self.findings().await?.into_iter().filter(|it| self.is_news(it)));
            let is_under_way = findings.iter().any(|it| it.cause.is_progress());
            let schedulers = self.stand_ins.other_schedulers();
            self.unforeseen.extend(schedulers.iter().map(|name| format!("where the scheduler {name} puts pods")));
            if !has_settled {
                return Err(Error::Unsettled(LONGEST));
            }
            if !is_under_way || quiet >= LONG_QUIET || !schedulers.is_empty() {
                break findings;
            }
            quiet *= 2;
        };
        let consequences = self.before.0.changes_to(&self.tally().await?);
        let (changes, unforeseen) = (std::mem::take(&mut self.changes), std::mem::take(&mut self.unforeseen));
        Ok(Forecast { changes, consequences, findings, unforeseen, home: self.home.clone() })
    }

    /// What ails an object of the change counts even if it did before, and so does trouble that has spread.
    fn is_news(&self, finding: &Finding) -> bool {
        let (mark, reach) = mark(finding);
        let is_changed = self.changes.iter().any(|change| Some(&change.object) == mark.0.as_ref());
        (is_changed && !finding.cause.is_progress()) || self.before.1.get(&mark).is_none_or(|earlier| reach > *earlier)
    }

    async fn tally(&self) -> Result<Tally, Error> {
        Ok(Tally::take(&self.client, &self.stand_ins.namespaces).await?)
    }

    /// Without those that only programs outside the sandbox would end.
    async fn findings(&self) -> Result<Vec<Finding>, Error> {
        let discovery = self.client.discover().await?;
        let is_custom =
            |kind: &str| discovery.resources.iter().any(|it| it.kind == kind && it.resource.built_in().is_none());
        let mut findings = why::ask(&self.client, &discovery, &Question::All(String::new())).await?.findings;
        findings.retain(|finding| {
            // What is played may still wait for an operator.
            let waits = matches!(&finding.cause, Cause::Reported { message, .. } if message.starts_with("Progressing"));
            let is_an_operators = (finding.chain.last().map(|link| &link.first.kind))
                .is_some_and(|kind| is_custom(kind) && (waits || !self.played.contains(kind)));
            let is_root_ca = matches!(&finding.cause, Cause::Missing { name, .. } if name == "kube-root-ca.crt");
            finding.cause != Cause::NoLoadBalancer && !is_an_operators && !is_root_ca
        });
        Ok(findings)
    }

    /// False if it is still being written to at the `deadline`.
    async fn await_quiet(&mut self, quiet: Duration, deadline: Instant) -> Result<bool, Error> {
        let (mut last, mut changed) = (String::new(), Instant::now());
        while Instant::now() < deadline {
            self.stand_ins.act().await?;
            match self.revision().await? {
                revision if revision != last => (last, changed) = (revision, Instant::now()),
                _ if changed.elapsed() >= quiet => return Ok(true),
                _ => {}
            }
            sleep(TICK).await;
        }
        Ok(false)
    }

    async fn revision(&self) -> Result<String, Error> {
        let path = Resource::of::<Namespace>().url("", &[], &[("limit", "1")])?;
        Ok(self
            .client
            .send(Method::GET, &path, None)
            .await?
            .decode::<PartialObjectMetadata>()?
            .metadata
            .resource_version)
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}
