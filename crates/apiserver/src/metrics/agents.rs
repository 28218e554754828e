//! Whether any node has a port to ask. Each discovery wants to know, so it follows the changes and walks no nodes.

use std::sync::LazyLock;

use memchr::memmem::Finder;
use parking_lot::Mutex;
use setpoint_store::{Collection, Object, Revision};

/// In a stored Node, this stands before the number of its agent's port. Inside a string its quotes would be escaped.
const BEFORE_PORT: &[u8] = br#""kubeletEndpoint":{"Port":"#;

/// How many nodes had a port at a revision.
#[derive(Default)]
pub(super) struct Agents(Mutex<Option<(usize, Revision)>>);

impl Agents {
    pub(super) fn exist(&self, nodes: &Collection) -> bool {
        let mut known = self.0.lock();
        let followed = known.and_then(|(count, revision)| {
            let difference = nodes.changes_since(revision).ok()?;
            let count = difference.changes.iter().fold(count, |count, change| {
                let [before, after] = [&change.before, &change.after].map(|it| it.as_deref().is_some_and(has_port));
                count + usize::from(after) - usize::from(before)
            });
            Some((count, difference.revision))
        });
        let now = followed.unwrap_or_else(|| {
            let snapshot = nodes.snapshot();
            (snapshot.iter().filter(|node| has_port(node)).count(), snapshot.revision())
        });
        known.insert(now).0 > 0
    }
}

fn has_port(node: &Object) -> bool {
    static FINDER: LazyLock<Finder> = LazyLock::new(|| Finder::new(BEFORE_PORT));
    FINDER.find(node.json()).is_some_and(|at| node.json().get(at + BEFORE_PORT.len()) != Some(&b'0'))
}
