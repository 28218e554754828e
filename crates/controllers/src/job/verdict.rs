//! Whether a Job has succeeded or failed. It finishes only later, when its pods have stopped and are counted.

use setpoint_api::batch::v1::SuccessPolicyRule;

use super::books::Books;
use super::holding;
use super::indexes::Indexes;
use super::member::{Fate, Member, restarts};

pub(super) const WILL_COMPLETE: &str = "SuccessCriteriaMet";
pub(super) const WILL_FAIL: &str = "FailureTarget";

const POD_FAILURE_POLICY: &str = "PodFailurePolicy";
const BACKOFF_LIMIT: &str = "BackoffLimitExceeded";
const DEADLINE: &str = "DeadlineExceeded";
const MAX_FAILED_INDEXES: &str = "MaxFailedIndexesExceeded";
const FAILED_INDEXES: &str = "FailedIndexes";
pub(super) const FAILURE_REASONS: [&str; 5] =
    [POD_FAILURE_POLICY, BACKOFF_LIMIT, DEADLINE, MAX_FAILED_INDEXES, FAILED_INDEXES];

pub(super) struct Verdict {
    pub(super) is_success: bool,
    pub(super) reason: String,
    pub(super) message: String,
}

impl Verdict {
    /// One that is recorded stands. Otherwise a cause to fail outweighs a cause to succeed.
    pub(super) fn of(books: &Books, is_overdue: bool) -> Option<Self> {
        let verdict =
            |is_success, (reason, message): (&str, String)| Self { is_success, reason: reason.into(), message };
        if let Some(recorded) = holding(books.job, WILL_COMPLETE).or_else(|| holding(books.job, WILL_FAIL)) {
            return Some(verdict(recorded.type_ == WILL_COMPLETE, (&recorded.reason, recorded.message.clone())));
        }
        failure(books, is_overdue).map(|why| verdict(false, why)).or_else(|| Some(verdict(true, success(books)?)))
    }
}

fn failure(books: &Books, is_overdue: bool) -> Option<(&'static str, String)> {
    let spec = &books.job.spec;
    let abandoned = books.abandoned.len();
    Some(if let Some(message) = books.open(Fate::Failed).find_map(|member| fatal_failure(books, member)) {
        (POD_FAILURE_POLICY, message)
    } else if spec.backoff_limit.is_some_and(|limit| books.failures() > limit || has_restarted(books, limit)) {
        (BACKOFF_LIMIT, "Job has reached the specified backoff limit".into())
    } else if is_overdue {
        (DEADLINE, "Job was active longer than specified deadline".into())
    } else if let Some(most) = spec.max_failed_indexes.filter(|most| abandoned > *most) {
        (MAX_FAILED_INDEXES, format!("Job has more failed indexes than the {most} that maxFailedIndexes allows"))
    } else if abandoned > 0 && Some(abandoned.saturating_add(books.completed.len())) >= spec.completions {
        (FAILED_INDEXES, "Job has failed indexes".into())
    } else {
        return None;
    })
}

fn fatal_failure(books: &Books, member: &Member) -> Option<String> {
    let ruling = member.ruling(books.job).filter(|ruling| ruling.action == "FailJob")?;
    let (pod, cause, position) = (&member.pod.metadata.name, ruling.cause, ruling.position);
    Some(format!("Pod {pod} ended the Job: {cause}, matching FailJob rule at index {position}"))
}

/// With `OnFailure` a pod never fails, and the restarts of its containers count instead.
fn has_restarted(books: &Books, limit: i32) -> bool {
    let running = books.members.iter().filter(|member| !member.pod.is_finished());
    books.job.spec.template.spec.restart_policy == "OnFailure"
        && running.map(|member| restarts(member.pod)).sum::<i64>() >= limit.max(1).into()
}

fn success(books: &Books) -> Option<(&'static str, String)> {
    let spec = &books.job.spec;
    let mut rules = spec.success_policy.iter().flat_map(|policy| policy.rules());
    if let Some(position) = rules.position(|rule| is_met(rule, books)) {
        return Some(("SuccessPolicy", format!("Matched rules at index {position}")));
    }
    // Without completions, the pods share a queue of work, and one success shows that it is empty.
    let is_done = books.successes() >= spec.completions.unwrap_or(1) && !books.members.iter().any(Member::is_live);
    is_done.then(|| ("CompletionsReached", "Reached expected number of succeeded pods".into()))
}

fn is_met(rule: &SuccessPolicyRule, books: &Books) -> bool {
    let Some(text) = &rule.succeeded_indexes else {
        return rule.succeeded_count.is_some_and(|needed| books.completed.len() >= needed);
    };
    let named = Indexes::parse(text, books.job.spec.completions.unwrap_or(0));
    named.len() > 0 && named.shared_with(&books.completed) >= rule.succeeded_count.unwrap_or(i32::MAX).min(named.len())
}
