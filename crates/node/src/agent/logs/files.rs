//! The files of one log. Everything here blocks.
//!
//! Rotation renames `N.log` to `N.log.TIME`, and a moment later the runtime makes a new `N.log`.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::record::{HEAD_BYTES, Record};

const BLOCK_BYTES: usize = 64 << 10;

/// A place in a log.
pub(super) struct Cursor {
    path: PathBuf,
    file: File,
}

pub(super) enum Step {
    Bytes(Vec<u8>),
    NextFile,
    End,
}

impl Cursor {
    /// At the start of the newest file, or of its last `lines`.
    pub(super) fn open(path: PathBuf, lines: Option<usize>) -> io::Result<Self> {
        let mut file = File::open(&path).or_else(|error| File::open(rotated(&path).pop().ok_or(error)?))?;
        if let Some(lines) = lines {
            let start = start_of_last(&file, lines, BLOCK_BYTES)?;
            file.seek(SeekFrom::Start(start))?;
        }
        Ok(Self { path, file })
    }

    pub(super) fn advance(&mut self) -> io::Result<Step> {
        if let Some(bytes) = self.read()? {
            return Ok(Step::Bytes(bytes));
        }
        let Some(next) = self.successor()? else { return Ok(Step::End) };
        // The runtime has moved on, and may have written more here before it did.
        if let Some(bytes) = self.read()? {
            return Ok(Step::Bytes(bytes));
        }
        self.file = next;
        Ok(Step::NextFile)
    }

    fn read(&mut self) -> io::Result<Option<Vec<u8>>> {
        let mut bytes = Vec::with_capacity(BLOCK_BYTES);
        (&self.file).take(BLOCK_BYTES as u64).read_to_end(&mut bytes)?;
        Ok(Some(bytes).filter(|bytes| !bytes.is_empty()))
    }

    /// The next file that has something in it. If this one is deleted, so are all older ones.
    fn successor(&self) -> io::Result<Option<File>> {
        let own = self.file.metadata()?;
        let is_own = |path: &Path| fs::metadata(path).is_ok_and(|it| it.ino() == own.ino());
        // Opened before the folder is read, so that a rotation in between cannot hide a file.
        let newest = File::open(&self.path).ok();
        if newest.as_ref().is_some_and(|file| file.metadata().is_ok_and(|it| it.ino() == own.ino())) {
            return Ok(None);
        }
        let older = rotated(&self.path);
        let later = match older.iter().position(|path| is_own(path)) {
            Some(place) => &older[place + 1..],
            None if own.nlink() == 0 => &older,
            None => &[],
        };
        let mut files = later.iter().filter_map(|path| File::open(path).ok()).chain(newest);
        Ok(files.find(|file| file.metadata().is_ok_and(|it| it.len() > 0)))
    }
}

/// The oldest first.
fn rotated(path: &Path) -> Vec<PathBuf> {
    let entries = path.parent().and_then(|folder| fs::read_dir(folder).ok()).into_iter().flatten().flatten();
    let prefix = format!("{}.", path.file_name().unwrap_or_default().display());
    let is_ours = |name: &str| name.starts_with(&prefix) && !name.ends_with(".gz") && !name.ends_with(".tmp");
    let mut all = Vec::from_iter(entries.filter(|it| it.file_name().to_str().is_some_and(is_ours)).map(|it| it.path()));
    all.sort();
    all
}

/// Where the last `lines` begin. A line may take several records, and an unfinished record is not counted.
fn start_of_last(file: &File, lines: usize, block: usize) -> io::Result<u64> {
    let length = file.metadata()?.len();
    // `later` is the start of the record after the one that is looked at.
    let (mut end, mut later, mut counted) = (length, None, 0);
    loop {
        let start = end.saturating_sub(block as u64);
        let mut bytes = vec![0; (length.min(end + HEAD_BYTES as u64) - start) as usize];
        file.read_exact_at(&mut bytes, start)?;
        let after_newlines = memchr::memrchr_iter(b'\n', &bytes[..(end - start) as usize]).map(|at| at + 1);
        for at in after_newlines.chain((start == 0).then_some(0)) {
            let Some(later) = later.replace(start + at as u64) else { continue };
            let head = bytes[at..].split(|&byte| byte == b'\n').next().unwrap_or_default();
            if Record::parse(head).is_some_and(|record| counted == 0 || !record.is_partial) {
                if counted == lines {
                    return Ok(later);
                }
                counted += 1;
            }
        }
        if start == 0 {
            return Ok(0);
        }
        end = start;
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::super::View;
    use super::*;

    #[test]
    fn the_last_lines_are_whole_however_they_were_split() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let (mut log, mut lines) = (String::new(), Vec::new());
            for number in 0..random.usize(..6) {
                let parts = random.usize(..3);
                log += &"2030-01-01T00:00:00Z stdout P x\n".repeat(parts);
                log += &format!("2030-01-01T00:00:00Z stdout F {number}\n");
                lines.push(format!("{}{number}\n", "x".repeat(parts)));
            }
            log += ["", "2030-01-01T00:00:00Z stdout F unfini"][random.usize(..2)];
            let (mut file, wanted) = (tempfile::tempfile().unwrap(), random.usize(..7));
            file.write_all(log.as_bytes()).unwrap();
            let start = start_of_last(&file, wanted, random.usize(1..200)).unwrap() as usize;
            let shown = View::default().feed(&log.as_bytes()[start..]);
            assert_eq!(String::from_utf8(shown).unwrap(), lines[lines.len().saturating_sub(wanted)..].concat());
        }
    }

    #[test]
    fn a_reader_that_falls_behind_misses_no_file_that_is_left() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name| folder.path().join(name);
        let drain = |cursor: &mut Cursor| {
            let steps = std::iter::repeat_with(|| cursor.advance().unwrap()).take_while(|it| !matches!(it, Step::End));
            Vec::from_iter(steps.flat_map(|step| if let Step::Bytes(bytes) = step { bytes } else { b"|".into() }))
        };
        fs::write(at("1.log.0"), "older").unwrap();
        fs::write(at("1.log"), "a").unwrap();
        let [mut first, mut second] = [(); 2].map(|()| Cursor::open(at("1.log"), None).unwrap());
        for (renamed, next) in [("1.log.1", "b"), ("1.log.2", "")] {
            fs::rename(at("1.log"), at(renamed)).unwrap();
            fs::write(at("1.log"), next).unwrap();
        }
        fs::write(at("11.log.3"), "another run").unwrap();
        assert_eq!(drain(&mut first), b"a|b");
        fs::write(at("1.log"), "c").unwrap();
        assert_eq!(drain(&mut first), b"|c");
        ["1.log.0", "1.log.1"].into_iter().for_each(|name| fs::remove_file(at(name)).unwrap());
        assert_eq!(drain(&mut second), b"a|b|c");
    }
}
