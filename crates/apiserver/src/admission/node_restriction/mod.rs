//! NodeRestriction: a node writes only to what is its own, and cannot draw pods or Secrets to itself.

mod node;
mod pods;
mod tokens;

pub use node::is_reserved as is_reserved_label;
use setpoint_api::authentication::v1::TokenRequest;
use setpoint_api::certificates::v1::CertificateSigningRequest;
use setpoint_api::coordination::v1::Lease;
use setpoint_api::core::v1::{Node, PersistentVolumeClaim, Pod};
use setpoint_api::resource::v1::ResourceSlice;
use setpoint_api::storage::v1::CSINode;
use setpoint_api::{Kind, Object, json};
use x509_parser::certification_request::X509CertificationRequest;
use x509_parser::pem::parse_x509_pem;
use x509_parser::prelude::FromDer;

use super::{Operation, Request};
use crate::authz::{LEASE_NAMESPACE, node_name};
use crate::error::{About, ApiError};

/// The signers whose certificates stand for a node.
const NODE_SIGNERS: [&str; 2] = ["kubernetes.io/kube-apiserver-client-kubelet", "kubernetes.io/kubelet-serving"];

type Verdict = Result<(), ApiError>;

/// It judges what was sent, and changes nothing. It runs among the plugins that do, before they add to it.
pub(super) async fn check(request: &Request<'_>, sent: Option<&dyn Object>) -> Verdict {
    let is_write = !matches!(request.operation, Operation::Connect(_));
    let Some(node) = node_name(request.user).filter(|_| is_write) else { return Ok(()) };
    let write = Write { request, node, sent };
    write.require(!node.is_empty(), "has no name")?;
    if let Some(token) = write.sent::<TokenRequest>() {
        Box::pin(tokens::check(&write, token)).await
    } else if request.is::<Pod>() {
        pods::check(&write)
    } else if request.is::<Node>() {
        node::check(&write)
    } else if request.is::<Lease>() {
        let is_own = request.namespace == LEASE_NAMESPACE && write.name() == node;
        write.require(is_own, "may only write its own Lease, in kube-node-lease")
    } else if request.is::<CSINode>() {
        write.require(write.name() == node, "may only write its own CSINode")
    } else if request.is::<PersistentVolumeClaim>() {
        write.check_claim()
    } else if request.is::<ResourceSlice>() {
        write.check_slice()
    } else if request.is::<CertificateSigningRequest>() {
        write.check_signing_request()
    } else {
        Ok(())
    }
}

/// A write by a node.
struct Write<'a> {
    request: &'a Request<'a>,
    node: &'a str,
    sent: Option<&'a dyn Object>,
}

impl<'a> Write<'a> {
    /// Empty if it is yet to be generated.
    fn name(&self) -> &str {
        self.sent.filter(|_| self.request.name.is_empty()).map_or(self.request.name, |sent| &sent.metadata().name)
    }

    fn sent<K: Object>(&self) -> Option<&'a K> {
        self.sent?.downcast_ref()
    }

    fn old<K: Object>(&self) -> Option<&'a K> {
        self.request.old?.downcast_ref()
    }

    /// A stored object, in the request's namespace if its kind has one.
    fn find<K: Kind>(&self, name: &str) -> Result<K, ApiError> {
        let collection = self.request.server.registry.of::<K>().collection();
        let stored = collection.get(if K::RESOURCE.namespaced { self.request.namespace } else { "" }, name);
        // In the singular here, as Kubernetes has it.
        let missing = || ApiError::not_found(About { group: "", kind: &K::RESOURCE.kind.to_lowercase(), name });
        json::from_slice(stored.ok_or_else(missing)?.json()).map_err(ApiError::internal)
    }

    /// `why` goes on from "node NAME".
    fn refuse(&self, why: impl std::fmt::Display) -> ApiError {
        self.request.forbid(self.sent, format_args!("node {:?} {why}", self.node))
    }

    fn require(&self, holds: bool, otherwise: &str) -> Verdict {
        if holds { Ok(()) } else { Err(self.refuse(otherwise)) }
    }

    /// A node reports how far it has come in resizing a claim's volume.
    fn check_claim(&self) -> Verdict {
        let rest = |claim: &PersistentVolumeClaim| {
            let mut claim = claim.clone();
            claim.type_meta = Default::default();
            claim.metadata.resource_version.clear();
            claim.metadata.managed_fields.clear();
            claim.status.capacity.clear();
            claim.status.conditions.clear();
            claim.status.allocated_resources.clear();
            claim.status.allocated_resource_statuses.clear();
            claim
        };
        let both = self.old().zip(self.sent()).filter(|_| self.request.place.subresource == "status");
        let otherwise = "may only change the capacity, the allocated resources and the conditions in a claim's status";
        self.require(both.is_some_and(|(old, sent)| rest(old) == rest(sent)), otherwise)
    }

    /// An update names its slice, so the authorizer has judged it, and it cannot change the node.
    fn check_slice(&self) -> Verdict {
        let slice: Option<&ResourceSlice> = match self.request.operation {
            Operation::Create(_) => self.sent(),
            Operation::Delete(_) => self.old(),
            Operation::Update(_) | Operation::Connect(_) => return Ok(()),
        };
        let is_own = slice.is_some_and(|slice| slice.spec.node_name.as_deref() == Some(self.node));
        self.require(is_own, "may only create and delete ResourceSlices that have its name as spec.nodeName")
    }

    fn check_signing_request(&self) -> Verdict {
        let sent = self.sent::<CertificateSigningRequest>().filter(|_| self.request.old.is_none());
        let Some(sent) = sent.filter(|sent| NODE_SIGNERS.contains(&&*sent.spec.signer_name)) else { return Ok(()) };
        let user = self.request.user.name();
        if sent.spec.request.as_ref().is_some_and(|pem| is_only_for(&pem.0, user)) {
            return Ok(());
        }
        Err(self.refuse(format_args!("may only ask this signer for a certificate with CN={user}")))
    }
}

/// Of several common names, programs differ on which one counts.
fn is_only_for(pem: &[u8], common_name: &str) -> bool {
    let Ok((_, block)) = parse_x509_pem(pem) else { return false };
    let Ok((_, request)) = X509CertificationRequest::from_der(&block.contents) else { return false };
    let names = request.certification_request_info.subject.iter_common_name().map(|name| name.as_str().ok());
    Vec::from_iter(names) == [Some(common_name)]
}
