//! Loops that provoke faults of QEMU's.
#![expect(unsafe_code, reason = "Rust has neither instruction")]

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
