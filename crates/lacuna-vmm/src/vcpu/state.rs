//! Reads and writes all of a vCPU's registers.
#![expect(unsafe_code, reason = "KVM_SET_XSAVE reads a structure of variable size")]

use anyhow::{Result, ensure};
use kvm_bindings::{
    KVM_MP_STATE_RUNNABLE, Msrs, kvm_debugregs, kvm_lapic_state, kvm_mp_state, kvm_msr_entry,
    kvm_regs, kvm_sregs, kvm_vcpu_events, kvm_xcrs, kvm_xsave,
};
use kvm_ioctls::VcpuFd;
use serde::{Deserialize, Serialize};

use super::msr;
use crate::boot::Entry;

const REFUSED: &str = "KVM refused to set an MSR";

#[derive(Serialize, Deserialize)]
pub struct VcpuRegisters {
    run_state: kvm_mp_state,
    general: kvm_regs,
    special: kvm_sregs,
    vectors: kvm_xsave,
    xcrs: kvm_xcrs,
    debug: kvm_debugregs,
    lapic: kvm_lapic_state,
    msrs: Vec<kvm_msr_entry>,
    events: kvm_vcpu_events,
}

/// Takes KVM's answer to `KVM_CAP_XSAVE2`, which is 0 on a kernel that knows only the fixed size. It is larger
/// in a process that has asked for AMX, and may be for a later feature. KVM would then read past [`kvm_xsave`].
pub fn check_xsave_size(size: i32) -> Result<()> {
    ensure!(
        usize::try_from(size).is_ok_and(|size| size <= size_of::<kvm_xsave>()),
        "this KVM has {size} bytes of vector registers for a guest, which needs a newer Lacuna"
    );
    Ok(())
}

/// KVM stops at the first register that this vCPU lacks, which is left out.
fn read_msrs(fd: &VcpuFd, mut indices: &[u32]) -> Result<Vec<kvm_msr_entry>> {
    let mut found = Vec::new();
    while !indices.is_empty() {
        let wanted = indices.iter().map(|&index| kvm_msr_entry { index, ..Default::default() });
        let mut msrs = Msrs::from_entries(&wanted.collect::<Vec<_>>())?;
        let count = fd.get_msrs(&mut msrs)?;
        found.extend(&msrs.as_slice()[..count]);
        indices = indices.get(count + 1..).unwrap_or_default();
    }
    Ok(found)
}

/// Returns those that KVM refused.
fn write_msrs(fd: &VcpuFd, mut msrs: &[kvm_msr_entry]) -> Result<Vec<kvm_msr_entry>> {
    let mut refused = Vec::new();
    while !msrs.is_empty() {
        let count = fd.set_msrs(&Msrs::from_entries(msrs)?)?;
        refused.extend(msrs.get(count));
        msrs = msrs.get(count + 1..).unwrap_or_default();
    }
    Ok(refused)
}

impl VcpuRegisters {
    pub fn read(fd: &VcpuFd, msrs: &[u32]) -> Result<Self> {
        Ok(Self {
            // First, since it makes KVM take an INIT or a SIPI, which changes the rest.
            run_state: fd.get_mp_state()?,
            general: fd.get_regs()?,
            special: fd.get_sregs()?,
            vectors: fd.get_xsave()?,
            xcrs: fd.get_xcrs()?,
            debug: fd.get_debug_regs()?,
            lapic: fd.get_lapic()?,
            msrs: read_msrs(fd, msrs)?,
            events: fd.get_vcpu_events()?,
        })
    }

    /// Writing these resets the vCPU, and overwrites KVM's copy of the guest's. `known_msrs` is KVM's
    /// list of the registers that it has.
    pub fn at_power_on(fd: &VcpuFd, known_msrs: &[u32], xsave_components: u32) -> Result<Self> {
        // Firmware would set it. Without it, Linux on Intel avoids `rep movs`.
        const FAST_STRINGS: u64 = 1;
        const PRESENT_COMPONENTS: usize = 512 / 4;
        let mut first = Self::read(fd, &msr::to_reset(known_msrs))?;
        // KVM leaves the old bytes of any component that is marked as absent.
        first.vectors.region[PRESENT_COMPONENTS] |= xsave_components;
        first.msr(msr::MISC_ENABLE).into_iter().for_each(|value| *value |= FAST_STRINGS);
        let refused = write_msrs(fd, &first.msrs)?;
        first.msrs.retain(|entry| !refused.contains(entry));
        Ok(first)
    }

    fn msr(&mut self, index: u32) -> Option<&mut u64> {
        self.msrs.iter_mut().find(|entry| entry.index == index).map(|entry| &mut entry.data)
    }

    pub fn time_stamp(&mut self) -> Option<&mut u64> {
        self.msr(msr::TSC)
    }

    pub fn reset(&self, fd: &VcpuFd, entry: Option<Entry>) -> Result<()> {
        ensure!(self.write(fd, entry)?.is_empty(), REFUSED);
        Ok(())
    }

    /// Another host's KVM may have had an MSR that this one lacks, and that the guest never used.
    pub fn restore(&self, fd: &VcpuFd) -> Result<()> {
        ensure!(self.write(fd, None)?.iter().all(|entry| entry.data == 0), REFUSED);
        Ok(())
    }

    /// Returns the MSRs that KVM refused.
    fn write(&self, fd: &VcpuFd, entry: Option<Entry>) -> Result<Vec<kvm_msr_entry>> {
        let mut general = self.general;
        let mut special = self.special;
        let mut run_state = self.run_state;
        if let Some(entry) = entry {
            entry.apply(&mut general, &mut special);
            run_state.mp_state = KVM_MP_STATE_RUNNABLE;
        }
        // Reading the state makes KVM take any INIT or SIPI now, and not after the reset.
        fd.get_mp_state()?;
        fd.set_mp_state(run_state)?;
        fd.set_regs(&general)?;
        fd.set_sregs(&special)?;
        // SAFETY: `check_xsave_size` has passed, and the size is fixed once the process has a vCPU.
        unsafe { fd.set_xsave(&self.vectors) }?;
        fd.set_xcrs(&self.xcrs)?;
        fd.set_debug_regs(&self.debug)?;
        fd.set_lapic(&self.lapic)?;
        let refused = write_msrs(fd, &self.msrs)?;
        fd.set_vcpu_events(&self.events)?;
        Ok(refused)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_xsave_area_with_amxs_tiles_is_refused() {
        assert_eq!(
            [0, 4096, 4097, 11_008].map(|it| check_xsave_size(it).is_ok()),
            [true, true, false, false]
        );
    }
}
