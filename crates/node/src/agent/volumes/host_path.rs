//! Files and folders of the host.

use std::fs::{self, FileType, OpenOptions, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use setpoint_api::core::v1::HostPathVolumeSource;

use super::{During, Error};

/// Checks that the path is of its `type`, makes it where that is asked for, and returns it.
pub(super) fn check(source: &HostPathVolumeSource) -> Result<PathBuf, Error> {
    let (path, type_) = (absolute(&source.path)?, source.type_.as_deref().unwrap_or_default());
    let (fits, kind): (fn(&FileType) -> bool, _) = match type_ {
        "" => (|_| true, "anything"),
        "Directory" | "DirectoryOrCreate" => (FileType::is_dir, "a directory"),
        "File" | "FileOrCreate" => (FileType::is_file, "a file"),
        "Socket" => (FileType::is_socket, "a socket"),
        "CharDevice" => (FileType::is_char_device, "a character device"),
        "BlockDevice" => (FileType::is_block_device, "a block device"),
        _ => return Err(Error::Unsupported(format!("the hostPath type {type_:?}"))),
    };
    let failed = |why: &str| Error::Invalid(format!("hostPath type check failed: {} {why}", path.display()));
    match (fs::metadata(&path), type_) {
        (Ok(found), _) if fits(&found.file_type()) => {}
        (Ok(_), _) => return Err(failed(&format!("is not {kind}"))),
        (Err(error), _) if error.kind() != ErrorKind::NotFound => return Err(error).during("look at", &path),
        (Err(_), "" | "DirectoryOrCreate") => make_if_missing(&path)?,
        (Err(_), "FileOrCreate") => {
            let file = OpenOptions::new().create(true).append(true).open(&path);
            file.and_then(|file| file.set_permissions(Permissions::from_mode(0o644))).during("make", &path)?;
        }
        (Err(_), _) => return Err(failed(&format!("is not {kind}: it does not exist"))),
    }
    Ok(path)
}

/// Makes a folder that all may read, unless something is at `path`. The umask does not count.
pub(in crate::agent) fn make_if_missing(path: &Path) -> Result<(), Error> {
    let make = |folder: &Path| -> io::Result<()> {
        match fs::create_dir(folder) {
            // Another pod was quicker.
            Err(_) if folder.is_dir() => Ok(()),
            made => made.and_then(|()| fs::set_permissions(folder, Permissions::from_mode(0o755))),
        }
    };
    let missing = Vec::from_iter(path.ancestors().take_while(|it| !it.exists()));
    missing.into_iter().rev().try_for_each(|folder| make(folder).during("make", folder))
}

pub(super) fn absolute(path: &str) -> Result<PathBuf, Error> {
    if Path::new(path).components().any(|step| step == Component::ParentDir) {
        return Err(Error::Invalid(format!("the path {path:?} must have no \"..\"")));
    }
    Ok(Path::new("/").join(path))
}
