//! The way in for roles that run in the server's own process.

use std::convert::Infallible;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{Request, Response};

use crate::body::RequestBody;
use crate::dispatch::Origin;
use crate::{ApiServer, Body, BoxError, User, dispatch};

/// The API as a service for one user. Its requests are authorized like any others.
#[derive(Clone)]
pub struct LocalService {
    server: ApiServer,
    user: User,
}

impl ApiServer {
    /// A service whose every request is from `user`, whatever its headers say.
    pub fn service_for(&self, user: User) -> LocalService {
        LocalService { server: self.clone(), user }
    }
}

impl<B> tower::Service<Request<B>> for LocalService
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let origin = Origin::Inside(self.user.clone());
        dispatch::answer(self.server.0.clone(), origin, request.map(RequestBody::new)).map(Ok).boxed()
    }
}
