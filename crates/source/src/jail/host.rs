//! What jails take from the machine: programs, and a place for folders.

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Once;

use super::folder;
use crate::Error;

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

    /// Finds a program that is a single file.
    pub(crate) fn find(&self, name: &'static str) -> Option<Program> {
        self.all(name).next()
    }

    /// Finds a program that needs the files installed with it, which the jail's user must be able to reach.
    pub(crate) fn find_installed(&self, name: &'static str) -> Result<Program, Error> {
        let found = self.all(name).find(|program| is_within_reach(&program.path));
        found.ok_or_else(|| if self.find(name).is_some() { Error::Unreachable(name) } else { Error::NoProgram(name) })
    }

    /// Passes over scripts, such as a version manager's shims, since what they start would be outside the jail's reach.
    fn all(&self, name: &'static str) -> impl Iterator<Item = Program> {
        let folders = env::split_paths(&self.search_path).filter(|folder| folder.is_absolute());
        let paths = folders.map(move |folder| folder.join(name)).filter(|path| is_binary(path));
        paths.filter_map(move |path| Some(Program { name, path: path.canonicalize().ok()? }))
    }

    pub(super) fn temporary_folder(&self) -> &Path {
        let parent = if is_within_reach(&self.temporary) { &self.temporary } else { Path::new("/tmp") };
        self.swept.call_once(|| folder::remove_abandoned(parent));
        parent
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

/// Whether a jail's user can get to `path`. Under root that user is another, with no more rights than anyone has.
fn is_within_reach(path: &Path) -> bool {
    let is_open = |step: &Path| step.metadata().is_ok_and(|step| step.permissions().mode() & 0o001 != 0);
    !rustix::process::geteuid().is_root() || path.ancestors().all(is_open)
}

fn is_binary(path: &Path) -> bool {
    let mut magic = [0; 4];
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
        && File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && magic == *b"\x7fELF"
}
