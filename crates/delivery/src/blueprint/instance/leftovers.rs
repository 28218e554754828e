//! Which parts may be deleted while some resources wait or fail. No I/O.

use std::collections::HashSet;

use super::super::kind::Design;
use super::super::parts::Part;

/// A resource is settled once it has said what it wants, and has got that.
pub(super) struct Settled<'a> {
    is_whole: bool,
    /// Those that are settled, as is all that refers to them and so may still use their old parts.
    ids: HashSet<&'a str>,
    /// The kinds that the unsettled ones make. One of those may yet take over an object by its name.
    open_kinds: HashSet<&'a str>,
}

impl<'a> Settled<'a> {
    /// `is_settled` has an entry for each resource.
    pub(super) fn new(design: &'a Design, is_settled: &[bool]) -> Self {
        let (nodes, mut is_free) = (design.graph.nodes(), is_settled.to_vec());
        for (place, node) in nodes.iter().enumerate().rev() {
            if !is_free[place] {
                node.needs.iter().for_each(|need| is_free[*need] = false);
            }
        }
        let open = nodes.iter().zip(is_settled).filter(|(node, is_settled)| !**is_settled && !node.is_external);
        Self {
            is_whole: !is_settled.contains(&false),
            ids: nodes.iter().zip(is_free).filter(|(_, is_free)| *is_free).map(|(node, _)| &*node.id).collect(),
            open_kinds: open.map(|(node, _)| &*node.kind).collect(),
        }
    }

    /// Whether `part` is known not to be needed, if nothing has asked for it. One whose resource has left the
    /// Blueprint may have been in use by any other.
    pub(super) fn covers(&self, part: &Part) -> bool {
        self.is_whole || (self.ids.contains(&*part.id) && !self.open_kinds.contains(&*part.kind))
    }
}
