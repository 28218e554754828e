//! Turns a layer's archive into a folder that overlayfs can stack on those below it. All of this blocks.

mod archive;
mod attributes;
mod compression;
mod stack;
mod writer;

use std::io::{self, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use self::archive::{Archive, invalid};
use self::writer::Writer;
use crate::digest::{Digest, Hashing};
use crate::error::excerpt;

/// The limit on a layer, compressed or not.
pub(crate) const LARGEST: u64 = 128 << 30;
const MOST_ENTRIES: usize = 4_000_000;
const BUFFER: usize = 128 << 10;

/// Unpacks `blob` into the empty folder `root`, and returns the size of its archive, which must have the digest
/// `content`. `below` has the lowest layer first. It stops soon after `is_wanted` turns false.
pub(crate) fn unpack(
    blob: impl Read,
    content: &Digest,
    root: &Path,
    below: &[PathBuf],
    is_wanted: impl Fn() -> bool,
) -> io::Result<u64> {
    let source =
        Guarded { source: compression::decompress(BufReader::with_capacity(BUFFER, blob))?, bytes: 0, is_wanted };
    let mut source = BufReader::with_capacity(BUFFER, Hashing { source, hasher: content.hasher() });
    let mut archive = BufReader::with_capacity(BUFFER, Archive::new(&mut source));
    let (mut writer, mut entries) = (Writer::new(root, below)?, 0);
    // The buffer is empty between entries: only files have content, and a whiteout's is never read.
    while let Some(entry) = archive.get_mut().next()? {
        entries += 1;
        if entries > MOST_ENTRIES {
            return Err(invalid(&format!("it has more than {MOST_ENTRIES} entries")));
        }
        writer.add(&entry, &mut archive).map_err(|error| {
            io::Error::new(error.kind(), format!("{:?}: {error}", excerpt(entry.path.as_os_str().as_bytes())))
        })?;
    }
    io::copy(&mut source, &mut io::sink())?;
    let Hashing { source, hasher } = source.into_inner();
    content.verify(hasher).map_err(io::Error::other)?;
    Ok(source.bytes)
}

/// Ends a stream that is too long, or no longer wanted.
struct Guarded<R, F> {
    source: R,
    bytes: u64,
    is_wanted: F,
}

impl<R: Read, F: Fn() -> bool> Read for Guarded<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !(self.is_wanted)() {
            return Err(io::Error::other("the pull was abandoned"));
        }
        let length = self.source.read(buffer)?;
        self.bytes += length as u64;
        if self.bytes > LARGEST {
            return Err(invalid(&format!("it unpacks to more than {} GiB", LARGEST >> 30)));
        }
        Ok(length)
    }
}
