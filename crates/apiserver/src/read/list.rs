//! Lists, whole or a page at a time. All pages of one list show the same revision.

use std::sync::Arc;

use setpoint_api::meta::v1::ListMeta;
use setpoint_store::{Snapshot, SnapshotError};

use super::filter::Filter;
use super::options::ListOptions;
use super::reach;
use super::selection::Selection;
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
    pub(crate) objects: Selection,
}

impl Page {
    pub(crate) async fn read(call: &Call, query: &Query) -> Result<Self, ApiError> {
        let (filter, options) = (Arc::new(Filter::parse(call, query)?), ListOptions::parse(query)?);
        reach(call, options.revision).await?;
        let snapshot = snapshot(call, &options)?;
        let tether = Tether::new(call.served.collection(), snapshot.revision());
        let mut metadata = ListMeta { resource_version: snapshot.revision().to_string(), ..ListMeta::default() };
        let after = options.token.as_ref().map(|token| token.after.as_str());
        let mut rest = Selection::of(call, &snapshot, &filter, after);
        if after.is_none() && !options.exact {
            rest.shorten_later_walks(call, &snapshot).await;
        }
        let (collection, goes_on) =
            (call.served.collection(), options.token.as_ref().is_some_and(|it| it.revision.is_some()));
        if options.limit.is_none() && !filter.reads_content() && !goes_on {
            return Ok(Self { metadata, tether, objects: rest });
        }
        let (mut objects, limit) = (Vec::new(), options.limit.unwrap_or(usize::MAX));
        loop {
            let found = Vec::from_iter(rest.by_ref().take(limit - objects.len()));
            if found.is_empty() {
                break;
            }
            objects.extend(filter.sift(call, found).await?);
        }
        if let (Some(last), Some(unread)) = (objects.last(), rest.unread()) {
            if !goes_on {
                collection.keep(&snapshot);
            }
            // Counting for each page would make a walk through all of them quadratic.
            let before = match &options.token {
                Some(token) => token.remaining,
                None => filter.scope.namespace.is_none().then(|| snapshot.len()),
            };
            let known = before.and_then(|before| before.checked_sub(objects.len()));
            let remaining = filter.is_empty().then(|| known.unwrap_or_else(|| unread.count()));
            let token = Token { revision: Some(snapshot.revision()), remaining, after: last.key().into() };
            metadata.continue_ = token.to_string();
            metadata.remaining_item_count = remaining.and_then(|count| count.try_into().ok());
        } else if goes_on {
            collection.release(&snapshot);
        }
        Ok(Self { metadata, tether, objects: objects.into() })
    }

    pub(crate) async fn render(self, renderer: Renderer) -> Result<Response, ApiError> {
        let mut response = renderer.list(&self.metadata, self.objects).await?;
        response.extensions_mut().insert(self.tether);
        Ok(response)
    }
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
            error.0.metadata.continue_ =
                Token { revision: None, remaining: None, after: token.after.clone() }.to_string();
            error
        }
    })
}
