//! The program's allocator: mimalloc, with a second heap for the objects that the store and the caches hold.
//!
//! A page goes back to the system only when all on it is free. Objects come and go by the thousand, and in one heap
//! each queue, watch or table that grew meanwhile would keep one of their pages. So they are made [`apart`].
//!
//! In a program with another allocator, nothing here has any effect.

#![warn(missing_docs)]
#![allow(unsafe_code, reason = "an allocator is unsafe to implement, and this one is in C")]

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::ffi::c_long;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

use libmimalloc_sys as mi;

/// `purge_delay`, whose number the bindings lack: the milliseconds until freed memory goes back to the system. With the
/// usual second, large writes hold 25 MiB more.
const PURGE_DELAY: (mi::mi_option_t, c_long) = (15, 10);
/// `page_max_reclaim`: how many pages of one size a thread takes back when it frees a block on them. What other threads
/// then free there stays resident until it next looks, which after a mass deletion can be never.
const MAX_RECLAIM: (mi::mi_option_t, c_long) = (41, 4);
/// Every block is aligned to this. Asking for more takes a slower path.
const WORD: usize = size_of::<usize>();

/// Null until [`Allocator::start`]. It is never deleted, and any thread may allocate from it.
static SECOND: AtomicPtr<mi::mi_heap_t> = AtomicPtr::new(ptr::null_mut());

thread_local! {
    /// Null for the main heap.
    static CHOSEN: Cell<*mut mi::mi_heap_t> = const { Cell::new(ptr::null_mut()) };
}

/// For `#[global_allocator]`.
pub struct Allocator;

impl Allocator {
    /// Sets its options, and makes the second heap.
    ///
    /// # Safety
    /// No other thread may be using the allocator.
    pub unsafe fn start(&self) {
        for (option, value) in [PURGE_DELAY, MAX_RECLAIM] {
            // SAFETY: it stores a number, and the caller rules out a race.
            unsafe { mi::mi_option_set_default(option, value) };
        }
        // SAFETY: it has no precondition. If it fails, it gives null.
        SECOND.store(unsafe { mi::mi_heap_new() }, Ordering::Release);
    }
}

/// Runs `make`, and puts what it allocates on the objects' pages. So that should be an object, or freed at once.
#[inline]
pub fn apart<T>(make: impl FnOnce() -> T) -> T {
    struct Restore(*mut mi::mi_heap_t);

    impl Drop for Restore {
        #[inline]
        fn drop(&mut self) {
            CHOSEN.set(self.0);
        }
    }

    let _restore = Restore(CHOSEN.replace(SECOND.load(Ordering::Acquire)));
    make()
}

/// Gives free pages back to the system now. Otherwise that happens only in the course of later work.
pub fn collect() {
    if !SECOND.load(Ordering::Acquire).is_null() {
        // SAFETY: any thread may call it at any time.
        unsafe { mi::mi_collect(true) };
    }
}

// SAFETY: each method hands its layout to mimalloc, which gives null or a block that fits it, and never unwinds. A
// block of either heap may be freed or moved by any thread.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (heap, size, align) = (CHOSEN.get(), layout.size(), layout.align());
        // SAFETY: the heap is alive, and the alignment is a power of two.
        let block = unsafe {
            match (heap.is_null(), align <= WORD) {
                (true, true) => mi::mi_malloc(size),
                (true, false) => mi::mi_malloc_aligned(size, align),
                (false, true) => mi::mi_heap_malloc(heap, size),
                (false, false) => mi::mi_heap_malloc_aligned(heap, size, align),
            }
        };
        block.cast()
    }

    /// Always in the main heap, since it is for buffers and tables.
    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the alignment is a power of two.
        unsafe { mi::mi_zalloc_aligned(layout.size(), layout.align()) }.cast()
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        let (heap, block, align) = (CHOSEN.get(), block.cast(), layout.align());
        // SAFETY: as in `alloc`, and the caller had the block from this allocator.
        let moved = unsafe {
            if heap.is_null() {
                mi::mi_realloc_aligned(block, size, align)
            } else {
                mi::mi_heap_realloc_aligned(heap, block, size, align)
            }
        };
        moved.cast()
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        // SAFETY: the caller had the block from this allocator.
        unsafe { mi::mi_free(block.cast()) };
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::{panic, thread};

    use super::*;

    #[global_allocator]
    static ALLOCATOR: Allocator = Allocator;

    fn start() {
        static STARTED: std::sync::Once = std::sync::Once::new();
        // SAFETY: it has no precondition. The options are left alone, since other tests are running.
        STARTED.call_once(|| SECOND.store(unsafe { mi::mi_heap_new() }, Ordering::Release));
    }

    fn page_of<T>(value: &T) -> usize {
        ptr::from_ref(value).addr() >> 12
    }

    #[test]
    fn the_numbers_of_the_options_still_lead_to_their_usual_values() {
        // SAFETY: it reads a number that no test changes.
        assert_eq!([PURGE_DELAY, MAX_RECLAIM].map(|(option, _)| unsafe { mi::mi_option_get(option) }), [1000, -1]);
    }

    #[test]
    fn what_is_made_apart_shares_no_page_with_the_rest() {
        start();
        let pairs = Vec::from_iter((0..5000).map(|number| (apart(|| Box::new([number; 4])), Box::new([number; 4]))));
        let pages = BTreeSet::from_iter(pairs.iter().map(|(object, _)| page_of(&**object)));
        assert!(pairs.iter().all(|(_, other)| !pages.contains(&page_of(&**other))));
    }

    #[test]
    fn a_block_outlives_its_thread_and_grows_in_either_heap() {
        #[repr(align(256))]
        #[derive(Clone, Copy)]
        struct Wide(usize);

        start();
        let mut list = thread::spawn(|| apart(|| vec![Wide(0)])).join().unwrap();
        for number in 1..3000 {
            let mut grow = || {
                list.reserve_exact(1);
                list.push(Wide(number));
            };
            if number % 2 == 0 {
                apart(grow)
            } else {
                grow()
            }
            assert!(list.as_ptr().is_aligned());
        }
        collect();
        assert!(list.iter().map(|wide| wide.0).eq(0..3000));
    }

    #[test]
    fn the_earlier_heap_is_chosen_again_even_after_a_panic() {
        start();
        apart(|| {
            apart(|| ());
            assert!(!CHOSEN.get().is_null());
        });
        assert!(panic::catch_unwind(|| apart(|| panic::resume_unwind(Box::new(())))).is_err());
        assert!(CHOSEN.get().is_null());
    }
}
