//! Provokes faults of QEMU's, and the merging of pages.
#![expect(unsafe_code, reason = "Rust has neither instruction, and no wrapper for the prctl")]

use std::arch::asm;

/// Makes QEMU wake the lab's other processors over and over, which it does for a misaligned atomic.
pub fn nudge() -> ! {
    let mut words = [0_u64; 2];
    loop {
        // SAFETY: the four bytes lie within the array.
        unsafe { asm!("lock add dword ptr [{} + 6], 1", in(reg) words.as_mut_ptr()) };
        (0..3000).for_each(|step| _ = std::hint::black_box(step));
    }
}

/// Makes QEMU rewrite the first processor's flags over and over.
pub fn restore_fpu() -> ! {
    let mut environment = [0_u32; 7];
    loop {
        // SAFETY: the array holds the 28 bytes, and the FPU gets back the state that it had.
        unsafe { asm!("fnstenv [{0}]", "fldenv [{0}]", in(reg) environment.as_mut_ptr()) };
    }
}

/// Becomes a program that offers all its memory to KSM, as systemd's `MemoryKSM=` has it.
pub fn run_mergeable(program: &str, arguments: &[&str]) {
    use std::os::unix::process::CommandExt;
    // SAFETY: the call takes no pointer.
    assert_eq!(unsafe { libc::prctl(libc::PR_SET_MEMORY_MERGE, 1_u64, 0_u64, 0_u64, 0_u64) }, 0);
    panic!("{}", std::process::Command::new(program).args(arguments).exec());
}
