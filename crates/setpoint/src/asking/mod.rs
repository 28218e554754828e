//! `why`, `plan`, `history`, `undo` and `console`, which are clients of a cluster with their caller's own rights.

mod history;
mod naming;
mod page;
mod plan;
mod sandbox;
mod why;

use std::io::{self, IsTerminal};
use std::path::PathBuf;

pub(crate) use history::{history, undo};
use kube::config::Kubeconfig;
pub(crate) use page::console;
pub(crate) use plan::plan;
use serde_json::Value;
use setpoint_explain::Style;
use setpoint_reconcile::{Client, Connection, Discovery};
pub(crate) use why::why;

use crate::flags::{Asking, Output};
use crate::{Error, console};

#[derive(Debug, thiserror::Error)]
pub(crate) enum AskError {
    #[error("cannot use the kubeconfig: {0}\n  Set KUBECONFIG, or give --kubeconfig and --context.")]
    Kubeconfig(String),
    #[error("cannot ask the cluster what it serves: {0}\n  Check that it runs, and that kubectl reaches it.")]
    Discovery(setpoint_reconcile::Error),
    #[error("the cluster has no kind {0:?}\n  Give a name from `kubectl api-resources`.")]
    UnknownKind(String),
    #[error("{0:?} names no object\n  Give KIND/NAME, such as deployment/web.")]
    NoName(String),
    #[error("the namespace {0:?} {1}\n  Give one from `kubectl get namespaces`, or -A.")]
    Namespace(String, setpoint_api::names::NameError),
    #[error("{}", Vec::from_iter(.0.to_string().lines().map(console::inert)).join("\n"))]
    Explain(#[from] setpoint_explain::Error),
    #[error(transparent)]
    Console(#[from] setpoint_console::Error),
}

struct Cluster {
    client: Client,
    discovery: Discovery,
    context: String,
    namespace: String,
}

impl Cluster {
    async fn reach(flags: &Asking) -> Result<Self, AskError> {
        let unusable = |cause: &dyn std::fmt::Display| AskError::Kubeconfig(console::inert(&cause.to_string()));
        let file = flags.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from);
        let mut file = file.map_err(|cause| unusable(&cause))?;
        let name = flags.context.clone().or(file.current_context.take()).unwrap_or_default();
        let context = file.contexts.iter().find(|it| it.name == name).and_then(|it| it.context.clone());
        let context = context.ok_or_else(|| unusable(&format_args!("it has no context {name:?}")))?;
        file.current_context = Some(name.clone());
        if flags.as_user.is_some() {
            let user = file.auth_infos.iter_mut().find(|it| Some(&it.name) == context.user.as_ref());
            let user = user
                .ok_or_else(|| unusable(&"its context has no user, which --as needs"))?
                .auth_info
                .get_or_insert_default();
            (user.impersonate, user.impersonate_groups) = (flags.as_user.clone(), Some(flags.as_group.clone()));
        }
        let client = Connection::from_parsed(file, None).await.map_err(|cause| unusable(&cause))?.client("setpoint");
        let namespace = flags.namespace.iter().chain(&context.namespace).find(|it| !it.is_empty());
        let namespace = namespace.map_or("default", String::as_str).into();
        Ok(Self { discovery: client.discover().await.map_err(AskError::Discovery)?, client, context: name, namespace })
    }
}

/// A client for a command that has only these two of kubectl's flags.
pub(crate) async fn client(kubeconfig: Option<PathBuf>, context: Option<String>) -> Result<Client, AskError> {
    let flags = Asking { kubeconfig, context, namespace: None, as_user: None, as_group: Vec::new() };
    Ok(Cluster::reach(&flags).await?.client)
}

/// Prints the answer, and fails unless it says that all has converged.
fn conclude(output: Output, has_converged: bool, json: Value, text: impl FnOnce(Style) -> String) -> Result<(), Error> {
    let colour = io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty());
    console::say(if output == Output::Json { format!("{json:#}") } else { text(Style { colour }) });
    if has_converged { Ok(()) } else { Err(Error::NotConverged) }
}
