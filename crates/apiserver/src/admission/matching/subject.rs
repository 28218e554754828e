//! A write as webhooks and policies see it.

use std::sync::{Arc, OnceLock};

use serde_json::Value;
use setpoint_api::admission::v1::AdmissionRequest;
use setpoint_api::batch::v1::Job;
use setpoint_api::core::v1::Namespace;
use setpoint_api::meta::v1::{DeleteOptions, TypeMeta};
use setpoint_api::{Map, Object, RawJson, Untyped, json};

use super::Target;
use crate::admission::{Operation, Request};
use crate::error::ApiError;

/// One write at one moment. It remembers its views, so it is made anew when the object changes.
pub(crate) struct Subject<'a> {
    pub(crate) request: &'a Request<'a>,
    pub(crate) object: Option<&'a dyn Object>,
    /// Whether `object` is of the stored kind, and not of the one that the URL shows.
    is_stored: bool,
    equivalents: OnceLock<Vec<Target>>,
    views: Vec<Arc<View>>,
}

/// A write in one version.
pub(crate) struct View {
    /// Without its `uid` and its objects.
    pub(crate) request: AdmissionRequest,
    /// Null in a deletion. In a connection, its options.
    pub(crate) object: Value,
    /// Null in a create or a connection.
    pub(crate) old_object: Value,
}

impl<'a> Subject<'a> {
    /// With what [`crate::admission::mutate`] is given.
    pub(crate) fn sent(request: &'a Request<'a>, sent: Option<&'a dyn Object>) -> Self {
        Self { request, object: sent, is_stored: false, equivalents: OnceLock::new(), views: Vec::new() }
    }

    /// With what [`crate::admission::validate`] is given.
    pub(crate) fn accepted(request: &'a Request<'a>, new: Option<&'a dyn Object>) -> Self {
        let creates = matches!(request.operation, Operation::Create(_));
        let is_stored = request.served.is_some_and(|served| !(creates && served.is_action));
        Self { is_stored, ..Self::sent(request, new) }
    }

    /// Empty while a name is yet to be generated.
    pub(crate) fn name(&self) -> &'a str {
        match self.object {
            Some(object) if self.request.name.is_empty() => &object.metadata().name,
            _ => self.request.name,
        }
    }

    /// A Namespace counts as being in itself.
    pub(crate) fn namespace(&self) -> &'a str {
        if self.request.is::<Namespace>() { self.name() } else { self.request.namespace }
    }

    /// Those of the new object and of the old one, where there is one.
    pub(super) fn labels(&self) -> impl Iterator<Item = &'a Map<String>> {
        static NONE: Map<String> = Map::new();
        // A Scale does not show its object's labels.
        let is_scale = self.request.place.subresource == "scale";
        let of = |object: Option<&'a dyn Object>, is_stored| {
            object.map(|object| if is_stored && is_scale { &NONE } else { &object.metadata().labels })
        };
        of(self.object, self.is_stored).into_iter().chain(of(self.request.old, true))
    }

    pub(super) fn equivalents(&self) -> &[Target] {
        self.equivalents.get_or_init(|| Target::equivalents(self.request))
    }

    /// It fails if a conversion does.
    pub(crate) async fn view(&mut self, target: &Target) -> Result<Arc<View>, ApiError> {
        if let Some(known) = self.views.iter().find(|view| view.request.resource == target.resource) {
            return Ok(known.clone());
        }
        let (request, object, old_object) = (self.review(target)?, self.object(target), self.old_object(target));
        let view = Arc::new(View { request, object: object.await?, old_object: old_object.await? });
        self.views.push(view.clone());
        Ok(view)
    }

    async fn object(&self, target: &Target) -> Result<Value, ApiError> {
        let request = self.request;
        let shown = match (self.object, request.operation) {
            (_, Operation::Connect(options)) => return Ok(json::to_value(options)),
            (None, _) => return Ok(Value::Null),
            (Some(new), _) if self.is_stored => target.show(request, new.clone_object()).await?,
            (Some(sent), _) => {
                let mut sent = sent.clone_object();
                // Its defaults leave a note for its rules there, which holds only as long as no patch is made.
                if request.is::<Job>() && request.old.is_none() {
                    sent.metadata_mut().generation = 0;
                }
                Target::requested(request).convert(request, sent, target).await?
            }
        };
        Ok(json::to_value(&*shown))
    }

    async fn old_object(&self, target: &Target) -> Result<Value, ApiError> {
        let request = self.request;
        let Some(mut old) = request.old.map(Object::clone_object) else { return Ok(Value::Null) };
        // A deletion reads a custom object as it was stored, perhaps under an older schema.
        let custom = request.served.and_then(|served| served.custom.as_ref());
        if let (Operation::Delete(_), Some(custom), Some(old)) =
            (request.operation, custom, old.downcast_mut::<Untyped>())
        {
            custom.conform(old);
        }
        Ok(json::to_value(&*target.show(request, old).await?))
    }

    fn review(&self, target: &Target) -> Result<AdmissionRequest, ApiError> {
        let (request, requested) = (self.request, Target::requested(self.request));
        let of_kind = |kind| TypeMeta::new("meta.k8s.io/v1", kind);
        let options = match request.operation {
            Operation::Create(options) => json::to_vec(&options.as_given(of_kind("CreateOptions"))),
            Operation::Update(options) => json::to_vec(&options.as_given(of_kind("UpdateOptions"))),
            Operation::Delete(options) => {
                let (asked, found) = (options.grace_period_seconds, request.served.zip(request.old));
                let granted = found.and_then(|(served, old)| served.stored().grace_period(old, asked));
                let (type_meta, grace_period_seconds) = (of_kind("DeleteOptions"), granted.or(asked));
                json::to_vec(&DeleteOptions { type_meta, grace_period_seconds, ..options.clone() })
            }
            Operation::Connect(_) => b"null".into(),
        };
        Ok(AdmissionRequest {
            kind: target.kind(),
            resource: target.resource.clone(),
            sub_resource: request.place.subresource.into(),
            request_kind: Some(requested.kind().into()),
            request_resource: Some(requested.resource.into()),
            request_sub_resource: request.place.subresource.into(),
            name: self.name().into(),
            namespace: self.namespace().into(),
            operation: request.operation.name().into(),
            user_info: request.user.info(),
            dry_run: Some(request.is_dry_run()),
            options: RawJson::parse(&options).map_err(ApiError::internal)?,
            ..AdmissionRequest::default()
        })
    }
}
