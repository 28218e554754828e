//! Custom kinds. Their status can hold anything, so a part that has another shape than the usual one is passed over.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::conditions::{BAD, Condition, GOOD};
use crate::{Metadata, Reading, State};

/// While one of these is true, a false `Ready` is no failure.
const BUSY: [&str; 3] = ["Reconciling", "Progressing", "Issuing"];
/// Nor is it with one of these in its reason, unless that also has one of the next.
const BUSY_REASONS: [&str; 15] = [
    "creating",
    "deploying",
    "initializing",
    "installing",
    "issuing",
    "pending",
    "progress",
    "provisioning",
    "reconciling",
    "rolling",
    "scaling",
    "starting",
    "updating",
    "upgrading",
    "waiting",
];
const BAD_REASONS: [&str; 3] = ["error", "fail", "exceeded"];
/// Further conditions are not read.
const MOST_CONDITIONS: usize = 64;

#[derive(Deserialize)]
struct Object<'a> {
    metadata: Metadata,
    #[serde(borrow)]
    status: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status<'a> {
    #[serde(borrow)]
    conditions: Option<&'a RawValue>,
    observed_generation: Option<&'a RawValue>,
    phase: Option<&'a RawValue>,
}

fn as_usual<'a, T: Deserialize<'a>>(part: Option<&'a RawValue>) -> Option<T> {
    serde_json::from_str(part?.get()).ok()
}

pub(crate) fn read(json: &[u8]) -> Option<Reading> {
    let Object { metadata, status } = serde_json::from_slice(json).ok()?;
    let status = status.filter(|status| status.get() != "{}");
    let parsed: Status = as_usual(status).unwrap_or_default();
    let listed = as_usual::<Vec<&RawValue>>(parsed.conditions).unwrap_or_default().into_iter().take(MOST_CONDITIONS);
    let conditions = Vec::<Condition>::from_iter(listed.filter_map(|it| as_usual(Some(it))));
    let main = GOOD.iter().find_map(|name| conditions.iter().find(|it| it.r#type == *name));
    let observed = as_usual(parsed.observed_generation).or(main.and_then(|it| it.observed_generation));
    let is_behind = |observed: i64| match metadata.generation.saturating_sub(observed) {
        1 => observed == 0 || !counts_status(json),
        lag => lag > 1,
    };
    let reading = metadata.reading(status.is_some(), || match status.is_none() || observed.is_some_and(is_behind) {
        true => State::Unseen,
        false => judge(&conditions, main, as_usual(parsed.phase).unwrap_or_default()),
    });
    Some(Reading { is_undated: observed.is_none(), ..reading })
}

/// Without the subresource, the write of a status is itself a new generation. The field managers show which it is.
fn counts_status(json: &[u8]) -> bool {
    let has = |text: &[u8]| memchr::memmem::find(json, text).is_some();
    has(br#""f:status":"#) && !has(br#""subresource":"status""#)
}

fn judge(conditions: &[Condition], main: Option<&Condition>, phase: &str) -> State {
    let is_busy = conditions.iter().any(|it| it.is(&BUSY, "True"));
    let mut unmet = conditions.iter().filter(|it| it.is(&GOOD, "False")).peekable();
    match (main, phase) {
        _ if conditions.iter().any(|it| it.is(&BAD, "True")) => State::Failing,
        _ if unmet.peek().is_some() => match unmet.all(|it| means_patience(&it.reason, is_busy)) {
            true => State::Progressing,
            false => State::Failing,
        },
        (Some(main), _) if main.status != "True" => State::Progressing,
        (None, "Pending") => State::Progressing,
        (None, phase) if BAD.contains(&phase) => State::Failing,
        _ => State::Converged,
    }
}

fn means_patience(reason: &str, is_busy: bool) -> bool {
    let reason = reason.to_ascii_lowercase();
    let has = |words: &[&str]| words.iter().any(|word| reason.contains(word));
    !has(&BAD_REASONS) && (is_busy || has(&BUSY_REASONS))
}
