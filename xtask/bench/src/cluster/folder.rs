//! The folder that a cluster lives in.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, fs};

use tempfile::TempDir;

use crate::Result;

const TMPFS: i128 = 0x0102_1994;

pub(super) fn on_disk() -> Result<TempDir> {
    let parent = env::temp_dir();
    if i128::from(rustix::fs::statfs(&parent)?.f_type) == TMPFS {
        return Err(format!(
            "{} is in memory, where a sync is free; set TMPDIR to a folder on a disk",
            parent.display()
        )
        .into());
    }
    Ok(tempfile::Builder::new().prefix("setpoint-bench-").tempdir()?)
}

/// The size and the last change of each file under a folder.
#[derive(Default)]
pub(crate) struct Files(BTreeMap<PathBuf, (u64, SystemTime)>);

impl Files {
    pub(super) fn under(folder: &Path) -> Result<Self> {
        let mut files = Self::default();
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            match fs::symlink_metadata(&path) {
                Ok(metadata) if metadata.is_dir() => files.0.extend(Self::under(&path)?.0),
                Ok(metadata) => drop(files.0.insert(path, (metadata.len(), metadata.modified()?))),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(files)
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.0.values().map(|(bytes, _)| bytes).sum()
    }

    /// How many were written, made or removed.
    pub(crate) fn changed_since(&self, before: &Self) -> usize {
        let written = self.0.iter().filter(|(path, state)| before.0.get(*path) != Some(state));
        written.count() + before.0.keys().filter(|path| !self.0.contains_key(*path)).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_change_is_counted() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join("inner").join(name);
        fs::create_dir(path("")).unwrap();
        for name in ["kept", "grown", "rewritten", "removed"] {
            fs::write(path(name), "a").unwrap();
        }
        let before = Files::under(folder.path()).unwrap();
        assert_eq!(Files::under(folder.path()).unwrap().changed_since(&before), 0);

        fs::write(path("grown"), "aaa").unwrap();
        fs::File::open(path("rewritten")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        fs::rename(path("removed"), path("made")).unwrap();
        let after = Files::under(folder.path()).unwrap();
        assert_eq!((after.changed_since(&before), after.bytes()), (4, 6));
    }
}
