//! Puts an archive's entries into the top layer of a stack.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags, Timespec};

use super::archive::{Attributes, Entry, Kind, invalid};
use super::attributes::{modified, times};
use super::stack::{Found, Place, Stack, TOP, make_opaque, make_whiteout, status};

const WHITEOUT: &[u8] = b".wh.";
/// What follows [`WHITEOUT`] in the entry that empties its folder.
const EVERYTHING: &[u8] = b".wh..opq";

pub(super) struct Writer {
    root: PathBuf,
    stack: Stack,
    /// The folder of the last entry, by its name in the archive. The next entry is most often in it too.
    last: Option<(PathBuf, Folder)>,
}

/// An open folder of the top layer. It gets its time back once it has been written to.
struct Folder {
    place: Place,
    handle: OwnedFd,
    modified: Timespec,
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::futimens(&self.handle, &times(self.modified));
    }
}

impl Writer {
    /// Writes into the empty folder `root`. `below` has the lowest layer first.
    pub(super) fn new(root: &Path, below: &[PathBuf]) -> io::Result<Self> {
        let writer = Self { root: root.to_owned(), stack: Stack::open(root, below)?, last: None };
        let attributes = writer.inherited(Path::new(""), (!below.is_empty()).then_some(TOP + 1))?;
        attributes.apply(writer.stack.folder(TOP, Path::new(""))?.as_fd())?;
        Ok(writer)
    }

    pub(super) fn add(&mut self, entry: &Entry, content: &mut impl BufRead) -> io::Result<()> {
        let path = confined(&entry.path);
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            self.last = None;
            return match entry.kind {
                Kind::Folder => entry.attributes.apply(self.stack.folder(TOP, &path)?.as_fd()),
                _ => Err(invalid("the root can only be a folder")),
            };
        };
        let folder = match self.last.take().filter(|(last, _)| last == parent) {
            Some((_, folder)) => folder,
            None => self.enter(parent)?,
        };
        match name.as_bytes().strip_prefix(WHITEOUT) {
            None => self.create(&folder, name, entry, content)?,
            Some(EVERYTHING) => return self.hide_all(&folder),
            Some(b"" | b"." | b"..") => return Err(invalid("it is a whiteout of nothing")),
            Some(hidden) => self.hide(&folder, OsStr::from_bytes(hidden))?,
        }
        self.last = Some((parent.to_owned(), folder));
        Ok(())
    }

    /// Opens the folder that `path` leads to. Those on the way that the archive left out are made like the ones below,
    /// because overlayfs shows the highest one's owner and mode.
    fn enter(&self, path: &Path) -> io::Result<Folder> {
        let trail = self.stack.resolve(path)?;
        for (parent, place) in trail.iter().zip(&trail[1..]).filter(|(_, place)| !place.layers.contains(&TOP)) {
            let attributes = self.inherited(&place.path, place.layers.first().copied())?;
            self.create_folder(&self.open(parent)?, place.path.file_name().unwrap_or_default(), &attributes)?;
        }
        self.open(&trail[trail.len() - 1])
    }

    fn inherited(&self, path: &Path, layer: Option<usize>) -> io::Result<Attributes> {
        match layer {
            Some(layer) => Attributes::of(self.stack.folder(layer, path)?.as_fd()),
            None => Ok(Attributes::plain_folder()),
        }
    }

    fn open(&self, place: &Place) -> io::Result<Folder> {
        let handle = self.stack.folder(TOP, &place.path)?;
        Ok(Folder { place: place.clone(), modified: modified(&fs::fstat(&handle)?), handle })
    }

    fn create(&self, folder: &Folder, name: &OsStr, entry: &Entry, content: &mut impl BufRead) -> io::Result<()> {
        let (handle, attributes) = (folder.handle.as_fd(), &entry.attributes);
        match &entry.kind {
            Kind::Folder => self.create_folder(folder, name, attributes),
            Kind::HardLink(target) => self.link(folder, name, &confined(target)),
            Kind::File => {
                self.clear(folder, name)?;
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let mut file = File::from(fs::openat(handle, name, flags, Mode::RUSR | Mode::WUSR)?);
                while let piece @ [_, ..] = content.fill_buf()? {
                    let length = file.write(piece)?;
                    content.consume(length);
                }
                attributes.apply(file.as_fd())
            }
            Kind::SymbolicLink(target) => {
                self.clear(folder, name)?;
                fs::symlinkat(target, handle, name)?;
                attributes.apply_at(handle, name)
            }
            Kind::Special(kind, device) => {
                self.clear(folder, name)?;
                fs::mknodat(handle, name, *kind, Mode::empty(), *device)?;
                attributes.apply_at(handle, name)?;
                Ok(fs::chmodat(handle, name, Mode::from_raw_mode(attributes.mode), AtFlags::empty())?)
            }
        }
    }

    fn create_folder(&self, parent: &Folder, name: &OsStr, attributes: &Attributes) -> io::Result<()> {
        let there = kind_of(parent, name)?;
        if there != Some(FileType::Directory) {
            self.clear(parent, name)?;
            fs::mkdirat(&parent.handle, name, Mode::RWXU)?;
        }
        let folder = self.stack.folder(TOP, &parent.place.path.join(name))?;
        // The whiteout or the file that was here hid what is below, and that stays hidden.
        if there.is_some_and(|kind| kind != FileType::Directory) && self.is_below(parent, name)? {
            make_opaque(folder.as_fd())?;
        }
        attributes.apply(folder.as_fd())
    }

    /// The link's own attributes are passed over: its file may be a lower layer's, which other images share.
    fn link(&self, folder: &Folder, name: &OsStr, target: &Path) -> io::Result<()> {
        let missing = || invalid("it is a hard link to something that is not a file of the image");
        let (Some(parent), Some(source)) = (target.parent(), target.file_name()) else { return Err(missing()) };
        let place = self.stack.resolve(parent)?.pop().ok_or_else(missing)?;
        let Found::Leaf(layer, _) = self.stack.look(&place, source)? else { return Err(missing()) };
        if place.path != folder.place.path || source != name {
            self.clear(folder, name)?;
            fs::linkat(self.stack.folder(layer, &place.path)?, source, &folder.handle, name, AtFlags::empty())?;
        }
        Ok(())
    }

    /// Removes what an earlier entry put under `name`.
    fn clear(&self, folder: &Folder, name: &OsStr) -> io::Result<()> {
        match kind_of(folder, name)? {
            None => Ok(()),
            Some(FileType::Directory) => std::fs::remove_dir_all(self.root.join(&folder.place.path).join(name)),
            Some(_) => Ok(fs::unlinkat(&folder.handle, name, AtFlags::empty())?),
        }
    }

    /// A whiteout concerns lower layers only. One that hides nothing is left out, since overlayfs might list it.
    fn hide(&self, folder: &Folder, name: &OsStr) -> io::Result<()> {
        if !self.is_below(folder, name)? {
            return Ok(());
        }
        match kind_of(folder, name)? {
            None => make_whiteout(folder.handle.as_fd(), name),
            Some(FileType::Directory) => make_opaque(self.stack.folder(TOP, &folder.place.path.join(name))?.as_fd()),
            Some(_) => Ok(()),
        }
    }

    fn hide_all(&self, folder: &Folder) -> io::Result<()> {
        let Place { path, layers } = folder.place.below();
        if path.file_name().is_some() {
            return if layers.is_empty() { Ok(()) } else { make_opaque(folder.handle.as_fd()) };
        }
        // Overlayfs does not heed the mark on a layer's root.
        for layer in layers {
            for entry in Dir::new(self.stack.folder(layer, &path)?)? {
                match entry?.file_name().to_bytes() {
                    b"." | b".." => {}
                    name => self.hide(folder, OsStr::from_bytes(name))?,
                }
            }
        }
        Ok(())
    }

    fn is_below(&self, folder: &Folder, name: &OsStr) -> io::Result<bool> {
        Ok(!matches!(self.stack.look(&folder.place.below(), name)?, Found::Nothing))
    }
}

fn kind_of(folder: &Folder, name: &OsStr) -> io::Result<Option<FileType>> {
    Ok(status(folder.handle.as_fd(), name)?.map(|status| FileType::from_raw_mode(status.st_mode)))
}

/// An entry's path from the layer's root. As at any root, `..` there leads nowhere.
fn confined(path: &Path) -> PathBuf {
    let mut inside = PathBuf::new();
    for part in path.components() {
        match part {
            Component::Normal(name) => inside.push(name),
            Component::ParentDir => _ = inside.pop(),
            _ => {}
        }
    }
    inside
}
