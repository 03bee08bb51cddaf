//! A C library's heap is private memory already. Its static variables are not.
#![expect(unsafe_code, reason = "reads the loader's list, and replaces mappings")]

use std::ffi::{c_int, c_void};
use std::io;
use std::ops::Range;

use libc::{PF_W, PT_GNU_RELRO, PT_LOAD, dl_phdr_info};

use crate::kernel_mappings::take_over;
use crate::{PAGE, PrivateMemory, to_usize};

struct Search {
    address: usize,
    found: Vec<Range<usize>>,
}

/// Notes the pages that stay writable, if this is the library with the address.
unsafe extern "C" fn visit(library: *mut dl_phdr_info, _: usize, search: *mut c_void) -> c_int {
    // SAFETY: the loader gives a valid entry with that many headers, and the pointer that it was given.
    let (library, headers, search) = unsafe {
        let headers =
            std::slice::from_raw_parts((*library).dlpi_phdr, (*library).dlpi_phnum.into());
        (&*library, headers, &mut *search.cast::<Search>())
    };
    let segments = |kind, flags| {
        headers.iter().filter(move |it| it.p_type == kind && it.p_flags & flags == flags).map(
            |it| {
                let start = to_usize(library.dlpi_addr + it.p_vaddr);
                start..start + to_usize(it.p_memsz)
            },
        )
    };
    if segments(PT_LOAD, 0).any(|it| it.contains(&search.address)) {
        let read_only_end = segments(PT_GNU_RELRO, 0).map(|it| it.end).max().unwrap_or(0);
        let pages = segments(PT_LOAD, PF_W)
            .map(|it| it.start.max(read_only_end) / PAGE * PAGE..it.end.next_multiple_of(PAGE));
        search.found.extend(pages.filter(|it| !it.is_empty()));
    }
    0
}

/// Moves the variables of the shared library that has this address into private memory.
///
/// # Safety
/// No thread is in that library meanwhile.
pub unsafe fn move_variables(address: *const c_void, memory: &PrivateMemory) -> io::Result<()> {
    let mut search = Search { address: address.addr(), found: Vec::new() };
    // SAFETY: `visit` expects that pointer, and keeps nothing.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
    if search.found.is_empty() {
        return Err(io::ErrorKind::NotFound.into());
    }
    // SAFETY: they are the library's own writable pages, which nothing uses now, by the caller's promise.
    search.found.into_iter().try_for_each(|pages| unsafe { take_over(pages, memory) })
}
