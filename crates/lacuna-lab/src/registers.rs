//! Markers that a guest keeps only in its registers, of which KVM and the host's kernel make copies.

use aws_lc_rs::digest::{SHA256, digest};

use crate::experiment::UNTIL_ERASED;
use crate::residue::{Copies, search};
use crate::{Lab, native_sh};

/// Its file holds the markers inverted. It writes the general one to an address with no RAM, for ever,
/// so that it also passes through KVM's emulator and the monitor.
const PROGRAM: &str = r"
    mov rax, cr4; or eax, 0x40200; mov cr4, rax
    xor ecx, ecx; xor edx, edx; mov eax, 7; xsetbv
    vbroadcastsd ymm0, [rip + vector]; vcmptrueps ymm1, ymm1, ymm1; vxorps ymm0, ymm0, ymm1
    .irp n, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    vmovaps ymm\n, ymm0
    .endr
    mov dx, 0x3f8; mov al, '@'; out dx, al
    mov rax, [rip + general]; not rax
    .irp name, rbx, rcx, rdx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15
    mov \name, rax
    .endr
    again: mov [0x4000000], rax; jmp again
";

#[derive(Debug, PartialEq, Eq)]
pub struct Registers {
    pub general: Copies,
    pub vector: Copies,
}

impl Registers {
    pub const NONE: Self = Self { general: Copies::NONE, vector: Copies::NONE };
}

/// Kills the warden and the monitor of [`left_after`] at once.
pub const KILL_ALL: &str = "echo 1 >/sys/fs/cgroup/registers/cgroup.kill";

/// Runs such a guest, has the host run `ending`, and searches.
pub fn left_after(lab: &Lab, seed: &str, ending: &str) -> Registers {
    let hash = digest(&SHA256, seed.as_bytes());
    let markers = hash.as_ref().as_chunks::<8>().0;
    let [general, vector] = [0, 1].map(|index| !u64::from_le_bytes(markers[index]));
    let source = format!(
        ".intel_syntax noprefix\n{PROGRAM}\ngeneral: .quad {general}\nvector: .quad {vector}\n"
    );
    std::fs::write(lab.state().join("program.s"), source).unwrap();
    native_sh(
        lab.state(),
        &format!("as program.s; ld -N -Ttext 0x200000 -e 0x200000 -o {seed} a.out"),
    );
    let look = || {
        let [general, vector] = search(lab, [&markers[0], &markers[1]]);
        Registers { general, vector }
    };

    let mut session = lab.spawn(&format!(
        "mkdir -p /sys/fs/cgroup/registers; echo $$ >/sys/fs/cgroup/registers/cgroup.procs
        lacuna run --net none --kernel $STATE/{seed} --memory 32 --cpus 1"
    ));
    session.expect("@");
    lab.sh("sleep 1");
    let live = look();
    assert!(live.general.ram > 0 && live.vector.ram > 0, "the markers were not planted: {live:?}");
    lab.sh(&format!(
        "{ending}; while grep -q 'populated 1' /sys/fs/cgroup/registers/cgroup.events; do sleep 0.1; done
        {UNTIL_ERASED}"
    ));
    session.wait();
    look()
}
