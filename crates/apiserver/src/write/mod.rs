//! The one write path, for every kind, verb and subresource:
//!
//! ```text
//! decode, patch or apply ─▶ default ─▶ field ownership ─▶ mutating admission ─▶ the kind's rules
//!     ─▶ validating admission ─▶ nothing changed? stop ─▶ commit, else start over
//! ```
//!
//! An attempt reads what is stored, decides, and commits only if what it read still holds.

mod admit;
mod attempt;
mod charge;
mod claims;
mod commit;
mod decode;
mod delete;
mod deletion;
mod options;
mod ownership;
mod slips;
mod turns;
mod unstored;
mod versions;

use std::borrow::Cow;

pub(crate) use charge::Charges;
pub(crate) use claims::Claims;
pub(crate) use decode::Content;
pub(crate) use decode::PATCH_TYPES;
pub(crate) use delete::{BulkDeletions, check_preconditions, delete, delete_all, delete_collection, delete_noting};
use http::StatusCode;
pub(crate) use options::{WriteOptions, validate_delete_options};
use setpoint_api::Object;
use setpoint_api::core::v1::ResourceQuota;
pub(crate) use turns::Turns;
pub(crate) use unstored::read_unstored;

use crate::Response;
use crate::dispatch::Exchange;
use crate::error::{About, ApiError};
use crate::render::{self, Item, Renderer, Reply};
use crate::route::Verb;
use crate::server::Call;

/// A create, update or patch.
pub(crate) struct Write {
    pub(crate) verb: Verb,
    pub(crate) content: Content,
    pub(crate) options: WriteOptions,
}

pub(crate) async fn write(call: Call, verb: Verb, exchange: Exchange<'_>) -> Result<Response, ApiError> {
    let renderer = Renderer::negotiate(&call, exchange.headers, exchange.query, Reply::Object)?;
    let content = match verb {
        Verb::Patch => Content::read_patch(&call, exchange.headers, exchange.body).await?,
        _ => Content::read_object(&call, exchange.headers, exchange.body).await?,
    };
    let options = WriteOptions::parse(verb, content.is_apply(), exchange.query, exchange.headers)?;
    let (item, is_new) = Write { verb, content, options }.run(&call).await?;
    if verb == Verb::Create && call.served.is_action {
        let mut done = render::success(None);
        done.code = StatusCode::CREATED.as_u16().into();
        return Ok(render::status(&done, StatusCode::CREATED, renderer.form));
    }
    // A reply in another group's form, as for each Event of a scheduler, is seldom asked for again.
    let item = if call.served.endpoint.shows_stored() || call.served.custom.is_some() { item } else { item.uncached() };
    renderer.reply(item, if is_new { StatusCode::CREATED } else { StatusCode::OK }).await
}

impl Write {
    /// A write that the server itself makes.
    pub(crate) fn internal(verb: Verb, object: &dyn Object) -> Self {
        Self { verb, content: Content::of(object), options: WriteOptions::internal() }
    }

    /// The same, as an apply that takes the fields in `config` for `manager`.
    pub(crate) fn internal_apply(manager: &str, config: &serde_json::Value) -> Self {
        let options = WriteOptions { manager: manager.into(), force: true, ..WriteOptions::internal() };
        Self { verb: Verb::Patch, content: Content::to_apply(config), options }
    }

    /// Gives the object as it then is, and whether it is new.
    pub(crate) async fn run(&self, call: &Call) -> Result<(Item, bool), ApiError> {
        let (server, mut call, mut turn) = (&call.server, Cow::Borrowed(call), None);
        let mut looks_for_slips = call.served.place.subresource.is_empty();
        server.turns.give_way(&call).await;
        loop {
            let step = attempt::decide(self, &call).await?;
            let is_new = step.current.is_none();
            if let Some(service) = step.new.downcast_ref().filter(|_| std::mem::take(&mut looks_for_slips)) {
                Box::pin(slips::warn(&call, service)).await;
            }
            // A new quota may be charged to the others, which takes the very turn that its writer would be holding.
            if step.demand.is_some() && call.served.is::<ResourceQuota>() {
                turn = None;
            }
            if let Some(item) = step.carry_out(&call, &self.options.manager, self.options.dry_run).await? {
                return Ok((item, is_new));
            }
            server.turns.wait(&mut call, &mut turn).await?;
        }
    }
}

fn missing(call: &Call, name: &str) -> ApiError {
    let resource = if call.served.is_action { &call.served.storage.resource } else { call.served.resource() };
    ApiError::not_found(About::object(resource, name))
}
