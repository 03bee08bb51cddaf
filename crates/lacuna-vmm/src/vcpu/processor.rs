//! The processor that a saved guest has come to rely on, and whether a host has it.

use anyhow::{Result, ensure};
use kvm_bindings::{CpuId, kvm_cpuid_entry2};
use serde::{Deserialize, Serialize};

use super::cpuid::{EXTENDED_FEATURES, FEATURES, MORE_FEATURES, SIZES, XSAVE, address_limit, leaf};

const KVM_SIGNATURE: u32 = 0x4000_0000;
const KVM_FEATURES: u32 = 0x4000_0001;
const LAST_EXTENDED: u32 = 0x8000_0000;
const POWER: u32 = 0x8000_0007;
const AMD_FEATURES: u32 = 0x8000_0021;

/// The leaves that list features, each with the bits of its four registers that do.
const FEATURE_BITS: [(u32, u32, [u32; 4]); 12] = [
    (FEATURES, 0, [0, 0, !0, !0]),
    (MORE_FEATURES, 0, [0, !0, !0, !0]),
    (MORE_FEATURES, 1, [!0, !0, !0, !0]),
    (MORE_FEATURES, 2, [0, 0, 0, !0]),
    (XSAVE, 0, [!0, 0, 0, !0]),
    (XSAVE, 1, [!0, 0, !0, !0]),
    (KVM_FEATURES, 0, [!0, 0, 0, 0]),
    // Without nested virtualization, which no guest is shown.
    (EXTENDED_FEATURES, 0, [0, 0, !(1 << 2), !0]),
    (POWER, 0, [0, 0, 0, !0]),
    (SIZES, 0, [0, !0, 0, 0]),
    (AMD_FEATURES, 0, [!0, 0, 0, 0]),
    (6, 0, [!0, 0, 0, 0]),
];

#[derive(Clone, Serialize, Deserialize)]
pub struct SavedProcessor {
    pub(super) cpuid: Vec<kvm_cpuid_entry2>,
    pub(super) is_baseline: bool,
    pub(crate) tsc_khz: u32,
}

/// x86-64-v2 with x2APIC and kvmclock, and 64 GiB of addresses.
pub fn baseline(host: &CpuId) -> Result<CpuId> {
    let entry = |function, [eax, ebx, ecx, edx]: [u32; 4]| kvm_cpuid_entry2 {
        function,
        eax,
        ebx,
        ecx,
        edx,
        ..Default::default()
    };
    let with_hosts_name = |function, eax| kvm_cpuid_entry2 { eax, ..leaf(host, function) };
    Ok(CpuId::from_entries(&[
        with_hosts_name(0, FEATURES),
        entry(FEATURES, [0x0f61, 0x0800, 0x00b8_2201, 0x078b_fbfd]),
        with_hosts_name(KVM_SIGNATURE, KVM_FEATURES),
        entry(KVM_FEATURES, [0x0100_000b, 0, 0, 0]),
        with_hosts_name(LAST_EXTENDED, SIZES),
        entry(EXTENDED_FEATURES, [0, 0, 1, 0x2010_0800]),
        entry(SIZES, [48 << 8 | 36, 0, 0, 0]),
    ])?)
}

fn words(entries: &[kvm_cpuid_entry2], function: u32, index: u32) -> [u32; 4] {
    let found = entries.iter().find(|entry| (entry.function, entry.index) == (function, index));
    found.map_or([0; 4], |entry| [entry.eax, entry.ebx, entry.ecx, entry.edx])
}

impl SavedProcessor {
    /// Such a guest may keep its time by the TSC alone.
    pub(super) fn needs_its_rate(&self) -> bool {
        const INVARIANT_TSC: u32 = 1 << 8;
        words(&self.cpuid, POWER, 0)[3] & INVARIANT_TSC != 0
    }

    /// `host` is what KVM supports.
    pub(crate) fn check(&self, host: &CpuId) -> Result<()> {
        let both = |function, index| {
            [&self.cpuid[..], host.as_slice()].map(|it| words(it, function, index))
        };
        let [vendor, hosts_vendor] = both(0, 0);
        let [model, hosts_model] = both(FEATURES, 0);
        ensure!(vendor[1..] == hosts_vendor[1..], "it was made on another vendor's CPU");
        // The guest has chosen its workarounds and its mitigations for that model.
        ensure!(
            self.is_baseline || model[0] == hosts_model[0],
            "it was made on another model of CPU, and without --cpu baseline"
        );
        let has_features = FEATURE_BITS.into_iter().all(|(function, index, masks)| {
            let [needed, offered] = both(function, index);
            (0..4).all(|word| needed[word] & !offered[word] & masks[word] == 0)
        });
        ensure!(
            has_features
                && address_limit(&CpuId::from_entries(&self.cpuid)?) <= address_limit(host),
            "this CPU, microcode or kernel lacks a feature that it was made with"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(vendor: u32, model: u32, features: u32) -> CpuId {
        let entry = |function, eax, rest| kvm_cpuid_entry2 {
            function,
            eax,
            ebx: rest,
            ecx: rest,
            edx: rest,
            ..Default::default()
        };
        let others = [KVM_FEATURES, EXTENDED_FEATURES].map(|function| entry(function, !0, !0));
        let own =
            [entry(0, 7, vendor), entry(FEATURES, model, !0), entry(MORE_FEATURES, 0, features)];
        CpuId::from_entries(&[&own[..], &others].concat()).unwrap()
    }

    fn refusal(cpuid: &CpuId, is_baseline: bool, host: &CpuId) -> String {
        let saved = SavedProcessor { cpuid: cpuid.as_slice().into(), is_baseline, tsc_khz: 1 };
        saved.check(host).err().map(|error| error.to_string()).unwrap_or_default()
    }

    #[test]
    fn a_host_may_gain_features_but_not_lose_one_or_be_another_model() {
        let first = host(1, 1, 0b01);
        assert_eq!(refusal(&first, false, &host(1, 1, 0b11)), "");
        assert!(refusal(&first, false, &host(1, 1, 0b10)).contains("lacks a feature"));
        assert!(refusal(&first, false, &host(1, 2, 0b01)).contains("another model"));
    }

    #[test]
    fn the_baseline_runs_on_any_model_of_its_vendor() {
        let pinned = baseline(&host(1, 1, !0)).unwrap();
        assert_eq!(refusal(&pinned, true, &host(1, 2, 0)), "");
        assert!(refusal(&pinned, true, &host(2, 1, !0)).contains("another vendor"));
    }
}
