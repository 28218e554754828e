//! The part of etcd's API that is used. A test compares it with the whole, in the `api` crate's tables.

use bytes::Bytes;

/// A request, which knows its method and its reply.
pub trait Call: prost::Message {
    const METHOD: &str;
    type Reply: prost::Message + Default;

    fn header(reply: &Self::Reply) -> Option<&ResponseHeader>;
}

macro_rules! calls {
    ($($method:literal: $request:ident -> $reply:ident;)*) => {
        $(impl Call for $request {
            const METHOD: &str = $method;
            type Reply = $reply;

            fn header(reply: &$reply) -> Option<&ResponseHeader> {
                reply.header.as_ref()
            }
        })*
    };
}

calls! {
    "KV/Range": RangeRequest -> RangeResponse;
    "KV/Txn": TxnRequest -> TxnResponse;
    "KV/Compact": CompactionRequest -> CompactionResponse;
    "Lease/LeaseGrant": LeaseGrantRequest -> LeaseGrantResponse;
    "Lease/LeaseTimeToLive": LeaseTimeToLiveRequest -> LeaseTimeToLiveResponse;
    "Maintenance/Status": StatusRequest -> StatusResponse;
}

/// In [`Compare::target`].
const MOD: i32 = 2;
/// In [`Event::type`].
pub(crate) const DELETE: i32 = 1;

// Each choice of a `oneof` is an optional field, which is the same on the wire.
setpoint_grpc::messages! { pub,
    CompactionRequest { revision: i64 = 1 (int64) }
    CompactionResponse { header: Option<ResponseHeader> = 1 (message) }
    Compare {
        target: i32 = 2 (int32),
        key: Bytes = 3 (bytes = "bytes"),
        mod_revision: Option<i64> = 6 (int64, optional),
    }
    DeleteRangeRequest { key: Bytes = 1 (bytes = "bytes"), range_end: Bytes = 2 (bytes = "bytes") }
    Event { r#type: i32 = 1 (int32), kv: Option<KeyValue> = 2 (message) }
    KeyValue {
        key: Bytes = 1 (bytes = "bytes"),
        mod_revision: i64 = 3 (int64),
        value: Bytes = 5 (bytes = "bytes"),
        lease: i64 = 6 (int64),
    }
    LeaseGrantRequest { ttl: i64 = 1 (int64) }
    LeaseGrantResponse { header: Option<ResponseHeader> = 1 (message), id: i64 = 2 (int64) }
    LeaseTimeToLiveRequest { id: i64 = 1 (int64) }
    LeaseTimeToLiveResponse { header: Option<ResponseHeader> = 1 (message), ttl: i64 = 3 (int64) }
    PutRequest { key: Bytes = 1 (bytes = "bytes"), value: Bytes = 2 (bytes = "bytes"), lease: i64 = 3 (int64) }
    RangeRequest {
        key: Bytes = 1 (bytes = "bytes"),
        range_end: Bytes = 2 (bytes = "bytes"),
        limit: i64 = 3 (int64),
        revision: i64 = 4 (int64),
        keys_only: bool = 8 (bool),
        count_only: bool = 9 (bool),
    }
    RangeResponse {
        header: Option<ResponseHeader> = 1 (message),
        kvs: Vec<KeyValue> = 2 (message, repeated),
        more: bool = 3 (bool),
        count: i64 = 4 (int64),
    }
    RequestOp {
        request_range: Option<RangeRequest> = 1 (message),
        request_put: Option<PutRequest> = 2 (message),
        request_delete_range: Option<DeleteRangeRequest> = 3 (message),
    }
    ResponseHeader { cluster_id: u64 = 1 (uint64), member_id: u64 = 2 (uint64), revision: i64 = 3 (int64) }
    ResponseOp { response_range: Option<RangeResponse> = 1 (message) }
    StatusRequest {}
    StatusResponse {
        header: Option<ResponseHeader> = 1 (message),
        version: String = 2 (string),
        db_size: i64 = 3 (int64),
        leader: u64 = 4 (uint64),
        errors: Vec<String> = 8 (string, repeated),
    }
    TxnRequest {
        compare: Vec<Compare> = 1 (message, repeated),
        success: Vec<RequestOp> = 2 (message, repeated),
        failure: Vec<RequestOp> = 3 (message, repeated),
    }
    TxnResponse {
        header: Option<ResponseHeader> = 1 (message),
        succeeded: bool = 2 (bool),
        responses: Vec<ResponseOp> = 3 (message, repeated),
    }
    WatchCreateRequest {
        key: Bytes = 1 (bytes = "bytes"),
        range_end: Bytes = 2 (bytes = "bytes"),
        start_revision: i64 = 3 (int64),
    }
    WatchProgressRequest {}
    WatchRequest {
        create_request: Option<WatchCreateRequest> = 1 (message),
        progress_request: Option<WatchProgressRequest> = 3 (message),
    }
    WatchResponse {
        header: Option<ResponseHeader> = 1 (message),
        created: bool = 3 (bool),
        canceled: bool = 4 (bool),
        compact_revision: i64 = 5 (int64),
        cancel_reason: String = 6 (string),
        events: Vec<Event> = 11 (message, repeated),
    }
}

/// The first key after all that begin with `prefix`, which is text.
pub fn end_of(prefix: &str) -> Bytes {
    let mut end = prefix.as_bytes().to_vec();
    // No byte of UTF-8 is 255.
    end.last_mut().into_iter().for_each(|last| *last += 1);
    end.into()
}

impl Compare {
    /// That `key` was last written at `revision`, or with zero, is absent.
    pub fn written_at(key: Bytes, revision: i64) -> Self {
        Self { target: MOD, key, mod_revision: Some(revision) }
    }
}

impl Event {
    pub fn is_deletion(&self) -> bool {
        self.r#type == DELETE
    }
}

impl RangeRequest {
    pub fn of_key(key: impl Into<Bytes>) -> Self {
        Self { key: key.into(), ..Self::default() }
    }

    pub fn of_prefix(prefix: &str) -> Self {
        Self { range_end: end_of(prefix), ..Self::of_key(prefix.to_owned()) }
    }
}

impl RequestOp {
    pub fn read(range: RangeRequest) -> Self {
        Self { request_range: Some(range), ..Self::default() }
    }

    /// With the `lease` zero, the key stays.
    pub fn put(key: Bytes, value: Bytes, lease: i64) -> Self {
        Self { request_put: Some(PutRequest { key, value, lease }), ..Self::default() }
    }

    /// With an empty `range_end`, one key.
    pub fn delete(key: Bytes, range_end: Bytes) -> Self {
        Self { request_delete_range: Some(DeleteRangeRequest { key, range_end }), ..Self::default() }
    }
}

impl ResponseHeader {
    /// The revision in a reply's `header`.
    pub fn revision_in(header: &Option<Self>) -> i64 {
        header.as_ref().map_or(0, |header| header.revision)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    #[test]
    fn every_field_has_etcds_number() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../api/schema/kubernetes-1.34/rpc.txt");
        let (table, plain) =
            (std::fs::read_to_string(path).unwrap(), |name: &str| name.replace('_', "").to_lowercase());
        let (mut numbers, mut message) = (HashMap::new(), "");
        for line in table.lines() {
            match line.split('\t').collect::<Vec<_>>()[..] {
                ["", "field", name, _, number, ..] => drop(numbers.insert((message, plain(name)), number)),
                [_, name] => message = name.trim_start_matches("etcdserverpb.").trim_start_matches("mvccpb."),
                _ => {}
            }
        }
        for &(message, field, _, tag) in super::FIELDS {
            let field = plain(field.trim_start_matches("r#"));
            assert_eq!(numbers[&(message, field.clone())], format!("proto={tag}"), "{message}.{field}");
        }
    }
}
