//! Field ownership's steps in a write. Between them, the entries travel in the metadata of what the client sent.

use http::StatusCode;
use serde_json::Value;
use setpoint_api::meta::v1::ManagedFieldsEntry as Entry;
use setpoint_api::{Object, Time};
use setpoint_schema::ownership::{self, Apply, Error, Replicas, Writer};

use super::WriteOptions;
use super::versions::{Conversions, OtherVersions};
use crate::error::ApiError;
use crate::server::Call;

/// Who owns what, in one attempt.
pub(super) struct Ownership<'a> {
    pub(super) call: &'a Call,
    pub(super) options: &'a WriteOptions,
    pub(super) conversions: &'a mut Conversions,
}

impl Ownership<'_> {
    /// What the endpoint shows of `old` once `config` is applied, and its entries.
    pub(super) fn apply(&mut self, config: &Value, old: Option<&dyn Object>) -> Result<(Value, Vec<Entry>), ApiError> {
        let (mut entries, blank, force) = (self.starting_entries(Vec::new(), old), self.blank(), self.options.force);
        let applied = self.as_writer(old, &mut entries, |writer, live, entries| {
            writer.apply(Apply { config, force, live, blank: &*blank }, entries)
        })?;
        Ok((applied, entries))
    }

    /// Records a create, an update, or any other patch.
    pub(super) fn update(&mut self, sent: &mut dyn Object, old: Option<&dyn Object>) -> Result<(), ApiError> {
        let mut entries = self.starting_entries(std::mem::take(&mut sent.metadata_mut().managed_fields), old);
        // An object without managers has opted out, until someone applies.
        if old.is_none() || !entries.is_empty() {
            let blank = old.is_none().then(|| self.blank());
            self.as_writer(old, &mut entries, |writer, live, entries| match live.or(blank.as_deref()) {
                Some(live) => writer.update(live, sent, entries),
                None => Ok(()),
            })?;
        }
        sent.metadata_mut().managed_fields = entries;
        Ok(())
    }

    fn starting_entries(&self, mut sent: Vec<Entry>, old: Option<&dyn Object>) -> Vec<Entry> {
        if !self.call.served.place.subresource.is_empty() {
            sent.clear();
        }
        let of_scale = with_replicas(self.call, |replicas| replicas.of_scale(stored_entries(old)));
        of_scale.unwrap_or_else(|| ownership::starting_entries(sent, stored_entries(old)))
    }

    fn blank(&self) -> Box<dyn Object> {
        let mut blank = self.call.served.endpoint.blank();
        blank.type_meta_mut().clone_from(&self.call.served.place.shown);
        blank
    }

    /// Runs `work` on what the endpoint shows of `old`.
    fn as_writer<T>(
        &mut self,
        old: Option<&dyn Object>,
        entries: &mut Vec<Entry>,
        work: impl FnOnce(&Writer, Option<&dyn Object>, &mut Vec<Entry>) -> Result<T, Error>,
    ) -> Result<T, ApiError> {
        let served = &self.call.served;
        let mut shown =
            old.filter(|_| !served.endpoint.shows_stored()).map(|it| served.endpoint.show(it.clone_object()));
        shown.iter_mut().for_each(|shown| shown.type_meta_mut().clone_from(&served.place.shown));
        let writer = Writer {
            manager: &self.options.manager,
            subresource: served.place.subresource,
            api_version: served.shown_kind().0,
            schema: served.endpoint.schema(),
            reset_fields: reset_fields(self.call),
            versions: &OtherVersions::new(self.call, entries, self.conversions),
            now: Time::now(),
        };
        // A built-in kind's schema never changes.
        if served.custom.is_some() {
            writer.refit(entries);
        }
        work(&writer, shown.as_deref().or(old), entries).map_err(refusal)
    }
}

/// Takes from `sent` the entries that the stored object is to have.
pub(super) fn take_entries(call: &Call, sent: &mut dyn Object, old: Option<&dyn Object>) -> Vec<Entry> {
    let entries = std::mem::take(&mut sent.metadata_mut().managed_fields);
    with_replicas(call, |replicas| replicas.of_object(stored_entries(old).to_vec(), &entries)).unwrap_or(entries)
}

/// `None` unless the write is to `scale`.
fn with_replicas<T>(call: &Call, work: impl FnOnce(Replicas) -> T) -> Option<T> {
    let served = &call.served;
    let api_version = served.resource().api_version.as_str();
    let path = |version: &str| match &served.custom {
        Some(custom) => Some(custom.subresources(version)?.scale.as_ref()?.spec_replicas_path.as_str()),
        None => (version == api_version).then_some(Replicas::USUAL_PATH),
    };
    (served.place.subresource == "scale").then(|| work(Replicas { api_version, path: &path }))
}

fn stored_entries(old: Option<&dyn Object>) -> &[Entry] {
    old.map_or(&[], |old| &old.metadata().managed_fields)
}

fn reset_fields(call: &Call) -> &'static [&'static str] {
    let names = call.served.resource();
    let has_status = match &call.served.custom {
        Some(custom) => custom.subresources(&names.api_version).is_some_and(|parts| parts.status.is_some()),
        None => call.server.registry.find([&names.group, &names.version, &names.plural, "status"]).is_some(),
    };
    setpoint_kinds::reset_fields(&names.group, &names.plural, call.served.place.subresource, has_status)
}

fn refusal(error: Error) -> ApiError {
    let Error::Conflicts(conflicts) = error else { return misfit(error) };
    let refusal = ApiError::new(StatusCode::CONFLICT, "Conflict", &conflicts);
    conflicts.causes().fold(refusal, |refusal, (path, why)| refusal.because("FieldManagerConflict", path, why))
}

/// The fault is the client's, but Kubernetes gives it this status.
pub(super) fn misfit(why: impl std::fmt::Display) -> ApiError {
    ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "", format_args!("the configuration cannot be applied: {why}"))
}
