//! A rollback that is asked for by an annotation, as in manifests from the beta versions of the API.

use setpoint_reconcile::{Note, Write};

use super::plan::Plan;
use super::{revision, template};

/// The revision to go back to; zero for the one before the latest.
pub(super) const ROLLBACK_TO: &str = "deprecated.deployment.rollback.to";

/// The update that answers the request and removes it, if there is one. It waits while the Deployment is paused.
pub(super) fn requested(plan: &Plan<'_>) -> Option<Write> {
    let deployment = plan.deployment;
    let asked: i64 =
        deployment.metadata.annotations.get(ROLLBACK_TO).filter(|_| !deployment.spec.paused)?.parse().ok()?;
    let mut history = Vec::from_iter(plan.members().map(|member| member.set));
    history.sort_by_key(|set| revision::of(set));
    let target = match asked {
        0 => history.iter().rev().nth(1).filter(|set| revision::of(set) > 0),
        _ => history.iter().find(|set| revision::of(set) == asked),
    };
    let mut changed = deployment.clone();
    changed.metadata.annotations.remove(ROLLBACK_TO);
    let note = match target {
        None => {
            let which = if asked == 0 { "earlier revision".into() } else { format!("revision {asked}") };
            Note::warning(
                deployment,
                "DeploymentRollbackRevisionNotFound",
                format!("There is no {which} to go back to"),
            )
        }
        Some(set) if template::is_of(set, deployment) => {
            let message = format!("Revision {} has the present template", revision::of(set));
            Note::warning(deployment, "DeploymentRollbackTemplateUnchanged", message)
        }
        Some(set) => {
            changed.spec.template.clone_from(&set.spec.template);
            changed.spec.template.metadata.labels.remove(template::HASH_LABEL);
            changed.metadata.annotations.retain(|key, _| !revision::is_inherited(key));
            changed.metadata.annotations.extend(revision::inherited(&set.metadata.annotations));
            Note::normal(deployment, "DeploymentRollback", format!("Rolled back to revision {}", revision::of(set)))
        }
    };
    Some(Write::update(changed).on_success(note))
}
