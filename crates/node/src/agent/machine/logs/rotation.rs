//! Moves a full log aside. All of it blocks.

use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{CWD, RenameFlags};
use setpoint_api::{MicroTime, Time};

/// Renames `log`, having deleted the oldest of its earlier parts, so that with a new log there are `most_files`.
pub(super) fn set_aside(log: &Path, most_files: usize, now: MicroTime) -> io::Result<PathBuf> {
    let (folder, name) = log.parent().zip(log.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let prefix = format!("{}.", name.to_string_lossy());
    let names = fs::read_dir(folder)?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let mut parts: Vec<_> = names.filter(|name| name.starts_with(&prefix)).collect();
    parts.sort();
    for part in parts.iter().rev().skip(most_files.saturating_sub(2)) {
        fs::remove_file(folder.join(part))?;
    }
    let digits: String = Time::from(now).to_string().chars().filter(|letter| !"-:Z".contains(*letter)).collect();
    let mut part = format!("{prefix}{}", digits.replace('T', "-"));
    // A second rotation within one second must still sort last.
    if parts.last().is_some_and(|newest| *newest >= part) {
        part = format!("{part}.{:06}", now.unix_micros().rem_euclid(1_000_000));
    }
    let part = folder.join(part);
    fs::rename(log, &part)?;
    Ok(part)
}

/// Undoes `set_aside` for a container that still writes to `part`, unless it has a new log after all.
pub(super) fn put_back(part: &Path, log: &Path) -> io::Result<()> {
    Ok(rustix::fs::renameat_with(CWD, part, CWD, log, RenameFlags::NOREPLACE)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_parts_stay_in_order_and_other_runs_are_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let log = folder.path().join("1.log");
        fs::write(folder.path().join("11.log.19700101-000000"), "other").unwrap();
        for millis in [1000, 2000, 2100, 2200, 2300, 3000] {
            fs::write(&log, millis.to_string()).unwrap();
            set_aside(&log, 4, MicroTime::from_unix_micros(millis * 1000).unwrap()).unwrap();
        }
        let mut files: Vec<_> = fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().path()).collect();
        files.sort();
        let contents: Vec<_> = files.iter().map(|file| fs::read_to_string(file).unwrap()).collect();
        assert_eq!(contents, ["2200", "2300", "3000", "other"]);
        assert!(files[2].ends_with("1.log.19700101-000003"));
    }

    #[test]
    fn putting_back_never_replaces_a_new_log() {
        let folder = tempfile::tempdir().unwrap();
        let (part, log) = (folder.path().join("part"), folder.path().join("log"));
        fs::write(&part, "first").unwrap();
        put_back(&part, &log).unwrap();
        fs::write(&part, "second").unwrap();
        assert!(put_back(&part, &log).is_err());
        assert_eq!(fs::read_to_string(log).unwrap(), "first");
    }
}
