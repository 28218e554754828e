//! Aggregated APIs: group versions that another server serves, behind this one's door.
//!
//! A request waits only for the back end that it is for. Everything else that is known of a back end, such as its
//! resources, is fetched by that back end's own [`monitor`], and read from memory.

mod backend;
mod catalog;
pub(crate) mod headers;
pub(crate) mod monitor;
pub(crate) mod proxy;
mod settings;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

pub(crate) use backend::Backend;
pub(crate) use catalog::Catalog;
use parking_lot::RwLock;
use setpoint_api::apiregistration::v1::{APIService, APIServiceSpec};
use setpoint_api::{json, table};
use setpoint_store::{Collection, Object, Revision};
pub use settings::Aggregation;

use crate::bootstrap::api_services::AVAILABLE;

/// The APIServices, brought up to date by whoever asks.
pub(crate) struct Aggregator {
    records: Collection,
    settings: Aggregation,
    table: RwLock<Arc<Table>>,
}

#[derive(Default)]
pub(crate) struct Table {
    seen: Revision,
    /// By `VERSION.GROUP`.
    all: HashMap<String, Arc<Registered>>,
    /// Those that have a back end, by `GROUP/VERSION`.
    remote: BTreeMap<String, Arc<Registered>>,
}

/// One APIService.
pub(crate) struct Registered {
    revision: Revision,
    pub(crate) spec: APIServiceSpec,
    /// As its status says.
    is_available: bool,
    /// Whether its status says that this server answers for it.
    pub(crate) is_reported_local: bool,
    /// `None` if this server answers for it.
    pub(crate) backend: Option<Arc<Backend>>,
}

impl Aggregator {
    pub(crate) fn new(records: Collection, settings: &Aggregation) -> Self {
        Self { records, settings: settings.clone(), table: RwLock::default() }
    }

    pub(crate) fn table(&self) -> Arc<Table> {
        self.read(Arc::clone)
    }

    /// The back end's APIService, if `path` is at or below `/apis/GROUP/VERSION` of one.
    pub(crate) fn find(&self, path: &str) -> Option<Arc<Registered>> {
        let rest = path.strip_prefix("/apis/")?;
        self.read(|table| {
            let end = rest.match_indices('/').nth(1).map_or(rest.len(), |(at, _)| at);
            table.remote.get(&rest[..end]).cloned()
        })
    }

    fn read<T>(&self, look: impl FnOnce(&Arc<Table>) -> T) -> T {
        let changed_at = self.records.changed_at();
        if let Some(table) = Some(self.table.read()).filter(|table| table.seen >= changed_at) {
            return look(&table);
        }
        let mut table = self.table.write();
        if table.seen < changed_at {
            *table = self.after(&table).into();
        }
        look(&table)
    }

    /// What has not changed is taken over, with its connections.
    fn after(&self, old: &Table) -> Table {
        let snapshot = self.records.snapshot();
        let mut new = Table { seen: snapshot.revision(), ..Table::default() };
        for record in snapshot.iter() {
            let earlier = old.all.get(record.name());
            let unchanged = earlier.filter(|earlier| earlier.revision == record.revision()).cloned();
            let Some(registered) = unchanged.or_else(|| self.register(&record, earlier)) else { continue };
            if let Some(backend) = &registered.backend {
                new.remote.insert(backend.group_version.clone(), registered.clone());
            }
            new.all.insert(record.name().into(), registered);
        }
        let is_kept = |backend: &Arc<Backend>| new.backends().any(|(_, kept)| Arc::ptr_eq(kept, backend));
        old.backends().filter(|(_, backend)| !is_kept(backend)).for_each(|(_, backend)| backend.retired.cancel());
        new
    }

    fn register(&self, record: &Object, earlier: Option<&Arc<Registered>>) -> Option<Arc<Registered>> {
        let APIService { spec, status, .. } = json::from_slice(record.json()).ok()?;
        let backend = match earlier.filter(|earlier| earlier.spec == spec) {
            Some(earlier) => earlier.backend.clone(),
            None if is_local(&spec) => None,
            None => Backend::new(&spec, &self.settings).map(Arc::new),
        };
        let available = status.conditions.iter().find(|it| it.type_ == AVAILABLE && it.status == "True");
        let (is_available, is_reported_local) = (available.is_some(), available.is_some_and(|it| it.reason == "Local"));
        Some(Arc::new(Registered { revision: record.revision(), spec, is_available, is_reported_local, backend }))
    }
}

impl Table {
    pub(crate) fn all(&self) -> impl Iterator<Item = &Registered> {
        self.all.values().map(Arc::as_ref)
    }

    pub(crate) fn backends(&self) -> impl Iterator<Item = (&Arc<Registered>, &Arc<Backend>)> {
        self.remote.values().filter_map(|registered| Some((registered, registered.backend.as_ref()?)))
    }
}

/// A built-in version cannot be given away: the server itself relies on what is stored there.
fn is_local(spec: &APIServiceSpec) -> bool {
    let mut built_in = table::group_versions().iter();
    spec.service.is_none() || built_in.any(|it| it.group == spec.group && it.version == spec.version)
}
