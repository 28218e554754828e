//! The flags of the commands that ask any cluster a question. They are kubectl's.

use std::path::PathBuf;

use clap::{ArgAction, Args, ValueEnum};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Output {
    Text,
    Json,
}

#[derive(Debug, Args)]
#[group(skip)]
pub(crate) struct Asking {
    /// The kubeconfig [default: those in $KUBECONFIG, else ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    pub(crate) kubeconfig: Option<PathBuf>,
    /// Its context [default: the current one]
    #[arg(long, value_name = "NAME")]
    pub(crate) context: Option<String>,
    /// The namespace [default: the context's]
    #[arg(short, long, value_name = "NAME")]
    pub(crate) namespace: Option<String>,
    /// The user to act as
    #[arg(long = "as", value_name = "USER")]
    pub(crate) as_user: Option<String>,
    /// A group to act in; may be repeated
    #[arg(long, value_name = "GROUP", requires = "as_user")]
    pub(crate) as_group: Vec<String>,
}

#[derive(Debug, Args)]
#[group(skip)]
pub(crate) struct Answering {
    /// The form of the answer
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    pub(crate) output: Output,
}

#[derive(Debug, Args)]
pub(crate) struct Why {
    /// Such as deploy/web [default: everything in the namespace]
    #[arg(value_name = "KIND/NAME")]
    pub(crate) object: Option<String>,
    /// The name, if the kind was given alone
    #[arg(value_name = "NAME")]
    pub(crate) name: Option<String>,
    /// Everything in the cluster
    #[arg(short = 'A', long, action = ArgAction::Set, default_value_t = false, conflicts_with = "object")]
    pub(crate) all_namespaces: bool,
    #[command(flatten)]
    pub(crate) asking: Asking,
    #[command(flatten)]
    pub(crate) answering: Answering,
}

#[derive(Debug, Args)]
pub(crate) struct Plan {
    /// A manifest, a folder of them, or - for standard input; may be repeated
    #[arg(short, long, value_name = "PATH", required = true)]
    pub(crate) filename: Vec<PathBuf>,
    #[command(flatten)]
    pub(crate) asking: Asking,
    #[command(flatten)]
    pub(crate) answering: Answering,
}

#[derive(Debug, Args)]
#[group(skip)]
pub(crate) struct History {
    /// Such as deploy/web; it may have been deleted
    #[arg(value_name = "KIND/NAME")]
    pub(crate) object: String,
    /// The name, if the kind was given alone
    #[arg(value_name = "NAME")]
    pub(crate) name: Option<String>,
    #[command(flatten)]
    pub(crate) asking: Asking,
    #[command(flatten)]
    pub(crate) answering: Answering,
}

#[derive(Debug, Args)]
pub(crate) struct Undo {
    #[command(flatten)]
    pub(crate) history: History,
    /// Restore the version that this entry of `setpoint history` left [default: take back the last change]
    #[arg(long, visible_alias = "to-revision", value_name = "REVISION")]
    pub(crate) to: Option<String>,
}

#[derive(Debug, Args)]
pub(crate) struct Console {
    #[command(flatten)]
    pub(crate) asking: Asking,
    /// Everything in the cluster
    #[arg(short = 'A', long, action = ArgAction::Set, default_value_t = false)]
    pub(crate) all_namespaces: bool,
    /// The port on 127.0.0.1 [default: any that is free]
    #[arg(long, value_name = "PORT")]
    pub(crate) port: Option<u16>,
    /// Only print the link, even on a desktop
    #[arg(long, action = ArgAction::Set, default_value_t = false)]
    pub(crate) no_browser: bool,
}
