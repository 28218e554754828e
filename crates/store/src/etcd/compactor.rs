//! Drops etcd's old history, which would otherwise fill its quota.
//!
//! Servers take turns through a key, as Kubernetes' own do, so the two can share an etcd.

use std::time::Duration;

use bytes::Bytes;
use setpoint_etcd::messages::{CompactionRequest, Compare, RangeRequest, RequestOp, ResponseHeader, TxnRequest};
use setpoint_etcd::{Client, Error};

/// Holds the revision of the last compaction.
const KEY: Bytes = Bytes::from_static(b"compact_rev_key");

/// What was seen an interval ago.
#[derive(Clone, Copy)]
struct Sight {
    revision: i64,
    key_written_at: i64,
}

pub(super) async fn run(client: Client, interval: Duration) {
    let mut earlier = None;
    loop {
        let outcome = round(&client, earlier).await;
        earlier = outcome.inspect_err(|error| tracing::warn!("cannot compact etcd: {error}")).ok();
        tokio::time::sleep(interval).await;
    }
}

async fn round(client: &Client, earlier: Option<Sight>) -> Result<Sight, Error> {
    if let Some(Sight { revision, key_written_at }) = earlier {
        let claim = TxnRequest {
            compare: vec![Compare::written_at(KEY, key_written_at)],
            success: vec![RequestOp::put(KEY, revision.to_string().into(), 0)],
            failure: Vec::new(),
        };
        let is_ours = match client.write(&claim).await {
            // No key can be written, and compacting is the first step out of that.
            Err(Error::Full) => true,
            claimed => claimed?.succeeded,
        };
        if is_ours {
            match client.write(&CompactionRequest { revision }).await {
                Ok(_) | Err(Error::Compacted) => {}
                Err(error) => return Err(error),
            }
        }
    }
    let reply = client.read(&RangeRequest::of_key(KEY), super::PATIENCE).await?;
    let key_written_at = reply.kvs.first().map_or(0, |entry| entry.mod_revision);
    Ok(Sight { revision: ResponseHeader::revision_in(&reply.header), key_written_at })
}
