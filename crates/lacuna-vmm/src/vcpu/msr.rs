//! Which model-specific registers reach KVM. It writes accesses that it does not handle into the
//! host's log, with the guest's instruction pointer and data, so only those below get through.

use std::ops::RangeInclusive;

use anyhow::{Context, Result};
use kvm_bindings::{KVM_CAP_X86_USER_SPACE_MSR, KVM_MSR_EXIT_REASON_FILTER};
use kvm_ioctls::{MsrFilterDefaultAction, MsrFilterRange, MsrFilterRangeFlags};

use super::hyperv;
use crate::vm::Vm;

/// Handled by KVM, and put back to their first values by a reset.
const STATE: &[RangeInclusive<u32>] = &[
    0x11..=0x12,   // kvmclock, at its old numbers
    0x48..=0x48,   // SPEC_CTRL
    0xe1..=0xe1,   // UMWAIT_CONTROL
    0x122..=0x122, // TSX_CTRL
    0x140..=0x140, // MISC_FEATURES_ENABLES
    0x174..=0x176, // SYSENTER
    0x17a..=0x17a, // MCG_STATUS
    MISC_ENABLE..=MISC_ENABLE,
    0x1c4..=0x1c5, // XFD
    0x1fc..=0x1fc, // POWER_CTL
    0x277..=0x277, // PAT
    MTRR_DEFAULT..=MTRR_DEFAULT,
    CET,
    0x6e0..=0x6e0,             // TSC_DEADLINE
    0xd90..=0xd90,             // BNDCFGS
    0xda0..=0xda0,             // XSS
    0x4b56_4d00..=0x4b56_4d07, // KVM's paravirtual features
    0xc000_0081..=0xc000_0084, // SYSCALL
    0xc000_0102..=0xc000_0103, // KERNEL_GS_BASE, TSC_AUX
    0xc001_011f..=0xc001_011f, // VIRT_SPEC_CTRL
];

/// Handled by KVM: clocks, and registers that a reset covers another way.
const OTHERS: &[RangeInclusive<u32>] = &[
    0x10..=0x10,               // TSC
    0x1b..=0x1b,               // APIC_BASE
    0x3a..=0x3b,               // FEATURE_CONTROL, TSC_ADJUST
    0x8b..=0x8b,               // microcode revision
    0x400..=0x47f,             // machine-check banks
    0xc000_0080..=0xc000_0080, // EFER
    0xc000_0100..=0xc000_0101, // FS_BASE, GS_BASE
    0xc001_0140..=0xc001_0141, // OSVW
    0xc001_1029..=0xc001_1029, // DE_CFG
];

/// PLATFORM_ID, FSB_FREQ, PLATFORM_INFO, MTRR_CAP, ARCH_CAPABILITIES, MCG_CAP and PERF_STATUS.
const READ_ONLY: &[u32] = &[0x17, 0xcd, 0xce, 0xfe, 0x10a, 0x179, 0x198];
/// PRED_CMD and FLUSH_CMD.
const WRITE_ONLY: &[u32] = &[0x49, 0x10b];

// Of the registers above, those that only one vendor's KVM handles, or only a newer one.
const INTEL_ONLY: &[u32] = &[0x3a, 0xe1, 0x122, 0xd90];
const AMD_ONLY: &[u32] = &[0xc001_011f, 0xc001_1029];
const CET: RangeInclusive<u32> = 0x6a0..=0x6a8;

/// Registers that systems use without checking for them. They read as constants, and ignore writes.
const INERT: &[RangeInclusive<u32>] = &[
    0x2a..=0x2c,               // bus frequency
    0x34..=0x34,               // SMI_COUNT
    0x79..=0x79,               // microcode update
    0xc1..=0xc2,               // performance counters
    0x11e..=0x11e,             // BBL_CR_CTL3
    0x186..=0x187,             // performance events
    0x199..=0x199,             // PERF_CTL
    0x1d9..=0x1de,             // DEBUGCTL, last branch
    0x4000_0073..=0x4000_0073, // Hyper-V's VP assist page
    0xc001_0000..=0xc001_0007, // AMD's performance counters
    0xc001_0010..=0xc001_0010, // SYSCFG
    HWCR..=HWCR,
    0xc001_001b..=0xc001_0020, // CLK_CTL, NB_CFG, microcode update
    0xc001_0055..=0xc001_0058, // INT_PENDING, MMIO_CONF_BASE
    0xc001_0064..=0xc001_006b, // P-states
    0xc001_0112..=0xc001_0113, // TSEG
    0xc001_1021..=0xc001_1023, // errata controls
    0xc001_102a..=0xc001_102c,
];

const MTRRS: [RangeInclusive<u32>; 4] =
    [0x200..=0x20f, 0x250..=0x250, 0x258..=0x259, 0x268..=0x26f];
pub const TSC: u32 = 0x10;
const TSC_ADJUST: u32 = 0x3b;
const MTRR_DEFAULT: u32 = 0x2ff;
pub const MISC_ENABLE: u32 = 0x1a0;
const HWCR: u32 = 0xc001_0015;

/// KVM takes few ranges, so each covers a whole block of registers with a bitmap.
const BLOCKS: [u32; 5] = [0, hyperv::GUEST_OS_ID, 0x4b56_4d00, 0xc000_0000, 0xc001_0000];
const BLOCK_SIZE: u32 = 0x2000;

fn listed(list: &[RangeInclusive<u32>], index: u32) -> bool {
    list.iter().any(|range| range.contains(&index))
}

/// Those that a reset overwrites. KVM's list leaves the MTRRs out.
pub fn to_reset(known: &[u32]) -> Vec<u32> {
    let known = known
        .iter()
        .copied()
        .filter(|index| listed(STATE, *index) || hyperv::STATE_MSRS.contains(index));
    known.chain(MTRRS.into_iter().flatten()).chain([MTRR_DEFAULT]).collect()
}

/// Those that a saved vCPU has. A timer's deadline needs the TSC to be restored before it.
pub fn to_save(known: &[u32]) -> Vec<u32> {
    let adjustment = known.contains(&TSC_ADJUST).then_some(TSC_ADJUST);
    [TSC].into_iter().chain(adjustment).chain(to_reset(known)).collect()
}

/// What a filtered register reads as. `None` means a general protection fault.
pub fn inert_value(index: u32) -> Option<u64> {
    const TSC_IS_CONSTANT: u64 = 1 << 24;
    listed(INERT, index).then_some(if index == HWCR { TSC_IS_CONSTANT } else { 0 })
}

/// The registers that may be read, or written, given those that may only be.
fn allowed(one_way: &[u32], is_intel: bool, known: &[u32]) -> Vec<u32> {
    let foreign = if is_intel { AMD_ONLY } else { INTEL_ONLY };
    let all =
        STATE.iter().chain(OTHERS).chain(&MTRRS).cloned().flatten().chain(one_way.iter().copied());
    let hyperv = hyperv::STATE_MSRS.into_iter().filter(|index| known.contains(index));
    all.filter(|index| !foreign.contains(index) && (!CET.contains(index) || known.contains(index)))
        .chain(hyperv)
        .collect()
}

fn bitmap(base: u32, allowed: &[u32]) -> Vec<u8> {
    let mut bitmap = vec![0; BLOCK_SIZE as usize / 8];
    for index in allowed {
        if let Some(bit @ 0..BLOCK_SIZE) = index.checked_sub(base) {
            bitmap[bit as usize / 8] |= 1 << (bit % 8);
        }
    }
    bitmap
}

/// Sends every other access to the vCPU's thread. `known` is KVM's list of its registers.
pub fn install_filter(vm: &Vm, is_intel: bool, known: &[u32]) -> Result<()> {
    let has_hyperv = known.contains(&hyperv::GUEST_OS_ID);
    let read_only = [READ_ONLY, if has_hyperv { &hyperv::READ_ONLY_MSRS } else { &[] }].concat();
    let ways =
        [(MsrFilterRangeFlags::READ, &read_only[..]), (MsrFilterRangeFlags::WRITE, WRITE_ONLY)];
    let bitmaps = ways.map(|(flags, one_way)| {
        let allowed = allowed(one_way, is_intel, known);
        BLOCKS.map(|base| (flags, base, bitmap(base, &allowed)))
    });
    let ranges: Vec<_> = bitmaps
        .iter()
        .flatten()
        .map(|&(flags, base, ref bitmap)| MsrFilterRange {
            flags,
            base,
            msr_count: BLOCK_SIZE,
            bitmap,
        })
        .collect();
    vm.enable(KVM_CAP_X86_USER_SPACE_MSR, KVM_MSR_EXIT_REASON_FILTER)
        .and_then(|()| Ok(vm.fd.set_msr_filter(MsrFilterDefaultAction::DENY, &ranges)?))
        .context("this KVM cannot filter MSRs; Lacuna needs Linux 6.1 or later")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bitmaps_hold_each_allowed_register_once() {
        for is_intel in [false, true] {
            let allowed = allowed(READ_ONLY, is_intel, &[]);
            let bitmaps = BLOCKS.map(|base| bitmap(base, &allowed)).concat();
            assert_eq!(
                bitmaps.iter().map(|byte| byte.count_ones() as usize).sum::<usize>(),
                allowed.len()
            );
        }
    }

    #[test]
    fn all_that_is_saved_but_the_clock_is_also_overwritten() {
        let known: Vec<_> = STATE.iter().chain(OTHERS).cloned().flatten().collect();
        let (mut saved, reset) = (to_save(&known), to_reset(&known));
        saved.retain(|index| !reset.contains(index));
        assert_eq!(saved, [TSC, TSC_ADJUST]);
        assert!(MTRRS.into_iter().flatten().all(|index| reset.contains(&index)));
    }

    /// OpenBSD and NetBSD read it, with no handler for a fault, if HWCR says that the TSC is constant.
    #[test]
    fn the_first_p_state_reads_as_disabled() {
        assert_eq!(inert_value(0xc001_0064), Some(0));
    }

    #[test]
    fn no_inert_register_reaches_kvm() {
        assert!(
            ![STATE, OTHERS, &MTRRS]
                .concat()
                .into_iter()
                .flatten()
                .any(|index| listed(INERT, index))
        );
    }
}
