//! A pod's folder.
//!
//! ```text
//! <uid>/volumes/<volume>                   an emptyDir, or a tmpfs with files from the API
//!       claims/<volume>                    the path of the storage that a claim led to
//!       subpaths/<container>/<index>       a part of a volume, bound here
//!       messages/<container>/<attempt>     a termination message
//!       hosts, hostname, resolv.conf       for `/etc`
//! ```

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use tokio::sync::Mutex;

use super::{During, Error, tree};

pub(super) const CLAIMS: &str = "claims";

#[derive(Clone)]
pub(in crate::agent) struct Folder {
    path: Arc<Path>,
    /// Held by the thread that works in the folder, since that thread goes on if its caller is dropped.
    busy: Arc<Mutex<()>>,
}

impl Folder {
    pub(in crate::agent) fn new(pods: &Path, uid: &str) -> Result<Self, Error> {
        if !is_name(uid) {
            return Err(Error::Invalid(format!("the pod's UID {uid:?} cannot name a folder")));
        }
        Ok(Self { path: pods.join(uid).into(), busy: Arc::default() })
    }

    pub(in crate::agent) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn volume(&self, name: &str) -> PathBuf {
        self.path.join("volumes").join(name)
    }

    pub(super) fn claim(&self, volume: &str) -> PathBuf {
        self.path.join(CLAIMS).join(volume)
    }

    pub(in crate::agent) fn sub_path(&self, container: &str, index: usize) -> PathBuf {
        self.path.join("subpaths").join(container).join(index.to_string())
    }

    pub(in crate::agent) fn message(&self, container: &str, attempt: u32) -> PathBuf {
        self.path.join("messages").join(container).join(attempt.to_string())
    }

    /// Runs `job` where it may block, after all earlier ones.
    pub(in crate::agent) async fn work<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Self) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (turn, folder) = (Arc::clone(&self.busy).lock_owned().await, self.clone());
        let done = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            job(&folder)
        });
        done.await.map_err(io::Error::other).during("work in", &self.path)?
    }

    /// Unmounts and deletes the volumes. Storage that is the host's or a claim's stays.
    pub(in crate::agent) fn remove_volumes(&self) -> Result<(), Error> {
        ["subpaths", "volumes", CLAIMS].iter().try_for_each(|part| {
            let path = self.path.join(part);
            tree::remove(&path).during("remove", &path)
        })
    }

    pub(in crate::agent) fn remove(&self) -> Result<(), Error> {
        self.remove_volumes()?;
        tree::remove(&self.path).during("remove", &self.path)
    }
}

/// Whether `text` is one step down in a path.
pub(in crate::agent) fn is_name(text: &str) -> bool {
    !matches!(text, "" | "." | "..") && !text.contains(['/', '\0'])
}

/// `path` without `.` and repeated slashes, if it leads only downwards.
pub(super) fn downwards(path: &str) -> Option<PathBuf> {
    let steps = Path::new(path).components().filter(|step| *step != Component::CurDir);
    steps.map(|step| matches!(step, Component::Normal(_)).then_some(step)).collect()
}

/// Makes the folders above `path`. They keep the host's other users from what containers write, setuid files included.
pub(in crate::agent) fn make_parents(path: &Path) -> Result<(), Error> {
    let Some(parent) = path.parent() else { return Ok(()) };
    DirBuilder::new().recursive(true).mode(0o700).create(parent).during("make", parent)
}

/// Writes a file in place, so that containers which have it mounted see the change. The umask does not count.
pub(in crate::agent) fn write_file(path: &Path, content: &[u8], mode: u32) -> Result<(), Error> {
    make_parents(path)?;
    let mut file = fs::File::create(path).during("create", path)?;
    file.set_permissions(Permissions::from_mode(mode)).and_then(|()| file.write_all(content)).during("write", path)
}

/// The names in a folder, which need not exist.
pub(in crate::agent) fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries?.filter_map(|entry| entry.map(|it| it.file_name().into_string().ok()).transpose()).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_paths_that_lead_down_are_taken() {
        for (path, clean) in [("a//b/./c/", Some("a/b/c")), (".", Some("")), ("/a", None), ("a/../b", None)] {
            assert_eq!(downwards(path), clean.map(PathBuf::from), "{path}");
        }
        for uid in ["", "..", "a/b"] {
            assert!(Folder::new(Path::new("/pods"), uid).is_err(), "{uid}");
        }
    }
}
