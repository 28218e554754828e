//! Reads Git and the Secrets each interval, and makes a Job's inputs of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use setpoint_source::Sources;

use super::archive;
use super::inputs::{ARCHIVE, Inputs, Packed};
use super::names::Names;
use super::spec::Spec;
use super::status::{Edition, Finding, Reason};
use crate::secret::Account;
use crate::spec::{Folder, short};
use crate::task::{Backoff, Waker};

const RETRY: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(300) };
/// How many failures in a row go unreported while there are earlier inputs, so that one lost packet flaps nothing.
const TOLERATED: u32 = 2;

/// What has been gathered for one generation. It has neither until the first try has ended.
#[derive(Clone, Default)]
pub(super) struct Supply {
    /// The last that were whole.
    pub(super) inputs: Option<Arc<Inputs>>,
    pub(super) fault: Option<Finding>,
}

/// The last commit that was fetched. It outlasts a change to the spec.
pub(super) struct Fetched {
    folder: Folder,
    commit: String,
    /// The error is the commit's own fault.
    archive: Result<Arc<[u8]>, String>,
}

#[derive(Clone)]
pub(super) struct Gatherer {
    pub(super) sources: Sources,
    pub(super) names: Names,
    pub(super) spec: Spec,
    pub(super) account: Account,
    /// Its module stands in when Git gives none.
    pub(super) fallback: Option<Edition>,
    pub(super) fetched: Arc<Mutex<Option<Fetched>>>,
    pub(super) supply: Arc<Mutex<Supply>>,
    pub(super) waker: Waker,
}

impl Gatherer {
    pub(super) async fn run(self) {
        let mut failures = 0_u32;
        loop {
            let gathered = self.gather().await;
            failures = if gathered.is_ok() { 0 } else { failures.saturating_add(1) };
            if self.supply.lock().take_in(gathered, failures) {
                self.waker.wake();
            }
            let interval = self.spec.interval.0;
            tokio::time::sleep(if failures > 0 { RETRY.pause(failures).min(interval) } else { interval }).await;
        }
    }

    async fn gather(&self) -> Result<Inputs, Finding> {
        let invalid = |cause: &dyn std::error::Error| Finding(Reason::InvalidInputs, cause.to_string());
        let mut secrets = BTreeMap::new();
        for name in BTreeSet::from_iter(self.spec.secrets()) {
            secrets.insert(name.clone(), self.account.read(name).await.map_err(|cause| invalid(&cause))?);
        }
        let module = match self.module().await {
            Ok(module) => module,
            Err(cause) => self.kept_module().await.ok_or(Finding(Reason::SourceFailed, cause))?,
        };
        Inputs::new(&self.names, &self.spec, &module, &secrets).map_err(|cause| invalid(&cause))
    }

    async fn module(&self) -> Result<Packed, String> {
        let folder = &self.spec.source;
        let remote = folder.remote(&self.account).await.map_err(|error| error.to_string())?;
        let commit = self.sources.resolve(&remote, &folder.reference).await.map_err(|error| error.to_string())?;
        let is_same = |fetched: &&Fetched| fetched.commit == commit && fetched.folder == *folder;
        let known = self.fetched.lock().as_ref().filter(is_same).map(|it| it.archive.clone());
        let archive = match known {
            Some(known) => known,
            None => match self.sources.module(&remote, &commit, &folder.reference, &folder.path).await {
                Ok(module) => {
                    let packed = tokio::task::spawn_blocking(move || archive::pack(&module)).await;
                    packed.map_err(|error| error.to_string())?.map(Arc::from).map_err(|error| error.to_string())
                }
                Err(error) if error.is_lasting() => Err(error.to_string()),
                Err(error) => return Err(error.to_string()),
            },
        };
        let fetched = Fetched { folder: folder.clone(), commit: commit.clone(), archive: archive.clone() };
        *self.fetched.lock() = Some(fetched);
        Ok(Packed { archive: archive.map_err(|cause| format!("{}: {cause}", short(&commit)))?, commit })
    }

    async fn kept_module(&self) -> Option<Packed> {
        let kept = self.fallback.as_ref()?;
        let mut data = self.account.read(&kept.secret).await.ok()?.data;
        Some(Packed { commit: kept.commit.clone(), archive: data.remove(ARCHIVE)?.into() })
    }
}

impl Supply {
    pub(super) fn edition(&self) -> Option<&Edition> {
        self.inputs.as_ref().map(|inputs| &inputs.edition)
    }

    /// Returns whether it is news.
    fn take_in(&mut self, gathered: Result<Inputs, Finding>, failures: u32) -> bool {
        let before = self.clone();
        match gathered {
            Ok(inputs) => *self = Self { inputs: Some(inputs.into()), fault: None },
            Err(_) if self.inputs.is_some() && failures <= TOLERATED => {}
            Err(fault) => self.fault = Some(fault),
        }
        (self.edition(), &self.fault) != (before.edition(), &before.fault)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_short_outage_is_no_news_and_a_long_one_keeps_the_inputs() {
        let module = Packed { commit: "c1".into(), archive: [].into() };
        let whole = || Ok(Inputs::new(&Names::example(), &Spec::example(json!({})), &module, &[].into()).unwrap());
        let outage = || Err(Finding(Reason::SourceFailed, "no route".into()));
        let mut supply = Supply::default();
        let tries = [(outage(), 1), (whole(), 0), (whole(), 0), (outage(), 2), (outage(), 3), (outage(), 4)];
        let news = tries.map(|(gathered, failures)| supply.take_in(gathered, failures));
        assert_eq!(news, [true, true, false, false, true, false]);
        assert!(supply.inputs.is_some() && supply.fault.is_some());
    }
}
