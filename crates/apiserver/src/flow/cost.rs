//! What a request will take, judged before it runs from the sizes of its body and of the objects that it names.

use setpoint_api::FieldSelector;
use setpoint_kinds::rbac::Access;
use setpoint_store::Scope;

use crate::dispatch::Inquiry;
use crate::registry::Handler;
use crate::route::{Route, Verb};
use crate::server::Shared;

/// A list takes one seat for each of these, as in Kubernetes.
const BYTES_PER_SEAT: usize = 100_000;
const MAX_SEATS: usize = 10;
/// No request is charged more, so that several of the largest fit in a user's room.
pub(super) const MAX_BYTES: usize = 1 << 20;
/// What a body is taken for if its length is not announced.
const UNKNOWN_BYTES: usize = 256 << 10;
/// A reply from this size on may be compressed, which takes this much on top.
const COMPRESSED: (usize, usize) = (128 << 10, 512 << 10);

/// How long a request may stay open.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Span {
    #[default]
    Brief,
    /// It takes a seat to start.
    Watch,
    /// A stream to or from a node. It takes no seat.
    LongRunning,
}

impl Span {
    pub(super) fn of(inquiry: &Inquiry) -> Self {
        match &inquiry.route {
            Some(Route { verb: Verb::Watch, .. }) => Self::Watch,
            _ if inquiry.is_long_running() => Self::LongRunning,
            _ => Self::Brief,
        }
    }
}

/// In bytes, up to [`MAX_BYTES`].
#[derive(Clone, Copy, Default)]
pub(super) enum Cost {
    #[default]
    Slight,
    Get(usize),
    List(usize),
    Write(usize),
}

impl Cost {
    /// `length` is that of the body, if it was announced.
    pub(super) async fn of(server: &Shared, inquiry: &Inquiry<'_>, length: Option<usize>) -> Self {
        let Some(route) = inquiry.route.as_ref().filter(|route| route.verb != Verb::Watch) else { return Self::Slight };
        let stored = stored_bytes(server, route, inquiry).await;
        match route.verb {
            Verb::Get => Self::Get(stored),
            Verb::List => Self::List(stored),
            _ => Self::Write(stored.saturating_add(length.unwrap_or(UNKNOWN_BYTES))),
        }
    }

    pub(super) fn seats(self) -> u32 {
        match self {
            Self::List(bytes) => bytes.div_ceil(BYTES_PER_SEAT).clamp(1, MAX_SEATS) as u32,
            _ => 1,
        }
    }

    pub(super) fn bytes(self) -> usize {
        let bytes = match self {
            Self::Slight => 0,
            Self::Get(bytes) | Self::List(bytes) if bytes >= COMPRESSED.0 => bytes + COMPRESSED.1,
            Self::Get(bytes) | Self::List(bytes) | Self::Write(bytes) => bytes,
        };
        bytes.min(MAX_BYTES)
    }
}

/// Selectors are not looked at, since a list reads all that they might match. Only a node's objects are kept apart.
async fn stored_bytes(server: &Shared, route: &Route<'_>, inquiry: &Inquiry<'_>) -> usize {
    let Access::Resource { name, .. } = route.access() else { return 0 };
    if name.is_empty() && route.verb == Verb::Create {
        return 0;
    }
    let address = [route.group, route.version, route.resource, ""];
    let served = match server.registry.find(address) {
        Some(Handler::Stored(served)) => Some(served),
        Some(_) => None,
        None => Box::pin(server.definitions.find(address, false)).await,
    };
    let Some(served) = served else { return 0 };
    let collection = served.collection();
    if !name.is_empty() && route.namespace.is_empty() != served.resource().namespaced {
        return collection.get(route.namespace, name).map_or(0, |object| object.json().len());
    }
    let limit = inquiry.query.text("limit").parse().ok().filter(|limit| *limit > 0).unwrap_or(usize::MAX);
    let fields = inquiry.query.text("fieldSelector").parse::<FieldSelector>().unwrap_or_default();
    let scope = Scope { namespace: Some(route.namespace.into()), name: None, node: served.node_in(&fields) };
    let (mut objects, mut bytes) = (collection.snapshot().within(&scope, None).take(limit), 0);
    while bytes < MAX_BYTES
        && let Some(object) = objects.next()
    {
        bytes += object.json().len();
    }
    bytes
}
