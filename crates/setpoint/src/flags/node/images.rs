//! The flags for pulling images, and for CRI.

use clap::Args;

#[derive(Clone, Debug, Args)]
pub(crate) struct ImageFlags {
    /// The socket of containerd or CRI-O, for --runtime=cri
    #[arg(long, value_name = "URL", default_value = "unix:///run/containerd/containerd.sock")]
    pub(crate) container_runtime_endpoint: String,
}
