//! What jails take from the machine: programs, and a place for folders.

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Once;

use super::folder;

#[derive(Debug)]
pub(crate) struct Host {
    pub(crate) hidden: Vec<PathBuf>,
    pub(crate) search_path: OsString,
    pub(crate) temporary: PathBuf,
    swept: Once,
}

pub(crate) struct Program {
    pub(crate) name: &'static str,
    /// Has no link in it.
    pub(crate) path: PathBuf,
}

impl Host {
    pub(crate) fn new(hidden: Vec<PathBuf>) -> Self {
        let search_path = env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
        Self { hidden, search_path, temporary: env::temp_dir(), swept: Once::new() }
    }

    /// Passes over scripts, such as a version manager's shims, since what they start would be outside the jail's reach.
    pub(crate) fn find(&self, name: &'static str) -> Option<Program> {
        let folders = env::split_paths(&self.search_path).filter(|folder| folder.is_absolute());
        let path = folders.map(|folder| folder.join(name)).find(|path| is_binary(path))?;
        Some(Program { name, path: path.canonicalize().ok()? })
    }

    pub(super) fn temporary_folder(&self) -> &Path {
        self.swept.call_once(|| folder::remove_abandoned(&self.temporary));
        &self.temporary
    }
}

impl Program {
    /// The folder that has the program's `bin`, such as `/usr/local` or a conda environment.
    pub(crate) fn prefix(&self) -> Option<&Path> {
        self.path.parent().filter(|folder| folder.ends_with("bin"))?.parent()
    }

    pub(crate) fn libraries(&self) -> impl Iterator<Item = PathBuf> {
        self.prefix().into_iter().flat_map(|prefix| [prefix.join("lib"), prefix.join("lib64")])
    }
}

fn is_binary(path: &Path) -> bool {
    let mut magic = [0; 4];
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
        && File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && magic == *b"\x7fELF"
}
