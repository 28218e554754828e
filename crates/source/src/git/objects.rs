//! Reads a fetched commit with git's plumbing, on which no attribute, filter or hook has any effect.

use std::ffi::OsString;
use std::io::{self, BufRead, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use super::{Git, REPOSITORY};
use crate::jail::Rights;
use crate::reference::CommitId;
use crate::tree::{Blob, Entry, Tree};
use crate::{Error, Text, path};

const READING: &str = "read the commit";
const LONGEST_HEADER: u64 = 128;

impl Git<'_> {
    pub(crate) fn tree(&self, commit: &CommitId) -> Result<Tree, Error> {
        let commit = commit.to_string();
        let arguments = ["--git-dir", REPOSITORY, "ls-tree", "-r", "-t", "-l", "-z", &commit];
        let listing = self.output(&self.call(&arguments, Rights::Read, b""), "the commit's list of files")?;
        let mut tree = Tree::new();
        let mut links = Vec::new();
        for (count, line) in listing.split(|&byte| byte == 0).filter(|line| !line.is_empty()).enumerate() {
            if count == self.job.limits.files {
                return Err(Error::TooManyFiles(count));
            }
            let malformed = || Error::Malformed(Text::name(&*String::from_utf8_lossy(line)));
            let (mode, blob, name) = parse_entry(line).ok_or_else(malformed)?;
            match mode {
                "040000" => tree.insert(name, Entry::Folder)?,
                "160000" => tree.insert(name, Entry::Submodule)?,
                "120000" if blob.size > path::LONGEST as u64 => tree.insert(name, Entry::Link(PathBuf::new()))?,
                "120000" => links.push((name, blob)),
                _ => tree.insert(name, Entry::File(blob))?,
            }
        }
        let links: Vec<_> = links.iter().map(|(name, blob)| (*name, blob)).collect();
        self.read(&links, |name, content| {
            let mut target = Vec::new();
            content.read_to_end(&mut target).map_err(Error::io(READING))?;
            tree.insert(name, Entry::Link(OsString::from_vec(target).into()))
        })?;
        Ok(tree)
    }

    /// Shows `each` the content of every blob, in order, and never more of it than its size.
    pub(crate) fn read<Name>(
        &self,
        blobs: &[(Name, &Blob)],
        mut each: impl FnMut(&Name, &mut dyn Read) -> Result<(), Error>,
    ) -> Result<(), Error> {
        if blobs.is_empty() {
            return Ok(());
        }
        let ids: String = blobs.iter().flat_map(|(_, blob)| [&blob.id, "\n"]).collect();
        let arguments = ["--git-dir", REPOSITORY, "cat-file", "--batch", "--buffer"];
        let outcome = self.jail.run(&self.call(&arguments, Rights::Read, ids.as_bytes()), |output| {
            for (name, blob) in blobs {
                expect_line(output, &format!("{} blob {}\n", blob.id, blob.size)).map_err(Error::io(READING))?;
                let mut content = output.take(blob.size);
                each(name, &mut content)?;
                io::copy(&mut content, &mut io::sink()).map_err(Error::io(READING))?;
                expect_line(output, "\n").map_err(Error::io(READING))?;
            }
            Ok(())
        });
        outcome?.map_err(|failure| self.explain(&failure))
    }
}

/// Reads `MODE TYPE ID SIZE\tNAME`, in which only a blob has a size.
fn parse_entry(line: &[u8]) -> Option<(&str, Blob, &[u8])> {
    let (fields, name) = line.split_at(line.iter().position(|&byte| byte == b'\t')?);
    let mut fields = str::from_utf8(fields).ok()?.split_ascii_whitespace();
    let (mode, kind, id, size) = (fields.next()?, fields.next()?, fields.next()?, fields.next()?);
    let size = if kind == "blob" { size.parse().ok()? } else { 0 };
    Some((mode, Blob { id: id.to_owned(), size, is_executable: mode == "100755" }, name.get(1..)?))
}

fn expect_line(output: &mut dyn BufRead, expected: &str) -> io::Result<()> {
    let mut line = Vec::new();
    output.take(LONGEST_HEADER).read_until(b'\n', &mut line)?;
    if line == expected.as_bytes() { Ok(()) } else { Err(io::ErrorKind::InvalidData.into()) }
}
