//! KVM keeps some of a guest's data where no ioctl reaches, and frees it unwiped: its instruction
//! emulator has the last operands and the registers that they came from, and the processor's control
//! block has RSP and RAX. Only running another guest replaces those, so this is one.
#![expect(unsafe_code, reason = "the guest's code is assembled here, as data")]

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use kvm_ioctls::{SyncReg, VcpuExit, VcpuFd};
use lacuna_devices::GuestMemory;
use vm_memory::{Bytes, GuestAddress};

use crate::boot::Entry;

const CODE: u64 = 0x1000;
const CODE_LEN: usize = 256;
/// Two pages with no memory and no device, so that KVM emulates each access.
const UNMAPPED: u64 = 0xfef0_0000;

// RSI is UNMAPPED, and RDI is 0, where there is RAM.
std::arch::global_asm!(
    ".pushsection .rodata",
    ".globl lacuna_scrub_code",
    "lacuna_scrub_code:",
    // Each register, as a source, with the old and the new value of a destination.
    ".irp name, rax, rbx, rcx, rdx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15",
    "add [rsi], \\name",
    ".endr",
    // A third operand, and then the widest ones.
    "shld [rsi], rax, cl",
    "mov rax, cr4",
    "bts eax, 9",
    "mov cr4, rax",
    "movups xmm0, [rsi]",
    "movups [rsi], xmm0",
    // An access that crosses a page takes both of KVM's fragments.
    "mov [rsi + 0xffc], rdi",
    // The emulator's whole buffer for a port's input.
    "mov edx, 0x80",
    "mov ecx, 256",
    "rep insd",
    "out dx, al",
    ".org lacuna_scrub_code + {len}",
    ".popsection",
    len = const CODE_LEN,
);

// SAFETY: the assembly above defines that many bytes, which never change.
unsafe extern "C" {
    safe static lacuna_scrub_code: [u8; CODE_LEN];
}

/// Overwrites some of the guest's RAM.
pub fn load(ram: &GuestMemory) -> Result<Entry> {
    ram.write_slice(&lacuna_scrub_code, GuestAddress(CODE))?;
    Entry::prepare(ram, CODE, UNMAPPED)
}

/// The vCPU is at the entry that [`load`] gave. No device sees its accesses.
pub fn run(fd: &mut VcpuFd, halt: &AtomicBool) {
    // Intel's KVM caches each segment as it last read it, and a write only marks that copy as stale. This has it
    // read them all at each exit.
    fd.set_sync_valid_reg(SyncReg::SystemRegister);
    while !halt.load(Ordering::Acquire) {
        match fd.run() {
            Ok(VcpuExit::MmioRead(_, data) | VcpuExit::IoIn(_, data)) => data.fill(0),
            Ok(VcpuExit::MmioWrite(..)) => {}
            Err(error) if matches!(error.errno(), libc::EINTR | libc::EAGAIN) => {}
            _ => break,
        }
    }
}
