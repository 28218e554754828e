//! Lists, whole or a page at a time. All pages of one list show the same revision.

use std::sync::Arc;

use setpoint_api::meta::v1::ListMeta;
use setpoint_store::{Object, Snapshot, SnapshotError};

use super::filter::Filter;
use super::options::ListOptions;
use super::reach;
use super::token::Token;
use crate::Response;
use crate::dispatch::Exchange;
use crate::error::ApiError;
use crate::flow::Tether;
use crate::query::Query;
use crate::render::{Renderer, Reply};
use crate::server::Call;

pub(crate) async fn list(call: Call, exchange: Exchange<'_>) -> Result<Response, ApiError> {
    let renderer = Renderer::negotiate(&call, exchange.headers, exchange.query, Reply::List)?;
    Page::read(&call, exchange.query).await?.render(renderer).await
}

/// The objects that a query selects.
pub(crate) struct Page {
    metadata: ListMeta,
    tether: Arc<Tether>,
    pub(crate) objects: Vec<Arc<Object>>,
}

impl Page {
    pub(crate) async fn read(call: &Call, query: &Query) -> Result<Self, ApiError> {
        let (filter, options) = (Filter::parse(call, query)?, ListOptions::parse(query)?);
        reach(call, options.revision).await?;
        let snapshot = snapshot(call, &options)?;
        let tether = Tether::new(call.served.collection(), snapshot.revision());
        let mut metadata = ListMeta { resource_version: snapshot.revision().to_string(), ..ListMeta::default() };
        if let (Some(objects), None) = (by_name(call, &snapshot, &filter), &options.token) {
            return Ok(Self { metadata, tether, objects: filter.sift(call, objects).await? });
        }
        let after = options.token.as_ref().map(|token| token.after.as_str());
        let mut rest = snapshot.range(filter.scope.namespace.as_deref(), after);
        let (mut objects, limit) = (Vec::new(), options.limit.unwrap_or(usize::MAX));
        loop {
            let found =
                Vec::from_iter(rest.by_ref().filter(|object| filter.matches(object)).take(limit - objects.len()));
            if found.is_empty() {
                break;
            }
            objects.extend(filter.sift(call, found).await?);
        }
        if let (Some(last), Some(_)) = (objects.last(), rest.next()) {
            call.served.collection().keep(&snapshot);
            metadata.continue_ = Token { revision: Some(snapshot.revision()), after: last.key().into() }.to_string();
            metadata.remaining_item_count = filter.is_empty().then(|| rest.count() as i64 + 1);
        }
        Ok(Self { metadata, tether, objects })
    }

    pub(crate) async fn render(self, renderer: Renderer) -> Result<Response, ApiError> {
        let mut response = renderer.list(&self.metadata, self.objects).await?;
        response.extensions_mut().insert(self.tether);
        Ok(response)
    }
}

/// All that `filter` matches, if it names one object and so needs no scan.
pub(super) fn by_name(call: &Call, snapshot: &Snapshot, filter: &Filter) -> Option<Vec<Arc<Object>>> {
    let namespace = if call.served.resource().namespaced { filter.scope.namespace.as_deref()? } else { "" };
    let found = snapshot.get(namespace, filter.scope.name.as_deref()?);
    Some(Vec::from_iter(found.filter(|object| filter.matches(object)).cloned()))
}

fn snapshot(call: &Call, options: &ListOptions) -> Result<Snapshot, ApiError> {
    let wanted = match &options.token {
        Some(token) => token.revision,
        None => options.revision.filter(|_| options.exact),
    };
    let Some(revision) = wanted else { return Ok(call.served.collection().snapshot()) };
    call.served.collection().snapshot_at(revision).map_err(|error| match (error, &options.token) {
        (SnapshotError::Future { requested, current }, _) => ApiError::version_too_large(requested, current),
        (SnapshotError::TooOld(too_old), None) => ApiError::expired(too_old),
        (SnapshotError::TooOld(_), Some(token)) => {
            let mut error = ApiError::expired(
                "the continue token is too old; list again, or use this reply's token for the rest as it is now",
            );
            error.0.metadata.continue_ = Token { revision: None, after: token.after.clone() }.to_string();
            error
        }
    })
}
