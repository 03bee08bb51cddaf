#![expect(unsafe_code, reason = "reads and clears the pages that KVM shares with a vCPU's thread")]

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, bail};
use kvm_bindings::KVM_EXIT_IO_OUT;
use kvm_ioctls::{VcpuExit, VcpuFd};
use lacuna_devices::{Board, WriteEffect};
use lacuna_erase::{PAGE, to_usize};

use super::{Outside, Stop, msr};

/// Runs the guest until it stops, or until `halt` is set, a signal arrives, and its instruction is done.
pub fn run(
    fd: &mut VcpuFd,
    board: &Board,
    outside: &dyn Outside,
    halt: &AtomicBool,
) -> Result<Option<Stop>> {
    loop {
        let is_halting = halt.load(Ordering::Acquire);
        fd.set_kvm_immediate_exit(is_halting.into());
        match fd.run() {
            Ok(VcpuExit::IoIn(..) | VcpuExit::IoOut(..)) => {
                if let Some(stop) = access_ports(fd, board, outside, halt) {
                    return Ok(Some(stop));
                }
            }
            Ok(VcpuExit::MmioRead(address, data)) => board.read_memory(address, data),
            Ok(VcpuExit::MmioWrite(address, data)) => board.write_memory(address, data),
            Ok(VcpuExit::X86Rdmsr(access)) => match msr::inert_value(access.index) {
                Some(value) => *access.data = value,
                None => *access.error = 1,
            },
            Ok(VcpuExit::X86Wrmsr(access)) => {
                *access.error = msr::inert_value(access.index).is_none().into()
            }
            // A triple fault.
            Ok(VcpuExit::Shutdown) => return Ok(Some(Stop::Reset)),
            // The details would describe what the guest was doing.
            Ok(VcpuExit::InternalError) => {
                bail!("the guest ran an instruction that KVM cannot emulate")
            }
            Ok(VcpuExit::FailEntry(..)) => bail!("the processor refused to run the guest"),
            Ok(_) => bail!("the guest stopped for a reason that Lacuna does not handle"),
            Err(error) if matches!(error.errno(), libc::EINTR | libc::EAGAIN) => {
                if is_halting {
                    return Ok(None);
                }
            }
            Err(error) => bail!("KVM cannot run the guest: {error}"),
        }
    }
}

/// kvm-ioctls joins the repetitions of a string instruction, which hides the width of each.
fn access_ports(
    fd: &mut VcpuFd,
    board: &Board,
    outside: &dyn Outside,
    halt: &AtomicBool,
) -> Option<Stop> {
    let shared = std::ptr::from_mut(fd.get_kvm_run());
    // SAFETY: the exit was for I/O, so that member of the union is the live one. KVM places its data
    // inside the shared mapping, and leaves it alone until the next run.
    let (io, data) = unsafe {
        let io = (*shared).__bindgen_anon_1.io;
        let start = shared.cast::<u8>().add(to_usize(io.data_offset));
        (io, std::slice::from_raw_parts_mut(start, usize::from(io.size) * io.count as usize))
    };
    for item in data.chunks_exact_mut(io.size.into()) {
        if u32::from(io.direction) != KVM_EXIT_IO_OUT {
            board.read_port(io.port, item);
            continue;
        }
        match board.write_port(io.port, item) {
            Some(WriteEffect::Transmit(byte)) => outside.transmit(byte, halt),
            Some(WriteEffect::Reset) => return Some(Stop::Reset),
            Some(WriteEffect::PowerOff) => return Some(Stop::PowerOff),
            None => {}
        }
    }
    None
}

/// Lets KVM finish the instruction that caused the last exit, which it would otherwise do on top of
/// new registers. Then zeroes that exit's data.
pub fn settle(fd: &mut VcpuFd) {
    fd.set_kvm_immediate_exit(1);
    // A string instruction exits again for each further piece, of which KVM does at most 1,024.
    let _finished = (0..2048).any(|_| fd.run().is_err());
    // SAFETY: the mapping starts with a page for `kvm_run` and a page for port data. Zero is valid in
    // every field, and also clears the request for an immediate exit.
    unsafe { libc::explicit_bzero(std::ptr::from_mut(fd.get_kvm_run()).cast(), 2 * PAGE) };
}
