//! Files and folders of the host.

use std::fs::{self, DirBuilder, FileType, OpenOptions};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, OpenOptionsExt};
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
        // With no type, containerd and CRI-O would make the folder.
        (Err(_), "" | "DirectoryOrCreate") => {
            DirBuilder::new().recursive(true).mode(0o755).create(&path).during("make", &path)?;
        }
        (Err(_), "FileOrCreate") => {
            OpenOptions::new().create(true).append(true).mode(0o644).open(&path).during("make", &path)?;
        }
        (Err(_), _) => return Err(failed(&format!("is not {kind}: it does not exist"))),
    }
    Ok(path)
}

pub(super) fn absolute(path: &str) -> Result<PathBuf, Error> {
    if Path::new(path).components().any(|step| step == Component::ParentDir) {
        return Err(Error::Invalid(format!("the path {path:?} must have no \"..\"")));
    }
    Ok(Path::new("/").join(path))
}
