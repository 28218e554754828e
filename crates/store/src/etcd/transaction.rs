//! A commit as one transaction.

use std::sync::Arc;

use bytes::Bytes;
use setpoint_etcd::Error;
use setpoint_etcd::messages::{Compare, RangeRequest, RequestOp, ResponseHeader, TxnRequest, TxnResponse};

use super::Link;
use super::pages::whole_key;
use crate::commit::{Action, Operation};
use crate::{Expect, Failure, Object, Outcome, Revision, journal};

pub(super) async fn commit(link: &Link, mut operations: Vec<Operation>, bytes: usize) -> Outcome {
    if operations.iter().skip(1).any(|operation| operation.starts_revision) {
        return Outcome::Failed(Failure::Invalid("etcd gives one revision to all of a commit".into()));
    }
    let (before, mut found) = (link.mirror.revision(), Vec::with_capacity(operations.len()));
    for (position, Operation { collection, key, expect, .. }) in operations.iter().enumerate() {
        if let Err(failure) = collection.check_key(key) {
            return Outcome::Failed(failure);
        }
        let current = collection.get_key(key);
        if Expect::unchanged(current.as_deref()) != *expect {
            return Outcome::Conflict { operation: position };
        }
        found.push(current);
    }
    let mut sent = send(link, &operations).await;
    if sent == Err(Error::NoLease) {
        link.leases.forget();
        sent = send(link, &operations).await;
    }
    // The object matters more than its note. A full etcd takes deletions only if nothing is put with them.
    let only_deletes = operations.iter().all(|it| !matches!(it.action, Action::Put { .. }));
    let mut is_refused_as_full = sent == Err(Error::Full) && is_untouched(link, &operations, before).await;
    let is_noted_in_vain = (is_refused_as_full && only_deletes) || sent == Err(Error::TooLarge);
    if is_noted_in_vain && operations.iter_mut().filter_map(|it| it.note.take()).count() > 0 {
        sent = send(link, &operations).await;
        is_refused_as_full = sent == Err(Error::Full) && is_untouched(link, &operations, before).await;
    }
    match sent {
        Ok(reply) => conclude(link, operations, found, &reply).await,
        Err(Error::TooLarge) => Outcome::Failed(Failure::TooLargeForEtcd(bytes)),
        Err(Error::Full) if is_refused_as_full => Outcome::Failed(Failure::EtcdFull),
        Err(error @ (Error::Unanswered(_) | Error::Full | Error::OtherCluster(_))) => {
            Outcome::Unknown(link.failure(error))
        }
        Err(error) => Outcome::Failed(link.failure(error)),
    }
}

async fn send(link: &Link, operations: &[Operation]) -> Result<TxnResponse, Error> {
    let mut request = TxnRequest::default();
    for Operation { collection, key, expect, action, note, .. } in operations {
        request
            .success
            .extend(note.iter().map(|note| link.trimming.put(&journal::place(collection.prefix(), key), note)));
        let key = whole_key(collection.prefix(), key);
        request.compare.push(Compare::written_at(key.clone(), expected(link, *expect)));
        request.failure.push(RequestOp::read(RangeRequest { keys_only: true, ..RangeRequest::of_key(key.clone()) }));
        match action {
            Action::Put { persisted, lifetime: None, .. } => {
                request.success.push(RequestOp::put(key, persisted.clone(), 0))
            }
            Action::Put { persisted, lifetime: Some(lifetime), .. } => {
                let lease = link.leases.lasting(&link.client, *lifetime).await?;
                request.success.push(RequestOp::put(key, persisted.clone(), lease));
            }
            Action::Delete => request.success.push(RequestOp::delete(key, Bytes::new())),
            Action::Check => {}
        }
    }
    link.client.write(&request).await
}

fn expected(link: &Link, expect: Expect) -> i64 {
    match expect {
        Expect::Absent => 0,
        Expect::At(revision) => link.theirs(revision),
    }
}

async fn conclude(
    link: &Link,
    operations: Vec<Operation>,
    mut objects: Vec<Option<Arc<Object>>>,
    reply: &TxnResponse,
) -> Outcome {
    let revision = link.ours(ResponseHeader::revision_in(&reply.header));
    let reached = link.reach(revision).await;
    if !reply.succeeded {
        let ranges = reply.responses.iter().flat_map(|response| &response.response_range);
        let actual = ranges.map(|range| range.kvs.first().map_or(0, |entry| entry.mod_revision));
        let unmet = operations.iter().zip(actual).position(|(it, actual)| expected(link, it.expect) != actual);
        return reached.map_or_else(Outcome::Failed, |()| Outcome::Conflict { operation: unmet.unwrap_or_default() });
    }
    // It is durable even if the watch is late, and every consistent read will wait for it.
    for (Operation { collection, key, action, .. }, object) in operations.into_iter().zip(&mut objects) {
        if let Action::Put { draft, .. } = action {
            let published = collection.get_key(&key).filter(|published| published.revision() == revision);
            *object = Some(published.unwrap_or_else(|| draft.into_object(key, revision, None)));
        }
    }
    Outcome::Committed { revision, objects }
}

/// etcd applies the write that fills its quota, and reports it as refused.
async fn is_untouched(link: &Link, operations: &[Operation], since: Revision) -> bool {
    let is_untouched = |Operation { collection, key, .. }: &Operation| {
        let changes = collection.changes_since(since).map(|difference| difference.changes);
        changes.is_ok_and(|changes| changes.iter().flat_map(|it| it.sides()).all(|object| object.key() != &**key))
    };
    link.barrier().await.is_ok() && operations.iter().filter(|it| !matches!(it.action, Action::Check)).all(is_untouched)
}
