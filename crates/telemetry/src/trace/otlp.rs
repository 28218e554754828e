//! The parts of OpenTelemetry's protocol that are sent and read. An end-to-end test decodes them with its own types.

pub(super) const STATUS_ERROR: i32 = 2;
pub(super) const GRPC_PATH: &str = "/opentelemetry.proto.collector.trace.v1.TraceService/Export";

setpoint_grpc::messages! {
    pub(super),
    ExportRequest { resource_spans: Vec<ResourceSpans> = 1 (message, repeated) }
    ExportResponse { partial_success: Option<PartialSuccess> = 1 (message, optional) }
    PartialSuccess { rejected_spans: i64 = 1 (int64), error_message: String = 2 (string) }
    ResourceSpans {
        resource: Option<Resource> = 1 (message, optional),
        scope_spans: Vec<ScopeSpans> = 2 (message, repeated),
    }
    Resource { attributes: Vec<KeyValue> = 1 (message, repeated) }
    ScopeSpans { scope: Option<Scope> = 1 (message, optional), spans: Vec<Span> = 2 (message, repeated) }
    Scope { name: String = 1 (string) }
    Span {
        trace_id: Vec<u8> = 1 (bytes = "vec"),
        span_id: Vec<u8> = 2 (bytes = "vec"),
        parent_span_id: Vec<u8> = 4 (bytes = "vec"),
        name: String = 5 (string),
        kind: i32 = 6 (int32),
        start_time_unix_nano: u64 = 7 (fixed64),
        end_time_unix_nano: u64 = 8 (fixed64),
        attributes: Vec<KeyValue> = 9 (message, repeated),
        links: Vec<Link> = 13 (message, repeated),
        status: Option<Status> = 15 (message, optional),
    }
    Link { trace_id: Vec<u8> = 1 (bytes = "vec"), span_id: Vec<u8> = 2 (bytes = "vec") }
    Status { message: String = 2 (string), code: i32 = 3 (int32) }
    KeyValue { key: String = 1 (string), value: Option<AnyValue> = 2 (message, optional) }
    AnyValue { string_value: Option<String> = 1 (string, optional), int_value: Option<i64> = 3 (int64, optional) }
}

impl KeyValue {
    pub(super) fn text(key: &str, text: String) -> Self {
        Self { key: key.into(), value: Some(AnyValue { string_value: Some(text), int_value: None }) }
    }

    pub(super) fn number(key: &str, number: i64) -> Self {
        Self { key: key.into(), value: Some(AnyValue { string_value: None, int_value: Some(number) }) }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    #[test]
    fn no_message_uses_a_number_twice() {
        let numbers = HashSet::<_>::from_iter(super::FIELDS.iter().map(|(message, _, _, number)| (message, number)));
        assert_eq!(numbers.len(), super::FIELDS.len());
    }
}
