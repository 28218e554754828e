//! `kustomize build`, on a checkout of the whole commit, since a kustomization can name any folder.

use std::path::{Path, PathBuf};

use super::workshop::Workshop;
use crate::git::Git;
use crate::tree::{Entry, Found, Tree};
use crate::{Error, File, Job, Text};

const CHECKOUT: &str = "repository";

/// What the checkout lacks, and why. It is an error only if Kustomize misses it.
type LeftOut = Vec<(PathBuf, Error)>;

pub(super) fn build(job: &Job, git: Git, tree: &Tree, folder: &Path) -> Result<Vec<File>, Error> {
    let found = job.host.find("kustomize").map(|program| (program, "build"));
    let found = found.or_else(|| job.host.find("kubectl").map(|program| (program, "kustomize")));
    let (program, command) = found.ok_or(Error::NoProgram("kustomize (or kubectl)"))?;
    let workshop = Workshop::new(job)?;
    let left_out = check_out(job, git, tree, &workshop)?;
    // Plugins and the Helm inflator are off unless asked for. The folder goes by a link, as its name can be anything.
    workshop.folder().link("target".as_ref(), &Path::new(CHECKOUT).join(folder))?;
    let arguments = [command, "--load-restrictor=LoadRestrictionsRootOnly", "./target"];
    let content = workshop.run(&program, &arguments, |message| explain(message, folder, left_out))?;
    Ok(vec![File { name: "the output of kustomize".to_owned(), content }])
}

fn check_out(job: &Job, git: Git, tree: &Tree, workshop: &Workshop) -> Result<LeftOut, Error> {
    let (mut files, mut links, mut left_out) = (Vec::new(), Vec::new(), Vec::new());
    let root = Path::new(CHECKOUT);
    for (path, entry) in tree.below("".as_ref()) {
        job.deadline.check("the checkout")?;
        match entry {
            Entry::Folder => workshop.folder().create_folders(root.join(path))?,
            Entry::File(blob) => files.push((root.join(path), blob)),
            Entry::Link(_) | Entry::Submodule => match tree.find(path) {
                // As a copy, since Kustomize refuses a link to a file outside the kustomization's folder.
                Ok(Found::File(blob)) => files.push((root.join(path), blob)),
                Ok(Found::Folder(target)) => links.push((root.join(path), root.join(target))),
                Err(error) => left_out.push((path.to_owned(), error)),
            },
        }
    }
    for pointer in workshop.check_out(git, &files)? {
        let path = pointer.strip_prefix(root).unwrap_or(&pointer);
        left_out.push((path.to_owned(), Error::LargeFileStorage(Text::name(path))));
    }
    links.iter().try_for_each(|(name, target)| workshop.folder().link(name, target))?;
    Ok(left_out)
}

fn explain(message: &str, folder: &Path, left_out: LeftOut) -> Error {
    let is_missed = |path: &Path| {
        let is_kustomization = super::KUSTOMIZATIONS.iter().any(|name| path == folder.join(name));
        is_kustomization || message.contains(&format!("./{CHECKOUT}/{}: no such file", path.display()))
    };
    if let Some((_, error)) = left_out.into_iter().find(|(path, _)| is_missed(path)) {
        return error;
    }
    let is_offline = ["no 'git' program on path", "dial tcp", "dial udp"].iter().any(|phrase| message.contains(phrase));
    if is_offline {
        let named = message.rsplit("from '").next().and_then(|rest| rest.split_once('\''));
        let is_remote = |name: &&str| message.contains("from '") && name.contains(['/', ':']);
        let name = named.map(|(name, _)| name).filter(is_remote);
        return Error::RemoteBase(Text::name(name.unwrap_or("a remote base or file")));
    }
    let message = message.replace(&format!("./{CHECKOUT}/"), "").replace(&format!("./{CHECKOUT}"), ".");
    Error::Render { program: "kustomize", message: Text::message(&message) }
}
