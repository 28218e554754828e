//! Keeps a process from mapping the parts of this large program that it does not use.
//!
//! Those pages are shared, so unmapping them frees little. But `ps` and the kernel's choice of whom to kill count them
//! against each process, and each fork copies their page tables.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::{ptr, slice};

use rustix::fs::{MemfdFlags, SealFlags};
use rustix::mm::{Advice, MapFlags, ProtFlags};

use super::OneThread;

/// The pages that never change, and that the kernel can map again from a file when they are next used.
pub(crate) struct Constants(Vec<Range<usize>>);

#[derive(Default)]
struct Segments {
    read_only: Vec<Range<usize>>,
    /// Constants with addresses in them, which the loader has written and then made read-only.
    relocated: Vec<Range<usize>>,
}

impl Segments {
    fn find() -> Self {
        let mut segments = Self::default();
        // SAFETY: the callback gets the pointer that it expects, and keeps nothing that it is lent.
        unsafe { libc::dl_iterate_phdr(Some(note_segments), (&raw mut segments).cast()) };
        segments
    }
}

impl Constants {
    /// Those that are in files already.
    pub(crate) fn in_files() -> Self {
        Self(Segments::find().read_only)
    }

    /// Finds them, and moves those that the loader wrote to a file in memory.
    pub(crate) fn gather(_: OneThread) -> Self {
        let segments = Segments::find();
        // The program's own comes first. The libraries' are a few pages.
        let moved = segments.relocated.into_iter().take(1).filter(|pages| back_with_file(pages).is_ok());
        Self(segments.read_only.into_iter().chain(moved).collect())
    }

    pub(crate) fn unmap(&self) {
        for pages in &self.0 {
            let start = ptr::with_exposed_provenance_mut(pages.start);
            // SAFETY: these pages are mapped from files and were never written, so they read the same afterwards.
            _ = unsafe { rustix::mm::madvise(start, pages.len(), Advice::LinuxDontNeed) };
        }
    }
}

unsafe extern "C" fn note_segments(object: *mut libc::dl_phdr_info, _: usize, segments: *mut c_void) -> c_int {
    // SAFETY: the loader passes a whole description, and `find` its own `Segments`.
    let (object, segments) = unsafe { (&*object, &mut *segments.cast::<Segments>()) };
    // SAFETY: the description has this many headers.
    let headers = unsafe { slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()) };
    let page = rustix::param::page_size();
    for header in headers {
        let start = (object.dlpi_addr as usize).wrapping_add(header.p_vaddr as usize);
        // Whole pages only: the others are shared with a neighbour.
        let pages = start.next_multiple_of(page)..(start + header.p_memsz as usize) / page * page;
        match header.p_type {
            _ if pages.is_empty() => {}
            libc::PT_LOAD if header.p_flags & libc::PF_W == 0 => segments.read_only.push(pages),
            libc::PT_GNU_RELRO => segments.relocated.push(pages),
            _ => {}
        }
    }
    0
}

fn back_with_file(pages: &Range<usize>) -> io::Result<()> {
    let start = ptr::with_exposed_provenance_mut::<c_void>(pages.start);
    let mut file = File::from(rustix::fs::memfd_create("constants", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
    // SAFETY: the pages are mapped, and read-only.
    file.write_all(unsafe { slice::from_raw_parts(start.cast(), pages.len()) })?;
    rustix::fs::fcntl_add_seals(&file, SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK | SealFlags::SEAL)?;
    // SAFETY: read-only pages are replaced, in one step, by read-only pages with the same bytes.
    unsafe { rustix::mm::mmap(start, pages.len(), ProtFlags::READ, MapFlags::PRIVATE | MapFlags::FIXED, file, 0) }?;
    Ok(())
}
