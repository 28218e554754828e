//! The log as one JSON object on each line.

use std::fmt;

use serde_json::{Map, Value};
use setpoint_api::MicroTime;
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

use crate::trace;

/// A format for `tracing_subscriber::fmt`.
pub struct Json;

impl<S, N> FormatEvent<S, N> for Json
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(&self, _: &FmtContext<'_, S, N>, mut writer: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let mut fields = Fields(Map::new());
        event.record(&mut fields);
        fields.0.insert("logger".into(), event.metadata().target().into());
        let message = fields.0.remove("message").unwrap_or_default();
        writer.write_str(&finish(*event.metadata().level(), message, fields.0))
    }
}

/// A line of the log for a message that has no fields.
pub fn line(level: Level, message: impl fmt::Display) -> String {
    finish(level, message.to_string().into(), Map::new())
}

/// `ts` and `msg` are as in Kubernetes' JSON log.
fn finish(level: Level, message: Value, mut line: Map<String, Value>) -> String {
    line.insert("ts".into(), (MicroTime::now().unix_micros() as f64 / 1000.0).into());
    line.insert("level".into(), level.as_str().to_ascii_lowercase().into());
    line.insert("msg".into(), message);
    if let Some(span) = trace::current() {
        line.insert("trace_id".into(), span.trace_id().into());
        line.insert("span_id".into(), span.span_id().into());
    }
    format!("{}\n", Value::Object(line))
}

struct Fields(Map<String, Value>);

impl Fields {
    fn put(&mut self, field: &Field, value: impl Into<Value>) {
        self.0.insert(field.name().into(), value.into());
    }
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.put(field, format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.put(field, value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.put(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.put(field, value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.put(field, value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.put(field, value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_stays_on_its_line_with_the_current_ids() {
        let span = trace::Context::parse(b"00-000000000000000000000000000000ab-00000000000000cd-00");
        let text = trace::enter(span, || line(Level::WARN, "a\"\n{}"));
        let read: Value = serde_json::from_str(&text).unwrap();
        assert_eq!(text.lines().count(), 1);
        assert_eq!([&read["msg"], &read["level"], &read["span_id"]], ["a\"\n{}", "warn", "00000000000000cd"]);
    }
}
