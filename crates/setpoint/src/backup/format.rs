//! The backup file.
//!
//! ```text
//! "setpoint backup 1\n"  part…  0  SHA-256 of all before it
//! part: a byte for its sort, then the revision, the end of its lifetime or 0, a name and a value
//! ```
//!
//! Numbers are eight bytes, big-endian, and a name or value follows its length. The first part is the head, whose value
//! lists the cluster's flags, one to a line. Files come next, and the store's keys last.

use std::io::{self, ErrorKind, Read, Write};

use ring::digest::{Context, SHA256};
use setpoint_store::{Record, Revision};

pub(super) const MAGIC: &[u8] = b"setpoint backup ";
const VERSION: &[u8] = b"1\n";
/// Above any file that is read, and any commit.
const MAX_FIELD: u64 = 64 << 20;
const END: u8 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sort {
    Head = 1,
    File = 2,
    Key = 3,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Flaw {
    #[error("it is not a backup of Setpoint's")]
    Foreign,
    #[error("a newer setpoint wrote it")]
    Newer,
    #[error("it is damaged: {0}")]
    Damaged(&'static str),
    #[error("{0}")]
    Unreadable(io::Error),
}

impl From<io::Error> for Flaw {
    fn from(cause: io::Error) -> Self {
        if cause.kind() == ErrorKind::UnexpectedEof {
            Self::Damaged("it is cut short")
        } else {
            Self::Unreadable(cause)
        }
    }
}

pub(super) struct Writer<W> {
    out: W,
    sum: Context,
}

impl<W: Write> Writer<W> {
    pub(super) fn begin(out: W) -> io::Result<Self> {
        let mut writer = Self { out, sum: Context::new(&SHA256) };
        writer.put(&[MAGIC, VERSION]).map(|()| writer)
    }

    pub(super) fn add(&mut self, sort: Sort, Record { key, revision, expires_at, value }: &Record) -> io::Result<()> {
        let numbers = [revision.get(), expires_at.unwrap_or(0), key.len() as u64, value.len() as u64];
        let [revision, expires_at, key_length, value_length] = numbers.map(u64::to_be_bytes);
        self.put(&[&[sort as u8], &revision, &expires_at, &key_length, key.as_bytes(), &value_length, value])
    }

    pub(super) fn finish(mut self) -> io::Result<W> {
        self.put(&[&[END]])?;
        self.out.write_all(self.sum.finish().as_ref()).map(|()| self.out)
    }

    fn put(&mut self, pieces: &[&[u8]]) -> io::Result<()> {
        pieces.iter().inspect(|piece| self.sum.update(piece)).try_for_each(|piece| self.out.write_all(piece))
    }
}

/// Gives the parts. Only when it has ended without an error are they known to be right.
pub(super) struct Reader<R> {
    input: R,
    sum: Context,
    has_ended: bool,
}

impl<R: Read> Reader<R> {
    pub(super) fn begin(input: R) -> Result<Self, Flaw> {
        let mut reader = Self { input, sum: Context::new(&SHA256), has_ended: false };
        match reader.bytes(MAGIC.len() as u64) {
            Ok(magic) if magic == MAGIC => {}
            Err(Flaw::Unreadable(cause)) => return Err(Flaw::Unreadable(cause)),
            _ => return Err(Flaw::Foreign),
        }
        if reader.bytes(VERSION.len() as u64)? == VERSION { Ok(reader) } else { Err(Flaw::Newer) }
    }

    fn part(&mut self) -> Result<Option<(Sort, Record)>, Flaw> {
        let [tag] = self.array()?;
        if tag == END {
            let expected = self.sum.clone().finish();
            let is_right = self.array::<32>()? == expected.as_ref() && self.input.read(&mut [0])? == 0;
            return if is_right { Ok(None) } else { Err(Flaw::Damaged("its checksum does not match")) };
        }
        let sort = [Sort::Head, Sort::File, Sort::Key].into_iter().find(|sort| *sort as u8 == tag);
        let sort = sort.ok_or(Flaw::Damaged("it has a part of no known sort"))?;
        let (revision, expires_at) = (Revision::new(self.number()?), Some(self.number()?).filter(|at| *at > 0));
        let key = String::from_utf8(self.field()?).map_err(|_| Flaw::Damaged("a name is not text"))?;
        Ok(Some((sort, Record { key, revision, expires_at, value: self.field()?.into() })))
    }

    fn field(&mut self) -> Result<Vec<u8>, Flaw> {
        let length = Some(self.number()?).filter(|length| *length <= MAX_FIELD);
        self.bytes(length.ok_or(Flaw::Damaged("a part is longer than any can be"))?)
    }

    fn number(&mut self) -> Result<u64, Flaw> {
        self.array().map(u64::from_be_bytes)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Flaw> {
        let mut bytes = [0; N];
        self.input.read_exact(&mut bytes)?;
        self.sum.update(&bytes);
        Ok(bytes)
    }

    fn bytes(&mut self, length: u64) -> Result<Vec<u8>, Flaw> {
        let mut bytes = vec![0; length as usize];
        self.input.read_exact(&mut bytes)?;
        self.sum.update(&bytes);
        Ok(bytes)
    }
}

impl<R: Read> Iterator for Reader<R> {
    type Item = Result<(Sort, Record), Flaw>;

    fn next(&mut self) -> Option<Self::Item> {
        let part = if self.has_ended { None } else { self.part().transpose() };
        self.has_ended = !matches!(part, Some(Ok(_)));
        part
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Result<Vec<(Sort, Record)>, Flaw> {
        Reader::begin(bytes)?.collect()
    }

    #[test]
    fn parts_come_back_as_they_were_and_any_change_to_the_file_is_found() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..10 {
            let parts = Vec::from_iter([Sort::Head, Sort::File, Sort::Key, Sort::Key].map(|sort| {
                let value = Vec::from_iter((0..random.usize(..20)).map(|_| random.u8(..))).into();
                let (key, expires_at) = ("é/".repeat(random.usize(..4)), random.bool().then(|| random.u64(1..)));
                (sort, Record { key, revision: Revision::new(random.u64(..)), expires_at, value })
            }));
            let mut writer = Writer::begin(Vec::new()).unwrap();
            parts.iter().for_each(|(sort, record)| writer.add(*sort, record).unwrap());
            let file = writer.finish().unwrap();
            assert_eq!(read(&file).unwrap(), parts);
            assert!(read(&[&file[..], b"\n"].concat()).is_err());
            for at in 0..file.len() {
                let mut flipped = file.clone();
                flipped[at] ^= 1 << random.u8(..8);
                assert!(read(&flipped).is_err() && read(&file[..at]).is_err(), "byte {at}");
            }
        }
    }
}
