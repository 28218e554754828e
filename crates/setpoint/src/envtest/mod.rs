//! Stands in for the programs that controller-runtime's envtest starts.
//!
//! envtest starts `etcd`, waits for its health check, and does the same with `kube-apiserver`. Here each is a link to
//! this program, which acts on the name that it is called by. The API server holds the objects itself, so all that
//! is left for `etcd` to do is to refuse a second server, which would expect those of the first.

mod assets;
mod etcd;
mod parent;

pub(crate) use assets::{AssetsError, become_kubectl_if_named_so, fill};
pub(crate) use etcd::{EtcdError, claim as claim_etcd, serve as serve_as_etcd};
pub(crate) use parent::cancel_with_parent;
