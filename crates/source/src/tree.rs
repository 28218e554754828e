//! A commit's files as a map. Links are followed here, where no path can reach the host.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use crate::{Error, Job, Text, path};

/// As many as Linux follows for one path.
const MOST_LINKS: usize = 40;

#[derive(Clone, Debug)]
pub(crate) struct Blob {
    pub(crate) id: String,
    pub(crate) size: u64,
    pub(crate) is_executable: bool,
}

#[derive(Debug)]
pub(crate) enum Entry {
    File(Blob),
    Folder,
    /// With its target, which is empty if it is too long.
    Link(PathBuf),
    Submodule,
}

/// By path from the root, which is the empty path. Each entry's parent is a `Folder`, which it follows in order.
pub(crate) struct Tree(BTreeMap<PathBuf, Entry>);

/// Where a path leads.
#[derive(Clone, Copy)]
pub(crate) enum Found<'a> {
    File(&'a Blob),
    /// With its own path, in which there is no link.
    Folder(&'a Path),
}

/// A file and the name by which it was reached, or why that name cannot be read.
pub(crate) type Reached<'a> = (PathBuf, Result<&'a Blob, Error>);

impl Tree {
    pub(crate) fn new() -> Self {
        Self(BTreeMap::from([(PathBuf::new(), Entry::Folder)]))
    }

    /// Refuses what only a forged tree has: a name such as `..`, a name twice, or an entry below a link.
    pub(crate) fn insert(&mut self, name: &[u8], entry: Entry) -> Result<(), Error> {
        let path = Path::new(OsStr::from_bytes(name));
        let is_plain = |part: &[u8]| !matches!(part, b"" | b"." | b"..") && part.len() <= 255;
        let is_sound = name.len() <= path::LONGEST
            && name.split(|&byte| byte == b'/').all(is_plain)
            && matches!(path.parent().and_then(|parent| self.0.get(parent)), Some(Entry::Folder))
            && !self.0.contains_key(path);
        if !is_sound {
            return Err(Error::Malformed(Text::name(path)));
        }
        self.0.insert(path.to_owned(), entry);
        Ok(())
    }

    /// Everything within a folder, at any depth.
    pub(crate) fn below<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = (&'a Path, &'a Entry)> {
        let after = self.0.range::<Path, _>((Bound::Excluded(folder), Bound::Unbounded));
        after.map(|(path, entry)| (path.as_path(), entry)).take_while(move |(path, _)| path.starts_with(folder))
    }

    pub(crate) fn has(&self, path: &Path) -> bool {
        self.0.contains_key(path)
    }

    pub(crate) fn find(&self, path: &Path) -> Result<Found<'_>, Error> {
        self.follow(Path::new(""), path, None, &mut 0).map_err(|error| match error {
            Error::NoPath(_) => Error::NoPath(Text::name(path)),
            other => other,
        })
    }

    /// Goes along `path` from the folder `start`. `link` is the link whose target that path is.
    fn follow<'a>(
        &'a self,
        start: &'a Path,
        path: &Path,
        link: Option<&Path>,
        followed: &mut usize,
    ) -> Result<Found<'a>, Error> {
        let blamed = || Text::name(link.unwrap_or(path));
        let missing = || if link.is_some() { Error::LinkBroken(blamed()) } else { Error::NoPath(blamed()) };
        if link.is_some() && (*followed > MOST_LINKS || path.as_os_str().is_empty()) {
            return Err(missing());
        }
        let mut found = Found::Folder(start);
        for part in path.components() {
            let Found::Folder(folder) = found else { return Err(missing()) };
            found = match part {
                Component::CurDir => found,
                Component::ParentDir => Found::Folder(folder.parent().ok_or_else(|| Error::LinkLeaves(blamed()))?),
                Component::RootDir | Component::Prefix(_) => return Err(Error::LinkLeaves(blamed())),
                Component::Normal(name) => match self.0.get_key_value(&folder.join(name)).ok_or_else(missing)? {
                    (_, Entry::File(blob)) => Found::File(blob),
                    (path, Entry::Folder) => Found::Folder(path),
                    (path, Entry::Submodule) => return Err(Error::Submodule(Text::name(path))),
                    (path, Entry::Link(target)) => {
                        *followed += 1;
                        self.follow(folder, target, Some(path), followed)?
                    }
                },
            };
        }
        Ok(found)
    }

    /// The files within `folder`, with links followed, named from there and sorted. Leaves out each name, and what is
    /// within it, that is not `wanted`.
    pub(crate) fn walk<'a>(
        &'a self,
        job: &Job,
        folder: &'a Path,
        wanted: impl Fn(&OsStr) -> bool,
    ) -> Result<Vec<Reached<'a>>, Error> {
        let mut reached = Vec::new();
        let mut seen = 0;
        // A name, the folder that it stands for, and the links that led there.
        let mut waiting = vec![(PathBuf::new(), folder, Vec::new())];
        while let Some((prefix, folder, links)) = waiting.pop() {
            for (path, entry) in self.below(folder) {
                job.deadline.check("following links")?;
                seen += 1;
                if seen > job.limits.files {
                    return Err(Error::TooManyFiles(job.limits.files));
                }
                let rest = path.strip_prefix(folder).unwrap_or(path);
                if matches!(entry, Entry::Folder) || !rest.iter().all(&wanted) {
                    continue;
                }
                let name = prefix.join(rest);
                let found = if let Entry::File(blob) = entry { Ok(Found::File(blob)) } else { self.find(path) };
                match found {
                    _ if name.as_os_str().len() > path::LONGEST => return Err(Error::Malformed(Text::name(name))),
                    Ok(Found::File(blob)) => reached.push((name, Ok(blob))),
                    Ok(Found::Folder(target))
                        if links.len() < MOST_LINKS && !path.starts_with(target) && !links.contains(&path) =>
                    {
                        waiting.push((name, target, [&links[..], &[path]].concat()));
                    }
                    Ok(Found::Folder(_)) => reached.push((name, Err(Error::LinkBroken(Text::name(path))))),
                    Err(error) => reached.push((name, Err(error))),
                }
            }
        }
        reached.sort_by(|(a, _), (b, _)| a.cmp(b));
        Ok(reached)
    }
}
