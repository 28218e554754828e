//! Requests that go to whichever server is in use, and end when it is left.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::Request;
use http_body::{Body, Frame};
use tokio_util::sync::WaitForCancellationFutureOwned;
use tower::BoxError;

use super::RequestBody;
use super::connect::Transports;
use super::doors::{Door, Doors};

const LEFT: &str = "it stopped answering, and another is in use now";

/// `pick` chooses the credentials.
pub(super) fn client(doors: &Arc<Doors>, pick: fn(Transports) -> kube::Client, namespace: &str) -> kube::Client {
    let doors = doors.clone();
    let service = tower::service_fn(move |request: Request<RequestBody>| {
        let doors = doors.clone();
        async move {
            let Door { left, transports, .. } = doors.current();
            let reply = left.run_until_cancelled(pick(transports).send(request)).await.ok_or(LEFT)?;
            if !reply.as_ref().is_ok_and(|reply| !reply.status().is_server_error()) {
                doors.doubt();
            }
            Ok::<_, BoxError>(reply?.map(|body| Cut { body, left: Box::pin(left.cancelled_owned()), doors }))
        }
    });
    kube::Client::new(service, namespace)
}

/// A server that has lost its power closes nothing, so a watch would wait for it.
struct Cut {
    body: RequestBody,
    left: Pin<Box<WaitForCancellationFutureOwned>>,
    /// Kept, so that the probes go on for as long as any reply does.
    doors: Arc<Doors>,
}

impl Body for Cut {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        match Pin::new(&mut self.body).poll_frame(context) {
            Poll::Pending => self.left.as_mut().poll(context).map(|()| Some(Err(LEFT.into()))),
            ready => ready.map_err(|error| {
                self.doors.doubt();
                error.into()
            }),
        }
    }
}
