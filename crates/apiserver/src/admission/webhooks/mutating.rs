//! The mutating webhooks, which are asked in turn.
//!
//! If one changes the object, the built-in plugins run a second time. So do the webhooks that ask for it, if the
//! object has changed since they were asked. There is no third round.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};

use super::hook::{Hook, JSON_PATCH, Role};
use super::{Draft, Hooks, hooks_for};
use crate::admission::matching::{Subject, Target, View};
use crate::admission::{Operation, Request};
use crate::error::ApiError;

/// How far the mutating plugins have come with one write.
#[derive(Default)]
pub(in crate::admission) struct Rounds {
    begun: u8,
    /// The same for both rounds, so that positions in it stand for webhooks.
    hooks: Option<Hooks>,
    /// What the webhooks left of the object in the first round, if they changed it.
    left: Option<Vec<u8>>,
    /// Those that want a second call, and have seen the object as it is.
    current: Vec<usize>,
    /// Those that want a second call, and are due one.
    due: BTreeSet<usize>,
}

impl Rounds {
    /// Whether another round is needed, which then begins.
    pub(in crate::admission) fn begin(&mut self) -> bool {
        self.begun += 1;
        self.begun == 1 || (self.begun == 2 && self.left.is_some())
    }

    fn note_change(&mut self) {
        self.due.extend(self.current.drain(..));
    }

    async fn run(&mut self, hooks: Hooks, request: &Request<'_>, mut draft: Draft<'_>) -> Result<(), ApiError> {
        let is_second = self.begun > 1;
        if is_second && self.left.take() != Some(draft.json()) {
            self.note_change();
        }
        let mut is_changed = false;
        for (index, hook) in hooks.iter().enumerate() {
            if is_second && !self.due.contains(&index) {
                continue;
            }
            let Some((target, view, patch)) = self.ask(index, hook, request, &draft).await? else { continue };
            let mutated = match patch.is_empty() {
                true => Ok(false),
                false => draft.patch(request, &hook.name, (&target, &view), &patch).await,
            };
            self.record(request, index, hook, matches!(mutated, Ok(true)), &patch);
            if mutated? {
                is_changed = true;
                self.note_change();
            }
            self.current.extend(hook.is_reinvoked.then_some(index));
        }
        self.left = (is_changed && !is_second).then(|| draft.json());
        Ok(())
    }

    /// `None` if the webhook is not concerned. One whose failure is ignored has no patch.
    async fn ask(
        &self,
        index: usize,
        hook: &Hook,
        request: &Request<'_>,
        draft: &Draft<'_>,
    ) -> Result<Option<(Target, Arc<View>, Vec<u8>)>, ApiError> {
        let (operation, sent) = match draft {
            Draft::Nothing => (request.operation, None),
            Draft::Object(sent) => (request.operation, Some(&***sent)),
            Draft::Options(options) => (Operation::Connect(&**options), None),
        };
        let request = &Request { operation, ..*request };
        let Some((target, view)) = hook.select(&mut Subject::sent(request, sent)).await? else { return Ok(None) };
        let answer = hook.ask(request, &view, Role::Mutating).await;
        let patch = answer.inspect_err(|_| self.record(request, index, hook, false, &[]))?;
        if patch.is_none() {
            request.notes.annotate(&self.key("failed-open.mutation", index), &hook.name);
        }
        Ok(Some((target, view, patch.unwrap_or_default())))
    }

    fn record(&self, request: &Request, index: usize, hook: &Hook, mutated: bool, patch: &[u8]) {
        let (notes, configuration, webhook) = (request.notes, &hook.configuration, &hook.name);
        if notes.is_audited() {
            let outcome = json!({"configuration": configuration, "webhook": webhook, "mutated": mutated});
            notes.annotate(&self.key("mutation", index), outcome.to_string());
        }
        // A patch may hold a Secret's value.
        if let Some(Ok(patch)) = notes.audits_bodies().then(|| serde_json::from_slice::<Value>(patch)) {
            let change =
                json!({"configuration": configuration, "webhook": webhook, "patch": patch, "patchType": JSON_PATCH});
            notes.annotate(&self.key("patch", index), change.to_string());
        }
    }

    fn key(&self, topic: &str, index: usize) -> String {
        format!("{topic}.webhook.admission.k8s.io/round_{}_index_{index}", self.begun - 1)
    }
}

/// The webhooks' part in the present round.
pub(in crate::admission) async fn mutate(
    request: &Request<'_>,
    draft: Draft<'_>,
    rounds: &mut Rounds,
) -> Result<(), ApiError> {
    if rounds.hooks.is_none() {
        rounds.hooks = hooks_for(request, &request.server.webhooks.mutating)?;
    }
    match rounds.hooks.clone() {
        Some(hooks) => Box::pin(rounds.run(hooks, request, draft)).await,
        None => Ok(()),
    }
}
