//! The flow schemas and priority levels in force. Each request first brings them up to date.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use setpoint_api::flowcontrol::v1::{FlowSchema, PriorityLevelConfiguration};
use setpoint_api::json;
use setpoint_store::{Collection, Revision};

use super::cost::Span;
use super::level::{FlowId, Limits, Queuing};
use super::seats::{CATCH_ALL, LevelName, Seats};
use super::{Overload, Schema};
use crate::User;
use crate::dispatch::Inquiry;
use crate::registry::Registry;

pub(super) struct Table {
    pub(super) seats: Seats,
    mode: Mode,
}

enum Mode {
    Fair(Stored),
    /// The two plain limits are levels that neither lend nor queue.
    Plain {
        reads: LevelName,
        writes: LevelName,
    },
}

struct Stored {
    total: u64,
    /// The schemas, then the levels.
    sources: [Collection; 2],
    schemas: RwLock<Schemas>,
    /// Seeded at random, so that nobody can pick a name that shares another's queues.
    hasher: RandomState,
}

#[derive(Default)]
struct Schemas {
    seen: [Revision; 2],
    /// In the order in which they are tried.
    all: Vec<Arc<Schema>>,
}

/// Where a request belongs.
pub(super) struct Class {
    /// `None` if it takes no seat.
    pub(super) level: Option<LevelName>,
    pub(super) flow: FlowId,
    pub(super) is_exempt: bool,
    /// Whether a large list takes several seats. The plain limits count requests.
    pub(super) weighs: bool,
}

impl Table {
    pub(super) fn new(settings: &Overload, registry: &Registry) -> Self {
        let seats = Seats::default();
        if settings.priority_and_fairness {
            let sources = [registry.of::<FlowSchema>(), registry.of::<PriorityLevelConfiguration>()];
            let stored = Stored {
                total: u64::from(settings.max_reads) + u64::from(settings.max_writes),
                sources: sources.map(|served| served.collection().clone()),
                schemas: RwLock::default(),
                hasher: RandomState::new(),
            };
            return Self { seats, mode: Mode::Fair(stored) };
        }
        let plain = |most: u32| Limits { nominal: most.into(), is_exempt: most == 0, ..Limits::default() };
        let (reads, writes) = (LevelName::from("max-requests-inflight"), "max-mutating-requests-inflight");
        let writes = LevelName::from(writes);
        seats.configure([(reads.clone(), plain(settings.max_reads)), (writes.clone(), plain(settings.max_writes))]);
        Self { seats, mode: Mode::Plain { reads, writes } }
    }

    pub(super) fn classify(&self, user: &User, inquiry: &Inquiry, span: Span) -> Class {
        let unmatched = |level: Option<LevelName>| {
            let is_exempt = user.is_master();
            Class { level: level.filter(|_| !is_exempt), flow: FlowId::default(), is_exempt, weighs: false }
        };
        let stored = match (&self.mode, span) {
            (Mode::Fair(stored), Span::Brief | Span::Watch) => stored,
            (Mode::Plain { reads, .. }, Span::Brief) if inquiry.head.method.is_safe() => {
                return unmatched(Some(reads.clone()));
            }
            (Mode::Plain { writes, .. }, Span::Brief) => return unmatched(Some(writes.clone())),
            _ => return unmatched(None),
        };
        let (namespace, access) = (inquiry.scope(), inquiry.access());
        let schemas = stored.current(&self.seats);
        // None matches for the moment that it takes to put a deleted `catch-all` back.
        let Some(schema) = schemas.all.iter().find(|schema| schema.matches(user, namespace, &access)) else {
            return unmatched(Some(CATCH_ALL.into()));
        };
        let _ = inquiry.schema.set(schema.clone());
        let distinguisher = schema.distinguish(user, namespace);
        let hash = stored.hasher.hash_one((&schema.name, distinguisher));
        let flow = FlowId { hash, has_rivals: distinguisher.is_some() };
        Class { level: Some(schema.level.clone()), flow, is_exempt: schema.is_exempt, weighs: true }
    }
}

impl Stored {
    fn current(&self, seats: &Seats) -> RwLockReadGuard<'_, Schemas> {
        let changed_at = || self.sources.each_ref().map(Collection::changed_at);
        let schemas = self.schemas.read();
        if schemas.seen == changed_at() {
            return schemas;
        }
        drop(schemas);
        let mut schemas = self.schemas.write();
        let seen = changed_at();
        if schemas.seen != seen {
            *schemas = Schemas { seen, all: self.read(seats) };
        }
        RwLockWriteGuard::downgrade(schemas)
    }

    /// Gives the levels to `seats`, and returns the schemas.
    fn read(&self, seats: &Seats) -> Vec<Arc<Schema>> {
        let [schemas, levels] = self.sources.each_ref().map(|source| source.snapshot().iter());
        let levels: Vec<PriorityLevelConfiguration> =
            levels.filter_map(|it| json::from_slice(it.json()).ok()).collect();
        seats.configure(levels.iter().map(|it| it.metadata.name.as_str().into()).zip(share_out(self.total, &levels)));
        let with_level = |schema: FlowSchema| {
            let name = &schema.spec.priority_level_configuration.name;
            let level = levels.iter().find(|level| level.metadata.name == *name)?;
            Some(Arc::new(Schema::new(schema, level)))
        };
        let mut all = Vec::from_iter(schemas.filter_map(|it| with_level(json::from_slice(it.json()).ok()?)));
        all.sort_by(|one, other| (one.precedence, &one.name).cmp(&(other.precedence, &other.name)));
        all
    }
}

/// Each level's part of `total` seats, rounded up.
fn share_out(total: u64, levels: &[PriorityLevelConfiguration]) -> impl Iterator<Item = Limits> {
    let number = |number: Option<i32>| u64::try_from(number.unwrap_or(0)).unwrap_or(0);
    let shares_of = move |level: &PriorityLevelConfiguration| match (&level.spec.limited, &level.spec.exempt) {
        (Some(limited), _) => [limited.nominal_concurrency_shares, limited.lendable_percent].map(number),
        (None, Some(exempt)) => [exempt.nominal_concurrency_shares, exempt.lendable_percent].map(number),
        (None, None) => [0, 0],
    };
    let all_shares: u64 = levels.iter().map(|level| shares_of(level)[0]).sum();
    levels.iter().map(move |level| {
        let ([shares, lendable], limited) = (shares_of(level), level.spec.limited.as_deref());
        let nominal = total.saturating_mul(shares).div_ceil(all_shares.max(1));
        let percent = |percent: u64| nominal.saturating_mul(percent).saturating_add(50) / 100;
        let queuing = limited.and_then(|it| it.limit_response.queuing.as_deref()).map(|it| {
            let [queues, hand, length] = [it.queues, it.hand_size, it.queue_length_limit].map(|it| number(Some(it)));
            Queuing { queues: queues.max(1), hand: hand.clamp(1, queues.max(1)), length }
        });
        let borrowable =
            limited.and_then(|it| it.borrowing_limit_percent).map_or(total, |it| percent(number(Some(it))));
        Limits { nominal, lendable: percent(lendable), borrowable, is_exempt: limited.is_none(), queuing }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn seats_follow_shares_and_percentages_round_to_the_nearest() {
        let specs = [
            json!({"limited": {"nominalConcurrencyShares": 20, "lendablePercent": 50}}),
            json!({"limited": {"nominalConcurrencyShares": 215, "lendablePercent": 0, "borrowingLimitPercent": 10}}),
            json!({"exempt": {"nominalConcurrencyShares": 10, "lendablePercent": 100}}),
        ];
        let levels = specs.map(|spec| json::from_slice(json!({"spec": spec}).to_string().as_bytes()).unwrap());
        let found = Vec::from_iter(share_out(600, &levels).map(|it| (it.nominal, it.lendable, it.borrowable)));
        assert_eq!(found, [(49, 25, 600), (527, 0, 53), (25, 25, 600)]);
    }
}
