//! What a pod may learn about itself, in variables and in files.

use std::fmt::Write;
use std::net::IpAddr;

use setpoint_api::core::v1::{Container, Node, Pod, ResourceFieldSelector};
use setpoint_api::{Map, Quantity};

use super::Error;

/// A pod in its surroundings.
#[derive(Clone, Copy)]
pub(in crate::agent) struct Downward<'a> {
    pub(in crate::agent) pod: &'a Pod,
    pub(in crate::agent) node: Option<&'a Node>,
    pub(in crate::agent) host_addresses: &'a [IpAddr],
    pub(in crate::agent) pod_addresses: &'a [IpAddr],
}

impl Downward<'_> {
    /// The value of a `fieldRef`.
    pub(in crate::agent) fn field(&self, path: &str) -> Result<String, Error> {
        let Pod { metadata, spec, .. } = self.pod;
        let entry = |map: &Map<String>, key: &str| map.get(key).cloned().unwrap_or_default();
        let list =
            |addresses: &[IpAddr], most| Vec::from_iter(addresses.iter().take(most).map(IpAddr::to_string)).join(",");
        let pod_addresses = if spec.host_network { self.host_addresses } else { self.pod_addresses };
        let subscript = path.strip_suffix("']").and_then(|path| path.split_once("['"));
        Ok(match (path, subscript) {
            (_, Some(("metadata.labels", key))) => entry(&metadata.labels, key),
            (_, Some(("metadata.annotations", key))) => entry(&metadata.annotations, key),
            ("metadata.labels", _) => lines(&metadata.labels),
            ("metadata.annotations", _) => lines(&metadata.annotations),
            ("metadata.name", _) => metadata.name.clone(),
            ("metadata.namespace", _) => metadata.namespace.clone(),
            ("metadata.uid", _) => metadata.uid.clone(),
            ("spec.nodeName" | "spec.host", _) => spec.node_name.clone(),
            ("spec.serviceAccountName", _) => spec.service_account_name.clone(),
            ("status.hostIP", _) => list(self.host_addresses, 1),
            ("status.hostIPs", _) => list(self.host_addresses, usize::MAX),
            ("status.podIP", _) => list(pod_addresses, 1),
            ("status.podIPs", _) => list(pod_addresses, usize::MAX),
            _ => return Err(Error::Unsupported(format!("the fieldPath {path:?}"))),
        })
    }

    /// The value of a `resourceFieldRef`, which is about `own` unless it names a container.
    pub(in crate::agent) fn resource(
        &self,
        wanted: &ResourceFieldSelector,
        own: Option<&Container>,
    ) -> Result<String, Error> {
        let (spec, name) = (&self.pod.spec, &wanted.container_name);
        let named = || spec.containers().iter().chain(&spec.init_containers).find(|it| it.name == *name);
        let container = own.filter(|own| name.is_empty() || own.name == *name).or_else(named);
        let resources = &container.ok_or_else(|| Error::Missing { kind: "container", name: name.clone() })?.resources;
        let (resource, amount) = match wanted.resource.split_once('.') {
            Some(("requests", resource)) => (resource, resources.requests.get(resource).copied()),
            Some(("limits", resource)) => (resource, self.limit(&resources.limits, resource)?),
            _ => return Err(Error::Unsupported(format!("the resource {:?}", wanted.resource))),
        };
        let scale = if resource == "cpu" { Quantity::millis } else { Quantity::units };
        let count = |quantity: &Quantity| u64::try_from(scale(quantity)).ok().filter(|count| *count > 0);
        let divisor = count(&wanted.divisor).or_else(|| count(&Quantity::from_units(1))).unwrap_or(1);
        Ok(amount.as_ref().and_then(count).unwrap_or(0).div_ceil(divisor).to_string())
    }

    /// A container with no limit of its own has the pod's, or else all that the node can give.
    fn limit(&self, limits: &Map<Quantity>, resource: &str) -> Result<Option<Quantity>, Error> {
        let set = |limits: &Map<Quantity>| limits.get(resource).copied().filter(|limit| !limit.is_zero());
        match set(limits).or_else(|| set(&self.pod.spec.resources.as_ref()?.limits)) {
            None => Ok(set(&self.node.ok_or_else(|| Error::Late("this Node".into()))?.status.allocatable)),
            limit => Ok(limit),
        }
    }
}

/// A line of `key="value"` for each entry, with Go's escapes, and no line break at the end.
fn lines(map: &Map<String>) -> String {
    let mut text = String::new();
    for (key, value) in map {
        text.extend([if text.is_empty() { "" } else { "\n" }, key, "=\""]);
        for character in value.chars() {
            let is_plain = character == ' ' || !(character.is_control() || character.is_whitespace());
            // Writing to a string cannot fail.
            let _ = match character {
                '"' | '\\' => write!(text, "\\{character}"),
                '\x07'..='\r' => write!(text, "\\{}", char::from(b"abtnvfr"[character as usize - 7])),
                _ if is_plain => text.write_char(character),
                _ if character.is_ascii() => write!(text, "\\x{:02x}", u32::from(character)),
                _ => write!(text, "\\u{:04x}", u32::from(character)),
            };
        }
        text.push('"');
    }
    text
}
