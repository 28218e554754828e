//! Admission: what may change or refuse a write, once its sender is known to have the right.
//!
//! [`mutate`] runs on what a client has sent, after its defaults and before its kind's rules. [`validate`] runs on
//! what those rules have accepted. Every create, update, deletion and connection passes both.

mod built_in;
mod certificates;
mod config;
mod expressions;
mod lifecycle;
mod matching;
mod node_restriction;
mod owners;
mod plugins;
mod pod_security;
mod policies;
pub(crate) mod quota;
mod webhooks;

use std::sync::Arc;

pub(crate) use built_in::Decoded;
pub(crate) use lifecycle::OpenNamespace;
pub use node_restriction::is_reserved_label;
pub use plugins::Admission;
pub(crate) use plugins::Plugin;
pub(crate) use policies::Policies;
use setpoint_api::meta::v1::DeleteOptions;
use setpoint_api::reflect::Struct;
use setpoint_api::{Kind, Object};
pub(crate) use webhooks::Webhooks;
use webhooks::{Draft, Rounds};

use crate::User;
use crate::error::{About, ApiError};
use crate::notes::Notes;
use crate::registry::{Place, Served};
use crate::server::{Call, Shared};
use crate::write::WriteOptions;

/// The circumstances of one write.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub(crate) server: &'a Arc<Shared>,
    pub(crate) user: &'a User,
    pub(crate) notes: &'a Notes,
    pub(crate) place: &'a Place,
    /// `None` where nothing is stored, as for a review or an eviction.
    pub(crate) served: Option<&'a Arc<Served>>,
    pub(crate) namespace: &'a str,
    /// From the URL, so a create has none.
    pub(crate) name: &'a str,
    pub(crate) operation: Operation<'a>,
    /// In an update or a deletion: the object, as the stored kind.
    pub(crate) old: Option<&'a dyn Object>,
}

/// A patch counts as the create or update that it comes to.
#[derive(Clone, Copy)]
pub(crate) enum Operation<'a> {
    Create(&'a WriteOptions),
    Update(&'a WriteOptions),
    Delete(&'a DeleteOptions),
    /// With options such as `PodExecOptions`.
    Connect(&'a (dyn Struct + Sync)),
}

/// Changes `sent`, which is of the kind that the URL shows, or refuses it. A deletion has none.
pub(crate) async fn mutate(request: &Request<'_>, mut sent: Option<&mut Box<dyn Object>>) -> Result<(), ApiError> {
    let mut rounds = Rounds::default();
    while rounds.begin() {
        mutate_once(request, sent.as_deref_mut(), &mut rounds).await?;
    }
    Ok(())
}

async fn mutate_once(
    request: &Request<'_>,
    mut sent: Option<&mut Box<dyn Object>>,
    rounds: &mut Rounds,
) -> Result<(), ApiError> {
    for &plugin in &request.server.config.admission.running {
        match (plugin, sent.as_deref_mut()) {
            (Plugin::AlwaysDeny, sent) => deny(request, sent.map(|sent| &**sent))?,
            (Plugin::NodeRestriction, sent) => node_restriction::check(request, sent.map(|sent| &**sent)).await?,
            (Plugin::MutatingAdmissionWebhook, sent) => {
                webhooks::mutate(request, sent.map_or(Draft::Nothing, Draft::Object), rounds).await?;
            }
            (_, Some(sent)) => built_in::mutate(plugin, request, &mut **sent).await?,
            (_, None) => {}
        }
    }
    Ok(())
}

/// Has the last word on `new`. That is of the stored kind, or else what was posted to act or to ask.
pub(crate) async fn validate(request: &Request<'_>, new: Option<&dyn Object>) -> Result<(), ApiError> {
    if let Some(new) = new {
        policies::check_author(request, new).await?;
    }
    for &plugin in &request.server.config.admission.running {
        match (plugin, new) {
            (Plugin::AlwaysDeny, new) => deny(request, new)?,
            (Plugin::PodSecurity, Some(new)) => pod_security::validate(request, new).await?,
            (Plugin::ValidatingAdmissionWebhook, new) => webhooks::validate(request, new).await?,
            (Plugin::OwnerReferencesPermissionEnforcement, Some(new)) => owners::validate(request, new).await?,
            (
                Plugin::CertificateApproval | Plugin::CertificateSigning | Plugin::CertificateSubjectRestriction,
                Some(new),
            ) => certificates::validate(plugin, request, new).await?,
            (Plugin::ValidatingAdmissionPolicy, new) => policies::validate(request, new).await?,
            (_, Some(new)) => built_in::validate(plugin, request, new)?,
            (_, None) => {}
        }
    }
    Ok(())
}

/// AlwaysDeny. It spares only what the server needs to start.
fn deny(request: &Request, object: Option<&dyn Object>) -> Result<(), ApiError> {
    if request.user.is_server() { Ok(()) } else { Err(request.forbid(object, "AlwaysDeny refuses every write")) }
}

/// Both steps, for a connection. `options` are the request's at first, and only webhooks change them.
pub(crate) async fn connect(request: &Request<'_>, options: &mut (dyn Struct + Sync)) -> Result<(), ApiError> {
    let mut rounds = Rounds::default();
    while request.server.config.admission.runs(Plugin::MutatingAdmissionWebhook) && rounds.begin() {
        webhooks::mutate(request, Draft::Options(options), &mut rounds).await?;
    }
    validate(&Request { operation: Operation::Connect(options), ..*request }, None).await
}

/// Both steps, for a deletion.
pub(crate) async fn permit(request: &Request<'_>) -> Result<(), ApiError> {
    mutate(request, None).await?;
    validate(request, None).await
}

impl<'a> Request<'a> {
    pub(crate) fn of(call: &'a Call, operation: Operation<'a>, old: Option<&'a dyn Object>) -> Self {
        let Call { server, user, notes, served, namespace, name } = call;
        Self { server, user, notes, place: &served.place, served: Some(served), namespace, name, operation, old }
    }

    /// Whether the resource in its URL is that of the built-in kind `K`.
    pub(crate) fn is<K: Kind>(&self) -> bool {
        self.place.resource.is::<K>()
    }

    pub(crate) fn is_dry_run(&self) -> bool {
        match self.operation {
            Operation::Create(options) | Operation::Update(options) => options.dry_run,
            Operation::Delete(options) => !options.dry_run.is_empty(),
            Operation::Connect(_) => false,
        }
    }

    /// The name that a refusal of `object` gives.
    pub(crate) fn name_of<'o>(&'o self, object: Option<&'o dyn Object>) -> &'o str {
        let names = object.map(|object| [&*object.metadata().name, &object.metadata().generate_name]);
        [self.name].into_iter().chain(names.into_iter().flatten()).find(|name| !name.is_empty()).unwrap_or_default()
    }

    pub(crate) fn forbid(&self, object: Option<&dyn Object>, why: impl std::fmt::Display) -> ApiError {
        ApiError::forbidden(About::object(&self.place.resource, self.name_of(object)), why)
    }
}
