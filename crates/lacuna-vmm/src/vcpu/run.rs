//! Runs a vCPU, and handles its exits.
#![expect(unsafe_code, reason = "reads and clears the pages that KVM shares with a vCPU's thread")]

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, bail};
use kvm_bindings::{KVM_EXIT_IO_OUT, kvm_sync_regs};
use kvm_ioctls::{SyncReg, VcpuExit, VcpuFd};
use lacuna_base::trace;
use lacuna_devices::{Board, WriteEffect};
use lacuna_erase::{PAGE, to_usize};

use super::{VcpuHost, VcpuStop, msr};

/// Runs the guest until it stops, or until `halt` is set, a signal arrives, and its instruction is done.
pub fn run(
    id: u8,
    fd: &mut VcpuFd,
    board: &Board,
    host: &dyn VcpuHost,
    halt: &AtomicBool,
) -> Result<Option<VcpuStop>> {
    if trace::is_on() {
        // KVM then copies the registers to the shared page at each exit. A private session's seccomp policy has no
        // call that reads them.
        fd.set_sync_valid_reg(SyncReg::Register);
        fd.set_sync_valid_reg(SyncReg::SystemRegister);
    }
    loop {
        while board.disk_wait.holds_guest() && !halt.load(Ordering::Acquire) {
            std::thread::sleep(Duration::from_millis(20));
        }
        let is_halting = halt.load(Ordering::Acquire);
        fd.set_kvm_immediate_exit(is_halting.into());
        let mut stop = None;
        match fd.run() {
            Ok(VcpuExit::IoIn(..) | VcpuExit::IoOut(..)) => {
                stop = access_ports(fd, board, host, halt)
            }
            Ok(VcpuExit::MmioRead(address, data)) => board.read_memory(address, data),
            Ok(VcpuExit::MmioWrite(address, data)) => {
                stop = board.write_memory(address, data).and_then(|it| apply(it, host, halt));
            }
            Ok(VcpuExit::X86Rdmsr(access)) => match inert_msr(id, "read", access.index) {
                Some(value) => *access.data = value,
                None => *access.error = 1,
            },
            Ok(VcpuExit::X86Wrmsr(access)) => {
                *access.error = inert_msr(id, "write", access.index).is_none().into()
            }
            Ok(VcpuExit::Shutdown) => {
                trace_stop(id, "has a triple fault", fd);
                return Ok(Some(VcpuStop::Reset));
            }
            // The details describe what the guest was doing, so only the trace has them.
            Ok(VcpuExit::InternalError) => {
                trace_stop(id, "meets an internal error of KVM's", fd);
                bail!("the guest ran an instruction that KVM cannot emulate")
            }
            Ok(VcpuExit::FailEntry(reason, _)) => {
                trace!("vcpu{id}: the processor's reason for refusing it is {reason:#x}");
                trace_stop(id, "cannot be entered", fd);
                bail!("the processor refused to run the guest")
            }
            Ok(_) => {
                trace!("vcpu{id}: KVM's reason for the exit is {}", fd.get_kvm_run().exit_reason);
                trace_stop(id, "has an unexpected exit", fd);
                bail!("the guest stopped for a reason that Lacuna does not handle")
            }
            Err(error) if matches!(error.errno(), libc::EINTR | libc::EAGAIN) => {
                if is_halting {
                    return Ok(None);
                }
            }
            Err(error) => bail!("KVM cannot run the guest: {error}"),
        }
        if let Some(stop) = stop {
            let event =
                if matches!(stop, VcpuStop::Reset) { "asks for a reset" } else { "powers off" };
            trace_stop(id, event, fd);
            return Ok(Some(stop));
        }
    }
}

fn trace_stop(id: u8, event: &str, fd: &VcpuFd) {
    trace!("vcpu{id} {event}: {}", {
        let kvm_sync_regs { regs: r, sregs: s, .. } = fd.sync_regs();
        let registers = [
            ("cs", s.cs.selector.into()),
            ("rip", r.rip),
            ("rsp", r.rsp),
            ("rflags", r.rflags),
            ("rax", r.rax),
            ("rbx", r.rbx),
            ("rcx", r.rcx),
            ("rdx", r.rdx),
            ("cr0", s.cr0),
            ("cr2", s.cr2),
            ("cr3", s.cr3),
            ("cr4", s.cr4),
            ("efer", s.efer),
        ];
        registers.map(|(name, value)| format!("{name}={value:#x}")).join(" ")
    });
}

fn inert_msr(id: u8, access: &str, index: u32) -> Option<u64> {
    let value = msr::inert_value(index);
    if value.is_none() {
        trace!("vcpu{id}: a {access} of MSR {index:#x} gets a general protection fault");
    }
    value
}

fn apply(effect: WriteEffect, host: &dyn VcpuHost, halt: &AtomicBool) -> Option<VcpuStop> {
    match effect {
        WriteEffect::Transmit(byte) => {
            host.transmit(byte, halt);
            None
        }
        WriteEffect::Reset => Some(VcpuStop::Reset),
        WriteEffect::PowerOff => Some(VcpuStop::PowerOff),
    }
}

/// kvm-ioctls joins the repetitions of a string instruction, which hides the width of each.
fn access_ports(
    fd: &mut VcpuFd,
    board: &Board,
    host: &dyn VcpuHost,
    halt: &AtomicBool,
) -> Option<VcpuStop> {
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
        } else if let Some(stop) =
            board.write_port(io.port, item).and_then(|it| apply(it, host, halt))
        {
            return Some(stop);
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
