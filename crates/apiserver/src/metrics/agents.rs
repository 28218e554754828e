//! Whether any node has a port to ask. Each discovery wants to know, so it follows the changes and walks no nodes.

use std::sync::LazyLock;

use memchr::memmem::Finder;
use parking_lot::Mutex;
use setpoint_store::{Collection, Object};

use crate::summary::Summary;

/// In a stored Node, this stands before the number of its agent's port. Inside a string its quotes would be escaped.
const BEFORE_PORT: &[u8] = br#""kubeletEndpoint":{"Port":"#;

/// How many nodes have a port.
#[derive(Default)]
pub(super) struct Agents(Mutex<Summary<usize>>);

impl Agents {
    pub(super) fn exist(&self, nodes: &Collection) -> bool {
        let (mut count, ports) = (self.0.lock(), |node: &Object| usize::from(has_port(node)));
        count.catch_up(nodes, |count, node| *count += ports(node), |count, node| *count -= ports(node));
        count.value > 0
    }
}

fn has_port(node: &Object) -> bool {
    static FINDER: LazyLock<Finder> = LazyLock::new(|| Finder::new(BEFORE_PORT));
    FINDER.find(node.json()).is_some_and(|at| node.json().get(at + BEFORE_PORT.len()) != Some(&b'0'))
}
