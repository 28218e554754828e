//! Health and metrics of the controllers or the scheduler, when they run alone.

use std::net::SocketAddr;
use std::sync::Arc;

use http::Method;
use http::request::Parts;
use setpoint_port::reply::{self, Refusal, Response};
use setpoint_port::{Port, Right, Routes, SelfSigned, TlsError};
use setpoint_reconcile::Client;
use setpoint_telemetry::metrics;
use tokio::net::TcpListener;

use crate::flags::RolePort;
use crate::listen::{self, ListenError};
use crate::tasks::Tasks;
use crate::{Error, console};

const METRICS: &str = "/metrics";

#[derive(Debug, thiserror::Error)]
pub(crate) enum PortError {
    /// The API server's advice would mislead here, where 0 means no port.
    #[error(
        "port {} is in use on {}\n  Stop the program that holds it, or pick another with --secure-port (0 for none).",
        .0.port(), .0.ip()
    )]
    InUse(SocketAddr),
    #[error("cannot set up TLS for --secure-port: {0}\n  Check the files of --tls-cert-file and --client-ca-file.")]
    Tls(#[from] TlsError),
}

/// Opens the port, if the flags ask for one. `client` has no fence, so that a standby can check callers too.
pub(crate) fn start(flags: &RolePort, client: Client, tasks: &mut Tasks) -> Result<(), Error> {
    let Some(address) = flags.address() else { return Ok(()) };
    let settings = flags.tls.settings()?;
    let (listener, _) = listen::listen(address, None).map_err(|error| match error {
        ListenError::InUse(address) => Error::from(PortError::InUse(address)),
        other => other.into(),
    })?;
    let listener = TcpListener::from_std(listener).map_err(Error::System)?;
    let own =
        SelfSigned { key: None, names: vec!["localhost".into(), listen::local_address(address.ip()).to_string()] };
    let (port, stop) = (Port::new(listener, &settings, own).map_err(PortError::Tls)?, tasks.token());
    tasks.spawn("the port for health and metrics", async move {
        stop.run_until_cancelled(port.serve(&client, Arc::new(Endpoints))).await;
    });
    console::say(format_args!("Health and metrics are at https://{address}."));
    Ok(())
}

struct Endpoints;

impl Routes for Endpoints {
    fn right<'a>(&'a self, head: &'a Parts) -> Option<Right<'a>> {
        (head.uri.path() == METRICS).then_some(Right::Get(METRICS))
    }

    async fn answer(self: &Arc<Self>, head: &Parts) -> Result<Response, Refusal> {
        match head.uri.path() {
            _ if head.method != Method::GET => Err(Refusal::wrong_method(&head.method)),
            // A role that fails ends the process, and a standby is as ready as it can be.
            "/healthz" | "/livez" | "/readyz" => Ok(reply::whole(reply::TEXT, "ok")),
            METRICS => Ok(reply::whole(metrics::CONTENT_TYPE, metrics::process_text())),
            _ => Err(Refusal::missing("this role serves only /healthz, /livez, /readyz and /metrics")),
        }
    }
}
