//! The fields that an apply would take from other managers.

use std::fmt;

use setpoint_api::meta::v1::ManagedFieldsEntry as Entry;

use super::ledger::{self, UPDATE};
use super::set::FieldSet;

/// The paths that are spelled out take at most about this much. The rest are only counted.
const MAX_BYTES: usize = 1 << 20;

/// Why an apply needs force. It reads as in Kubernetes, since kubectl shows it and tools match on it.
#[derive(Debug, Default)]
pub struct Conflicts {
    /// Each manager, as it is described, with its paths.
    owners: Vec<(String, Vec<String>)>,
    count: usize,
    bytes: usize,
}

impl Conflicts {
    pub(super) fn new(mut contested: Vec<(Entry, FieldSet)>) -> Self {
        fn rank(entry: &Entry) -> ([&str; 3], bool, &str) {
            let [manager, operation, version, subresource] = ledger::identity(entry);
            ([manager, operation, version], subresource.is_empty(), subresource)
        }
        contested.sort_by(|first, second| rank(&first.0).cmp(&rank(&second.0)));
        let mut all = Self::default();
        for (entry, fields) in contested {
            let (owner, mut paths) = (describe(&entry), Vec::new());
            all.count += fields.len();
            fields.each_path(&mut String::new(), &mut |path| {
                all.bytes += owner.len() + path.len();
                paths.push(path.to_owned());
                all.bytes < MAX_BYTES
            });
            all.owners.push((owner, paths));
        }
        all
    }

    /// Each path, and a sentence that names its owner.
    pub fn causes(&self) -> impl Iterator<Item = (&str, String)> {
        self.owners.iter().flat_map(|(owner, all)| all.iter().map(move |it| (&**it, format!("conflict with {owner}"))))
    }
}

fn describe(entry: &Entry) -> String {
    let mut text = format!("{:?}", entry.manager);
    if !entry.subresource.is_empty() {
        text += &format!(" with subresource {:?}", entry.subresource);
    }
    if entry.operation == UPDATE {
        text += &format!(" using {}", entry.api_version);
    }
    text
}

impl fmt::Display for Conflicts {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let (1, Some((path, cause))) = (self.count, self.causes().next()) {
            return write!(formatter, "Apply failed with 1 conflict: {cause}: {path}");
        }
        write!(formatter, "Apply failed with {} conflicts: ", self.count)?;
        for (index, (owner, paths)) in self.owners.iter().enumerate() {
            write!(formatter, "{}conflicts with {owner}:", if index == 0 { "" } else { "\n" })?;
            paths.iter().try_for_each(|path| write!(formatter, "\n- {path}"))?;
        }
        Ok(())
    }
}
