//! The allow list of CPUID. A feature is on it only if it has no state, or if
//! [`VcpuRegisters`](super::Registers) saves and overwrites all of its state. So a feature of a newer
//! processor or kernel stays hidden until someone has checked that.
//!
//! Hidden on purpose are AMX, APX, shadow stacks and branch tracking, FRED, SGX, processor trace,
//! bus-lock traps, performance counters and nested virtualization.

use anyhow::Result;
use kvm_bindings::{CpuId, kvm_cpuid_entry2};

/// A mask, from the numbers of its bits and from ranges of them.
macro_rules! bits {
    ($($first:literal $(..= $last:literal)?),* $(,)?) => {
        0 $(| bits!(@ $first $($last)?))*
    };
    (@ $bit:literal) => { 1 << $bit };
    (@ $first:literal $last:literal) => { u32::MAX >> (31 - $last) & u32::MAX << $first };
}

const ALL: u32 = u32::MAX;

/// x87, SSE, AVX, MPX, AVX-512 and protection keys. They fit in the 4 KiB of `KVM_GET_XSAVE`.
const XSAVE_COMPONENTS: u32 = bits![0..=7, 9];

const LEAF_1_ECX: u32 = bits![
    0..=1,   // SSE3, PCLMULQDQ
    9,       // SSSE3
    12..=13, // FMA, CMPXCHG16B
    17,      // PCID
    19..=31, // SSE4, x2APIC, MOVBE, POPCNT, TSC deadline, AES, XSAVE, AVX, F16C, RDRAND, hypervisor
];
const LEAF_1_EDX: u32 = bits![
    0..=9,   // FPU to APIC
    11..=17, // SYSENTER, MTRR, PGE, MCA, CMOV, PAT, PSE-36
    19,      // CLFLUSH
    23..=28, // MMX, FXSR, SSE, SSE2, self-snoop, several cores
];
const LEAF_7_EBX: u32 = bits![
    0..=1,   // FSGSBASE, TSC_ADJUST
    3..=11,  // BMI1, HLE, AVX2, FDP_EXCPTN_ONLY, SMEP, BMI2, ERMS, INVPCID, RTM
    13..=14, // no FPU CS and DS, MPX
    16..=21, // AVX-512 F and DQ, RDSEED, ADX, SMAP, AVX-512 IFMA
    23..=24, // CLFLUSHOPT, CLWB
    26..=31, // AVX-512 PF, ER and CD, SHA, AVX-512 BW and VL
];
const LEAF_7_ECX: u32 = bits![
    1..=6,   // AVX-512 VBMI, UMIP, PKU, OSPKE, WAITPKG, AVX-512 VBMI2
    8..=12,  // GFNI, VAES, VPCLMULQDQ, AVX-512 VNNI and BITALG
    14,      // AVX-512 VPOPCNTDQ
    16,      // LA57
    22,      // RDPID
    25,      // CLDEMOTE
    27..=28, // MOVDIRI, MOVDIR64B
];
const LEAF_7_EDX: u32 = bits![
    2..=4,   // AVX-512 4VNNIW and 4FMAPS, fast short REP MOV
    8,       // AVX-512 VP2INTERSECT
    10,      // MD_CLEAR
    14,      // SERIALIZE
    16,      // TSXLDTRK
    23,      // AVX-512 FP16
    26..=29, // SPEC_CTRL, STIBP, FLUSH_L1D, ARCH_CAPABILITIES
    31,      // SSBD
];
const LEAF_7_1_EAX: u32 = bits![
    0..=2,   // SHA-512, SM3, SM4
    4..=5,   // AVX VNNI, AVX-512 BF16
    7,       // CMPCCXADD
    10..=12, // fast string instructions
    23,      // AVX IFMA
    26,      // LAM, which is in CR3 and CR4
];
const LEAF_7_1_EDX: u32 = bits![
    4..=5, // AVX VNNI INT8, AVX NE CONVERT
    10,    // AVX VNNI INT16
    14,    // PREFETCHI
    19,    // AVX10, which has AVX-512's registers
];
/// Further bits of SPEC_CTRL, and MCDT_NO.
const LEAF_7_2_EDX: u32 = bits![0..=5];
/// XSAVEOPT, XSAVEC, XGETBV 1 and XSAVES, the last with no component of its own.
const XSAVE_INSTRUCTIONS: u32 = bits![0..=3];
const KVM_FEATURES: u32 = bits![
    0..=1,  // kvmclock, no I/O delay
    3..=7,  // kvmclock 2, asynchronous page faults, steal time, EOI, unhalt
    9..=14, // TLB flush, page faults as exits, IPIs, poll control, yield, page faults as interrupts
    24,     // a stable kvmclock
];
const EXTENDED_ECX: u32 = bits![
    0..=1,   // LAHF, CMP legacy
    4..=9,   // CR8, LZCNT, SSE4A, misaligned SSE, PREFETCHW, OSVW
    11,      // XOP
    16,      // FMA4
    21..=22, // TBM, topology
];
const EXTENDED_EDX: u32 = bits![
    0..=9,   // as in leaf 1
    11..=17, // SYSCALL, and as in leaf 1
    20,      // NX
    22..=27, // MMX and its extensions, FXSR, FFXSR, 1 GiB pages, RDTSCP
    29..=31, // long mode, 3DNow!
];
const AMD_EBX: u32 = bits![
    0,       // CLZERO
    2,       // XSAVE keeps the error pointers
    9,       // WBNOINVD
    12,      // IBPB
    14..=15, // IBRS, STIBP
    17,      // STIBP is always on
    24..=26, // SSBD, virtual SSBD, SSB_NO
    28..=30, // PSFD, BTC_NO, IBPB clears returns
];
const AMD_2_EAX: u32 = bits![
    0..=2,   // no nested data breakpoints, WRMSR of bases does not serialize, LFENCE does
    5..=6,   // VERW clears, a null selector clears its base
    8..=9,   // automatic IBRS, which is in EFER; no SMM_CTL
    27..=30, // SBPB, IBPB_BRTYPE, SRSO_NO, SRSO_USER_KERNEL_NO
];
/// The processor is immune to these transient scheduler attacks.
const AMD_2_ECX: u32 = bits![1..=2, 7];

/// The bits of a leaf's four registers that a guest may see.
fn allowed(function: u32, index: u32) -> Option<[u32; 4]> {
    Some(match (function, index) {
        // Names, the numbers of the last leaves, caches and topology.
        (0 | 2 | 4 | 0xb | 0x1f | 0x4000_0000 | 0x8000_0000, _)
        | (0x8000_0002..=0x8000_0006 | 0x8000_0019 | 0x8000_001d | 0x8000_001e, _) => [ALL; 4],
        (1, _) => [ALL, ALL, LEAF_1_ECX, LEAF_1_EDX],
        // The APIC's timer always runs.
        (6, _) => [bits![2], 0, 0, 0],
        (7, 0) => [ALL, LEAF_7_EBX, LEAF_7_ECX, LEAF_7_EDX],
        (7, 1) => [LEAF_7_1_EAX, 0, 0, LEAF_7_1_EDX],
        (7, 2) => [0, 0, 0, LEAF_7_2_EDX],
        (0xd, 0) => [XSAVE_COMPONENTS, ALL, ALL, 0],
        (0xd, 1) => [XSAVE_INSTRUCTIONS, ALL, 0, 0],
        // A component's size and place.
        (0xd, 2..32) if XSAVE_COMPONENTS >> index & 1 == 1 => [ALL; 4],
        // AVX10's version and vector lengths.
        (0x24, 0) => [0, bits![0..=7, 16..=18], 0, 0],
        (0x4000_0001, _) => [KVM_FEATURES, 0, 0, 0],
        (0x8000_0001, _) => [ALL, ALL, EXTENDED_ECX, EXTENDED_EDX],
        // The TSC's rate never changes.
        (0x8000_0007, _) => [0, 0, 0, bits![8]],
        (0x8000_0008, _) => [ALL, AMD_EBX, ALL, 0],
        (0x8000_0021, _) => [AMD_2_EAX, 0, AMD_2_ECX, 0],
        _ => return None,
    })
}

/// What a new guest gets of KVM's list. A saved guest keeps what it has seen, and may be using.
pub fn restrict(supported: &CpuId) -> Result<CpuId> {
    let entries = supported.as_slice().iter().filter_map(|entry| {
        let [eax, ebx, ecx, edx] = allowed(entry.function, entry.index)?;
        Some(kvm_cpuid_entry2 {
            eax: entry.eax & eax,
            ebx: entry.ebx & ebx,
            ecx: entry.ecx & ecx,
            edx: entry.edx & edx,
            ..*entry
        })
    });
    Ok(CpuId::from_entries(&entries.collect::<Vec<_>>())?)
}

#[cfg(test)]
mod tests {
    use super::super::processor::{SavedProcessor, baseline};
    use super::*;

    const EAX: usize = 0;
    const EBX: usize = 1;
    const ECX: usize = 2;
    const EDX: usize = 3;

    /// A processor of the future, with every bit of every leaf.
    fn everything() -> CpuId {
        let functions = (0..0x30).chain(0x4000_0000..0x4000_0002).chain(0x8000_0000..0x8000_0030);
        let leaves = functions.flat_map(|function| {
            let count = if let 7 | 0xd = function { 20 } else { 1 };
            (0..count).map(move |index| (function, index))
        });
        let entries = leaves.map(|(function, index)| kvm_cpuid_entry2 {
            function,
            index,
            eax: ALL,
            ebx: ALL,
            ecx: ALL,
            edx: ALL,
            ..Default::default()
        });
        CpuId::from_entries(&entries.collect::<Vec<_>>()).unwrap()
    }

    fn offers(function: u32, index: u32, register: usize, bit: u32) -> bool {
        let guests =
            super::super::cpuid::for_vcpu(&restrict(&everything()).unwrap(), 0, 1).unwrap();
        let mut leaves = guests.as_slice().iter();
        let leaf = leaves.find(|it| (it.function, it.index) == (function, index));
        leaf.is_some_and(|it| [it.eax, it.ebx, it.ecx, it.edx][register] >> bit & 1 == 1)
    }

    #[test]
    fn features_with_state_that_is_not_saved_are_hidden() {
        let hidden = [
            ("FRED", 7, 1, EAX, 17),
            ("shadow stacks", 7, 0, ECX, 7),
            ("branch tracking", 7, 0, EDX, 20),
            ("their XSAVES components", 0xd, 1, ECX, 11),
            ("APX", 7, 1, EDX, 21),
            ("its registers", 0xd, 0, EAX, 19),
            ("AMX", 7, 0, EDX, 24),
            ("its tiles", 0xd, 0, EAX, 18),
            ("their size", 0xd, 18, EAX, 0),
            ("SGX", 7, 0, EBX, 2),
            ("processor trace", 7, 0, EBX, 25),
            ("a new subleaf", 7, 3, EAX, 0),
            ("a new leaf", 0x29, 0, EBX, 0),
        ];
        for (name, function, index, register, bit) in hidden {
            assert!(!offers(function, index, register, bit), "{name}");
        }
    }

    /// KVM's list describes whichever core asked for it, and a vCPU then moves between them.
    #[test]
    fn a_hybrid_host_looks_like_one_kind_of_core() {
        assert!(!offers(7, 0, EDX, 15) && !offers(0x1a, 0, EAX, 30), "the kind of core");
        assert!(
            !offers(6, 0, EAX, 23) && !offers(0xa, 0, EAX, 0),
            "its scheduling hints and counters"
        );

        let mut other_core = everything();
        for entry in other_core.as_mut_slice() {
            match entry.function {
                1 => entry.ebx = 0,
                2 | 4 | 0xb | 0x18 | 0x1a | 0x1f | 0x8000_0006 => {
                    [entry.eax, entry.ebx, entry.ecx, entry.edx] = [0; 4]
                }
                _ => {}
            }
        }
        let cpuid = restrict(&everything()).unwrap().as_slice().into();
        SavedProcessor { cpuid, is_baseline: false, tsc_khz: 1 }.check(&other_core).unwrap();
    }

    #[test]
    fn a_guest_with_five_level_paging_needs_it_again() {
        let mut four_levels = everything();
        for entry in four_levels.as_mut_slice().iter_mut().filter(|it| it.function == 7) {
            entry.ecx &= !(1 << 16);
        }
        let fits = |cpuid: CpuId, is_baseline| {
            let saved = SavedProcessor { cpuid: cpuid.as_slice().into(), is_baseline, tsc_khz: 1 };
            saved.check(&four_levels).is_ok()
        };
        assert!(!fits(restrict(&everything()).unwrap(), false));
        assert!(fits(baseline(&everything()).unwrap(), true));
    }

    #[test]
    fn vector_instructions_and_mitigations_are_kept() {
        let kept = [
            ("AES", 1, 0, ECX, 25),
            ("AVX2", 7, 0, EBX, 5),
            ("AVX-512", 7, 0, EBX, 16),
            ("its registers", 0xd, 0, EAX, 7),
            ("their size", 0xd, 7, EAX, 0),
            ("SPEC_CTRL", 7, 0, EDX, 26),
            ("automatic IBRS", 0x8000_0021, 0, EAX, 8),
        ];
        for (name, function, index, register, bit) in kept {
            assert!(offers(function, index, register, bit), "{name}");
        }
        let baseline = baseline(&everything()).unwrap();
        assert_eq!(restrict(&baseline).unwrap().as_slice(), baseline.as_slice());
    }

    #[test]
    fn a_guest_that_was_saved_with_or_without_the_list_fits_its_host() {
        for cpuid in [everything(), restrict(&everything()).unwrap()] {
            let saved =
                SavedProcessor { cpuid: cpuid.as_slice().into(), is_baseline: false, tsc_khz: 1 };
            saved.check(&everything()).unwrap();
        }
    }
}
