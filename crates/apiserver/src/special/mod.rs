//! Resources and subresources that answer a question or start an action, and store nothing of their own.

mod access;
mod components;
mod eviction;
mod identity;
mod proxy;
mod reach;
mod token_request;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::StatusCode;
use setpoint_api::authentication::v1::{SelfSubjectReview, TokenReview};
use setpoint_api::authorization::v1::{
    LocalSubjectAccessReview, SelfSubjectAccessReview, SelfSubjectRulesReview, SubjectAccessReview,
};
use setpoint_api::core::v1::{ComponentStatus, Node, Pod, Service, ServiceAccount};
use setpoint_api::meta::v1::TypeMeta;
use setpoint_api::reflect::Struct;
use setpoint_api::table::Resource;
use setpoint_api::{Kind, Object, json};

use crate::admission::{self, OpenNamespace, Operation};
use crate::dispatch::Exchange;
use crate::error::{About, ApiError};
use crate::media::Form;
use crate::notes::Notes;
use crate::registry::Place;
use crate::server::Shared;
use crate::write::{self, WriteOptions};
use crate::{Body, Response, User, render};

/// An authorized request, with a verb that its place offers.
pub(crate) struct Ask {
    pub(crate) server: Arc<Shared>,
    pub(crate) user: User,
    pub(crate) notes: Notes,
    pub(crate) place: Arc<Place>,
    pub(crate) namespace: String,
    pub(crate) name: String,
}

pub(crate) type Answer = for<'a> fn(Ask, Exchange<'a>) -> BoxFuture<'a, Result<Response, ApiError>>;

/// Each with its resource, and its subresource or the empty name.
pub(crate) fn catalog() -> Vec<(&'static Resource, &'static str, Answer)> {
    macro_rules! at {
        ($kind:ty, $subresource:literal, $answer:path $(, $judge:path)?) => {
            (<$kind>::RESOURCE, $subresource, |ask, exchange| Box::pin($answer(ask, exchange $(, $judge)?)))
        };
    }
    vec![
        at!(SubjectAccessReview, "", review, access::of_subject),
        at!(LocalSubjectAccessReview, "", review, access::of_local_subject),
        at!(SelfSubjectAccessReview, "", review, access::of_caller),
        at!(SelfSubjectRulesReview, "", review, access::rules_of_caller),
        at!(SelfSubjectReview, "", review, identity::of_caller),
        at!(TokenReview, "", review, identity::of_token),
        at!(ServiceAccount, "token", token_request::answer),
        at!(ComponentStatus, "", components::read),
        at!(Pod, "eviction", eviction::evict),
        at!(Pod, "log", reach::log),
        at!(Pod, "exec", reach::exec),
        at!(Pod, "attach", reach::attach),
        at!(Pod, "portforward", reach::forward_ports),
        at!(Pod, "proxy", proxy::to_pod),
        at!(Node, "proxy", proxy::to_node),
        at!(Service, "proxy", proxy::to_service),
    ]
}

/// A question that is posted as an object, and comes back with its status filled in.
async fn review<K: Kind>(
    ask: Ask,
    mut exchange: Exchange<'_>,
    judge: impl AsyncFn(&Ask, K) -> Result<K, ApiError>,
) -> Result<Response, ApiError> {
    let form = Form::negotiate(exchange.headers, exchange.query, Form::is_plain)?;
    let (mut sent, options) = ask.read::<K>(&mut exchange, &[]).await?;
    *sent.type_meta_mut() = TypeMeta::default();
    options.credit(&mut sent)?;
    let mut answered = judge(&ask, sent).await?;
    answered.type_meta_mut().clone_from(&ask.place.shown);
    reply(&answered, &ask.place.shown, StatusCode::CREATED, form)
}

fn reply(value: &dyn Struct, type_meta: &TypeMeta, code: StatusCode, form: Form) -> Result<Response, ApiError> {
    Ok(Body::whole(render::value(value, type_meta, form)?).reply(code, form.encoding.media_type()))
}

impl Ask {
    /// The body, in the URL's namespace and as admitted. It may also claim to be in one of its kind's `older` versions.
    async fn read<K: Object + Default>(
        &self,
        exchange: &mut Exchange<'_>,
        older: &[&str],
    ) -> Result<(K, WriteOptions), ApiError> {
        let (sent, options) = self.decode(exchange, older).await?;
        Ok((self.admit(sent, &options, |_| Ok(())).await?, options))
    }

    async fn decode<K: Object + Default>(
        &self,
        exchange: &mut Exchange<'_>,
        older: &[&str],
    ) -> Result<(K, WriteOptions), ApiError> {
        let (mut sent, options) = write::read_unstored::<K>(self, exchange, older).await?;
        let given = std::mem::replace(&mut sent.metadata_mut().namespace, self.namespace.clone());
        if !given.is_empty() && !self.namespace.is_empty() && given != self.namespace {
            return Err(ApiError::bad_request(format_args!("the namespace in the body ({given:?}) is not the URL's")));
        }
        Ok((sent, options))
    }

    /// `complete` runs between mutating and validating admission, where a stored kind has its own rules.
    async fn admit<K: Object + Default>(
        &self,
        sent: K,
        options: &WriteOptions,
        complete: impl FnOnce(&mut K) -> Result<(), ApiError>,
    ) -> Result<K, ApiError> {
        // An eviction or a token counts as new content in its namespace, and a review does not.
        if !self.place.subresource.is_empty() {
            OpenNamespace::find(&self.server, &self.place.resource, &self.namespace, &self.name)?;
        }
        let (request, mut sent) = (self.admission(Operation::Create(options)), Box::new(sent) as Box<dyn Object>);
        admission::mutate(&request, Some(&mut sent)).await?;
        let sent = sent.downcast_mut().ok_or_else(|| ApiError::internal("admission changed the object's kind"))?;
        complete(sent)?;
        admission::validate(&request, Some(&*sent)).await?;
        Ok(std::mem::take(sent))
    }

    /// The options of a connection, as admitted.
    async fn connect<O: Struct + Clone>(&self, asked: O) -> Result<O, ApiError> {
        let mut options = asked.clone();
        admission::connect(&self.admission(Operation::Connect(&asked)), &mut options).await.map(|()| options)
    }

    fn admission<'a>(&'a self, operation: Operation<'a>) -> admission::Request<'a> {
        let Self { server, user, notes, place, namespace, name } = self;
        admission::Request { server, user, notes, place, served: None, namespace, name, operation, old: None }
    }

    /// A stored object, in the URL's namespace if its kind has one.
    fn find<K: Kind>(&self, name: &str) -> Result<K, ApiError> {
        let served = self.server.registry.of::<K>();
        let stored = served.collection().get(if K::RESOURCE.namespaced { &self.namespace } else { "" }, name);
        let stored = stored.ok_or_else(|| ApiError::not_found(About::object(served.resource(), name)))?;
        json::from_slice(stored.json()).map_err(ApiError::internal)
    }
}
