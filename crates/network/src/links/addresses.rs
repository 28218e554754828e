//! Which pod has which address.
//!
//! On disk each is a symbolic link, named for the address, to its holder's name: one system call makes it whole.
//! Nothing is synced, since no pod outlives a loss of power.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::net::IpAddr;
use std::os::unix::fs::{FileExt, symlink};
use std::path::{Path, PathBuf};

use ipnet::IpNet;

use super::error::{Error, Step, if_present};

/// Names the addresses that were given last, so that a restart carries on from there.
const LAST: &str = "last";

pub(super) struct Addresses {
    folder: PathBuf,
    holders: BTreeMap<IpAddr, String>,
    last: Vec<IpAddr>,
}

impl Addresses {
    pub(super) fn open(folder: &Path) -> Result<Self, Error> {
        let read = || {
            fs::create_dir_all(folder)?;
            let mut holders = BTreeMap::new();
            for entry in fs::read_dir(folder)? {
                let entry = entry?;
                if let Ok(address) = entry.file_name().to_string_lossy().parse() {
                    holders.insert(address, fs::read_link(entry.path())?.to_string_lossy().into_owned());
                }
            }
            io::Result::Ok(holders)
        };
        let holders = read().step(format_args!("read the pods' addresses in {}", folder.display()))?;
        let last = fs::read_to_string(folder.join(LAST)).unwrap_or_default();
        let last = last.split_whitespace().filter_map(|word| word.parse().ok()).collect();
        Ok(Self { folder: folder.into(), holders, last })
    }

    /// Gives `holder` an address from each range. After an error it may hold some, until [`free`](Self::free).
    pub(super) fn take(&mut self, holder: &str, ranges: &[IpNet]) -> Result<Vec<IpAddr>, Error> {
        let mut taken = Vec::new();
        for range in ranges {
            let last = self.last.iter().copied().find(|last| range.contains(last));
            let free = next_free(*range, last, |address| self.holders.contains_key(&address));
            let address = free
                .ok_or_else(|| io::Error::other("all are in use"))
                .step(format_args!("give the pod an address in the node's range {range}"))?;
            let path = self.folder.join(address.to_string());
            symlink(holder, &path).step(format_args!("write {}", path.display()))?;
            self.holders.insert(address, holder.into());
            taken.push(address);
        }
        self.last.clone_from(&taken);
        // Padded and written in place, because ext4 flushes a file that was truncated.
        let text = format!("{:80}", taken.iter().map(IpAddr::to_string).collect::<Vec<_>>().join(" "));
        let path = self.folder.join(LAST);
        let file = File::options().create(true).write(true).truncate(false).open(&path);
        file.and_then(|file| file.write_all_at(text.as_bytes(), 0)).step(format_args!("write {}", path.display()))?;
        Ok(taken)
    }

    /// Frees the addresses of each holder that `is_gone`.
    pub(super) fn free(&mut self, is_gone: impl Fn(&str) -> bool) -> Result<(), Error> {
        let freed: Vec<_> = self.holders.iter().filter(|(_, holder)| is_gone(holder)).map(|(it, _)| *it).collect();
        for address in freed {
            let path = self.folder.join(address.to_string());
            if_present(fs::remove_file(&path)).step(format_args!("delete {}", path.display()))?;
            self.holders.remove(&address);
        }
        Ok(())
    }

    /// Each address that is in use, with its holder.
    pub(super) fn held(&self) -> BTreeMap<IpAddr, String> {
        self.holders.clone()
    }

    /// Whether this folder has ever given an address.
    pub(super) fn were_given(&self) -> bool {
        !self.last.is_empty()
    }
}

/// The node's own address in a range, which is the pods' gateway.
pub(super) fn gateway(range: IpNet) -> IpAddr {
    in_family_of(range, bits(range.network()).saturating_add(1))
}

/// The first free address after `last`, going round, so that a freed one rests while others' caches forget it.
fn next_free(range: IpNet, last: Option<IpAddr>, is_taken: impl Fn(IpAddr) -> bool) -> Option<IpAddr> {
    let (first, end) = (bits(range.network()).checked_add(2)?, bits(range.broadcast()));
    let start = last.map_or(first, |last| bits(last).saturating_add(1).max(first));
    (start..end).chain(first..start.min(end)).map(|bits| in_family_of(range, bits)).find(|it| !is_taken(*it))
}

fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

fn in_family_of(range: IpNet, bits: u128) -> IpAddr {
    match range {
        IpNet::V4(_) => IpAddr::V4((bits as u32).into()),
        IpNet::V6(_) => IpAddr::V6(bits.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take(addresses: &mut Addresses, holder: &str, ranges: &[&str]) -> String {
        let ranges: Vec<IpNet> = ranges.iter().map(|range| range.parse().unwrap()).collect();
        addresses.take(holder, &ranges).map_or_else(|error| error.to_string(), |taken| format!("{taken:?}"))
    }

    #[test]
    fn a_restart_gives_neither_a_held_address_nor_one_just_freed() {
        let (folder, both) = (tempfile::tempdir().unwrap(), ["10.0.1.0/24", "fd00:1::/64"]);
        let mut addresses = Addresses::open(folder.path()).unwrap();
        assert_eq!(take(&mut addresses, "a", &both), "[10.0.1.2, fd00:1::2]");
        assert_eq!(take(&mut addresses, "b", &both), "[10.0.1.3, fd00:1::3]");
        addresses.free(|holder| holder == "b").unwrap();
        assert_eq!(take(&mut Addresses::open(folder.path()).unwrap(), "c", &both), "[10.0.1.4, fd00:1::4]");

        fs::write(folder.path().join(LAST), b"\xff damaged").unwrap();
        assert_eq!(take(&mut Addresses::open(folder.path()).unwrap(), "d", &both), "[10.0.1.3, fd00:1::3]");
    }

    #[test]
    fn a_full_range_says_so_and_then_gives_what_is_freed() {
        let (folder, range) = (tempfile::tempdir().unwrap(), ["10.0.1.8/29"]);
        let mut addresses = Addresses::open(folder.path()).unwrap();
        for number in 10..=14 {
            assert_eq!(take(&mut addresses, &number.to_string(), &range), format!("[10.0.1.{number}]"));
        }
        let full = "cannot give the pod an address in the node's range 10.0.1.8/29: all are in use";
        assert_eq!(take(&mut addresses, "late", &range), full);
        addresses.free(|holder| holder == "11").unwrap();
        assert_eq!(take(&mut addresses, "late", &range), "[10.0.1.11]");
    }

    #[test]
    fn ranges_too_small_for_a_pod_give_nothing() {
        for range in ["10.0.0.0/31", "255.255.255.255/32", "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff/128"] {
            assert_eq!(next_free(range.parse().unwrap(), None, |_| false), None, "{range}");
        }
    }
}
