//! The one write path, for every kind, verb and subresource:
//!
//! ```text
//! decode, patch or apply ─▶ default ─▶ field ownership ─▶ admit ─▶ the kind's rules
//!     ─▶ nothing changed? stop ─▶ commit, else start over
//! ```
//!
//! An attempt reads what is stored, decides without I/O, and commits only if what it read still holds.

mod admit;
mod claims;
mod commit;
mod decode;
mod delete;
mod deletion;
mod options;
mod ownership;
mod plugins;
mod turns;
mod unstored;
mod versions;

use std::borrow::Cow;

pub(crate) use claims::Claims;
use commit::{Current, Effect, Found, Step};
pub(crate) use decode::Content;
pub(crate) use decode::PATCH_TYPES;
pub(crate) use delete::{check_preconditions, delete, delete_all, delete_collection, delete_noting};
use http::StatusCode;
pub(crate) use options::{WriteOptions, validate_delete_options};
use ownership::{Ownership, misfit};
pub(crate) use plugins::Decoded;
use setpoint_api::{Object, Time, names};
use setpoint_kinds::{Context, Refusal};
use setpoint_schema::ownership::ignore_mere_times;
pub(crate) use turns::Turns;
pub(crate) use unstored::read_unstored;
use versions::Conversions;

use crate::Response;
use crate::auth::prevent_escalation;
use crate::dispatch::Exchange;
use crate::error::{About, ApiError};
use crate::render::{self, Item, Renderer, Reply};
use crate::route::Verb;
use crate::server::Call;

/// How many generated names are tried before a create fails as a clash.
const NAME_TRIES: usize = 8;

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
    let write = Write { verb, content, options };
    let is_early = plugins::lacks_account(&call);
    let mut outcome = write.run(&call, exchange.warnings).await;
    let is_forbidden = outcome.as_ref().is_err_and(|error| error.code() == StatusCode::FORBIDDEN);
    if is_early && is_forbidden && plugins::wait_for_account(&call).await {
        outcome = Box::pin(write.run(&call, exchange.warnings)).await;
    }
    let (item, is_new) = outcome?;
    if verb == Verb::Create && call.served.is_action {
        let mut done = render::success(None);
        done.code = StatusCode::CREATED.as_u16().into();
        return Ok(render::status(&done, StatusCode::CREATED, renderer.form));
    }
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
    pub(crate) async fn run(&self, call: &Call, warnings: &mut Vec<String>) -> Result<(Item, bool), ApiError> {
        let (server, mut call) = (&call.server, Cow::Borrowed(call));
        let (mut turn, earlier_warnings) = (None, warnings.len());
        loop {
            let found = Current::find(&call).await?;
            let bytes = self.content.len() + found.as_ref().map_or(0, |(json, _)| json.len());
            // Each part of a custom object may be held against much of its schema.
            let bytes = bytes * (1 + call.served.custom.as_ref().map_or(0, |custom| custom.record.json().len() / 4096));
            let mut conversions = Conversions::default();
            let mut step = loop {
                warnings.truncate(earlier_warnings);
                let step =
                    server.offload.run(bytes, || self.decide(&call, found.clone(), &mut conversions, warnings)).await;
                if !conversions.catch_up(&call).await {
                    break step?;
                }
            };
            if let (Some(custom), Some(new), Effect::Store) =
                (&call.served.custom, step.new.downcast_mut(), step.effect)
            {
                custom.for_storage(server, new).await?;
            }
            let is_new = step.current.is_none();
            if let Some(item) = step.carry_out(&call, self.options.dry_run).await? {
                return Ok((item, is_new));
            }
            server.turns.wait(&mut call, &mut turn).await?;
        }
    }

    fn decide(
        &self,
        call: &Call,
        found: Option<Found>,
        conversions: &mut Conversions,
        warnings: &mut Vec<String>,
    ) -> Result<Step, ApiError> {
        let endpoint = &call.served.endpoint;
        let mut ownership = Ownership { call, options: &self.options, conversions };
        let (mut sent, current) = self.propose(&mut ownership, found, warnings)?;
        endpoint.apply_defaults(&mut *sent);
        warnings.extend(setpoint_kinds::drop_repeated_owners(sent.metadata_mut()));
        let name = sent.metadata().name.clone();
        let old = current.as_ref().map(|current| &*current.object);
        // An action, such as a binding, changes an object without changing who owns what.
        let is_tracked = !(self.verb == Verb::Create && call.served.is_action);
        if is_tracked && !self.content.is_apply() {
            ownership.update(&mut *sent, old)?;
        }
        let namespace = match old {
            Some(old) => {
                admit::as_replacement(call, self.verb, &*sent, old)?;
                admit::into_namespace(call, &name, self.verb == Verb::Create)?
            }
            None => {
                let namespace = admit::into_namespace(call, &name, true)?;
                admit::as_new(call, self.verb, sent.metadata_mut())?;
                namespace
            }
        };

        plugins::mutate(call, &mut *sent, old)?;

        let is_taken = |claim| call.server.claims.is_taken(claim);
        let context = Context {
            now: Time::now(),
            dry_run: self.options.dry_run,
            settings: &call.server.config.settings,
            is_taken: &is_taken,
            user: &|| call.user.info(),
            namespace_label: &|key| admit::namespace_label(call, key),
        };
        let stray_version = std::mem::replace(&mut sent.metadata_mut().resource_version, version_of(old));
        let entries = is_tracked.then(|| ownership.take_entries(&mut *sent, old));
        let mut new = endpoint.accept(sent, old, &context).map_err(|refusal| refused(call, &name, refusal))?;
        if let Some(entries) = entries {
            new.metadata_mut().managed_fields = entries;
            old.inspect(|old| ignore_mere_times(&mut *new, *old));
        }
        prevent_escalation(call, &*new, old)?;
        let findings = endpoint.validate(&*new, old, &context);
        if !findings.causes.is_empty() {
            let about = About::kind(&call.served.storage.resource, &new.metadata().name);
            // A custom object may claim to be of another kind.
            return Err(ApiError::invalid(About { kind: &new.type_meta().kind, ..about }, findings.causes));
        }
        warnings.extend(findings.warnings);
        // Not before validation, which must see the nulls that pruning would drop.
        if self.content.is_apply() && call.served.is_untyped() {
            endpoint.prune(&mut *new).map_err(misfit)?;
        }
        plugins::validate(call, &*new, old)?;
        if old.is_none() && self.verb == Verb::Create {
            admit::as_unclaimed(call, &new.metadata().name, &stray_version, self.options.dry_run)?;
        }
        let is_released = old.is_some_and(|old| deletion::is_released(call.served.stored(), &*new, old));
        Ok(Step { current, new, effect: if is_released { Effect::Release } else { Effect::Store }, namespace })
    }

    /// What the client wants, with its name and namespace settled, and the stored object that it concerns.
    fn propose(
        &self,
        ownership: &mut Ownership,
        found: Option<Found>,
        warnings: &mut Vec<String>,
    ) -> Result<(Box<dyn Object>, Option<Current>), ApiError> {
        let (call, is_apply) = (ownership.call, self.content.is_apply());
        let creates = self.verb == Verb::Create && !call.served.is_action;
        let mut current = found.filter(|_| !creates).map(|found| Current::decode(call, found)).transpose()?;
        let mut sent = match (self.verb, &current) {
            _ if is_apply && (current.is_some() || !call.served.is_action) => {
                self.content.applied(ownership, current.as_ref().map(|current| &*current.object), warnings)?
            }
            (Verb::Patch, Some(current)) => self.content.patched(call, &current.json, self.options.strays, warnings)?,
            (Verb::Patch, None) => return Err(missing(call, &call.name)),
            _ => self.content.decode(call, self.options.strays, warnings)?,
        };
        let metadata = sent.metadata_mut();
        admit::at_address(call, metadata)?;
        if creates {
            // Dropped this early so that nobody comes to own them.
            (metadata.deletion_timestamp, metadata.deletion_grace_period_seconds) = (None, None);
            if metadata.name.is_empty() && !metadata.generate_name.is_empty() {
                metadata.name = unused_name(call, &metadata.generate_name);
            }
            return Ok((sent, None));
        }
        if call.name.is_empty() {
            current = Current::read(call, &metadata.name)?;
        }
        let may_create = is_apply || call.served.stored().habits().create_on_update;
        if current.is_none() && (call.served.is_action || !may_create) {
            return Err(missing(call, &metadata.name));
        }
        Ok((sent, current))
    }
}

fn unused_name(call: &Call, prefix: &str) -> String {
    let mut names = std::iter::repeat_with(|| names::generate(prefix)).take(NAME_TRIES - 1);
    names
        .find(|name| call.served.collection().get(&call.namespace, name).is_none())
        .unwrap_or_else(|| names::generate(prefix))
}

fn version_of(old: Option<&dyn Object>) -> String {
    old.map(|old| old.metadata().resource_version.clone()).unwrap_or_default()
}

fn missing(call: &Call, name: &str) -> ApiError {
    let resource = if call.served.is_action { &call.served.storage.resource } else { call.served.resource() };
    ApiError::not_found(About::object(resource, name))
}

fn refused(call: &Call, name: &str, refusal: Refusal) -> ApiError {
    let (api_version, kind) = call.served.shown_kind();
    let group = api_version.split_once('/').map_or("", |(group, _)| group);
    match refusal {
        Refusal::Invalid(causes) => ApiError::invalid(About { group, kind, name }, causes),
        Refusal::BadRequest(why) => ApiError::bad_request(why),
        Refusal::Conflict(why) if kind == "Binding" => {
            ApiError::conflict(About { group, kind: "pods/binding", name }, why)
        }
        Refusal::Conflict(why) => ApiError::conflict(About::object(call.served.resource(), name), why),
        Refusal::Forbidden(why) => ApiError::forbidden(About::object(call.served.resource(), name), why),
        Refusal::Exhausted(why) => ApiError::internal(why),
        Refusal::Missing => missing(call, name),
    }
}
