//! The audit log on disk. A full file is renamed to `NAME-2006-01-02T15-04-05.000.EXT`, as in Kubernetes.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

const TIME_FORMAT: &str = "%Y-%m-%dT%H-%M-%S%.3f";
const PACKED: &str = "gz";

/// When a log is set aside, and how long it is kept then.
#[derive(Clone, Debug)]
pub struct AuditRotation {
    /// No file grows past this, unless one event is larger.
    pub max_bytes: u64,
    /// How many old files are kept.
    pub max_backups: Option<usize>,
    /// How long they are kept.
    pub max_age: Option<Duration>,
    /// Whether they are compressed.
    pub compress: bool,
}

pub(super) struct LogFile {
    path: PathBuf,
    rotation: AuditRotation,
}

impl LogFile {
    /// Makes the file and its folder, to see that they can be written.
    pub(super) fn create(path: &Path, rotation: AuditRotation) -> io::Result<Self> {
        let log = Self { path: std::path::absolute(path)?, rotation };
        DirBuilder::new().recursive(true).mode(0o700).create(log.folder())?;
        open(&log.path)?;
        // To rotate a link such as /dev/stdout would take it from everyone. One that leads to a pipe has no other name.
        Ok(Self { path: fs::canonicalize(&log.path).unwrap_or(log.path), rotation: log.rotation })
    }

    /// Tells whether a file was set aside. It opens the path each time, so another program may rotate it too.
    pub(super) fn append<'a>(&self, lines: impl IntoIterator<Item = &'a [u8]>, now: Timestamp) -> io::Result<bool> {
        let (mut file, mut has_rotated) = (open(&self.path)?, false);
        let found = file.metadata()?;
        let mut length = found.len();
        for line in lines {
            let line = [line, b"\n"].concat();
            if found.is_file() && length > 0 && length + line.len() as u64 > self.rotation.max_bytes {
                fs::rename(&self.path, self.unused_name(now))?;
                (file, length, has_rotated) = (open(&self.path)?, 0, true);
            }
            // Half a line would spoil the next one too.
            file.write_all(&line).inspect_err(|_| drop(file.set_len(length)))?;
            length += line.len() as u64;
        }
        Ok(has_rotated)
    }

    /// Removes the old files that are past the limits, and compresses the others.
    pub(super) fn tidy(&self, now: Timestamp) -> io::Result<()> {
        let AuditRotation { max_backups, max_age, compress, .. } = self.rotation;
        for (position, (time, path)) in self.backups()?.into_iter().rev().enumerate() {
            let is_old =
                max_age.is_some_and(|age| now.duration_since(time).try_into().is_ok_and(|it: Duration| it > age));
            if is_old || max_backups.is_some_and(|most| position >= most) {
                fs::remove_file(path)?;
            } else if compress && path.extension().is_none_or(|ending| ending != PACKED) {
                pack(&path)?;
            }
        }
        Ok(())
    }

    /// Oldest first.
    fn backups(&self) -> io::Result<Vec<(Timestamp, PathBuf)>> {
        let (start, end) = self.around_time();
        let time_in = |path: &Path| {
            let name = path.file_name()?.to_str()?;
            let time = name.strip_suffix(".gz").unwrap_or(name).strip_prefix(&start)?.strip_suffix(&end)?;
            TimeZone::UTC.to_timestamp(DateTime::strptime(TIME_FORMAT, time).ok()?).ok()
        };
        let paths = fs::read_dir(self.folder())?.flatten().map(|entry| entry.path());
        let mut backups = Vec::from_iter(paths.filter_map(|path| Some((time_in(&path)?, path))));
        backups.sort();
        Ok(backups)
    }

    fn unused_name(&self, mut time: Timestamp) -> PathBuf {
        let (start, end) = self.around_time();
        loop {
            let path = self.folder().join(format!("{start}{}{end}", time.strftime(TIME_FORMAT)));
            match time.checked_add(Duration::from_millis(1)) {
                Ok(later) if path.exists() || path.with_added_extension(PACKED).exists() => time = later,
                _ => return path,
            }
        }
    }

    fn around_time(&self) -> (String, String) {
        let start = format!("{}-", self.path.file_stem().unwrap_or_default().display());
        (start, self.path.extension().map(|ending| format!(".{}", ending.display())).unwrap_or_default())
    }

    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }
}

fn open(path: &Path) -> io::Result<File> {
    OpenOptions::new().append(true).create(true).mode(0o600).open(path)
}

/// The plain file goes only once the other is whole and on disk.
fn pack(path: &Path) -> io::Result<()> {
    let draft = path.with_added_extension("new");
    let file = open(&draft)?;
    file.set_len(0)?;
    let mut packer = GzEncoder::new(file, Compression::default());
    io::copy(&mut File::open(path)?, &mut packer)?;
    packer.finish()?.sync_all()?;
    fs::rename(draft, path.with_added_extension(PACKED))?;
    fs::remove_file(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn day(number: i64) -> Timestamp {
        Timestamp::from_second(number * 86_400).unwrap()
    }

    fn names(log: &LogFile) -> Vec<String> {
        let entries = fs::read_dir(log.folder()).unwrap();
        let mut names = Vec::from_iter(entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()));
        names.sort();
        names
    }

    #[test]
    fn a_link_stays_and_the_file_behind_it_is_rotated() {
        let folder = tempfile::tempdir().unwrap();
        let link = folder.path().join("stdout");
        std::os::unix::fs::symlink("real.log", &link).unwrap();
        let rotation = AuditRotation { max_bytes: 4, max_backups: None, max_age: None, compress: false };
        let log = LogFile::create(&link, rotation).unwrap();
        log.append([&b"one"[..], b"two"], day(0)).unwrap();
        assert_eq!(names(&log), ["real-1970-01-01T00-00-00.000.log", "real.log", "stdout"]);
        assert!(link.is_symlink());
    }

    #[test]
    fn full_files_are_set_aside_whole_and_go_by_count_and_by_age() {
        let folder = tempfile::tempdir().unwrap();
        let max_age = Some(Duration::from_secs(5 * 86_400));
        let rotation = AuditRotation { max_bytes: 8, max_backups: Some(2), max_age, compress: true };
        let log = LogFile::create(&folder.path().join("logs/audit.log"), rotation).unwrap();
        fs::write(log.folder().join("audit-notes.log"), "").unwrap();

        assert!(!log.append([&b"one"[..], b"two"], day(0)).unwrap());
        assert!(log.append([&b"a longer one"[..], b"three"], day(1)).unwrap());
        let read = |name: &str| fs::read_to_string(log.folder().join(name)).unwrap();
        assert_eq!(read("audit-1970-01-02T00-00-00.000.log"), "one\ntwo\n");
        assert_eq!(read("audit-1970-01-02T00-00-00.001.log"), "a longer one\n");

        log.append([&b"four"[..]], day(4)).unwrap();
        log.tidy(day(4)).unwrap();
        let kept = ["audit-1970-01-02T00-00-00.001.log.gz", "audit-1970-01-05T00-00-00.000.log.gz"];
        assert_eq!(names(&log), [kept[0], kept[1], "audit-notes.log", "audit.log"]);
        let packed = File::open(log.folder().join(kept[1])).unwrap();
        assert_eq!(io::read_to_string(flate2::read::GzDecoder::new(packed)).unwrap(), "three\n");

        log.tidy(day(7)).unwrap();
        assert_eq!(names(&log), [kept[1], "audit-notes.log", "audit.log"]);
    }
}
