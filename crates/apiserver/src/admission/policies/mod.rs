//! ValidatingAdmissionPolicy.
//!
//! A [`Policy`] has expressions, and each of its [`Binding`]s says where they apply, with which [`params`], and what a
//! failure leads to. A write is judged once for each binding and parameter, and a [`Report`] gathers the results.

mod authors;
mod index;
mod params;
mod policy;
mod report;

use std::sync::Arc;

pub(super) use authors::check_author;
pub(crate) use index::Policies;
use index::{Binding, Bound};
use policy::{Circumstances, Policy};
use report::Report;
use serde_json::Value as Json;
use setpoint_api::core::v1::Namespace;
use setpoint_api::{Object, json};

use super::Request;
use super::expressions::{Evaluator, Inputs};
use super::matching::{Subject, Target, View};
use crate::BoxError;
use crate::error::{About, ApiError};

/// By group. A policy cannot stand in the way of its own repair, nor of finding out who may do what.
const EXEMPT: [(&str, &[&str]); 3] = [
    ("admissionregistration.k8s.io", &["validatingadmissionpolicies", "validatingadmissionpolicybindings"]),
    ("authentication.k8s.io", &["selfsubjectreviews", "tokenreviews"]),
    (
        "authorization.k8s.io",
        &["localsubjectaccessreviews", "selfsubjectaccessreviews", "selfsubjectrulesreviews", "subjectaccessreviews"],
    ),
];

pub(super) async fn validate(request: &Request<'_>, new: Option<&dyn Object>) -> Result<(), ApiError> {
    let resource = &request.place.resource;
    let is_exempt = || EXEMPT.iter().any(|(group, all)| resource.group == *group && all.contains(&&*resource.plural));
    let Some(policies) = request.server.policies.in_force().filter(|_| !request.user.is_server() && !is_exempt())
    else {
        return Ok(());
    };
    Box::pin(async {
        let (subject, evaluator) = (Subject::accepted(request, new), Evaluator::new(request));
        let mut trial = Trial { subject, evaluator, report: Report::new(request.notes), shown: None, namespace: None };
        for bound in policies.iter() {
            trial.apply_policy(bound).await;
            trial.report.publish_annotations(&bound.policy);
        }
        trial.report.verdict(About::object(resource, request.name_of(new)))
    })
    .await
}

/// One write, on its way through the policies.
struct Trial<'a> {
    subject: Subject<'a>,
    evaluator: Evaluator<'a>,
    report: Report<'a>,
    /// The view that was used last, with the value of `request`.
    shown: Option<(Arc<View>, Json)>,
    /// The value of `namespaceObject`, once a policy has needed it.
    namespace: Option<Json>,
}

impl Trial<'_> {
    async fn apply_policy(&mut self, Bound { policy, bindings }: &Bound) {
        let target = match policy.criteria.select(&self.subject) {
            Ok(Some(target)) => target,
            Ok(None) => return,
            Err(cause) => return self.report.unusable(policy, None, cause),
        };
        let source = match params::Source::of(self.subject.request.server, policy).await {
            Ok(source) => source,
            Err(cause) => return self.report.unusable(policy, None, cause),
        };
        for binding in bindings {
            if let Err(cause) = self.apply_binding(policy, binding, source.as_ref(), &target).await {
                self.report.unusable(policy, Some(binding), cause);
            }
        }
    }

    async fn apply_binding(
        &mut self,
        policy: &Policy,
        binding: &Binding,
        source: Option<&params::Source>,
        target: &Target,
    ) -> Result<(), BoxError> {
        if binding.criteria.select(&self.subject)?.is_none() {
            return Ok(());
        }
        let Some((source, wanted)) = source.zip(binding.params.as_ref()) else {
            return Ok(self.judge(policy, binding, target, &Json::Null).await?);
        };
        for stored in source.select(wanted, self.subject.namespace())? {
            self.judge(policy, binding, target, &source.read(&stored).await?).await?;
        }
        Ok(())
    }

    async fn judge(
        &mut self,
        policy: &Policy,
        binding: &Binding,
        target: &Target,
        params: &Json,
    ) -> Result<(), ApiError> {
        let (request, view) = (self.subject.request, self.subject.view(target).await?);
        let expressions = policy.expressions(&request.server.offload).await;
        if expressions.reads_namespace && self.namespace.is_none() {
            self.namespace = Some(namespace_of(request)?);
        }
        self.shown.take_if(|(known, _)| !Arc::ptr_eq(known, &view));
        let (_, review) = self.shown.get_or_insert_with(|| (view.clone(), json::to_value(&view.request)));
        let inputs = Inputs { object: &view.object, old_object: &view.old_object, request: review };
        let circumstances = Circumstances { params, namespace: self.namespace.as_ref().unwrap_or(&Json::Null) };
        let judgment = self.evaluator.run(inputs, |scope| expressions.judge(scope, circumstances)).await;
        self.report.add(policy, binding, judgment);
        Ok(())
    }
}

/// The value of `namespaceObject`, which has no kind, owners or field managers.
fn namespace_of(request: &Request) -> Result<Json, ApiError> {
    if !request.place.resource.namespaced {
        return Ok(Json::Null);
    }
    let namespaces = request.server.registry.of::<Namespace>();
    let stored = namespaces.collection().get("", request.namespace);
    let stored = stored.ok_or_else(|| ApiError::not_found(About::object(namespaces.resource(), request.namespace)))?;
    let mut namespace: Namespace = json::from_slice(stored.json()).map_err(ApiError::internal)?;
    let metadata = &mut namespace.metadata;
    (namespace.type_meta, metadata.owner_references, metadata.managed_fields) = Default::default();
    Ok(json::to_value(&namespace))
}
