//! Replaces all the files of a volume at one moment.
//!
//! ```text
//! colour ─▶ ..data/colour      ..data ─▶ ..<version>      ..<version>/colour
//! ```
//!
//! A new version is written beside the old one, and one rename turns `..data` to it. Programs watch for that rename.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, fchown, symlink};
use std::path::{Path, PathBuf};

use setpoint_api::names;

use super::scratch::inherited;
use super::tree;

const CURRENT: &str = "..data";
const NEXT: &str = "..data_tmp";

/// By their paths, which lead only downwards and do not start with `..`.
pub(super) type Files = BTreeMap<PathBuf, File>;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct File {
    pub(super) content: Vec<u8>,
    pub(super) mode: u32,
    pub(super) user: Option<u32>,
}

pub(super) fn is_filled(volume: &Path) -> bool {
    volume.join(CURRENT).exists()
}

/// Makes `volume` show `files`, and finishes what a crash has interrupted. If it shows them already, nothing changes.
pub(super) fn publish(volume: &Path, files: &Files, group: Option<u32>) -> io::Result<()> {
    let current = fs::read_link(volume.join(CURRENT)).ok();
    let version = match current.filter(|version| holds(&volume.join(version), files).unwrap_or(false)) {
        Some(version) => version,
        None => {
            let version = PathBuf::from(names::generate("..version-"));
            make_folder(&volume.join(&version), group)?;
            if let Err(error) = write(&volume.join(&version), files, group) {
                return tree::remove(&volume.join(&version)).and(Err(error));
            }
            tree::remove(&volume.join(NEXT))?;
            symlink(&version, volume.join(NEXT))?;
            fs::rename(volume.join(NEXT), volume.join(CURRENT))?;
            version
        }
    };
    link(volume, version.as_os_str(), files.keys().filter_map(|path| path.iter().next()).collect())
}

fn holds(version: &Path, files: &Files) -> io::Result<bool> {
    let (mut folders, mut found) = (vec![PathBuf::new()], 0);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(version.join(&folder))? {
            let entry = entry?;
            let (path, facts) = (folder.join(entry.file_name()), entry.metadata()?);
            match files.get(&path) {
                None if facts.is_dir() => folders.push(path),
                Some(file) if facts.mode() & 0o777 == file.mode && fs::read(entry.path())? == file.content => {
                    found += 1
                }
                _ => return Ok(false),
            }
        }
    }
    Ok(found == files.len())
}

fn write(version: &Path, files: &Files, group: Option<u32>) -> io::Result<()> {
    for (path, file) in files {
        let mut folder = version.to_owned();
        for step in path.parent().into_iter().flatten() {
            folder.push(step);
            if !folder.is_dir() {
                make_folder(&folder, group)?;
            }
        }
        let mut written = fs::File::create_new(version.join(path))?;
        fchown(&written, file.user, group)?;
        written.set_permissions(Permissions::from_mode(file.mode))?;
        written.write_all(&file.content)?;
    }
    Ok(())
}

fn make_folder(path: &Path, group: Option<u32>) -> io::Result<()> {
    fs::create_dir(path)?;
    chown(path, None, group)?;
    fs::set_permissions(path, Permissions::from_mode(0o755 | inherited(group)))
}

/// Leaves a link for each of `names`, and no version but `version`. What is no link is a mount point, and stays.
fn link(volume: &Path, version: &OsStr, mut names: BTreeSet<&OsStr>) -> io::Result<()> {
    let mut stale = Vec::new();
    for entry in fs::read_dir(volume)? {
        let entry = entry?;
        let name = entry.file_name();
        let is_ours = name.as_encoded_bytes().starts_with(b"..") || entry.file_type()?.is_symlink();
        if !names.remove(&*name) && is_ours && name != CURRENT && name != version {
            stale.push(entry.path());
        }
    }
    names.into_iter().try_for_each(|name| symlink(Path::new(CURRENT).join(name), volume.join(name)))?;
    stale.iter().try_for_each(|path| tree::remove(path))
}
