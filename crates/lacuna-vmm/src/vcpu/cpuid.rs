//! The processor that a guest sees: one package of single-threaded cores. A checkpoint can hold all
//! that KVM supported, so AMX, nested virtualization and performance counters are hidden here too.

use anyhow::{Result, ensure};
use kvm_bindings::{CpuId, KVM_CPUID_FLAG_SIGNIFCANT_INDEX, kvm_cpuid_entry2};

pub(super) const FEATURES: u32 = 1;
const CACHES: u32 = 4;
pub(super) const MORE_FEATURES: u32 = 7;
const PERFORMANCE: u32 = 0xa;
const TOPOLOGY: u32 = 0xb;
pub(super) const XSAVE: u32 = 0xd;
const TOPOLOGY_2: u32 = 0x1f;
pub(super) const EXTENDED_FEATURES: u32 = 0x8000_0001;
pub(super) const SIZES: u32 = 0x8000_0008;
const AMD_SVM: u32 = 0x8000_000a;
const AMD_CACHES: u32 = 0x8000_001d;
const AMD_TOPOLOGY: u32 = 0x8000_001e;
const AMD_PERFORMANCE: u32 = 0x8000_0022;

/// A process must ask for AMX, and this one does not. Older kernels offer part of it all the same,
/// and then refuse the guest's XCR0.
const AMX_COMPONENTS: u32 = 0b11 << 17;
const AMX_FEATURES: u32 = 0b1101 << 22;

pub(super) fn leaf(cpuid: &CpuId, function: u32) -> kvm_cpuid_entry2 {
    let found =
        cpuid.as_slice().iter().find(|entry| entry.function == function && entry.index == 0);
    found.copied().unwrap_or_default()
}

/// The end of the guest's physical address space.
pub fn address_limit(supported: &CpuId) -> u64 {
    1 << (leaf(supported, SIZES).eax & 0xff).clamp(36, 52)
}

/// The end of what a guest can use of that. A processor may have 52 bits of address, and yet only four levels of
/// EPT or NPT, which map 48. Older kernels do not say which.
pub fn usable_address_limit(supported: &CpuId) -> u64 {
    address_limit(supported).min(1 << 48)
}

pub fn is_intel(supported: &CpuId) -> bool {
    leaf(supported, 0).ebx.to_le_bytes() == *b"Genu"
}

/// The register sets that XSAVE can hold, as a mask.
pub fn xsave_components(supported: &CpuId) -> u32 {
    const X87_AND_SSE: u32 = 0b11;
    leaf(supported, XSAVE).eax & !AMX_COMPONENTS | X87_AND_SSE
}

pub fn for_vcpu(supported: &CpuId, id: u8, count: u8) -> Result<CpuId> {
    const VMX: u32 = 1 << 5;
    const PERFORMANCE_CAPABILITIES: u32 = 1 << 15;
    const TSC_DEADLINE: u32 = 1 << 24;
    const HYPERVISOR: u32 = 1 << 31;
    const SEVERAL_CORES: u32 = 1 << 28;
    const SVM: u32 = 1 << 2;
    const AMD_COUNTERS: u32 = 1 << 23;
    // Leaf 4 counts cores in six bits. The APIC IDs then also fit xAPIC's and an MSI's eight.
    ensure!((1..=64).contains(&count), "a guest has 1 to 64 vCPUs, and not {count}");
    let id = u32::from(id);
    let count = u32::from(count);
    let core_bits = count.next_power_of_two().ilog2();
    // Only the third level of cache is shared.
    let sharing = |eax: u32| eax & 0x3fff | if eax >> 5 & 7 == 3 { (count - 1) << 14 } else { 0 };

    let mut entries = Vec::new();
    for mut entry in supported.as_slice().iter().copied() {
        match entry.function {
            FEATURES => {
                entry.ebx = entry.ebx & 0xffff | count << 16 | id << 24;
                entry.ecx =
                    entry.ecx & !(VMX | PERFORMANCE_CAPABILITIES) | TSC_DEADLINE | HYPERVISOR;
                entry.edx = entry.edx & !SEVERAL_CORES | if count > 1 { SEVERAL_CORES } else { 0 };
            }
            CACHES if entry.eax != 0 => entry.eax = sharing(entry.eax) | (count - 1) << 26,
            MORE_FEATURES if entry.index == 0 => entry.edx &= !AMX_FEATURES,
            XSAVE if entry.index == 0 => entry.eax &= !AMX_COMPONENTS,
            AMD_CACHES => entry.eax = sharing(entry.eax),
            TOPOLOGY | TOPOLOGY_2 => {
                if entry.index == 0 {
                    // Threads, cores, and the end of the list: shift, members and kind of each.
                    let levels = [(0, 1, 1), (core_bits, count, 2), (0, 0, 0)];
                    entries.extend((0..).zip(levels).map(|(index, (eax, ebx, kind))| {
                        let flags = KVM_CPUID_FLAG_SIGNIFCANT_INDEX;
                        let ecx = kind << 8 | index;
                        kvm_cpuid_entry2 { index, flags, eax, ebx, ecx, edx: id, ..entry }
                    }));
                }
                continue;
            }
            EXTENDED_FEATURES => entry.ecx &= !(SVM | AMD_COUNTERS),
            SIZES => entry.ecx = core_bits << 12 | (count - 1),
            AMD_TOPOLOGY => (entry.eax, entry.ebx, entry.ecx) = (id, id, 0),
            PERFORMANCE | AMD_SVM | AMD_PERFORMANCE => {
                [entry.eax, entry.ebx, entry.ecx, entry.edx] = [0; 4]
            }
            _ => {}
        }
        entries.push(entry);
    }
    Ok(CpuId::from_entries(&entries)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn from_all_ones(id: u8, count: u8) -> CpuId {
        let ones = |function| kvm_cpuid_entry2 {
            function,
            eax: !0,
            ebx: !0,
            ecx: !0,
            edx: !0,
            ..Default::default()
        };
        let host = CpuId::from_entries(
            &[FEATURES, CACHES, PERFORMANCE, TOPOLOGY, EXTENDED_FEATURES, SIZES].map(ones),
        );
        for_vcpu(&host.unwrap(), id, count).unwrap()
    }

    #[test]
    fn virtualization_and_counters_are_hidden() {
        let cpuid = from_all_ones(0, 1);
        assert_eq!(leaf(&cpuid, FEATURES).ecx & 1 << 5, 0);
        assert_eq!(leaf(&cpuid, EXTENDED_FEATURES).ecx & 1 << 2, 0);
        assert_eq!(leaf(&cpuid, PERFORMANCE).eax, 0);
    }

    #[test]
    fn the_topology_is_the_guests_own_on_a_host_of_any_size() {
        let cpuid = from_all_ones(63, 64);
        assert_eq!(leaf(&cpuid, FEATURES).ebx >> 16, 63 << 8 | 64);
        assert_eq!(leaf(&cpuid, CACHES).eax >> 26, 63);
        assert_eq!(leaf(&cpuid, SIZES).ecx, 6 << 12 | 63);
        assert_eq!(leaf(&cpuid, TOPOLOGY).edx, 63);
        assert_eq!(leaf(&from_all_ones(0, 1), CACHES).eax >> 14, 0);
        assert!([0, 65].iter().all(|&count| for_vcpu(&cpuid, 0, count).is_err()));
    }

    #[test]
    fn devices_get_only_addresses_that_four_levels_of_ept_can_map() {
        let limit = |eax| {
            let sizes = kvm_cpuid_entry2 { function: SIZES, eax, ..Default::default() };
            usable_address_limit(&CpuId::from_entries(&[sizes]).unwrap()).ilog2()
        };
        assert_eq!([0x3027, 0x392e, 0x30_3034, 0x3934].map(limit), [39, 46, 48, 48]);
    }

    #[test]
    fn three_cores_take_two_bits_of_the_apic_id() {
        let cpuid = from_all_ones(2, 3);
        let cores =
            cpuid.as_slice().iter().find(|entry| (entry.function, entry.index) == (TOPOLOGY, 1));
        assert_eq!(cores.map(|level| (level.eax, level.ebx, level.edx)), Some((2, 3, 2)));
        assert_eq!(leaf(&cpuid, FEATURES).ebx >> 16, 0x0203);
    }
}
