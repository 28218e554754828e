//! Get, list and watch. All are served from the store's memory.

mod filter;
mod list;
mod options;
mod selection;
mod token;
mod watch;

use std::time::Duration;

use http::StatusCode;
pub(crate) use list::{Page, list};
pub(crate) use selection::Selection;
use setpoint_store::Revision;
pub(crate) use watch::watch;

use crate::dispatch::Exchange;
use crate::error::{About, ApiError};
use crate::render::{Item, Renderer, Reply};
use crate::server::Call;
use crate::{Response, history};

/// How long a read waits for a revision that the store has not reached.
const PATIENCE: Duration = Duration::from_secs(3);

pub(crate) async fn get(call: Call, exchange: Exchange<'_>) -> Result<Response, ApiError> {
    if history::is_asked_for(&call, exchange.headers) {
        return Box::pin(history::answer(&call)).await;
    }
    let renderer = Renderer::negotiate(&call, exchange.headers, exchange.query, Reply::Object)?;
    reach(&call, options::revision(exchange.query)?).await?;
    let found = call.served.collection().get(&call.namespace, &call.name);
    let object = found.ok_or_else(|| ApiError::not_found(About::object(call.served.resource(), &call.name)))?;
    renderer.reply(Item::of(&object), StatusCode::OK).await
}

/// Waits until reads show `revision`.
async fn reach(call: &Call, revision: Option<Revision>) -> Result<(), ApiError> {
    let (Some(revision), store) = (revision, &call.server.store) else { return Ok(()) };
    let reached = tokio::time::timeout(PATIENCE, store.wait_for(revision)).await;
    Ok(reached.map_err(|_| ApiError::version_too_large(revision, store.revision()))??)
}
