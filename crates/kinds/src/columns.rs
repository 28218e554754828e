//! The parts of a table that kinds share.

use serde_json::Value;
use setpoint_api::Time;
use setpoint_api::meta::v1::{ObjectMeta, TableColumnDefinition};

/// One column of `kubectl get`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Column {
    name: &'static str,
    type_: &'static str,
    format: &'static str,
    description: &'static str,
    wide: bool,
}

impl Column {
    pub(crate) const NAME: Self = Self::name("Name", "The object's name.");
    pub(crate) const AGE: Self = Self::text("Age", "How long ago the object was created.");

    /// A column with one of OpenAPI's types.
    pub(crate) const fn new(name: &'static str, type_: &'static str, description: &'static str) -> Self {
        Self { name, type_, format: "", description, wide: false }
    }

    pub(crate) const fn text(name: &'static str, description: &'static str) -> Self {
        Self::new(name, "string", description)
    }

    /// A column that holds the name of something.
    pub(crate) const fn name(name: &'static str, description: &'static str) -> Self {
        Self { format: "name", ..Self::text(name, description) }
    }

    pub(crate) const fn integer(name: &'static str, description: &'static str) -> Self {
        Self::new(name, "integer", description)
    }

    /// Shown only with `-o wide`.
    pub(crate) const fn wide(self) -> Self {
        Self { wide: true, ..self }
    }

    /// The column as a `Table` describes it.
    pub(crate) fn definition(&self) -> TableColumnDefinition {
        TableColumnDefinition {
            name: self.name.into(),
            type_: self.type_.into(),
            format: self.format.into(),
            description: self.description.into(),
            priority: self.wide.into(),
        }
    }
}

/// The cell for [`Column::AGE`].
pub(crate) fn age(meta: &ObjectMeta, now: Time) -> Value {
    elapsed(meta.creation_timestamp, now).into()
}

/// `text`, or `<none>` if it is empty.
pub(crate) fn or_none(text: &str) -> Value {
    if text.is_empty() { "<none>" } else { text }.into()
}

/// The first three of `items`, and how many more there are out of `count`.
pub(crate) fn first_few(items: impl Iterator<Item = String>, count: usize) -> String {
    const SHOWN: usize = 3;
    let shown = Vec::from_iter(items.take(SHOWN)).join(",");
    if count > SHOWN { format!("{shown} + {} more...", count - SHOWN) } else { shown }
}

/// The time from `then` to `now`, to two or three figures: `45s`, `3m20s`, `5d`.
pub(crate) fn elapsed(then: Time, now: Time) -> String {
    const MINUTE: (i64, &str) = (60, "m");
    const HOUR: (i64, &str) = (60 * MINUTE.0, "h");
    const DAY: (i64, &str) = (24 * HOUR.0, "d");
    const YEAR: (i64, &str) = (365 * DAY.0, "y");

    let seconds = now.unix() - then.unix();
    let (large, small) = match seconds {
        _ if then.is_unset() => return "<unknown>".into(),
        ..-1 => return "<invalid>".into(),
        -1..120 => return format!("{}s", seconds.max(0)),
        _ if seconds < 10 * MINUTE.0 => (MINUTE, Some((1, "s"))),
        _ if seconds < 3 * HOUR.0 => (MINUTE, None),
        _ if seconds < 8 * HOUR.0 => (HOUR, Some(MINUTE)),
        _ if seconds < 2 * DAY.0 => (HOUR, None),
        _ if seconds < 8 * DAY.0 => (DAY, Some(HOUR)),
        _ if seconds < 2 * YEAR.0 => (DAY, None),
        _ if seconds < 8 * YEAR.0 => (YEAR, Some(DAY)),
        _ => (YEAR, None),
    };
    match small.map(|(length, unit)| (seconds % large.0 / length, unit)) {
        Some((count, unit)) if count > 0 => format!("{}{}{count}{unit}", seconds / large.0, large.1),
        _ => format!("{}{}", seconds / large.0, large.1),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_age_gets_coarser_as_it_grows() {
        let now = crate::testing::now();
        let cases = [(-5, "<invalid>"), (119, "119s"), (120, "2m"), (200, "3m20s"), (10_000, "166m"), (11_000, "3h3m")];
        for (seconds, text) in cases.into_iter().chain([(100_000, "27h"), (200_000, "2d7h"), (70_000_000, "2y80d")]) {
            assert_eq!(elapsed(now.plus_seconds(-seconds), now), text);
        }
        assert_eq!(elapsed(Time::default(), now), "<unknown>");
    }
}
