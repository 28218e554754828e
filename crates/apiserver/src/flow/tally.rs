//! A sum whose parts take themselves off when they are dropped.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Clones share it.
#[derive(Clone, Default)]
pub(super) struct Tally(Arc<AtomicUsize>);

#[must_use]
pub(crate) struct Part(Tally, usize);

impl Tally {
    pub(super) fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    pub(super) fn add(&self, amount: usize) -> Part {
        self.0.fetch_add(amount, Ordering::Relaxed);
        Part(self.clone(), amount)
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        self.0.0.fetch_sub(self.1, Ordering::Relaxed);
    }
}
