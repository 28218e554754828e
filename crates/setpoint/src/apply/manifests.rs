//! Finds the objects in files and folders.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use setpoint_manifest::Manifest;

use crate::{console, files};

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

#[derive(Debug, thiserror::Error)]
pub(crate) enum ReadError {
    #[error("cannot read {0}: {1}\n  Give a readable file or folder of YAML or JSON manifests.")]
    Unreadable(PathBuf, std::io::Error),
    #[error("there are no objects in {0}\n  Give a manifest, or a folder with .yaml, .yml or .json files.")]
    Empty(PathBuf),
    #[error("cannot read {0}\n  Nothing was applied. Correct the file, and start again.")]
    Malformed(String),
}

/// The objects under `paths`, in the order of the paths, then of file names, then of documents.
pub(crate) fn read(paths: &[PathBuf]) -> Result<Vec<Manifest>, ReadError> {
    let mut manifests = Vec::new();
    for path in paths {
        let before = manifests.len();
        visit(path, &mut Vec::new(), &mut manifests)?;
        if manifests.len() == before {
            return Err(ReadError::Empty(path.clone()));
        }
    }
    Ok(manifests)
}

/// `seen` holds the folders that were entered, since links can lead in a circle.
fn visit(path: &Path, seen: &mut Vec<PathBuf>, manifests: &mut Vec<Manifest>) -> Result<(), ReadError> {
    let unreadable = |cause| ReadError::Unreadable(path.into(), cause);
    if path == Path::new("-") {
        return parse("standard input", &files::read_from(std::io::stdin()).map_err(unreadable)?, manifests);
    }
    if !path.is_dir() {
        return parse(&console::inert(&path.to_string_lossy()), &files::read(path).map_err(unreadable)?, manifests);
    }
    let folder = path.canonicalize().map_err(unreadable)?;
    if seen.contains(&folder) {
        return Ok(());
    }
    seen.push(folder);
    let entries = fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut entries: Vec<PathBuf> = entries.map_err(unreadable)?;
    entries.sort();
    entries.iter().filter(|entry| is_wanted(entry)).try_for_each(|entry| visit(entry, seen, manifests))
}

fn is_wanted(entry: &Path) -> bool {
    let is_hidden = entry.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let is_known = |extension: &OsStr| EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known));
    !is_hidden && (entry.extension().is_some_and(is_known) || entry.is_dir())
}

fn parse(file: &str, content: &[u8], manifests: &mut Vec<Manifest>) -> Result<(), ReadError> {
    let malformed = |error: setpoint_manifest::Malformed| ReadError::Malformed(console::inert(&error.to_string()));
    manifests.extend(setpoint_manifest::parse(file, content).map_err(malformed)?);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const JSON: &str = r#"{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}"#;

    #[test]
    fn a_folder_is_read_in_order_without_hidden_files_or_circles() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path();
        fs::create_dir(folder.join("b")).unwrap();
        assert!(matches!(read(&[folder.into()]), Err(ReadError::Empty(_))));
        for (file, name) in
            [("c.YML", "c"), ("b/x.json", "b"), ("a.yaml", "a"), (".a.yaml", "hidden"), ("a.md", "text")]
        {
            fs::write(folder.join(file), JSON.replace(r#""a""#, &format!("{name:?}"))).unwrap();
        }
        std::os::unix::fs::symlink("..", folder.join("b/up")).unwrap();
        let names: Vec<_> = read(&[folder.into()]).unwrap().into_iter().map(|manifest| manifest.name).collect();
        assert_eq!(names, ["a", "b", "c"]);
    }
}
