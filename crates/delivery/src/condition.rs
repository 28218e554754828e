//! The `Ready` condition, and the words in it.

use serde::{Deserialize, Serialize};
use setpoint_api::Time;

/// The most characters of a message.
const LONGEST: usize = 1500;
/// How many items of a list a message spells out.
const MOST_NAMED: usize = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Truth {
    True,
    False,
    #[default]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Condition {
    pub(crate) r#type: String,
    pub(crate) status: Truth,
    pub(crate) reason: String,
    pub(crate) message: String,
    last_transition_time: String,
    pub(crate) observed_generation: i64,
}

impl Condition {
    pub(crate) fn ready(words: (Truth, &str, &str), generation: i64, earlier: &[Self], now: Time) -> Self {
        Self::new("Ready", words, generation, earlier, now)
    }

    /// It keeps the time of the one in `earlier`, unless the status has changed.
    pub(crate) fn new(
        name: &str,
        (status, reason, message): (Truth, &str, &str),
        generation: i64,
        earlier: &[Self],
        now: Time,
    ) -> Self {
        let same = earlier.iter().find(|earlier| earlier.r#type == name && earlier.status == status);
        Self {
            r#type: name.into(),
            status,
            reason: reason.into(),
            message: brief(message, LONGEST),
            last_transition_time: same.map_or_else(|| now.to_string(), |same| same.last_transition_time.clone()),
            observed_generation: generation,
        }
    }

    pub(crate) fn ready_in(conditions: &[Self]) -> Option<&Self> {
        conditions.iter().find(|condition| condition.r#type == "Ready")
    }
}

/// On one line, and cut after `most` characters.
pub(crate) fn brief(text: &str, most: usize) -> String {
    let mut letters = text.trim().chars().map(|letter| if letter.is_control() { ' ' } else { letter });
    let kept = String::from_iter(letters.by_ref().take(most));
    if letters.next().is_some() { kept + "…" } else { kept }
}

/// The first few of `items`, of which there are `total`.
pub(crate) fn listed(items: impl IntoIterator<Item = impl ToString>, total: usize) -> String {
    let named = Vec::from_iter(items.into_iter().take(MOST_NAMED).map(|item| brief(&item.to_string(), LONGEST / 4)));
    match total.saturating_sub(named.len()) {
        0 => named.join("; "),
        more => format!("{}; and {more} more", named.join("; ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_moves_only_with_the_status() {
        let at = |seconds| Time::from_unix(seconds).unwrap();
        let first = [Condition::ready((Truth::False, "A", "a"), 1, &[], at(10))];
        let time = |status| Condition::ready((status, "B", "b"), 2, &first, at(20)).last_transition_time;
        assert_eq!([time(Truth::False), time(Truth::True)], [10, 20].map(|it| at(it).to_string()));
    }

    #[test]
    fn a_message_is_one_short_line() {
        assert_eq!(brief("é\né\x1bé", 4), "é é …");
        assert_eq!(listed(1..9, 8), "1; 2; 3; and 5 more");
    }
}
