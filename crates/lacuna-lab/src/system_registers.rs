//! Markers in the parts of a vCPU that Intel's and AMD's KVM each keep in their own way.

use crate::Host;
use crate::registers::{assemble, left_by, marker_from};

/// Only the VMCS or the VMCB has the IDT's base. KVM also caches the bases of FS and GS, once its emulator has needed
/// them. The next two kinds are in the vCPU's structure, and the first 16 vector registers are not part of the fifth.
/// The last is a write to the APIC's address in x2APIC mode, which Intel's APICv lets through to a page of KVM's own.
pub const KINDS: [&str; 6] = ["idt_base", "segment_base", "msr", "debug", "avx512", "apic_page"];
/// Those that QEMU's AMD processor has a place for.
pub const KINDS_ON_AMD: &[&str] = KINDS.split_at(4).0;

const PROGRAM: &str = r"
    .macro load name
    mov rax, [rip + \name]; not rax
    .endm
    .macro write_msrs numbers:vararg
    mov rdx, rax; shr rdx, 32
    .irp number, \numbers
    mov ecx, \number; wrmsr
    .endr
    .endm

    load idt_base; mov [0x100002], rax; lidt [0x100000]; mov qword ptr [0x100002], 0
    load debug
    .irp n, 0, 1, 2, 3
    mov dr\n, rax
    .endr
    # SYSENTER's stack and entry, SYSCALL's segments and entry, and the other base of GS.
    load msr; write_msrs 0x175, 0x176, 0xc0000081, 0xc0000082, 0xc0000102

    mov eax, 7; xor ecx, ecx; cpuid; bt ebx, 16; jnc 1f
    mov rax, cr4; or eax, 0x40200; mov cr4, rax
    xor ecx, ecx; xor edx, edx; mov eax, 0xe7; xsetbv
    load avx512; vpbroadcastq zmm16, rax; vpbroadcastq zmm31, rax; kmovq k7, rax

1:  mov ecx, 0x1b; rdmsr; or eax, 0xc00; wrmsr
    load apic_page; mov edi, 0xfee00800; mov [rdi], rax

    load segment_base; write_msrs 0xc0000100, 0xc0000101
    mov ebx, 0x4000000; sub rbx, rax
    mov dx, 0x3f8; mov eax, '@'; out dx, al
2:  mov fs:[rbx], eax; mov gs:[rbx], eax; jmp 2b
";

/// Runs [`PROGRAM`], has the host run `ending`, and returns the kinds that are left. The running session must
/// have each of `planted`.
pub fn left_after(
    host: &impl Host,
    seed: &str,
    planted: &[&str],
    ending: &str,
) -> Vec<&'static str> {
    // Most of these registers take only canonical addresses.
    let markers = KINDS.map(|kind| (kind, marker_from(&format!("{kind}-{seed}")) >> 17 | 1 << 46));
    assemble(host, seed, PROGRAM, &markers);
    let (live, left) = left_by(host, seed, markers.map(|(_, it)| it.to_le_bytes()), ending);
    let [live, left] = [live, left].map(|copies| {
        let found = KINDS.into_iter().zip(copies).filter(|(_, copies)| copies.total() > 0);
        found.map(|(kind, _)| kind).collect::<Vec<_>>()
    });
    assert!(planted.iter().all(|kind| live.contains(kind)), "only {live:?} were planted");
    left
}
