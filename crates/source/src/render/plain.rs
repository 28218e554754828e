//! Manifests that need no program.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::ptr;

use super::{LFS_POINTER, check_size};
use crate::git::Git;
use crate::tree::{Blob, Found, Tree};
use crate::{Error, File, Job, Text};

pub(super) fn read(job: &Job, git: &Git, tree: &Tree, path: &Path, found: Found) -> Result<Vec<File>, Error> {
    let manifests = match found {
        Found::File(blob) => vec![(path.to_owned(), blob)],
        Found::Folder(folder) => manifests_within(job, tree, path, folder)?,
    };
    check_size(&manifests, "the size of the manifests", job.limits.manifests)?;
    let mut files = Vec::new();
    git.read(&manifests, |name, blob| {
        let mut content = Vec::new();
        blob.read_to_end(&mut content).map_err(Error::io("read the commit"))?;
        if content.starts_with(LFS_POINTER) {
            return Err(Error::LargeFileStorage(Text::name(name)));
        }
        files.push(File { name: name.to_string_lossy().into_owned(), content });
        Ok(())
    })?;
    Ok(files)
}

fn manifests_within<'a>(
    job: &Job,
    tree: &'a Tree,
    path: &Path,
    folder: &'a Path,
) -> Result<Vec<(PathBuf, &'a Blob)>, Error> {
    let mut manifests = Vec::new();
    // A file that is also reached through a link counts once.
    let mut seen = HashSet::new();
    for (name, file) in tree.walk(job, folder, |name| !name.as_encoded_bytes().starts_with(b"."))? {
        let is_manifest = name.extension().is_some_and(|ending| ["yaml", "yml", "json"].iter().any(|e| ending == *e));
        match file {
            Ok(blob) if is_manifest && seen.insert(ptr::from_ref(blob)) => manifests.push((path.join(name), blob)),
            // A link without an ending may stand for a folder, and to miss manifests is to have their objects pruned.
            Err(error) if is_manifest || name.extension().is_none() || matches!(error, Error::Submodule(_)) => {
                return Err(error);
            }
            _ => {}
        }
    }
    Ok(manifests)
}
