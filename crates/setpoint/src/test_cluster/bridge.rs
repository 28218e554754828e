//! Carries requests from a test's runtime to the cluster's, and replies back.
//!
//! Only channels cross. So the server never runs on a test's paused clock, and a reply that outlives the cluster
//! ends, where it would otherwise touch the timers of a runtime that is gone.

use bytes::Bytes;
use futures_util::stream;
use http::response::Parts;
use http::{Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use kube::client::Body;
use setpoint_apiserver::LocalService;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tower::{BoxError, ServiceExt, service_fn};

type Frames = mpsc::Sender<Result<Frame<Bytes>, BoxError>>;

/// A client whose requests `service` answers on the runtime that this is called from.
pub(super) fn client(service: LocalService) -> kube::Client {
    let runtime = Handle::current();
    let bridge = service_fn(move |request| {
        let ((send_head, head), (send_frames, mut frames)) = (oneshot::channel(), mpsc::channel(1));
        let service = service.clone();
        runtime.spawn(async move {
            tokio::select! {
                () = relay(service, request, send_head, &send_frames) => {}
                // The caller has given up on the request, or dropped its watch.
                () = send_frames.closed() => {}
            }
        });
        async move {
            let head = head.await.or(Err("the test cluster has stopped"))?;
            let body = StreamBody::new(stream::poll_fn(move |context| frames.poll_recv(context)));
            Ok::<_, BoxError>(Response::from_parts(head, body))
        }
    });
    kube::Client::new(bridge, "default")
}

async fn relay(service: LocalService, request: Request<Body>, head: oneshot::Sender<Parts>, frames: &Frames) {
    let Ok(response) = service.oneshot(request).await;
    let (parts, mut body) = response.into_parts();
    if head.send(parts).is_ok() {
        while let Some(frame) = body.frame().await
            && frames.send(frame).await.is_ok()
        {}
    }
}
