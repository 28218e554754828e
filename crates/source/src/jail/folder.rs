//! A jail's private folder, and the user who owns it.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, Read, Seek, Write};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt, fchown, lchown, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use tempfile::TempDir;

use crate::Error;

const PREFIX: &str = "setpoint-source-";
const WRITING: &str = "write in the temporary folder";

/// Above the ids that accounts and containers are given, and below those that some programs read as negative.
const UNUSED_IDS: Range<u32> = 0x7000_0000..0x7ffe_0000;
const NOBODY: u32 = 65534;

/// Which users may stand in for root.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Users {
    Any,
    Named,
}

/// Removed when dropped. No program can make a link in it, so this process writes there without a detour.
pub(crate) struct Folder {
    temporary: TempDir,
    /// The id of its user and group, if this process is root.
    pub(super) owner: Option<u32>,
    /// Tells other processes that the folder is in use.
    _lock: File,
}

impl Folder {
    pub(super) fn create(parent: &Path, users: Users) -> Result<Self, Error> {
        // Of the library's error only the kind is kept, as its words have the path.
        let failed = |cause: io::Error| Error::io("make a folder in TMPDIR")(cause.kind());
        let mut builder = tempfile::Builder::new();
        builder.prefix(PREFIX).rand_bytes(12).permissions(Permissions::from_mode(0o700));
        let temporary = builder.tempdir_in(parent.canonicalize().map_err(failed)?).map_err(failed)?;
        let lock = open_folder(temporary.path()).map_err(failed)?;
        lock.lock().map_err(failed)?;
        let owner = if rustix::process::geteuid().is_root() { Some(give_away(&lock, users)?) } else { None };
        Ok(Self { temporary, owner, _lock: lock })
    }

    pub(crate) fn path(&self) -> &Path {
        self.temporary.path()
    }

    /// Whether other processes may run as the folder's user.
    pub(super) fn has_shared_user(&self) -> bool {
        !self.owner.is_some_and(|id| UNUSED_IDS.contains(&id))
    }

    pub(crate) fn write(&self, name: impl AsRef<Path>, mut content: &[u8]) -> Result<(), Error> {
        self.copy(name.as_ref(), &mut content)
    }

    pub(crate) fn copy(&self, name: &Path, content: &mut dyn Read) -> Result<(), Error> {
        self.create_folders(name.parent().unwrap_or(Path::new("")))?;
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(self.path().join(name));
        let written = file.and_then(|mut file| {
            io::copy(content, &mut file)?;
            fchown(file, self.owner, self.owner)
        });
        written.map_err(Error::io(WRITING))
    }

    pub(crate) fn create_folders(&self, name: impl AsRef<Path>) -> Result<(), Error> {
        let path = self.path().join(name);
        let missing: Vec<_> = path.ancestors().take_while(|folder| !folder.exists()).collect();
        let mut created = missing.into_iter().rev().map(|folder| {
            DirBuilder::new().mode(0o700).create(folder)?;
            lchown(folder, self.owner, self.owner)
        });
        created.try_for_each(|result| result.map_err(Error::io(WRITING)))
    }

    /// Makes `name` a link to `target`. Both are within this folder.
    pub(crate) fn link(&self, name: &Path, target: &Path) -> Result<(), Error> {
        symlink(self.path().join(target), self.path().join(name)).map_err(Error::io(WRITING))
    }

    pub(crate) fn remove(&self, folder: &str) -> Result<(), Error> {
        match fs::remove_dir_all(self.path().join(folder)) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(Error::io(WRITING)(cause)),
            _ => Ok(()),
        }
    }

    pub(super) fn unnamed_file(&self, content: &[u8]) -> Result<File, Error> {
        let filled = tempfile::tempfile_in(self.path()).and_then(|mut file| {
            file.write_all(content)?;
            file.rewind()?;
            Ok(file)
        });
        filled.map_err(|cause| Error::io(WRITING)(cause.kind()))
    }
}

fn open_folder(path: &Path) -> io::Result<File> {
    Ok(rustix::fs::open(path, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?.into())
}

/// Prefers an id that nothing else has. A user namespace may not map it.
fn give_away(folder: &File, users: Users) -> Result<u32, Error> {
    let unused = (users == Users::Any).then(|| fastrand::u32(UNUSED_IDS));
    let owner = unused.into_iter().chain([NOBODY]).find(|&id| fchown(folder, Some(id), Some(id)).is_ok());
    owner.ok_or(Error::Unconfined("root has no other user to become here; run Setpoint as an ordinary user"))
}

/// Removes the folders of processes that were killed, since they may hold credentials.
pub(super) fn remove_abandoned(parent: &Path) {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    let ours = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX));
    for path in ours.map(|entry| entry.path()).collect::<Vec<PathBuf>>() {
        // An empty one may be new, and about to be locked.
        let has_content = fs::read_dir(&path).is_ok_and(|mut entries| entries.next().is_some());
        if has_content && open_folder(&path).is_ok_and(|folder| folder.try_lock().is_ok()) {
            let _ = fs::remove_dir_all(&path);
        }
    }
}
