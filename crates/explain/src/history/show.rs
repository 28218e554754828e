//! A history as text.

use serde_json::Value;

use super::{Change, Entry, History};
use crate::Style;
use crate::text::{brief, count, line};

/// Of one entry. JSON has all.
const MOST_FIELDS: usize = 20;
const MOST_ITEMS: usize = 5;

impl History {
    /// Oldest first.
    pub fn to_text(&self, style: Style) -> String {
        let (entries, mut lines) = (&self.record.entries, Vec::new());
        for (position, entry) in entries.iter().enumerate() {
            if entry.follows_gap {
                lines.push(
                    if position == 0 {
                        "… earlier changes are not on record"
                    } else {
                        "… changes here left no record"
                    }
                    .into(),
                );
            }
            lines.push(style.strong(format_args!(
                "#{}  {}  {} by {}",
                entry.revision,
                entry.time,
                entry.deed(),
                entry.author()
            )));
            let changes = Vec::from_iter(entry.changes.iter().filter(|change| !change.is_echo()));
            lines.extend(changes.iter().take(MOST_FIELDS).map(|change| format!("  {}", line(describe(entry, change)))));
            if let more @ 1.. = changes.len().saturating_sub(MOST_FIELDS) {
                lines.push(format!("  and {}", count(more, "more field")));
            }
        }
        match (entries.is_empty(), self.record.ends_with_gap) {
            (true, _) => lines.push(line(format_args!("No change of {} is on record.", self.name))),
            (false, true) => lines.push("… later changes left no record".into()),
            (false, false) => {}
        }
        lines.join("\n")
    }
}

fn describe(entry: &Entry, change: &Change) -> String {
    let shown = |value: &Option<Value>| value.as_ref().map_or("none".into(), |value| brief(&value.to_string()));
    let lists = [&change.before, &change.after].map(|side| side.as_ref().and_then(Value::as_array));
    if let [Some(old), Some(new)] = lists {
        let only = |sign: &str, these: &[Value], those: &[Value]| {
            Vec::from_iter(
                these
                    .iter()
                    .filter(|it| !those.contains(it))
                    .take(MOST_ITEMS)
                    .map(|it| format!("{sign} {}", brief(&it.to_string()))),
            )
        };
        let items = [only("removed", old, new), only("added", new, old)].concat();
        if !items.is_empty() {
            return format!("{}: {}", change.field(), items.join(", "));
        }
    }
    match entry.withheld.as_deref() {
        None => format!("{}: {} → {}", change.field(), shown(&change.before), shown(&change.after)),
        Some("secret") => format!("{}: its values are secret, and not kept", change.field()),
        Some(_) => format!("{}: the change is too large to keep", change.field()),
    }
}
