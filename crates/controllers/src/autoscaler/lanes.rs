//! Bounds the requests to each API group, so that a slow one holds up only those who ask it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use setpoint_reconcile::Error;
use tokio::sync::Semaphore;
use tokio::time::timeout;

/// How many requests to one group are under way at once.
pub(super) const WIDTH: usize = 16;
/// How long an answer may take.
pub(super) const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(super) struct Lanes(Mutex<HashMap<String, Arc<Semaphore>>>);

impl Lanes {
    /// Sends `request` in its turn, however long that takes to come.
    pub(super) async fn run<T>(
        &self,
        group: &str,
        request: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        self.run_within(Duration::MAX, group, request).await
    }

    /// The same, unless its turn does not come within `wait`.
    pub(super) async fn run_within<T>(
        &self,
        wait: Duration,
        group: &str,
        request: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let lane = Arc::clone(self.0.lock().entry(group.into()).or_insert_with(|| Semaphore::new(WIDTH).into()));
        let crowded = |_| Error::Request(format!("{group} has yet to answer {WIDTH} earlier ones"));
        let _turn = timeout(wait, lane.acquire()).await.map_err(crowded)?;
        timeout(PATIENCE, request).await.unwrap_or(Err(Error::Timeout(PATIENCE)))
    }
}
