//! The CNI configuration with which a CRI runtime makes the same routed links as we do.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, absolute};

use ipnet::IpNet;
use serde_json::json;

use super::error::{Error, Step, if_present};
use super::plugins::configurations;

const FILE: &str = "10-setpoint.conflist";
/// A symbolic link in our own folder to the file, so that `reset` finds it with no flags.
const POINTER: &str = "cni-config";
/// Where `host-local` keeps the addresses that it gave, in our own folder.
pub(super) const ADDRESSES: &str = "cni-addresses";

/// Writes the file in `config_folder`, unless it is there as it should be.
pub(super) fn write(folder: &Path, config_folder: &Path, ranges: &[IpNet], mtu: u32) -> Result<(), Error> {
    let write = || {
        let (path, text) = (absolute(config_folder)?.join(FILE), text(&absolute(folder)?, ranges, mtu));
        if fs::read_link(folder.join(POINTER)).ok().as_ref() != Some(&path) {
            forget(folder)?;
            symlink(&path, folder.join(POINTER))?;
        }
        if fs::read(&path).is_ok_and(|present| present == text.as_bytes()) {
            return Ok(());
        }
        fs::create_dir_all(config_folder)?;
        let unfinished = path.with_extension("new");
        fs::write(&unfinished, text)?;
        fs::rename(&unfinished, &path)?;
        if let Some(first) = configurations(config_folder)?.first().filter(|first| !first.ends_with(FILE)) {
            let first = first.display();
            tracing::warn!("the runtime will use {first} and not {FILE}; remove it, or pass --disable-network=pods");
        }
        Ok(())
    };
    write().step(format_args!("write the CNI configuration in {}", config_folder.display()))
}

/// Deletes the file, and returns its path if there was one.
pub(super) fn remove(folder: &Path) -> Result<Option<String>, Error> {
    forget(folder).step(format_args!("delete the CNI configuration that {} names", folder.join(POINTER).display()))
}

fn forget(folder: &Path) -> io::Result<Option<String>> {
    let Some(path) = if_present(fs::read_link(folder.join(POINTER)))? else { return Ok(None) };
    let removed = if path.ends_with(FILE) { if_present(fs::remove_file(&path))? } else { None };
    fs::remove_file(folder.join(POINTER))?;
    Ok(removed.map(|()| path.display().to_string()))
}

fn text(folder: &Path, ranges: &[IpNet], mtu: u32) -> String {
    let everywhere = |range: &IpNet| json!({"dst": if range.addr().is_ipv4() { "0.0.0.0/0" } else { "::/0" }});
    let addresses = json!({
        "type": "host-local",
        "dataDir": folder.join(ADDRESSES).to_string_lossy(),
        "ranges": ranges.iter().map(|range| json!([{"subnet": range.to_string()}])).collect::<Vec<_>>(),
        "routes": ranges.iter().map(everywhere).collect::<Vec<_>>(),
    });
    let link = json!({"type": "ptp", "mtu": mtu, "ipam": addresses});
    format!("{:#}\n", json!({"cniVersion": "0.4.0", "name": "setpoint", "plugins": [link]}))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn the_file_is_written_once_follows_its_flag_and_is_removed_alone() {
        let own = tempfile::tempdir().unwrap();
        let (own, first, second) = (own.path(), own.path().join("one"), own.path().join("two"));
        let ranges = ["10.0.1.0/24".parse().unwrap(), "fd00:1::/64".parse().unwrap()];
        write(own, &first, &ranges, 1400).unwrap();
        let written: serde_json::Value = serde_json::from_slice(&fs::read(first.join(FILE)).unwrap()).unwrap();
        assert_eq!(written["plugins"][0]["mtu"], 1400);
        assert_eq!(written["plugins"][0]["ipam"]["ranges"][1], json!([{"subnet": "fd00:1::/64"}]));
        assert_eq!(written["plugins"][0]["ipam"]["routes"], json!([{"dst": "0.0.0.0/0"}, {"dst": "::/0"}]));

        let inode = || fs::metadata(first.join(FILE)).unwrap().ino();
        let before = inode();
        write(own, &first, &ranges, 1400).unwrap();
        assert_eq!(inode(), before);

        write(own, &second, &ranges, 1400).unwrap();
        assert!(!first.join(FILE).exists());
        fs::write(second.join("99-other.conf"), "{}").unwrap();
        assert_eq!(remove(own).unwrap(), Some(second.join(FILE).display().to_string()));
        assert_eq!(configurations(&second).unwrap(), [second.join("99-other.conf")]);
        assert_eq!(remove(own).unwrap(), None);
    }
}
