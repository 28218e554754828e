//! The validating webhooks, which are all asked at once.

use futures_util::future::join_all;
use setpoint_api::Object;

use super::hook::Role;
use super::{Hooks, hooks_for};
use crate::admission::Request;
use crate::admission::matching::Subject;
use crate::error::ApiError;

/// Of several refusals the first in the webhooks' order counts, whichever came sooner.
pub(in crate::admission) async fn validate(request: &Request<'_>, new: Option<&dyn Object>) -> Result<(), ApiError> {
    match hooks_for(request, &request.server.webhooks.validating)? {
        Some(hooks) => Box::pin(ask_all(hooks, Subject::accepted(request, new))).await,
        None => Ok(()),
    }
}

async fn ask_all(hooks: Hooks, mut subject: Subject<'_>) -> Result<(), ApiError> {
    let (request, mut calls) = (subject.request, Vec::new());
    for hook in &*hooks {
        let Some((_, view)) = hook.select(&mut subject).await? else { continue };
        let index = calls.len();
        calls.push(async move {
            if hook.ask(request, &view, Role::Validating).await?.is_none() {
                let key = format!("failed-open.validating.webhook.admission.k8s.io/round_0_index_{index}");
                request.notes.annotate(&key, &hook.name);
            }
            Ok(())
        });
    }
    join_all(calls).await.into_iter().collect()
}
