//! The `healthCheckNodePort` of each Service, where a load balancer asks whether this node has endpoints.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode};
use hyper_util::rt::TokioIo;
use setpoint_reconcile::Key;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::services::HealthCheck;

const MOST_CONNECTIONS: usize = 64;
const LONGEST_CONNECTION: Duration = Duration::from_secs(5);
const LARGEST_REQUEST: usize = 16 * 1024;
const RETRY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct HealthPorts(BTreeMap<Key, Open>);

struct Open {
    port: u16,
    local_endpoints: Arc<AtomicUsize>,
    _listeners: JoinSet<()>,
}

impl HealthPorts {
    /// Opens, updates or closes a Service's port on `addresses`.
    pub(super) fn set(&mut self, service: &Key, check: Option<HealthCheck>, addresses: &[IpAddr]) {
        let held = self.0.remove(service);
        let Some(HealthCheck { port, local_endpoints: count }) = check else { return };
        let open = held.filter(|open| open.port == port).unwrap_or_else(|| {
            let local_endpoints = Arc::new(AtomicUsize::new(count));
            let listen = |address: &IpAddr| serve((*address, port).into(), service.clone(), local_endpoints.clone());
            Open { port, _listeners: addresses.iter().map(listen).collect(), local_endpoints }
        });
        open.local_endpoints.store(count, Ordering::Relaxed);
        self.0.insert(service.clone(), open);
    }
}

async fn serve(at: SocketAddr, service: Key, local_endpoints: Arc<AtomicUsize>) {
    let mut told = false;
    let listener = loop {
        match TcpListener::bind(at).await {
            Ok(listener) => break listener,
            Err(_) if told => {}
            Err(error) => tracing::warn!(%service, %at, %error, "cannot open a healthCheckNodePort; trying again"),
        }
        told = true;
        tokio::time::sleep(RETRY).await;
    };
    let mut connections = JoinSet::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(RETRY).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        if connections.len() < MOST_CONNECTIONS {
            let (service, count) = (service.clone(), local_endpoints.clone());
            let answer = service_fn(move |_| {
                std::future::ready(Ok::<_, Infallible>(report(&service, count.load(Ordering::Relaxed))))
            });
            let mut builder = http1::Builder::new();
            builder.keep_alive(false).max_buf_size(LARGEST_REQUEST);
            let connection = builder.serve_connection(TokioIo::new(stream), answer);
            connections.spawn(tokio::time::timeout(LONGEST_CONNECTION, connection));
        }
    }
}

fn report(service: &Key, local_endpoints: usize) -> Response<String> {
    let body = serde_json::json!({
        "service": {"namespace": service.namespace(), "name": service.name()},
        "localEndpoints": local_endpoints,
        "serviceProxyHealthy": true,
    });
    let mut response = Response::new(format!("{body}\n"));
    *response.status_mut() = if local_endpoints > 0 { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    response.headers_mut().insert("content-type", hyper::header::HeaderValue::from_static("application/json"));
    response.headers_mut().insert("x-load-balancing-endpoint-weight", local_endpoints.into());
    response
}
