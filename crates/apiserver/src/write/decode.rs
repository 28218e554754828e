//! From a request's body to a typed object.

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use serde_json::Value;
use setpoint_api::Object;
use setpoint_api::json::{self, Stray};
use setpoint_api::meta::v1::{DeleteOptions, TypeMeta};
use setpoint_api::reflect::{Room, Struct};
use setpoint_kinds::Findings;
use setpoint_schema::patch::{self, PatchError};
use setpoint_schema::protobuf::{self, Envelope};
use setpoint_schema::{check_bulk, ownership, yaml};

use super::commit::Current;
use super::options::Strays;
use super::ownership::{Ownership, misfit};
use crate::body::RequestBody;
use crate::error::{About, ApiError};
use crate::media::{self, Encoding};
use crate::notes::Notes;
use crate::server::{Call, Shared};

const JSON_PATCH: &str = "application/json-patch+json";
const MERGE_PATCH: &str = "application/merge-patch+json";
const STRATEGIC_PATCH: &str = "application/strategic-merge-patch+json";
const APPLY_PATCH: &str = "application/apply-patch+yaml";
pub(crate) const PATCH_TYPES: &[&str] = &[JSON_PATCH, MERGE_PATCH, STRATEGIC_PATCH, APPLY_PATCH];

/// A body, kept as bytes because each attempt starts from it afresh.
pub(crate) struct Content {
    format: Format,
    bytes: Bytes,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Json,
    Protobuf,
    JsonPatch,
    MergePatch,
    StrategicPatch,
    Apply,
}

impl Content {
    pub(crate) fn of(object: &dyn Object) -> Self {
        Self { format: Format::Json, bytes: json::to_vec(object).into() }
    }

    pub(super) fn to_apply(config: &Value) -> Self {
        Self { format: Format::Apply, bytes: config.to_string().into() }
    }

    pub(super) fn is_apply(&self) -> bool {
        self.format == Format::Apply
    }

    pub(super) fn len(&self) -> usize {
        self.bytes.len()
    }

    pub(super) async fn read_object(
        call: &Call,
        headers: &HeaderMap,
        body: &mut RequestBody,
    ) -> Result<Self, ApiError> {
        let encoding = Encoding::of_request(headers)?;
        if encoding == Encoding::Protobuf && call.served.is_untyped() {
            let accepted = [Encoding::Json, Encoding::Yaml].map(Encoding::media_type);
            return Err(ApiError::unsupported_media_type(encoding.media_type(), &accepted));
        }
        let bytes = body.read().await?;
        call.server.offload.run(bytes.len(), || Self::object(encoding, bytes)).await
    }

    /// `None` if there is no body.
    pub(super) async fn read_optional(
        server: &Shared,
        headers: &HeaderMap,
        body: &mut RequestBody,
    ) -> Result<Option<Self>, ApiError> {
        let bytes = body.read().await?;
        if bytes.is_empty() {
            return Ok(None);
        }
        server.offload.run(bytes.len(), || Self::object(Encoding::of_request(headers)?, bytes).map(Some)).await
    }

    pub(super) async fn read_patch(call: &Call, headers: &HeaderMap, body: &mut RequestBody) -> Result<Self, ApiError> {
        // A definition cannot say how lists merge in a strategic patch.
        let is_offered = |name: &&str| call.served.custom.is_none() || *name != STRATEGIC_PATCH;
        let format = match media::content_type(headers) {
            JSON_PATCH => Format::JsonPatch,
            MERGE_PATCH => Format::MergePatch,
            APPLY_PATCH => Format::Apply,
            name @ STRATEGIC_PATCH if is_offered(&name) => Format::StrategicPatch,
            other => {
                let accepted = Vec::from_iter(PATCH_TYPES.iter().copied().filter(is_offered));
                return Err(ApiError::unsupported_media_type(other, &accepted));
            }
        };
        let bytes = without_bom(body.read().await?);
        let is_yaml = || format == Format::Apply && !bytes.trim_ascii_start().starts_with(b"{");
        call.notes.sent_json(|| if is_yaml() { yaml::to_json(&bytes).unwrap_or_default() } else { bytes.to_vec() });
        Ok(Self { format, bytes })
    }

    fn object(encoding: Encoding, bytes: Bytes) -> Result<Self, ApiError> {
        let unreadable = |cause| ApiError::bad_request(format_args!("the body is not valid YAML: {cause}"));
        Ok(match encoding {
            Encoding::Json => Self { format: Format::Json, bytes: without_bom(bytes) },
            Encoding::Yaml => Self { format: Format::Json, bytes: yaml::to_json(&bytes).map_err(unreadable)?.into() },
            Encoding::Protobuf => Self { format: Format::Protobuf, bytes },
        })
    }

    /// The body as the kind that the endpoint takes.
    pub(super) fn decode(&self, call: &Call, policy: Strays) -> Result<Box<dyn Object>, ApiError> {
        let (mut sent, (api_version, kind)) = (call.served.endpoint.blank(), call.served.shown_kind());
        let unfit =
            |why| ApiError::bad_request(format_args!("the body cannot be handled as a {kind} of {api_version}: {why}"));
        let (mut strays, envelope) = self.fill(&mut *sent).map_err(unfit)?;
        check_kind(call, envelope.as_ref().unwrap_or(sent.type_meta())).map_err(unfit)?;
        strays.extend(call.served.endpoint.prune(&mut *sent).map_err(unfit)?);
        report(strays, policy, &call.notes).map_err(unfit)?;
        let mentions_managers = || str::from_utf8(&self.bytes).is_ok_and(|text| text.contains(r#""managedFields""#));
        if self.format == Format::Json && sent.metadata().managed_fields.is_empty() && mentions_managers() {
            note_reset(&serde_json::from_slice(&self.bytes).unwrap_or_default(), &mut *sent);
        }
        Ok(sent)
    }

    /// The same for a kind that no endpoint takes, which may claim to be in one of the `older` versions.
    pub(super) fn decode_unstored(
        &self,
        sent: &mut dyn Object,
        (shown, older): (&TypeMeta, &[&str]),
        policy: Strays,
        notes: &Notes,
    ) -> Result<(), ApiError> {
        let unfit = |why| ApiError::bad_request(format_args!("the body cannot be handled as a {}: {why}", shown.kind));
        let (strays, envelope) = self.fill(sent).map_err(unfit)?;
        let TypeMeta { api_version, kind } = envelope.as_ref().unwrap_or(sent.type_meta());
        let is_known = ["", &shown.api_version].iter().chain(older).any(|known| known == api_version);
        if !is_known || !["", &shown.kind].contains(&kind.as_str()) {
            return Err(unfit(format!("it is a {kind:?} of {api_version:?}")));
        }
        report(strays, policy, notes).map_err(unfit)
    }

    pub(super) fn delete_options(&self) -> Result<DeleteOptions, ApiError> {
        let mut options = DeleteOptions::default();
        let unfit = |why| ApiError::bad_request(format_args!("the body cannot be handled as DeleteOptions: {why}"));
        let (_, envelope) = self.fill(&mut options).map_err(unfit)?;
        match envelope.as_ref().unwrap_or(&options.type_meta).kind.as_str() {
            "" | "DeleteOptions" => Ok(options),
            other => Err(unfit(format!("its kind is {other:?}"))),
        }
    }

    /// Whether this patch might read or change `managedFields`, under any spelling.
    fn may_touch_managers(&self) -> bool {
        let has = |text: &str| memchr::memmem::find(&self.bytes, text.as_bytes()).is_some();
        self.format == Format::JsonPatch || has("managedFields") || has("\\u")
    }

    /// What the endpoint shows of `current`, with this patch applied.
    pub(super) fn patched(&self, call: &Call, current: &Current, policy: Strays) -> Result<Box<dyn Object>, ApiError> {
        let served = &call.served;
        let mut tree: Value = if !served.endpoint.shows_stored() {
            json::to_value(&*served.show(&current.json)?)
        } else if self.may_touch_managers() {
            serde_json::from_slice(&current.json).map_err(ApiError::internal)?
        } else {
            // They are half of the work, and a write that sends none starts from the stored ones.
            ownership::without_managed_fields(&*current.object)
        };
        let applied = match self.format {
            Format::JsonPatch => patch::json(&mut tree, &self.bytes),
            Format::StrategicPatch => patch::strategic(&mut tree, &self.bytes, served.endpoint.schema()),
            _ => patch::merge(&mut tree, &self.bytes),
        };
        let mut strays = applied.map_err(unusable_patch)?;
        let unfit = |why: String| {
            let causes =
                Findings::collect(|problems| problems.at("patch").invalid(String::from_utf8_lossy(&self.bytes), why));
            ApiError::invalid(About { group: "", kind: "", name: "" }, causes.causes)
        };
        let mut sent = served.endpoint.blank();
        strays.extend(json::decode_value(&tree, &mut *sent, Room::REQUEST).map_err(|cause| unfit(cause.to_string()))?);
        check_kind(call, sent.type_meta()).map_err(unfit)?;
        strays.extend(call.served.endpoint.prune(&mut *sent).map_err(unfit)?);
        report(strays, policy, &call.notes).map_err(unfit)?;
        note_reset(&tree, &mut *sent);
        Ok(sent)
    }

    /// What the endpoint shows of `old`, or a new object, with this configuration applied.
    pub(super) fn applied(
        &self,
        ownership: &mut Ownership,
        old: Option<&dyn Object>,
    ) -> Result<Box<dyn Object>, ApiError> {
        let served = &ownership.call.served;
        let unfit = |why: String| ApiError::bad_request(format_args!("the body cannot be applied: {why}"));
        let (config, repeats) = ownership::read_config(&self.bytes).map_err(unfit)?;
        let (api_version, kind) = served.shown_kind();
        for (field, expected) in [("apiVersion", api_version), ("kind", kind)] {
            if config[field] != expected {
                return Err(unfit(format!("its {field} must be {expected:?}")));
            }
        }
        if config["metadata"]["managedFields"].is_array() {
            // kubectl's users search for this phrase.
            return Err(ApiError::bad_request("metadata.managedFields must be nil"));
        }
        let (tree, entries) = ownership.apply(&config, old)?;
        let mut sent = served.endpoint.blank();
        json::decode_value(&tree, &mut *sent, Room::REQUEST).map_err(misfit)?;
        report(repeats, ownership.options.strays(), &ownership.call.notes).map_err(unfit)?;
        sent.metadata_mut().managed_fields = entries;
        Ok(sent)
    }

    /// Gives the stray fields and, for protobuf, the kind on the envelope.
    fn fill(&self, target: &mut dyn Struct) -> Result<(Vec<Stray>, Option<TypeMeta>), String> {
        if self.format != Format::Protobuf {
            check_bulk(&self.bytes).map_err(|cause| cause.to_string())?;
            return Ok((
                json::decode_into_blank(&self.bytes, target, Room::REQUEST).map_err(|cause| cause.to_string())?,
                None,
            ));
        }
        let envelope = Envelope::parse(&self.bytes).map_err(|cause| cause.to_string())?;
        protobuf::decode_within(envelope.message, target, Room::REQUEST).map_err(|cause| cause.to_string())?;
        Ok((Vec::new(), Some(TypeMeta::new(envelope.api_version, envelope.kind))))
    }
}

/// An empty `managedFields` asks for a reset, as one blank entry does. Once decoded it would look absent.
fn note_reset(tree: &Value, sent: &mut dyn Object) {
    if tree["metadata"]["managedFields"].as_array().is_some_and(Vec::is_empty) {
        sent.metadata_mut().managed_fields = vec![Default::default()];
    }
}

fn without_bom(bytes: Bytes) -> Bytes {
    bytes.strip_prefix("\u{feff}".as_bytes()).map(|rest| bytes.slice_ref(rest)).unwrap_or(bytes)
}

/// For a built-in kind both parts may be left out. A custom object needs them, and its rules judge the `kind`.
fn check_kind(call: &Call, given: &TypeMeta) -> Result<(), String> {
    let ((api_version, kind), is_untyped) = (call.served.shown_kind(), call.served.is_untyped());
    let kind = if is_untyped && !given.kind.is_empty() { &given.kind } else { kind };
    for (field, given, expected) in [("kind", &given.kind, kind), ("apiVersion", &given.api_version, api_version)] {
        if (is_untyped || !given.is_empty()) && given != expected {
            return Err(format!("its {field} is {given:?}, not {expected:?}"));
        }
    }
    Ok(())
}

fn report(strays: Vec<Stray>, policy: Strays, notes: &Notes) -> Result<(), String> {
    let found = strays.iter().map(Stray::to_string);
    match policy {
        // kubectl matches on this phrase.
        Strays::Refuse if !strays.is_empty() => {
            return Err(format!("strict decoding error: {}", Vec::from_iter(found).join(", ")));
        }
        Strays::Warn => notes.warn_all(found),
        Strays::Refuse | Strays::Ignore => {}
    }
    Ok(())
}

fn unusable_patch(error: PatchError) -> ApiError {
    match error {
        PatchError::Malformed(why) => ApiError::bad_request(why),
        PatchError::Inapplicable(why) => {
            ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, "Invalid", why).detailed(|_| {})
        }
        PatchError::TooLarge(why) => ApiError::too_large(why),
        PatchError::Unmergeable(why) => ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "", why),
    }
}
