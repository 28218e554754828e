//! A bounded amount of something for one user, with a bounded line for it.
//!
//! A room is small, so that the requests which are at work hold little. One that waits on a webhook or a slow client
//! moves to a larger annex, or it would hold up its user's others. Those may be the webhook's own.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::tally::Tally;

#[derive(Clone, Copy)]
pub(super) struct Size {
    pub(super) room: usize,
    pub(super) annex: usize,
    /// In requests.
    pub(super) line: usize,
}

pub(super) struct Room {
    pub(super) what: &'static str,
    space: Arc<Semaphore>,
    annex: Arc<Semaphore>,
    waiting: Tally,
    max_waiting: usize,
}

/// One request's part of a room, or of its annex.
pub(crate) struct Place {
    permit: Mutex<OwnedSemaphorePermit>,
    annex: Arc<Semaphore>,
}

impl Room {
    pub(super) fn new(what: &'static str, size: Size) -> Self {
        let [space, annex] = [size.room, size.annex].map(|size| Arc::new(Semaphore::new(size)));
        Self { what, space, annex, waiting: Tally::default(), max_waiting: size.line }
    }

    pub(super) fn try_take(&self, size: u32) -> Option<Arc<Place>> {
        Some(self.place(self.space.clone().try_acquire_many_owned(size).ok()?))
    }

    pub(super) fn waiting(&self) -> usize {
        self.waiting.get()
    }

    /// `None` if the line is full. One that has a line at all is never full for a modest user.
    pub(super) async fn take(&self, size: u32, is_modest: bool) -> Option<Arc<Place>> {
        let has_line = self.waiting() < self.max_waiting || (is_modest && self.max_waiting > 0);
        let _in_line = has_line.then(|| self.waiting.add(1))?;
        Some(self.place(self.space.clone().acquire_many_owned(size).await.ok()?))
    }

    fn place(&self, permit: OwnedSemaphorePermit) -> Arc<Place> {
        Arc::new(Place { permit: Mutex::new(permit), annex: self.annex.clone() })
    }
}

impl Place {
    /// Moves to the annex, unless that is full.
    pub(crate) fn make_way(&self) {
        let mut permit = self.permit.lock();
        if !Arc::ptr_eq(permit.semaphore(), &self.annex)
            && let Ok(moved) = self.annex.clone().try_acquire_many_owned(permit.num_permits() as u32)
        {
            *permit = moved;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn those_who_make_way_fill_the_annex_and_then_the_room() {
        let room = Room::new("", Size { room: 4, annex: 6, line: 0 });
        let mut held = Vec::from_iter(std::iter::from_fn(|| room.try_take(2)).inspect(|place| place.make_way()));
        assert_eq!(held.len(), 5);
        held.remove(0);
        assert!(room.try_take(1).is_none());
        held.iter().for_each(|place| place.make_way());
        assert!(room.try_take(2).is_some() && room.try_take(3).is_none());
    }
}
