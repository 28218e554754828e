//! A store's keys and persisted bytes, whatever its back end: what a backup holds.

use std::time::Duration;

use bytes::Bytes;

use crate::{Failure, OpenError, Revision, clock};

/// Under this, each API server on etcd keeps a key alive.
pub const SERVERS: &str = "/registry/masterleases/";
/// More than a cluster writes between a backup and its loss.
const LEAP: u64 = 1_000_000_000;

/// One key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// With its collection's prefix.
    pub key: String,
    /// The revision that wrote it.
    pub revision: Revision,
    /// When its lifetime ends, in seconds since the Unix epoch.
    pub expires_at: Option<u64>,
    /// As its codec encoded it.
    pub value: Bytes,
}

/// Why not all records were read or written.
#[derive(Debug, thiserror::Error)]
pub enum RecordsError {
    /// The store cannot be opened.
    #[error(transparent)]
    Open(#[from] OpenError),
    /// It failed on the way.
    #[error("{0}\n  Correct that, and try again.")]
    Failed(Failure),
    /// One value is over etcd's limit.
    #[error("etcd refuses {0} as too large\n  Raise its --max-request-bytes, and try again.")]
    TooLarge(String),
}

impl Revision {
    /// For a restore of a backup taken at this revision: one beyond all that clients can have seen since.
    pub fn far_ahead(self) -> Self {
        self.far_ahead_at(clock::system()())
    }

    /// No store takes a million writes a second, so the clock is also ahead of any earlier restore's cluster.
    fn far_ahead_at(self, now: Duration) -> Self {
        Self::new(self.get().saturating_add(LEAP).max(now.as_micros().try_into().unwrap_or_default()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_restore_of_one_backup_leaps_over_the_first_and_a_clock_at_zero_does_no_harm() {
        let (backup, now) = (Revision::new(500), Duration::from_secs(1_800_000_000));
        assert_eq!(
            backup.far_ahead_at(now + Duration::from_secs(60)).get() - backup.far_ahead_at(now).get(),
            60_000_000
        );
        assert_eq!(backup.far_ahead_at(Duration::ZERO).get(), 1_000_000_500);
    }
}
