//! Keys that the kernel holds, and the records that cross under them.

use std::io;
use std::os::fd::BorrowedFd;

use super::{CREATE_CONTEXT, ioctl_with};

/// What the kernel does with a key.
#[derive(Clone, Copy)]
pub enum KeyRole {
    Seals = 1,
    Opens = 2,
}

/// The number of a key that the kernel holds for this session.
#[derive(Clone, Copy)]
pub struct KernelContext(u32);

/// What it takes, beside the key, to open one sealed record.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Seal {
    pub counter: u64,
    pub tag: [u8; 16],
}

/// The number of an ioctl that gives the kernel one record, or takes one from it.
#[derive(Clone, Copy)]
pub struct RecordIoctl(pub(super) u64);

/// `struct lacuna_new_context`.
#[repr(C)]
struct NewContext {
    key: *const [u8; 32],
    direction: u32,
    zero: u32,
}

/// `struct lacuna_record`.
#[repr(C)]
pub(super) struct Record {
    context: u32,
    length: u32,
    address: *mut u8,
    pub(super) seal: Seal,
}

impl Record {
    pub(super) fn new(context: KernelContext, bytes: &mut [u8], seal: Seal) -> io::Result<Self> {
        let length = bytes.len().try_into().map_err(io::Error::other)?;
        Ok(Self { context: context.0, length, address: bytes.as_mut_ptr(), seal })
    }
}

pub fn create_context(
    session: BorrowedFd,
    role: KeyRole,
    key: &[u8; 32],
) -> io::Result<KernelContext> {
    let mut request = NewContext { key, direction: role as u32, zero: 0 };
    // SAFETY: this is the request's structure, and the kernel only reads it and the key.
    let number = unsafe { ioctl_with(session, CREATE_CONTEXT, &mut request) };
    Ok(KernelContext(number?.unsigned_abs()))
}

/// Returns the count that the kernel gives, and the record's seal. An ioctl that takes a record from the kernel puts
/// that many sealed bytes at the start of `bytes`.
pub fn transfer(
    session: BorrowedFd,
    RecordIoctl(request): RecordIoctl,
    context: KernelContext,
    bytes: &mut [u8],
    seal: Seal,
) -> io::Result<(usize, Seal)> {
    let mut record = Record::new(context, bytes, seal)?;
    // SAFETY: the request takes this structure, and touches at most `length` bytes at its address.
    let count = unsafe { ioctl_with(session, request, &mut record) }?;
    Ok((bytes.len().min(count.unsigned_abs() as usize), record.seal))
}
