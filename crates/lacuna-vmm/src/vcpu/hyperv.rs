//! The part of Hyper-V's interface that gives Windows a fast clock, and keeps its watchdogs from taking a busy host for
//! a hang. KVM implements it, and the numbers are those of Microsoft's Top Level Functional Specification.

use anyhow::Result;
use kvm_bindings::{CpuId, kvm_cpuid_entry2};

const FIRST_LEAF: u32 = 0x4000_0000;
/// Linux looks for KVM's own leaves there too, and prefers them.
const KVM_MOVES_BY: u32 = 0x100;

pub const GUEST_OS_ID: u32 = 0x4000_0000;
/// With HYPERCALL and REFERENCE_TSC.
pub const STATE_MSRS: [u32; 3] = [GUEST_OS_ID, 0x4000_0001, 0x4000_0021];
/// VP_INDEX, TIME_REF_COUNT, TSC_FREQUENCY and APIC_FREQUENCY.
pub const READ_ONLY_MSRS: [u32; 4] = [0x4000_0002, 0x4000_0020, 0x4000_0022, 0x4000_0023];

pub fn enlighten(cpuid: &CpuId) -> Result<CpuId> {
    // Access to the reference counter, hypercalls, the processor's index, the reference TSC and the frequencies.
    const PRIVILEGES: u32 = 1 << 1 | 1 << 5 | 1 << 6 | 1 << 9 | 1 << 11;
    const HAS_FREQUENCIES: u32 = 1 << 8;
    const RELAXED_TIMING: u32 = 1 << 5;
    const SPINS_BEFORE_NOTIFYING: u32 = 0x1fff;
    let [micr, osof, t_hv, interface] =
        [*b"Micr", *b"osof", *b"t Hv", *b"Hv#1"].map(u32::from_le_bytes);
    let leaves = [
        [FIRST_LEAF + 5, micr, osof, t_hv],
        [interface, 0, 0, 0],
        // Build 14393 of version 10.0.
        [14393, 10 << 16, 0, 0],
        [PRIVILEGES, 0, 0, HAS_FREQUENCIES],
        [RELAXED_TIMING, SPINS_BEFORE_NOTIFYING, 0, 0],
        // The most virtual and logical processors.
        [64, 64, 0, 0],
    ];
    let own = (FIRST_LEAF..).zip(leaves).map(|(function, [eax, ebx, ecx, edx])| kvm_cpuid_entry2 {
        function,
        eax,
        ebx,
        ecx,
        edx,
        ..Default::default()
    });
    let moved = cpuid.as_slice().iter().copied().map(|mut entry| {
        entry.eax += if entry.function == FIRST_LEAF { KVM_MOVES_BY } else { 0 };
        entry.function += if entry.function & !0xff == FIRST_LEAF { KVM_MOVES_BY } else { 0 };
        entry
    });
    Ok(CpuId::from_entries(&Vec::from_iter(moved.chain(own)))?)
}

#[cfg(test)]
mod tests {
    use super::super::cpuid::leaf;
    use super::*;

    #[test]
    fn windows_finds_the_minimal_interface_and_linux_finds_kvm_after_it() {
        let entry = |function, eax| kvm_cpuid_entry2 { function, eax, ..Default::default() };
        let kvm = CpuId::from_entries(&[
            entry(1, 9),
            entry(FIRST_LEAF, FIRST_LEAF + 1),
            entry(FIRST_LEAF + 1, 7),
        ]);
        let cpuid = enlighten(&kvm.unwrap()).unwrap();
        let found = [1, FIRST_LEAF, FIRST_LEAF + 1, 0x4000_0100, 0x4000_0101]
            .map(|it| leaf(&cpuid, it).eax);
        assert_eq!(found, [9, 0x4000_0005, 0x3123_7648, 0x4000_0101, 7]);
        // Windows ignores a hypervisor that lacks the hypercall page or the processor's index.
        assert_eq!(leaf(&cpuid, FIRST_LEAF + 3).eax & 0x60, 0x60);
    }
}
