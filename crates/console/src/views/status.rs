//! How far a view can be trusted. It comes with each.

use serde::Serialize;
use serde_json::{Value, json};
use setpoint_api::table;

use crate::Scope;
use crate::cluster::{Access, Cluster, Shelf};

/// Of the kinds that are refused, and of those that are stalled.
const MOST_NAMED: usize = 100;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Status {
    scope: Scope,
    /// Until the built-in kinds are in, `why` would miss causes. Any other kind's server may hang.
    is_loading: bool,
    /// How many kinds can be read.
    kinds: usize,
    refused: Vec<String>,
    /// The server's words for one of those.
    refusal: Option<String>,
    stalled: Vec<String>,
    outage: Option<Value>,
}

impl Status {
    pub(super) fn of(cluster: &Cluster) -> Self {
        let known = cluster.known();
        let is_built_in = |shelf: &Shelf| table::resources().any(|it| it.group == shelf.followed.resource.group);
        let names = |is_so: fn(&Access) -> bool| {
            known.shelves().filter(|it| is_so(&it.access)).take(MOST_NAMED).map(|it| it.name.clone()).collect()
        };
        let refusal = known.shelf("pods").into_iter().chain(known.shelves()).find_map(|shelf| match &shelf.access {
            Access::Refused(message) => Some(message.clone()),
            _ => None,
        });
        Self {
            scope: cluster.scope.clone(),
            is_loading: known.shelves().next().is_none()
                || known.shelves().any(|it| it.access == Access::Loading && is_built_in(it)),
            kinds: known.shelves().filter(|it| it.is_listed()).count(),
            refused: names(|access| matches!(access, Access::Refused(_))),
            refusal,
            stalled: names(|access| matches!(access, Access::Stalled { .. })),
            outage: known.outage.as_ref().map(|it| json!({"since": it.since, "message": it.message})),
        }
    }

    pub(super) fn has_anything_to_show(&self) -> bool {
        !self.is_loading && self.kinds > 0
    }
}
