//! Reads a tar stream.
//!
//! The `tar` crate reads the headers' fields. Its iterator is not used: it puts no limit on an extended header, and it
//! splits one at line feeds, which binary attributes such as file capabilities can hold.

use std::ffi::OsString;
use std::io::{self, Read, Take};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use rustix::fs::{Dev, FileType, Timespec, makedev};
use tar::{EntryType, Header};

const BLOCK: u64 = 512;
/// The limit on the extended headers of one entry together.
const LARGEST_EXTENSION: u64 = 1 << 20;

#[derive(Debug)]
pub(super) struct Entry {
    pub(super) path: PathBuf,
    pub(super) kind: Kind,
    pub(super) attributes: Attributes,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Kind {
    File,
    Folder,
    SymbolicLink(PathBuf),
    HardLink(PathBuf),
    /// A device or a FIFO.
    Special(FileType, Dev),
}

#[derive(Debug, Default)]
pub(super) struct Attributes {
    pub(super) mode: u32,
    pub(super) user: u32,
    pub(super) group: u32,
    pub(super) modified: Timespec,
    pub(super) extended: Vec<(Vec<u8>, Vec<u8>)>,
}

/// Yields entries. Reading from it gives the content of the last one.
pub(super) struct Archive<R> {
    content: Take<R>,
    padding: u64,
}

/// PAX's keys and values, which overrule the fields of the next header. The last of a key counts.
#[derive(Default)]
struct Records(Vec<(Vec<u8>, Vec<u8>)>);

impl<R: Read> Archive<R> {
    pub(super) fn new(source: R) -> Self {
        Self { content: source.take(0), padding: 0 }
    }

    pub(super) fn next(&mut self) -> io::Result<Option<Entry>> {
        let (mut records, mut room) = (Records::default(), LARGEST_EXTENSION);
        while let Some(header) = self.header()? {
            let key = match header.entry_type() {
                EntryType::GNULongName => Some("path"),
                EntryType::GNULongLink => Some("linkpath"),
                EntryType::XHeader | EntryType::XGlobalHeader => None,
                _ => return self.entry(&header, records).map(Some),
            };
            let size = header.entry_size()?;
            room = room.checked_sub(size.max(BLOCK)).ok_or_else(|| invalid("an extended header exceeds 1 MiB"))?;
            self.expect(size);
            let mut text = Vec::new();
            self.read_to_end(&mut text)?;
            match key {
                Some(key) => records.0.push((key.into(), text.into_iter().take_while(|byte| *byte != 0).collect())),
                None if header.entry_type() == EntryType::XGlobalHeader => {}
                None => records.add(&text).ok_or_else(|| invalid("an extended header is malformed"))?,
            }
        }
        Ok(None)
    }

    /// Some builders write neither the last padding nor the closing blocks, so the stream may end after any content.
    fn header(&mut self) -> io::Result<Option<Header>> {
        io::copy(self, &mut io::sink())?;
        let (source, padding) = (self.content.get_mut(), std::mem::take(&mut self.padding));
        io::copy(&mut source.take(padding), &mut io::sink())?;
        let mut block = Vec::with_capacity(BLOCK as usize);
        source.take(BLOCK).read_to_end(&mut block)?;
        if block.iter().all(|byte| *byte == 0) {
            return Ok(None);
        }
        let header = (block.len() == BLOCK as usize).then(|| Header::from_byte_slice(&block).clone());
        header.filter(is_intact).map(Some).ok_or_else(|| invalid("it is not a tar archive, or a header is damaged"))
    }

    fn expect(&mut self, size: u64) {
        self.content.set_limit(size);
        self.padding = (BLOCK - size % BLOCK) % BLOCK;
    }

    fn entry(&mut self, header: &Header, records: Records) -> io::Result<Entry> {
        let name = records.get("path").map_or_else(|| header.path_bytes().into_owned(), Vec::from);
        let target = records.get("linkpath").map(Vec::from).or_else(|| header.link_name_bytes().map(Vec::from));
        let target = path(target.unwrap_or_default());
        let device =
            || io::Result::Ok(makedev(header.device_major()?.unwrap_or(0), header.device_minor()?.unwrap_or(0)));
        let kind = match header.entry_type() {
            kind if kind.is_gnu_sparse() || records.0.iter().any(|(key, _)| key.starts_with(b"GNU.sparse.")) => {
                return Err(invalid("sparse files are not supported"));
            }
            EntryType::Regular if name.ends_with(b"/") => Kind::Folder,
            EntryType::Regular | EntryType::Continuous => Kind::File,
            EntryType::Directory => Kind::Folder,
            EntryType::Symlink => Kind::SymbolicLink(target),
            EntryType::Link => Kind::HardLink(target),
            EntryType::Char => Kind::Special(FileType::CharacterDevice, device()?),
            EntryType::Block => Kind::Special(FileType::BlockDevice, device()?),
            EntryType::Fifo => Kind::Special(FileType::Fifo, 0),
            other => {
                return Err(invalid(&format!("the entry type {:?} is not supported", char::from(other.as_byte()))));
            }
        };
        if kind == Kind::File {
            self.expect(records.number("size").unwrap_or_else(|| header.entry_size())?);
        }
        let fields = header.as_old();
        let owner = |key, field: &[u8], read: fn(&Header) -> io::Result<u64>| {
            let is_blank = field.iter().all(|byte| b"\0 ".contains(byte));
            let number = records.number(key).unwrap_or_else(|| if is_blank { Ok(0) } else { read(header) })?;
            u32::try_from(number).ok().filter(|id| *id != u32::MAX).ok_or_else(|| invalid("an owner is out of range"))
        };
        let (user, group) = (owner("uid", &fields.uid, Header::uid)?, owner("gid", &fields.gid, Header::gid)?);
        let seconds = header.mtime().ok().and_then(|seconds| seconds.try_into().ok()).unwrap_or(0);
        let modified = records.text("mtime").and_then(time).unwrap_or(Timespec { tv_sec: seconds, tv_nsec: 0 });
        let extended = records.0.into_iter();
        let extended = extended.filter_map(|(key, value)| Some((key.strip_prefix(b"SCHILY.xattr.")?.to_vec(), value)));
        let attributes =
            Attributes { mode: header.mode()? & 0o7777, user, group, modified, extended: extended.collect() };
        Ok(Entry { path: path(name), kind, attributes })
    }
}

impl<R: Read> Read for Archive<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.content.read(buffer)? {
            0 if self.content.limit() > 0 && !buffer.is_empty() => Err(invalid("the archive ends within an entry")),
            length => Ok(length),
        }
    }
}

impl Records {
    /// Each record is `LENGTH KEY=VALUE\n`, where the length counts all of that.
    fn add(&mut self, mut text: &[u8]) -> Option<()> {
        while !text.is_empty() {
            let space = text.iter().position(|byte| *byte == b' ')?;
            let (record, rest) = text.split_at_checked(str::from_utf8(&text[..space]).ok()?.parse().ok()?)?;
            let mut halves = record.get(space + 1..)?.strip_suffix(b"\n")?.splitn(2, |byte| *byte == b'=');
            self.0.push((halves.next()?.to_vec(), halves.next()?.to_vec()));
            text = rest;
        }
        Some(())
    }

    fn get(&self, key: &str) -> Option<&[u8]> {
        let found = self.0.iter().rfind(|(known, _)| known == key.as_bytes());
        found.map(|(_, value)| value.as_slice()).filter(|value| !value.is_empty())
    }

    fn text(&self, key: &str) -> Option<&str> {
        str::from_utf8(self.get(key)?).ok()
    }

    fn number(&self, key: &str) -> Option<io::Result<u64>> {
        let text = String::from_utf8_lossy(self.get(key)?);
        Some(text.parse().map_err(|_| invalid(&format!("an extended header's {key} is not a number"))))
    }
}

/// Seconds with a decimal fraction.
fn time(text: &str) -> Option<Timespec> {
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
    let nanos: u32 = format!("{fraction:0<9.9}").parse().ok()?;
    Some(Timespec { tv_sec: seconds.parse().ok()?, tv_nsec: nanos as _ })
}

fn is_intact(header: &Header) -> bool {
    let mut summed = header.clone();
    summed.set_cksum();
    header.cksum().is_ok_and(|stated| summed.cksum().is_ok_and(|sum| sum == stated))
}

fn path(bytes: Vec<u8>) -> PathBuf {
    OsString::from_vec(bytes).into()
}

pub(super) fn invalid(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}
