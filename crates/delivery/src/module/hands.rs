//! All that is done for a Module in its namespace, with the rights of its ServiceAccount.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Map, Value, json};
use setpoint_api::core::v1::Secret;
use setpoint_reconcile::{Client, Error, Method, Query, Resource};

use super::CONTROLLER;
use super::inputs::Inputs;
use super::job::{self, HOSTNAME, Run};
use super::names::{INPUTS_LABEL, LABEL, Names};
use super::outputs::{OutputError, Outputs, Published};
use super::spec::Spec;
use crate::address::{Address, metadata};
use crate::secret::Data;

const LOCK_INFO: &str = "app.terraform.io/lock-info";

pub(super) struct Hands<'a> {
    pub(super) client: &'a Client,
    pub(super) names: &'a Names,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum HandsError {
    #[error(transparent)]
    Api(#[from] Error),
    #[error(transparent)]
    Outputs(#[from] OutputError),
    #[error("the {0} is not this Module's")]
    Foreign(String),
    #[error("the {0}, which has the state, is gone; restore it, or start afresh with a new Module")]
    NoState(String),
    #[error("the {0}, which has what was last applied, is gone; change the spec to destroy with what it says now")]
    NoInputs(String),
}

impl HandsError {
    /// What to tell the user. The error is one that passes by itself.
    pub(super) fn into_message(self) -> Result<String, Error> {
        match self {
            Self::Api(error) if !matches!(error.code(), Some(400 | 403 | 413 | 422)) => Err(error),
            lasting => Ok(lasting.to_string()),
        }
    }
}

impl Hands<'_> {
    /// No pod of the Module may be running. `ended` is the uid of the Job that this one replaces.
    pub(super) async fn start(
        &self,
        spec: &Spec,
        run: &Run,
        inputs: Option<&Inputs>,
        ended: Option<&str>,
        had_state: bool,
    ) -> Result<(), HandsError> {
        // Tofu would begin with an empty one, and make everything a second time.
        let state = self.names.state();
        if had_state && self.client.get_metadata(&state.resource, &state.key).await?.is_none() {
            return Err(HandsError::NoState(state.to_string()));
        }
        let keys = match inputs.filter(|inputs| inputs.edition == run.edition) {
            Some(inputs) => self.store(inputs).await?,
            None => {
                let address = self.names.secret(&run.edition.secret);
                let kept = self.client.get::<Secret>(&address.key).await?;
                let kept = kept.ok_or_else(|| HandsError::NoInputs(address.to_string()))?;
                kept.data.iter().map(|(key, _)| key.clone()).collect()
            }
        };
        self.free_stale_lock().await?;
        if let Some(uid) = ended {
            self.names.job().delete(self.client, uid).await?;
        }
        let job = job::manifest(self.names, spec, run, keys.iter().map(String::as_str));
        Ok(self.create(&self.names.job(), &job).await?)
    }

    /// Returns the keys of the Secret.
    async fn store(&self, inputs: &Inputs) -> Result<Vec<String>, Error> {
        let (name, address) = (&inputs.edition.secret, self.names.secret(&inputs.edition.secret));
        if self.client.get_metadata(&address.resource, &address.key).await?.is_none() {
            let metadata = self.names.metadata(name, INPUTS_LABEL);
            let secret = json!({"metadata": metadata, "immutable": true, "data": encoded(inputs.data())});
            self.create(&address, &secret).await?;
        }
        Ok(inputs.data().map(|(key, _)| key.to_owned()).collect())
    }

    /// Since no pod runs, a lock that one took is stale. Anyone else's stays.
    async fn free_stale_lock(&self) -> Result<(), Error> {
        let address = self.names.lock();
        let Some(mut lease) = address.get(self.client).await?.filter(is_held_by_a_job) else { return Ok(()) };
        lease["spec"]["holderIdentity"] = Value::Null;
        lease["metadata"]["annotations"].as_object_mut().and_then(|all| all.remove(LOCK_INFO));
        // With the version that was read, so this fails if another has taken the lock since.
        address.replace(self.client, CONTROLLER, &lease).await.map(drop)
    }

    /// Reads the outputs from the state, and writes the sensitive ones to their Secret.
    pub(super) async fn publish(&self) -> Result<Published, HandsError> {
        let address = self.names.state();
        let state = self.client.get::<Secret>(&address.key).await?;
        let state = state.and_then(|state| Some(state.data.get("tfstate")?.0.clone()));
        let state = state.ok_or_else(|| HandsError::NoState(address.to_string()))?;
        let outputs = tokio::task::spawn_blocking(move || Outputs::of(&state)).await;
        let Outputs { plain, sensitive } = outputs.map_err(|error| Error::Reply(error.to_string()))??;
        self.write_sensitive(&sensitive).await?;
        let secret = if sensitive.is_empty() { String::new() } else { self.names.outputs().key.name().into() };
        Ok(Published { plain, secret })
    }

    async fn write_sensitive(&self, outputs: &Data) -> Result<(), HandsError> {
        let address = self.names.outputs();
        let data = encoded(outputs.iter().map(|(name, value)| (name.as_str(), value.as_slice())));
        let is_own = |secret: &Value| secret["metadata"]["labels"][LABEL] == self.names.key.name();
        match (address.get(self.client).await?, outputs.is_empty()) {
            (Some(secret), true) if is_own(&secret) => address.delete(self.client, metadata(&secret, "uid")).await?,
            (_, true) => {}
            (None, false) => {
                let metadata = self.names.metadata(address.key.name(), LABEL);
                self.create(&address, &json!({"metadata": metadata, "data": data})).await?;
            }
            (Some(secret), false) if !is_own(&secret) => return Err(HandsError::Foreign(address.to_string())),
            (Some(before), false) => {
                let mut secret = before.clone();
                secret["data"] = data;
                secret["metadata"]["ownerReferences"] = self.names.owners();
                if secret != before {
                    address.replace(self.client, CONTROLLER, &secret).await?;
                }
            }
        }
        Ok(())
    }

    /// Deletes the Secrets of inputs but those `in_use`.
    ///
    /// The one to destroy with is `guarded`: it has no owner, since a foreground deletion takes dependents first.
    pub(super) async fn tidy(&self, in_use: &[String], guarded: Option<&String>) -> Result<(), Error> {
        let labels = format!("{INPUTS_LABEL}={}", self.names.key.name());
        let labels = labels.parse().map_err(|_| Error::Request(format!("{labels} is no selector")))?;
        let query = Query { labels, ..Query::in_namespace(self.names.key.namespace()) };
        for secret in self.client.list_metadata(&Resource::of::<Secret>(), &query).await? {
            let (address, secret) = (self.names.secret(&secret.metadata.name), &secret.metadata);
            let is_guarded = guarded == Some(&secret.name);
            if !in_use.contains(&secret.name) {
                address.delete(self.client, &secret.uid).await?;
            } else if is_guarded != secret.owner_references.is_empty() {
                let owners = if is_guarded { Value::Null } else { self.names.owners() };
                address.merge(self.client, CONTROLLER, &json!({"metadata": {"ownerReferences": owners}})).await?;
            }
        }
        Ok(())
    }

    /// The state goes only if it `is_destroyed`, and so empty.
    pub(super) async fn leave(&self, is_destroyed: bool) -> Result<(), Error> {
        self.tidy(&[], None).await?;
        for address in [self.names.state(), self.names.lock()].iter().filter(|_| is_destroyed) {
            if let Some(object) = self.client.get_metadata(&address.resource, &address.key).await? {
                address.delete(self.client, &object.metadata.uid).await?;
            }
        }
        Ok(())
    }

    async fn create(&self, address: &Address, body: &Value) -> Result<(), Error> {
        let url = address.resource.url(address.key.namespace(), &[], &[("fieldManager", CONTROLLER)])?;
        self.client.send(Method::POST, &url, Some(("application/json", body.to_string().into()))).await.map(drop)
    }
}

fn encoded<'a>(data: impl Iterator<Item = (&'a str, &'a [u8])>) -> Value {
    Map::from_iter(data.map(|(key, value)| (key.to_owned(), BASE64_STANDARD.encode(value).into()))).into()
}

fn is_held_by_a_job(lease: &Value) -> bool {
    let info = lease["metadata"]["annotations"][LOCK_INFO].as_str().unwrap_or_default();
    let info: Value = serde_json::from_str(info).unwrap_or_default();
    info["Who"].as_str().and_then(|who| who.rsplit_once('@')).is_some_and(|(_, host)| host == HOSTNAME)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_lock_that_a_job_took_is_freed() {
        let held = |info: &str| is_held_by_a_job(&json!({"metadata": {"annotations": {LOCK_INFO: info}}}));
        let infos = [r#"{"Who":"@setpoint-module"}"#, r#"{"Who":"setpoint-module@laptop"}"#, "{", ""];
        assert_eq!(infos.map(held), [true, false, false, false]);
    }
}
