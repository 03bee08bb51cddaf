//! Vector registers hold round keys and the last bytes that were copied. The kernel saves them each
//! time a thread sleeps, in memory that it later frees unwiped.
#![expect(unsafe_code, reason = "names registers in assembly")]

use std::arch::asm;

/// Fills the vector registers with ones. Call it before a thread waits.
///
/// Zeros would not do: `XSAVE` skips registers that are in their initial state, and so leaves what
/// it saved earlier.
pub fn overwrite() {
    // SAFETY: each block runs only on a CPU that has its instructions, and changes only registers
    // that the C ABI lets a callee change.
    unsafe {
        if is_x86_feature_detected!("avx512f") {
            asm!(
                ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
                "vpternlogd zmm\\n, zmm\\n, zmm\\n, 0xff",
                ".endr",
                clobber_abi("C"),
            );
        } else if is_x86_feature_detected!("avx") {
            asm!(
                ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
                "vcmpps ymm\\n, ymm\\n, ymm\\n, 0x0f",
                ".endr",
                clobber_abi("C"),
            );
        } else {
            asm!(
                ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
                "pcmpeqd xmm\\n, xmm\\n",
                ".endr",
                clobber_abi("C"),
            );
        }
    }
}

/// Overwrites the registers, then sleeps so that the kernel overwrites its copy of them too.
pub fn overwrite_saved_copy() {
    overwrite();
    std::thread::sleep(std::time::Duration::from_millis(1));
}
