//! Custom objects between the version that they are stored in and the one that a client uses.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use setpoint_api::apiextensions::v1::{ConversionRequest, ConversionReview, CustomResourceSubresources};
use setpoint_api::meta::v1::TypeMeta;
use setpoint_api::reflect::Room;
use setpoint_api::{RawJson, Untyped, json, names};
use setpoint_kinds::Endpoint;
use setpoint_kinds::custom::{Definition, Part};
use setpoint_store::{Object, Revision};
use tokio_util::sync::CancellationToken;

use crate::BoxError;
use crate::error::ApiError;
use crate::outbound::Webhook;
use crate::server::Shared;

const WEBHOOK_TIMEOUT: Duration = Duration::from_secs(30);
const OBJECTS_PER_REVIEW: usize = 100;

/// A stretch of a definition's life in which its objects look the same.
pub(crate) struct Era {
    /// What was written from this revision on is already pruned and defaulted as it should be.
    pub(crate) since: Revision,
    /// Watches end with it, so that their clients list afresh.
    pub(crate) ended: CancellationToken,
    pub(super) is_cleaning: AtomicBool,
}

impl Era {
    pub(super) fn new(since: Revision) -> Self {
        Self { since, ended: CancellationToken::new(), is_cleaning: AtomicBool::new(false) }
    }

    pub(super) fn end(&self) {
        self.ended.cancel();
    }
}

/// What all endpoints of one definition share.
pub(crate) struct Custom {
    pub(super) rules: Arc<Definition>,
    /// The stored definition. A write commits only while it is unchanged.
    pub(crate) record: Arc<Object>,
    pub(crate) era: Arc<Era>,
    /// The `apiVersion` in which objects are written.
    pub(super) storage_version: String,
    /// Each `apiVersion`, served or not, with its subresources.
    pub(super) versions: Vec<(String, CustomResourceSubresources)>,
    pub(crate) is_terminating: bool,
    /// With the `apiVersion` of the reviews that it takes.
    pub(super) webhook: Option<(Webhook, String)>,
}

impl Custom {
    /// Served or not.
    pub(crate) fn api_versions(&self) -> impl Iterator<Item = &str> {
        self.versions.iter().map(|(api_version, _)| api_version.as_str())
    }

    /// `None` if there is no such version.
    pub(crate) fn subresources(&self, api_version: &str) -> Option<&CustomResourceSubresources> {
        self.versions.iter().find(|(known, _)| known == api_version).map(|(_, subresources)| subresources)
    }

    /// A version's own endpoint, whether or not that is served.
    pub(crate) fn endpoint_in(&self, api_version: &str) -> Option<Arc<dyn Endpoint>> {
        self.subresources(api_version)?;
        Some(self.rules.endpoint(api_version.split_once('/')?.1, Part::Whole))
    }

    pub(crate) fn has_webhook(&self) -> bool {
        self.webhook.is_some()
    }

    /// Brings an object in line with the present schema of its own version.
    pub(crate) fn conform(&self, object: &mut Untyped) {
        self.rules.prune(object);
        self.rules.apply_defaults(object);
    }

    pub(crate) async fn for_storage(&self, server: &Shared, object: &mut Untyped) -> Result<(), ApiError> {
        if object.type_meta.api_version != self.storage_version {
            self.convert(server, std::slice::from_mut(object), &self.storage_version).await?;
            self.rules.apply_defaults(object);
        }
        Ok(())
    }

    /// Converts those `objects` that are not in `api_version`.
    pub(crate) async fn convert(
        &self,
        server: &Shared,
        objects: &mut [Untyped],
        api_version: &str,
    ) -> Result<(), ApiError> {
        let mut foreign = Vec::from_iter(objects.iter_mut().filter(|it| it.type_meta.api_version != api_version));
        for batch in foreign.chunks_mut(OBJECTS_PER_REVIEW) {
            if let Some((webhook, review_version)) = &self.webhook {
                ask(server, webhook, review_version, batch, api_version).await.map_err(|cause| {
                    let message = format_args!("conversion webhook for {} failed: {cause}", self.record.name());
                    ApiError::new(http::StatusCode::INTERNAL_SERVER_ERROR, "", message)
                })?;
            }
            for object in batch {
                object.type_meta.api_version = api_version.into();
                self.rules.prune(object);
            }
        }
        Ok(())
    }
}

async fn ask(
    server: &Shared,
    webhook: &Webhook,
    review_version: &str,
    objects: &mut [&mut Untyped],
    api_version: &str,
) -> Result<(), BoxError> {
    let uid = uuid::Uuid::new_v4().to_string();
    let sent = objects.iter().map(|object| RawJson::parse(&json::to_vec(&**object))).collect::<Result<_, _>>()?;
    let request = ConversionRequest { uid: uid.clone(), desired_api_version: api_version.into(), objects: Some(sent) };
    let type_meta = TypeMeta::new(review_version, "ConversionReview");
    let review = ConversionReview { type_meta, request: Some(Box::new(request)), response: None };
    let reply = webhook.post(server, json::to_vec(&review), WEBHOOK_TIMEOUT).await?;

    let mut review = ConversionReview::default();
    json::decode_within(&reply, &mut review, Room::REQUEST)?;
    let response = review.response.ok_or("its reply has no response")?;
    // The older review has no such duty.
    if response.uid != uid && !review_version.ends_with("beta1") {
        return Err(format!("its reply is for the request {:?}, not {uid:?}", response.uid).into());
    }
    if response.result.status != "Success" {
        return Err(format!("its result is {:?}: {}", response.result.status, response.result.message).into());
    }
    if response.converted_objects().len() != objects.len() {
        return Err(format!("it returned {} objects for {}", response.converted_objects().len(), objects.len()).into());
    }
    objects.iter_mut().zip(response.converted_objects()).try_for_each(|(object, raw)| take(object, raw, api_version))
}

/// Of the metadata, a webhook may change only labels and annotations.
fn take(object: &mut Untyped, converted: &RawJson, api_version: &str) -> Result<(), BoxError> {
    let mut new = Untyped::default();
    json::decode_within(converted.as_str().as_bytes(), &mut new, Room::REQUEST)?;
    for (field, given, expected) in [
        ("apiVersion", &new.type_meta.api_version, api_version),
        ("kind", &new.type_meta.kind, &object.type_meta.kind),
        ("name", &new.metadata.name, &object.metadata.name),
        ("namespace", &new.metadata.namespace, &object.metadata.namespace),
        ("uid", &new.metadata.uid, &object.metadata.uid),
    ] {
        if given != expected {
            return Err(format!("it returned an object whose {field} is {given:?}, not {expected:?}").into());
        }
    }
    for (key, value) in &new.metadata.labels {
        let checked = names::qualified_name(key).and_then(|()| names::label_value(value));
        checked.map_err(|why| format!("it returned the label {key:?}: {why}"))?;
    }
    for key in new.metadata.annotations.keys() {
        names::qualified_name(&key.to_lowercase())
            .map_err(|why| format!("it returned the annotation {key:?}: {why}"))?;
    }
    (object.metadata.labels, object.metadata.annotations) = (new.metadata.labels, new.metadata.annotations);
    object.content = new.content;
    Ok(())
}
