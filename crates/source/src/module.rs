//! An OpenTofu module: its folder, and what that names by a relative path. No program but git runs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Included, Unbounded};
use std::path::{Path, PathBuf};

use crate::git::Git;
use crate::render::LFS_POINTER;
use crate::tree::{Blob, Entry, Found, Tree};
use crate::{Error, Job, Text, path};

const ENDINGS: [&str; 4] = [".tf", ".tofu", ".tf.json", ".tofu.json"];
const MOST_OTHERS: usize = 10_000;

/// A part of a commit, in which each link has become a copy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Module {
    /// The root module's, from the top of the repository.
    pub folder: PathBuf,
    /// By their paths from the top of the repository.
    pub files: BTreeMap<PathBuf, ModuleFile>,
    /// The paths of the commit's other files, the nearest first, and at most 10,000.
    pub others: Vec<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ModuleFile {
    pub content: Vec<u8>,
    pub is_executable: bool,
}

impl Module {
    /// The files that tofu reads as the root module, in the order in which it does.
    pub fn configuration(&self) -> impl Iterator<Item = &Path> {
        let paths = self.files.keys().map(PathBuf::as_path);
        paths.filter(|path| path.parent() == Some(&self.folder) && is_configuration(path))
    }
}

pub(crate) fn read(job: &Job, git: &Git, tree: &Tree, path: &Path) -> Result<Module, Error> {
    let Found::Folder(folder) = tree.find(path)? else { return Err(Error::NoModule(Text::name(path))) };
    let mut module = Module { folder: folder.to_owned(), files: BTreeMap::new(), others: Vec::new() };
    let (mut named, mut seen) = (vec![folder.to_owned()], BTreeSet::from([folder.to_owned()]));
    let mut size = 0_u64;
    while let Some(next) = named.pop() {
        job.deadline.check("reading the module")?;
        let mut new = files_at(job, tree, &next)?;
        new.retain(|((name, _), _)| !module.files.contains_key(name));
        size = new.iter().fold(size, |size, (_, blob)| size.saturating_add(blob.size));
        if size > job.limits.module {
            return Err(Error::TooLarge { what: "the size of the module", bytes: job.limits.module });
        }
        if module.files.len() + new.len() > job.limits.files {
            return Err(Error::TooManyFiles(job.limits.files));
        }
        git.read(&new, |(name, is_executable), blob| {
            let mut content = Vec::new();
            blob.read_to_end(&mut content).map_err(Error::io("read the commit"))?;
            if content.starts_with(LFS_POINTER) {
                return Err(Error::LargeFileStorage(Text::name(name)));
            }
            if let Some(beside) = name.parent().filter(|_| is_configuration(name)) {
                let text = String::from_utf8_lossy(&content);
                let paths = relative_paths(&text).filter_map(|(it, is_from_root)| {
                    path::within_repository(if is_from_root { folder } else { beside }, it).ok()
                });
                named.extend(paths.filter(|path| seen.insert(path.clone())));
            }
            module.files.insert(name.clone(), ModuleFile { content, is_executable: *is_executable });
            Ok(())
        })?;
    }
    // To tofu, no configuration means that everything is to be destroyed.
    if module.configuration().next().is_none() {
        return Err(Error::NoModule(Text::name(path)));
    }
    module.others = others(tree, &module);
    Ok(module)
}

fn others(tree: &Tree, module: &Module) -> Vec<PathBuf> {
    // A link may have become a folder.
    let is_taken = |path: &Path| {
        module.files.range::<Path, _>((Included(path), Unbounded)).next().is_some_and(|(it, _)| it.starts_with(path))
    };
    let leaves = tree.below(Path::new("")).filter(|(_, entry)| !matches!(entry, Entry::Folder)).map(|(path, _)| path);
    let mut others = Vec::from_iter(leaves.filter(|path| !path.starts_with(&module.folder) && !is_taken(path)));
    others.sort_by_cached_key(|path| {
        Reverse(path.iter().zip(&module.folder).take_while(|(one, other)| one == other).count())
    });
    others.into_iter().take(MOST_OTHERS).map(Path::to_owned).collect()
}

/// A file's name, and whether it is executable.
type Label = (PathBuf, bool);

/// None if there is no such path, since what looks like one may be any text.
fn files_at<'a>(job: &Job, tree: &'a Tree, path: &Path) -> Result<Vec<(Label, &'a Blob)>, Error> {
    let labelled = |name, blob: &'a Blob| ((name, blob.is_executable), blob);
    match tree.find(path) {
        Ok(Found::File(blob)) => Ok(vec![labelled(path.to_owned(), blob)]),
        Ok(Found::Folder(folder)) => {
            let reached = tree.walk(job, folder, |name| name != ".terraform")?;
            reached.into_iter().map(|(name, blob)| Ok(labelled(path.join(name), blob?))).collect()
        }
        Err(Error::NoPath(_)) => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}

fn is_configuration(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    !name.starts_with(b".") && ENDINGS.iter().any(|ending| name.ends_with(ending.as_bytes()))
}

/// The quoted paths that lead out of a folder, and whether that is the root module's rather than the file's. Of one with
/// a variable or a wildcard in it, the folder before that.
fn relative_paths(text: &str) -> impl Iterator<Item = (&str, bool)> {
    let pieces = text.split('"');
    pieces.clone().zip(pieces.skip(1)).filter_map(|(before, quoted)| {
        let from_root = ["${path.root}/", "${path.cwd}/"].iter().find_map(|start| quoted.strip_prefix(start));
        let path = from_root.or(quoted.strip_prefix("${path.module}/")).unwrap_or(quoted).trim_start_matches("./");
        let fixed = match path.find(['$', '*', '?', '[', '{']) {
            Some(open) => path[..open].rsplit_once('/')?.0,
            None => path,
        };
        // Two dots alone are as often something to test a text for.
        let is_path =
            quoted != ".." || before.trim_end_matches([' ', '=', ':']).ends_with("source") || before.trim() == ":";
        (is_path && (fixed == ".." || fixed.starts_with("../"))).then_some((fixed, from_root.is_some()))
    })
}
