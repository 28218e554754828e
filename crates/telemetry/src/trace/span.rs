//! One piece of work, from its beginning until it is dropped.

use std::fmt::Display;

use setpoint_api::MicroTime;

use super::otlp::{self, KeyValue, Link, Status};
use super::{Context, TRACER};

/// Of a name or an attribute's text.
const LONGEST_TEXT: usize = 512;

/// With OTLP's numbers.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    /// Work of the process's own.
    Internal = 1,
    /// The answer to a request.
    Server = 2,
}

/// Does nothing while tracing is off. It is exported when it is dropped, if it is sampled.
#[derive(Default)]
pub struct Span {
    context: Option<Context>,
    record: Option<Box<otlp::Span>>,
}

impl Span {
    /// Begins a span under the first of `causes` that is sampled, or else the first, with links to the others.
    pub fn begin(kind: Kind, name: impl Display, causes: &[Context]) -> Self {
        let Some(tracer) = TRACER.get() else { return Self::default() };
        let parent = causes.iter().find(|cause| cause.is_sampled).or(causes.first());
        let context = parent.map_or_else(|| Context::root(fastrand::f64() < tracer.share), |parent| parent.child());
        let record = (context.is_sampled && tracer.outbox.is_some()).then(|| {
            let others = causes.iter().filter(|cause| cause.is_sampled && Some(*cause) != parent);
            Box::new(otlp::Span {
                trace_id: context.trace.into(),
                span_id: context.span.into(),
                parent_span_id: parent.map(|parent| parent.span.into()).unwrap_or_default(),
                name: brief(name),
                kind: kind as i32,
                start_time_unix_nano: now(),
                links: others.map(|it| Link { trace_id: it.trace.into(), span_id: it.span.into() }).collect(),
                ..otlp::Span::default()
            })
        });
        Self { context: Some(context), record }
    }

    /// `None` while tracing is off.
    pub fn context(&self) -> Option<Context> {
        self.context
    }

    /// Whether it is to be exported.
    pub fn is_recorded(&self) -> bool {
        self.record.is_some()
    }

    /// Keeps it from being exported.
    pub fn discard(&mut self) {
        self.record = None;
    }

    /// For a name that is only known at the end.
    pub fn rename(&mut self, name: impl Display) {
        if let Some(record) = &mut self.record {
            record.name = brief(name);
        }
    }

    /// Adds an attribute, unless its text is empty.
    pub fn set(&mut self, key: &str, text: impl Display) {
        if let Some(record) = &mut self.record {
            record.attributes.extend(Some(brief(text)).filter(|it| !it.is_empty()).map(|it| KeyValue::text(key, it)));
        }
    }

    /// The same, for a number.
    pub fn set_number(&mut self, key: &str, number: i64) {
        if let Some(record) = &mut self.record {
            record.attributes.push(KeyValue::number(key, number));
        }
    }

    /// Marks it as an error.
    pub fn fail(&mut self, why: impl Display) {
        if let Some(record) = &mut self.record {
            record.status = Some(Status { message: brief(why), code: otlp::STATUS_ERROR });
        }
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        if let Some(mut record) = self.record.take()
            && let Some(outbox) = TRACER.get().and_then(|tracer| tracer.outbox.as_ref())
        {
            record.end_time_unix_nano = now().max(record.start_time_unix_nano);
            outbox.put(record);
        }
    }
}

fn now() -> u64 {
    u64::try_from(MicroTime::now().unix_micros()).unwrap_or_default().saturating_mul(1000)
}

fn brief(text: impl Display) -> String {
    let text = text.to_string();
    if text.len() <= LONGEST_TEXT { text } else { text[..text.floor_char_boundary(LONGEST_TEXT)].into() }
}
