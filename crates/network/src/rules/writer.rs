//! The one task that writes the table.

use std::mem;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::notices::Notices;
use super::planner::Planner;
use super::table::Change;
use super::{Active, Error, flows};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(10);
/// The table is put back no more often than this, in case other software keeps removing it.
const BETWEEN_REPAIRS: Duration = Duration::from_secs(1);

pub(super) async fn run(rules: &Active) {
    rules.watches.synced().await;
    let mut planner = Planner::new(rules);
    planner.update().await;
    // The table that an earlier agent left stays until its replacement is complete.
    while planner.is_behind {
        tokio::select! {
            () = planner.has_work() => {}
            () = rules.inbox.filled.notified() => {}
        }
        planner.update().await;
    }
    let mut writer = Writer { rules, planner, is_current: false, next_repair: Instant::now() };
    let (mut waiting, mut retry) = (Vec::new(), FIRST_RETRY);
    loop {
        let began = Instant::now();
        // Taken first, so that whatever they wait for is in this round.
        waiting.append(&mut mem::take(&mut *rules.waiting.lock()));
        writer.planner.update().await;
        let outcome = writer.write().await.map_err(|error| format!("cannot write the nftables table: {error}"));
        rules.set_trouble(outcome.as_ref().err().cloned());
        if !writer.planner.is_behind {
            waiting.drain(..).for_each(|waiter| drop(waiter.send(outcome.as_ref().map(drop).map_err(String::clone))));
        }
        waiting.retain(|waiter| !waiter.is_closed());
        let Ok(change) = outcome else {
            sleep(retry).await;
            retry = LONGEST_RETRY.min(retry * 2);
            continue;
        };
        retry = FIRST_RETRY;
        let wrote = !change.script.is_empty();
        forget_stale_flows(rules, change).await;
        // In a burst, changes gather for as long as the last ones took to write. A starting pod does not wait for that.
        if wrote {
            let _ = tokio::time::timeout(began.elapsed(), rules.urgent.notified()).await;
        }
        writer.wait().await;
    }
}

struct Writer<'a> {
    rules: &'a Active,
    planner: Planner<'a>,
    /// Whether the kernel has what was last taken from the model.
    is_current: bool,
    next_repair: Instant,
}

impl Writer<'_> {
    async fn write(&mut self) -> Result<Change, Error> {
        let mut unchecked = Vec::new();
        if self.is_current {
            let change = self.planner.table.take_difference();
            match self.apply(&change.script).await {
                Ok(()) => return Ok(change),
                Err(error) => tracing::warn!(%error, "cannot update the nftables table; replacing it"),
            }
            unchecked = change.flows;
        }
        let mut change = self.planner.table.take_whole();
        self.apply(&change.script).await?;
        change.flows.splice(..0, unchecked);
        Ok(change)
    }

    async fn apply(&mut self, script: &str) -> Result<(), Error> {
        if !script.is_empty() {
            tracing::debug!(script, "writing the nftables table");
            self.is_current = false;
            let process = self.rules.nft.apply(script).await?;
            self.is_current = !self.notices().drain(process);
        }
        Ok(())
    }

    /// Waits until there is something to write.
    async fn wait(&mut self) {
        if self.is_current {
            tokio::select! {
                biased;
                () = self.notices().tampering() => {}
                () = self.planner.has_work() => return,
                () = self.rules.inbox.filled.notified() => return,
            }
        }
        tracing::warn!("other software has changed the nftables table; putting it back");
        tokio::time::sleep_until(self.next_repair).await;
        self.notices().drain(None);
        (self.is_current, self.next_repair) = (false, Instant::now() + BETWEEN_REPAIRS);
    }

    fn notices(&self) -> &Notices {
        &self.rules.notices
    }
}

async fn forget_stale_flows(rules: &Active, Change { flows, .. }: Change) {
    let dns = crate::dns_address(&rules.config.addresses);
    if !flows.is_empty()
        && let Err(error) = setpoint_runtime::blocking(move || flows::forget_stale(flows, dns)).await
    {
        tracing::warn!(%error, "cannot delete tracked UDP flows; clients that keep their port may miss a Service");
    }
}
