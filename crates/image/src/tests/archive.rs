//! Builds tar archives, including those that no careful builder would.

use tar::{EntryType, Header};

pub(crate) const TIME: u64 = 1_000_000_000;

#[derive(Clone, Default)]
pub(crate) struct Tar(pub(crate) Vec<u8>);

impl Tar {
    pub(crate) fn entry(mut self, kind: EntryType, name: &str, content: &[u8], edit: impl FnOnce(&mut Header)) -> Self {
        let mut header = Header::new_ustar();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(kind);
        header.set_mode(0o755);
        header.set_mtime(TIME);
        header.set_size(content.len() as u64);
        edit(&mut header);
        header.set_cksum();
        self.0.extend(header.as_bytes());
        self.0.extend(content);
        self.0.resize(self.0.len().next_multiple_of(512), 0);
        self
    }

    pub(crate) fn file(self, name: &str, content: &str) -> Self {
        self.entry(EntryType::Regular, name, content.as_bytes(), |_| ())
    }

    pub(crate) fn folder(self, name: &str, mode: u32) -> Self {
        self.entry(EntryType::Directory, name, b"", |header| header.set_mode(mode))
    }

    pub(crate) fn symlink(self, name: &str, target: &str) -> Self {
        self.entry(EntryType::Symlink, name, b"", |header| header.set_link_name_literal(target).unwrap())
    }

    pub(crate) fn hard_link(self, name: &str, target: &str) -> Self {
        self.entry(EntryType::Link, name, b"", |header| {
            header.set_mode(0o777);
            header.set_link_name_literal(target).unwrap();
        })
    }

    /// An extended header for the next entry.
    pub(crate) fn records(self, records: &[(&str, &[u8])]) -> Self {
        let record = |(key, value): &(&str, &[u8])| {
            [format!("{:08} {key}=", key.len() + value.len() + 11).as_bytes(), value, b"\n"].concat()
        };
        self.entry(EntryType::XHeader, "pax", &records.iter().flat_map(record).collect::<Vec<_>>(), |_| ())
    }
}
