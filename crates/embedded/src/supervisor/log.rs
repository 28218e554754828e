//! A container's output, in CRI's log format: `<time> <stream> <F or P> <text>`, where P marks a part of a line.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::SystemTime;

use crate::error::Context;

/// The most text in one entry.
const LONGEST: usize = 16 * 1024;

pub(super) fn open(path: &Path) -> io::Result<File> {
    let file = OpenOptions::new().append(true).create(true).mode(0o640).open(path);
    file.cannot(format_args!("open the log {}", path.display()))
}

/// Cuts one stream into entries.
pub(super) struct Lines {
    stream: &'static str,
    /// Whether lines end as a terminal ends them, with a carriage return too.
    terminal: bool,
    unfinished: Vec<u8>,
}

impl Lines {
    pub(super) fn new(stream: &'static str, terminal: bool) -> Self {
        Self { stream, terminal, unfinished: Vec::new() }
    }

    /// The entries that `bytes` complete.
    pub(super) fn add(&mut self, bytes: &[u8], now: SystemTime) -> Vec<u8> {
        let (prefix, mut entries) = (self.prefix(now), Vec::new());
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            let line = piece.strip_suffix(b"\n");
            self.unfinished.extend_from_slice(line.unwrap_or(piece));
            if line.is_some() && self.terminal {
                self.unfinished.pop_if(|last| *last == b'\r');
            }
            while self.unfinished.len() > LONGEST {
                entry(&mut entries, &prefix, b"P ", self.unfinished.drain(..LONGEST).as_slice());
            }
            if line.is_some() {
                entry(&mut entries, &prefix, b"F ", &self.unfinished);
                self.unfinished.clear();
            }
        }
        entries
    }

    /// The entry for a last line that has no end.
    pub(super) fn finish(self, now: SystemTime) -> Vec<u8> {
        let mut entries = Vec::new();
        if !self.unfinished.is_empty() {
            entry(&mut entries, &self.prefix(now), b"P ", &self.unfinished);
        }
        entries
    }

    fn prefix(&self, now: SystemTime) -> String {
        format!("{:.9} {} ", jiff::Timestamp::try_from(now).unwrap_or_default(), self.stream)
    }
}

fn entry(entries: &mut Vec<u8>, prefix: &str, tag: &[u8], text: &[u8]) {
    [prefix.as_bytes(), tag, text, b"\n"].iter().for_each(|part| entries.extend_from_slice(part));
}

#[cfg(test)]
mod tests {
    use super::*;

    const THEN: SystemTime = SystemTime::UNIX_EPOCH;
    const STAMP: &str = "1970-01-01T00:00:00.000000000Z";

    #[test]
    fn a_line_waits_for_its_end_and_a_terminals_loses_its_return() {
        let mut lines = Lines::new("stdout", true);
        assert_eq!(lines.add(b"one\r", THEN), b"");
        assert_eq!(lines.add(b"\n\ntw", THEN), format!("{STAMP} stdout F one\n{STAMP} stdout F \n").as_bytes());
        assert_eq!(lines.finish(THEN), format!("{STAMP} stdout P tw\n").as_bytes());
    }

    #[test]
    fn any_bytes_in_any_pieces_read_back_whole() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..30 {
            let mut written = Vec::new();
            for _ in 0..6 {
                let length = [0, 1, 80, LONGEST - 1, LONGEST, LONGEST + 1, 2 * LONGEST][random.usize(..7)];
                written.extend((0..length).map(|_| random.u8(11..)));
                written.extend(random.bool().then_some(b'\n'));
            }
            let mut lines = Lines::new("stderr", false);
            let mut log: Vec<_> =
                written.chunks(random.usize(1..40_000)).flat_map(|piece| lines.add(piece, THEN)).collect();
            log.extend(lines.finish(THEN));
            let mut read = Vec::<u8>::new();
            for entry in log.split_inclusive(|byte| *byte == b'\n') {
                let (tag, text) = entry[STAMP.len() + " stderr ".len()..].split_at(2);
                assert!(text.len() <= LONGEST + 1);
                read.extend(&text[..text.len() - usize::from(tag == b"P ")]);
            }
            assert_eq!(read, written);
        }
    }
}
