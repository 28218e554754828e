//! A history for a page to lay out.

use serde_json::{Value, json};
use setpoint_reconcile::{Client, Key, Method};

use super::undo::revert;
use super::{Change, Entry, History, TOO_LONG};

/// Of one entry.
const MOST_FIELDS: usize = 50;
/// In bytes, for all values together. Past it, each is cut short.
const ROOM: usize = 4 << 20;
const SHORT: usize = 200;

impl History {
    /// With `entries`, newest first, and `endsWithGap`. Each side of a change is text, or null if the field was not
    /// there. It has no value of a Secret, whatever the server has sent, and no whole object.
    ///
    /// An entry does not keep a long new value. That is found by going back from the object, which `client` reads.
    pub async fn outline(&self, client: &Client) -> Value {
        let is_secret = self.resource.group.is_empty() && self.resource.plural == "secrets";
        let lacks_values = self.record.entries.iter().flat_map(|entry| &entry.changes).any(is_cut);
        let is_needed = lacks_values && !is_secret && !self.record.ends_with_gap;
        let object = if is_needed { self.present(client).await } else { None };
        let mut walk = Walk { is_secret, object, room: ROOM };
        let entries = self.record.entries.iter().rev().map(|entry| walk.back_over(entry));
        json!({"entries": Vec::from_iter(entries), "endsWithGap": self.record.ends_with_gap})
    }

    async fn present(&self, client: &Client) -> Option<Value> {
        let path = self.resource.object_path(&Key::new(&self.name.namespace, &self.name.name)).ok()?;
        serde_json::from_slice(client.send(Method::GET, &path, None).await.ok()?.bytes()).ok()
    }
}

struct Walk {
    is_secret: bool,
    /// As the next entry left it, while that is known.
    object: Option<Value>,
    room: usize,
}

impl Walk {
    fn back_over(&mut self, entry: &Entry) -> Value {
        let withheld = if self.is_secret { Some("secret") } else { entry.withheld.as_deref() };
        let object = self.object.take().filter(|it| withheld.is_none() && it["apiVersion"] == entry.api_version);
        let changes = Vec::from_iter(entry.changes.iter().filter(|change| !change.is_echo()));
        let shown = changes.iter().take(MOST_FIELDS).map(|change| {
            let after = if is_cut(change) { value_at(object.as_ref(), change) } else { change.after.as_ref() };
            let is_lost = is_cut(change) && after.is_none();
            let sides = [change.before.as_ref(), after].map(|side| side.filter(|_| withheld.is_none()));
            let [before, after] = sides.map(|side| side.map(|value| self.text(value)));
            json!({"field": change.field(), "before": before, "after": after, "isAfterLost": is_lost})
        });
        let shown = Vec::from_iter(shown);
        let reverted = |mut object| entry.changes.iter().try_for_each(|it| revert(&mut object, it)).map(|()| object);
        self.object = entry.object.clone().or_else(|| reverted(object?)).filter(|_| !entry.follows_gap);
        json!({
            "revision": entry.revision,
            "time": entry.time,
            "deed": entry.deed(),
            "user": entry.user,
            "manager": entry.manager,
            "followsGap": entry.follows_gap,
            "withheld": withheld,
            "changes": shown,
            "moreChanges": changes.len().saturating_sub(MOST_FIELDS),
        })
    }

    /// A string of several lines is shown as those lines, so that they can be compared.
    fn text(&mut self, value: &Value) -> String {
        let mut text = value.as_str().filter(|it| it.contains('\n')).map_or_else(|| format!("{value:#}"), Into::into);
        if text.len() > self.room.max(SHORT) {
            text.truncate(text.floor_char_boundary(SHORT));
            text.push('…');
        }
        self.room = self.room.saturating_sub(text.len());
        text
    }
}

fn is_cut(change: &Change) -> bool {
    !change.is_echo() && change.after.as_ref().is_some_and(|after| after == TOO_LONG)
}

fn value_at<'a>(object: Option<&'a Value>, change: &Change) -> Option<&'a Value> {
    change.path.iter().try_fold(object?, |parent, step| match step.as_str() {
        Some(name) => parent.get(name),
        None => parent.get(usize::try_from(step.as_u64()?).ok()?),
    })
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    fn entry(before: &str, after: &str, follows_gap: bool) -> Entry {
        let change = json!({"path": ["data", "key"], "before": before, "after": after});
        Entry::deserialize(json!({"apiVersion": "v1", "changes": [change], "followsGap": follows_gap})).unwrap()
    }

    fn walk(is_secret: bool, room: usize) -> Walk {
        Walk { is_secret, object: Some(json!({"apiVersion": "v1", "data": {"key": "third"}})), room }
    }

    #[test]
    fn no_value_of_a_secret_is_passed_on() {
        let outline = walk(true, ROOM).back_over(&entry("second", TOO_LONG, false)).to_string();
        assert!(outline.contains("data.key") && !outline.contains("second") && !outline.contains("third"));
    }

    #[test]
    fn a_long_new_value_is_found_in_what_came_later_but_not_across_a_gap() {
        let mut walk = walk(false, ROOM);
        let entries = [entry("second", TOO_LONG, false), entry("first", TOO_LONG, true), entry("", TOO_LONG, false)];
        let changes = entries.map(|entry| walk.back_over(&entry)["changes"][0].take());
        assert_eq!(json!(changes.each_ref().map(|it| &it["after"])), json!(["\"third\"", "\"second\"", null]));
        assert_eq!(changes.map(|it| it["isAfterLost"] == true), [false, false, true]);
    }

    #[test]
    fn values_are_cut_once_their_room_is_used() {
        let (mut walk, long) = (walk(false, 3000), json!("é".repeat(1000)));
        assert_eq!([(); 2].map(|()| walk.text(&long).ends_with('…')), [false, true]);
    }
}
