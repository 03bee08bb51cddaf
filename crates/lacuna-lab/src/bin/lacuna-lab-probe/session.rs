//! `/dev/lacuna` as its header describes it, with none of the product's care.
#![expect(unsafe_code, reason = "calls the module directly")]

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};

use lacuna_erase::PAGE;
use rustix::io::{Errno, Result};
use rustix::mm::{Advice, MapFlags, ProtFlags};

pub const CREATE_SESSION: u64 = 0xe701;
pub const KEEP_IN_RAM: u64 = 1;
pub const PUBLIC: u64 = 2;
const CREATE_BASE: u64 = 0xe702;
const FIND_BASE: u64 = 0x4020_e703;
const FILL_BASE: u64 = 0x4018_e704;
const SEAL_BASE: u64 = 0x4020_e705;
pub const ADOPT_BASE: u64 = 0xe714;
pub const FREEZE: u64 = 0xe715;
pub const DISCARD: u64 = 0x4010_e716;
pub const CAN_SWAP: u64 = 0xe710;
pub const JOIN: u64 = 0xe711;
pub const ADOPT_VM: u64 = 0xe712;
pub const END: u64 = 0xe713;
pub const CREATE_CONTEXT: u64 = 0x4010_e720;
pub const DESTROY_CONTEXT: u64 = 0xe721;
pub const APPLY_CONTEXT: u64 = 0xc028_e722;
pub const ATTACH_CARD: u64 = 0xe730;
pub const START_SOUND: u64 = 0xe732;
pub const PLAY: u64 = 0x4028_e735;
pub const RECORD: u64 = 0xc028_e736;
pub const SEALS: u32 = 1;
pub const OPENS: u32 = 2;
pub const MAX_MEMORY: u64 = 1 << 44;
pub const GUEST_AREA: u64 = MAX_MEMORY / 2;
pub const CHUNK_PAGES: usize = 512;

const WORDS_PER_PAGE: usize = PAGE / 8;

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Seal {
    pub counter: u64,
    pub tag: [u8; 16],
}

#[repr(C)]
struct NewContext(u64, u32, u32);

#[repr(C)]
struct Record(u32, u32, u64, Seal);

/// A pointer in `argument` is to a structure of the request's size, or to nothing that is mapped.
pub fn ioctl(file: impl AsFd, request: u64, argument: u64) -> Result<i32> {
    // SAFETY: see above.
    match unsafe { libc::ioctl(file.as_fd().as_raw_fd(), request, argument) } {
        result @ 0.. => Ok(result),
        _ => Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap()),
    }
}

fn address<T: ?Sized>(pointer: *const T) -> u64 {
    pointer.expose_provenance() as u64
}

fn new_file(descriptor: i32) -> OwnedFd {
    // SAFETY: each caller passes what an ioctl has just returned.
    unsafe { OwnedFd::from_raw_fd(descriptor) }
}

fn open(request: u64, argument: u64) -> Result<OwnedFd> {
    ioctl(File::open("/dev/lacuna").unwrap(), request, argument).map(new_file)
}

pub struct Base(pub OwnedFd);

impl Base {
    pub fn create() -> Self {
        Self(open(CREATE_BASE, 0).unwrap())
    }

    /// Each of these pages holds its index plus one.
    pub fn counting(pages: impl Iterator<Item = usize>, name: u8) -> Self {
        let base = Self::create();
        pages.for_each(|index| {
            assert_eq!(base.fill(GUEST_AREA + (index * PAGE) as u64, index as u64 + 1), Ok(0))
        });
        base.seal(name).map(|_| base).unwrap()
    }

    pub fn find(name: u8) -> Result<Self> {
        open(FIND_BASE, address(&[name; 32])).map(Self)
    }

    pub fn fill(&self, offset: u64, word: u64) -> Result<i32> {
        let page = [word; WORDS_PER_PAGE];
        ioctl(&self.0, FILL_BASE, address(&[offset, PAGE as u64, address(&page)]))
    }

    pub fn seal(&self, name: u8) -> Result<i32> {
        ioctl(&self.0, SEAL_BASE, address(&[name; 32]))
    }
}

pub struct Session(pub OwnedFd);

impl Session {
    pub fn create(flags: u64) -> Result<Self> {
        open(CREATE_SESSION, flags).map(Self)
    }

    pub fn over(base: &Base, flags: u64) -> Result<Self> {
        Self::create(flags).and_then(|session| session.adopt_base(base).map(|_| session))
    }

    pub fn adopt_base(&self, base: &Base) -> Result<i32> {
        self.call(ADOPT_BASE, base.0.as_raw_fd().unsigned_abs().into())
    }

    pub fn freeze(&self) -> Result<Base> {
        self.call(FREEZE, 0).map(new_file).map(Base)
    }

    pub fn discard(&self, offset: u64, len: usize) -> Result<i32> {
        self.call(DISCARD, address(&[offset, len as u64]))
    }

    pub fn call(&self, request: u64, argument: u64) -> Result<i32> {
        ioctl(&self.0, request, argument)
    }

    pub fn join(&self) -> Result<i32> {
        rustix::thread::set_no_new_privs(true).unwrap();
        self.call(JOIN, 0)
    }

    pub fn adopt(&self, vm: &impl AsRawFd) -> Result<i32> {
        self.call(ADOPT_VM, vm.as_raw_fd().unsigned_abs().into())
    }

    pub fn create_context(&self, key: &[u8; 32], direction: u32) -> Result<u32> {
        let order = NewContext(address(key), direction, 0);
        self.call(CREATE_CONTEXT, address(&raw const order)).map(i32::unsigned_abs)
    }

    pub fn apply(&self, context: u32, bytes: &mut [u8], seal: Seal) -> Result<Seal> {
        self.pass(APPLY_CONTEXT, context, bytes, seal)
    }

    /// For each request that takes a record.
    pub fn pass(&self, request: u64, context: u32, bytes: &mut [u8], seal: Seal) -> Result<Seal> {
        let length = bytes.len().try_into().unwrap();
        let mut record = Record(context, length, address(bytes.as_mut_ptr()), seal);
        self.call(request, address(&raw mut record)).map(|_| record.3)
    }

    pub fn map_as(&self, offset: u64, len: usize, flags: MapFlags) -> Result<Pages> {
        Pages::map(len, |place| {
            let access = ProtFlags::READ | ProtFlags::WRITE;
            // SAFETY: `place` is reserved for this.
            unsafe {
                rustix::mm::mmap(place, len, access, flags | MapFlags::FIXED, &self.0, offset)
            }
        })
    }

    pub fn map(&self, offset: u64, len: usize) -> Pages {
        self.map_as(offset, len, MapFlags::SHARED).unwrap()
    }
}

/// A mapping that starts on a huge page. Each of its pages holds one word, repeated.
pub struct Pages {
    reservation: usize,
    pub start: usize,
    pub count: usize,
}

const SLACK: usize = 2 << 20;

impl Pages {
    fn map(
        len: usize,
        fill: impl FnOnce(*mut libc::c_void) -> Result<*mut libc::c_void>,
    ) -> Result<Self> {
        let (anywhere, access) = (std::ptr::null_mut(), ProtFlags::READ | ProtFlags::WRITE);
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
        // SAFETY: the kernel chooses the address.
        let reservation =
            unsafe { rustix::mm::mmap_anonymous(anywhere, len + SLACK, access, flags) }?;
        let reservation = reservation.expose_provenance();
        let pages =
            Self { reservation, start: reservation.next_multiple_of(SLACK), count: len / PAGE };
        fill(pages.page(0).cast()).map(|_| pages)
    }

    pub fn ordinary(len: usize) -> Self {
        Self::map(len, Ok).unwrap()
    }

    pub fn page(&self, index: usize) -> *mut u64 {
        assert!(index < self.count);
        std::ptr::with_exposed_provenance_mut(self.start + index * PAGE)
    }

    pub fn write(&self, index: usize, word: u64) {
        // SAFETY: the page is mapped, and each has one writer.
        unsafe { std::slice::from_raw_parts_mut(self.page(index), WORDS_PER_PAGE) }.fill(word);
    }

    pub fn read(&self, index: usize) -> u64 {
        // SAFETY: as above.
        let words = unsafe { std::slice::from_raw_parts(self.page(index), WORDS_PER_PAGE) };
        assert!(words.iter().all(|word| *word == words[0]), "page {index} is torn");
        words[0]
    }

    pub fn advise(&self, first: usize, count: usize, advice: Advice) -> Result<()> {
        let len = count.min(self.count - first) * PAGE;
        // SAFETY: the range is mapped, and a shared mapping keeps its contents.
        unsafe { rustix::mm::madvise(self.page(first).cast(), len, advice) }
    }

    /// Returns a pipe that holds a reference to the page itself.
    pub fn pin(&self, index: usize) -> Option<File> {
        let (reader, writer) = std::io::pipe().unwrap();
        let piece = libc::iovec { iov_base: self.page(index).cast(), iov_len: PAGE };
        // SAFETY: the kernel only reads the vector.
        let moved = unsafe { libc::vmsplice(writer.as_raw_fd(), &raw const piece, 1, 0) };
        (moved.try_into() == Ok(PAGE)).then(|| OwnedFd::from(reader).into())
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        let start = std::ptr::with_exposed_provenance_mut(self.reservation);
        // SAFETY: no reference into it outlives a method.
        unsafe { rustix::mm::munmap(start, self.count * PAGE + SLACK) }.unwrap();
    }
}
