//! Asking another server whom a token stands for.
//!
//! Any stranger can cause a call, so calls are limited in number and rate. A token that was accepted before has a cache
//! and a queue apart from the others, so that guesses can neither push it out nor hold it up.

use std::collections::HashMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use serde_json::json;
use setpoint_api::authentication::v1::{TokenReview, TokenReviewStatus};
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, sleep, timeout};

use super::{Fingerprint, Shown, Verdict};
use crate::config_file::ConfigFile;
use crate::outbound::{CallError, Remote};
use crate::{ConfigError, User};

/// How many acceptances are remembered, and how many refusals.
const CACHE_ENTRIES: usize = 8192;
const MAX_TOKEN_BYTES: usize = 64 << 10;
/// How many tokens may be under review or wait for it. Further ones are refused, unless they were accepted before.
const MAX_PENDING: usize = 512;
/// For each of the two queues.
const MAX_CALLS: usize = 32;
/// A review keeps its place for at least this long, which makes 320 a second.
const MIN_TURN: Duration = Duration::from_millis(100);
/// For a review, with its wait and its retries.
const TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_PAUSES: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(1)];
/// The cause is in the log, and not for strangers.
const UNAVAILABLE: &str = "the token webhook gave no usable answer";

/// The server that is asked about tokens which no other source accepts. By default there is none.
#[derive(Clone, Default)]
pub struct TokenWebhook(Option<Arc<Reviewer>>);

struct Reviewer {
    remote: Remote,
    api_version: String,
    cache_ttl: Duration,
    accepted: Cache<Fingerprint, (Instant, Answer)>,
    refused: Cache<Fingerprint, Instant>,
    pending: Mutex<HashMap<Fingerprint, watch::Receiver<Option<Outcome>>>>,
    first_calls: Arc<Semaphore>,
    renewals: Arc<Semaphore>,
    last_warning: Mutex<Option<Instant>>,
}

/// The user, and the audiences that the webhook has named, if any.
type Answer = (User, Vec<String>);
type Outcome = Result<Option<Answer>, String>;

impl TokenWebhook {
    /// From the kubeconfig that `--authentication-token-webhook-config-file` names. `version` is that of the
    /// TokenReviews, and answers are remembered for `cache_ttl`.
    pub fn read(kubeconfig: &Path, version: &str, cache_ttl: Duration) -> Result<Self, ConfigError> {
        if !["v1", "v1beta1"].contains(&version) {
            return Err(ConfigError::of_flag("--authentication-token-webhook-version", "it must be v1 or v1beta1"));
        }
        let file = ConfigFile::new("--authentication-token-webhook-config-file", kubeconfig);
        Ok(Self(Some(Arc::new(Reviewer {
            remote: Remote::from_kubeconfig(&file)?,
            api_version: format!("authentication.k8s.io/{version}"),
            cache_ttl,
            accepted: Cache::new(CACHE_ENTRIES),
            refused: Cache::new(CACHE_ENTRIES),
            pending: Mutex::default(),
            first_calls: Semaphore::new(MAX_CALLS).into(),
            renewals: Semaphore::new(MAX_CALLS).into(),
            last_warning: Mutex::default(),
        }))))
    }

    /// A webhook that names no audiences means this server's `own`.
    pub(super) async fn judge(&self, shown: Shown<'_>, own: &[String]) -> Verdict {
        let Some(reviewer) = &self.0 else { return Ok(None) };
        let Some((user, audiences)) = reviewer.answer(shown).await? else { return Ok(None) };
        Ok(shown.held_by(user, if audiences.is_empty() { own } else { &audiences }))
    }
}

impl fmt::Debug for TokenWebhook {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("TokenWebhook").finish_non_exhaustive()
    }
}

impl Reviewer {
    async fn answer(self: &Arc<Self>, shown: Shown<'_>) -> Outcome {
        if shown.token.len() + shown.audiences.iter().map(|it| it.len() + 1).sum::<usize>() > MAX_TOKEN_BYTES {
            return Err(format!("the token webhook is not asked about more than {} KiB", MAX_TOKEN_BYTES >> 10));
        }
        let spec = json!({"token": shown.token, "audiences": shown.audiences});
        let key = Fingerprint::of(spec.to_string());
        if let Some(answer) = self.remembered(key) {
            return Ok(answer);
        }
        let mut outcome = {
            let mut pending = self.pending.lock();
            match (pending.get(&key), self.remembered(key)) {
                (Some(outcome), _) => outcome.clone(),
                // A review has ended since the first look.
                (None, Some(answer)) => return Ok(answer),
                _ if pending.len() >= MAX_PENDING && !self.accepted.contains_key(&key) => {
                    return Err("too many tokens wait for the token webhook".into());
                }
                _ => {
                    let (done, outcome) = watch::channel(None);
                    let review = json!({
                        "apiVersion": self.api_version, "kind": "TokenReview",
                        "metadata": {}, "spec": spec, "status": {"user": {}},
                    });
                    // In a task of its own, so that it outlasts a caller who hangs up.
                    tokio::spawn(self.clone().settle(key, review.to_string(), shown.token.into(), done));
                    pending.entry(key).or_insert(outcome).clone()
                }
            }
        };
        let settled = outcome.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
        settled.unwrap_or_else(|| Err(UNAVAILABLE.into()))
    }

    fn remembered(&self, key: Fingerprint) -> Option<Option<Answer>> {
        let is_fresh = |at: &Instant| at.elapsed() < self.cache_ttl;
        let accepted = self.accepted.get(&key).filter(|(at, _)| is_fresh(at)).map(|(_, answer)| Some(answer));
        accepted.or_else(|| self.refused.get(&key).filter(is_fresh).map(|_| None))
    }

    /// An error is not remembered.
    async fn settle(
        self: Arc<Self>,
        key: Fingerprint,
        review: String,
        token: String,
        done: watch::Sender<Option<Outcome>>,
    ) {
        let reply = timeout(TIMEOUT, self.call(key, review)).await.unwrap_or(Err(CallError::Timeout(TIMEOUT)));
        let outcome = match reply.map_err(CallError::without_body).and_then(|reply| read_status(&reply)) {
            Ok(status) => interpret(status, &token),
            Err(cause) => {
                self.report(&cause);
                Err(UNAVAILABLE.into())
            }
        };
        match &outcome {
            Ok(Some(answer)) => self.accepted.insert(key, (Instant::now(), answer.clone())),
            Ok(None) => {
                self.accepted.remove(&key);
                self.refused.insert(key, Instant::now());
            }
            Err(_) => {}
        }
        self.pending.lock().remove(&key);
        done.send_replace(Some(outcome));
    }

    async fn call(&self, key: Fingerprint, review: String) -> Result<Bytes, CallError> {
        let queue = if self.accepted.contains_key(&key) { &self.renewals } else { &self.first_calls };
        let place = Arc::new(queue.clone().acquire_owned().await);
        let kept = place.clone();
        tokio::spawn(async move {
            sleep(MIN_TURN).await;
            drop(kept);
        });
        let mut pauses = RETRY_PAUSES.into_iter();
        loop {
            match (self.remote.post(review.clone(), TIMEOUT).await, pauses.next()) {
                (Err(cause), Some(pause)) if cause.is_transient() => sleep(pause).await,
                (reply, _) => return reply,
            }
        }
    }

    /// At most once a minute, so that strangers cannot fill the log.
    fn report(&self, cause: &str) {
        let mut last = self.last_warning.lock();
        if last.is_none_or(|at| at.elapsed() >= Duration::from_secs(60)) {
            *last = Some(Instant::now());
            tracing::warn!("cannot call the token webhook: {cause}");
        }
    }
}

fn read_status(reply: &[u8]) -> Result<TokenReviewStatus, String> {
    let review: TokenReview = setpoint_api::json::from_slice(reply).or(Err("its reply is not a TokenReview"))?;
    Ok(review.status)
}

fn interpret(status: TokenReviewStatus, token: &str) -> Outcome {
    let TokenReviewStatus { authenticated, user, audiences, error } = status;
    match authenticated {
        false if error.is_empty() => Ok(None),
        false => Err(error.replace(token, "(the token)")),
        true if user.username.is_empty() => Err("the token webhook named no user".into()),
        true => {
            let named = User::exactly(user.username, user.groups).with_uid(user.uid);
            let user = user.extra.into_iter().fold(named, |user, (key, value)| user.with_extra(key, value.items));
            Ok(Some((user, audiences)))
        }
    }
}
