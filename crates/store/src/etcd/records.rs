//! etcd's keys as a whole, for backups and checks.

use std::collections::hash_map::{Entry, HashMap};
use std::time::Duration;

use bytes::Bytes;
use setpoint_etcd::messages::{Call, Compare, LeaseTimeToLiveRequest, RangeRequest, RequestOp, TxnRequest, end_of};
use setpoint_etcd::{Error, Health};

use super::contact::{Contact, EtcdSettings, RESTORED};
use super::leases::Leases;
use super::pages::Pages;
use super::{PATIENCE, ROOT, journal};
use crate::records::{Record, RecordsError, SERVERS};
use crate::{Commit, Failure, OpenError, Revision, clock};

/// Of the values in one transaction, unless a single one is larger. etcd's usual limit is 1.5 MiB.
const BATCH_BYTES: usize = 1 << 20;

/// A connection for work on all keys at once. Every call blocks.
pub struct EtcdRecords(Contact);

impl EtcdRecords {
    /// Waits a while for etcd, as a store does.
    pub fn connect(settings: &EtcdSettings) -> Result<Self, OpenError> {
        Contact::make(settings).map(Self)
    }

    /// What each member says of itself.
    pub fn members(&self) -> Vec<Health> {
        let client = self.0.client.clone();
        self.0.threads.wait(async move { client.health().await })
    }

    /// The revision that it had when it was connected to.
    pub fn revision(&self) -> Result<Revision, OpenError> {
        Ok(Revision::new(self.0.offset.ok_or(OpenError::HalfRestored)? + self.0.revision.unsigned_abs()))
    }

    /// Whether a restore into it was cut off.
    pub fn is_half_restored(&self) -> bool {
        self.0.offset.is_none()
    }

    /// How many keys Kubernetes has in it, and how many of those show a running API server.
    pub fn count(&self) -> Result<(u64, u64), Failure> {
        let count = |prefix| self.read(RangeRequest { count_only: true, ..RangeRequest::of_prefix(prefix) });
        Ok((count(ROOT)?.count.unsigned_abs(), count(SERVERS)?.count.unsigned_abs()))
    }

    /// Whether it has this whole key now.
    pub fn holds(&self, key: &str) -> Result<bool, RecordsError> {
        let reply = self.read(RangeRequest { count_only: true, ..RangeRequest::of_key(key.to_owned()) });
        reply.map(|reply| reply.count > 0).map_err(|error| RecordsError::Failed(error.into()))
    }

    /// Fails if etcd would refuse `record` for its size. Nothing is written.
    pub fn check_size(&self, record: &Record) -> Result<(), RecordsError> {
        let put = RequestOp::put(record.key.clone().into(), record.value.clone(), i64::MAX);
        self.send(vec![Compare::written_at(RESTORED.into(), i64::MAX)], vec![put])
    }

    /// Gives each key as it was at [`Self::revision`], in order.
    pub fn each<E: From<RecordsError>>(&self, mut visit: impl FnMut(Record) -> Result<(), E>) -> Result<(), E> {
        let Contact { threads, client, revision, offset } = &self.0;
        let (now, mut ends) = (clock::system()().as_secs(), HashMap::from([(0, None)]));
        let failed = |error: Error| RecordsError::Failed(error.into());
        for entry in Pages::new(client, ROOT, *revision).blocking(threads) {
            let entry = entry.map_err(failed)?;
            let Some(key) = str::from_utf8(&entry.key).ok().filter(|key| *key != RESTORED) else { continue };
            let expires_at = match ends.entry(entry.lease) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(new) => {
                    let left = self.read(LeaseTimeToLiveRequest { id: entry.lease }).map_err(failed)?.ttl;
                    *new.insert(Some(now + left.max(0).unsigned_abs()))
                }
            };
            let revision = Revision::new(offset.unwrap_or_default() + entry.mod_revision.unsigned_abs());
            visit(Record { key: key.into(), revision, expires_at, value: entry.value })?;
        }
        Ok(())
    }

    /// Puts `records` in the place of all that Kubernetes has in it, at revisions above `floor`. If this is cut off,
    /// no store opens it until it has been done again.
    pub fn replace<E: From<RecordsError>>(
        &self,
        floor: Revision,
        records: impl Iterator<Item = Result<Record, E>>,
    ) -> Result<(), E> {
        let (mark, after_mark) = (Bytes::from(RESTORED), Bytes::from(format!("{RESTORED}\0")));
        self.write(vec![RequestOp::put(mark.clone(), "unfinished".into(), 0)])?;
        self.write(vec![RequestOp::delete(ROOT.into(), mark.clone()), RequestOp::delete(after_mark, end_of(ROOT))])?;
        self.write(vec![RequestOp::delete(journal::ROOT.into(), end_of(journal::ROOT))])?;
        let (now, mut leases, mut batch, mut bytes) = (clock::system()().as_secs(), HashMap::new(), Vec::new(), 0);
        for record in records {
            let Record { key, expires_at, value, .. } = record?;
            if batch.len() == Commit::MAX_OPERATIONS || (bytes + value.len() > BATCH_BYTES && !batch.is_empty()) {
                self.write(std::mem::take(&mut batch))?;
                bytes = 0;
            }
            // Those that end within a minute share a lease.
            let lease = match expires_at.map(|at| leases.entry(at.saturating_sub(now).div_ceil(60))) {
                None => 0,
                Some(Entry::Occupied(known)) => *known.get(),
                Some(Entry::Vacant(new)) if *new.key() == 0 => continue,
                Some(Entry::Vacant(new)) => {
                    let lease = self.grant(Duration::from_secs(new.key().saturating_mul(60)))?;
                    *new.insert(lease)
                }
            };
            bytes += key.len() + value.len();
            batch.push(RequestOp::put(key.into(), value, lease));
        }
        self.write(batch)?;
        Ok(self.write(vec![RequestOp::put(mark, floor.to_string().into(), 0)])?)
    }

    fn grant(&self, lifetime: Duration) -> Result<i64, RecordsError> {
        let client = self.0.client.clone();
        let granted = self.0.threads.wait(async move { Leases::default().lasting(&client, lifetime).await });
        granted.map_err(|error| RecordsError::Failed(error.into()))
    }

    fn read<C: Call<Reply: 'static> + 'static>(&self, request: C) -> Result<C::Reply, Error> {
        let client = self.0.client.clone();
        self.0.threads.wait(async move { client.read(&request, 5 * PATIENCE).await })
    }

    fn write(&self, success: Vec<RequestOp>) -> Result<(), RecordsError> {
        self.send(Vec::new(), success)
    }

    fn send(&self, compare: Vec<Compare>, success: Vec<RequestOp>) -> Result<(), RecordsError> {
        let largest = success.iter().flat_map(|it| &it.request_put).max_by_key(|put| put.value.len()).cloned();
        let (client, request) = (self.0.client.clone(), TxnRequest { compare, success, failure: Vec::new() });
        match (self.0.threads.wait(async move { client.write(&request).await }), largest) {
            (Err(Error::TooLarge), Some(put)) => Err(RecordsError::TooLarge(String::from_utf8_lossy(&put.key).into())),
            (outcome, _) => outcome.map(drop).map_err(|error| RecordsError::Failed(error.into())),
        }
    }
}
