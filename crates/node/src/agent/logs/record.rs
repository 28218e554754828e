//! CRI's format for logs, and what a reader is shown of it.
//!
//! A record is `TIME STREAM TAGS TEXT` and a newline. The tag `P` says that its line goes on in a later record.

use jiff::Timestamp;

/// All but a record's text fits in this.
pub(super) const HEAD_BYTES: usize = 128;
/// Runtimes split lines at 16 KiB. A longer record than this is dropped.
const MAX_RECORD_BYTES: usize = 4 << 20;

pub(super) struct Record<'a> {
    time: &'a str,
    pub(super) is_partial: bool,
    text: &'a [u8],
}

impl<'a> Record<'a> {
    /// `line` has no newline.
    pub(super) fn parse(line: &'a [u8]) -> Option<Self> {
        let mut fields = line.splitn(4, |&byte| byte == b' ');
        let (time, stream, tags) = (str::from_utf8(fields.next()?).ok()?, fields.next()?, fields.next()?);
        let is_partial = tags.split(|&byte| byte == b':').next() == Some(b"P");
        matches!(stream, b"stdout" | b"stderr").then(|| Self {
            time,
            is_partial,
            text: fields.next().unwrap_or_default(),
        })
    }
}

/// Turns a log's bytes, cut anywhere, into the container's output.
#[derive(Debug, Default)]
pub(in crate::agent) struct View {
    pub(in crate::agent) since: Option<Timestamp>,
    pub(in crate::agent) timestamps: bool,
    /// How many more bytes may be shown.
    pub(in crate::agent) room: Option<usize>,
    unread: Vec<u8>,
    is_within_line: bool,
}

impl View {
    pub(super) fn feed(&mut self, bytes: &[u8]) -> Vec<u8> {
        let (mut unread, mut shown) = (std::mem::take(&mut self.unread), Vec::with_capacity(bytes.len()));
        unread.extend_from_slice(bytes);
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', &unread) {
            Record::parse(&unread[start..end]).inspect(|record| self.show(record, &mut shown));
            start = end + 1;
        }
        self.unread = unread.get(start..).filter(|rest| rest.len() <= MAX_RECORD_BYTES).unwrap_or_default().into();
        if let Some(room) = &mut self.room {
            shown.truncate(*room);
            *room -= shown.len();
        }
        shown
    }

    pub(super) fn is_full(&self) -> bool {
        self.room == Some(0)
    }

    /// A record that its file leaves unfinished does not go on in the next.
    pub(super) fn end_file(&mut self) {
        self.unread.clear();
    }

    fn show(&mut self, record: &Record, shown: &mut Vec<u8>) {
        if self.since.is_some() || self.timestamps {
            let Ok(time) = record.time.parse::<Timestamp>() else { return };
            if self.since.is_some_and(|since| time < since) {
                return;
            }
            if self.timestamps && !self.is_within_line {
                shown.extend_from_slice(format!("{time:.9} ").as_bytes());
            }
        }
        shown.extend_from_slice(record.text);
        shown.extend((!record.is_partial).then_some(b'\n'));
        self.is_within_line = record.is_partial;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOG: &[u8] = b"2030-01-01T00:00:01Z stdout F one\n\
        not a record\n\
        2030-01-01T01:00:02.5+01:00 stderr P t\n\
        2030-01-01T00:00:03Z stderr F wo \xff\r\n\
        2030-01-01T00:00:04Z stdout F \n\
        2030-01-01T00:00:05Z stdout F unfini";

    #[test]
    fn a_log_reads_the_same_wherever_it_is_cut() {
        for cut in 0..LOG.len() {
            let mut view = View::default();
            assert_eq!([view.feed(&LOG[..cut]), view.feed(&LOG[cut..])].concat(), b"one\ntwo \xff\r\n\n");
        }
    }

    #[test]
    fn a_line_has_the_time_of_its_first_part() {
        let mut view = View { timestamps: true, since: "2030-01-01T00:00:02Z".parse().ok(), ..View::default() };
        assert_eq!(view.feed(LOG), b"2030-01-01T00:00:02.500000000Z two \xff\r\n2030-01-01T00:00:04.000000000Z \n");
    }

    #[test]
    fn damaged_logs_never_show_more_than_the_limit() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let (mut log, room) = (LOG.to_vec(), random.usize(..4));
            log[random.usize(..LOG.len())] = random.u8(..);
            let mut view = View { timestamps: random.bool(), room: Some(room), ..View::default() };
            assert_eq!(view.feed(&log).len(), room);
            assert!(view.is_full());
        }
    }
}
