//! The folder that `KUBEBUILDER_ASSETS` names.

use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::{env, fs, process};

use rustix::fs::{Access, access};

use crate::flags::{ETCD, KUBE_APISERVER};

const KUBECTL: &str = "kubectl";

#[derive(Debug, thiserror::Error)]
pub(crate) enum AssetsError {
    #[error("cannot fill {0}: {1}\n  Name a folder that you can write to.")]
    Unwritable(PathBuf, io::Error),
    #[error("{0} is there already, and is not a link to Setpoint\n  Name another folder, or remove that file.")]
    Taken(PathBuf),
    #[error("cannot find this program's own file: {0}\n  Run it from a file that stays in place.")]
    OwnPath(io::Error),
    #[error(
        "Setpoint has no kubectl of its own, and there is none on PATH\n  \
         Install kubectl, or name it in TEST_ASSET_KUBECTL."
    )]
    NoKubectl,
    #[error("cannot run {0}: {1}\n  Repair it, or name another kubectl in TEST_ASSET_KUBECTL.")]
    Kubectl(PathBuf, io::Error),
}

/// Links the three names in `folder` to this program, and returns the folder's absolute path.
pub(crate) fn fill(folder: &Path) -> Result<PathBuf, AssetsError> {
    let unwritable = |cause| AssetsError::Unwritable(folder.into(), cause);
    let program = env::current_exe().and_then(fs::canonicalize).map_err(AssetsError::OwnPath)?;
    let folder = path::absolute(folder).map_err(unwritable)?;
    let is_foreign = |name: &&str| folder.join(name).exists() && !is_stand_in(&folder.join(name));
    if let Some(name) = [KUBE_APISERVER, ETCD].into_iter().find(is_foreign) {
        return Err(AssetsError::Taken(folder.join(name)));
    }
    // A real kubectl serves better than a link that looks for one.
    let names = Vec::from_iter([KUBE_APISERVER, ETCD, KUBECTL].into_iter().filter(|name| !is_foreign(name)));
    fs::create_dir_all(&folder).map_err(unwritable)?;
    for name in names {
        link(&program, &folder.join(name)).map_err(unwritable)?;
    }
    Ok(folder)
}

/// In one step, since the tests of another package may be starting from the same folder.
fn link(program: &Path, path: &Path) -> io::Result<()> {
    let draft = path.with_added_extension(process::id().to_string());
    fs::remove_file(&draft).or_else(|cause| if cause.kind() == ErrorKind::NotFound { Ok(()) } else { Err(cause) })?;
    symlink(program, &draft)?;
    fs::rename(&draft, path).inspect_err(|_| _ = fs::remove_file(&draft))
}

/// Whether `path` is a link to some Setpoint: to this one, or to a file that is both its folder's API server and etcd.
fn is_stand_in(path: &Path) -> bool {
    let Ok(target) = fs::canonicalize(path) else { return false };
    let leads_there = |link: PathBuf| fs::canonicalize(link).is_ok_and(|found| found == target);
    let is_both = [KUBE_APISERVER, ETCD].into_iter().all(|name| leads_there(path.with_file_name(name)));
    path.is_symlink() && (is_both || env::current_exe().is_ok_and(leads_there))
}

/// If this program was called as `kubectl`, replaces it with the real one on `PATH`, or returns why it cannot.
pub(crate) fn become_kubectl_if_named_so() -> Option<AssetsError> {
    let mut arguments = env::args_os();
    if Path::new(&arguments.next()?).file_name()? != KUBECTL {
        return None;
    }
    let is_real = |file: &PathBuf| file.is_file() && access(file, Access::EXEC_OK).is_ok() && !is_stand_in(file);
    // A copy or a hard link of this program would find itself.
    let own = env::current_exe().and_then(fs::canonicalize).ok();
    let folders = env::var_os("PATH").unwrap_or_default();
    let mut candidates = env::split_paths(&folders).filter(|folder| folder.is_absolute()).map(|at| at.join(KUBECTL));
    Some(match candidates.find(|file| is_real(file) && fs::canonicalize(file).ok() != own) {
        Some(real) => {
            let cause = Command::new(&real).args(arguments).exec();
            AssetsError::Kubectl(real, cause)
        }
        None => AssetsError::NoKubectl,
    })
}
