//! The kernel's network settings.

use std::fs;

use super::error::{Error, Step, if_present};

/// Turns forwarding on for one IP family. `uplink` is the name of the link that has the node's address.
pub(super) fn forward(ipv6: bool, uplink: Option<&str>) -> Result<(), Error> {
    let key = if ipv6 { "ipv6/conf/all/forwarding" } else { "ipv4/ip_forward" };
    if is_one(key) {
        return Ok(());
    }
    // A host that forwards stops listening to its router, and so would lose its own default route.
    if let Some(uplink) = uplink.filter(|uplink| ipv6 && is_one(&format!("ipv6/conf/{uplink}/accept_ra"))) {
        set_for_link("ipv6", uplink, "accept_ra", "2")?;
    }
    fs::write(path(key), "1").step(format_args!("turn on forwarding in {}", path(key)))
}

/// Does nothing on a kernel without that IP `family`.
pub(super) fn set_for_link(family: &str, link: &str, key: &str, value: &str) -> Result<(), Error> {
    let path = path(&format!("{family}/conf/{link}/{key}"));
    if_present(fs::write(&path, value)).map(drop).step(format_args!("write {path}"))
}

fn is_one(key: &str) -> bool {
    fs::read_to_string(path(key)).is_ok_and(|value| value.trim() == "1")
}

fn path(key: &str) -> String {
    format!("/proc/sys/net/{key}")
}
