//! What a node may say about itself: nothing that would steer pods to it against the administrator's wishes.

use std::collections::BTreeSet;

use setpoint_api::Map;
use setpoint_api::core::v1::Node;

use super::{Verdict, Write};

/// Labels in these domains, and below them, are not for a node to set.
const RESERVED_DOMAINS: [&str; 2] = ["kubernetes.io", "k8s.io"];
/// The exceptions: these domains, and the labels after them.
const OPEN_DOMAINS: [&str; 2] = ["kubelet.kubernetes.io", "node.kubernetes.io"];
const OPEN_LABELS: [&str; 10] = [
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "kubernetes.io/arch",
    "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region",
    "beta.kubernetes.io/os",
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/instance-type",
    "failure-domain.beta.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region",
];

pub(super) fn check(write: &Write) -> Verdict {
    write.require(write.name() == write.node, "is not allowed to modify another node")?;
    let Some(sent) = write.sent::<Node>() else { return Ok(()) };
    let old = write.old::<Node>();
    let keeps_source = old.is_some_and(|old| old.spec.config_source == sent.spec.config_source);
    write.require(keeps_source || sent.spec.config_source.is_none(), "is not allowed to set spec.configSource")?;
    // It may register with taints, and with owners.
    if let Some(old) = old {
        write.require(sent.spec.taints == old.spec.taints, "is not allowed to modify taints")?;
        let keeps_owners = sent.metadata.owner_references == old.metadata.owner_references;
        write.require(keeps_owners, "is not allowed to modify ownerReferences")?;
    }
    let none = Map::new();
    let (before, after) = (old.map_or(&none, |old| &old.metadata.labels), &sent.metadata.labels);
    let changed = before.keys().chain(after.keys()).filter(|key| before.get(key) != after.get(key));
    let reserved = BTreeSet::from_iter(changed.map(String::as_str).filter(|key| is_reserved(key)));
    if reserved.is_empty() {
        return Ok(());
    }
    Err(write.refuse(format_args!("is not allowed to modify labels: {}", Vec::from_iter(reserved).join(", "))))
}

/// Whether NodeRestriction keeps a node from giving itself `label`.
pub fn is_reserved(label: &str) -> bool {
    let domain = label.split_once('/').map_or("", |(domain, _)| domain);
    let is_in = |parent: &&str| domain.strip_suffix(parent).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    RESERVED_DOMAINS.iter().any(is_in) && !OPEN_DOMAINS.iter().any(is_in) && !OPEN_LABELS.contains(&label)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_domain_reserves_its_subdomains_and_no_look_alike() {
        let reserved = "kubernetes.io/role node-role.kubernetes.io/a a.node-restriction.kubernetes.io/b x.k8s.io/a \
            anode.kubernetes.io/a topology.kubernetes.io/rack";
        let open = "disk kubernetes.io notkubernetes.io/a kubernetes.io/os node.kubernetes.io/instance-type \
            a.kubelet.kubernetes.io/b x-k8s.io/a";
        for (labels, expected) in [(reserved, true), (open, false)] {
            labels.split(' ').for_each(|label| assert_eq!(is_reserved(label), expected, "{label}"));
        }
    }
}
