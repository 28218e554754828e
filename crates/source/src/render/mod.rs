//! Makes manifests of a path in a commit, in the way that its content asks for.

mod helm;
mod kustomize;
mod plain;
mod workshop;

use std::path::Path;

use crate::git::Git;
use crate::tree::{Blob, Found, Tree};
use crate::{Error, File, Job, Request, Text};

const KUSTOMIZATIONS: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
const CHART: &str = "Chart.yaml";
pub(crate) const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/";

/// Takes `git`, so that its jail and the credentials there are gone before another program starts.
pub(crate) fn render(job: &Job, git: Git, tree: &Tree, path: &Path, request: &Request) -> Result<Vec<File>, Error> {
    let found = tree.find(path)?;
    if let Found::Folder(folder) = found {
        let has = |name: &str| tree.has(&folder.join(name));
        if request.helm.is_none() && KUSTOMIZATIONS.into_iter().any(has) {
            return kustomize::build(job, git, tree, folder);
        }
        if has(CHART) {
            return helm::template(job, git, tree, folder, request);
        }
    }
    if request.helm.is_some() {
        return Err(Error::NoChart(Text::name(path)));
    }
    plain::read(job, &git, tree, path, found)
}

/// Refuses files that are larger together than `most`, before any of them is unpacked.
fn check_size<Name>(files: &[(Name, &Blob)], what: &'static str, most: u64) -> Result<(), Error> {
    let total = files.iter().fold(0, |total: u64, (_, blob)| total.saturating_add(blob.size));
    if total > most { Err(Error::TooLarge { what, bytes: most }) } else { Ok(()) }
}
