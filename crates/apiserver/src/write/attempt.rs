//! One attempt at a write, from what is stored to what is to be committed.
//!
//! The long steps do no I/O, so a large object can take them on a thread of its own. Admission comes between them.

use setpoint_api::{Object, Time, names};
use setpoint_kinds::{Context, Refusal};
use setpoint_schema::ownership::ignore_mere_times;

use super::commit::{Current, Effect, Found, Step};
use super::ownership::{Ownership, misfit};
use super::versions::Conversions;
use super::{Write, admit, deletion, missing};
use crate::admission::{self, OpenNamespace, Operation, Request};
use crate::authz::prevent_escalation;
use crate::error::{About, ApiError};
use crate::route::Verb;
use crate::server::Call;

/// How many generated names are tried before a create fails as a clash.
const NAME_TRIES: usize = 8;

#[derive(Clone, Copy)]
struct Attempt<'a> {
    write: &'a Write,
    call: &'a Call,
}

/// What the client wants, before admission.
struct Proposal {
    sent: Box<dyn Object>,
    current: Option<Current>,
    namespace: Option<OpenNamespace>,
}

pub(super) async fn decide(write: &Write, call: &Call) -> Result<Step, ApiError> {
    let (attempt, server, found) = (Attempt { write, call }, &call.server, Current::find(call).await?);
    let bytes = write.content.len() + found.as_ref().map_or(0, |(json, _)| json.len());
    // Each part of a custom object may be held against much of its schema.
    let bytes = bytes * (1 + call.served.custom.as_ref().map_or(0, |custom| custom.record.json().len() / 4096));
    let mut conversions = Conversions::default();
    let Proposal { mut sent, current, namespace } = loop {
        let proposal = server.offload.run(bytes, || attempt.propose(found.clone(), &mut conversions)).await;
        if !conversions.catch_up(call).await {
            break proposal?;
        }
    };
    let old = current.as_ref().map(|current| &*current.object);
    if old.is_none() {
        admit::as_new(call, write.verb, sent.metadata()).await?;
    }

    let request = match old.filter(|_| !attempt.acts()) {
        None => Request::of(call, Operation::Create(&write.options), None),
        old => Request::of(call, Operation::Update(&write.options), old),
    };
    admission::mutate(&request, Some(&mut sent)).await?;
    admit::at_address(call, sent.metadata_mut())?;
    prevent_escalation(call, &*sent, old).await?;
    let action = attempt.acts().then(|| sent.clone_object());
    let stray_version = std::mem::replace(&mut sent.metadata_mut().resource_version, version_of(old));
    let mut new = server.offload.run(bytes, || attempt.apply_rules(sent, old)).await?;
    admission::validate(&request, Some(action.as_deref().unwrap_or(&*new))).await?;
    let demand = admission::quota::admit(&request, &*new)?;

    if old.is_none() && write.verb == Verb::Create {
        admit::as_unclaimed(call, &new.metadata().name, &stray_version, write.options.dry_run)?;
    }
    let is_released = old.is_some_and(|old| deletion::is_released(call.served.stored(), &*new, old));
    if let (Some(custom), Some(new), false) = (&call.served.custom, new.downcast_mut(), is_released) {
        custom.for_storage(server, new).await?;
    }
    let effect = if is_released { Effect::Release } else { Effect::Store };
    Ok(Step { current, new, effect, namespace, demand })
}

impl Attempt<'_> {
    /// An action, such as a binding, changes an object without changing who owns what.
    fn acts(self) -> bool {
        self.write.verb == Verb::Create && self.call.served.is_action
    }

    fn propose(self, found: Option<Found>, conversions: &mut Conversions) -> Result<Proposal, ApiError> {
        let (Write { verb, content, options }, call) = (self.write, self.call);
        let mut ownership = Ownership { call, options, conversions };
        let (mut sent, current) = self.read(&mut ownership, found)?;
        if *verb == Verb::Patch {
            call.served.endpoint.apply_defaults(&mut *sent);
        }
        call.notes.warn_all(setpoint_kinds::drop_repeated_owners(sent.metadata_mut()));
        let old = current.as_ref().map(|current| &*current.object);
        if !self.acts() && !content.is_apply() {
            ownership.update(&mut *sent, old)?;
        }
        if let Some(old) = old {
            admit::as_replacement(call, *verb, &*sent, old)?;
        }
        let meta = sent.metadata();
        let name = if meta.name.is_empty() { &meta.generate_name } else { &meta.name };
        let namespace = if old.is_none() || *verb == Verb::Create { self.open_namespace(name)? } else { None };
        Ok(Proposal { sent, current, namespace })
    }

    fn open_namespace(self, name: &str) -> Result<Option<OpenNamespace>, ApiError> {
        OpenNamespace::find(&self.call.server, self.call.served.resource(), &self.call.namespace, name)
    }

    /// What the client has sent, in the URL's namespace, and the stored object that it concerns.
    fn read(
        self,
        ownership: &mut Ownership,
        found: Option<Found>,
    ) -> Result<(Box<dyn Object>, Option<Current>), ApiError> {
        let (Write { verb, content, options }, call) = (self.write, self.call);
        let (is_apply, creates) = (content.is_apply(), *verb == Verb::Create && !call.served.is_action);
        let mut current = found.filter(|_| !creates).map(|found| Current::decode(call, found)).transpose()?;
        let mut sent = match (verb, &current) {
            _ if is_apply && (current.is_some() || !call.served.is_action) => {
                content.applied(ownership, current.as_ref().map(|current| &*current.object))?
            }
            (Verb::Patch, Some(current)) => content.patched(call, current, options.strays())?,
            (Verb::Patch, None) => return Err(missing(call, &call.name)),
            _ => {
                let mut sent = content.decode(call, options.strays())?;
                call.served.endpoint.apply_defaults(&mut *sent);
                call.notes.sent_object(&*sent, &call.served.place.shown);
                sent
            }
        };
        let metadata = sent.metadata_mut();
        admit::at_address(call, metadata)?;
        if creates {
            // Dropped this early so that nobody comes to own them, and admission does not believe them.
            (metadata.deletion_timestamp, metadata.deletion_grace_period_seconds) = (None, None);
            (metadata.uid, metadata.creation_timestamp, metadata.self_link) = Default::default();
            return Ok((sent, None));
        }
        if call.name.is_empty() {
            current = Current::read(call, &metadata.name)?;
        }
        let may_create = is_apply || call.served.stored().habits().create_on_update;
        if current.is_none() && (call.served.is_action || !may_create) {
            if self.acts() {
                self.open_namespace(&metadata.name)?;
            }
            return Err(missing(call, &metadata.name));
        }
        Ok((sent, current))
    }

    /// What the kind's rules make of `sent`. A new object gets its name and `uid` here.
    fn apply_rules(self, mut sent: Box<dyn Object>, old: Option<&dyn Object>) -> Result<Box<dyn Object>, ApiError> {
        let (call, endpoint) = (self.call, &self.call.served.endpoint);
        let metadata = sent.metadata_mut();
        if old.is_none() {
            metadata.uid = (call.server.config.new_uid)();
            if metadata.name.is_empty() && !metadata.generate_name.is_empty() {
                metadata.name = unused_name(call, &metadata.generate_name);
            }
        }
        let name = metadata.name.clone();
        let context = Context {
            now: Time::now(),
            dry_run: self.write.options.dry_run,
            settings: &call.server.config.settings,
            is_taken: &|claim| call.server.claims.is_taken(claim),
            added_ranges: &|| crate::bootstrap::added_ranges(&call.server),
            user: &|| call.user.info(),
            namespace_label: &|key| admit::namespace_label(call, key),
        };
        let entries = (!self.acts()).then(|| super::ownership::take_entries(call, &mut *sent, old));
        let mut new = endpoint.accept(sent, old, &context).map_err(|refusal| match refusal {
            Refusal::Missing => missing(call, &name),
            refusal => ApiError::refused(&call.served.place, &name, refusal),
        })?;
        if let Some(entries) = entries {
            new.metadata_mut().managed_fields = entries;
            old.inspect(|old| ignore_mere_times(&mut *new, *old));
        }
        let findings = endpoint.validate(&*new, old, &context);
        if !findings.causes.is_empty() {
            let about = About::kind(&call.served.storage.resource, &new.metadata().name);
            // A custom object may claim to be of another kind.
            return Err(ApiError::invalid(About { kind: &new.type_meta().kind, ..about }, findings.causes));
        }
        call.notes.warn_all(findings.warnings);
        // Not before validation, which must see the nulls that pruning would drop.
        if self.write.content.is_apply() && call.served.is_untyped() {
            endpoint.prune(&mut *new).map_err(misfit)?;
        }
        Ok(new)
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
