//! Resources and subresources that answer a question or start an action, and store nothing of their own.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use setpoint_api::table::Resource;

use crate::Response;
use crate::auth::User;
use crate::dispatch::Exchange;
use crate::error::ApiError;
use crate::registry::Place;
use crate::route::Verb;
use crate::server::Shared;

/// An authorized request, with a verb that its place offers.
pub(crate) struct Ask {
    pub(crate) server: Arc<Shared>,
    pub(crate) user: User,
    pub(crate) place: Arc<Place>,
    pub(crate) verb: Verb,
    pub(crate) namespace: String,
    pub(crate) name: String,
}

pub(crate) type Answer = for<'a> fn(Ask, Exchange<'a>) -> BoxFuture<'a, Result<Response, ApiError>>;

/// Each with its resource, and its subresource or the empty name.
pub(crate) fn catalog() -> Vec<(&'static Resource, &'static str, Answer)> {
    vec![]
}
