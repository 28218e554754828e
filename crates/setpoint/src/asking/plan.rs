//! Applies manifests to a sandbox that holds a copy of the cluster.

use setpoint_delivery::Preview;
use setpoint_explain::plan::{Replica, Subject, Trial};
use setpoint_reconcile::Client;

use super::{AskError, Cluster, conclude, sandbox};
use crate::apply::{self, Target};
use crate::files::blocking;
use crate::tasks::Tasks;
use crate::{Error, flags};

/// Leaves the sandbox's roles in `roles`, for the caller to stop.
pub(crate) async fn plan(flags: flags::Plan, roles: &mut Tasks) -> Result<(), Error> {
    let manifests = blocking(move || apply::read(&flags.filename)).await?;
    let cluster = Cluster::reach(&flags.asking).await?;
    let targets = apply::resolve(manifests, cluster.discovery.clone(), &cluster.namespace)?;
    let changes = Vec::from_iter(targets.iter().map(|target| (subject_of(target), target.body())));
    let mut preview = Preview::survey(&cluster.client, &cluster.discovery, &changes).await.map_err(AskError::from)?;
    let subjects = Vec::from_iter(changes.into_iter().map(|(subject, _)| subject).chain(preview.involved()));
    let mut replica = Replica::take(&cluster.client, &cluster.discovery, &subjects).await.map_err(AskError::from)?;
    let sandbox = sandbox::start(std::mem::take(&mut replica.objects), roles).await?;
    let trying = async {
        preview.begin(&sandbox).await?;
        let mut trial = Trial::begin(sandbox.clone(), replica, &cluster.namespace, preview.played()).await?;
        for target in targets {
            try_one(target, &sandbox, &mut trial).await?;
            preview.define(&sandbox).await?;
        }
        preview.finish(&sandbox, &mut trial).await?;
        trial.finish().await
    };
    let forecast = tokio::select! {
        forecast = trying => forecast.map_err(AskError::from)?,
        error = roles.failure() => return Err(error),
    };
    conclude(flags.answering.output, forecast.converges(), forecast.to_json(), |style| forecast.to_text(style))
}

fn subject_of(target: &Target) -> Subject {
    Subject { resource: target.resource.clone(), kind: target.kind().into(), key: target.key.clone() }
}

async fn try_one(mut target: Target, sandbox: &Client, trial: &mut Trial) -> Result<(), setpoint_explain::Error> {
    let is_served = async || {
        Ok::<_, setpoint_explain::Error>(
            sandbox.discover().await?.resources.iter().any(|it| it.resource == target.resource),
        )
    };
    if !Replica::can_hold(&target.resource) || (target.is_custom() && !is_served().await?) {
        trial.cannot_foresee(format!("anything about {}, whose kind a sandbox cannot serve", target.label()));
        return Ok(());
    }
    if Replica::disarm(target.body_mut()) {
        trial.cannot_foresee(format!("the conversion webhook of {}", target.key));
    }
    let before = match target.get(sandbox).await {
        Err(error) if error.is_not_found() => None,
        found => Some(found?),
    };
    let after = apply::store(&target, sandbox).await;
    trial.record(&subject_of(&target), before.as_ref(), after.as_ref().map(|(_, stored)| stored).map_err(Clone::clone));
    Ok(())
}
