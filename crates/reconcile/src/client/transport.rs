//! What carries a client's requests.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use parking_lot::Mutex;
use tower::{BoxError, Service, ServiceExt};

use super::RequestBody;

pub(super) type ReplyBody = UnsyncBoxBody<Bytes, BoxError>;
type Answer = BoxFuture<'static, Result<Response<ReplyBody>, BoxError>>;

/// Cheap to clone.
#[derive(Clone)]
pub(super) struct Transport(Arc<dyn Fn(Request<RequestBody>) -> Answer + Send + Sync>);

impl Transport {
    pub(super) fn over(client: kube::Client) -> Self {
        Self::direct(tower::service_fn(move |request| {
            let client = client.clone();
            async move { client.send(request).await }
        }))
    }

    /// Without kube's client in between, whose queue and task would take 20 KiB for each simulated node.
    pub(super) fn direct<S, B>(service: S) -> Self
    where
        S: Service<Request<RequestBody>, Response = Response<B>, Error: Into<BoxError>, Future: Send>,
        S: Clone + Send + 'static,
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let service = Mutex::new(service);
        Self(Arc::new(move |request| {
            let boxed = |reply: Response<B>| reply.map(|body| body.map_err(Into::into).boxed_unsync());
            service.lock().clone().oneshot(request).map(move |outcome| outcome.map(boxed).map_err(Into::into)).boxed()
        }))
    }

    pub(super) async fn send(&self, request: Request<RequestBody>) -> Result<Response<ReplyBody>, BoxError> {
        (self.0)(request).await
    }
}
