//! A runtime's socket, with answers that a test gives.

use std::collections::HashMap;
use std::convert::Infallible;
use std::future::ready;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use setpoint_grpc::{frame, unframe};
use tempfile::TempDir;
use tokio::net::UnixListener;
use tokio::task::{JoinHandle, JoinSet};

use crate::grpc::Call;
use crate::{CgroupDriver, Cri};

/// gRPC's code, and a message as it is sent.
pub(super) type Refusal = (u16, &'static str);
type Handler = Box<dyn FnMut(&[u8]) -> Result<Bytes, Refusal> + Send>;
type Handlers = Arc<Mutex<HashMap<&'static str, Handler>>>;

pub(super) struct Mock {
    folder: TempDir,
    handlers: Handlers,
}

impl Mock {
    /// With the systemd driver, the client leaves this host's cgroups alone.
    pub(super) fn new() -> (Self, Cri) {
        let mock = Self { folder: tempfile::tempdir().unwrap(), handlers: Arc::default() };
        let cri = Cri::new(&format!("unix://{}/socket", mock.folder.path().display())).unwrap();
        (mock, cri.with_cgroup_driver(CgroupDriver::Systemd))
    }

    /// Aborting the task closes its connections.
    pub(super) fn listen(&self) -> JoinHandle<()> {
        let (path, handlers) = (self.folder.path().join("socket"), self.handlers.clone());
        let _ = std::fs::remove_file(&path);
        let listener = UnixListener::bind(path).unwrap();
        tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                let handlers = handlers.clone();
                let service = hyper::service::service_fn(move |request| answer(handlers.clone(), request));
                connections
                    .spawn(http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(socket), service));
            }
        })
    }

    pub(super) fn on<C: Call + Default>(
        &self,
        mut handler: impl FnMut(C) -> Result<C::Reply, Refusal> + Send + 'static,
    ) {
        let handler = move |body: &[u8]| handler(unframe(body).unwrap()).map(|reply| frame(&reply));
        self.handlers.lock().insert(C::METHOD, Box::new(handler));
    }
}

async fn answer(
    handlers: Handlers,
    request: Request<Incoming>,
) -> Result<Response<http_body_util::combinators::BoxBody<Bytes, Infallible>>, Infallible> {
    let (head, body) = request.into_parts();
    let (method, body) = (head.uri.path().rsplit('/').next().unwrap(), body.collect().await.unwrap().to_bytes());
    let outcome = handlers.lock().get_mut(method).map_or(Err((12, "unknown method")), |handler| handler(&body));
    Ok(match outcome {
        Ok(reply) => {
            let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
            Response::new(Full::new(reply).with_trailers(ready(Some(Ok(trailers)))).boxed())
        }
        Err((code, message)) => {
            let response = Response::builder().header("grpc-status", code).header("grpc-message", message);
            response.body(Full::default().boxed()).unwrap()
        }
    })
}
