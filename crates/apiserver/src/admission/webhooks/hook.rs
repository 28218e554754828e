//! One webhook: whether it is asked, how, and what its answer or its failure means.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::Value;
use setpoint_api::admission::v1::{AdmissionRequest, AdmissionResponse, AdmissionReview};
use setpoint_api::admissionregistration::v1::{MatchResources, MutatingWebhook, NamedRuleWithOperations};
use setpoint_api::authentication::v1::TokenReview;
use setpoint_api::core::v1::Secret;
use setpoint_api::meta::v1::{Status, TypeMeta};
use setpoint_api::reflect::Room;
use setpoint_api::{RawJson, json, names};

use crate::BoxError;
use crate::admission::Request;
use crate::admission::expressions::{Conditions, Inputs};
use crate::admission::matching::{Criteria, Subject, Target, View};
use crate::error::ApiError;
use crate::outbound::{CallError, Keyring, Webhook};

const V1: &str = "admission.k8s.io/v1";
const V1BETA1: &str = "admission.k8s.io/v1beta1";
pub(super) const JSON_PATCH: &str = "JSONPatch";
/// What the audit annotations of one answer may weigh together. Those beyond it are dropped.
const MAX_ANNOTATION_BYTES: usize = 256 << 10;

pub(super) struct Hook {
    pub(super) name: String,
    pub(super) configuration: String,
    pub(super) is_reinvoked: bool,
    criteria: Criteria,
    conditions: Conditions,
    client: Webhook,
    timeout: Duration,
    /// The `apiVersion` of its reviews.
    review_version: &'static str,
    fails_open: bool,
    /// So that the log has one line for an outage, and not one for each write.
    is_failing: AtomicBool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Mutating,
    Validating,
}

impl Hook {
    pub(super) fn new(configuration: &str, source: MutatingWebhook, keyring: &Keyring) -> Self {
        let version = source.admission_review_versions().iter().find(|name| matches!(name.as_str(), "v1" | "v1beta1"));
        let unnamed = |rule| NamedRuleWithOperations { rule_with_operations: rule, resource_names: Vec::new() };
        Self {
            review_version: if version.is_some_and(|name| name == "v1beta1") { V1BETA1 } else { V1 },
            configuration: configuration.into(),
            is_reinvoked: source.reinvocation_policy.as_deref() == Some("IfNeeded"),
            conditions: Conditions::compile(&source.match_conditions),
            client: Webhook::from(&source.client_config).with_credentials(keyring),
            timeout: Duration::from_secs(source.timeout_seconds.unwrap_or(10).unsigned_abs().into()),
            fails_open: source.failure_policy.as_deref() == Some("Ignore"),
            is_failing: AtomicBool::new(false),
            criteria: Criteria::new(&MatchResources {
                resource_rules: source.rules.into_iter().map(unnamed).collect(),
                exclude_resource_rules: Vec::new(),
                match_policy: source.match_policy,
                namespace_selector: source.namespace_selector,
                object_selector: source.object_selector,
            }),
            name: source.name,
        }
    }

    /// What it is to be shown, if it is to be asked.
    pub(super) async fn select(&self, subject: &mut Subject<'_>) -> Result<Option<(Target, Arc<View>)>, ApiError> {
        let Some(target) = self.criteria.select(subject)? else { return Ok(None) };
        let (request, view) = (subject.request, subject.view(&target).await?);
        if !self.conditions.is_empty() {
            let asked = json::to_value(&view.request);
            let inputs = Inputs { object: &view.object, old_object: &view.old_object, request: &asked };
            match self.conditions.are_met(request, inputs).await {
                Ok(true) => {}
                Err(cause) if !self.fails_open => return Err(request.forbid(subject.object, cause)),
                Ok(false) | Err(_) => return Ok(None),
            }
        }
        Ok(Some((target, view)))
    }

    /// Gives its patch, which is a JSON list or empty. `None` if it failed, and its policy is to ignore that.
    pub(super) async fn ask(
        &self,
        request: &Request<'_>,
        view: &View,
        role: Role,
    ) -> Result<Option<Vec<u8>>, ApiError> {
        let response = match self.call(request, view, role).await {
            Ok(response) => response,
            Err(cause) => return self.fail(&cause).map(|()| None),
        };
        self.is_failing.store(false, Ordering::Relaxed);
        request.notes.warn_all(response.warnings);
        let mut room = MAX_ANNOTATION_BYTES;
        for (key, value) in response.audit_annotations {
            let key = format!("{}/{key}", self.name);
            if let (Ok(()), Some(left)) = (names::qualified_name(&key), room.checked_sub(key.len() + value.len())) {
                room = left;
                request.notes.annotate(&key, value);
            }
        }
        match response.allowed {
            true => Ok(Some(response.patch.0)),
            false => Err(self.denial(response.status.map(|status| *status).unwrap_or_default())),
        }
    }

    async fn call(&self, request: &Request<'_>, view: &View, role: Role) -> Result<AdmissionResponse, BoxError> {
        request.notes.calls_out();
        let (uid, raw) =
            (uuid::Uuid::new_v4().to_string(), |value: &Value| RawJson::parse(value.to_string().as_bytes()));
        let asked = AdmissionRequest {
            uid: uid.clone(),
            object: raw(&view.object)?,
            old_object: raw(&view.old_object)?,
            ..view.request.clone()
        };
        let type_meta = TypeMeta::new(self.review_version, "AdmissionReview");
        let body = json::to_vec(&AdmissionReview { type_meta, request: Some(asked.into()), response: None });
        let reply = self.client.post(request.server, body, self.timeout).await.map_err(|error| match error {
            CallError::Status { code, quoted } => format!("it answered {code}: {}", quote(request, quoted)),
            other => other.to_string(),
        })?;
        let mut review = AdmissionReview::default();
        json::decode_within(&reply, &mut review, Room::REQUEST)
            .map_err(|cause| format!("its reply is no AdmissionReview: {}", quote(request, cause)))?;
        Ok(checked(review, self.review_version, &uid, role)?)
    }

    fn fail(&self, cause: &dyn Display) -> Result<(), ApiError> {
        if !self.fails_open {
            // Clients and their users match on this phrase.
            return Err(ApiError::internal(format_args!("failed calling webhook {:?}: {cause}", self.name)));
        }
        if !self.is_failing.swap(true, Ordering::Relaxed) {
            tracing::warn!(webhook = self.name, cause = ?cause.to_string(), "writes are passing a webhook that fails");
        }
        Ok(())
    }

    /// The webhook's own status, except that it cannot pass for a success.
    fn denial(&self, mut status: Status) -> ApiError {
        // Clients and their users match on this phrase.
        let denied = format!("admission webhook {:?} denied the request", self.name);
        status.message = match (&*status.message, &*status.reason) {
            ("", "") => format!("{denied} without explanation"),
            ("", why) | (why, _) => format!("{denied}: {why}"),
        };
        if ["", "Success"].contains(&&*status.status) {
            status.status = "Failure".into();
        }
        status.code = if status.code > 999 { 500 } else { status.code.max(400) };
        ApiError(Box::new(Status { type_meta: TypeMeta::new("v1", "Status"), ..status }))
    }
}

/// Text that may repeat what a webhook was sent. It goes to the log, so it is held back if that was a secret.
pub(super) fn quote(request: &Request, text: impl Display) -> String {
    match request.is::<Secret>() || request.is::<TokenReview>() {
        true => "(withheld, since it may repeat a secret)".into(),
        false => format!("{:?}", text.to_string()),
    }
}

/// The response, if it keeps to the protocol.
fn checked(review: AdmissionReview, version: &str, uid: &str, role: Role) -> Result<AdmissionResponse, String> {
    let mut response = *review.response.ok_or("its reply has no response")?;
    let (has_patch, patch_type) = (!response.patch.0.is_empty(), response.patch_type.as_deref());
    // The older review has none of these duties.
    if version == V1 {
        if review.type_meta != TypeMeta::new(V1, "AdmissionReview") {
            return Err(format!("its reply must have the kind AdmissionReview and the apiVersion {V1}"));
        }
        if response.uid != uid {
            return Err(format!("its response must have the request's uid, {uid}"));
        }
        if role == Role::Validating && (has_patch || patch_type.is_some()) {
            return Err("a validating webhook cannot return a patch or a patchType".into());
        }
        if has_patch != patch_type.is_some() {
            return Err("its response must have both a patch and a patchType, or neither".into());
        }
        if response.allowed && patch_type.is_some_and(|given| given != JSON_PATCH) {
            return Err(format!("its patchType must be {JSON_PATCH}"));
        }
    }
    if has_patch && response.allowed && role == Role::Mutating {
        type Operations = Option<Vec<std::collections::BTreeMap<String, serde::de::IgnoredAny>>>;
        let operations: Operations =
            serde_json::from_slice(&response.patch.0).or(Err("its patch is not a JSON list of operations"))?;
        if operations.is_none_or(|operations| operations.is_empty()) {
            response.patch.0.clear();
        }
    }
    Ok(response)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;
    use setpoint_api::ByteString;

    use super::*;

    fn review(version: &str, response: Value) -> AdmissionReview {
        json::from_value(json!({"apiVersion": version, "kind": "AdmissionReview", "response": response})).unwrap()
    }

    #[test]
    fn only_the_newer_review_is_held_to_the_protocol() {
        let (mutating, validating) = (Role::Mutating, Role::Validating);
        for (claimed, role, response, fault) in [
            (V1BETA1, mutating, json!({"uid": "1"}), "apiVersion"),
            (V1, mutating, json!({"uid": "2"}), "uid"),
            (V1, mutating, json!({"uid": "1", "patch": "W10="}), "both"),
            (V1, mutating, json!({"uid": "1", "patchType": JSON_PATCH}), "both"),
            (V1, mutating, json!({"uid": "1", "allowed": true, "patch": "W10=", "patchType": "Merge"}), "must be JSON"),
            (V1, validating, json!({"uid": "1", "patch": "W10=", "patchType": JSON_PATCH}), "cannot return a patch"),
        ] {
            let error = checked(review(claimed, response.clone()), V1, "1", role).unwrap_err();
            assert!(error.contains(fault), "{response}: {error}");
            assert!(checked(review(claimed, response), V1BETA1, "1", role).is_ok());
        }
        assert!(checked(review(V1BETA1, Value::Null), V1BETA1, "1", mutating).is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_accepted_patch_is_empty_or_has_operations(patch in r#"\[?(\{\}|\{"op":1\}|null|[,\[\]1]){0,2}\]?"#) {
            let mut review = review(V1BETA1, json!({"allowed": true}));
            review.response.as_mut().unwrap().patch = ByteString(patch.into());
            if let Some(patch) = checked(review, V1BETA1, "", Role::Mutating).ok().map(|response| response.patch.0) {
                prop_assert!(patch.is_empty() || serde_json::from_slice::<Value>(&patch).unwrap()[0].is_object());
            }
        }
    }
}
