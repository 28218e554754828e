//! What real and simulated nodes both tell of themselves.

use setpoint_api::core::v1::Node;
use setpoint_reconcile::Note;

/// A node's `kubeletVersion`.
pub(crate) const VERSION: &str = "v1.34.3+setpoint";

/// A kubelet gives the node's name as its uid, which it may not know yet, and `kubectl describe` looks for that.
pub(crate) fn note(node: &Node, reason: &'static str, what: &str) -> Note {
    let mut note = Note::normal(node, reason, format!("Node {} {what}", node.metadata.name));
    note.regarding.uid.clone_from(&node.metadata.name);
    note
}

/// Tells of a cordon, or of its end.
pub(crate) fn cordon_note(before: &Node, after: &Node) -> Option<Note> {
    match (before.spec.unschedulable, after.spec.unschedulable) {
        (false, true) => Some(note(after, "NodeNotSchedulable", "is cordoned")),
        (true, false) => Some(note(after, "NodeSchedulable", "is no longer cordoned")),
        _ => None,
    }
}
