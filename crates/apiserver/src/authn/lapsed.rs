//! Nodes whose certificates ran out while their machines were off.

use setpoint_api::coordination::v1::Lease;
use setpoint_api::core::v1::Node;
use setpoint_kinds::rbac::Access;

use super::{Credentials, living};
use crate::User;
use crate::dispatch::Inquiry;
use crate::server::Shared;

/// Such a node may ask for a new certificate and wait for it, and nothing else. It must have been silent since the old
/// one ended, so that one is useless once the node is back.
pub(super) fn node(server: &Shared, inquiry: &Inquiry, credentials: &Credentials) -> Option<User> {
    // The first is on a connection that has outlived its certificate.
    let (Credentials::Trusted { user, expires: since } | Credentials::Lapsed { user, since }) = credentials else {
        return None;
    };
    let route = inquiry.route.as_ref().filter(|_| server.config.authentication.lapsed_nodes)?;
    let name = user.name().strip_prefix("system:node:").filter(|_| user.is_in("system:nodes"))?;
    let renewed = living::<Lease>(server, "kube-node-lease", name)?.spec.renew_time?;
    let is_silent = setpoint_api::Time::from(renewed).unix() <= *since && living::<Node>(server, "", name).is_some();
    let asks =
        (route.group, route.resource, route.subresource) == ("certificates.k8s.io", "certificatesigningrequests", "");
    let is_about_one =
        matches!(route.access(), Access::Resource { verb, name, .. } if verb == "create" || !name.is_empty());
    // Without any other groups that it names.
    (asks && is_about_one && is_silent).then(|| User::new(user.name(), ["system:nodes"]))
}
