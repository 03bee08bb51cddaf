//! Makes QEMU wake the lab's other processor over and over, which it does for a misaligned atomic.
#![expect(unsafe_code, reason = "Rust has no misaligned atomic")]

pub fn run() -> ! {
    let mut words = [0_u64; 2];
    loop {
        // SAFETY: the four bytes lie within the array.
        unsafe { std::arch::asm!("lock add dword ptr [{} + 6], 1", in(reg) words.as_mut_ptr()) };
        (0..3000).for_each(|step| _ = std::hint::black_box(step));
    }
}
