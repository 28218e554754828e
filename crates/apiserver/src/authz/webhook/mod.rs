//! An authorizer that posts each question to another server, as a SubjectAccessReview.

mod conditions;
mod review;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
pub(super) use conditions::Conditions;
use quick_cache::sync::Cache;
pub(super) use review::Version;
use tokio::time::{Instant, sleep};

use super::{Decision, Question, Verdict};
use crate::authn::Fingerprint;
use crate::outbound::{CallError, Remote};

pub(super) const LONGEST_TIMEOUT: Duration = Duration::from_secs(30);
/// How many answers each webhook's cache holds.
const REMEMBERED: usize = 8192;
/// Between the calls to a webhook that says that it is in trouble.
const RETRY_PAUSES_MS: [u64; 4] = [500, 750, 1125, 1700];

pub(super) struct Settings {
    pub(super) name: String,
    pub(super) remote: Remote,
    pub(super) version: Version,
    pub(super) timeout: Duration,
    pub(super) ttls: Ttls,
    /// The verdict if it gives no sound answer, or if a condition fails.
    pub(super) on_failure: Verdict,
    pub(super) conditions: Conditions,
}

/// How long answers are remembered.
pub(super) struct Ttls {
    pub(super) authorized: Duration,
    pub(super) unauthorized: Duration,
}

impl Default for Ttls {
    fn default() -> Self {
        Self { authorized: Duration::from_secs(300), unauthorized: Duration::from_secs(30) }
    }
}

pub(super) struct Webhook {
    settings: Settings,
    /// By a digest of the review, whose own size is up to the caller. Each has the time at which it was asked for.
    answers: Cache<Fingerprint, (Instant, Arc<Decision>)>,
    /// So that an outage is logged once.
    is_failing: AtomicBool,
}

impl Webhook {
    pub(super) fn new(settings: Settings) -> Self {
        Self { settings, answers: Cache::new(REMEMBERED), is_failing: AtomicBool::new(false) }
    }

    pub(super) fn name(&self) -> &str {
        &self.settings.name
    }

    pub(super) async fn decide(&self, question: &Question<'_>) -> Decision {
        let mut decision = self.consult(question).await.unwrap_or_else(|error| Decision {
            verdict: self.settings.on_failure,
            reason: String::new(),
            error,
        });
        if !decision.error.is_empty() {
            decision.error = format!("the authorization webhook {:?} failed: {}", self.name(), decision.error);
        }
        decision
    }

    async fn consult(&self, question: &Question<'_>) -> Result<Decision, String> {
        let Settings { version, conditions, .. } = &self.settings;
        let spec = review::spec(question);
        if !conditions.hold(&spec)? {
            return Ok(Decision::default());
        }
        let (body, now) = (Bytes::from(version.review(spec)), Instant::now());
        let key = Fingerprint::of(&body);
        if let Some((asked_at, answer)) = self.answers.get(&key)
            && now.saturating_duration_since(asked_at) < self.ttl(&answer)
        {
            return Ok(Decision::clone(&answer));
        }
        let reply = self.call(body).await.map_err(|cause| cause.to_string())?;
        let answer = review::decision(&reply)?;
        if !self.ttl(&answer).is_zero() {
            self.answers.insert(key, (now, answer.clone().into()));
        }
        Ok(answer)
    }

    async fn call(&self, body: Bytes) -> Result<Bytes, CallError> {
        let mut pauses = RETRY_PAUSES_MS.into_iter().map(Duration::from_millis);
        let mut may_reconnect = true;
        let outcome = loop {
            // A webhook that is down or silent is not waited for again, since every request would wait with it.
            let outcome = self.settings.remote.post(body.clone(), self.settings.timeout).await;
            let pause = match &outcome {
                Err(CallError::Connection(_)) => std::mem::take(&mut may_reconnect).then_some(Duration::ZERO),
                Err(cause @ CallError::Status { .. }) if cause.is_transient() => pauses.next(),
                _ => None,
            };
            match pause {
                Some(pause) => sleep(pause).await,
                None => break outcome,
            }
        };
        if let (false, Err(cause)) = (self.is_failing.swap(outcome.is_err(), Ordering::Relaxed), &outcome) {
            tracing::warn!("cannot call the authorization webhook {:?}: {cause}", self.name());
        }
        outcome
    }

    fn ttl(&self, answer: &Decision) -> Duration {
        if answer.verdict == Verdict::Allow { self.settings.ttls.authorized } else { self.settings.ttls.unauthorized }
    }
}
