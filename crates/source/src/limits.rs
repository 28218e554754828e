//! What a job may use. `docs/sources.md` has the same figures.

use std::time::Duration;

use crate::turns::Widths;

pub(crate) const POLLS_AT_ONCE: Widths = Widths { prompt: 16, new: 8, slow: 8 };
pub(crate) const RENDERS_AT_ONCE: Widths = Widths { prompt: 4, new: 2, slow: 2 };

const MIB: u64 = 1 << 20;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) poll_time: Duration,
    /// For the fetch and the rendering together.
    pub(crate) render_time: Duration,
    /// The heap and stacks of each process.
    pub(crate) memory: u64,
    /// Processes and threads.
    pub(crate) tasks: u64,
    /// Each file that git writes, of which the pack is the largest.
    pub(crate) pack: u64,
    /// A list of refs, or of a commit's files.
    pub(crate) listing: u64,
    /// The files and folders of a commit, and of a folder with its links followed.
    pub(crate) files: usize,
    pub(crate) checkout: u64,
    pub(crate) manifests: u64,
    /// The files of an OpenTofu module.
    pub(crate) module: u64,
}

impl Limits {
    pub(crate) const STANDARD: Self = Self {
        poll_time: Duration::from_secs(20),
        render_time: Duration::from_secs(120),
        memory: 1024 * MIB,
        tasks: 512,
        pack: 256 * MIB,
        listing: 32 * MIB,
        files: 100_000,
        checkout: 256 * MIB,
        manifests: 32 * MIB,
        module: 16 * MIB,
    };
}
