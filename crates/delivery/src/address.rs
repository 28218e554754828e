//! One object of any kind, and the requests that controllers make for it.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use setpoint_reconcile::{Client, Error, Key, Method, Reply, Resource};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Address {
    pub(crate) resource: Resource,
    pub(crate) kind: String,
    pub(crate) key: Key,
}

/// An object, as a status names it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Reference {
    pub(crate) api_version: String,
    pub(crate) kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) namespace: String,
    pub(crate) name: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Real,
    DryRun,
}

impl Address {
    /// `namespace` counts only if the resource has them.
    pub(crate) fn new(resource: &Resource, kind: &str, namespace: &str, name: &str) -> Self {
        let key = Key::new(if resource.namespaced { namespace } else { "" }, name);
        Self { resource: resource.clone(), kind: kind.into(), key }
    }

    pub(crate) fn reference(&self) -> Reference {
        let (namespace, name) = (self.key.namespace().into(), self.key.name().into());
        Reference { api_version: self.resource.api_version(), kind: self.kind.clone(), namespace, name }
    }

    pub(crate) async fn get(&self, client: &Client) -> Result<Option<Value>, Error> {
        match client.send(Method::GET, &self.resource.object_path(&self.key)?, None).await {
            Err(error) if error.is_not_found() => Ok(None),
            reply => decode(reply?).map(Some),
        }
    }

    /// A server-side apply, which takes the fields in `body` from any other manager.
    pub(crate) async fn apply(&self, client: &Client, manager: &str, body: &Value, mode: Mode) -> Result<Value, Error> {
        let dry_run = if mode == Mode::DryRun { "All" } else { "" };
        let options =
            [("fieldManager", manager), ("force", "true"), ("fieldValidation", "Strict"), ("dryRun", dry_run)];
        self.send(client, Method::PATCH, "", &options, ("application/apply-patch+yaml", body)).await
    }

    pub(crate) async fn merge(&self, client: &Client, manager: &str, patch: &Value) -> Result<Value, Error> {
        self.send(client, Method::PATCH, "", &[("fieldManager", manager)], ("application/merge-patch+json", patch))
            .await
    }

    pub(crate) async fn replace(&self, client: &Client, manager: &str, body: &Value) -> Result<Value, Error> {
        self.send(client, Method::PUT, "", &[("fieldManager", manager)], ("application/json", body)).await
    }

    /// The dry run of creating `body` in `namespace`, for the faults that it has in itself.
    pub(crate) async fn try_create(&self, client: &Client, namespace: &str, body: &Value) -> Result<(), Error> {
        let url = self.resource.url(namespace, &[], &[("dryRun", "All"), ("fieldValidation", "Strict")])?;
        match client.send(Method::POST, &url, Some(("application/json", body.to_string().into_bytes()))).await {
            Err(error) if !error.is_conflict() => Err(self.redact(error)),
            _ => Ok(()),
        }
    }

    /// Replaces the whole status of the object with `uid`, whatever else has changed in it.
    pub(crate) async fn set_status(&self, client: &Client, uid: &str, status: &Value) -> Result<Value, Error> {
        let patch = json!([
            {"op": "test", "path": "/metadata/uid", "value": uid},
            {"op": "add", "path": "/status", "value": status},
        ]);
        self.send(client, Method::PATCH, "status", &[], ("application/json-patch+json", &patch)).await
    }

    /// Adds or removes a finalizer of `object`, unless that has changed meanwhile. Gives it as it is then.
    pub(crate) async fn hold(
        &self,
        client: &Client,
        object: Value,
        finalizer: &str,
        holds: bool,
    ) -> Result<Value, Error> {
        let all = object["metadata"]["finalizers"].as_array().map_or(&[][..], Vec::as_slice);
        if all.iter().any(|it| it == finalizer) == holds {
            return Ok(object);
        }
        let others = all.iter().filter(|it| *it != finalizer).cloned();
        let finalizers = Vec::from_iter(others.chain(holds.then(|| finalizer.into())));
        let patch =
            json!({"metadata": {"resourceVersion": metadata(&object, "resourceVersion"), "finalizers": finalizers}});
        self.merge(client, "", &patch).await
    }

    /// Deletes the object with `uid`, and then its dependents. It is no error if that is gone already.
    pub(crate) async fn delete(&self, client: &Client, uid: &str) -> Result<(), Error> {
        let options = json!({"preconditions": {"uid": uid}, "propagationPolicy": "Background"});
        match self.send(client, Method::DELETE, "", &[], ("application/json", &options)).await {
            Err(error) if !error.is_not_found() && !error.is_conflict() => Err(error),
            _ => Ok(()),
        }
    }

    async fn send(
        &self,
        client: &Client,
        method: Method,
        subresource: &str,
        options: &[(&str, &str)],
        (media_type, body): (&'static str, &Value),
    ) -> Result<Value, Error> {
        let below = [self.key.name(), subresource];
        let url =
            self.resource.url(self.key.namespace(), &below[..1 + usize::from(!subresource.is_empty())], options)?;
        decode(
            client
                .send(method, &url, Some((media_type, body.to_string().into_bytes())))
                .await
                .map_err(|error| self.redact(error))?,
        )
    }

    fn redact(&self, error: Error) -> Error {
        if self.resource.group.is_empty() && self.resource.plural == "secrets" { withhold_values(error) } else { error }
    }
}

/// A server repeats the values that it refuses, and more people may read a status than a Secret.
pub(crate) fn withhold_values(mut error: Error) -> Error {
    if let Error::Refused(status) = &mut error
        && matches!(status.code, 400 | 422 | 500)
    {
        let causes = status.details.iter().flat_map(|details| &details.causes).filter(|it| !it.field.is_empty());
        let fields = String::from_iter(causes.take(3).map(|cause| format!(" {} ({}),", cause.field, cause.reason)));
        let fields = if fields.is_empty() { fields } else { format!(" for{fields}") };
        status.message =
            format!("it is refused{fields} in words that are withheld, as they may have a Secret's values");
    }
    error
}

fn decode(reply: Reply) -> Result<Value, Error> {
    serde_json::from_slice(reply.bytes()).map_err(|error| Error::Reply(error.to_string()))
}

/// A string in an object's metadata; empty if there is none.
pub(crate) fn metadata<'a>(object: &'a Value, field: &str) -> &'a str {
    object["metadata"][field].as_str().unwrap_or_default()
}

/// Such as `ConfigMap shop/flags`.
impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.kind, self.key)
    }
}
