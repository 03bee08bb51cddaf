//! A replacement for C's `malloc`, which Rust's standard allocator also calls.
//!
//! A binary installs it with [`install_private_heap!`](crate::install_private_heap). After [`adopt`],
//! every new block comes from private memory. Blocks are zeroed when they are freed.
#![expect(unsafe_code, reason = "an allocator works on raw memory")]

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use dlmalloc::Dlmalloc;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};

use crate::{PAGE, PrivateMemory, SecretMemory};

static PRIVATE: OnceLock<PrivateMemory> = OnceLock::new();
static SECRET: OnceLock<SecretMemory> = OnceLock::new();
static ARENAS: [Mutex<Dlmalloc<Source>>; 3] =
    [arena(Kind::StartUp), arena(Kind::Private), arena(Kind::Secret)];

thread_local! {
    static MAKING_KEY: Cell<bool> = const { Cell::new(false) };
}

/// Moves the heap into `memory`, and keys into `secret`. A second call changes nothing.
pub fn adopt(memory: PrivateMemory, secret: Option<SecretMemory>) -> &'static PrivateMemory {
    if let Some(secret) = secret {
        SECRET.get_or_init(|| secret);
    }
    PRIVATE.get_or_init(|| memory)
}

/// Runs `make`, whose allocations (a C library's included) go to secret memory if there is any.
/// Afterwards the stack and the vector registers that it used are overwritten.
pub fn make_key<T>(make: impl FnOnce() -> T) -> T {
    #[inline(never)]
    fn in_own_frame<T>(make: impl FnOnce() -> T) -> T {
        make()
    }
    let outer = MAKING_KEY.replace(true);
    let key = in_own_frame(make);
    MAKING_KEY.set(outer);
    zeroize::zeroize_stack::<{ 16 << 10 }>();
    lacuna_base::registers::overwrite();
    key
}

#[derive(Clone, Copy)]
#[repr(u8)]
enum Kind {
    /// Ordinary memory, for what the C and Rust runtimes allocate before there is a session.
    StartUp,
    Private,
    Secret,
}

impl Kind {
    fn current() -> Self {
        if MAKING_KEY.get() && SECRET.get().is_some() {
            Self::Secret
        } else if PRIVATE.get().is_some() {
            Self::Private
        } else {
            Self::StartUp
        }
    }

    fn lock(self) -> MutexGuard<'static, Dlmalloc<Source>> {
        ARENAS[self as usize].lock().unwrap_or_else(PoisonError::into_inner)
    }
}

const fn arena(kind: Kind) -> Mutex<Dlmalloc<Source>> {
    Mutex::new(Dlmalloc::new_with_allocator(Source { kind, total: Cell::new(0) }))
}

/// Where an arena gets more memory. None is ever given back: that would free it unwiped.
struct Source {
    kind: Kind,
    total: Cell<usize>,
}

impl Source {
    fn grow(&self, needed: usize) -> Option<(*mut u8, usize)> {
        match self.kind {
            Kind::StartUp => {
                let access = ProtFlags::READ | ProtFlags::WRITE;
                // SAFETY: the kernel chooses the address, so nothing is replaced.
                let start =
                    unsafe { mmap_anonymous(null_mut(), needed, access, MapFlags::PRIVATE) };
                Some((start.ok()?.cast(), needed))
            }
            Kind::Private => {
                // Each step costs a descriptor for its pin, so steps grow with the heap.
                let step = needed.max(self.total.get() / 8).max(256 << 10);
                let mapping = std::mem::ManuallyDrop::new(PRIVATE.get()?.map(step).ok()?);
                Some((mapping.as_ptr(), mapping.size()))
            }
            Kind::Secret => {
                let mapping = &SECRET.get()?.mapping;
                let unused = self.total.get() == 0 && needed <= mapping.size();
                unused.then(|| (mapping.as_ptr(), mapping.size()))
            }
        }
    }
}

// SAFETY: each region is new, writable, page-aligned, and never unmapped.
unsafe impl dlmalloc::Allocator for Source {
    fn alloc(&self, size: usize) -> (*mut u8, usize, u32) {
        let (start, len) = self.grow(size).unwrap_or((null_mut(), 0));
        self.total.set(self.total.get() + len);
        (start, len, 0)
    }

    fn remap(&self, _: *mut u8, _: usize, _: usize, _: bool) -> *mut u8 {
        null_mut()
    }

    fn free_part(&self, _: *mut u8, _: usize, _: usize) -> bool {
        false
    }

    fn free(&self, _: *mut u8, _: usize) -> bool {
        false
    }

    fn can_release_part(&self, _: u32) -> bool {
        false
    }

    fn allocates_zeros(&self) -> bool {
        true
    }

    fn page_size(&self) -> usize {
        PAGE
    }
}

/// Lies just before each block, because C's `free` is not told a size.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
struct Header {
    size: usize,
    padding: u32,
    kind: Kind,
}

/// Returns a zeroed block, or null. `align` is a power of two.
#[doc(hidden)]
pub fn allocate(size: usize, align: usize) -> *mut c_void {
    let align = align.max(size_of::<Header>());
    let (Ok(padding), Some(total)) = (u32::try_from(align), size.checked_add(align)) else {
        return null_mut();
    };
    let kind = Kind::current();
    // SAFETY: the header and the block lie within the `total` bytes just allocated.
    unsafe {
        let base = kind.lock().c_memalign(align, total);
        if base.is_null() {
            return null_mut();
        }
        let block = base.add(align);
        block.cast::<Header>().sub(1).write(Header { size, padding, kind });
        // Not `write_bytes`, which the compiler may combine with the allocation into `calloc`.
        libc::explicit_bzero(block.cast(), size);
        block.cast()
    }
}

/// # Safety
/// `block` is null, or a live result of [`allocate`].
#[doc(hidden)]
pub unsafe fn size_of_block(block: *mut c_void) -> usize {
    // SAFETY: a live block has a header.
    if block.is_null() { 0 } else { unsafe { block.cast::<Header>().sub(1).read().size } }
}

/// # Safety
/// `block` is null, or a live result of [`allocate`] that is not used again.
#[doc(hidden)]
pub unsafe fn release(block: *mut c_void) {
    if block.is_null() {
        return;
    }
    // SAFETY: the header says how large the block is, and which arena gave which address for it.
    unsafe {
        let header = block.cast::<Header>().sub(1).read();
        libc::explicit_bzero(block, header.size);
        header.kind.lock().c_free(block.cast::<u8>().sub(header.padding as usize));
    }
}

/// # Safety
/// As for [`release`], unless the result is null.
#[doc(hidden)]
pub unsafe fn resize(block: *mut c_void, size: usize) -> *mut c_void {
    let moved = allocate(size, 1);
    if !moved.is_null() && !block.is_null() {
        // SAFETY: both blocks are live, distinct, and at least as large as the copy.
        unsafe {
            moved.copy_from_nonoverlapping(block, size_of_block(block).min(size));
            release(block);
        }
    }
    moved
}

/// Defines C's allocation functions in the calling binary, where they take precedence over libc's.
#[macro_export]
macro_rules! install_private_heap {
    () => {
        #[allow(unsafe_code, reason = "exports C's allocation functions")]
        mod private_heap {
            use std::ffi::{c_int, c_void};

            use $crate::heap::{allocate, release, resize, size_of_block};

            #[unsafe(no_mangle)]
            extern "C" fn malloc(size: usize) -> *mut c_void {
                allocate(size, 1)
            }

            #[unsafe(no_mangle)]
            extern "C" fn calloc(count: usize, size: usize) -> *mut c_void {
                allocate(count.saturating_mul(size), 1)
            }

            #[unsafe(no_mangle)]
            extern "C" fn memalign(align: usize, size: usize) -> *mut c_void {
                allocate(size, align.next_power_of_two())
            }

            #[unsafe(no_mangle)]
            extern "C" fn aligned_alloc(align: usize, size: usize) -> *mut c_void {
                memalign(align, size)
            }

            #[unsafe(no_mangle)]
            extern "C" fn posix_memalign(
                out: &mut std::mem::MaybeUninit<*mut c_void>,
                align: usize,
                size: usize,
            ) -> c_int {
                const ENOMEM: c_int = 12;
                if out.write(memalign(align, size)).is_null() { ENOMEM } else { 0 }
            }

            #[unsafe(no_mangle)]
            unsafe extern "C" fn realloc(block: *mut c_void, size: usize) -> *mut c_void {
                // SAFETY: C's contract for `realloc` is this function's.
                unsafe { resize(block, size) }
            }

            #[unsafe(no_mangle)]
            unsafe extern "C" fn free(block: *mut c_void) {
                // SAFETY: C's contract for `free` is this function's.
                unsafe { release(block) }
            }

            #[unsafe(no_mangle)]
            unsafe extern "C" fn malloc_usable_size(block: *mut c_void) -> usize {
                // SAFETY: C's contract for `malloc_usable_size` is this function's.
                unsafe { size_of_block(block) }
            }
        }
    };
}
